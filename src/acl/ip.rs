//! Ids of the `ip` scheme: an address with an optional prefix length.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub struct Network {
    address: IpAddr,
    prefix: u32,
}

impl Network {
    pub fn parse(id: &[u8]) -> Option<Network> {
        let id = str::from_utf8(id).ok()?;
        let (text, prefix) = id
            .split_once('/')
            .map_or((id, None), |(text, bits)| (text, Some(bits)));
        let address: IpAddr = match text.contains(':') {
            // ZooKeeper has no dotted tail in an IPv6 address.
            true if text.contains('.') => return None,
            true => text.parse::<Ipv6Addr>().ok()?.into(),
            // Unlike Rust, it takes leading zeros.
            false => {
                let octets: Option<Vec<u8>> = text
                    .split('.')
                    .take(5)
                    .map(|part| part.parse().ok())
                    .collect();
                Ipv4Addr::from(<[u8; 4]>::try_from(octets?).ok()?).into()
            }
        };
        let width = bits(address).1;
        let prefix = prefix.map_or(Some(width), |prefix| prefix.parse().ok())?;
        (prefix <= width).then_some(Network { address, prefix })
    }

    pub fn is_everyone(&self) -> bool {
        self.prefix == 0
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let ((own, width), (other, other_width)) = (bits(self.address), bits(address));
        width == other_width && (own ^ other).unbounded_shr(width - self.prefix) == 0
    }
}

fn bits(address: IpAddr) -> (u128, u32) {
    match address {
        IpAddr::V4(address) => (address.to_bits().into(), 32),
        IpAddr::V6(address) => (address.to_bits(), 128),
    }
}

/// Java never shortens an IPv6 address with `::`.
pub fn java_text(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address
            .segments()
            .map(|group| format!("{group:x}"))
            .join(":"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn networks_hold_their_addresses() {
        let holds = |id: &str, address: &str| {
            Network::parse(id.as_bytes()).map(|network| network.contains(address.parse().unwrap()))
        };
        assert_eq!(holds("10.1.0.0/16", "10.1.200.3"), Some(true));
        assert_eq!(holds("10.1.0.0/16", "10.2.0.1"), Some(false));
        assert_eq!(holds("010.1.0.1", "10.1.0.1"), Some(true));
        assert_eq!(holds("0.0.0.0/0", "::1"), Some(false));
        assert_eq!(holds("::/0", "fe80::1"), Some(true));
        assert_eq!(holds("2001:db8::/33", "2001:db8:8000::"), Some(false));
        for invalid in [
            "",
            "host",
            "1.2.3",
            "1.2.3.4.5",
            "1.2.3.256",
            "1.2.3.4/33",
            "::1/",
            "::1.2.3.4",
        ] {
            assert_eq!(holds(invalid, "::1"), None, "{invalid}");
        }
    }
}
