//! A network shard: one epoll set over its sockets, served in one pass.
//!
//! A task for each connection measured half as fast. The first shard also has the gate: it deals
//! clients out to all shards in turn, and keeps the links to other members itself.

use std::io::{self, ErrorKind, IoSlice, Write};
use std::os::fd::OwnedFd;
use std::task::Waker;
use std::time::Duration;

use foldhash::HashMap;
use glommio::io::PollableFd;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, Event, EventData, EventFlags};

use super::error::{Context, ServeError};
use super::gate::{Accepted, Arrival, DIALER_KEY, Gate, Permit, Ready};
use super::listener::Door;
use super::post::{self, Post};
use super::readiness::Readiness;
use super::vetting::Opened;
use crate::config::{Address, Member};
use crate::connection::Connection;
use crate::id::ConnId;
use crate::limits::LINGER;
use crate::processor::Input;
use crate::time::{Now, Throttle, warn_throttled};
use crate::tls::{Scratch, Stream};
use crate::transport::{Inbound, LinkEvent, Outbound};

/// Sockets served in one pass.
const EVENTS_MAX: usize = 128;
const LISTEN: &str = "listen on the server's ports";

pub enum Message {
    Adopt(Box<Accepted>),
    Socket(ConnId, Outbound),
    Dial(ConnId, Address, Box<[u8]>),
    Listen(Box<Member>),
}

pub struct Setup {
    pub index: u8,
    pub shards: usize,
    pub gate: Option<Gate>,
    pub frame_bytes_max: usize,
    pub client_keepalive: bool,
    pub member_keepalive: bool,
}

pub struct Shard {
    setup: Setup,
    epoll: PollableFd<OwnedFd>,
    readiness: Readiness,
    sockets: HashMap<ConnId, Socket>,
    /// Sockets that the processor is done with, and that still have bytes to send.
    lingering: Vec<ConnId>,
    serial: u64,
    dealt: usize,
    events: Vec<Event>,
    messages: Vec<Message>,
    scratch: Scratch,
    warnings: Throttle,
}

struct Socket {
    stream: Stream,
    _permit: Option<Permit>,
    /// Whether it leads to another member.
    is_link: bool,
    connection: Connection,
    interest: EventFlags,
    /// Set once it is to be closed: the time by which it must have taken more bytes.
    linger_until: Option<Duration>,
}

