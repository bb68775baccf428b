//! Where sockets come from: the ports that are listened on, and dials to other members.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::event::epoll::{self, EventData, EventFlags};

use super::dialer::{Dialer, Outcome};
use super::listener::{Listener, Options, PortKind};
use super::oracle;
use super::security::Credentials;
use super::tls_handshaker::TlsHandshakers;
use super::vetting::{Opened, Vetting};
use crate::config::{Address, Config, Membership};
use crate::id::ConnId;
use crate::limits::member_links_max;
use crate::processor::Input;
use crate::time::{Now, Throttle, warn_throttled};
use crate::tls::Stream;

/// Connections accepted on one port in one pass.
const ACCEPTS_MAX: usize = 128;
/// A listener's epoll key is its place in the list. Connections' keys are all higher than this.
pub const DIALER_KEY: u64 = 255;

/// A socket that is ready for a shard.
pub struct Accepted {
    pub opened: Opened,
    /// Of its certificate.
    pub subject: Option<String>,
    pub arrival: Arrival,
}

impl Accepted {
    pub fn new(opened: impl Into<Opened>, arrival: Arrival) -> Box<Accepted> {
        let opened = opened.into();
        Box::new(Accepted {
            subject: opened.stream.subject(),
            opened,
            arrival,
        })
    }
}

pub struct Arrival {
    pub peer: SocketAddr,
    pub kind: PortKind,
    pub permit: Permit,
}

pub enum Ready {
    Accepted(Box<Accepted>),
    /// `None` if the dial failed.
    Dialed(ConnId, Option<Opened>),
    Input(Input),
}

/// One descriptor from a pool. It goes back when its socket closes.
pub struct Permit(Arc<AtomicUsize>);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

pub struct Acceptor {
    config: Config,
    ports: Vec<Watched>,
    dialer: Dialer,
    handshakers: Option<TlsHandshakers>,
    client_permits: Arc<AtomicUsize>,
    member_permits: Arc<AtomicUsize>,
    /// How many of those there are, taken or not.
    member_links_max: usize,
    warnings: Throttle,
}

struct Watched {
    listener: Listener,
    is_polled: bool,
    /// Dropping it calls off a bind that is still being tried.
    binding: Option<Arc<()>>,
}

impl Acceptor {
    pub fn new(
        config: &Config,
        listeners: Vec<Listener>,
        credentials: Credentials,
        client_descriptors: usize,
    ) -> io::Result<Acceptor> {
        let dialer = Dialer::new(Vetting::new(
            config,
            credentials.members,
            credentials.member_keytabs,
        ))?;
        let start = |certificates| TlsHandshakers::start(config, &certificates, &dialer.reporter);
        if let Some(path) = config.ensemble.as_ref().and_then(|it| it.oracle.clone()) {
            oracle::watch(path, &dialer.reporter)?;
        }
        let member_links_max = member_links_max(config.member_count());
        Ok(Acceptor {
            config: config.clone(),
            ports: listeners
                .into_iter()
                .map(|listener| Watched {
                    listener,
                    is_polled: false,
                    binding: None,
                })
                .collect(),
            handshakers: credentials.clients.map(start).transpose()?,
            dialer,
            client_permits: Arc::new(client_descriptors.into()),
            member_permits: Arc::new(member_links_max.into()),
            member_links_max,
            warnings: Throttle::default(),
        })
    }

