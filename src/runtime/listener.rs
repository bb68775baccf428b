//! The client port. It is bound here because glommio would set `SO_REUSEPORT`, which lets a
//! second server bind the same port.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use socket2::{Domain, Socket, Type};

use super::ServeError;
use super::clock::retry_while;
use crate::config::{ClientAddress, Config};

pub fn bind(address: &ClientAddress, config: &Config) -> Result<TcpListener, ServeError> {
    let listen = || {
        let at = resolve(address)?;
        let socket = Socket::new(Domain::for_address(at), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        if at.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&at.into())?;
        // The kernel cuts this down to its own limit.
        socket.listen(
            config
                .listen_backlog
                .and_then(|backlog| backlog.try_into().ok())
                .unwrap_or(i32::MAX),
        )?;
        Ok(socket.into())
    };
    retry_while(ErrorKind::AddrInUse, listen).map_err(|source| ServeError::Listen {
        address: address.to_string(),
        source,
    })
}

/// Chooses as Java does: IPv4 for a name that has both, and both for every interface.
fn resolve(ClientAddress { host, port }: &ClientAddress) -> io::Result<SocketAddr> {
    match host {
        Some(host) => (host.as_str(), *port)
            .to_socket_addrs()?
            .min_by_key(SocketAddr::is_ipv6)
            .ok_or(ErrorKind::NotFound.into()),
        None if Socket::new(Domain::IPV6, Type::STREAM, None).is_ok() => {
            Ok((Ipv6Addr::UNSPECIFIED, *port).into())
        }
        None => Ok((Ipv4Addr::UNSPECIFIED, *port).into()),
    }
}
