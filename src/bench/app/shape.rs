//! The app workload's tree: tables, each with the same directories, each of those with 50 leaves.
//!
//! Leaves are numbered across the parents first. So siblings are created far apart in time, as they
//! are in a tree that has grown for a while.

use std::collections::BTreeSet;

const LEAVES_PER_PARENT: u64 = 50;
const GROUPS: u64 = 16;
/// Below a table, each with the start of its leaves' names. A whole path has six to eight names.
const PARENTS: [(&str, &str); 16] = [
    ("log", "log-"),
    ("blocks", "202601_14695981039346656037_"),
    ("mutations", ""),
    ("temp", "abandonable_lock-"),
    ("quorum/parallel", "all_"),
    ("quorum/failed_parts", "202601_"),
    ("block_numbers/202601", "block-"),
    ("block_numbers/202602", "block-"),
    ("replicas/replica-1/queue", "queue-"),
    ("replicas/replica-1/parts", "202601_1_1_"),
    ("replicas/replica-1/flags", "f"),
    ("replicas/replica-2/queue", "queue-"),
    ("replicas/replica-2/parts", "202601_1_1_"),
    ("replicas/replica-2/flags", "f"),
    ("replicas/replica-3/queue", "queue-"),
    ("replicas/replica-3/parts", "202601_1_1_"),
];

#[derive(Clone)]
pub struct Shape {
    /// The node that holds the groups of tables.
    top: String,
    leaves: u64,
    parents: u64,
}

impl Shape {
    pub fn new(root: &str, leaves: u32) -> Shape {
        Shape {
            top: format!("{root}/tables"),
            leaves: leaves.into(),
            parents: u64::from(leaves).div_ceil(LEAVES_PER_PARENT),
        }
    }

    pub fn leaves(&self) -> u64 {
        self.leaves
    }

    /// The parents are numbered like their first leaves.
    pub fn parents(&self) -> u64 {
        self.parents
    }

    /// Makes `path` that of the leaf's parent.
    #[inline]
    pub fn parent_of(&self, leaf: u64, path: &mut Vec<u8>) {
        let (table, kind) = self.place_of(leaf);
        self.table(table, path);
        path.push(b'/');
        path.extend_from_slice(PARENTS[kind].0.as_bytes());
    }

    /// Makes `path` that of the leaf, and returns the length of its parent's.
    #[inline]
    pub fn leaf(&self, leaf: u64, path: &mut Vec<u8>) -> usize {
        self.parent_of(leaf, path);
        let parent_len = path.len();
        path.push(b'/');
        path.extend_from_slice(PARENTS[self.place_of(leaf).1].1.as_bytes());
        push_hex::<10>(leaf / self.parents, path);
        parent_len
    }

    /// All that is not a leaf. Each list holds the parents of the next.
    pub fn levels(&self) -> Vec<Vec<Vec<u8>>> {
        let tables = Vec::from_iter((0..self.parents.div_ceil(PARENTS.len() as u64)).map(
            |table| {
                let mut path = Vec::new();
                self.table(table, &mut path);
                path
            },
        ));
        let groups = (0..GROUPS).map(|group| format!("{}/{group:02x}", self.top).into_bytes());
        let mut levels = vec![
            vec![self.top.clone().into_bytes()],
            groups.collect(),
            tables.clone(),
        ];
        for depth in 1.. {
            let prefixes = PARENTS.iter().filter_map(|(path, _)| {
                let names = Vec::from_iter(path.split('/'));
                Some(format!("/{}", names.get(..depth)?.join("/")))
            });
            let prefixes = BTreeSet::from_iter(prefixes);
            if prefixes.is_empty() {
                break;
            }
            let below = |table: &Vec<u8>| {
                Vec::from_iter(prefixes.iter().map(|it| [table, it.as_bytes()].concat()))
            };
            levels.push(tables.iter().flat_map(below).collect());
        }
        levels
    }

    /// Its table, and its parent's place in [`PARENTS`].
    #[inline]
    fn place_of(&self, leaf: u64) -> (u64, usize) {
        let (parent, kinds) = (leaf % self.parents, PARENTS.len() as u64);
        (parent / kinds, (parent % kinds) as usize)
    }

    #[inline]
    fn table(&self, table: u64, path: &mut Vec<u8>) {
        path.clear();
        path.extend_from_slice(self.top.as_bytes());
        path.push(b'/');
        push_hex::<2>(table % GROUPS, path);
        path.extend_from_slice(b"/events_");
        push_hex::<6>(table, path);
    }
}

#[inline]
pub fn push_hex<const DIGITS: usize>(number: u64, out: &mut Vec<u8>) {
    let digit = |at: usize| b"0123456789abcdef"[(number >> (4 * (DIGITS - 1 - at))) as usize % 16];
    out.extend_from_slice(&std::array::from_fn::<u8, DIGITS, _>(digit));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::path;

    #[test]
    fn every_node_is_made_once_and_after_its_parent() {
        let shape = Shape::new("/r", 2001);
        let mut made = BTreeSet::from([b"/r".to_vec()]);
        let leaves = Vec::from_iter((0..shape.leaves()).map(|leaf| {
            let mut path = Vec::new();
            shape.leaf(leaf, &mut path);
            assert!((6..=8).contains(&path::names(&path).unwrap().count()));
            path
        }));
        for level in shape.levels().into_iter().chain([leaves]) {
            assert!(
                level
                    .iter()
                    .all(|it| made.contains(path::split(it).unwrap().0))
            );
            assert!(level.into_iter().all(|it| made.insert(it)));
        }
    }
}
