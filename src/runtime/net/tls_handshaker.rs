//! Clients' TLS handshakes, on threads of their own: each costs about a millisecond of CPU, and a
//! network shard may share its core with the processor. A client that stalls holds up no other.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};

use super::acceptor::{Accepted, Arrival};
use super::dialer::{Outcome, Reporter};
use super::listener::PortKind;
use super::security::Certificates;
use crate::config::Config;
use crate::runtime::mailbox::{self, Mailbox};
use crate::tls::{self, Context, PartialHello, Stream};

const THREADS_MAX: usize = 4;
const EVENTS_MAX: usize = 64;
const MAILBOX_KEY: u64 = 0;

pub struct TlsHandshakers {
    threads: Vec<mailbox::Sender<Mail>>,
    dealt: usize,
}

impl TlsHandshakers {
    /// To be called before the executors are pinned, since a thread inherits its parent's CPUs.
    pub fn start(
        config: &Config,
        certificates: &Certificates,
        reporter: &Reporter,
    ) -> io::Result<TlsHandshakers> {
        let count = (std::thread::available_parallelism()?.get() / 2).clamp(1, THREADS_MAX);
        let under_way = Arc::new(AtomicUsize::new(0));
        let start = |_| {
            let handshaker = TlsHandshaker {
                epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
                mailbox: Mailbox::new()?,
                certificates: certificates.clone(),
                reporter: reporter.clone(),
                timeout: config.handshake_timeout,
                per_address_max: config.connections_per_address_max.unwrap_or(usize::MAX),
                under_way: Arc::clone(&under_way),
                under_way_max: config.throttles.tls_handshakes_max.unwrap_or(usize::MAX),
                handshakes: BTreeMap::new(),
                per_address: HashMap::default(),
                serial: MAILBOX_KEY,
            };
            let key = EventData::new_u64(MAILBOX_KEY);
            epoll::add(&handshaker.epoll, &handshaker.mailbox, key, EventFlags::IN)?;
            let sender = handshaker.mailbox.sender();
            let thread = std::thread::Builder::new().name("tls-handshaker".into());
            thread.spawn(|| handshaker.run()).map(|_| sender)
        };
        Ok(TlsHandshakers {
            threads: (0..count).map(start).collect::<io::Result<_>>()?,
            dealt: 0,
        })
    }

    pub fn begin(&mut self, socket: TcpStream, arrival: Arrival) {
        self.dealt += 1;
        self.threads[self.dealt % self.threads.len()].send(Mail::Begin(socket, arrival));
    }
}

enum Mail {
    Begin(TcpStream, Arrival),
    /// The last check of a client from this address is over.
    Checked(IpAddr),
}

struct TlsHandshaker {
    epoll: OwnedFd,
    mailbox: Mailbox<Mail>,
    certificates: Certificates,
    reporter: Reporter,
    timeout: Duration,
    /// `maxClientCnxns` bounds handshakes too, or one host could take every descriptor.
    per_address_max: usize,
    /// On all threads.
    under_way: Arc<AtomicUsize>,
    under_way_max: usize,
    /// In the order of their deadlines.
    handshakes: BTreeMap<u64, Handshake>,
    per_address: HashMap<IpAddr, usize>,
    serial: u64,
}

struct Handshake {
    stage: Stage,
    arrival: Arrival,
    deadline: Instant,
}

enum Stage {
    Silent(TcpStream),
    Greeting(TcpStream, PartialHello),
    Shaking(Stream, Arc<Context>),
}

enum Progress {
    Waiting(Stage),
    Done(Stream, Option<Arc<Context>>),
}

impl TlsHandshaker {
    fn run(mut self) {
        let mut events = Vec::with_capacity(EVENTS_MAX);
        loop {
            let first = self.handshakes.values().next();
            let left =
                first.map(|handshake| handshake.deadline.saturating_duration_since(Instant::now()));
            let left = left.and_then(|left| Timespec::try_from(left).ok());
            let wait = || epoll::wait(&self.epoll, spare_capacity(&mut events), left.as_ref());
            rustix::io::retry_on_intr(wait).expect("the epoll set is sound");
            for event in events.drain(..) {
                match { event.data }.u64() {
                    MAILBOX_KEY => self.read_mail(),
                    key => self.serve(key),
                }
            }
            while let Some(first) = self.handshakes.first_entry()
                && first.get().deadline <= Instant::now()
            {
                let (arrival, ms) = (first.remove().arrival, self.timeout.as_millis());
                self.forget(arrival.peer.ip());
                self.reporter
                    .refuse(&arrival, format_args!("no handshake came for {ms} ms"));
            }
        }
    }

