//! The znodes, as committed.
//!
//! Nodes are fixed-size records in copy-on-write pages, linked to parent and siblings, and found
//! through an index of (parent, name). Nothing recurses, and nothing is copied per parent.

mod acls;
mod frozen;
mod fuzzy;
mod node;
#[cfg(test)]
mod owner_tests;
pub mod quota;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::{Bound, Index};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub use acls::AclId;
use acls::Acls;
pub use frozen::{FrozenTree, Walk};
use node::Content;
pub use node::{EphemeralOwner, Meta, Node, NodeId, StoredStat};

use crate::id::{SessionId, Zxid};
use crate::pages::Slab;
use crate::path;
use crate::txn::TxnHeader;
use crate::wire::codes::Code;
use crate::wire::records::AclList;

pub struct Tree {
    nodes: Slab<Node>,
    index: crate::index::Index,
    acls: Acls,
    ephemerals: BTreeSet<(SessionId, NodeId)>,
    reapable: BTreeSet<NodeId>,
    digest: u64,
    /// Paths and data together: ZooKeeper's approximate_data_size.
    data_bytes: u64,
    /// `/zookeeper/quota`, which every write consults.
    quota_root: Option<NodeId>,
    /// Where the last lookup ended up. It is only a guess for the next, and may be gone.
    /// Atomic only because a tree crosses between executors, which asks for `Sync`.
    last_parent: AtomicU32,
}

/// Everything that a node is made from.
#[derive(Clone, Copy)]
pub struct NewNode<'a> {
    pub path: &'a [u8],
    pub data: Option<&'a [u8]>,
    pub acl: AclList<'a>,
    pub stored: StoredStat,
}

impl Default for Tree {
    /// The tree of a new store.
    fn default() -> Tree {
        let node = |path| NewNode {
            path,
            data: Some(b""),
            acl: AclList::OPEN,
            stored: Default::default(),
        };
        let stored = StoredStat {
            aversion: -1,
            ..Default::default()
        };
        let config = NewNode {
            acl: AclList::READ_ONLY,
            stored,
            ..node(path::CONFIG)
        };
        let mut tree = Tree::with_root(node(path::ROOT));
        for built_in in [node(path::ZOOKEEPER), node(path::QUOTA), config] {
            tree.restore(built_in).expect("parents come first");
        }
        tree
    }
}

impl Index<NodeId> for Tree {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}

impl Tree {
    /// The start of a tree that [`Tree::restore`] fills.
    pub fn with_root(root: NewNode<'_>) -> Tree {
        let mut tree = Tree {
            nodes: Slab::default(),
            index: Default::default(),
            acls: Acls::default(),
            ephemerals: BTreeSet::new(),
            reapable: BTreeSet::new(),
            digest: 0,
            data_bytes: 0,
            quota_root: None,
            last_parent: AtomicU32::new(NodeId::ROOT.0),
        };
        tree.allocate(
            NodeId::ROOT,
            b"",
            NewNode {
                path: path::ROOT,
                ..root
            },
        );
        tree
    }

    #[allow(clippy::len_without_is_empty, reason = "there is always a root")]
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn digest(&self) -> u64 {
        self.digest
    }

    pub fn data_bytes(&self) -> u64 {
        self.data_bytes
    }

    pub fn ephemeral_count(&self) -> usize {
        self.ephemerals.len()
    }

    pub fn freeze(&self) -> FrozenTree {
        let (nodes, acls) = (self.nodes.pages().clone(), self.acls.pages().clone());
        FrozenTree {
            nodes,
            acls,
            digest: self.digest,
        }
    }

    #[inline]
    pub fn find(&self, path: &[u8]) -> Option<NodeId> {
        match memchr::memrchr(b'/', path) {
            Some(_) if path == path::ROOT => Some(NodeId::ROOT),
            Some(slash) => self.child(self.find_parent(&path[..slash])?, &path[slash + 1..]),
            None => path.is_empty().then_some(NodeId::ROOT),
        }
    }

    /// The root's path is empty here. Lookups come in runs under one parent, and checking a
    /// guess costs less than a search.
    #[inline]
    fn find_parent(&self, path: &[u8]) -> Option<NodeId> {
        let guess = NodeId(self.last_parent.load(Relaxed));
        if self.is_at(guess, path).is_some() {
            return Some(guess);
        }
        let mut names = path::names(path).filter(|_| path != path::ROOT)?;
        let found = names.try_fold(NodeId::ROOT, |parent, name| self.child(parent, name))?;
        self.last_parent.store(found.0, Relaxed);
        Some(found)
    }

