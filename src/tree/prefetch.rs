//! Fetches the nodes of several paths into the cache at once.
//!
//! One lookup in a large tree waits for memory four times in a row: for the index, the node, its bytes
//! and directory, and that directory's path. Taking each step for a whole batch overlaps those waits.

use super::Tree;
use crate::cache;
use crate::index::Tag;

const BATCH: usize = 32;
/// A smaller tree stays in the cache by itself.
const NODES_MIN: usize = 8192;

/// What is about to be done with a node.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Access {
    #[default]
    Read,
    List,
}

/// It changes nothing, so it may be used, or not, on any tree.
#[derive(Default)]
pub struct Prefetch {
    wanted: [(Tag, Access); BATCH],
    len: usize,
}

impl Prefetch {
    #[inline]
    pub fn is_useful(tree: &Tree) -> bool {
        tree.len() >= NODES_MIN
    }

    /// Only the path's place in the index, which is all that a new node needs.
    #[inline]
    pub fn place_of(path: &[u8], tree: &Tree) -> Option<Tag> {
        let slash = memchr::memrchr(b'/', path)?;
        let tag = tree.tag(tree.index.hash(&path[..slash]), &path[slash + 1..]);
        tree.index.prefetch(tag);
        Some(tag)
    }

    #[inline]
    pub fn add(&mut self, path: &[u8], access: Access, tree: &Tree) {
        if let Some(tag) = Prefetch::place_of(path, tree) {
            self.wanted[self.len] = (tag, access);
            self.len += 1;
            if self.len == BATCH {
                self.run(tree);
            }
        }
    }

    #[inline]
    pub fn add_parent_of(&mut self, path: &[u8], tree: &Tree) {
        if let Some(slash) = memchr::memrchr(b'/', path) {
            self.add(&path[..slash], Access::Read, tree);
        }
    }

    pub fn run(&mut self, tree: &Tree) {
        let (nodes, mut found, mut count) = (tree.nodes.pages(), [(0, Access::Read); BATCH], 0);
        for &(tag, access) in &self.wanted[..std::mem::take(&mut self.len)] {
            // A tag alone nearly always finds the right node.
            if let Some(slot) = tree.index.find(tag, |_| true) {
                nodes.prefetch(slot);
                found[count] = (slot, access);
                count += 1;
            }
        }
        let directories = tree.directories.pages();
        let found = found[..count].iter().map(|&(slot, access)| {
            let node = &nodes[slot];
            (
                node,
                node.own_directory().filter(|_| access == Access::List),
            )
        });
        for (node, listed) in found.clone() {
            node.prefetch_bytes();
            directories.prefetch(node.directory.0);
            if let Some(listed) = listed {
                directories.prefetch(listed.0);
            }
        }
        for (node, listed) in found {
            cache::prefetch(directories[node.directory.0].path().unwrap_or_default());
            if let Some(listed) = listed {
                directories[listed.0].prefetch_listing();
            }
        }
    }
}
