//! The znodes, as committed.
//!
//! Nodes are fixed-size records in copy-on-write pages, linked to parent and siblings. One probe of an
//! index of whole paths finds a node at any depth. Nothing recurses, and nothing is copied per parent.

mod acls;
mod ascii_digest;
mod directories;
mod frozen;
mod fuzzy;
mod node;
#[cfg(test)]
mod owner_tests;
mod prefetch;
pub mod quota;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::{Bound, Index};
use std::sync::Arc;

pub use acls::AclId;
use acls::Acls;
use ascii_digest::AsciiDigest;
pub use directories::Totals;
use directories::{Directory, DirectoryId};
pub use frozen::{FrozenTree, Nodes, Walk};
pub use node::{EphemeralOwner, Meta, Node, NodeId, StoredStat};
pub use prefetch::{Access, Prefetch};

use crate::id::{SessionId, Zxid};
use crate::index::Tag;
use crate::pages::Slab;
use crate::path;
use crate::txn::TxnHeader;
use crate::wire::codes::Code;
use crate::wire::records::AclList;

pub struct Tree {
    nodes: Slab<Node>,
    index: crate::index::Index,
    /// Invariant: a node has one exactly while it has children, and each child names it.
    directories: Slab<Directory>,
    acls: Acls,
    ephemerals: BTreeSet<(SessionId, NodeId)>,
    reapable: BTreeSet<NodeId>,
    digest: u64,
    ascii_digest: AsciiDigest,
    /// Paths and data together: ZooKeeper's approximate_data_size.
    data_bytes: u64,
    /// `/zookeeper/quota`, which every write consults.
    quota_root: Option<NodeId>,
}

/// Everything that a node is made from.
#[derive(Clone, Copy)]
pub struct NewNode<'a> {
    pub path: &'a [u8],
    pub data: Option<&'a [u8]>,
    pub acl: AclList<'a>,
    pub stored: StoredStat,
}

impl NewNode<'_> {
    #[inline]
    fn meta(&self) -> Meta {
        Meta::new(self.path, self.data, self.stored)
    }

    #[inline]
    pub fn unlinked(&self) -> Node {
        Node::unlinked(self.path, self.data, self.meta())
    }
}

