//! A connection as the processor sees it.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;

use crate::acl::Identities;
use crate::id::{ConnId, SessionId};
use crate::limits::{OVERDRAFT_BYTES_MAX, UNSENT_BYTES_PAUSE};
use crate::metrics::Activity;
use crate::sasl;
use crate::wire::jute::Reader;
use crate::wire::request::{Header, Route};

pub struct Client {
    pub conn: ConnId,
    pub peer: SocketAddr,
    pub is_secure: bool,
    pub identities: Identities,
    /// Whether it lacks an identity that is enforced.
    pub is_barred: bool,
    pub sasl: sasl::Exchange,
    pub phase: Phase,
    /// While it is joining: the frame, to be taken in again if an election comes first.
    pub handshake: Bytes,
    /// `NONE` until the handshake names one.
    pub session: SessionId,
    /// A local session is known to this member alone.
    pub is_local: bool,
    pub timeout: Duration,
    /// Frames not yet looked at, with the time at which they came.
    pub backlog: VecDeque<(Bytes, Duration)>,
    /// Set once the shard has met a length that it cannot accept.
    pub input_ended: bool,
    /// Requests taken in and not yet answered, in order.
    pub pipeline: VecDeque<Slot>,
    pub queued_reads: usize,
    pub queued_syncs: usize,
    pub outbox: Outbox,
    pub held: Option<Box<Held>>,
    /// Its session may have moved without this member seeing a txn for that, so it may not write.
    pub may_have_moved: bool,
    /// When its client last showed that it is alive and has the handshake's reply.
    pub heard_at: Option<Duration>,
    pub activity: Activity,
    pub opened_ms: i64,
    /// Whether the connection is in the queue for a turn.
    pub scheduled: bool,
    /// Whether it waits for room that all connections share.
    pub waiting: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// No handshake has come.
    Greeting {
        deadline: Duration,
    },
    /// The handshake awaits a commit. `read_only` is the byte that its reply must have or lack.
    Joining {
        read_only: Option<bool>,
        step: Join,
    },
    Open,
    /// The client has closed its session, and nothing after that request counts.
    Leaving,
    /// To be closed once what is in the outbox is sent.
    Done,
}

/// How far a handshake has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Join {
    /// A new session. A global one waits for its txn.
    Creating,
    /// A wrong password. It waits for a sync, since the ensemble's passwords may just have changed.
    Refusing,
    /// It waits for the leader's verdict, and for the txns that the last connection may have sent.
    Resuming,
    /// It waits for the txn that tells every member of the move.
    Moving,
    Moved,
}

/// A connection that waits for its member to have a leader again.
pub struct Held {
    pub deadline: Duration,
    /// What may still be sent. The outbox may not.
    pub sendable: Vec<u8>,
    /// The backlog, without its pings.
    pub requests: VecDeque<(Bytes, Duration)>,
}

impl Held {
    pub fn put_by(&mut self, frames: Bytes, arrived: Duration) {
        self.requests
            .extend((!frames.is_empty()).then_some((frames, arrived)));
    }

    pub fn has_writes(&self) -> bool {
        let is_write =
            |frame| Header::decode(frame).is_ok_and(|it| Route::of(it.0.op) == Route::Write);
        self.requests.iter().any(|(frames, _)| {
            let mut input = Reader::new(frames);
            std::iter::from_fn(|| input.bytes().ok()).any(is_write)
        })
    }
}

pub struct Slot {
    pub arrived: Duration,
    pub request: Queued,
}

pub enum Queued {
    /// `multi_ops` are the opcodes of a multi's creates, which shape their results.
    Write {
        op: i32,
        cxid: i32,
        /// With its length, to be taken in again if an election loses it.
        frame: Bytes,
        multi_ops: Vec<i32>,
    },
    /// A frame that is answered once the leader has confirmed that it still leads.
    Sync(Box<[u8]>),
    /// A frame that is answered without a txn, once the writes before it have applied.
    Local(Box<[u8]>),
}

impl Client {
    pub fn writes_in_flight(&self) -> usize {
        self.pipeline.len() - self.queued_reads - self.queued_syncs
    }
}

/// Bytes on their way to a client.
#[derive(Default)]
pub struct Outbox {
    /// Not yet handed to the shard.
    pub bytes: Vec<u8>,
    /// Handed to the shard, and not yet taken by the socket.
    pub at_shard: usize,
    /// When the socket last took something, or had nothing to take.
    pub progress_at: Duration,
    /// Added while paused.
    overdraft: usize,
    /// Request bytes to give back to the shard.
    pub credit: usize,
    /// Those that were given back, and will be counted again.
    pub debt: usize,
    /// Whether the connection is in the list to flush.
    pub listed: bool,
}

impl Outbox {
    pub fn unsent(&self) -> usize {
        self.bytes.len() + self.at_shard
    }

    pub fn is_paused(&self) -> bool {
        self.unsent() >= UNSENT_BYTES_PAUSE
    }

    /// Whether the connection must be closed. Nothing more is added once it must.
    pub fn is_overdrawn(&self) -> bool {
        self.overdraft > OVERDRAFT_BYTES_MAX
    }

    /// Adds one packet, and returns its size.
    #[inline]
    pub fn push(&mut self, packet: impl FnOnce(&mut Vec<u8>)) -> usize {
        if self.is_overdrawn() {
            return 0;
        }
        let (paused, before) = (self.is_paused(), self.bytes.len());
        packet(&mut self.bytes);
        let added = self.bytes.len() - before;
        self.overdraft = if paused { self.overdraft + added } else { 0 };
        added
    }

    /// The socket took `len` bytes. A client that keeps up with its events is never overdrawn.
    pub fn sent(&mut self, len: usize, now: Duration) {
        self.at_shard -= len;
        self.progress_at = now;
        if !self.is_overdrawn() {
            self.overdraft = self.overdraft.saturating_sub(len);
        }
    }
}
