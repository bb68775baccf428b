//! Whether a learner still answers, and still acknowledges.

use std::time::Duration;

use crate::id::Zxid;

pub struct Liveness {
    heard_at: Duration,
    /// How many bytes its socket had taken when it was last looked at.
    bytes_taken: u64,
    /// A proposal that it must acknowledge, and since when.
    owed: Zxid,
    owed_since: Duration,
}

impl Liveness {
    pub fn new(now: Duration) -> Liveness {
        Liveness {
            heard_at: now,
            bytes_taken: 0,
            owed: Zxid::ZERO,
            owed_since: now,
        }
    }

    #[inline]
    pub fn note_heard(&mut self, now: Duration) {
        self.heard_at = now;
    }

    /// Returns whether that is more than before. A learner says nothing while it takes in a history,
    /// and an observer acknowledges nothing, so that its socket takes bytes must do.
    pub fn note_bytes_taken(&mut self, total: u64) -> bool {
        std::mem::replace(&mut self.bytes_taken, total) != total
    }

    /// Each ack buys it time for the next. `acked` is `None` if it need not acknowledge.
    pub fn renew_debt(&mut self, acked: Option<Zxid>, last: Zxid, now: Duration) {
        if acked.is_none_or(|acked| acked >= self.owed) {
            self.owed = acked.map_or(Zxid::ZERO, |acked| last.min(Zxid(acked.0 + 1)));
            self.owed_since = now;
        }
    }

    pub fn heard_at(&self) -> Duration {
        self.heard_at
    }

    /// For how long it has been silent, or has owed an ack, whichever is longer.
    pub fn lateness(&self, now: Duration) -> Duration {
        now - self.heard_at.min(self.owed_since)
    }
}
