//! Host name verification, by ZooKeeper's rules: the certificate must name the peer's address, or
//! else the name by which it was dialed, or else the name that DNS gives for the address.

use std::io::{self, ErrorKind};
use std::net::IpAddr;

use x509_parser::prelude::{GeneralName, X509Certificate};

use super::{Stream, trust};
use crate::config::security::Tls;

/// A peer that was allowed to show no certificate has no name to check.
pub fn verify(stream: &Stream, dialed: Option<&str>, settings: &Tls) -> io::Result<()> {
    let Some(certificate) = stream.certificate() else {
        return Ok(());
    };
    let names = Names::of(&trust::parse(certificate).map_err(io::Error::other)?)?;
    let address = stream.socket().peer_addr()?.ip().to_canonical();
    if names.addresses.contains(&address) {
        return Ok(());
    }
    let host = match dialed.filter(|host| host.parse::<IpAddr>().is_err()) {
        Some(host) => Some(host.to_owned()),
        None if settings.reverse_lookup => confirmed_name(address),
        None => None,
    };
    let is_named = |host: &String| names.hosts.iter().any(|name| matches(name, host));
    if host.as_ref().is_some_and(is_named) {
        return Ok(());
    }
    let or_host = host.map(|host| format!(" or {host:?}")).unwrap_or_default();
    let (hosts, addresses) = (names.hosts, names.addresses);
    let why = format!(
        "its certificate is for {hosts:?} and {addresses:?}, not for {address}{or_host}; add one of those to it"
    );
    Err(io::Error::new(ErrorKind::InvalidData, why))
}

#[derive(Default)]
struct Names {
    hosts: Vec<String>,
    addresses: Vec<IpAddr>,
}

impl Names {
    /// The common name counts only where there are no alternative names.
    fn of(certificate: &X509Certificate<'_>) -> io::Result<Names> {
        let mut names = Names::default();
        let extension = certificate.subject_alternative_name();
        let extension = extension.map_err(io::Error::other)?;
        for name in extension.iter().flat_map(|it| &it.value.general_names) {
            match *name {
                GeneralName::DNSName(host) => names.hosts.push(host.into()),
                GeneralName::IPAddress(bytes) => {
                    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                    let v6 = <[u8; 16]>::try_from(bytes).map(IpAddr::from);
                    names.addresses.extend(v4.or(v6));
                }
                _ => {}
            }
        }
        if names.hosts.is_empty()
            && names.addresses.is_empty()
            && let Some(common) = certificate.subject().iter_common_name().last()
            && let Ok(common) = common.as_str()
        {
            match common.parse() {
                Ok(address) => names.addresses.push(address),
                Err(_) => names.hosts.push(common.into()),
            }
        }
        Ok(names)
    }
}

/// Whoever owns an address can claim any name for it, so the name must lead back.
fn confirmed_name(address: IpAddr) -> Option<String> {
    let name = dns_lookup::lookup_addr(&address).ok()?;
    let mut addresses = dns_lookup::lookup_host(&name).ok()?;
    addresses.any(|it| it == address).then_some(name)
}

/// A `*` stands for all or part of one label.
fn matches(pattern: &str, host: &str) -> bool {
    let [pattern, host] = [pattern, host].map(|it| it.trim_end_matches('.').to_ascii_lowercase());
    match pattern.split_once('*') {
        Some((start, end)) => (host.strip_prefix(start))
            .and_then(|rest| rest.strip_suffix(end))
            .is_some_and(|middle| !middle.contains('.')),
        None => pattern == host,
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_wildcard_stays_within_one_label() {
        for (pattern, host, expected) in [
            ("ZK1.example.com", "zk1.example.com.", true),
            ("*.example.com", "zk1.example.com", true),
            ("zk*.example.com", "zk1.example.com", true),
            ("*.example.com", "a.zk1.example.com", false),
            ("*.example.com", "example.com", false),
            ("zk*k", "zk", false),
            ("example.com", "zk1.example.com", false),
        ] {
            assert_eq!(matches(pattern, host), expected, "{pattern} {host}");
        }
    }
}
