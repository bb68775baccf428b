//! TCP ports that stay reserved while no server is listening on them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use socket2::{Domain, Socket, Type};

/// Below Linux's ephemeral range, so no outgoing connection can take one.
const PORTS: Range<u16> = 20_000..32_000;

pub struct Port {
    pub address: SocketAddr,
    /// The UDP port of the same number is the lock: it holds across threads and processes,
    /// and is released however its owner dies.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve(host: IpAddr) -> Port {
        let start = rand::random_range(PORTS);
        (start..PORTS.end)
            .chain(PORTS.start..start)
            .find_map(|port| {
                let _lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
                let address = SocketAddr::new(host, port);
                is_free(address).then_some(Port { address, _lock })
            })
            .unwrap_or_else(|| panic!("cannot bind any port of {PORTS:?} on {host}"))
    }
}

/// Binds without listening, so a copy that leaks into a forking child blocks nobody.
fn is_free(address: SocketAddr) -> bool {
    Socket::new(Domain::for_address(address), Type::STREAM, None)
        .and_then(|socket| {
            socket.set_reuse_address(true)?;
            socket.bind(&address.into())
        })
        .is_ok()
}
