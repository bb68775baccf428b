//! A network shard: one epoll set over its sockets, served in one pass.
//!
//! A task for each connection measured half as fast. The first shard also accepts, and deals
//! connections out to all shards in turn.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{self, Poll};
use std::time::Duration;

use foldhash::HashMap;
use glommio::io::{PollState, PollableFd};
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, Event, EventData, EventFlags};

use super::error::{Context, ServeError};
use super::post::{self, Post};
use crate::connection::{Connection, Inbound, Outbound};
use crate::id::ConnId;
use crate::limits::{LINGER, READ_BYTES_MAX};
use crate::processor::Input;
use crate::time::{Now, Throttle, warn_throttled};

/// Sockets read, and connections accepted, in one pass.
const EVENTS_MAX: usize = 128;
/// Connections count from 1, so no socket has this key.
const LISTENER: u64 = 0;

pub enum Message {
    Adopt(Accepted),
    Client(ConnId, Outbound),
}

pub struct Accepted {
    stream: TcpStream,
    peer: SocketAddr,
    _permit: Permit,
}

/// One of the descriptors that clients may use. It goes back when its socket closes.
struct Permit(Arc<AtomicUsize>);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

pub struct Setup {
    pub index: u8,
    pub shards: usize,
    pub listener: Option<TcpListener>,
    /// How many more client sockets may be open.
    pub descriptors: Arc<AtomicUsize>,
    pub frame_bytes_max: usize,
    pub keepalive: bool,
}

pub struct Shard {
    setup: Setup,
    epoll: PollableFd<OwnedFd>,
    readiness: PollState,
    sockets: HashMap<ConnId, Socket>,
    /// Sockets that the processor is done with, and that still have bytes to send.
    lingering: Vec<ConnId>,
    serial: u64,
    accepted: usize,
    accepting: bool,
    events: Vec<Event>,
    messages: Vec<Message>,
    scratch: Box<[u8]>,
    warnings: Throttle,
}

struct Socket {
    accepted: Accepted,
    connection: Connection,
    interest: EventFlags,
    /// Set once it is to be closed: the time by which it must have taken more bytes.
    linger_until: Option<Duration>,
}

