//! A network shard: one epoll set over its sockets, served in one pass.
//!
//! A task for each connection measured half as fast. The first shard also has the acceptor: it deals
//! clients out to all shards in turn, and keeps the links to other members itself.

use std::io::{self, ErrorKind, IoSlice, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use foldhash::HashMap;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, Event, EventData, EventFlags};

use super::acceptor::{Accepted, Acceptor, Arrival, DIALER_KEY, Permit, Ready};
use super::listener::PortKind;
use super::vetting::Opened;
use crate::id::ConnId;
use crate::node::{Disposal, SocketState, ToShard};
use crate::processor::Input;
use crate::runtime::error::{Context, ServeError};
use crate::time::{Now, Throttle, warn_throttled};
use crate::tls::{Scratch, Stream};
use crate::transport::{Inbound, LinkEvent, Outbound};

/// Sockets served in one pass.
const EVENTS_MAX: usize = 128;
const LISTEN: &str = "listen on the server's ports";

/// How a shard reaches the other roles.
pub trait Outbox {
    /// Sends the processor an input.
    fn tell(&self, input: Input);

    /// Sends the shard with this index, which may be the caller, a [`ShardMessage::Adopt`].
    fn deal(&self, shard: usize, accepted: Box<Accepted>);
}

pub enum ShardMessage {
    Role(ToShard),
    Adopt(Box<Accepted>),
}

pub struct Setup {
    pub index: u8,
    pub shards: usize,
    pub acceptor: Option<Acceptor>,
    pub frame_bytes_max: usize,
    pub client_keepalive: bool,
    pub member_keepalive: bool,
}

pub struct Shard {
    setup: Setup,
    epoll: OwnedFd,
    sockets: HashMap<ConnId, Socket>,
    /// Sockets that the processor is done with, and that still have bytes to send.
    lingering: Vec<ConnId>,
    /// How many connections this shard has adopted.
    serial: u64,
    /// How many connections the acceptor has handed out, which picks the next shard.
    dealt: usize,
    /// Links to other members, which do not wait their turn among many clients. Some may have closed.
    links: Vec<ConnId>,
    /// Every socket that was ready at this time has been served since.
    read_through: Duration,
    /// While more are ready than one pass serves: since when, and how many turns give each of them one.
    round: Option<(Duration, usize)>,
    events: Vec<Event>,
    scratch: Scratch,
    warnings: Throttle,
}

struct Socket {
    stream: Stream,
    _permit: Option<Permit>,
    state: SocketState,
    /// What it is registered for in the epoll set.
    interest: EventFlags,
}

