//! A learner's answers to its leader's pings, and what those pings prove.

use std::time::Duration;

use super::link::LeaderLink;
use crate::wire::quorum::ToLeader;
use crate::zab::member::Member;

#[derive(Default)]
pub struct Pings {
    /// Their answers wait until the clients' sockets have been read.
    unanswered: usize,
    /// When the last ping with a receipt came.
    receipt_at: Option<Duration>,
}

impl Pings {
    pub fn hear(&mut self, link: &LeaderLink, member: &mut Member) {
        self.unanswered += 1;
        self.answer(link, member);
    }

    #[inline]
    pub fn answer(&mut self, link: &LeaderLink, member: &mut Member) {
        while self.unanswered > 0 && member.contact.may_report() {
            self.unanswered -= 1;
            let report = member.contact.take_report();
            link.send(ToLeader::Ping(&report), member);
        }
    }

    /// A ping with a zxid is a receipt: the leader, and a quorum with it, was still there when this
    /// member answered the last such ping. If `is_relayed_late`, that answer took one ping longer.
    pub fn note_receipt(&mut self, is_relayed_late: bool, member: &mut Member) {
        let (now, gap) = (member.now.elapsed, member.settings.tick / 2);
        if let Some(last) = self.receipt_at.replace(now) {
            // This ping may have been long on its way, so it counts for no later than it was due.
            let due = now.min(last + gap);
            let delay = gap * u32::from(is_relayed_late);
            member.contact.record(due.saturating_sub(delay));
        }
    }
}
