//! The addresses on which members and clients are served.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use super::message::ConfigError;
use super::setting::Setting;
use super::sources::Settings;

/// A port of a member. A name stays unresolved, since its address may change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A name or a bare IP address.
    pub host: String,
    pub port: u16,
}

impl Address {
    /// From `host:port`.
    pub fn parse(text: &str) -> Option<Address> {
        let ClientAddress { host, port } = ClientAddress::parse(text)?;
        Some(Address { host: host?, port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_address(f, &self.host, self.port)
    }
}

/// One port of a member, on each of its networks.
///
/// Invariant: there is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Addresses(Vec<Address>);

impl Addresses {
    /// Each is listened on, and all must fit in a greeting.
    pub const MAX: usize = 7;

    pub fn new(all: Vec<Address>) -> Option<Addresses> {
        (1..=Addresses::MAX)
            .contains(&all.len())
            .then_some(Addresses(all))
    }

    /// From `host:port|host:port`.
    pub fn parse(text: &str) -> Option<Addresses> {
        Addresses::new(text.split('|').map(Address::parse).collect::<Option<_>>()?)
    }

    pub fn first(&self) -> &Address {
        &self.0[0]
    }

    /// The same hosts, with another port.
    pub fn with_port(&self, port: u16) -> Addresses {
        let moved = |it: &Address| Address { port, ..it.clone() };
        Addresses(self.iter().map(moved).collect())
    }
}

impl From<Address> for Addresses {
    fn from(address: Address) -> Addresses {
        Addresses(vec![address])
    }
}

impl std::ops::Deref for Addresses {
    type Target = [Address];

    fn deref(&self) -> &[Address] {
        &self.0
    }
}

impl fmt::Display for Addresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.iter().map(Address::to_string)).join("|"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientAddress {
    /// A name or a bare IP address; `None` is every interface.
    pub host: Option<String>,
    pub port: u16,
}

impl ClientAddress {
    /// From `clientPort` and `clientPortAddress`.
    pub(super) fn from_keys(settings: &Settings) -> Result<Option<ClientAddress>, ConfigError> {
        Self::from_port_and_host(
            settings.get("clientPort"),
            settings.get("clientPortAddress"),
        )
    }

    pub(super) fn from_port_and_host(
        port: Option<&Setting>,
        host: Option<&Setting>,
    ) -> Result<Option<ClientAddress>, ConfigError> {
        let Some(port) = port else {
            return host.map_or(Ok(None), |host| {
                let key = host.key.trim_end_matches("Address");
                Err(host.error(format!("set {key} too, or remove this key")))
            });
        };
        let port = port
            .value
            .parse()
            .map_err(|_| port.error("write a port number from 0 to 65535"))?;
        let host = host.map(|host| {
            parse_host(&host.value)
                .ok_or_else(|| host.error("write a host name or an IP address, with no port"))
        });
        Ok(Some(ClientAddress {
            host: host.transpose()?,
            port,
        }))
    }

    /// From `[host:]port`.
    pub fn parse(text: &str) -> Option<ClientAddress> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) => (Some(parse_host(host.trim())?), port),
            None => (None, text),
        };
        Some(ClientAddress {
            host,
            port: port.trim().parse().ok()?,
        })
    }

    /// `None` for a name, which only the resolver can compare with anything.
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.as_deref().unwrap_or("0.0.0.0").parse().ok()
    }
}

impl fmt::Display for ClientAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_address(f, self.host.as_deref().unwrap_or("*"), self.port)
    }
}

fn write_address(f: &mut fmt::Formatter<'_>, host: &str, port: u16) -> fmt::Result {
    if host.contains(':') {
        write!(f, "[{host}]:{port}")
    } else {
        write!(f, "{host}:{port}")
    }
}

/// An IPv6 address loses its brackets and takes its shortest form, so that equal addresses compare
/// equal. What it returns is safe to print.
pub fn parse_host(text: &str) -> Option<String> {
    let is_name = |name: &str| {
        !name.is_empty()
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'))
    };
    if is_name(text) {
        return Some(text.to_owned());
    }
    let bare = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .unwrap_or(text);
    let (ip, zone) = bare.split_at(bare.find('%').unwrap_or(bare.len()));
    let ip: Ipv6Addr = ip.parse().ok()?;
    zone.strip_prefix('%')
        .is_none_or(is_name)
        .then(|| format!("{ip}{zone}"))
}
