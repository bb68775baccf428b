//! How a leader gives up the lead: it stops proposing, and lets its followers catch up first.

use std::time::Duration;

use crate::zab::member::Member;
use crate::zab::peer::Peer;
use crate::zab::peers::Peers;

/// The longest that writes pause for a follower that is behind.
const DRAIN_MAX: Duration = Duration::from_millis(500);

pub struct Handover {
    why: &'static str,
    deadline: Duration,
}

impl Handover {
    pub fn new(why: &'static str, member: &Member) -> Handover {
        let deadline = member.now.elapsed + DRAIN_MAX.min(member.settings.tick);
        Handover { why, deadline }
    }

    pub fn why(&self) -> &'static str {
        self.why
    }

    /// Whether every possible successor has the whole log, or the time for that is up.
    pub fn is_over(&self, peers: &Peers, member: &Member) -> bool {
        let last = member.txns.last();
        let has_all = |peer: &Peer| peer.acked() >= last && peer.pings().are_all_answered();
        let is_drained = member.txns.committed() == last && peers.successors(member).all(has_all);
        is_drained || member.now.elapsed >= self.deadline
    }
}
