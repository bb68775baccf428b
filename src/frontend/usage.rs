//! What connections hold of the room that all share.

use std::ops::{Add, Sub};

use super::client::Client;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// Requests in pipelines.
    pub requests: usize,
    /// The writes among them. On a learner nothing else bounds what it has forwarded.
    pub write_bytes: usize,
    /// Requests that are neither answered nor submitted, and frames that have not come whole.
    pub backlog_bytes: usize,
    /// Replies and events, without those that connections share.
    pub outbox_bytes: usize,
    pub long_replies: usize,
}

impl Usage {
    #[inline]
    pub fn of(client: &Client) -> Usage {
        Usage {
            requests: client.pipeline.len(),
            write_bytes: client.pipeline.write_bytes(),
            backlog_bytes: client.backlog.bytes() + client.backlog.unfinished_bytes(),
            outbox_bytes: client.outbox.own_bytes(),
            long_replies: client.outbox.deferred().unfinished_replies,
        }
    }

    /// Writes that are submitted have a bound of their own.
    #[inline]
    pub fn buffer_bytes(self) -> usize {
        self.backlog_bytes + self.outbox_bytes
    }

    #[inline]
    fn combine(self, other: Usage, with: impl Fn(usize, usize) -> usize) -> Usage {
        Usage {
            requests: with(self.requests, other.requests),
            write_bytes: with(self.write_bytes, other.write_bytes),
            backlog_bytes: with(self.backlog_bytes, other.backlog_bytes),
            outbox_bytes: with(self.outbox_bytes, other.outbox_bytes),
            long_replies: with(self.long_replies, other.long_replies),
        }
    }
}

impl Add for Usage {
    type Output = Usage;

    #[inline]
    fn add(self, other: Usage) -> Usage {
        self.combine(other, Add::add)
    }
}

impl Sub for Usage {
    type Output = Usage;

    #[inline]
    fn sub(self, other: Usage) -> Usage {
        self.combine(other, Sub::sub)
    }
}