impl Shard {
    pub fn new(mut setup: Setup) -> Result<Shard, ServeError> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).context("make an epoll set")?;
        setup
            .gate
            .iter_mut()
            .try_for_each(|gate| gate.start(&epoll))
            .context(LISTEN)?;
        Ok(Shard {
            setup,
            epoll: PollableFd::new(epoll).context("poll an epoll set")?,
            readiness: Readiness::default(),
            sockets: HashMap::default(),
            lingering: Vec::new(),
            serial: 0,
            dealt: 0,
            events: Vec::with_capacity(EVENTS_MAX),
            messages: Vec::new(),
            scratch: Scratch::default(),
            warnings: Throttle::default(),
        })
    }

    /// Has the task woken when any socket is ready.
    pub fn await_readiness(&mut self, task: &Waker) -> Result<(), ServeError> {
        self.readiness
            .watch(&self.epoll, task)
            .context("poll an epoll set")
    }

    /// Serves each socket that is ready, once.
    pub fn receive(&mut self, post: &Post, now: Now) -> Result<(), ServeError> {
        let mut events = std::mem::take(&mut self.events);
        let wait = || {
            epoll::wait(
                self.epoll.get_ref(),
                spare_capacity(&mut events),
                Some(&Timespec::default()),
            )
        };
        rustix::io::retry_on_intr(wait).context("read an epoll set")?;
        for Event { flags, data, .. } in events.drain(..) {
            match data.u64() {
                key @ ..=DIALER_KEY => self.serve_gate(key, post, now).context(LISTEN)?,
                key => self.serve(ConnId(key), flags, post, now),
            }
        }
        self.events = events;
        Ok(())
    }

    /// Carries out what other roles have asked.
    pub fn send(&mut self, post: &Post, now: Now) -> Result<(), ServeError> {
        let mut messages = std::mem::take(&mut self.messages);
        post.shard.take_into(&mut messages);
        for message in messages.drain(..) {
            match (message, &mut self.setup.gate) {
                (Message::Adopt(accepted), _) => self.adopt(*accepted, post, now),
                (Message::Socket(conn, outbound), _) => self.obey(conn, outbound, post, now),
                (Message::Dial(conn, address, opening), gate) => {
                    if gate
                        .as_ref()
                        .is_none_or(|gate| gate.dial(conn, address, opening).is_err())
                    {
                        tell(post, Input::Link(conn, LinkEvent::Closed));
                    }
                }
                (Message::Listen(line), gate) => {
                    gate.iter_mut()
                        .try_for_each(|gate| gate.listen_as(&line, self.epoll.get_ref()))
                        .context(LISTEN)?;
                }
            }
        }
        self.messages = messages;
        Ok(())
    }

    pub fn tick(&mut self, now: Now) -> Result<(), ServeError> {
        self.lingering.retain(|conn| {
            let has_time = self
                .sockets
                .get(conn)
                .is_some_and(|socket| socket.linger_until > Some(now.elapsed));
            if !has_time {
                self.sockets.remove(conn);
            }
            has_time
        });
        self.setup
            .gate
            .iter_mut()
            .try_for_each(|gate| gate.tend(self.epoll.get_ref()))
            .context(LISTEN)
    }

    fn serve_gate(&mut self, key: u64, post: &Post, now: Now) -> io::Result<()> {
        let Some(gate) = &mut self.setup.gate else {
            return Ok(());
        };
        let all = match key {
            DIALER_KEY => gate.collect(self.epoll.get_ref())?,
            _ => gate.accept(key, self.epoll.get_ref(), now)?,
        };
        for ready in all {
            match ready {
                Ready::Accepted(accepted) => {
                    self.dealt += 1;
                    let shard = match accepted.arrival.door.is_for_clients() {
                        true => self.dealt % self.setup.shards,
                        false => 0,
                    };
                    post.send(post::Message::Shard(shard, Message::Adopt(accepted)));
                }
                Ready::Dialed(conn, link) => {
                    let early = link.and_then(|link| self.register(conn, link, None, true).ok());
                    let event = early
                        .as_ref()
                        .map_or(LinkEvent::Closed, |_| LinkEvent::Connected);
                    tell(post, Input::Link(conn, event));
                    self.catch_up(conn, &early.unwrap_or_default(), post, now);
                }
            }
        }
        Ok(())
    }

    fn adopt(&mut self, accepted: Accepted, post: &Post, now: Now) {
        let Arrival { peer, door, permit } = accepted.arrival;
        self.serial += 1;
        let conn = ConnId::new(self.setup.index, self.serial);
        let is_secure = accepted.opened.stream.is_secure();
        let early = match self.register(conn, accepted.opened, Some(permit), !door.is_for_clients())
        {
            Ok(early) => early,
            Err(error) => {
                return warn_throttled!(self.warnings, now, "cannot serve {peer}: {error}");
            }
        };
        if let Door::Members(port) = door {
            tell(post, Input::Link(conn, LinkEvent::Accepted(port)));
        } else {
            tell(post, Input::Client(conn, Inbound::Opened(peer)));
            if is_secure {
                tell(
                    post,
                    Input::Client(conn, Inbound::Secured(accepted.subject)),
                );
            }
        }
        self.catch_up(conn, &early, post, now);
    }

    /// Passes on what a handshake read beyond its own end, which epoll will not report.
    fn catch_up(&mut self, conn: ConnId, early: &[u8], post: &Post, now: Now) {
        let Some(socket) = self.sockets.get_mut(&conn) else {
            return;
        };
        if !early.is_empty() {
            let bytes = socket.connection.received_unframed(early);
            tell(post, Input::Link(conn, LinkEvent::Received(bytes)));
        }
        if socket.stream.is_secure() {
            self.serve(conn, EventFlags::IN, post, now);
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
        let keepalive = if is_link {
            self.setup.member_keepalive
        } else {
            self.setup.client_keepalive
        };
        let (connection, interest) = (Connection::default(), EventFlags::IN);
        stream.socket().set_nonblocking(true)?;
        stream.socket().set_nodelay(true)?;
        rustix::net::sockopt::set_socket_keepalive(stream.socket(), keepalive)?;
        epoll::add(
            self.epoll.get_ref(),
            stream.socket(),
            EventData::new_u64(conn.0),
            interest,
        )?;
        self.sockets.insert(
            conn,
            Socket {
                stream,
                _permit: permit,
                is_link,
                connection,
                interest,
                linger_until: None,
            },
        );
        Ok(early)
    }

    fn obey(&mut self, conn: ConnId, outbound: Outbound, post: &Post, now: Now) {
        let Some(socket) = self.sockets.get_mut(&conn) else {
            return;
        };
        match outbound {
            Outbound::Send { bytes, credit } => socket.connection.queue(bytes, credit),
            Outbound::Close if socket.wants_write() => {
                socket.linger_until = Some(now.elapsed + LINGER);
                self.lingering.push(conn);
            }
            Outbound::Close | Outbound::Abort => return drop(self.sockets.remove(&conn)),
        }
        // A socket that was full is left alone until epoll says otherwise.
        let assumed = if socket.interest.contains(EventFlags::OUT) {
            EventFlags::empty()
        } else {
            EventFlags::OUT
        };
        self.serve(conn, assumed, post, now);
    }

    fn serve(&mut self, conn: ConnId, ready: EventFlags, post: &Post, now: Now) {
        let Some(socket) = self.sockets.get_mut(&conn) else {
            return;
        };
        let is_link = socket.is_link;
        let either = |client, link| {
            if is_link {
                Input::Link(conn, link)
            } else {
                Input::Client(conn, client)
            }
        };
        let mut work = || -> io::Result<bool> {
            if ready.contains(EventFlags::OUT) {
                socket.write(now, |len| {
                    tell(post, either(Inbound::Sent(len), LinkEvent::Sent(len)))
                })?;
            }
            if ready.contains(EventFlags::IN) {
                match socket.stream.receive(&mut self.scratch)? {
                    [] => {}
                    fresh if is_link => tell(
                        post,
                        Input::Link(
                            conn,
                            LinkEvent::Received(socket.connection.received_unframed(fresh)),
                        ),
                    ),
                    fresh => {
                        socket
                            .connection
                            .received(fresh, self.setup.frame_bytes_max, |event| {
                                tell(post, Input::Client(conn, event))
                            })
                    }
                }
            } else if ready.intersects(EventFlags::ERR | EventFlags::HUP) {
                return Ok(false);
            }
            let interest = socket.wanted();
            if interest != std::mem::replace(&mut socket.interest, interest) {
                epoll::modify(
                    self.epoll.get_ref(),
                    socket.stream.socket(),
                    EventData::new_u64(conn.0),
                    interest,
                )?;
            }
            Ok(socket.linger_until.is_none() || socket.wants_write())
        };
        // However a connection ends, its client finds out by itself; there is nothing to log.
        if !work().unwrap_or(false) {
            self.sockets.remove(&conn);
            tell(post, either(Inbound::Closed, LinkEvent::Closed));
        }
    }
}

impl Socket {
    fn wanted(&self) -> EventFlags {
        let mut interest = EventFlags::empty();
        interest.set(
            EventFlags::IN,
            self.connection.wants_read() && self.linger_until.is_none(),
        );
        interest.set(EventFlags::OUT, self.wants_write());
        interest
    }

    fn wants_write(&self) -> bool {
        self.connection.wants_write() || self.stream.has_unsent()
    }

    fn write(&mut self, now: Now, note_sent: impl FnOnce(usize)) -> io::Result<()> {
        let written = match self.connection.unsent(&mut [IoSlice::new(&[]); 32]) {
            [] => return self.stream.flush().or_else(unless_transient),
            [bytes] => self.stream.write(bytes),
            slices => self.stream.write_vectored(slices),
        };
        let len = match written {
            Ok(len) => len,
            Err(error) => return unless_transient(error),
        };
        self.connection.sent(len);
        self.linger_until = self.linger_until.map(|_| now.elapsed + LINGER);
        note_sent(len);
        Ok(())
    }
}

fn unless_transient(error: io::Error) -> io::Result<()> {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::Interrupted => Ok(()),
        _ => Err(error),
    }
}

fn tell(post: &Post, input: Input) {
    post.send(post::Message::Processor(input));
}
