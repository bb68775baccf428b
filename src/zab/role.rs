//! What a member is doing: looking for a leader, being one, or learning from one.

use super::election::Election;
use super::leader::Leader;
use super::learner::Learner;
use crate::wire::election::Standing;

pub enum Role {
    Looking(Election),
    Leading(Leader),
    Learning(Learner),
    /// The process is about to end.
    Retired,
}

impl Role {
    pub fn is_serving(&self) -> bool {
        match self {
            Role::Leading(leader) => leader.is_serving(),
            Role::Learning(learner) => learner.is_serving(),
            Role::Looking(_) | Role::Retired => false,
        }
    }

    /// The role as a notification names it.
    pub fn standing(&self) -> Standing {
        match self {
            Role::Looking(_) | Role::Retired => Standing::Looking,
            Role::Leading(_) => Standing::Leading,
            Role::Learning(learner) if learner.is_observer() => Standing::Observing,
            Role::Learning(_) => Standing::Following,
        }
    }

    /// Whether it tells others who its leader is. They would count it towards that leader's quorum,
    /// so a learner that may promise nothing keeps quiet.
    pub fn may_name_its_leader(&self) -> bool {
        match self {
            Role::Learning(learner) => learner.may_promise(),
            _ => true,
        }
    }
}
