//! The listening sockets. They are bound here because glommio would set `SO_REUSEPORT`, which
//! lets a second server bind the same port.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use socket2::{Domain, Socket, Type};

use crate::config::{ClientAddress, Config, Ensemble, Member};
use crate::runtime::ServeError;
use crate::runtime::host::clock::retry_while;
use crate::transport::Port;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortKind {
    Clients,
    SecureClients,
    Members(Port),
}

impl PortKind {
    pub const ALL: [PortKind; 5] = [
        PortKind::Clients,
        PortKind::SecureClients,
        PortKind::Members(Port::Election),
        PortKind::Members(Port::Quorum),
        PortKind::Members(Port::Observers),
    ];

    pub fn is_for_clients(self) -> bool {
        !matches!(self, PortKind::Members(_))
    }

    /// Where a member with this server line listens. `None` if the line does not say.
    pub fn addresses(self, line: &Member, ensemble: &Ensemble) -> Option<Vec<ClientAddress>> {
        let all = match (self, ensemble.observer_master_port) {
            (PortKind::Clients, _) => return Some(vec![line.client.clone()?]),
            // Its stores are loaded only at a start.
            (PortKind::SecureClients, _) => return None,
            (PortKind::Members(Port::Election), _) => line.election.clone(),
            (PortKind::Members(Port::Quorum), _) => line.quorum.clone(),
            (PortKind::Members(Port::Observers), Some(port)) if !line.observer => {
                line.quorum.with_port(port)
            }
            (PortKind::Members(Port::Observers), _) => return Some(Vec::new()),
        };
        let mut distinct = Vec::new();
        for address in all.iter() {
            let host = (!ensemble.listen_on_all_ips).then(|| address.host.clone());
            let address = ClientAddress {
                host,
                port: address.port,
            };
            if !distinct.contains(&address) {
                distinct.push(address);
            }
        }
        Some(distinct)
    }
}

/// One of the server's ports. `socket` is absent until it could be bound.
pub struct Listener {
    pub kind: PortKind,
    pub address: ClientAddress,
    pub socket: Option<TcpListener>,
}

/// A member's own name may not resolve yet, as in a pod that has just started. That is left to be
/// tried again, and so is an `observerMasterPort` that another member on this machine has.
pub fn bind_all(config: &Config) -> Result<Vec<Listener>, ServeError> {
    let addresses = |kind: PortKind| match (kind, &config.ensemble) {
        (PortKind::Clients, _) => Some(vec![config.client_address.clone()?]),
        (PortKind::SecureClients, _) => Some(vec![config.security.secure_address.clone()?]),
        (_, Some(ensemble)) => {
            kind.addresses(ensemble.membership.members.get(&ensemble.my_id)?, ensemble)
        }
        (_, None) => None,
    };
    let bind =
        |(kind, address): (PortKind, ClientAddress)| match retry_while(ErrorKind::AddrInUse, || {
            bind(&address, Options::of(config))
        }) {
            Err(source)
                if kind.is_for_clients()
                    || (kind != PortKind::Members(Port::Observers)
                        && matches!(
                            source.kind(),
                            ErrorKind::AddrInUse | ErrorKind::PermissionDenied
                        )) =>
            {
                let keys = match kind {
                    PortKind::Clients => "clientPort and clientPortAddress",
                    PortKind::SecureClients => "secureClientPort and secureClientPortAddress",
                    PortKind::Members(_) => "this member's server line",
                };
                Err(ServeError::Listen {
                    address: address.to_string(),
                    source,
                    keys,
                })
            }
            socket => Ok(Listener {
                kind,
                address,
                socket: socket.ok(),
            }),
        };
    PortKind::ALL
        .into_iter()
        .flat_map(|kind| {
            addresses(kind)
                .into_iter()
                .flatten()
                .map(move |it| (kind, it))
        })
        .map(bind)
        .collect()
}

#[derive(Clone, Copy)]
pub struct Options {
    backlog: Option<u32>,
    is_ipv4_only: bool,
}

impl Options {
    pub fn of(config: &Config) -> Options {
        Options {
            backlog: config.listen_backlog,
            is_ipv4_only: config.is_ipv4_only,
        }
    }

    /// `clientPortListenBacklog` is not for these ports.
    pub fn for_http(config: &Config) -> Options {
        Options {
            backlog: None,
            ..Options::of(config)
        }
    }
}

pub fn bind(address: &ClientAddress, options: Options) -> io::Result<TcpListener> {
    let (at, backlog) = (resolve(address, options.is_ipv4_only)?, options.backlog);
    let socket = Socket::new(Domain::for_address(at), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    if at.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&at.into())?;
    // The kernel cuts this down to its own limit.
    socket.listen(
        backlog
            .and_then(|backlog| backlog.try_into().ok())
            .unwrap_or(i32::MAX),
    )?;
    Ok(socket.into())
}

/// Chooses as Java does: IPv4 for a name that has both, and both for every interface.
fn resolve(
    ClientAddress { host, port }: &ClientAddress,
    is_ipv4_only: bool,
) -> io::Result<SocketAddr> {
    match host {
        Some(host) => (host.as_str(), *port)
            .to_socket_addrs()?
            .min_by_key(SocketAddr::is_ipv6)
            .ok_or(ErrorKind::NotFound.into()),
        None if !is_ipv4_only && Socket::new(Domain::IPV6, Type::STREAM, None).is_ok() => {
            Ok((Ipv6Addr::UNSPECIFIED, *port).into())
        }
        None => Ok((Ipv4Addr::UNSPECIFIED, *port).into()),
    }
}
