//! The global sessions, on a leader: who may write for each, and when and how each ends.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::Context;
use super::pending::Shadow;
use super::proposer::{Origin, Proposer};
use super::reaper::{DELETE_OVERHEAD_BYTES, is_deletable};
use crate::id::{ServerId, SessionId, Zxid};
use crate::session::{Expiry, Owner};
use crate::time::Now;
use crate::wire::codes::{Code, xid};
use crate::zab::Zab;

/// When many sessions expire together, or one has very many ephemerals, clients get a turn after this much.
const CLOSE_BYTES_PER_PASS: usize = 32 * 1024;

/// Invariant: a session is in `expiry` from the proposal of its start to the first txn of its close.
pub struct Sessions {
    expiry: Expiry,
    closing: VecDeque<Closing>,
    to_create_again: Vec<SessionId>,
}

/// A session whose close takes several txns.
struct Closing {
    /// It goes on once this txn has applied.
    after: Zxid,
    origin: Origin,
    /// The Java learner that has forwarded it.
    zookeeper: Option<ServerId>,
}

impl Sessions {
    /// For a member that does not lead.
    pub fn none(tick: Duration) -> Sessions {
        Sessions {
            expiry: Expiry::new(tick),
            closing: VecDeque::new(),
            to_create_again: Vec::new(),
        }
    }

    /// A new leader does not know how long each has been silent, so each gets its whole timeout. It
    /// finishes the closes that an earlier leader has begun.
    pub fn take_over(cx: &Context<'_>) -> Sessions {
        let mut sessions = Sessions::none(cx.config.tick);
        for (&session, &timeout) in &cx.state.sessions {
            if cx.state.is_session_open(session) {
                (sessions.expiry).track(session, timeout, Owner::Unclaimed, cx.now);
            } else {
                sessions.closing.push_back(Closing {
                    after: Zxid::ZERO,
                    origin: Origin::of(session),
                    zookeeper: None,
                });
            }
        }
        sessions
    }

    pub fn expiry(&self) -> &Expiry {
        &self.expiry
    }

    #[inline]
    pub fn touch(&mut self, session: SessionId, now: Now) {
        self.expiry.touch(session, now);
    }

    pub fn touch_all(&mut self, now: Now) {
        self.expiry.touch_all(now);
    }

    /// See [`Expiry::renew`].
    pub fn renew(&mut self, session: SessionId, timeout: Duration, owner: Option<Owner>, now: Now) {
        self.expiry.renew(session, timeout, owner, now);
    }

    pub fn note_learner_lost(&mut self, learner: ServerId, now: Now) {
        self.expiry.extend_for(learner, now);
    }

    /// Whether a session may write through `owner`.
    #[inline]
    pub fn claim(&mut self, session: SessionId, owner: Owner) -> Result<(), Code> {
        self.expiry.claim(session, owner)
    }

    /// One whose close is only proposed still exists, since that close may never commit.
    pub fn exists(&self, session: SessionId, cx: &Context<'_>) -> bool {
        self.expiry.is_live(session) || cx.state.sessions.contains_key(&session)
    }

    pub fn open(
        &mut self,
        origin: Origin,
        timeout_ms: i32,
        owner: Owner,
        proposer: &mut Proposer,
        zab: &mut Zab,
        cx: &mut Context<'_>,
    ) {
        // This error makes a learner close the connection without a word, so its client asks again.
        if self.exists(origin.session, cx) {
            return proposer.propose_error(origin, Code::SESSION_MOVED, zab, cx);
        }
        let timeout = Duration::from_millis(timeout_ms.max(0) as u64);
        self.expiry.track(origin.session, timeout, owner, cx.now);
        proposer.propose(origin, zab, cx, |prepare| {
            prepare.create_session(timeout_ms)
        });
    }

    /// Proposes the txn that a learner's [no-op](crate::wire::quorum::Forwarded::no_op) would become.
    pub fn record_move(
        &mut self,
        session: SessionId,
        owner: Owner,
        proposer: &mut Proposer,
        zab: &mut Zab,
        cx: &mut Context<'_>,
    ) {
        let code = self.claim(session, owner).err().unwrap_or(Code::NO_NODE);
        let cxid = xid::NO_OP;
        proposer.propose_error(Origin { session, cxid }, code, zab, cx);
    }

    /// Has a live session's createSession repeated, for a Java learner that is about to forget it.
    pub fn create_again(&mut self, session: SessionId) {
        self.to_create_again.push(session);
    }

    /// A Java learner needs its requests' txns in the order that it forwarded them, or it never
    /// answers another write. So nothing of its own may overtake a close that takes several.
    pub fn holds_back(&self, learner: ServerId) -> bool {
        self.closing.iter().any(|it| it.zookeeper == Some(learner))
    }

