//! A hash index of 32-bit slots that never pauses to grow.
//!
//! It is many small tables, each of which doubles alone. Keys stay with their owner: an entry
//! holds only a slot and enough of the hash to move without looking at the key.

use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;

/// With 100 million entries a table has 100,000, and doubles in about a millisecond.
const TABLES: usize = 1024;

pub struct Index {
    tables: Box<[HashTable<Entry>]>,
    hasher: foldhash::quality::RandomState,
}

struct Entry {
    tag: u32,
    slot: u32,
}

impl Default for Index {
    fn default() -> Self {
        let tables = (0..TABLES).map(|_| HashTable::new()).collect();
        Index {
            tables,
            hasher: Default::default(),
        }
    }
}

impl Index {
    #[inline]
    pub fn find(&self, key: impl Hash, holds_key: impl Fn(u32) -> bool) -> Option<u32> {
        let (table, tag) = self.place(key);
        let entry = self.tables[table].find(spread(tag), |e| e.tag == tag && holds_key(e.slot))?;
        Some(entry.slot)
    }

    /// The key must not be in the index.
    pub fn insert(&mut self, key: impl Hash, slot: u32) {
        let (table, tag) = self.place(key);
        self.tables[table].insert_unique(spread(tag), Entry { tag, slot }, |e| spread(e.tag));
    }

    pub fn remove(&mut self, key: impl Hash, slot: u32) {
        let (table, tag) = self.place(key);
        let entry = self.tables[table].find_entry(spread(tag), |e| e.slot == slot);
        entry.ok().expect("a live slot is indexed").remove();
    }

    #[inline]
    fn place(&self, key: impl Hash) -> (usize, u32) {
        let hash = self.hasher.hash_one(key);
        ((hash >> 32) as usize % TABLES, hash as u32)
    }
}

/// hashbrown takes a bucket from the low bits of a hash and a filter from the high ones.
fn spread(tag: u32) -> u64 {
    u64::from(tag) << 32 | u64::from(tag)
}
