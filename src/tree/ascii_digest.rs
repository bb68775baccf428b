//! The digest that ZooKeeper computes in a JVM whose default charset is ASCII, as before Java 18 with
//! `LANG=C`. It writes `?` for every other character of a path.

use foldhash::HashMap;

use super::{Meta, NodeId};

/// It has an entry only for nodes whose path is not ASCII.
#[derive(Default)]
pub struct AsciiDigest {
    /// The CRC of path and data as that JVM spells them, and the node's part of `offset`.
    nodes: HashMap<NodeId, (u32, u64)>,
    offset: u64,
}

impl AsciiDigest {
    /// What that digest has more than the ordinary one.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The node is new, or has new data.
    #[inline]
    pub fn note_content(&mut self, id: NodeId, path: &[u8], data: Option<&[u8]>, meta: &Meta) {
        if !path.is_ascii() {
            let spelt = String::from_utf8_lossy(path).replace(|c: char| !c.is_ascii(), "?");
            self.nodes.entry(id).or_default().0 = super::node::content_crc(spelt.as_bytes(), data);
            self.note_stat(id, meta);
        }
    }

    #[inline]
    pub fn note_stat(&mut self, id: NodeId, meta: &Meta) {
        if !self.nodes.is_empty()
            && let Some((crc, part)) = self.nodes.get_mut(&id)
        {
            let new = meta.digest_with(*crc).wrapping_sub(meta.digest());
            self.offset = self.offset.wrapping_sub(*part).wrapping_add(new);
            *part = new;
        }
    }

    #[inline]
    pub fn note_deleted(&mut self, id: NodeId) {
        if !self.nodes.is_empty()
            && let Some((_, part)) = self.nodes.remove(&id)
        {
            self.offset = self.offset.wrapping_sub(part);
        }
    }

    pub fn memory_bytes(&self) -> usize {
        const ENTRY_BYTES: usize = 40;
        self.nodes.len() * ENTRY_BYTES
    }
}
