//! Deletes the containers and TTL nodes that are spent.

use std::time::Duration;

use super::Context;
use super::proposer::{Origin, Proposer};
use crate::config::Config;
use crate::id::SessionId;
use crate::limits::{PASS_WORK_MAX, txn_bytes_max};
use crate::path;
use crate::time::Now;
use crate::tree::{EphemeralOwner, Meta, NodeId, Tree};
use crate::txn::Txn;
use crate::zab::Zab;

/// A path's length, and the type and length of the multi entry around it.
pub const DELETE_OVERHEAD_BYTES: usize = 12;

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

    /// Comes with each tick while this member leads.
    pub fn reap(
        &mut self,
        last_tick: Duration,
        proposer: &mut Proposer,
        zab: &mut Zab,
        cx: &mut Context<'_>,
    ) {
        let (now, tree) = (cx.now.elapsed, &cx.state.tree);
        if self.cursor.is_none() && now >= self.next_sweep_at {
            self.next_sweep_at = now + cx.config.reap_interval;
            self.cursor = Some(NodeId::ROOT);
        }
        // Deletes are spread evenly. An idle reaper saves up no more than one tick's worth.
        self.next_delete_at = self.next_delete_at.max(last_tick);
        for _ in 0..PASS_WORK_MAX {
            if self.next_delete_at > now || !zab.has_room() {
                return;
            }
            self.cursor = self.cursor.and_then(|last| tree.reapable_after(last));
            let Some(id) = self.cursor else { return };
            if !is_spent(&tree[id].meta, cx) {
                continue;
            }
            let path = tree.path(id);
            let node = proposer.pending().get(tree, &path);
            if node.is_some_and(|it| is_spent(&it.meta, cx) && is_deletable(&path, &it.meta)) {
                proposer.propose(Origin::SERVER, zab, cx, |prepare| prepare.reap(&path));
                self.next_delete_at +=
                    Duration::from_secs(60) / cx.config.reap_per_minute_max.max(1);
            }
        }
    }
}

fn is_spent(meta: &Meta, cx: &Context<'_>) -> bool {
    let idle_ms = cx.now.wall_ms.saturating_sub(meta.stored.mtime);
    let is_unused_too_long =
        (cx.config.reap_unused_after).is_some_and(|limit| idle_ms > limit.as_millis() as i64);
    meta.children == 0
        && match meta.stored.owner {
            EphemeralOwner::CONTAINER => meta.stored.cversion > 0 || is_unused_too_long,
            _ => meta.stored.ttl_ms().is_some_and(|ttl| idle_ms > ttl),
        }
}

/// An import or a SNAP can give a built-in node an owner, and an ephemeral children.
pub fn is_deletable(path: &[u8], meta: &Meta) -> bool {
    meta.children == 0 && !path::is_built_in(path)
}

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