    fn read_mail(&mut self) {
        for mail in self.mailbox.take_all() {
            match mail {
                Mail::Begin(socket, arrival) => self.admit(socket, arrival),
                Mail::Checked(address) => self.forget(address),
            }
        }
    }

    fn admit(&mut self, socket: TcpStream, arrival: Arrival) {
        if let Err(error) = self.watch(&socket, arrival.peer.ip()) {
            return self.reporter.refuse(&arrival, error);
        }
        let handshake = Handshake {
            stage: Stage::Silent(socket),
            arrival,
            deadline: Instant::now() + self.timeout,
        };
        self.handshakes.insert(self.serial, handshake);
    }

    fn watch(&mut self, socket: &TcpStream, address: IpAddr) -> io::Result<()> {
        let open = self.per_address.get(&address).copied().unwrap_or(0);
        if open >= self.per_address_max {
            return Err(io::Error::other(format!(
                "{open} handshakes are under way, the most that maxClientCnxns allows"
            )));
        }
        if self.under_way.load(Relaxed) >= self.under_way_max {
            return Err(io::Error::other(
                "as many handshakes are under way as netty.server.outstandingHandshake.limit allows",
            ));
        }
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        self.serial += 1;
        let interest = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        epoll::add(
            &self.epoll,
            socket,
            EventData::new_u64(self.serial),
            interest,
        )?;
        self.per_address.insert(address, open + 1);
        self.under_way.fetch_add(1, Relaxed);
        Ok(())
    }

    fn serve(&mut self, key: u64) {
        let Some(mut handshake) = self.handshakes.remove(&key) else {
            return;
        };
        match self.advance(handshake.stage, handshake.arrival.kind) {
            Ok(Progress::Waiting(stage)) => {
                handshake.stage = stage;
                self.handshakes.insert(key, handshake);
            }
            Ok(Progress::Done(stream, context)) => {
                _ = epoll::delete(&self.epoll, stream.socket());
                self.hand_over(stream, context, handshake.arrival);
            }
            Err(error) => {
                self.forget(handshake.arrival.peer.ip());
                self.reporter.fail(&handshake.arrival, &error);
            }
        }
    }

    fn advance(&self, stage: Stage, kind: PortKind) -> io::Result<Progress> {
        let (mut stream, context) = match stage {
            Stage::Shaking(stream, context) => (stream, context),
            Stage::Silent(socket) => match tls::peek_hello(&socket) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    return Ok(Progress::Waiting(Stage::Silent(socket)));
                }
                Err(error) => return Err(error),
                Ok(false) if kind == PortKind::Clients => {
                    return Ok(Progress::Done(socket.into(), None));
                }
                Ok(false) => return Err(io::Error::other("secureClientPort takes only TLS")),
                Ok(true) => {
                    return self.advance(Stage::Greeting(socket, PartialHello::default()), kind);
                }
            },
            Stage::Greeting(socket, mut partial) => match partial.read(&socket) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    return Ok(Progress::Waiting(Stage::Greeting(socket, partial)));
                }
                hello => {
                    let context = self.certificates.current();
                    (context.begin_accept(socket, hello?)?, context)
                }
            },
        };
        match stream.shake_hands() {
            Ok(()) => Ok(Progress::Done(stream, Some(context))),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Ok(Progress::Waiting(Stage::Shaking(stream, context)))
            }
            Err(error) => Err(error),
        }
    }

    /// A handshake counts as under way until its last check is over, which bounds the checks' threads.
    fn hand_over(&mut self, stream: Stream, context: Option<Arc<Context>>, arrival: Arrival) {
        let address = arrival.peer.ip();
        let may_block = context.as_deref().is_some_and(Context::may_block);
        let check = move || {
            context
                .map_or(Ok(()), |it| it.verify_client(&stream))
                .map(|()| stream)
        };
        let report = move |checked, reporter: &Reporter| match checked {
            Ok(stream) => reporter.send(Outcome::Accepted(Accepted::new(stream, arrival))),
            Err(error) => reporter.fail(&arrival, &error),
        };
        if !may_block {
            self.forget(address);
            return report(check(), &self.reporter);
        }
        let mailbox = self.mailbox.sender();
        let started = self.reporter.spawn(move |reporter| {
            let checked = check();
            // Before the client hears of it, and connects again.
            mailbox.send(Mail::Checked(address));
            report(checked, reporter);
        });
        if let Err(error) = started {
            self.forget(address);
            self.reporter
                .warn(format_args!("cannot start a thread: {error}"));
        }
    }

    fn forget(&mut self, address: IpAddr) {
        self.under_way.fetch_sub(1, Relaxed);
        if let Entry::Occupied(mut open) = self.per_address.entry(address) {
            *open.get_mut() -= 1;
            if *open.get() == 0 {
                open.remove();
            }
        }
    }
}
