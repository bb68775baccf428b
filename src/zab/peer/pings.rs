//! The pings that one learner has been sent, and how far it has answered them.
//!
//! A ping with a non-zero zxid is a *receipt*. It tells the learner that its answer to the previous
//! receipt has arrived, and that a quorum has answered that round too. So the leader then knew of the
//! learner's sessions, and still led. A learner that loses its leader counts the time for which it
//! may hold its clients from its last receipt.

use std::collections::VecDeque;
use std::time::Duration;

/// One ping to each learner. The first that is sent is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Round(u64);

impl Round {
    pub fn next(self) -> Round {
        Round(self.0 + 1)
    }
}

/// The first receipt has no earlier one to speak for, so a learner needs two.
const RECEIPTS_NEEDED: u8 = 2;

#[derive(Default)]
pub struct Pings {
    /// Each with the time at which it was sent, oldest first.
    unanswered: VecDeque<(Round, Duration)>,
    answered: Round,
    /// When the last ping that it answered was sent.
    reported_through: Duration,
    last_receipt: Round,
    receipts: u8,
}

impl Pings {
    /// Notes a ping of `round`, and returns whether that is a receipt. A quorum has answered `confirmed`.
    pub fn send(&mut self, round: Round, confirmed: Round, now: Duration) -> bool {
        let is_receipt = self.may_get_receipt(confirmed);
        if is_receipt {
            self.last_receipt = round;
            self.receipts = self.receipts.saturating_add(1);
        }
        self.unanswered.push_back((round, now));
        is_receipt
    }

    /// Answers name no round, and come in order.
    pub fn note_answer(&mut self) {
        if let Some((round, sent_at)) = self.unanswered.pop_front() {
            debug_assert!(round > self.answered, "rounds are sent in order");
            self.answered = round;
            self.reported_through = sent_at;
        }
    }

    /// Whether the learner is new, and should get its next receipt without waiting for the tick.
    pub fn is_receipt_due(&self, confirmed: Round) -> bool {
        self.receipts < RECEIPTS_NEEDED && self.may_get_receipt(confirmed)
    }

    pub fn answered(&self) -> Round {
        self.answered
    }

    pub fn are_all_answered(&self) -> bool {
        self.unanswered.is_empty()
    }

    /// When the oldest ping that it has not answered was sent, or never.
    pub fn unanswered_since(&self) -> Duration {
        self.unanswered
            .front()
            .map_or(Duration::MAX, |&(_, sent_at)| sent_at)
    }

    pub fn reported_through(&self) -> Duration {
        self.reported_through
    }

    fn may_get_receipt(&self, confirmed: Round) -> bool {
        self.answered.min(confirmed) >= self.last_receipt
    }
}