impl Shard {
    pub fn new(mut setup: Setup) -> Result<Shard, ServeError> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).context("make an epoll set")?;
        setup
            .acceptor
            .iter_mut()
            .try_for_each(|acceptor| acceptor.start(&epoll))
            .context(LISTEN)?;
        Ok(Shard {
            setup,
            epoll,
            sockets: HashMap::default(),
            lingering: Vec::new(),
            serial: 0,
            dealt: 0,
            links: Vec::new(),
            read_through: Duration::ZERO,
            round: None,
            events: Vec::with_capacity(EVENTS_MAX),
            scratch: Scratch::default(),
            warnings: Throttle::default(),
        })
    }

    /// Serves each socket that is ready, once.
    pub fn serve_ready(&mut self, outbox: &impl Outbox, now: Now) -> Result<(), ServeError> {
        let mut events = std::mem::take(&mut self.events);
        let wait = || {
            epoll::wait(
                &self.epoll,
                spare_capacity(&mut events),
                Some(&Timespec::default()),
            )
        };
        rustix::io::retry_on_intr(wait).context("read an epoll set")?;
        self.note_served(events.len(), now);
        if events.len() >= EVENTS_MAX {
            for conn in self.links.clone() {
                let wanted = self
                    .sockets
                    .get(&conn)
                    .map_or(EventFlags::empty(), |it| it.interest);
                self.serve(conn, wanted, outbox, now);
            }
        }
        for Event { flags, data, .. } in events.drain(..) {
            match data.u64() {
                key @ ..=DIALER_KEY => self.serve_acceptor(key, outbox, now).context(LISTEN)?,
                key => self.serve(ConnId(key), flags, outbox, now),
            }
        }
        self.events = events;
        Ok(())
    }

    /// epoll reports ready sockets in a circle.
    #[inline]
    fn note_served(&mut self, count: usize, now: Now) {
        if count < EVENTS_MAX {
            (self.read_through, self.round) = (now.elapsed, None);
            return;
        }
        let all = self.sockets.len() + EVENTS_MAX;
        let (began, left) = self.round.get_or_insert((now.elapsed, all));
        *left = left.saturating_sub(count);
        if *left == 0 {
            self.read_through = *began;
            self.round = None;
        }
    }

    /// Carries out what another role has asked.
    #[inline]
    pub fn handle(
        &mut self,
        message: ShardMessage,
        outbox: &impl Outbox,
        now: Now,
    ) -> Result<(), ServeError> {
        match message {
            ShardMessage::Adopt(accepted) => self.adopt(*accepted, outbox, now),
            ShardMessage::Role(ToShard::Socket(conn, outbound)) => {
                self.obey(conn, outbound, outbox, now)
            }
            ShardMessage::Role(ToShard::Dial(conn, address, opening)) => {
                let acceptor = self.setup.acceptor.as_ref();
                if acceptor.is_none_or(|it| it.dial(conn, address, opening).is_err()) {
                    outbox.tell(Input::Link(conn, LinkEvent::Closed));
                }
            }
            ShardMessage::Role(ToShard::Listen(membership)) => {
                if let Some(acceptor) = &mut self.setup.acceptor {
                    acceptor
                        .listen_as(*membership, &self.epoll)
                        .context(LISTEN)?;
                }
            }
        }
        Ok(())
    }

    /// See [`crate::transport::Sockets::write_now`].
    #[inline]
    pub fn write_now(
        &mut self,
        conn: ConnId,
        bytes: &[u8],
        credit: usize,
        outbox: &impl Outbox,
        now: Now,
    ) -> Option<usize> {
        let socket = (self.sockets.get_mut(&conn)).filter(|it| it.state.allows_direct_write())?;
        socket.state.note_direct_write(credit);
        // After an error the bytes take the ordinary way, which meets it again and closes the socket.
        let written = match bytes {
            [] => 0,
            _ => socket.stream.write(bytes).unwrap_or(0),
        };
        if socket.wanted() != socket.interest {
            self.serve(conn, EventFlags::empty(), outbox, now);
        }
        Some(written)
    }

    pub fn tick(&mut self, outbox: &impl Outbox, now: Now) -> Result<(), ServeError> {
        outbox.tell(Input::SocketsRead(self.setup.index, self.read_through));
        self.links.retain(|conn| self.sockets.contains_key(conn));
        self.lingering.retain(|conn| {
            let socket = self.sockets.get(conn);
            let has_time = socket.is_some_and(|socket| !socket.state.has_stalled(now));
            if !has_time {
                self.sockets.remove(conn);
            }
            has_time
        });
        self.setup
            .acceptor
            .iter_mut()
            .try_for_each(|acceptor| acceptor.tend(&self.epoll))
            .context(LISTEN)
    }

    fn serve_acceptor(&mut self, key: u64, outbox: &impl Outbox, now: Now) -> io::Result<()> {
        let Some(acceptor) = &mut self.setup.acceptor else {
            return Ok(());
        };
        let all = match key {
            DIALER_KEY => acceptor.collect(&self.epoll)?,
            _ => acceptor.accept(key, &self.epoll, now)?,
        };
        for ready in all {
            match ready {
                Ready::Accepted(accepted) => {
                    self.dealt += 1;
                    let shard = match accepted.arrival.kind.is_for_clients() {
                        true => self.dealt % self.setup.shards,
                        false => 0,
                    };
                    outbox.deal(shard, accepted);
                }
                Ready::Input(input) => outbox.tell(input),
                Ready::Dialed(conn, link) => {
                    let early = link.and_then(|link| self.register(conn, link, None, true).ok());
                    let event = early
                        .as_ref()
                        .map_or(LinkEvent::Closed, |_| LinkEvent::Connected);
                    outbox.tell(Input::Link(conn, event));
                    self.catch_up(conn, &early.unwrap_or_default(), outbox, now);
                }
            }
        }
        Ok(())
    }

    fn adopt(&mut self, accepted: Accepted, outbox: &impl Outbox, now: Now) {
        let Arrival { peer, kind, permit } = accepted.arrival;
        self.serial += 1;
        let conn = ConnId::new(self.setup.index, self.serial);
        let is_secure = accepted.opened.stream.is_secure();
        let early = match self.register(conn, accepted.opened, Some(permit), !kind.is_for_clients())
        {
            Ok(early) => early,
            Err(error) => {
                return warn_throttled!(self.warnings, now, "cannot serve {peer}: {error}");
            }
        };
        if let PortKind::Members(port) = kind {
            outbox.tell(Input::Link(conn, LinkEvent::Accepted(port)));
        } else {
            outbox.tell(Input::Client(conn, Inbound::Opened(peer)));
            if is_secure {
                outbox.tell(Input::Client(conn, Inbound::Secured(accepted.subject)));
            }
        }
        self.catch_up(conn, &early, outbox, now);
    }

    /// Passes on what a handshake read beyond its own end, which epoll will not report.
    fn catch_up(&mut self, conn: ConnId, early: &[u8], outbox: &impl Outbox, now: Now) {
        let Some(socket) = self.sockets.get_mut(&conn) else {
            return;
        };
        if !early.is_empty() {
            socket.state.received(early, |input| outbox.tell(input));
        }
        if socket.stream.is_secure() {
            self.serve(conn, EventFlags::IN, outbox, now);
        }
    }

    /// Returns the bytes that have already been read.
    fn register(
        &mut self,
        conn: ConnId,
        Opened { stream, early }: Opened,
        permit: Option<Permit>,
        is_link: bool,
    ) -> io::Result<Vec<u8>> {
        let (state, keepalive) = match is_link {
            true => (SocketState::for_member(conn), self.setup.member_keepalive),
            false => (
                SocketState::for_client(conn, self.setup.frame_bytes_max),
                self.setup.client_keepalive,
            ),
        };
        let interest = EventFlags::IN;
        stream.socket().set_nonblocking(true)?;
        stream.socket().set_nodelay(true)?;
        rustix::net::sockopt::set_socket_keepalive(stream.socket(), keepalive)?;
        epoll::add(
            &self.epoll,
            stream.socket(),
            EventData::new_u64(conn.0),
            interest,
        )?;
        self.links.extend(is_link.then_some(conn));
        self.sockets.insert(
            conn,
            Socket {
                stream,
                _permit: permit,
                state,
                interest,
            },
        );
        Ok(early)
    }

    fn obey(&mut self, conn: ConnId, outbound: Outbound, outbox: &impl Outbox, now: Now) {
        let Some(socket) = self.sockets.get_mut(&conn) else {
            return;
        };
        match socket.state.obey(outbound, socket.stream.has_unsent(), now) {
            Disposal::Keep => {}
            Disposal::Linger => self.lingering.push(conn),
            Disposal::Close | Disposal::Abort => return drop(self.sockets.remove(&conn)),
        }
        // A socket that was full is left alone until epoll says otherwise.
        let assumed = if socket.interest.contains(EventFlags::OUT) {
            EventFlags::empty()
        } else {
            EventFlags::OUT
        };
        self.serve(conn, assumed, outbox, now);
    }

    fn serve(&mut self, conn: ConnId, ready: EventFlags, outbox: &impl Outbox, now: Now) {
        let Some(socket) = self.sockets.get_mut(&conn) else {
            return;
        };
        let mut work = || -> io::Result<bool> {
            if ready.contains(EventFlags::OUT) {
                socket.write(outbox, now)?;
            }
            if ready.contains(EventFlags::IN) {
                let fresh = socket.stream.receive(&mut self.scratch)?;
                if !fresh.is_empty() {
                    socket.state.received(fresh, |input| outbox.tell(input));
                }
            } else if ready.intersects(EventFlags::ERR | EventFlags::HUP) {
                return Ok(false);
            }
            let interest = socket.wanted();
            if interest != std::mem::replace(&mut socket.interest, interest) {
                epoll::modify(
                    &self.epoll,
                    socket.stream.socket(),
                    EventData::new_u64(conn.0),
                    interest,
                )?;
            }
            Ok(!socket.state.is_lingering() || socket.wants_write())
        };
        // However a connection ends, its client finds out by itself; there is nothing to log.
        if !work().unwrap_or(false) {
            outbox.tell(socket.state.closed());
            self.sockets.remove(&conn);
        }
    }
}

/// The epoll set, which is readable while any socket is ready.
impl AsFd for Shard {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl Socket {
    fn wanted(&self) -> EventFlags {
        let mut interest = EventFlags::empty();
        interest.set(EventFlags::IN, self.state.wants_read());
        interest.set(EventFlags::OUT, self.wants_write());
        interest
    }

    fn wants_write(&self) -> bool {
        self.state.wants_write() || self.stream.has_unsent()
    }

    fn write(&mut self, outbox: &impl Outbox, now: Now) -> io::Result<()> {
        let written = match self.state.unsent(&mut [IoSlice::new(&[]); 32]) {
            [] => return self.stream.flush().or_else(unless_transient),
            [bytes] => self.stream.write(bytes),
            slices => self.stream.write_vectored(slices),
        };
        let len = match written {
            Ok(len) => len,
            Err(error) => return unless_transient(error),
        };
        outbox.tell(self.state.sent(len, now));
        Ok(())
    }
}

fn unless_transient(error: io::Error) -> io::Result<()> {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::Interrupted => Ok(()),
        _ => Err(error),
    }
}
