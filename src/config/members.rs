//! `server.N` lines, the dynamic file and `myid`: who this server is, and whether it is alone.

use std::io;
use std::path::Path;

use super::address::{ClientAddress, parse_host};
use super::message::{ConfigError, Warning, escaped, escaped_path};
use super::setting::Setting;
use super::sources::{self, Files, Settings};

/// A session id starts with the server's id, and a first byte of 255 marks a TTL node's owner.
const TTL_ID_MAX: u64 = 254;

pub struct Identity {
    pub my_id: Option<u64>,
    pub client_address: Option<ClientAddress>,
}

struct Member<'a> {
    line: &'a Setting,
    id: u64,
    is_observer: bool,
    client_address: Option<ClientAddress>,
}

/// Refuses every membership under which serving alone could split an ensemble's history.
pub fn identify(
    settings: &Settings,
    data_dir: &Path,
    files: &dyn Files,
    warnings: &mut Vec<Warning>,
) -> Result<Identity, ConfigError> {
    let dynamic = dynamic_file(settings, files)?;
    if let Some(dynamic) = &dynamic {
        check_split(settings, dynamic)?;
    }
    let members = parse_members(dynamic.as_ref().unwrap_or(settings))?;
    if let Some(observer) = members.iter().find(|member| member.is_observer) {
        return Err(observer
            .line
            .error("ringkeeper does not support observers yet; remove this line"));
    }
    if let Some(second) = members.get(1) {
        return Err(second.line.error(format!(
            "{} voters are listed, and ringkeeper cannot join an ensemble yet; to run a \
             separate standalone server, keep at most one server line",
            members.len()
        )));
    }
    let member = members.first();

    let id_max = if settings.boolean("extendedTypesEnabled", false)? {
        TTL_ID_MAX
    } else {
        i64::MAX.unsigned_abs()
    };
    let my_id = match read_my_id(data_dir, id_max, files) {
        Err(error) if member.is_none() => {
            warnings.push(Warning(format!(
                "{error} (a server with no server lines runs without an id)"
            )));
            None
        }
        result => result?,
    };
    if let (Some(member), Some(id)) = (member, my_id)
        && member.id != id
    {
        return Err(member.line.error(format!(
            "{} says that this server is {id}, which is not listed; make the two agree",
            escaped_path(&data_dir.join("myid"))
        )));
    }

    if let Some(setting) = settings.get("standaloneEnabled")
        && !setting.boolean()?
    {
        // Without proof that the one voter is this server, it may be joining another.
        if member.is_none() || my_id.is_none() {
            return Err(setting.error("this needs a server line and a myid file for this server; add them, or set it to true"));
        }
        warnings.push(
            setting.warning("ringkeeper runs standalone, and no other server can join it yet"),
        );
    }
    if let Some(setting) = settings.get("reconfigEnabled")
        && setting.boolean()?
    {
        warnings.push(setting.warning("ringkeeper does not carry out reconfig requests yet"));
    }

    let client_address = match (ClientAddress::from_keys(settings)?, member) {
        // With no myid, ZooKeeper does not take the line for its own.
        (Some(keyed), Some(member)) if my_id.is_some() => Some(member.reconcile(keyed)?),
        (None, Some(member)) => member.client_address.clone(),
        (keyed, _) => keyed,
    };
    Ok(Identity {
        my_id,
        client_address,
    })
}

/// The client address on this server's own line, in a membership of any size.
pub fn own_client_address(
    settings: &Settings,
    files: &dyn Files,
) -> Result<Option<ClientAddress>, ConfigError> {
    let dynamic = dynamic_file(settings, files)?;
    let mut members = parse_members(dynamic.as_ref().unwrap_or(settings))?;
    if members.len() > 1 {
        let my_id = match settings.get("dataDir") {
            Some(data_dir) => read_my_id(&data_dir.path()?, u64::MAX, files)?,
            None => None,
        };
        members.retain(|member| Some(member.id) == my_id);
    }
    Ok(members.pop().and_then(|member| member.client_address))
}

