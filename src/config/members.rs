//! `server.N` lines, the dynamic file and `myid`: who this server is, and whether it is alone.

use std::io;
use std::path::Path;

use super::address::ClientAddress;
use super::member::parse_client;
use super::membership::{Membership, parse_version};
use super::message::{ConfigError, Warning, escaped, escaped_path};
use super::setting::Setting;
use super::sources::{self, Files, Settings};
use super::{kept, keys};
use crate::id::{ServerId, Zxid};

/// A session id starts with the server's id, and a first byte of 255 marks a TTL node's owner.
const TTL_ID_MAX: u64 = 254;

pub struct Identity {
    pub my_id: Option<u64>,
    pub client_address: Option<ClientAddress>,
    /// This server's place in an ensemble; `None` when it is standalone.
    pub member: Option<(ServerId, Membership)>,
    /// What zoo.cfg or its dynamic file has. The store may keep a later membership.
    pub listed: Membership,
}

pub fn identify(
    settings: &Settings,
    data_dir: &Path,
    files: &dyn Files,
    warnings: &mut Vec<Warning>,
) -> Result<Identity, ConfigError> {
    let (listed, dynamic) = listed(settings, files)?;
    let [in_force, _] = kept::paths(data_dir);
    let (kept, kept_lines) = kept::read(&in_force, &listed, files, warnings)?.unzip();
    let listing = kept_lines.as_ref().or(dynamic.as_ref()).unwrap_or(settings);
    let membership = kept.unwrap_or_else(|| listed.clone());
    let is_ensemble = is_ensemble(settings, listing, &membership, warnings)?;

    let id_max = if settings.boolean("extendedTypesEnabled", false)? {
        TTL_ID_MAX
    } else {
        i64::MAX.unsigned_abs()
    };
    let my_id = match read_my_id(data_dir, id_max, files) {
        Err(error) if membership.members.is_empty() => {
            warnings.push(Warning(format!(
                "{error} (a server with no server lines runs without an id)"
            )));
            None
        }
        result => result?,
    };
    let id = my_id.map(|id| ServerId(id.cast_signed()));
    let id_file = escaped_path(&data_dir.join("myid"));
    let own = id.and_then(|id| membership.members.get(&id));
    match id {
        None if is_ensemble => {
            return Err(ConfigError(format!(
                "{id_file}: a member of an ensemble needs this file; write in it the N of this \
                 server's server.N line"
            )));
        }
        Some(id) if own.is_none() && !membership.members.is_empty() => {
            let remedy = if membership.version == Zxid::ZERO {
                "make the two agree"
            } else {
                "if a reconfig removed it, add its line here to start it, then reconfig it back in"
            };
            return Err(ConfigError(format!(
                "{}: {id_file} says that this server is {id}, which is not listed; {remedy}",
                listing.file
            )));
        }
        _ => {}
    }
    check_role(settings, own.is_some_and(|own| own.observer), warnings)?;

    let keyed = ClientAddress::from_keys(settings)?;
    let line = id.and_then(|id| server_lines(listing).find(|(listed, _)| *listed == id));
    let client_address = match (keyed, line, own.and_then(|own| own.client.clone())) {
        // A reconfig would have taken the keys out of zoo.cfg.
        (_, _, Some(listed)) if kept_lines.is_some() => Some(listed),
        (Some(keyed), Some((_, line)), Some(listed)) => Some(reconcile(keyed, listed, line)?),
        // With no myid, ZooKeeper does not take the one line for its own, so the keys win.
        (None, None, _) => membership
            .members
            .values()
            .find_map(|only| only.client.clone()),
        (keyed, _, listed) => keyed.or(listed),
    };
    Ok(Identity {
        my_id,
        client_address,
        member: id.filter(|_| is_ensemble).map(|id| (id, membership)),
        listed,
    })
}

/// With the lines of the dynamic file, if there is one.
pub fn listed(
    settings: &Settings,
    files: &dyn Files,
) -> Result<(Membership, Option<Settings>), ConfigError> {
    let dynamic = dynamic_file(settings, files)?;
    let membership = match &dynamic {
        Some(dynamic) => dynamic_membership(settings, dynamic)?,
        None => Membership::from_lines(settings)?,
    };
    Ok((membership, dynamic))
}

/// This server's client address, if a membership that its store keeps gives one.
pub fn kept_client_address(settings: &Settings, files: &dyn Files) -> Option<ClientAddress> {
    let [in_force, _] = kept::paths(&settings.get("dataDir")?.path().ok()?);
    let bytes = files.read(&in_force).ok()?;
    let kept = kept::parse_for(&bytes, &listed(settings, files).ok()?.0)?;
    let own = kept.members.get(&own_id(settings, files).ok()??)?;
    own.client.clone()
}

