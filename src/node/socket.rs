//! What a network shard decides about one socket: what the processor hears of it, when it is read,
//! and when it is closed.

use std::io::IoSlice;
use std::time::Duration;

use bytes::Bytes;

use crate::connection::Connection;
use crate::id::ConnId;
use crate::limits::LINGER;
use crate::processor::Input;
use crate::time::Now;
use crate::transport::{Inbound, LinkEvent, Outbound};

pub struct SocketState {
    conn: ConnId,
    peer: Peer,
    connection: Connection,
    /// Set once the processor has closed it with bytes still to send: the time by which the socket
    /// must have taken more of them.
    linger_until: Option<Duration>,
}

#[derive(Clone, Copy)]
enum Peer {
    Client {
        frame_bytes_max: usize,
    },
    /// Its bytes go to ZAB as they come, with no framing.
    Member,
}

/// What the driver is to do with a socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Disposal {
    /// Write what is unsent, and read if that is wanted.
    Keep,
    /// Write what is unsent, and close it after that or once [`SocketState::has_stalled`].
    Linger,
    Close,
    /// Close it, whatever is unsent.
    Abort,
}

impl SocketState {
    pub fn for_client(conn: ConnId, frame_bytes_max: usize) -> SocketState {
        SocketState::new(conn, Peer::Client { frame_bytes_max })
    }

    pub fn for_member(conn: ConnId) -> SocketState {
        SocketState::new(conn, Peer::Member)
    }

    fn new(conn: ConnId, peer: Peer) -> SocketState {
        SocketState {
            conn,
            peer,
            connection: Connection::default(),
            linger_until: None,
        }
    }

    /// `has_buffered` says whether the driver holds unsent bytes of its own, as TLS may.
    #[inline]
    pub fn obey(&mut self, outbound: Outbound, has_buffered: bool, now: Now) -> Disposal {
        match outbound {
            Outbound::Send { bytes, credit } => {
                self.connection.queue(bytes, credit);
                Disposal::Keep
            }
            Outbound::Close if has_buffered || self.wants_write() => {
                self.linger_until = Some(now.elapsed + LINGER);
                Disposal::Linger
            }
            Outbound::Close => Disposal::Close,
            Outbound::Abort => Disposal::Abort,
        }
    }

    #[inline]
    pub fn allows_direct_write(&self) -> bool {
        !self.connection.translates()
    }

    /// The processor is about to write to the socket by itself, and gives back `credit`.
    #[inline]
    pub fn note_direct_write(&mut self, credit: usize) {
        assert!(
            !self.wants_write(),
            "the processor waits until the shard has sent all"
        );
        self.connection.queue(Bytes::new(), credit);
    }

    #[inline]
    pub fn wants_read(&self) -> bool {
        self.connection.wants_read() && !self.is_lingering()
    }

    #[inline]
    pub fn wants_write(&self) -> bool {
        self.connection.wants_write()
    }

    #[inline]
    pub fn is_lingering(&self) -> bool {
        self.linger_until.is_some()
    }

    /// Whether it lingers, and has taken no byte for too long.
    pub fn has_stalled(&self, now: Now) -> bool {
        self.linger_until.is_some_and(|until| until <= now.elapsed)
    }

    /// Takes in bytes that were read from the socket.
    #[inline]
    pub fn received(&mut self, fresh: &[u8], mut tell: impl FnMut(Input)) {
        let conn = self.conn;
        match self.peer {
            Peer::Client { frame_bytes_max } => {
                let emit = |event| tell(Input::Client(conn, event));
                self.connection.received(fresh, frame_bytes_max, emit);
            }
            Peer::Member => {
                let bytes = self.connection.received_unframed(fresh);
                tell(Input::Link(conn, LinkEvent::Received(bytes)));
            }
        }
    }

    /// Fills `slices` with what to write next, and returns the part of it that is used.
    #[inline]
    pub fn unsent<'a, 's>(&'a self, slices: &'s mut [IoSlice<'a>]) -> &'s [IoSlice<'a>] {
        self.connection.unsent(slices)
    }

    /// The socket has taken `len` of the unsent bytes. Returns what to tell the processor.
    #[inline]
    pub fn sent(&mut self, len: usize, now: Now) -> Input {
        let len = self.connection.sent(len);
        if let Some(until) = &mut self.linger_until {
            *until = now.elapsed + LINGER;
        }
        match self.peer {
            Peer::Client { .. } => Input::Client(self.conn, Inbound::Sent(len)),
            Peer::Member => Input::Link(self.conn, LinkEvent::Sent(len)),
        }
    }

    /// What to tell the processor once the socket has ended.
    pub fn closed(&self) -> Input {
        match self.peer {
            Peer::Client { .. } => Input::Client(self.conn, Inbound::Closed),
            Peer::Member => Input::Link(self.conn, LinkEvent::Closed),
        }
    }
}
