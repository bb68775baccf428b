//! The replicated state, and the one function that changes it. Serving and recovery both use it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::config::Membership;
use crate::hard_state::Mismatch;
use crate::id::{SessionId, Zxid};
use crate::path;
use crate::tree::{Foreseen, FrozenTree, NewNode, Node, StoredStat, Tree};
use crate::txn::{Change, Txn, TxnHeader};
use crate::wire::codes::{Code, EventKind};

/// Each session with the timeout that it was created with. A timeout of zero marks a session whose close
/// takes several txns and has begun. ZooKeeper's txns and snapshots can carry that mark, and no other.
pub type Sessions = BTreeMap<SessionId, Duration>;

#[derive(Default)]
pub struct State {
    pub tree: Tree,
    pub sessions: Sessions,
    /// The last txn applied.
    pub zxid: Zxid,
    /// Set while the txns applied since this one have written nothing.
    unwritten_since: Option<Zxid>,
}

#[derive(Clone)]
pub struct FrozenState {
    pub tree: FrozenTree,
    pub sessions: Sessions,
    pub zxid: Zxid,
}

/// Hears what a txn does, as it does it.
pub trait ApplyHooks {
    /// `acl` decides who may hear of the event. `None` is the open one.
    fn event(&mut self, _kind: EventKind, _path: &[u8], _acl: Option<&Arc<[u8]>>) {}

    /// A node has been made, or given new data or a new ACL.
    fn changed(&mut self, _node: &Node) {}

    /// A node has been made or given this much data, or else deleted.
    fn wrote(&mut self, _path: &[u8], _bytes: usize) {}
}

impl ApplyHooks for () {}

/// The state is not the one that a txn was prepared against.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Divergence {
    #[error("txn {0} does not fit the tree (error {code})", code = .1.0)]
    Rejected(Zxid, Code),
    #[error("the tree's digest after txn {0} is not the one that the txn carries")]
    Digest(Zxid),
}

impl State {
    pub fn new(tree: Tree, sessions: Sessions, zxid: Zxid) -> State {
        State {
            tree,
            sessions,
            zxid,
            unwritten_since: None,
        }
    }

    /// A new tree.
    pub fn empty_at(zxid: Zxid) -> State {
        State {
            zxid,
            ..State::default()
        }
    }

    /// Whether the session exists, and its close has not begun.
    pub fn is_session_open(&self, session: SessionId) -> bool {
        self.sessions.get(&session).is_some_and(|it| !it.is_zero())
    }

    /// No later txn is a client's change to the tree. A snapshot counts as one such change.
    pub fn last_write(&self) -> Zxid {
        self.unwritten_since.unwrap_or(self.zxid)
    }

    /// Whether `txn`, just applied with this result, shows that the tree is not its leader's.
    pub fn mismatch(&self, txn: &Txn<'_>, applied: &Result<(), Divergence>) -> Option<Mismatch> {
        let (zxid, digest) = (txn.header.zxid, self.tree.digest());
        (applied.is_err() && !txn.digest.is_some_and(|it| self.tree.has_digest(it)))
            .then_some(Mismatch { zxid, digest })
    }

    /// Good enough for a progress bar.
    pub fn snapshot_bytes_estimate(&self) -> u64 {
        const NODE_RECORD_BYTES: u64 = 76;
        self.tree.data_bytes() + NODE_RECORD_BYTES * self.tree.len() as u64
    }

    /// About how much memory it takes.
    #[inline]
    pub fn memory_bytes(&self) -> usize {
        const SESSION_BYTES: usize = 192;
        self.tree.memory_bytes() + SESSION_BYTES * self.sessions.len()
    }

    pub fn freeze(&self) -> FrozenState {
        FrozenState {
            tree: self.tree.freeze(),
            sessions: self.sessions.clone(),
            zxid: self.zxid,
        }
    }

    #[inline]
    pub fn apply(&mut self, txn: &Txn<'_>, hooks: &mut impl ApplyHooks) -> Result<(), Divergence> {
        self.apply_foreseen(txn, &[], hooks)
    }