/// The client address on this server's own line, whatever else is wrong with the membership.
pub fn own_client_address(
    settings: &Settings,
    files: &dyn Files,
) -> Result<Option<ClientAddress>, ConfigError> {
    let dynamic = dynamic_file(settings, files)?;
    let mut lines: Vec<_> = server_lines(dynamic.as_ref().unwrap_or(settings)).collect();
    if lines.len() > 1 {
        let my_id = own_id(settings, files)?;
        lines.retain(|(id, _)| Some(*id) == my_id);
    }
    lines.pop().map_or(Ok(None), |(_, line)| {
        let client = line.value.split(';').nth(1).unwrap_or_default();
        parse_client(client).map_err(|remedy| line.error(remedy))
    })
}

pub fn own_id(settings: &Settings, files: &dyn Files) -> Result<Option<ServerId>, ConfigError> {
    let Some(data_dir) = settings.get("dataDir") else {
        return Ok(None);
    };
    let id = read_my_id(&data_dir.path()?, i64::MAX.unsigned_abs(), files)?;
    Ok(id.map(|id| ServerId(id.cast_signed())))
}

/// ZooKeeper's rule: two voters make an ensemble, and so does one with `standaloneEnabled=false`.
fn is_ensemble(
    settings: &Settings,
    listing: &Settings,
    membership: &Membership,
    warnings: &mut Vec<Warning>,
) -> Result<bool, ConfigError> {
    let file = &listing.file;
    let voters = membership.voters().count();
    if voters <= 1 && settings.boolean("standaloneEnabled", true)? {
        if let Some((_, line)) = server_lines(listing).find(|(id, _)| !membership.is_voter(*id)) {
            return Err(line.error(
                "observers need an ensemble; list two voters or more, or one with \
                 standaloneEnabled=false",
            ));
        }
        if let Some(setting) = settings.get("reconfigEnabled")
            && setting.boolean()?
        {
            warnings.push(setting.warning(
                "a standalone server takes no reconfig; to grow from one server, set \
                 standaloneEnabled=false",
            ));
        }
        return Ok(false);
    }
    if voters == 0 {
        return Err(ConfigError(format!(
            "{file}: no voter is listed, and standaloneEnabled is false; add a server line"
        )));
    }
    if !membership.is_quorum(|_| true) {
        return Err(ConfigError(format!(
            "{file}: even all voters together are no quorum; give them more weight"
        )));
    }
    if voters == 2 && settings.get("oraclePath").is_none() {
        warnings.push(Warning(format!(
            "{file}: two voters are no safer from an outage than one; use three"
        )));
    }
    Ok(true)
}

fn check_role(
    settings: &Settings,
    is_observer: bool,
    warnings: &mut Vec<Warning>,
) -> Result<(), ConfigError> {
    let Some(setting) = settings
        .get("peerType")
        .filter(|setting| !setting.value.is_empty())
    else {
        return Ok(());
    };
    let role = if is_observer {
        "observer"
    } else {
        "participant"
    };
    match setting.value.to_ascii_lowercase().as_str() {
        value if value == role => {}
        "observer" | "participant" => {
            warnings
                .push(setting.warning(format!("taken as {role}, since the server lines decide")));
        }
        _ => return Err(setting.error("write participant or observer")),
    }
    Ok(())
}

fn reconcile(
    keyed: ClientAddress,
    listed: ClientAddress,
    line: &Setting,
) -> Result<ClientAddress, ConfigError> {
    let is_wildcard = keyed.ip().is_some_and(|ip| ip.is_unspecified());
    let hosts_differ = keyed.ip().zip(listed.ip()).is_some_and(|(a, b)| a != b);
    if keyed.port != listed.port || hosts_differ && !is_wildcard {
        return Err(line.error(format!(
            "clientPort and clientPortAddress give {keyed} instead; make them agree, or remove one"
        )));
    }
    Ok(if is_wildcard { listed } else { keyed })
}

fn server_lines(settings: &Settings) -> impl Iterator<Item = (ServerId, &Setting)> {
    settings.iter().filter_map(|(key, line)| {
        Some((ServerId(key.strip_prefix("server.")?.parse().ok()?), line))
    })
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
fn dynamic_membership(settings: &Settings, dynamic: &Settings) -> Result<Membership, ConfigError> {
    if let Some((_, line)) = settings.iter().find(|(key, _)| keys::is_membership(key)) {
        return Err(line.error("dynamicConfigFile is set; move this line to that file"));
    }
    if let Some((_, line)) = dynamic.iter().find(|(key, _)| *key == "version") {
        return Err(line.error("the end of this file's name gives its version; remove this line"));
    }
    let mut membership = Membership::from_dynamic(dynamic)?;
    membership.version = settings
        .get("dynamicConfigFile")
        .and_then(|name| parse_version(name.value.rsplit_once('.')?.1))
        .unwrap_or(Zxid::ZERO);
    Ok(membership)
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
