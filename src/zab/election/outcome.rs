//! How an election has ended for this member.

use crate::id::ServerId;
use crate::zab::claim::Relation;
use crate::zab::member::Member;

#[derive(Clone, Copy)]
pub struct Outcome {
    pub leader: ServerId,
    /// Whether it may help to establish that leader. If not, it only follows one that is established.
    pub may_promise: bool,
    /// Its tree is right although it has diverged, since a quorum has the same one.
    pub is_vindicated: bool,
    /// Of its history to the leader's.
    pub relation: Relation,
    /// The leader has another server list, and is followed because a quorum does.
    pub is_doubtful: bool,
}

impl Outcome {
    /// For a leader that a reconfig has named, with no election.
    pub fn named(leader: ServerId, member: &Member) -> Outcome {
        Outcome {
            leader,
            may_promise: member.history.doubt().is_none(),
            is_vindicated: false,
            relation: Relation::Same,
            is_doubtful: false,
        }
    }
}