    #[inline]
    fn is_at(&self, mut id: NodeId, mut path: &[u8]) -> Option<()> {
        while id != NodeId::ROOT {
            let node = self.nodes.pages().get(id.0)?;
            (id, path) = (
                node.parent,
                path.strip_suffix(node.name())?.strip_suffix(b"/")?,
            );
        }
        path.is_empty().then_some(())
    }

    #[inline]
    fn child(&self, parent: NodeId, name: &[u8]) -> Option<NodeId> {
        let holds_key = |slot| {
            let node: &Node = &self.nodes[slot];
            node.parent == parent && node.name() == name
        };
        self.index.find((parent, name), holds_key).map(NodeId)
    }

    #[inline]
    pub fn acl(&self, node: &Node) -> AclList<'_> {
        self.shared_acl(node)
            .map_or(AclList::OPEN, |list| AclList(list))
    }

    /// `None` is the open ACL.
    #[inline]
    pub fn shared_acl(&self, node: &Node) -> Option<&Arc<[u8]>> {
        self.acls.get(node.acl)
    }

    pub fn parent(&self, node: &Node) -> &Node {
        &self[node.parent]
    }

    pub fn children(&self, parent: &Node) -> impl Iterator<Item = &Node> {
        let follow = |link: NodeId| link.link().map(|id| &self[id]);
        std::iter::successors(follow(parent.first_child), move |node| follow(node.next))
    }

    /// `top` and all below it.
    pub fn subtree(&self, top: NodeId) -> impl Iterator<Item = NodeId> {
        let next = move |&at: &NodeId| frozen::successor(self.nodes.pages(), at, top, |_| {});
        std::iter::successors(Some(top), next)
    }

    pub fn path(&self, id: NodeId) -> Vec<u8> {
        let line = || std::iter::successors(id.link(), |&id| self[id].parent.link());
        let mut end = line().map(|id| self[id].name().len() + 1).sum::<usize>();
        let mut path = vec![b'/'; end.max(1)];
        for name in line().map(|id| self[id].name()) {
            path[end - name.len()..end].copy_from_slice(name);
            end -= name.len() + 1;
        }
        path
    }

    pub fn ephemerals(&self, session: SessionId) -> impl Iterator<Item = NodeId> {
        let all = (session, NodeId::ROOT)..=(session, NodeId(u32::MAX));
        self.ephemerals.range(all).map(|&(_, id)| id)
    }

    /// Every session's ephemerals, in an order that lets a listing pause and resume.
    pub fn ephemerals_after(
        &self,
        last: (SessionId, NodeId),
    ) -> impl Iterator<Item = (SessionId, NodeId)> {
        self.ephemerals
            .range((Bound::Excluded(last), Bound::Unbounded))
            .copied()
    }

    /// The next container or TTL node, in an order that lets a sweep pause and resume.
    pub fn reapable_after(&self, id: NodeId) -> Option<NodeId> {
        self.reapable
            .range((Bound::Excluded(id), Bound::Unbounded))
            .next()
            .copied()
    }

    /// Adds a node from a snapshot, where its parent's Stat already accounts for it.
    pub fn restore(&mut self, new: NewNode<'_>) -> Result<NodeId, Code> {
        self.link(new, |parent| {
            let mut parent = parent;
            parent.children += 1;
            parent
        })
    }

    pub fn create(&mut self, new: NewNode<'_>, parent_cversion: i32) -> Result<NodeId, Code> {
        let id = self.link(new, |parent| {
            parent.with_child_created(parent_cversion, new.stored.czxid)
        })?;
        self.note_quota_node(new.path);
        self.charge_quota(new.path, 1, self[id].data_len() as i64);
        Ok(id)
    }

    /// Deletes the childless node `id`, which is at `path`.
    pub fn delete(&mut self, id: NodeId, path: &[u8], zxid: Zxid) -> Result<(), Code> {
        if path::is_built_in(path) || id == NodeId::ROOT || self[id].meta.children > 0 {
            return Err(Code::NOT_EMPTY);
        }
        let node = self.nodes.remove(id.0);
        self.index.remove((node.parent, node.name()), id.0);
        match node.previous.link() {
            Some(previous) => self.nodes[previous.0].next = node.next,
            None => self.nodes[node.parent.0].first_child = node.next,
        }
        if let Some(next) = node.next.link() {
            self.nodes[next.0].previous = node.previous;
        }
        self.update(node.parent, |parent| {
            parent.meta = parent.meta.with_child_deleted(zxid)
        });
        self.acls.release(node.acl);
        self.digest = self.digest.wrapping_sub(node.meta.digest());
        self.data_bytes -= (path.len() + node.data_len()) as u64;
        self.unlist_owner(id, &node.meta.stored);
        self.charge_quota(path, -1, -(node.data_len() as i64));
        Ok(())
    }

    pub fn set_data(
        &mut self,
        id: NodeId,
        path: &[u8],
        data: Option<&[u8]>,
        version: i32,
        by: &TxnHeader,
    ) {
        self.put_data(
            id,
            path,
            data,
            self[id].meta.with_data(path, data, version, by),
        );
    }

    /// `meta` must be the node's own, [`Meta::with_data`].
    #[inline]
    pub fn put_data(&mut self, id: NodeId, path: &[u8], data: Option<&[u8]>, meta: Meta) {
        let growth = self.update(id, |node| {
            node.meta = meta;
            node.content.set_data(data);
        });
        self.charge_quota(path, 0, growth);
    }

    pub fn set_acl(&mut self, id: NodeId, acl: AclList<'_>, aversion: i32) {
        let (old, new) = (self[id].acl, self.acls.acquire(acl));
        self.acls.release(old);
        self.update(id, |node| {
            (node.acl, node.meta) = (new, node.meta.with_aversion(aversion))
        });
    }

    /// Makes TTL nodes of the session's ephemerals, if its id has the bits of a TTL.
    pub fn release_ttl_lookalikes(&mut self, session: SessionId) {
        if EphemeralOwner(session.0).has_ttl_bits() {
            for id in Vec::from_iter(self.ephemerals(session)) {
                self.set_ttl_lookalike(id, false);
            }
        }
    }

    /// Changes a node and keeps the totals true. Returns how much its data grew.
    #[inline]
    fn update(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) -> i64 {
        let node = &mut self.nodes[id.0];
        let (old_digest, old_len) = (node.meta.digest(), node.data_len());
        change(node);
        let growth = node.data_len() as i64 - old_len as i64;
        self.digest = self
            .digest
            .wrapping_sub(old_digest)
            .wrapping_add(node.meta.digest());
        self.data_bytes = self.data_bytes.wrapping_add_signed(growth);
        growth
    }

    fn link(&mut self, new: NewNode<'_>, adopt: impl FnOnce(Meta) -> Meta) -> Result<NodeId, Code> {
        let slash = memchr::memrchr(b'/', new.path).ok_or(Code::BAD_ARGUMENTS)?;
        let (parent, name) = (&new.path[..slash], &new.path[slash + 1..]);
        let parent = self.find_parent(parent).ok_or(Code::NO_NODE)?;
        if name.is_empty() || self.child(parent, name).is_some() {
            return Err(Code::NODE_EXISTS);
        }
        let id = self.allocate(parent, name, new);
        self.index.insert((parent, name), id.0);
        if let Some(next) = self[parent].first_child.link() {
            self.nodes[next.0].previous = id;
        }
        self.update(parent, |parent| {
            (parent.first_child, parent.meta) = (id, adopt(parent.meta))
        });
        if new.path == path::QUOTA {
            self.quota_root = Some(id);
        }
        Ok(id)
    }

    fn allocate(&mut self, parent: NodeId, name: &[u8], new: NewNode<'_>) -> NodeId {
        let node = Node {
            meta: Meta::new(new.path, new.data, new.stored),
            acl: self.acls.acquire(new.acl),
            parent,
            first_child: NodeId::ROOT,
            next: self
                .nodes
                .pages()
                .get(parent.0)
                .map_or(NodeId::ROOT, |parent| parent.first_child),
            previous: NodeId::ROOT,
            content: Content::new(name, new.data),
        };
        self.digest = self.digest.wrapping_add(node.meta.digest());
        self.data_bytes += (new.path.len() + node.data_len()) as u64;
        let id = NodeId(self.nodes.insert(node));
        self.list_owner(id, &new.stored);
        id
    }

    fn list_owner(&mut self, id: NodeId, stored: &StoredStat) {
        if let Some(session) = stored.session() {
            self.ephemerals.insert((session, id));
        } else if stored.is_reapable() {
            self.reapable.insert(id);
        }
    }

    fn unlist_owner(&mut self, id: NodeId, stored: &StoredStat) {
        if let Some(session) = stored.session() {
            self.ephemerals.remove(&(session, id));
        } else if stored.is_reapable() {
            self.reapable.remove(&id);
        }
    }

    /// The digest covers only the owner's bits, so it stays.
    fn set_ttl_lookalike(&mut self, id: NodeId, is_ttl_lookalike: bool) {
        let mut stored = self[id].meta.stored;
        self.unlist_owner(id, &stored);
        stored.is_ttl_lookalike = is_ttl_lookalike;
        self.list_owner(id, &stored);
        self.nodes[id.0].meta.stored = stored;
    }
}