impl<'a> Member<'a> {
    fn parse(id: &str, line: &'a Setting) -> Option<Member<'a>> {
        let (servers, client_address) = match line.value.split_once(';') {
            Some((servers, client)) if !client.is_empty() => {
                (servers, Some(ClientAddress::parse(client)?))
            }
            Some((servers, _)) => (servers, None),
            None => (line.value.as_str(), None),
        };
        let mut is_observer = false;
        for server in servers.split('|').map(str::trim) {
            let host_end = server
                .find(']')
                .map(|at| at + 1)
                .or_else(|| server.find(':'))?;
            let (host, rest) = server.split_at(host_end);
            parse_host(host)?;
            let rest = rest.strip_prefix(':')?.to_ascii_lowercase();
            let fields: Vec<&str> = rest.split(':').collect();
            let ports = match fields.as_slice() {
                [ports @ .., role @ ("observer" | "participant")] => {
                    is_observer |= *role == "observer";
                    ports
                }
                ports => ports,
            };
            let ports: Option<Vec<u16>> = ports.iter().map(|port| port.parse().ok()).collect();
            match ports?.as_slice() {
                [_] => {}
                [quorum, election] if quorum != election => {}
                _ => return None,
            }
        }
        Some(Member {
            line,
            id: id.parse().ok()?,
            is_observer,
            client_address,
        })
    }

    fn reconcile(&self, keyed: ClientAddress) -> Result<ClientAddress, ConfigError> {
        let Some(listed) = &self.client_address else {
            return Ok(keyed);
        };
        let is_wildcard = keyed.ip().is_some_and(|ip| ip.is_unspecified());
        let hosts_differ = keyed.ip().zip(listed.ip()).is_some_and(|(a, b)| a != b);
        if keyed.port != listed.port || hosts_differ && !is_wildcard {
            return Err(self.line.error(format!(
                "clientPort and clientPortAddress give {keyed} instead; make them agree, or remove one"
            )));
        }
        Ok(if is_wildcard { listed.clone() } else { keyed })
    }
}

fn parse_members(settings: &Settings) -> Result<Vec<Member<'_>>, ConfigError> {
    settings
        .iter()
        .filter_map(|(key, line)| Some((key.strip_prefix("server.")?, line)))
        .map(|(id, line)| {
            Member::parse(id, line).ok_or_else(|| {
                line.error(
                    "write server.<number>=host:quorumPort:electionPort[:participant][;[host:]clientPort], \
                     with different ports and any IPv6 address in brackets",
                )
            })
        })
        .collect()
}

fn dynamic_file(settings: &Settings, files: &dyn Files) -> Result<Option<Settings>, ConfigError> {
    let Some(setting) = settings.get("dynamicConfigFile") else {
        return Ok(None);
    };
    let path = setting.path()?;
    let bytes = files
        .read(&path)
        .map_err(|error| setting.error(format!("cannot read it: {error}; correct the path")))?;
    Settings::parse(&path, &bytes).map(Some)
}

/// With a dynamic file, the members are all there and nothing else is.
fn check_split(settings: &Settings, dynamic: &Settings) -> Result<(), ConfigError> {
    if let Some((_, line)) = settings.iter().find(|(key, _)| key.starts_with("server.")) {
        return Err(line.error("dynamicConfigFile is set; move this line to that file"));
    }
    match dynamic
        .iter()
        .find(|(key, _)| !key.starts_with("server.") && *key != "version")
    {
        Some((_, line)) => {
            Err(line
                .error("ringkeeper takes only server lines from a dynamic file; remove this one"))
        }
        None => Ok(()),
    }
}

fn read_my_id(data_dir: &Path, id_max: u64, files: &dyn Files) -> Result<Option<u64>, ConfigError> {
    let path = data_dir.join("myid");
    let file = escaped_path(&path);
    let text = match files.read(&path) {
        Ok(bytes) => sources::text(&bytes),
        // A data directory that is not one is reported by whoever opens it.
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            return Ok(None);
        }
        Err(error) => {
            return Err(ConfigError(format!(
                "{file}: cannot read it: {error}; make it a readable file"
            )));
        }
    };
    let line = sources::trim(
        sources::trim(&text)
            .split(['\n', '\r'])
            .next()
            .unwrap_or_default(),
    );
    match line.parse() {
        Ok(id) if id <= id_max => Ok(Some(id)),
        Ok(id) if id_max == TTL_ID_MAX => Err(ConfigError(format!(
            "{file}: {id} is too large with extendedTypesEnabled=true; use an id up to {TTL_ID_MAX}"
        ))),
        _ => Err(ConfigError(format!(
            "{file}: \"{}\" is not a server id; write only the N of this server's server.N line",
            escaped(line)
        ))),
    }
}