    pub fn start(&mut self, epoll: &OwnedFd) -> io::Result<()> {
        epoll::add(
            epoll,
            &self.dialer.outcomes,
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
                        listener.kind,
                        listener.address.clone(),
                        Options::of(&self.config),
                        wanted,
                    )?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Makes room for the members of a new membership, and moves to the addresses in its own line.
    pub fn listen_as(&mut self, membership: Membership, epoll: &OwnedFd) -> io::Result<()> {
        self.allow_links(member_links_max(membership.members.len()));
        let Some(ensemble) = &mut self.config.ensemble else {
            return Ok(());
        };
        let old = std::mem::replace(&mut ensemble.membership, membership);
        let [old, new] = [&old, &ensemble.membership].map(|it| it.members.get(&ensemble.my_id));
        let Some(line) = new.filter(|_| new != old) else {
            return Ok(());
        };
        if let Some(old) = old.filter(|old| old.quorum != line.quorum) {
            self.dialer
                .compare(old.quorum.clone(), line.quorum.clone())?;
        }
        for kind in PortKind::ALL {
            let Some(mut wanted) = kind.addresses(line, ensemble) else {
                continue;
            };
            self.ports
                .retain(|it| it.listener.kind != kind || wanted.contains(&it.listener.address));
            let has = |address: &_| {
                (self.ports.iter())
                    .any(|it| (it.listener.kind, &it.listener.address) == (kind, address))
            };
            wanted.retain(|address| !has(address));
            self.ports.extend(wanted.into_iter().map(|address| Watched {
                listener: Listener {
                    kind,
                    address,
                    socket: None,
                },
                is_polled: false,
                binding: None,
            }));
        }
        // Those that stay may have another place in the list.
        for (key, port) in (0..).zip(&self.ports) {
            if let Some(socket) = port.listener.socket.as_ref().filter(|_| port.is_polled) {
                epoll::modify(epoll, socket, EventData::new_u64(key), EventFlags::IN)?;
            }
        }
        self.tend(epoll)
    }

    /// The descriptors for further links, accepted and dialed, come from the clients' share.
    fn allow_links(&mut self, max: usize) {
        let more = max.saturating_sub(self.member_links_max);
        self.member_links_max += more;
        self.member_permits.fetch_add(more, Ordering::Relaxed);
        let take = |free: usize| free.saturating_sub(2 * more);
        (self.client_permits).update(Ordering::Relaxed, Ordering::Relaxed, take);
    }

    pub fn dial(&self, conn: ConnId, address: Address, opening: Box<[u8]>) -> io::Result<()> {
        self.dialer.dial(conn, address, opening)
    }

    /// What the threads have finished.
    pub fn collect(&mut self, epoll: &OwnedFd) -> io::Result<Vec<Ready>> {
        let mut ready = Vec::new();
        for outcome in self.dialer.outcomes.take_all() {
            match outcome {
                Outcome::Dialed(conn, link) => ready.push(Ready::Dialed(conn, link)),
                Outcome::Accepted(accepted) => ready.push(Ready::Accepted(accepted)),
                Outcome::Input(input) => ready.push(Ready::Input(input)),
                Outcome::Bound(kind, address, socket) => {
                    let mut listeners = self.ports.iter_mut().map(|port| &mut port.listener);
                    if let Some(listener) = listeners
                        .find(|listener| (listener.kind, &listener.address) == (kind, &address))
                    {
                        tracing::info!("listening on {address}");
                        listener.socket.get_or_insert(socket);
                    }
                }
            }
        }
        self.tend(epoll).map(|()| ready)
    }

    /// Sockets that need a handshake first come later, from [`Acceptor::collect`].
    pub fn accept(&mut self, key: u64, epoll: &OwnedFd, now: Now) -> io::Result<Vec<Ready>> {
        let mut ready = Vec::new();
        for (socket, arrival) in self.take_arrivals(key, epoll, now)? {
            let (kind, is_unified) = (arrival.kind, self.config.security.client_unification);
            match (kind, &mut self.handshakers) {
                (PortKind::SecureClients, handshakers) => {
                    let handshakers = handshakers.as_mut().expect("the port needs a key store");
                    handshakers.begin(socket, arrival);
                }
                (PortKind::Clients, Some(handshakers)) if is_unified => {
                    handshakers.begin(socket, arrival)
                }
                (PortKind::Members(port), _) if self.dialer.vetting.is_needed() => {
                    if let Err(error) = self.dialer.vet(socket, port, arrival) {
                        warn_throttled!(self.warnings, now, "cannot start a thread: {error}");
                    }
                }
                _ => ready.push(Ready::Accepted(Accepted::new(
                    Stream::from(socket),
                    arrival,
                ))),
            }
        }
        Ok(ready)
    }

    fn take_arrivals(
        &mut self,
        key: u64,
        epoll: &OwnedFd,
        now: Now,
    ) -> io::Result<Vec<(TcpStream, Arrival)>> {
        let Some(Watched {
            listener: Listener { kind, socket, .. },
            is_polled,
            ..
        }) = self.ports.get_mut(key as usize)
        else {
            return Ok(Vec::new());
        };
        let (permits, remedy) = match kind {
            PortKind::Clients | PortKind::SecureClients => (
                &self.client_permits,
                "no file descriptor is left for clients; raise `ulimit -n`",
            ),
            PortKind::Members(_) => (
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
                    let (kind, permit) = (*kind, Permit(Arc::clone(permits)));
                    accepted.push((stream, Arrival { peer, kind, permit }));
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
