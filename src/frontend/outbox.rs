//! Replies and events on their way to a client.

use std::time::Duration;

use bytes::Bytes;

use crate::id::ConnId;
use crate::limits::{OVERDRAFT_BYTES_MAX, UNSENT_BYTES_PAUSE};
use crate::transport::{Outbound, Sockets};

/// Room for a few replies, so that a busy connection's buffer seldom has to grow.
const CAPACITY_KEPT: usize = 16 * 1024;

#[derive(Default)]
pub struct Outbox {
    /// Not yet handed to the shard.
    bytes: Vec<u8>,
    /// Set while the connection is held: what may be sent, since `bytes` may not.
    while_held: Option<Vec<u8>>,
    /// Handed to the shard, and not yet taken by the socket.
    at_shard: usize,
    /// When the socket last took something, or had nothing to take.
    progress_at: Duration,
    /// Bytes added while paused. Events and the reads ahead of a write cannot wait for a slow client.
    overdraft: usize,
}

impl Outbox {
    #[inline]
    pub fn at_shard(&self) -> usize {
        self.at_shard
    }

    #[inline]
    pub fn unsent(&self) -> usize {
        self.bytes.len() + self.at_shard
    }

    pub fn progress_at(&self) -> Duration {
        self.progress_at
    }

    /// Whether so much is unsent that no further request is started.
    #[inline]
    pub fn is_paused(&self) -> bool {
        self.unsent() >= UNSENT_BYTES_PAUSE
    }

    /// Whether the connection must be closed. Nothing more is added once it must.
    #[inline]
    pub fn is_overdrawn(&self) -> bool {
        self.overdraft > OVERDRAFT_BYTES_MAX
    }

    /// Whether anything has been added that is not with the shard.
    #[inline]
    pub fn has_news(&self) -> bool {
        !self.bytes.is_empty() || self.while_held.as_ref().is_some_and(|it| !it.is_empty())
    }

    /// Adds one packet, and returns its size.
    #[inline]
    pub fn push(&mut self, packet: impl FnOnce(&mut Vec<u8>)) -> usize {
        if self.is_overdrawn() {
            return 0;
        }
        let (was_paused, before) = (self.is_paused(), self.bytes.len());
        packet(&mut self.bytes);
        let added = self.bytes.len() - before;
        self.overdraft = if was_paused {
            self.overdraft + added
        } else {
            0
        };
        added
    }

    /// Hands over what may be sent, and `credit` with it. Returns how many bytes the socket has taken
    /// at once, which the caller must pass to [`Outbox::note_sent`].
    #[inline]
    pub fn flush(
        &mut self,
        conn: ConnId,
        mut credit: usize,
        now: Duration,
        sockets: &mut impl Sockets,
    ) -> usize {
        let ready = self.while_held.as_mut().unwrap_or(&mut self.bytes);
        let mut taken = 0;
        // Bytes that are with the shard must go first.
        if self.at_shard == 0 {
            self.progress_at = now;
            if let Some(len) = sockets.write_now(conn, ready, credit) {
                (taken, credit) = (len, 0);
            }
        }
        self.at_shard += ready.len();
        let has_rest = taken < ready.len() || credit > 0;
        let bytes = match ready.capacity() {
            ..=CAPACITY_KEPT => Bytes::copy_from_slice(&ready[taken..]),
            _ if !has_rest => {
                *ready = Vec::new();
                Bytes::new()
            }
            _ => Bytes::from(std::mem::take(ready).into_boxed_slice()).slice(taken..),
        };
        ready.clear();
        if has_rest {
            sockets.send(conn, Outbound::Send { bytes, credit });
        }
        taken
    }

    /// The socket took `len` bytes. A client that keeps up with its events is never overdrawn.
    #[inline]
    pub fn note_sent(&mut self, len: usize, now: Duration) {
        assert!(
            len <= self.at_shard,
            "a shard reports only bytes that it was given"
        );
        self.at_shard -= len;
        self.progress_at = now;
        if !self.is_overdrawn() {
            self.overdraft = self.overdraft.saturating_sub(len);
        }
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        self.while_held.is_some()
    }

    /// How many bytes wait for the end of a hold.
    #[inline]
    pub fn held_back(&self) -> usize {
        if self.is_held() { self.bytes.len() } else { 0 }
    }

    /// Whether anything may be sent now.
    #[inline]
    pub fn has_sendable(&self) -> bool {
        !self.while_held.as_ref().unwrap_or(&self.bytes).is_empty()
    }

    /// What is pushed from now on stays here until the hold ends.
    pub fn hold(&mut self, now: Duration) {
        assert!(
            !self.is_held(),
            "a member holds its clients once for each leader"
        );
        self.while_held = Some(std::mem::take(&mut self.bytes));
        self.progress_at = now;
    }

    /// Adds a packet that goes out in spite of the hold.
    pub fn push_past_hold(&mut self, packet: impl FnOnce(&mut Vec<u8>)) {
        packet(self.while_held.as_mut().expect("it is held"));
    }

    /// Ends a hold, and lets out what has waited.
    pub fn release(&mut self) {
        let mut earlier = self.while_held.take().expect("it is held");
        earlier.append(&mut self.bytes);
        self.bytes = earlier;
    }

    /// Ends any hold, and forgets what has waited. Returns whether there was one.
    pub fn drop_held_back(&mut self) -> bool {
        self.while_held
            .take()
            .map(|earlier| self.bytes = earlier)
            .is_some()
    }
}
