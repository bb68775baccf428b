//! The replicated state, and the one function that changes it. Serving and recovery both use it.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::id::{SessionId, Zxid};
use crate::path;
use crate::tree::{FrozenTree, NewNode, Node, StoredStat, Tree};
use crate::txn::{Change, Txn, TxnHeader};
use crate::wire::codes::{Code, EventKind};
use crate::wire::records::AclList;

/// Each open session with the timeout that it was created with.
pub type Sessions = BTreeMap<SessionId, Duration>;

#[derive(Default)]
pub struct State {
    pub tree: Tree,
    pub sessions: Sessions,
    /// The last txn applied.
    pub zxid: Zxid,
}

#[derive(Clone)]
pub struct FrozenState {
    pub tree: FrozenTree,
    pub sessions: Sessions,
    pub zxid: Zxid,
}

/// Hears what a txn does, as it does it.
pub trait Observer {
    /// `acl` decides who may hear of the event.
    fn event(&mut self, _kind: EventKind, _path: &[u8], _acl: AclList<'_>) {}

    /// A node has been made, or given new data or a new ACL.
    fn changed(&mut self, _node: &Node) {}
}

impl Observer for () {}

/// The state is not the one that a txn was prepared against.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Divergence {
    #[error("txn {0} does not fit the tree (error {code})", code = .1.0)]
    Rejected(Zxid, Code),
    #[error("the tree's digest after txn {0} is not the one that the txn carries")]
    Digest(Zxid),
}

impl State {
    pub fn freeze(&self) -> FrozenState {
        FrozenState {
            tree: self.tree.freeze(),
            sessions: self.sessions.clone(),
            zxid: self.zxid,
        }
    }

    #[inline]
    pub fn apply(&mut self, txn: &Txn<'_>, observer: &mut impl Observer) -> Result<(), Divergence> {
        let header = &txn.header;
        self.zxid = header.zxid;
        let result = match txn.change {
            Change::Multi(multi) if multi.failed() => Ok(()),
            Change::Multi(multi) => multi
                .changes()
                .try_for_each(|change| self.change(header, &change, observer)),
            ref change => self.change(header, change, observer),
        };
        result.map_err(|code| Divergence::Rejected(header.zxid, code))?;
        match txn.digest {
            Some(digest) if digest != self.tree.digest() => Err(Divergence::Digest(header.zxid)),
            _ => Ok(()),
        }
    }

    #[inline]
    fn change(
        &mut self,
        by: &TxnHeader,
        change: &Change<'_>,
        observer: &mut impl Observer,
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
                )?;
                announce(tree, &tree[id], EventKind::Created, path, observer);
                Some(id)
            }
            Change::Delete { path, .. } => {
                delete(tree, path, by.zxid, observer)?;
                None
            }
            Change::SetData {
                path,
                data,
                version,
            } => {
                let id = tree.find(path).ok_or(Code::NO_NODE)?;
                tree.set_data(id, path, data, version, by);
                observer.event(EventKind::DataChanged, path, tree.acl(&tree[id]));
                Some(id)
            }
            Change::SetAcl { path, acl, version } => {
                let id = tree.find(path).ok_or(Code::NO_NODE)?;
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
                ephemerals
                    .iter()
                    .try_for_each(|path| delete(tree, path, by.zxid, observer))?;
                None
            }
            Change::Check { .. } | Change::Error(_) | Change::Multi(_) => None,
        };
        if let Some(id) = changed {
            observer.changed(&tree[id]);
        }
        Ok(())
    }
}

fn delete(
    tree: &mut Tree,
    path: &[u8],
    zxid: Zxid,
    observer: &mut impl Observer,
) -> Result<(), Code> {
    let id = tree.find(path).ok_or(Code::NO_NODE)?;
    // First, while the node's ACL is still there to decide who hears.
    announce(tree, &tree[id], EventKind::Deleted, path, observer);
    tree.delete(id, path, zxid)
}

/// Tells of a node that comes or goes, and then of its parent's changed children.
fn announce(tree: &Tree, node: &Node, kind: EventKind, path: &[u8], observer: &mut impl Observer) {
    observer.event(kind, path, tree.acl(node));
    if let Some((parent, _)) = path::split(path) {
        observer.event(
            EventKind::ChildrenChanged,
            parent,
            tree.acl(tree.parent(node)),
        );
    }
}
