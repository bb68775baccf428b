//! What a connection is owed that is not bytes yet: shares of events, and long replies. Whatever is
//! added after one of those waits here too, so that order is kept.

use std::collections::VecDeque;
use std::sync::Arc;

use super::events::{Batch, Share};
use super::long_reply::LongReply;
use crate::acl::Identities;
use crate::limits::SEND_STEP_BYTES;

/// Invariant: `sizes` is the sum over `parts`.
#[derive(Default)]
pub struct Deferred {
    parts: VecDeque<Part>,
    sizes: Sizes,
}

pub enum Part {
    Bytes(Vec<u8>),
    Events(Arc<Batch>, Share),
    Reply(Box<LongReply>),
}

#[derive(Clone, Copy, Default)]
pub struct Sizes {
    /// Bytes that the client is still to get, as far as they are known.
    pub owed: usize,
    /// Memory that is this connection's alone.
    pub own: usize,
    /// Memory that it keeps alive along with others.
    pub shared: usize,
    pub unfinished_replies: usize,
}

impl Part {
    pub fn sizes(&self) -> Sizes {
        let (owed, own, shared) = match self {
            Part::Bytes(bytes) => (bytes.len(), bytes.len(), 0),
            Part::Events(batch, share) => {
                (share.bytes(), share.memory_bytes(), batch.shared_bytes())
            }
            Part::Reply(reply) => (reply.bytes(), reply.bytes(), 0),
        };
        Sizes {
            owed,
            own: own + size_of::<Part>(),
            shared,
            unfinished_replies: matches!(self, Part::Reply(it) if !it.is_finished()).into(),
        }
    }
}

impl Sizes {
    fn replace(&mut self, old: Sizes, new: Sizes) {
        self.owed = self.owed + new.owed - old.owed;
        self.own = self.own + new.own - old.own;
        self.shared = self.shared + new.shared - old.shared;
        self.unfinished_replies =
            self.unfinished_replies + new.unfinished_replies - old.unfinished_replies;
    }
}

impl Deferred {
    #[inline]
    pub fn sizes(&self) -> Sizes {
        self.sizes
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn push(&mut self, part: Part) {
        self.sizes.replace(Sizes::default(), part.sizes());
        self.parts.push_back(part);
    }

    #[inline(never)]
    pub fn push_bytes(&mut self, add: impl FnOnce(&mut Vec<u8>)) {
        let has_room =
            |part: &mut Part| matches!(part, Part::Bytes(it) if it.len() < SEND_STEP_BYTES);
        let last = self.parts.pop_back_if(has_room);
        last.iter()
            .for_each(|it| self.sizes.replace(it.sizes(), Sizes::default()));
        let mut bytes = match last {
            Some(Part::Bytes(bytes)) => bytes,
            _ => Vec::new(),
        };
        add(&mut bytes);
        self.push(Part::Bytes(bytes));
    }

    /// Works on the oldest reply that is not finished. That does not wait for the client to read,
    /// since the reply's frozen view is costly to keep. Returns the work done.
    pub fn make_reply(&mut self) -> usize {
        let mut parts = self.parts.iter_mut();
        let part = parts.find(|it| it.sizes().unfinished_replies > 0);
        let part = part.expect("the caller has seen one");
        let before = part.sizes();
        let Part::Reply(reply) = part else {
            unreachable!("only a reply can be unfinished")
        };
        let work = reply.step();
        self.sizes.replace(before, part.sizes());
        work
    }

    /// Moves a piece of the oldest part to `out`. Returns how many events that was, and the work done.
    pub fn release(&mut self, who: &Identities, out: &mut Vec<u8>) -> (usize, usize) {
        let part = self.parts.front_mut().expect("it is not empty");
        let before = part.sizes();
        let mut append = |mut bytes: Vec<u8>| {
            match out.is_empty() {
                true => *out = bytes,
                false => out.append(&mut bytes),
            }
            (0, 1)
        };
        let done = match part {
            Part::Bytes(bytes) => append(std::mem::take(bytes)),
            Part::Events(batch, share) => share.copy(batch, who, SEND_STEP_BYTES, out),
            Part::Reply(reply) => append(reply.pop().expect("it has a piece")),
        };
        let is_spent = self.parts.pop_front_if(|it| it.sizes().owed == 0).is_some();
        let after = if is_spent {
            Sizes::default()
        } else {
            self.parts[0].sizes()
        };
        self.sizes.replace(before, after);
        done
    }
}
