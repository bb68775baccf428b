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

pub struct Client {
    pub conn: ConnId,
    pub peer: SocketAddr,
    pub is_secure: bool,
    pub identities: Identities,
    /// Whether it lacks an identity that is enforced.
    pub is_barred: bool,
    pub sasl: sasl::Exchange,
    pub phase: Phase,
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
    },
    Open,
    /// The client has closed its session, and nothing after that request counts.
    Leaving,
    /// To be closed once what is in the outbox is sent.
    Done,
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
        len: usize,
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
