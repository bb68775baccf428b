//! All that the sequencer hears from the front end, and says to it and to the other roles.

use std::time::Duration;

use crate::acl::Identities;
use crate::config::Config;
use crate::hard_state::Passwords;
use crate::id::{ConnId, Epoch, SessionId};
use crate::metrics::{Metrics, Scrubbed};
use crate::state::{FrozenState, State};
use crate::store::StoreChange;
use crate::store::log::Durable;
use crate::store::maintenance::Part;
use crate::time::Now;
use crate::wire::quorum::Forwarded;
use crate::wire::request::Update;
use crate::zab;

/// From the front end. One that makes a txn needs [`super::Sequencer::has_room`].
pub enum Request<'a> {
    /// Ends in a committed txn with the write's session and cxid.
    Submit(Write<'a>),
    /// Ends in [`Notice::Synced`].
    Sync(ConnId, Forwarded<&'a [u8]>),
    /// Ends in a committed txn that creates the session, or refuses its id.
    OpenSession(SessionId, Duration),
    /// Ends in [`Notice::Revalidated`].
    ResumeSession(SessionId, Duration),
    /// Ends in a committed txn of the session that changes nothing.
    MoveSession(SessionId),
    /// The session's client is alive. The duration is its timeout, as in the two above.
    Touch(SessionId, Duration),
}

/// A write of one of this member's own clients.
pub struct Write<'a> {
    pub session: SessionId,
    pub is_local_session: bool,
    pub cxid: i32,
    /// `op` and `body` are `update` as it came, for a learner to forward.
    pub op: i32,
    pub body: &'a [u8],
    pub update: &'a Update<'a>,
    pub identities: &'a Identities,
}

/// For the front end, beside the committed txns.
pub enum Notice {
    /// Once the committed txns are applied, this member may [start](super::Sequencer::start_serving).
    CaughtUp,
    /// It has lost its leader or its role. `had_leader` is false if it was not serving with one.
    Stopped { had_leader: bool },
    /// It has had no leader for long, and now serves reads.
    ReadOnly,
    /// A SNAP, a TRUNC or a restore has made this the state, with no txns to say how.
    StateReplaced { state: Box<State>, is_restore: bool },
    /// The connection's oldest sync is done, once the committed txns are applied.
    Synced(ConnId),
    /// Whether the session may resume here.
    Revalidated { session: SessionId, valid: bool },
    /// They hold for the sessions that exist once the committed txns are applied.
    PasswordsChanged,
}

/// From the log and the background role.
pub enum StoreEvent {
    /// A batch of txns is on disk.
    Durable(Durable),
    /// The disk has finished a step of other work, for which the log may be waiting.
    Working,
    Stored(StoreChange),
    /// The state after a cut of the log, or `None` if it could not be cut there.
    Truncated(Option<Box<State>>),
    /// The next part of a DIFF or a SNAP for a learner.
    Fed(ConnId, Part),
    /// `bytes` is absent if the snapshot failed.
    SnapshotEnded {
        bytes: Option<u64>,
    },
    Space {
        is_full: bool,
    },
    Scrubbed(Scrubbed),
}

/// For the other roles to carry out, in order.
pub enum Effect {
    Zab(zab::Effect),
    /// A snapshot falls after the txns appended so far.
    MarkSnapshot,
    WriteSnapshot(FrozenState),
}

/// What the front end must know of the leader under which this member starts to serve.
pub struct Term {
    pub epoch: Epoch,
    /// No txn of an earlier epoch can commit any more.
    pub oldest_open_epoch: Epoch,
    /// Whether the leader is ZooKeeper, under which a session can move without a txn.
    pub is_zookeepers: bool,
    /// Whether some member may be ZooKeeper.
    pub is_mixed: bool,
    pub passwords: Passwords,
}

/// What the sequencer may use during a pass. It reads the state, and never changes it.
pub struct Context<'a> {
    pub now: Now,
    pub config: &'a Config,
    pub state: &'a State,
    pub metrics: &'a mut Metrics,
}
