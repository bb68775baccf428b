//! Where sockets come from: the ports that are listened on, and dials to other members.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::event::epoll::{self, EventData, EventFlags};

use super::dialer::{Dialer, Outcome};
use super::listener::{Door, Listener};
use crate::config::{Address, Config, Member};
use crate::id::ConnId;
use crate::time::{Now, Throttle, warn_throttled};

/// Connections accepted on one port in one pass.
const ACCEPTS_MAX: usize = 128;
/// Links that others have dialed. They draw on the descriptors that clients cannot have.
const MEMBER_LINKS_MAX: usize = 64;
/// A listener's epoll key is its place in the list. Connections' keys are all higher than this.
pub const DIALER_KEY: u64 = 255;

pub struct Accepted {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    pub door: Door,
    pub permit: Permit,
}

/// One descriptor from a pool. It goes back when its socket closes.
pub struct Permit(Arc<AtomicUsize>);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

pub struct Gate {
    config: Config,
    ports: Vec<Watched>,
    dialer: Dialer,
    client_permits: Arc<AtomicUsize>,
    member_permits: Arc<AtomicUsize>,
    warnings: Throttle,
}

struct Watched {
    listener: Listener,
    is_polled: bool,
    /// Dropping it calls off a bind that is still being tried.
    binding: Option<Arc<()>>,
}

impl Gate {
    pub fn new(
        config: &Config,
        listeners: Vec<Listener>,
        client_descriptors: usize,
    ) -> io::Result<Gate> {
        Ok(Gate {
            config: config.clone(),
            ports: listeners
                .into_iter()
                .map(|listener| Watched {
                    listener,
                    is_polled: false,
                    binding: None,
                })
                .collect(),
            dialer: Dialer::new()?,
            client_permits: Arc::new(client_descriptors.into()),
            member_permits: Arc::new(MEMBER_LINKS_MAX.into()),
            warnings: Throttle::default(),
        })
    }

    pub fn start(&mut self, epoll: &OwnedFd) -> io::Result<()> {
        epoll::add(
            epoll,
            &self.dialer.ready,
            EventData::new_u64(DIALER_KEY),
            EventFlags::IN,
        )?;
        self.tend(epoll)
    }

    /// Polls every port that is bound, and binds those that are not.
    pub fn tend(&mut self, epoll: &OwnedFd) -> io::Result<()> {
        for (
            key,
            Watched {
                listener,
                is_polled,
                binding,
            },
        ) in (0..).zip(&mut self.ports)
        {
            match &listener.socket {
                Some(socket) if !*is_polled => {
                    epoll::add(epoll, socket, EventData::new_u64(key), EventFlags::IN)?;
                    *is_polled = true;
                }
                None if binding.is_none() => {
                    let wanted = Arc::downgrade(binding.insert(Arc::default()));
                    self.dialer.bind(
                        listener.door,
                        listener.address.clone(),
                        self.config.listen_backlog,
                        wanted,
                    )?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Moves to the addresses in this member's new server line.
    pub fn listen_as(&mut self, line: &Member, epoll: &OwnedFd) -> io::Result<()> {
        let on_all_ips = self
            .config
            .ensemble
            .as_ref()
            .is_some_and(|ensemble| ensemble.listen_on_all_ips);
        for (door, address) in Door::ALL
            .into_iter()
            .filter_map(|door| Some((door, door.address(line, on_all_ips)?)))
        {
            let moved = Watched {
                listener: Listener {
                    door,
                    address,
                    socket: None,
                },
                is_polled: false,
                binding: None,
            };
            match self
                .ports
                .iter_mut()
                .find(|port| port.listener.door == door)
            {
                Some(port) if port.listener.address == moved.listener.address => {}
                Some(port) => *port = moved,
                None => self.ports.push(moved),
            }
        }
        self.tend(epoll)
    }

    pub fn dial(&self, conn: ConnId, address: Address) -> io::Result<()> {
        let timeout = self
            .config
            .ensemble
            .as_ref()
            .map_or(self.config.tick, |ensemble| ensemble.connect_timeout);
        self.dialer.dial(conn, address, timeout)
    }

    /// The dials that have ended.
    pub fn collect(&mut self, epoll: &OwnedFd) -> io::Result<Vec<(ConnId, Option<TcpStream>)>> {
        let mut dialed = Vec::new();
        for outcome in self.dialer.take_outcomes() {
            match outcome {
                Outcome::Dialed(conn, stream) => dialed.push((conn, stream)),
                Outcome::Bound(door, address, socket) => {
                    let mut listeners = self.ports.iter_mut().map(|port| &mut port.listener);
                    if let Some(listener) = listeners
                        .find(|listener| (listener.door, &listener.address) == (door, &address))
                    {
                        tracing::info!("listening on {address}");
                        listener.socket.get_or_insert(socket);
                    }
                }
            }
        }
        self.tend(epoll).map(|()| dialed)
    }

    pub fn accept(&mut self, key: u64, epoll: &OwnedFd, now: Now) -> io::Result<Vec<Accepted>> {
        let Watched {
            listener: Listener { door, socket, .. },
            is_polled,
            ..
        } = &mut self.ports[key as usize];
        let (permits, remedy) = match door {
            Door::Clients => (
                &self.client_permits,
                "no file descriptor is left for clients; raise `ulimit -n`",
            ),
            Door::Members(_) => (
                &self.member_permits,
                "too many links are open on the member ports; only members may connect there",
            ),
        };
        let mut accepted = Vec::new();
        for socket in socket.iter().cycle().take(ACCEPTS_MAX) {
            match socket.accept() {
                Ok((stream, peer))
                    if permits
                        .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |free| {
                            free.checked_sub(1)
                        })
                        .is_ok() =>
                {
                    let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
                    accepted.push(Accepted {
                        stream,
                        peer,
                        door: *door,
                        permit: Permit(Arc::clone(permits)),
                    });
                }
                Ok((_, peer)) => warn_throttled!(self.warnings, now, "refusing {peer}: {remedy}"),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // The listener stays ready, so to try again before the next tick would spin.
                    warn_throttled!(self.warnings, now, "cannot accept a connection: {error}");
                    epoll::delete(epoll, socket)?;
                    *is_polled = false;
                    break;
                }
            }
        }
        Ok(accepted)
    }
}
