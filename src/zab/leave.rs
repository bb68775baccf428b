//! Why a role ends.

use crate::id::ServerId;

pub struct Leave {
    /// Completes "because", for the log.
    pub why: String,
    /// A reconfig names the next leader, which spares an election.
    pub leader: Option<ServerId>,
}

impl Leave {
    pub fn because(why: impl Into<String>) -> Leave {
        Leave {
            why: why.into(),
            leader: None,
        }
    }

    pub fn to(leader: ServerId) -> Leave {
        Leave {
            why: format!("after a reconfig it has another role, under leader {leader}"),
            leader: Some(leader),
        }
    }
}
