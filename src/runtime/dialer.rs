//! Resolves names, dials and binds, each on a thread of its own: the C library's resolver blocks,
//! and a dead peer or a slow name must delay nothing else.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};

use super::listener::{self, Door};
use crate::config::{Address, ClientAddress};
use crate::id::ConnId;

const BIND_RETRY_GAP: Duration = Duration::from_secs(1);

pub enum Outcome {
    Dialed(ConnId, Option<TcpStream>),
    Bound(Door, ClientAddress, TcpListener),
}

pub struct Dialer {
    /// Readable while there are outcomes.
    pub ready: Arc<OwnedFd>,
    sender: mpsc::Sender<Outcome>,
    outcomes: mpsc::Receiver<Outcome>,
}

impl Dialer {
    pub fn new() -> io::Result<Dialer> {
        let ready = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (sender, outcomes) = mpsc::channel();
        Ok(Dialer {
            ready,
            sender,
            outcomes,
        })
    }

    pub fn take_outcomes(&self) -> Vec<Outcome> {
        _ = rustix::io::read(&self.ready, &mut [0; 8]);
        self.outcomes.try_iter().collect()
    }

    /// The name is resolved anew each time, so a peer may change its address.
    pub fn dial(&self, conn: ConnId, address: Address, timeout: Duration) -> io::Result<()> {
        self.spawn(move || {
            let stream = connect(&address, timeout)
                .inspect_err(|error| tracing::debug!("cannot reach {address}: {error}"));
            Some(Outcome::Dialed(conn, stream.ok()))
        })
    }

    /// Keeps trying for as long as `wanted` lives.
    pub fn bind(
        &self,
        door: Door,
        address: ClientAddress,
        backlog: Option<u32>,
        wanted: Weak<()>,
    ) -> io::Result<()> {
        self.spawn(move || {
            let mut has_warned = false;
            while wanted.strong_count() > 0 {
                match listener::bind(&address, backlog) {
                    Ok(listener) => return Some(Outcome::Bound(door, address, listener)),
                    Err(_) if has_warned => {}
                    Err(error) => tracing::warn!(
                        "cannot listen on {address} yet: {error}; trying again each second"
                    ),
                }
                has_warned = true;
                std::thread::sleep(BIND_RETRY_GAP);
            }
            None
        })
    }

    fn spawn(&self, work: impl FnOnce() -> Option<Outcome> + Send + 'static) -> io::Result<()> {
        let (sender, ready) = (self.sender.clone(), Arc::clone(&self.ready));
        let report = move || {
            if work().is_some_and(|outcome| sender.send(outcome).is_ok()) {
                _ = rustix::io::write(&ready, &1_u64.to_ne_bytes());
            }
        };
        std::thread::Builder::new()
            .name("dialer".into())
            .spawn(report)
            .map(drop)
    }
}

fn connect(Address { host, port }: &Address, timeout: Duration) -> io::Result<TcpStream> {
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