    /// `foreseen` is empty, or has each node that the txn's changes leave behind, in their order. A
    /// create has the parent and then the new node, and a delete has only the parent.
    #[inline]
    pub fn apply_foreseen(
        &mut self,
        txn: &Txn<'_>,
        mut foreseen: &[Foreseen],
        hooks: &mut impl ApplyHooks,
    ) -> Result<(), Divergence> {
        let header = &txn.header;
        let is_failed = matches!(txn.change, Change::Multi(multi) if multi.failed());
        self.unwritten_since = (!is_write(txn)).then(|| self.last_write());
        self.zxid = header.zxid;
        let result = match txn.change {
            _ if is_failed => Ok(()),
            Change::Multi(multi) => {
                // As in ZooKeeper, an entry that does not fit does not stop the rest.
                let results = multi
                    .changes()
                    .map(|change| self.change(header, &change, &mut foreseen, hooks));
                results.fold(Ok(()), Result::and)
            }
            // A leader that writes format 1 takes some ephemerals for TTL nodes, and keeps them.
            // Its digest shows that, and its later txns count on those nodes.
            Change::CloseSession { .. } if txn.digest == Some(self.tree.digest()) => {
                self.tree.release_ttl_lookalikes(header.session);
                self.change(header, &txn.change, &mut foreseen, hooks)
            }
            ref change => self.change(header, change, &mut foreseen, hooks),
        };
        result.map_err(|code| Divergence::Rejected(header.zxid, code))?;
        match txn.digest {
            Some(digest) if !self.tree.has_digest(digest) => Err(Divergence::Digest(header.zxid)),
            _ => Ok(()),
        }
    }

    /// Applies a txn to a Java snapshot, which may already show it and any that follow.
    /// Returns whether it found no sign of that, so that [`State::apply`] would have done the same.
    pub fn apply_over_fuzzy(&mut self, txn: &Txn<'_>) -> bool {
        let by = &txn.header;
        self.zxid = self.zxid.max(by.zxid);
        let changes = match txn.change {
            Change::Multi(multi) if multi.failed() => Vec::new(),
            Change::Multi(multi) => multi.changes().collect(),
            change => vec![change],
        };
        let mut was_new = true;
        for change in changes {
            was_new &= self.is_next(&change);
            match change {
                Change::Create {
                    path,
                    acl,
                    kind,
                    parent_cversion,
                    ..
                } => {
                    let created = StoredStat::created(by, kind);
                    self.tree
                        .note_repeated_create(path, acl, parent_cversion, created);
                }
                // Children belong to a later node of that name, and later txns will make them again.
                Change::Delete { path, .. } => self.tree.delete_below(path, by.zxid),
                Change::CloseSession { ephemerals } => ephemerals
                    .iter()
                    .for_each(|path| self.tree.delete_below(path, by.zxid)),
                _ => {}
            }
            was_new &= self.change(by, &change, &mut &[][..], &mut ()).is_ok();
        }
        was_new
    }

    /// Whether the counters that `change` steps are where it expects them.
    fn is_next(&self, change: &Change<'_>) -> bool {
        let meta = |path| self.tree.find(path).map(|id| self.tree[id].meta);
        match *change {
            Change::Create {
                path,
                parent_cversion,
                ..
            } => path::split(path)
                .and_then(|(parent, _)| meta(parent))
                .is_some_and(|parent| parent.stored.cversion.wrapping_add(1) == parent_cversion),
            Change::Delete { path, .. } => meta(path).is_some_and(|node| node.children == 0),
            Change::SetData { path, version, .. } => {
                meta(path).is_some_and(|node| node.stored.version.wrapping_add(1) == version)
            }
            Change::SetAcl { path, version, .. } => {
                meta(path).is_some_and(|node| node.stored.aversion.wrapping_add(1) == version)
            }
            _ => true,
        }
    }

    /// The membership that `/zookeeper/config` shows.
    pub fn membership(&self) -> Option<Membership> {
        Membership::parse(self.tree[self.tree.find(path::CONFIG)?].data()?).ok()
    }

