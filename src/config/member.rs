//! The value of one `server.N` line.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use super::address::{Address, Addresses, ClientAddress, parse_host};

const FORM: &str = "write host:quorumPort:electionPort[:participant|observer][;[host:]clientPort[;[host:]securePort]], \
                    with any IPv6 address in brackets";
const ANY_HOST: &str = "0.0.0.0";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Where it listens for learners while it leads.
    pub quorum: Addresses,
    /// On the same hosts, in the same order.
    pub election: Addresses,
    pub observer: bool,
    /// Only what the line gives; `clientPort` is not copied here.
    pub client: Option<ClientAddress>,
    /// Only ZooKeeper 3.10 and later read a line that has this.
    pub secure_client: Option<ClientAddress>,
}

impl Member {
    /// The error is the remedy.
    pub(super) fn parse(text: &str) -> Result<Member, &'static str> {
        let (server, client) = text.split_once(';').unwrap_or((text, ""));
        let (client, secure_client) = client.split_once(';').unwrap_or((client, ""));
        let routes = server.trim_end_matches('|').split('|').map(Route::parse);
        let mut routes = routes.collect::<Result<Vec<_>, _>>()?;
        let mut roles = routes.iter().filter_map(|route| route.is_observer);
        let observer = roles.next().unwrap_or(false);
        if roles.any(|other| other != observer) {
            return Err("all of a member's addresses must have the same role");
        }
        // In the order in which ZooKeeper writes them.
        routes.sort_by_key(|route| java_host(&route.quorum.host).replace('[', ""));
        routes.dedup_by(|one, other| {
            (&one.quorum, &one.election) == (&other.quorum, &other.election)
        });
        let (quorum, election) = routes
            .into_iter()
            .map(|it| (it.quorum, it.election))
            .unzip();
        let addresses = |all| Addresses::new(all).ok_or("give a member at most 7 addresses");
        Ok(Member {
            quorum: addresses(quorum)?,
            election: addresses(election)?,
            observer,
            client: parse_client(client)?,
            secure_client: parse_client(secure_client)?,
        })
    }

    /// Its quorum and election address on each network.
    pub fn routes(&self) -> impl Iterator<Item = (&Address, &Address)> + Clone {
        self.quorum.iter().zip(self.election.iter())
    }

    /// The hosts and ports that no other member can have. A loopback or wildcard address means
    /// something else on each machine, and names are compared as written.
    pub(super) fn exclusive_sockets(&self) -> impl Iterator<Item = (String, u16)> {
        let clients = self.client.iter().chain(&self.secure_client);
        let client = clients.filter_map(|client| Some((client.host.as_ref()?, client.port)));
        (self.quorum.iter().chain(self.election.iter()))
            .map(|address| (&address.host, address.port))
            .chain(client)
            .map(|(host, port)| (host.to_ascii_lowercase(), port))
            .filter(|(host, _)| match host.parse::<IpAddr>() {
                Ok(ip) => !ip.is_loopback() && !ip.is_unspecified(),
                Err(_) => host != "localhost",
            })
    }
}

/// What stands between two `|`.
struct Route {
    quorum: Address,
    election: Address,
    is_observer: Option<bool>,
}

impl Route {
    fn parse(text: &str) -> Result<Route, &'static str> {
        let host_end = text.find(']').map(|at| at + 1).or(text.find(':'));
        let (host, rest) = text.split_at(host_end.ok_or(FORM)?);
        let host = parse_host(host.trim()).ok_or(FORM)?;
        let rest = rest.to_ascii_lowercase();
        let fields: Vec<&str> = rest.split(':').map(str::trim).collect();
        let (quorum, election, is_observer) = match fields[..] {
            ["", quorum, election] | ["", quorum, election, ""] => (quorum, election, None),
            ["", quorum, election, "participant"] => (quorum, election, Some(false)),
            ["", quorum, election, "observer"] => (quorum, election, Some(true)),
            _ => return Err(FORM),
        };
        let address = |port: &str| {
            let host = host.clone();
            port.parse()
                .map(|port| Address { host, port })
                .or(Err(FORM))
        };
        let (quorum, election) = (address(quorum)?, address(election)?);
        if quorum == election {
            return Err("the quorum port and the election port must differ");
        }
        Ok(Route {
            quorum,
            election,
            is_observer,
        })
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = if self.observer {
            "observer"
        } else {
            "participant"
        };
        let routes = self.routes().map(|(quorum, election)| {
            format!(
                "{}:{}:{}",
                java_host(&quorum.host),
                quorum.port,
                election.port
            )
        });
        write!(f, "{}:{role}", Vec::from_iter(routes).join("|"))?;
        if self.client.is_none() && self.secure_client.is_some() {
            f.write_str(";")?;
        }
        let mut clients = self.client.iter().chain(&self.secure_client);
        clients.try_for_each(|client| {
            let host = java_host(client.host.as_deref().unwrap_or(ANY_HOST));
            write!(f, ";{host}:{}", client.port)
        })
    }
}

/// What follows the `;`. A bare port is written back with 0.0.0.0, so the two read alike.
pub fn parse_client(text: &str) -> Result<Option<ClientAddress>, &'static str> {
    if text.is_empty() {
        return Ok(None);
    }
    let mut client = ClientAddress::parse(text).ok_or(FORM)?;
    client.host.take_if(|host| host == ANY_HOST);
    Ok(Some(client))
}

/// Java spells out all eight groups of an IPv6 address.
fn java_host(host: &str) -> String {
    let (ip, zone) = host.split_at(host.find('%').unwrap_or(host.len()));
    match ip.parse::<Ipv6Addr>() {
        Ok(ip) => {
            let groups = ip.segments().map(|group| format!("{group:x}"));
            format!("[{}{zone}]", groups.join(":"))
        }
        Err(_) => host.to_owned(),
    }
}
