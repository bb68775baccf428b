//! What a network shard and the processor tell each other about a socket.

use std::net::SocketAddr;

use bytes::Bytes;

use crate::id::ConnId;

/// What a shard tells the processor.
#[derive(Debug, PartialEq, Eq)]
pub enum Inbound {
    Opened(SocketAddr),
    /// It uses TLS, and has proved to hold a certificate with this subject. It comes before any frame.
    Secured(Option<String>),
    /// Whole frames, each with its length.
    Frames(Bytes),
    /// The shard now holds about this much of a frame that has not come whole.
    Unfinished(usize),
    /// The connection began with four letters in place of a length.
    Word([u8; 4]),
    /// The word `stmk`, with the number that follows it.
    TraceMask(i64),
    /// A frame's length is negative or over the limit. Nothing more will be read.
    BadLength(i32),
    /// One of ClickHouse's forms of the stream is broken, as this says. Nothing more will be read.
    Garbled(&'static str),
    /// The socket has taken this many bytes.
    Sent(usize),
    Closed,
}

/// The ports on which members talk to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Election,
    Quorum,
    /// `observerMasterPort`, on which a follower serves observers as a leader would.
    Observers,
}

/// What a shard tells the processor of a link to another member. Links have no framing.
#[derive(Debug, PartialEq, Eq)]
pub enum LinkEvent {
    Accepted(Port),
    Connected,
    Received(Bytes),
    Sent(usize),
    /// Also the end of a dial that failed.
    Closed,
}

/// What the processor tells a shard.
#[derive(Debug, PartialEq, Eq)]
pub enum Outbound {
    /// `credit` is how many bytes of frames the processor no longer holds.
    Send { bytes: Bytes, credit: usize },
    /// Once all is sent.
    Close,
    /// At once.
    Abort,
}

/// How the processor reaches its clients' sockets.
pub trait Sockets {
    /// If the connection's shard runs on this core, and sends bytes as they are: takes `credit`, writes as much as the socket
    /// takes, and returns how much that is. This spares a copy, and [`Inbound::Sent`].
    fn write_now(&mut self, conn: ConnId, bytes: &[u8], credit: usize) -> Option<usize>;

    fn send(&mut self, conn: ConnId, outbound: Outbound);
}