/// What one change makes of one node, as prepare has worked it out. Applying with it spares the
/// checksums, and often a search.
#[derive(Clone, Copy)]
pub struct Foreseen {
    /// Absent if the node was not in the tree yet.
    pub id: Option<NodeId>,
    pub meta: Meta,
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
            directories: Slab::default(),
            acls: Acls::default(),
            ephemerals: BTreeSet::new(),
            reapable: BTreeSet::new(),
            digest: 0,
            ascii_digest: AsciiDigest::default(),
            data_bytes: 0,
            quota_root: None,
        };
        let root = NewNode {
            path: path::ROOT,
            ..root
        };
        tree.allocate(root.path, root.acl, root.unlinked());
        tree
    }

    #[allow(clippy::len_without_is_empty, reason = "there is always a root")]
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// Whether a server that gives this digest has the same tree.
    #[inline]
    pub fn has_digest(&self, digest: u64) -> bool {
        digest == self.digest || digest == self.digest.wrapping_add(self.ascii_digest.offset())
    }

    pub fn data_bytes(&self) -> u64 {
        self.data_bytes
    }

    /// About how much memory it takes. Whole paths count, since a snapshot has them.
    #[inline]
    pub fn memory_bytes(&self) -> usize {
        /// A record, its place in the index, and the head of its name and data.
        const NODE_BYTES: usize = 168;
        const DIRECTORY_BYTES: usize = 128;
        const OWNED_NODE_BYTES: usize = 32;
        // The allocator rounds sizes up.
        let bytes = (self.data_bytes as usize + self.acls.bytes()) / 8 * 9;
        bytes
            + self.len() * NODE_BYTES
            + self.ascii_digest.memory_bytes()
            + self.directories.len() * DIRECTORY_BYTES
            + (self.ephemerals.len() + self.reapable.len()) * OWNED_NODE_BYTES
    }

    /// Takes a step towards freeing the pages that deletes have left empty.
    pub fn release_empty_pages(&mut self) {
        self.nodes.release_empty_pages();
        self.directories.release_empty_pages();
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
        let Some(slash) = memchr::memrchr(b'/', path).filter(|_| path != path::ROOT) else {
            return (path.is_empty() || path == path::ROOT).then_some(NodeId::ROOT);
        };
        let (parent, name) = (&path[..slash], &path[slash + 1..]);
        let is_at_path = |slot| {
            let node: &Node = &self.nodes[slot];
            node.name() == name
                && match self.directories[node.directory.0].path() {
                    Some(known) => known == parent,
                    None => self.is_at(node.parent, parent).is_some(),
                }
        };
        let tag = self.tag(self.index.hash(parent), name);
        self.index.find(tag, is_at_path).map(NodeId)
    }

    /// The root's path is empty here.
    #[cold]
    fn is_at(&self, mut id: NodeId, mut path: &[u8]) -> Option<()> {
        while id != NodeId::ROOT {
            path = path.strip_suffix(self[id].name())?.strip_suffix(b"/")?;
            id = self[id].parent;
        }
        path.is_empty().then_some(())
    }

    #[inline]
    fn child(&self, parent: NodeId, name: &[u8]) -> Option<NodeId> {
        let path_hash = self.directories[self[parent].own_directory()?.0].path_hash();
        self.tagged_child(self.tag(path_hash, name), parent, name)
    }

    #[inline]
    fn tagged_child(&self, tag: Tag, parent: NodeId, name: &[u8]) -> Option<NodeId> {
        let is_child = |slot| self.nodes[slot].parent == parent && self.nodes[slot].name() == name;
        self.index.find(tag, is_child).map(NodeId)
    }

    #[inline]
    fn tag(&self, parent_path_hash: u64, name: &[u8]) -> Tag {
        self.index.tag((parent_path_hash, name))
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

    /// Appends the names of a node's children, each after its length, in no set order.
    #[inline]
    pub fn list_children(&self, parent: &Node, out: &mut Vec<u8>) {
        if let Some(id) = parent.own_directory() {
            let names = std::iter::once(parent)
                .flat_map(|it| self.children(it))
                .map(Node::name);
            self.directories[id.0].list(parent.meta.children, names, out);
        }
    }

    /// The size of what [`Tree::list_children`] appends.
    #[inline]
    pub fn listing_bytes(&self, parent: &Node) -> usize {
        (parent.own_directory()).map_or(0, |id| self.directories[id.0].listing_bytes())
    }

    pub fn below(&self, top: &Node) -> Totals {
        (top.own_directory()).map_or_else(Totals::default, |id| self.directories[id.0].below)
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
        self.restore_unlinked(new.path, new.acl, new.unlinked())
    }

    #[inline]
    pub fn restore_unlinked(
        &mut self,
        path: &[u8],
        acl: AclList<'_>,
        node: Node,
    ) -> Result<NodeId, Code> {
        let parent = self.parent_for(path)?;
        let mut parent_meta = self[parent].meta;
        parent_meta.children += 1;
        self.link(path, acl, node, parent, parent_meta)
    }

    /// `foreseen` has the parent, and then the node.
    #[inline]
    pub fn create(
        &mut self,
        new: NewNode<'_>,
        parent_cversion: i32,
        foreseen: Option<&[Foreseen; 2]>,
    ) -> Result<NodeId, Code> {
        let parent = match foreseen.and_then(|[parent, _]| parent.id) {
            Some(id) => id,
            None => self.parent_for(new.path)?,
        };
        debug_assert_eq!(self.parent_for(new.path), Ok(parent));
        let adopt = || {
            self[parent]
                .meta
                .with_child_created(parent_cversion, new.stored.czxid)
        };
        let parent_meta = known_or(foreseen.map(|[parent, _]| parent), adopt);
        let meta = known_or(foreseen.map(|[_, node]| node), || new.meta());
        let node = Node::unlinked(new.path, new.data, meta);
        let id = self.link(new.path, new.acl, node, parent, parent_meta)?;
        self.note_quota_node(new.path);
        self.charge_quota(new.path, 1, self[id].data_len() as i64);
        Ok(id)
    }

    /// Deletes the childless node `id`, which is at `path`.
    #[inline]
    pub fn delete(
        &mut self,
        id: NodeId,
        path: &[u8],
        zxid: Zxid,
        parent: Option<&Foreseen>,
    ) -> Result<(), Code> {
        if path::is_built_in(path) || id == NodeId::ROOT || self[id].meta.children > 0 {
            return Err(Code::NOT_EMPTY);
        }
        let node = self.nodes.remove(id.0);
        let directory = &mut self.directories[node.directory.0];
        directory.note_removed(node.name());
        let path_hash = directory.path_hash();
        self.index.remove(self.tag(path_hash, node.name()), id.0);
        match node.previous.link() {
            Some(previous) => self.nodes[previous.0].next = node.next,
            None => self.nodes[node.parent.0].first_child = node.next,
        }
        if let Some(next) = node.next.link() {
            self.nodes[next.0].previous = node.previous;
        }
        self.add_below(node.directory, -1, -(node.data_len() as i64));
        let parent_meta = known_or(parent, || self[node.parent].meta.with_child_deleted(zxid));
        self.update(node.parent, |parent| parent.meta = parent_meta);
        if parent_meta.children == 0 {
            self.directories.remove(node.directory.0);
        }
        self.acls.release(node.acl);
        self.ascii_digest.note_deleted(id);
        self.digest = self.digest.wrapping_sub(node.meta.digest());
        self.data_bytes -= (path.len() + node.data_len()) as u64;
        self.unlist_owner(id, &node.meta.stored);
        self.charge_quota(path, -1, -(node.data_len() as i64));
        Ok(())
    }

    #[inline]
    pub fn set_data(
        &mut self,
        id: NodeId,
        path: &[u8],
        data: Option<&[u8]>,
        version: i32,
        by: &TxnHeader,
        foreseen: Option<&Foreseen>,
    ) {
        debug_assert_eq!(self.find(path), Some(id));
        let meta = known_or(foreseen, || {
            self[id].meta.with_data(path, data, version, by)
        });
        let growth = self.update(id, |node| {
            node.meta = meta;
            node.replace_data(data);
        });
        self.ascii_digest.note_content(id, path, data, &meta);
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
        self.ascii_digest.note_stat(id, &node.meta);
        let growth = node.data_len() as i64 - old_len as i64;
        self.digest = self
            .digest
            .wrapping_sub(old_digest)
            .wrapping_add(node.meta.digest());
        self.data_bytes = self.data_bytes.wrapping_add_signed(growth);
        if growth != 0 && id != NodeId::ROOT {
            self.add_below(self[id].directory, 0, growth);
        }
        growth
    }

    /// Adds to the totals of a directory, and of each above it.
    #[inline]
    fn add_below(&mut self, lowest: DirectoryId, nodes: i64, data_bytes: i64) {
        let mut next = Some(lowest);
        while let Some(id) = next {
            let directory = &mut self.directories[id.0];
            directory.below.nodes += nodes;
            directory.below.data_bytes += data_bytes;
            next = directory.above;
        }
    }

    /// The node that would be the parent of one at `path`.
    #[inline]
    fn parent_for(&self, path: &[u8]) -> Result<NodeId, Code> {
        let slash = memchr::memrchr(b'/', path).ok_or(Code::BAD_ARGUMENTS)?;
        let parent = Some(&path[..slash]).filter(|&it| it != path::ROOT);
        parent.and_then(|it| self.find(it)).ok_or(Code::NO_NODE)
    }

    #[inline]
    fn link(
        &mut self,
        path: &[u8],
        acl: AclList<'_>,
        mut node: Node,
        parent: NodeId,
        parent_meta: Meta,
    ) -> Result<NodeId, Code> {
        let (parent_path, name) = (&path[..path.len() - node.name().len() - 1], node.name());
        let path_hash = self.index.hash(parent_path);
        let tag = self.tag(path_hash, name);
        if name.is_empty() || self.tagged_child(tag, parent, name).is_some() {
            return Err(Code::NODE_EXISTS);
        }
        let directory = self[parent].own_directory().unwrap_or_else(|| {
            let above = parent.link().map(|parent| self[parent].directory);
            let directory = Directory::new(parent_path, path_hash, above);
            DirectoryId(self.directories.insert(directory))
        });
        self.directories[directory.0].note_added(name, parent_meta.children);
        self.add_below(directory, 1, node.data_len() as i64);
        let next = self[parent].first_child;
        (node.parent, node.directory, node.next) = (parent, directory, next);
        let id = self.allocate(path, acl, node);
        self.index.insert(tag, id.0);
        if let Some(next) = next.link() {
            self.nodes[next.0].previous = id;
        }
        self.update(parent, |parent| {
            parent.first_child = id;
            parent.own_directory = directory;
            parent.meta = parent_meta;
        });
        if path == path::QUOTA {
            self.quota_root = Some(id);
        }
        Ok(id)
    }

    #[inline]
    fn allocate(&mut self, path: &[u8], acl: AclList<'_>, mut node: Node) -> NodeId {
        node.acl = self.acls.acquire(acl);
        self.digest = self.digest.wrapping_add(node.meta.digest());
        self.data_bytes += (path.len() + node.data_len()) as u64;
        let stored = node.meta.stored;
        let id = NodeId(self.nodes.insert(node));
        self.list_owner(id, &stored);
        let node = &self.nodes[id.0];
        self.ascii_digest
            .note_content(id, path, node.data(), &node.meta);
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

#[inline]
fn known_or(foreseen: Option<&Foreseen>, work_out: impl Fn() -> Meta) -> Meta {
    let Some(foreseen) = foreseen else {
        return work_out();
    };
    debug_assert_eq!(foreseen.meta, work_out(), "prepare and apply agree");
    foreseen.meta
}