    /// Proposes the end of a session, or one step towards it if its ephemerals are too many for one txn.
    /// The first step marks it, so that no later leader lets it live on with only some of them.
    pub fn close(
        &mut self,
        origin: Origin,
        zookeeper: Option<ServerId>,
        proposer: &mut Proposer,
        zab: &mut Zab,
        cx: &mut Context<'_>,
    ) {
        self.expiry.forget(origin.session);
        let has_begun = cx.state.sessions.get(&origin.session) == Some(&Duration::ZERO);
        let request_bytes = super::proposer::limits(cx.config, zab).request_bytes;
        let bytes_max = match has_begun {
            true => CLOSE_BYTES_PER_PASS.min(request_bytes),
            false => request_bytes,
        };
        let (paths, is_all) = ephemerals_for_one_txn(origin.session, bytes_max, proposer, cx);
        if is_all {
            return proposer.propose(origin, zab, cx, |prepare| prepare.close_session(&paths));
        }
        if has_begun {
            proposer.propose(Origin::SERVER, zab, cx, |prepare| {
                prepare.delete_all(&paths)
            });
        } else {
            proposer.propose(Origin::of(origin.session), zab, cx, |prepare| {
                prepare.create_session(0)
            });
        }
        self.closing.push_back(Closing {
            after: zab.txns().last(),
            origin,
            zookeeper,
        });
    }

    /// Goes on with large closes, and starts those of expired sessions. Returns whether it stopped
    /// only to let others have a turn. This member's own clients have been read up to `read_through`.
    pub fn close_due(
        &mut self,
        read_through: Duration,
        proposer: &mut Proposer,
        zab: &mut Zab,
        cx: &mut Context<'_>,
    ) -> bool {
        let start = zab.txns().fresh_bytes();
        while zab.has_room() {
            if zab.txns().fresh_bytes() - start > CLOSE_BYTES_PER_PASS {
                return true;
            }
            if let Some(session) = self.to_create_again.pop() {
                self.repeat_creation(session, proposer, zab, cx);
            } else if let Some(closing) = self.closing.pop_front_if(|it| it.after <= cx.state.zxid)
            {
                self.close(closing.origin, closing.zookeeper, proposer, zab, cx);
            } else if let Some(session) = self.pop_expired(read_through, zab, cx.now) {
                tracing::debug!("session {session} has expired");
                cx.metrics.counts.sessions_expired += 1;
                self.close(Origin::of(session), None, proposer, zab, cx);
            } else {
                break;
            }
        }
        false
    }

    fn repeat_creation(
        &self,
        session: SessionId,
        proposer: &mut Proposer,
        zab: &mut Zab,
        cx: &mut Context<'_>,
    ) {
        if self.expiry.is_live(session)
            && let Some(timeout) = cx.state.sessions.get(&session)
        {
            let (cxid, timeout_ms) = (xid::NO_OP, timeout.as_millis() as i32);
            proposer.propose(Origin { session, cxid }, zab, cx, |prepare| {
                prepare.create_session(timeout_ms)
            });
        }
    }

    /// A session expires only once its member has had the chance to report it since its deadline.
    /// The leader itself may have been the one that stood still.
    fn pop_expired(&mut self, read_through: Duration, zab: &Zab, now: Now) -> Option<SessionId> {
        self.expiry.pop_expired(now, |owner| match owner {
            Owner::Here => read_through,
            Owner::Learner(id) => read_through.min(zab.reported_through(Some(id))),
            Owner::Unclaimed => read_through.min(zab.reported_through(None)),
        })
    }
}

/// The session's ephemerals once the txns in flight have applied, in order, and whether that is all.
fn ephemerals_for_one_txn(
    session: SessionId,
    bytes_max: usize,
    proposer: &Proposer,
    cx: &Context<'_>,
) -> (Vec<Vec<u8>>, bool) {
    let (tree, pending) = (&cx.state.tree, proposer.pending());
    let committed = tree.ephemerals(session).map(|id| tree.path(id));
    let in_flight = pending.ephemerals(session).map(<[u8]>::to_vec);
    let owned = committed.chain(in_flight).filter(|path| {
        pending.get(tree, path).is_some_and(|Shadow { meta, .. }| {
            meta.stored.session() == Some(session) && is_deletable(path, &meta)
        })
    });
    let (mut paths, mut bytes) = (BTreeSet::new(), 0);
    for path in owned {
        bytes += DELETE_OVERHEAD_BYTES + path.len();
        if bytes > bytes_max && !paths.is_empty() {
            return (Vec::from_iter(paths), false);
        }
        paths.insert(path);
    }
    (Vec::from_iter(paths), true)
}
