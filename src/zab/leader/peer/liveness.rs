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

    /// A learner says nothing while it takes in a history, so that its socket takes bytes must do.
    pub fn note_bytes_taken(&mut self, total: u64, now: Duration) {
        if total != self.bytes_taken {
            self.bytes_taken = total;
            self.heard_at = now;
        }
    }

    /// Once it has acknowledged what it owed, it owes `last`. `acked` is `None` if it need not acknowledge.
    pub fn renew_debt(&mut self, acked: Option<Zxid>, last: Zxid, now: Duration) {
        if acked.is_none_or(|acked| acked >= self.owed) {
            self.owed = last;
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