impl Shard {
    pub fn new(setup: Setup) -> Result<Shard, ServeError> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).context("make an epoll set")?;
        let mut shard = Shard {
            setup,
            epoll: PollableFd::new(epoll).context("poll an epoll set")?,
            readiness: PollState::default(),
            sockets: HashMap::default(),
            lingering: Vec::new(),
            serial: 0,
            accepted: 0,
            accepting: false,
            events: Vec::with_capacity(EVENTS_MAX),
            messages: Vec::new(),
            scratch: vec![0; READ_BYTES_MAX].into(),
            warnings: Throttle::default(),
        };
        shard.set_accepting(true)?;
        Ok(shard)
    }

    /// Has the task woken when any socket is ready.
    pub fn await_readiness(&mut self, cx: &mut task::Context<'_>) -> Result<(), ServeError> {
        while let Poll::Ready(result) = self.epoll.poll_readable(cx, &mut self.readiness) {
            result.context("poll an epoll set")?;
        }
        Ok(())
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
                LISTENER => self.accept(post, now)?,
                key => self.serve(ConnId(key), flags, post, now),
            }
        }
        self.events = events;
        Ok(())
    }

    /// Carries out what other roles have asked.
    pub fn send(&mut self, post: &Post, now: Now) {
        let mut messages = std::mem::take(&mut self.messages);
        post.shard.take_into(&mut messages);
        for message in messages.drain(..) {
            match message {
                Message::Adopt(accepted) => self.adopt(accepted, post, now),
                Message::Client(conn, outbound) => self.obey(conn, outbound, post, now),
            }
        }
        self.messages = messages;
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
        self.set_accepting(true)
    }

    fn accept(&mut self, post: &Post, now: Now) -> Result<(), ServeError> {
        let Some(listener) = &self.setup.listener else {
            return Ok(());
        };
        for _ in 0..EVENTS_MAX {
            let (stream, peer) = match listener.accept() {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    // The listener stays ready, so to try again before the next tick would spin.
                    warn_throttled!(self.warnings, now, "cannot accept a client: {error}");
                    return self.set_accepting(false);
                }
            };
            let descriptors = &self.setup.descriptors;
            if descriptors
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |free| {
                    free.checked_sub(1)
                })
                .is_err()
            {
                warn_throttled!(
                    self.warnings,
                    now,
                    "refusing {peer}: no file descriptor is left for clients; raise `ulimit -n`"
                );
                continue;
            }
            self.accepted += 1;
            let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
            let accepted = Accepted {
                stream,
                peer,
                _permit: Permit(Arc::clone(descriptors)),
            };
            post.send(post::Message::Shard(
                self.accepted % self.setup.shards,
                Message::Adopt(accepted),
            ));
        }
        Ok(())
    }

    fn set_accepting(&mut self, accepting: bool) -> Result<(), ServeError> {
        let changed = std::mem::replace(&mut self.accepting, accepting) != accepting;
        let result = match self.setup.listener.as_ref().filter(|_| changed) {
            Some(listener) if accepting => epoll::add(
                self.epoll.get_ref(),
                listener,
                EventData::new_u64(LISTENER),
                EventFlags::IN,
            ),
            Some(listener) => epoll::delete(self.epoll.get_ref(), listener),
            None => Ok(()),
        };
        result.context("poll the client port")
    }

    fn adopt(&mut self, accepted: Accepted, post: &Post, now: Now) {
        self.serial += 1;
        let (conn, peer, interest) = (
            ConnId::new(self.setup.index, self.serial),
            accepted.peer,
            EventFlags::IN,
        );
        let register = |stream: &TcpStream| -> io::Result<()> {
            stream.set_nonblocking(true)?;
            stream.set_nodelay(true)?;
            rustix::net::sockopt::set_socket_keepalive(stream, self.setup.keepalive)?;
            Ok(epoll::add(
                self.epoll.get_ref(),
                stream,
                EventData::new_u64(conn.0),
                interest,
            )?)
        };
        if let Err(error) = register(&accepted.stream) {
            return warn_throttled!(self.warnings, now, "cannot serve {peer}: {error}");
        }
        self.sockets.insert(
            conn,
            Socket {
                accepted,
                connection: Connection::default(),
                interest,
                linger_until: None,
            },
        );
        tell(post, conn, Inbound::Opened(peer));
    }

    fn obey(&mut self, conn: ConnId, outbound: Outbound, post: &Post, now: Now) {
        let Some(socket) = self.sockets.get_mut(&conn) else {
            return;
        };
        match outbound {
            Outbound::Send { bytes, credit } => socket.connection.queue(bytes, credit),
            Outbound::Close if socket.connection.wants_write() => {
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
        let mut work = || -> io::Result<bool> {
            if ready.contains(EventFlags::OUT) {
                socket.write(now, |len| tell(post, conn, Inbound::Sent(len)))?;
            }
            if ready.contains(EventFlags::IN) {
                socket.read(&mut self.scratch, self.setup.frame_bytes_max, |event| {
                    tell(post, conn, event)
                })?;
            } else if ready.intersects(EventFlags::ERR | EventFlags::HUP) {
                return Ok(false);
            }
            let interest = socket.wanted();
            if interest != std::mem::replace(&mut socket.interest, interest) {
                epoll::modify(
                    self.epoll.get_ref(),
                    &socket.accepted.stream,
                    EventData::new_u64(conn.0),
                    interest,
                )?;
            }
            Ok(socket.linger_until.is_none() || socket.connection.wants_write())
        };
        // However a connection ends, its client finds out by itself; there is nothing to log.
        if !work().unwrap_or(false) {
            self.sockets.remove(&conn);
            tell(post, conn, Inbound::Closed);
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
        interest.set(EventFlags::OUT, self.connection.wants_write());
        interest
    }

    fn read(
        &mut self,
        scratch: &mut [u8],
        frame_bytes_max: usize,
        emit: impl FnMut(Inbound),
    ) -> io::Result<()> {
        match self.accepted.stream.read(scratch) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(len) => self
                .connection
                .received(&scratch[..len], frame_bytes_max, emit),
            Err(error) => return unless_transient(error),
        }
        Ok(())
    }

    fn write(&mut self, now: Now, note_sent: impl FnOnce(usize)) -> io::Result<()> {
        let written = match self.connection.unsent(&mut [IoSlice::new(&[]); 32]) {
            [] => return Ok(()),
            [bytes] => self.accepted.stream.write(bytes),
            slices => self.accepted.stream.write_vectored(slices),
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

fn tell(post: &Post, conn: ConnId, event: Inbound) {
    post.send(post::Message::Processor(Input::Client(conn, event)));
}
