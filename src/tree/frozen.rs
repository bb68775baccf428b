//! The tree as it stood at one zxid, readable from another core.

use super::Tree;
use super::acls::{AclId, Interned};
use super::node::{Node, NodeId};
use crate::pages::Pages;
use crate::wire::records::AclList;

#[derive(Clone)]
pub struct FrozenTree {
    pub(super) nodes: Pages<Node>,
    pub(super) acls: Pages<Interned>,
    pub digest: u64,
}

impl FrozenTree {
    /// Every ACL but the open one.
    pub fn acl_ids(&self) -> impl Iterator<Item = AclId> {
        self.acls.slots().map(AclId)
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }

    pub fn acl(&self, id: AclId) -> AclList<'_> {
        self.acls
            .get(id.0)
            .map_or(AclList::OPEN, |acl| AclList(&acl.list))
    }
}

/// A tree or a frozen view of it, in which the same ids name the same nodes.
pub trait Nodes {
    fn node(&self, id: NodeId) -> &Node;

    fn acl_of(&self, node: &Node) -> AclList<'_>;
}

impl Nodes for FrozenTree {
    fn node(&self, id: NodeId) -> &Node {
        self.node(id)
    }

    fn acl_of(&self, node: &Node) -> AclList<'_> {
        self.acl(node.acl)
    }
}

impl Nodes for Tree {
    fn node(&self, id: NodeId) -> &Node {
        &self[id]
    }

    fn acl_of(&self, node: &Node) -> AclList<'_> {
        self.acl(node)
    }
}

/// Visits a frozen tree's nodes, parents first. It can stop between any two.
#[derive(Default)]
pub struct Walk {
    at: Option<NodeId>,
    path: Vec<u8>,
}

impl Walk {
    /// The next node with its ACL and path. The root's path is empty.
    pub fn next<'a>(&mut self, tree: &'a FrozenTree) -> Option<(&[u8], &'a Node, AclId)> {
        let id = match self.at {
            None => NodeId::ROOT,
            Some(at) => {
                let mut len = self.path.len();
                let leave = |node: &Node| len -= node.name().len() + 1;
                let id = successor(&tree.nodes, at, NodeId::ROOT, leave)?;
                self.path.truncate(len);
                self.path.push(b'/');
                self.path.extend_from_slice(tree.nodes[id.0].name());
                id
            }
        };
        self.at = Some(id);
        let node = &tree.nodes[id.0];
        Some((&self.path, node, node.acl))
    }
}

/// The node after `at` in a parents-first walk below `top`, by links alone: depth costs no stack.
/// `leave` is told of each node whose subtree is finished.
pub(super) fn successor(
    nodes: &Pages<Node>,
    mut at: NodeId,
    top: NodeId,
    mut leave: impl FnMut(&Node),
) -> Option<NodeId> {
    if let Some(child) = nodes[at.0].first_child.link() {
        return Some(child);
    }
    while at != top {
        let node = &nodes[at.0];
        leave(node);
        if let Some(sibling) = node.next.link() {
            return Some(sibling);
        }
        at = node.parent;
    }
    None
}
