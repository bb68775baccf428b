//! Where a member stands in its ensemble, for operators.

use crate::config::Membership;
use crate::id::{ServerId, Zxid};
use crate::metrics::SyncCounts;

pub struct MemberStatus {
    pub id: ServerId,
    /// ZooKeeper's word for the role.
    pub role: &'static str,
    pub phase: Phase,
    pub leader: Option<ServerId>,
    /// The follower that serves this observer in the leader's place.
    pub master: Option<ServerId>,
    pub membership: Membership,
    /// Whether it has heard lately from its leader or, as leader, from a quorum.
    pub is_in_touch: bool,
    pub learners: Vec<LearnerStatus>,
    pub pending_syncs: usize,
    pub syncs: SyncCounts,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Election,
    Discovery,
    Synchronization,
    Broadcast,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Phase::Election => "election",
            Phase::Discovery => "discovery",
            Phase::Synchronization => "synchronization",
            Phase::Broadcast => "broadcast",
        }
    }
}

/// A learner, as its leader or observer master sees it.
pub struct LearnerStatus {
    pub id: ServerId,
    pub is_observer: bool,
    pub is_serving: bool,
    /// The last txn that it has acknowledged or, as an observer, been sent.
    pub zxid: Zxid,
    pub queued_bytes: usize,
}
