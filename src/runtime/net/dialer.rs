//! Resolves names, dials, binds and vets members, each on a thread of its own: the C library's
//! resolver blocks, and a dead peer or a slow name must delay nothing else.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::acceptor::{Accepted, Arrival};
use super::listener::{self, PortKind};
use super::vetting::{Opened, Vetting};
use crate::config::{Address, Addresses, ClientAddress};
use crate::id::ConnId;
use crate::processor::Input;
use crate::runtime::host::clock::Clock;
use crate::runtime::mailbox::{self, Mailbox};
use crate::time::{Throttle, warn_throttled};
use crate::transport::Port;

const BIND_RETRY_GAP: Duration = Duration::from_secs(1);
/// Links from one address that have yet to pass, so that one stranger cannot take every permit.
const UNVETTED_PER_ADDRESS_MAX: usize = 16;

pub enum Outcome {
    Dialed(ConnId, Option<Opened>),
    Accepted(Box<Accepted>),
    Bound(PortKind, ClientAddress, TcpListener),
    Input(Input),
}

pub struct Dialer {
    pub outcomes: Mailbox<Outcome>,
    pub reporter: Reporter,
    pub vetting: Arc<Vetting>,
    /// Each lives as long as its link's vetting.
    unvetted: Vec<(IpAddr, Weak<()>)>,
}

impl Dialer {
    pub fn new(vetting: Vetting) -> io::Result<Dialer> {
        let outcomes = Mailbox::new()?;
        Ok(Dialer {
            reporter: Reporter::new(outcomes.sender()),
            outcomes,
            vetting: Arc::new(vetting),
            unvetted: Vec::new(),
        })
    }

    /// The name is resolved anew each time, so a peer may change its address.
    pub fn dial(&self, conn: ConnId, address: Address, opening: Box<[u8]>) -> io::Result<()> {
        let vetting = Arc::clone(&self.vetting);
        self.reporter.spawn(move |reporter| {
            if let Err(error) = vetting.prepare(&address.host) {
                reporter.warn(format_args!("cannot link to {address}: {error}"));
                return reporter.send(Outcome::Dialed(conn, None));
            }
            let socket = connect(&address, vetting.reach_timeout())
                .inspect_err(|error| tracing::debug!("cannot reach {address}: {error}"));
            let vet = |socket| vetting.dialed(socket, &address.host, &opening);
            let link = socket.ok().map(vet).transpose().unwrap_or_else(|error| {
                let hint = match is_hang_up(&error) {
                    true => "; if it is running, its log says why it hung up",
                    false => "",
                };
                reporter.warn(format_args!("cannot link to {address}: {error}{hint}"));
                None
            });
            reporter.send(Outcome::Dialed(conn, link));
        })
    }

    /// For a link that another member has dialed. Their permits bound these threads.
    pub fn vet(&mut self, socket: TcpStream, port: Port, arrival: Arrival) -> io::Result<()> {
        let address = arrival.peer.ip();
        self.unvetted.retain(|it| it.1.strong_count() > 0);
        if self.unvetted.iter().filter(|it| it.0 == address).count() >= UNVETTED_PER_ADDRESS_MAX {
            let why = "too many links from its address are still in their handshake or login";
            self.reporter.refuse(&arrival, why);
            return Ok(());
        }
        let (vetting, place) = (Arc::clone(&self.vetting), Arc::new(()));
        self.unvetted.push((address, Arc::downgrade(&place)));
        self.reporter.spawn(move |reporter| {
            match vetting.accepted(socket, port) {
                Ok(link) => reporter.send(Outcome::Accepted(Accepted::new(link, arrival))),
                Err(error) => reporter.fail(&arrival, &error),
            }
            drop(place);
        })
    }

