//! Replies and events on their way to a client.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::deferred::{Deferred, Part, Sizes};
use super::events::{Batch, Share};
use super::long_reply::LongReply;
use crate::acl::Identities;
use crate::id::ConnId;
use crate::limits::{OVERDRAFT_BYTES_MAX, SEND_STEP_BYTES, UNSENT_BYTES_PAUSE, WORK_BYTES};
use crate::transport::{Outbound, Sockets};

/// Room for a few replies, so that a busy connection's buffer seldom has to grow.
const CAPACITY_KEPT: usize = 16 * 1024;

#[derive(Default)]
pub struct Outbox {
    /// Not yet handed to the shard.
    bytes: Vec<u8>,
    /// What comes after `bytes`. It is never empty.
    deferred: Option<Box<Deferred>>,
    /// Whether a reply is among `bytes`. Events alone go out under a budget.
    has_reply: bool,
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
        self.bytes.len() + self.at_shard + self.deferred().owed
    }

    #[inline]
    pub fn deferred(&self) -> Sizes {
        self.deferred
            .as_ref()
            .map_or_else(Sizes::default, |it| it.sizes())
    }

    #[inline]
    pub fn has_deferred(&self) -> bool {
        self.deferred.is_some()
    }

    /// The memory that it takes by itself.
    #[inline]
    pub fn own_bytes(&self) -> usize {
        let while_held = self.while_held.as_ref().map_or(0, Vec::len);
        self.bytes.len() + while_held + self.at_shard + self.deferred().own
    }

    pub fn progress_at(&self) -> Duration {
        self.progress_at
    }

    /// Whether so much is unsent that no further request is started.
    #[inline]
    pub fn is_paused(&self) -> bool {
        self.unsent() >= UNSENT_BYTES_PAUSE || self.deferred().unfinished_replies > 0
    }

    /// Whether the connection must be closed. Nothing more is added once it must.
    #[inline]
    pub fn is_overdrawn(&self) -> bool {
        self.overdraft > OVERDRAFT_BYTES_MAX
    }

    #[inline]
    pub fn has_reply(&self) -> bool {
        self.has_reply
    }

    /// Adds one reply, and returns its size.
    #[inline]
    pub fn push(&mut self, packet: impl FnOnce(&mut Vec<u8>)) -> usize {
        self.has_reply |= self.deferred.is_none();
        self.push_events(packet)
    }

    #[inline]
    pub fn push_events(&mut self, packets: impl FnOnce(&mut Vec<u8>)) -> usize {
        self.add(|outbox| match &mut outbox.deferred {
            None => packets(&mut outbox.bytes),
            Some(deferred) => deferred.push_bytes(packets),
        })
    }

    pub fn defer_events(&mut self, batch: &Arc<Batch>, share: Share) {
        self.defer(Part::Events(Arc::clone(batch), share));
    }

    pub fn defer_reply(&mut self, reply: LongReply) {
        self.defer(Part::Reply(Box::new(reply)));
    }

    fn defer(&mut self, part: Part) {
        self.add(|outbox| outbox.deferred.get_or_insert_default().push(part));
    }

    #[inline]
    fn add(&mut self, add: impl FnOnce(&mut Outbox)) -> usize {
        if self.is_overdrawn() {
            return 0;
        }
        let before = self.unsent();
        add(self);
        let added = self.unsent() - before;
        self.overdraft = match before >= UNSENT_BYTES_PAUSE {
            true => self.overdraft + added,
            false => 0,
        };
        added
    }

    /// Whether [`Outbox::advance`] has anything to do.
    #[inline]
    pub fn may_advance(&self) -> bool {
        self.has_deferred() && (self.deferred().unfinished_replies > 0 || self.may_release())
    }

    fn may_release(&self) -> bool {
        !self.is_held() && self.at_shard + self.bytes.len() < SEND_STEP_BYTES
    }

    /// Takes one short step with what is deferred. Returns how many events it has added, and the work done.
    pub fn advance(&mut self, who: &Identities) -> (usize, usize) {
        let (mut events, mut work) = (0, 0);
        if let Some(deferred) = &mut self.deferred
            && deferred.sizes().unfinished_replies > 0
        {
            return (0, deferred.make_reply());
        }
        while self.may_release()
            && work < SEND_STEP_BYTES / WORK_BYTES
            && let Some(deferred) = &mut self.deferred
        {
            let (more_events, more_work) = deferred.release(who, &mut self.bytes);
            (events, work) = (events + more_events, work + 1 + more_work);
            self.deferred.take_if(|it| it.is_empty());
        }
        (events, work)
    }

    /// Gives back the memory of an idle connection.
    pub fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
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
        self.has_reply = false;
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
        if self.is_held() {
            self.unsent() - self.at_shard
        } else {
            0
        }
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
        assert!(
            !self.has_deferred(),
            "a ping's answer must overtake nothing older"
        );
        self.while_held = Some(std::mem::take(&mut self.bytes));
        self.progress_at = now;
    }

    /// Adds a packet that goes out in spite of the hold.
    pub fn push_past_hold(&mut self, packet: impl FnOnce(&mut Vec<u8>)) {
        self.has_reply = true;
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
        let Some(earlier) = self.while_held.take() else {
            return false;
        };
        (self.bytes, self.deferred) = (earlier, None);
        true
    }
}
