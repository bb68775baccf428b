//! Txns that the server makes itself: closing sessions, and reaping containers and TTL nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Core;
use super::pending::Shadow;
use super::writes::Origin;
use crate::config::Config;
use crate::id::{SessionId, Zxid};
use crate::limits::{PASS_WORK_MAX, txn_bytes_max};
use crate::time::Now;
use crate::tree::{Meta, NodeId, Owner, Tree};
use crate::txn::Txn;
use crate::{path, session};

/// A path's length, and the type and length of the multi entry around it.
const DELETE_OVERHEAD_BYTES: usize = 12;
/// When many sessions expire together, clients get a turn after this much.
const CLOSE_BYTES_PER_PASS: usize = 64 * 1024;

/// The length of a path that the server must delete one day and that fits no txn, if there is one.
/// Only a `jute.maxbuffer` that was lowered leads to that.
pub fn undeletable_path_bytes(tree: &Tree, frame_bytes_max: usize) -> Option<usize> {
    let ephemerals = tree.ephemerals_after((SessionId::NONE, NodeId::ROOT));
    let next = |&id: &NodeId| tree.reapable_after(id);
    let reapable = std::iter::successors(next(&NodeId::ROOT), next);
    let nodes = ephemerals.map(|(_, id)| id).chain(reapable);
    let longest = nodes.map(|id| tree.path(id).len()).max()?;
    let txn_bytes = Txn::OVERHEAD_BYTES + size_of::<i32>() + DELETE_OVERHEAD_BYTES + longest;
    (txn_bytes > txn_bytes_max(frame_bytes_max)).then_some(longest)
}

/// A sweep over the reapable nodes, spread over ticks.
pub struct Reaper {
    next_sweep_at: Duration,
    /// The last node looked at, while a sweep is under way.
    cursor: Option<NodeId>,
    next_delete_at: Duration,
}

impl Reaper {
    pub fn new(config: &Config, now: Now) -> Reaper {
        Reaper {
            next_sweep_at: now.elapsed + config.reap_interval,
            cursor: None,
            next_delete_at: Duration::ZERO,
        }
    }
}

/// A session whose close takes several txns.
pub struct Closing {
    /// It goes on once this txn has applied.
    after: Zxid,
    origin: Origin,
    is_forwarded: bool,
}

impl Core {
    /// A Java learner needs its requests' txns in the order that it forwarded them, or it never
    /// answers another write. So nothing forwarded may overtake a close that takes several.
    pub(super) fn holds_back_learners(&self) -> bool {
        self.closing.iter().any(|closing| closing.is_forwarded)
    }

    /// Proposes the end of a session. If its ephemerals are too many for one txn, deletes some
    /// and comes back once that has applied.
    pub(super) fn close_session(&mut self, origin: Origin, is_forwarded: bool) {
        self.expiry.forget(origin.session);
        let (tree, pending) = (&self.state.tree, &self.pending);
        let committed = tree.ephemerals(origin.session).map(|id| tree.path(id));
        let owned = committed
            .chain(pending.ephemerals(origin.session).map(<[u8]>::to_vec))
            .filter(|path| {
                pending.get(tree, path).is_some_and(|Shadow { meta, .. }| {
                    meta.stored.session() == Some(origin.session) && is_deletable(path, &meta)
                })
            });
        let (mut paths, mut bytes, mut is_all) = (BTreeSet::new(), 0, true);
        for path in owned {
            bytes += DELETE_OVERHEAD_BYTES + path.len();
            if bytes > self.config.frame_bytes_max && !paths.is_empty() {
                is_all = false;
                break;
            }
            paths.insert(path);
        }
        let paths = Vec::from_iter(paths);
        if is_all {
            self.propose(origin, |prepare| prepare.close_session(&paths));
        } else {
            self.propose(Origin::SERVER, |prepare| prepare.delete_all(&paths));
            self.closing.push_back(Closing {
                after: self.zab.journal().last,
                origin,
                is_forwarded,
            });
        }
    }