    /// Tells the processor if none of this member's new addresses is one of its old ones, however spelt.
    pub fn compare(&self, old: Addresses, new: Addresses) -> io::Result<()> {
        self.reporter.spawn(move |reporter| {
            let [old, new] = [old, new].map(|all| {
                let resolved = all
                    .iter()
                    .flat_map(|it| (it.host.as_str(), it.port).to_socket_addrs());
                Vec::from_iter(resolved.flatten())
            });
            if !new.iter().any(|address| old.contains(address)) {
                reporter.send(Outcome::Input(Input::Moved));
            }
        })
    }

    /// Keeps trying for as long as `wanted` lives.
    pub fn bind(
        &self,
        kind: PortKind,
        address: ClientAddress,
        options: listener::Options,
        wanted: Weak<()>,
    ) -> io::Result<()> {
        self.reporter.spawn(move |reporter| {
            let mut has_warned = false;
            while wanted.strong_count() > 0 {
                match listener::bind(&address, options) {
                    Ok(listener) => return reporter.send(Outcome::Bound(kind, address, listener)),
                    Err(_) if has_warned => {}
                    Err(error) => tracing::warn!(
                        "cannot listen on {address} yet: {error}; trying again each second"
                    ),
                }
                has_warned = true;
                std::thread::sleep(BIND_RETRY_GAP);
            }
        })
    }
}

/// How those threads reach the acceptor, and the log.
#[derive(Clone)]
pub struct Reporter {
    outcomes: mailbox::Sender<Outcome>,
    clock: Clock,
    /// For clients, for members that dial us, and for the rest: none may drown out another.
    warnings: Arc<[Mutex<Throttle>; 3]>,
}

impl Reporter {
    fn new(outcomes: mailbox::Sender<Outcome>) -> Reporter {
        Reporter {
            outcomes,
            clock: Clock::start(),
            warnings: Arc::default(),
        }
    }

    pub fn spawn(&self, work: impl FnOnce(&Reporter) + Send + 'static) -> io::Result<()> {
        let (reporter, thread) = (self.clone(), std::thread::Builder::new());
        thread
            .name("dialer".into())
            .spawn(move || work(&reporter))
            .map(drop)
    }

    pub fn send(&self, outcome: Outcome) {
        self.outcomes.send(outcome);
    }

    /// A peer that only hangs up is most likely a probe of the port.
    pub fn fail(&self, arrival: &Arrival, error: &io::Error) {
        match error.kind() {
            _ if is_hang_up(error) => {}
            ErrorKind::WouldBlock | ErrorKind::TimedOut => self.refuse(arrival, "it fell silent"),
            _ => self.refuse(arrival, error),
        }
    }

    pub fn refuse(&self, arrival: &Arrival, why: impl Display) {
        let ([clients, members, _], peer) = (&*self.warnings, arrival.peer);
        match arrival.kind.is_for_clients() {
            true => self.warn_through(clients, format_args!("refusing {peer}: {why}")),
            false => self.warn_through(members, format_args!("refusing {peer} as a member: {why}")),
        }
    }

    pub fn warn(&self, message: impl Display) {
        let [.., others] = &*self.warnings;
        self.warn_through(others, message);
    }

    fn warn_through(&self, throttle: &Mutex<Throttle>, message: impl Display) {
        let mut throttle = throttle.lock().expect("a panic aborts");
        warn_throttled!(throttle, self.clock.now(), "{message}");
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        UnexpectedEof | ConnectionReset | BrokenPipe | NotConnected
    )
}

pub(super) fn connect(
    Address { host, port }: &Address,
    timeout: Duration,
) -> io::Result<TcpStream> {
    let mut candidates: Vec<_> = (host.as_str(), *port).to_socket_addrs()?.collect();
    candidates.sort_by_key(SocketAddr::is_ipv6);
    let mut result = Err(ErrorKind::NotFound.into());
    for candidate in candidates {
        result = result.or_else(|_: io::Error| TcpStream::connect_timeout(&candidate, timeout));
    }
    // On loopback, a dial to a closed port in the ephemeral range can reach itself.
    let stream = result?;
    if stream.local_addr()? == stream.peer_addr()? {
        Err(ErrorKind::ConnectionRefused.into())
    } else {
        Ok(stream)
    }
}
