//! What ZAB has to say to the processor and to the other roles.

use std::time::Duration;

use bytes::Bytes;

use crate::config::{Address, Membership};
use crate::id::{ConnId, ServerId, SessionId};
use crate::state::State;
use crate::store::StoreChange;
use crate::store::maintenance::{Request, Rewrite};
use crate::transport::Outbound;
use crate::txn::Txns;
use crate::wire::quorum::Forwarded;

/// What ZAB leaves for other roles to carry out.
pub enum Effect {
    /// For a link to another member.
    Socket(ConnId, Outbound),
    /// The bytes are for a member that logs in, to send before it does.
    Dial(ConnId, Address, Box<[u8]>),
    /// This membership is now in force, and may give this member other addresses.
    Listen(Membership),
    /// Txns for the log, and how many.
    Append(Txns, usize),
    /// The log starts a new segment, and reports that as a change that is stored.
    Roll,
    Rewrite(Rewrite),
    /// The log is sealed, and the process ends.
    Stop,
    Maintenance(Request),
    /// Records a membership beside zoo.cfg, as the one in force or the one proposed.
    SaveMembership {
        membership: Membership,
        committed: bool,
    },
}

impl Effect {
    /// What the store reports once it has carried this out, if ZAB waits for that.
    pub fn store_change(&self) -> Option<StoreChange> {
        Some(match self {
            Effect::Maintenance(Request::Save(_)) => StoreChange::HardState,
            Effect::SaveMembership { .. } => StoreChange::Membership,
            Effect::Rewrite(Rewrite::Install(..)) => StoreChange::Install,
            Effect::Rewrite(Rewrite::Truncate(_)) => StoreChange::Truncate,
            Effect::Roll => StoreChange::Roll,
            _ => return None,
        })
    }
}

/// For the sequencer.
pub enum Event {
    /// The tree is up to date with an established leader.
    Serving,
    /// This member has left its role, or taken one.
    Stopped,
    /// A SNAP or a TRUNC has made this the state.
    Replaced(Box<State>),
    /// An operator has made this the state.
    Restored(Box<State>),
    Synced(ConnId),
    /// A learner has begun or finished catching up. So many now do, by a feed or else from memory.
    CatchingUp {
        is_fed: bool,
        count: usize,
    },
    /// On a leader: a learner has heard from a session.
    Touched {
        session: SessionId,
        timeout: Duration,
        /// Whether its connection is known to be newer than the last change of passwords.
        has_current_password: bool,
    },
    /// On a leader: a learner's link has broken, perhaps with a report of sessions on it.
    LearnerLost(ServerId),
    /// Whether a session may resume here. To a leader's own client it says only that it still leads.
    Revalidated {
        session: SessionId,
        valid: bool,
    },
}

/// What a learner asks of its leader for a client. The leader has room for a txn when it gets one.
pub struct LearnerRequest {
    pub learner: ServerId,
    /// Whether the learner has made no claim, as ZooKeeper and releases of format 1 do not.
    pub is_zookeeper: bool,
    pub kind: RequestKind,
}

pub enum RequestKind {
    Write(Forwarded<Bytes>),
    /// To be answered with [`super::Zab::revalidated`].
    Resume {
        link: ConnId,
        session: SessionId,
        timeout: Duration,
    },
}