    /// Goes on with large closes, and starts those of expired sessions. Returns whether it
    /// stopped only to let others have a turn.
    pub(super) fn close_due_sessions(&mut self) -> bool {
        let start = self.zab.journal().fresh_bytes();
        while self.can_propose() {
            if self.zab.journal().fresh_bytes() - start > CLOSE_BYTES_PER_PASS {
                return true;
            }
            let (origin, is_forwarded) = match self
                .closing
                .pop_front_if(|closing| closing.after <= self.state.zxid)
            {
                Some(closing) => (closing.origin, closing.is_forwarded),
                None => match self.pop_expired() {
                    Some(session) => {
                        tracing::debug!("session {session} has expired");
                        self.metrics.counts.sessions_expired += 1;
                        (
                            Origin {
                                session,
                                ..Origin::SERVER
                            },
                            false,
                        )
                    }
                    None => break,
                },
            };
            self.close_session(origin, is_forwarded);
        }
        false
    }

    /// A session expires only once its member has had the chance to report it since its deadline.
    /// The leader itself may have been the one that stood still.
    fn pop_expired(&mut self) -> Option<SessionId> {
        self.expiry.pop_expired(self.now, |owner| {
            self.sockets_read_through.min(match owner {
                session::Owner::Here => Duration::MAX,
                session::Owner::Learner(id) => self.zab.reported_through(Some(id)),
                session::Owner::Unclaimed => self.zab.reported_through(None),
            })
        })
    }

    /// Ends a change of passwords once every client has its new one.
    pub(super) fn settle_passwords(&mut self) {
        if !self.passwords.passwords().are_changing() || !self.can_propose() {
            return;
        }
        // A client that is silent for one timeout has expired. One that goes on shaking hands and
        // says nothing else must not keep the change open.
        let is_overdue =
            self.now.elapsed > self.passwords_followed_at + 2 * self.config.session_timeout_max;
        let is_open = |session| self.state.sessions.contains_key(&session);
        if is_overdue || !self.passwords.awaits(is_open) {
            match self.passwords.passwords().secret_in_use() {
                Some(_) => tracing::info!("every session has a secret password"),
                None => tracing::info!("every session has a password that ZooKeeper accepts"),
            }
            self.zab.settle_passwords();
        }
    }

    pub(super) fn reap(&mut self, since_last_tick: Duration) {
        let now = self.now.elapsed;
        if self.reaper.cursor.is_none() && now >= self.reaper.next_sweep_at {
            self.reaper.next_sweep_at = now + self.config.reap_interval;
            self.reaper.cursor = Some(NodeId::ROOT);
        }
        // Deletes are spread evenly. An idle reaper saves up no more than one tick's worth.
        self.reaper.next_delete_at = self
            .reaper
            .next_delete_at
            .max(now.saturating_sub(since_last_tick));
        for _ in 0..PASS_WORK_MAX {
            if self.reaper.next_delete_at > now || !self.can_propose() {
                return;
            }
            let tree = &self.state.tree;
            self.reaper.cursor = self
                .reaper
                .cursor
                .and_then(|last| tree.reapable_after(last));
            let Some(id) = self.reaper.cursor else { return };
            if !self.is_spent(&tree[id].meta) {
                continue;
            }
            let path = tree.path(id);
            if self
                .pending
                .get(tree, &path)
                .is_some_and(|node| self.is_spent(&node.meta) && is_deletable(&path, &node.meta))
            {
                self.propose(Origin::SERVER, |prepare| prepare.reap(&path));
                self.reaper.next_delete_at +=
                    Duration::from_secs(60) / self.config.reap_per_minute_max.max(1);
            }
        }
    }

    fn is_spent(
        &self,
        Meta {
            stored, children, ..
        }: &Meta,
    ) -> bool {
        let idle_ms = self.now.wall_ms.saturating_sub(stored.mtime);
        let unused_too_long = self
            .config
            .reap_unused_after
            .is_some_and(|limit| idle_ms > limit.as_millis() as i64);
        *children == 0
            && match stored.owner {
                Owner::CONTAINER => stored.cversion > 0 || unused_too_long,
                _ => stored.ttl_ms().is_some_and(|ttl| idle_ms > ttl),
            }
    }
}

/// An import or a SNAP can give a built-in node an owner, and an ephemeral children.
fn is_deletable(path: &[u8], meta: &Meta) -> bool {
    meta.children == 0 && !path::is_built_in(path)
}
