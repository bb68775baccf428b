//! A hash index of 32-bit slots that never pauses to grow.
//!
//! It is linear hashing over small tables: as entries come, one table at a time is split in two.
//! Keys stay with their owner. An entry holds only a slot and enough of the hash to move it. A table
//! is one array with linear probing, so a search reads one cache line, which can be prefetched.

use std::hash::{BuildHasher, Hash};

use prefetch_index::prefetch_index;

/// The mean size of a table, and so the most work that one insert does.
const TABLE_ENTRIES: usize = 4096;

pub struct Index {
    tables: Vec<Table>,
    len: usize,
    hasher: foldhash::quality::RandomState,
}

/// Enough of a key's hash to find its entry. The low bits choose a table, and the high bits a place in it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Tag(u32);

impl Default for Index {
    fn default() -> Self {
        Index {
            tables: vec![Table::of(&[])],
            len: 0,
            hasher: Default::default(),
        }
    }
}

impl Index {
    #[inline]
    pub fn hash(&self, key: impl Hash) -> u64 {
        self.hasher.hash_one(key)
    }

    #[inline]
    pub fn tag(&self, key: impl Hash) -> Tag {
        Tag(self.hash(key) as u32)
    }

    #[inline]
    pub fn prefetch(&self, tag: Tag) {
        let table = &self.tables[self.table_of(tag)];
        prefetch_index(&table.entries, table.home_of(tag));
    }

    #[inline]
    pub fn find(&self, tag: Tag, holds_key: impl Fn(u32) -> bool) -> Option<u32> {
        let table = &self.tables[self.table_of(tag)];
        let at = table.search(tag, holds_key).ok()?;
        Some(table.entries[at].slot)
    }

    /// The key must not be in the index.
    #[inline]
    pub fn insert(&mut self, tag: Tag, slot: u32) {
        assert_ne!(slot, Entry::VACANT.slot);
        let table = self.table_of(tag);
        self.tables[table].insert(Entry { tag, slot });
        self.len += 1;
        if self.len > self.tables.len() * TABLE_ENTRIES {
            self.split_next();
        }
    }

    pub fn remove(&mut self, tag: Tag, slot: u32) {
        let table = self.table_of(tag);
        self.tables[table].remove(Entry { tag, slot });
        self.len -= 1;
    }

    #[cold]
    fn split_next(&mut self) {
        let bit = 1 << self.tables.len().ilog2();
        let old = self.tables.len() - bit;
        let (staying, moving): (Vec<_>, Vec<_>) =
            (self.tables[old].iter()).partition(|entry| entry.tag.0 as usize & bit == 0);
        self.tables[old] = Table::of(&staying);
        self.tables.push(Table::of(&moving));
    }

    /// The tag's low bits choose, with one bit less where that table is not split off yet.
    #[inline]
    fn table_of(&self, Tag(tag): Tag) -> usize {
        let mask = self.tables.len().next_power_of_two() - 1;
        let table = tag as usize & mask;
        if table < self.tables.len() {
            table
        } else {
            table & mask >> 1
        }
    }
}

#[derive(Clone, Copy)]
struct Entry {
    tag: Tag,
    slot: u32,
}

impl Entry {
    const VACANT: Entry = Entry {
        tag: Tag(0),
        slot: u32::MAX,
    };

    #[inline]
    fn is_vacant(self) -> bool {
        self.slot == Entry::VACANT.slot
    }
}

/// Invariants: a quarter of its places are vacant, and none between an entry and that entry's home.
struct Table {
    entries: Box<[Entry]>,
    len: usize,
}

impl Table {
    /// A little over half full.
    fn of(entries: &[Entry]) -> Table {
        let mut table = Table {
            entries: vec![Entry::VACANT; entries.len() * 9 / 5 + 8].into(),
            len: 0,
        };
        entries.iter().for_each(|&entry| table.insert(entry));
        table
    }

    fn iter(&self) -> impl Iterator<Item = Entry> {
        self.entries.iter().copied().filter(|it| !it.is_vacant())
    }

    #[inline]
    fn home_of(&self, Tag(tag): Tag) -> usize {
        ((u64::from(tag) * self.entries.len() as u64) >> u32::BITS) as usize
    }

    #[inline]
    fn after(&self, at: usize) -> usize {
        if at + 1 < self.entries.len() {
            at + 1
        } else {
            0
        }
    }

    /// The place of the entry that is wanted, or else the vacant place that ends the search.
    #[inline]
    fn search(&self, tag: Tag, is_wanted: impl Fn(u32) -> bool) -> Result<usize, usize> {
        let mut at = self.home_of(tag);
        loop {
            match self.entries[at] {
                entry if entry.is_vacant() => return Err(at),
                entry if entry.tag == tag && is_wanted(entry.slot) => return Ok(at),
                _ => at = self.after(at),
            }
        }
    }

    #[inline]
    fn insert(&mut self, entry: Entry) {
        if 4 * (self.len + 1) > 3 * self.entries.len() {
            *self = Table::of(&Vec::from_iter(self.iter()));
        }
        let vacant = self
            .search(entry.tag, |_| false)
            .expect_err("none is wanted");
        self.entries[vacant] = entry;
        self.len += 1;
    }

    fn remove(&mut self, entry: Entry) {
        let found = self.search(entry.tag, |slot| slot == entry.slot);
        let mut hole = found.expect("a live slot is indexed");
        let (mut at, places) = (self.after(hole), self.entries.len());
        // A search stops at a vacant place, so a later entry whose search passes the hole moves into it.
        while !self.entries[at].is_vacant() {
            let distance_from = |from: usize| {
                if from <= at {
                    at - from
                } else {
                    at + places - from
                }
            };
            if distance_from(self.home_of(self.entries[at].tag)) >= distance_from(hole) {
                self.entries[hole] = self.entries[at];
                hole = at;
            }
            at = self.after(at);
        }
        self.entries[hole] = Entry::VACANT;
        self.len -= 1;
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn every_entry_is_found_through_many_splits() {
        let (mut index, count) = (Index::default(), 11 * TABLE_ENTRIES as u32);
        (0..count).for_each(|key| index.insert(index.tag(key), key));
        assert_eq!(index.tables.len(), 11);
        assert!(
            index
                .tables
                .iter()
                .all(|table| table.len < 2 * TABLE_ENTRIES)
        );
        (0..count)
            .step_by(2)
            .for_each(|key| index.remove(index.tag(key), key));
        for key in 0..count {
            assert_eq!(
                index.find(index.tag(key), |slot| slot == key),
                (key % 2 == 1).then_some(key)
            );
        }
    }

    #[test]
    fn removals_keep_runs_whole_where_tags_collide_and_wrap_around() {
        let mut rng = SmallRng::seed_from_u64(1);
        // Their homes are the first and the last few places.
        let tags = Vec::from_iter((0..40).map(|_| Tag((rng.random_range(-4..4) << 26) as u32)));
        let (mut index, mut is_in) = (Index::default(), [false; 40]);
        for _ in 0..5000 {
            let slot = rng.random_range(0..40);
            let was_in = std::mem::replace(&mut is_in[slot], rng.random_ratio(2, 3));
            match was_in {
                true if !is_in[slot] => index.remove(tags[slot], slot as u32),
                false if is_in[slot] => index.insert(tags[slot], slot as u32),
                _ => {}
            }
            for (slot, &tag) in (0..).zip(&tags) {
                let found = index.find(tag, |it| it == slot);
                assert_eq!(found.is_some(), is_in[slot as usize]);
            }
        }
    }
}
