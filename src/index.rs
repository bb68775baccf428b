//! A hash index of 32-bit slots that never pauses to grow.
//!
//! It is linear hashing over small tables: as entries come, one table at a time is split in two.
//! Keys stay with their owner. An entry holds only a slot and enough of the hash to move it.

use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;

/// The mean size of a table, and so the most work that one insert does.
const TABLE_ENTRIES: usize = 4096;

pub struct Index {
    tables: Vec<HashTable<Entry>>,
    len: usize,
    hasher: foldhash::quality::RandomState,
}

struct Entry {
    tag: u32,
    slot: u32,
}

impl Default for Index {
    fn default() -> Self {
        Index {
            tables: vec![HashTable::new()],
            len: 0,
            hasher: Default::default(),
        }
    }
}

impl Index {
    #[inline]
    pub fn find(&self, key: impl Hash, holds_key: impl Fn(u32) -> bool) -> Option<u32> {
        let tag = self.hasher.hash_one(key) as u32;
        let entry = self.tables[self.table_of(tag)]
            .find(spread(tag), |e| e.tag == tag && holds_key(e.slot))?;
        Some(entry.slot)
    }

    /// The key must not be in the index.
    pub fn insert(&mut self, key: impl Hash, slot: u32) {
        self.put(Entry {
            tag: self.hasher.hash_one(key) as u32,
            slot,
        });
        self.len += 1;
        if self.len > self.tables.len() * TABLE_ENTRIES {
            let next = self.tables.len();
            let split = std::mem::take(&mut self.tables[next - (1 << next.ilog2())]);
            self.tables.push(HashTable::new());
            split.into_iter().for_each(|entry| self.put(entry));
        }
    }

    pub fn remove(&mut self, key: impl Hash, slot: u32) {
        let tag = self.hasher.hash_one(key) as u32;
        let table = self.table_of(tag);
        let entry = self.tables[table].find_entry(spread(tag), |e| e.slot == slot);
        entry.ok().expect("a live slot is indexed").remove();
        self.len -= 1;
    }

    fn put(&mut self, entry: Entry) {
        let table = self.table_of(entry.tag);
        self.tables[table].insert_unique(spread(entry.tag), entry, |e| spread(e.tag));
    }

    /// The tag's low bits choose, with one bit less where that table is not split off yet.
    #[inline]
    fn table_of(&self, tag: u32) -> usize {
        let mask = self.tables.len().next_power_of_two() - 1;
        let table = tag as usize & mask;
        if table < self.tables.len() {
            table
        } else {
            table & mask >> 1
        }
    }
}

/// hashbrown wants variety at both ends of a hash, and a table's tags share their low bits.
#[inline]
fn spread(tag: u32) -> u64 {
    let mixed = u64::from(tag).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ mixed >> 32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_is_found_through_many_splits() {
        let (mut index, count) = (Index::default(), 11 * TABLE_ENTRIES as u32);
        (0..count).for_each(|key| index.insert(key, key));
        assert_eq!(index.tables.len(), 11);
        assert!(
            index
                .tables
                .iter()
                .all(|table| table.len() < 2 * TABLE_ENTRIES)
        );
        (0..count).step_by(2).for_each(|key| index.remove(key, key));
        for key in 0..count {
            assert_eq!(
                index.find(key, |slot| slot == key),
                (key % 2 == 1).then_some(key)
            );
        }
    }
}