    /// What a close that is not applied yet will delete, if `closeSessionTxn.enabled` has left it no list.
    pub fn unlisted_ephemerals(&self, txn: &Txn<'_>) -> Vec<Vec<u8>> {
        match txn.change {
            Change::CloseSession { ephemerals } if ephemerals.iter().next().is_none() => {
                let owned = self.tree.ephemerals(txn.header.session);
                owned.map(|id| self.tree.path(id)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Has `/zookeeper/config` show `membership`. Each member does this for itself, with no txn.
    pub fn show_membership(&mut self, membership: &Membership, time: i64) {
        self.set_config(&membership.text(), -1, membership.version, time);
    }

    /// For a restore. A leader would take the old one for a reconfig, and call its members, which
    /// may still be running.
    pub fn forget_membership(&mut self) {
        self.set_config("", 0, Zxid::ZERO, 0);
    }

    fn set_config(&mut self, text: &str, version: i32, zxid: Zxid, time: i64) {
        if let Some(id) = self.tree.find(path::CONFIG) {
            let by = TxnHeader {
                session: SessionId::NONE,
                cxid: 0,
                zxid,
                time,
            };
            self.tree
                .set_data(id, path::CONFIG, Some(text.as_bytes()), version, &by, None);
        }
    }

    #[inline]
    fn change(
        &mut self,
        by: &TxnHeader,
        change: &Change<'_>,
        foreseen: &mut &[Foreseen],
        hooks: &mut impl ApplyHooks,
    ) -> Result<(), Code> {
        let tree = &mut self.tree;
        let changed = match *change {
            Change::Create {
                path,
                data,
                acl,
                kind,
                parent_cversion,
            } => {
                let stored = StoredStat::created(by, kind);
                let id = tree.create(
                    NewNode {
                        path,
                        data,
                        acl,
                        stored,
                    },
                    parent_cversion,
                    foreseen.split_off(..2).and_then(<[_]>::first_chunk),
                )?;
                announce(tree, &tree[id], EventKind::Created, path, hooks);
                hooks.wrote(path, tree[id].data_len());
                Some(id)
            }
            Change::Delete { path, .. } => {
                delete(tree, path, by.zxid, foreseen.split_off_first(), hooks)?;
                None
            }
            Change::SetData {
                path,
                data,
                version,
            } => {
                let foreseen = foreseen.split_off_first();
                let id = foreseen.and_then(|it| it.id).or_else(|| tree.find(path));
                let id = id.ok_or(Code::NO_NODE)?;
                tree.set_data(id, path, data, version, by, foreseen);
                hooks.event(EventKind::DataChanged, path, tree.shared_acl(&tree[id]));
                hooks.wrote(path, tree[id].data_len());
                Some(id)
            }
            Change::Reconfig { membership } => {
                let set = Change::SetData {
                    path: path::CONFIG,
                    data: Some(membership),
                    version: -1,
                };
                return self.change(by, &set, foreseen, hooks);
            }
            Change::SetAcl { path, acl, version } => {
                let id = tree.find(path).ok_or(Code::NO_NODE)?;
                foreseen.split_off_first();
                tree.set_acl(id, acl, version);
                Some(id)
            }
            Change::CreateSession { timeout_ms } => {
                self.sessions
                    .insert(by.session, Duration::from_millis(timeout_ms.max(0) as u64));
                None
            }
            Change::CloseSession { ephemerals } => {
                self.sessions.remove(&by.session);
                // Only a tree from elsewhere has ephemerals that cannot be deleted. They stay.
                let owned = tree.ephemerals(by.session);
                let parents = BTreeSet::from_iter(owned.filter(|&id| tree[id].meta.children > 0));
                // A Java leader's list may name a node that is gone, or miss one.
                ephemerals
                    .iter()
                    .for_each(|path| _ = delete(tree, path, by.zxid, None, hooks));
                let missed = tree
                    .ephemerals(by.session)
                    .filter(|id| !parents.contains(id));
                let missed = missed.map(|id| tree.path(id));
                for path in Vec::from_iter(missed.filter(|path| !path::is_built_in(path))) {
                    delete(tree, &path, by.zxid, None, hooks)?;
                }
                None
            }
            Change::Check { .. } | Change::Error(_) | Change::Multi(_) => None,
        };
        if let Some(id) = changed {
            hooks.changed(&tree[id]);
        }
        Ok(())
    }
}

/// Sessions come and go, and the server reaps nodes, even where no client has anything to keep.
#[inline]
fn is_write(txn: &Txn<'_>) -> bool {
    match txn.change {
        Change::CreateSession { .. }
        | Change::CloseSession { .. }
        | Change::Check { .. }
        | Change::Error(_) => false,
        Change::Multi(multi) => !multi.failed(),
        _ => txn.header.session != SessionId::NONE,
    }
}

fn delete(
    tree: &mut Tree,
    path: &[u8],
    zxid: Zxid,
    parent: Option<&Foreseen>,
    hooks: &mut impl ApplyHooks,
) -> Result<(), Code> {
    let Some(id) = tree.find(path) else {
        tree.note_missed_delete(path, zxid);
        return Err(Code::NO_NODE);
    };
    // First, while the node's ACL is still there to decide who hears.
    announce(tree, &tree[id], EventKind::Deleted, path, hooks);
    hooks.wrote(path, 0);
    tree.delete(id, path, zxid, parent)
}

/// Tells of a node that comes or goes, and then of its parent's changed children.
fn announce(tree: &Tree, node: &Node, kind: EventKind, path: &[u8], hooks: &mut impl ApplyHooks) {
    hooks.event(kind, path, tree.shared_acl(node));
    if let Some((parent, _)) = path::split(path) {
        hooks.event(
            EventKind::ChildrenChanged,
            parent,
            tree.shared_acl(tree.parent(node)),
        );
    }
}
