//! Where a member stands in its ensemble, for operators.

use super::{Role, Zab};
use crate::config::Membership;
use crate::id::{ServerId, Zxid};
use crate::metrics::SyncCounts;

pub struct Position {
    pub id: ServerId,
    /// ZooKeeper's word for the role.
    pub role: &'static str,
    pub phase: Phase,
    pub leader: Option<ServerId>,
    pub membership: Membership,
    /// Whether it has heard lately from its leader or, as leader, from a quorum.
    pub is_in_touch: bool,
    pub learners: Vec<LearnerPosition>,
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

/// A learner, as its leader sees it.
pub struct LearnerPosition {
    pub id: ServerId,
    pub is_observer: bool,
    pub is_serving: bool,
    /// The last txn that it has acknowledged or, as an observer, been sent.
    pub zxid: Zxid,
    pub queued_bytes: usize,
}

impl Zab {
    pub fn position(&mut self) -> Position {
        let member = &mut self.member;
        // Pings come twice a tick, so this is two missed in a row.
        let recently = member.now.elapsed.saturating_sub(member.tick * 3 / 2);
        let mut position = Position {
            id: member.id,
            role: "looking",
            phase: Phase::Election,
            leader: None,
            membership: member.membership().clone(),
            is_in_touch: false,
            learners: Vec::new(),
            pending_syncs: 0,
            syncs: member.counts,
        };
        match &self.role {
            Role::Looking(_) | Role::Retired => {}
            Role::Leading(leader) => leader.describe(&mut position, recently, member),
            Role::Learning(learner) => learner.describe(&mut position, recently),
        }
        position
    }
}
