//! Watches. They belong to a connection and die with it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use crate::id::ConnId;
use crate::index::Index;
use crate::pages::Slab;
use crate::path;
use crate::wire::codes::EventKind;

/// A set of the ways in which one connection watches one path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Modes(u8);

impl Modes {
    pub const DATA: Modes = Modes(1);
    pub const CHILD: Modes = Modes(2);
    pub const PERSISTENT: Modes = Modes(4);
    pub const RECURSIVE: Modes = Modes(8);
    const ONE_SHOT: Modes = Modes(1 | 2);
    const ANY: Modes = Modes(15);

    /// The watcher type of checkWatches and removeWatches.
    pub fn of_watcher_type(kind: i32) -> Option<Modes> {
        let all = [
            Modes::CHILD,
            Modes::DATA,
            Modes::ANY,
            Modes::PERSISTENT,
            Modes::RECURSIVE,
        ];
        all.get(usize::try_from(kind).ok()?.checked_sub(1)?)
            .copied()
    }

    pub fn are_one_shot(self) -> bool {
        self.0 & !Modes::ONE_SHOT.0 == 0
    }

    pub fn fired_by(kind: EventKind) -> Modes {
        match kind {
            EventKind::Created | EventKind::DataChanged => Modes(Modes::ANY.0 & !Modes::CHILD.0),
            EventKind::Deleted => Modes::ANY,
            EventKind::ChildrenChanged => Modes(Modes::CHILD.0 | Modes::PERSISTENT.0),
        }
    }

    pub fn meets(self, other: Modes) -> bool {
        self.0 & other.0 != 0
    }

    /// ZooKeeper counts an entry in each of its two tables, data and child.
    fn count(self) -> usize {
        let meets = |kind| usize::from(self.meets(Modes::fired_by(kind)));
        meets(EventKind::DataChanged) + meets(EventKind::ChildrenChanged)
    }
}

#[derive(Default)]
pub struct Watches {
    paths: Slab<Watched>,
    index: Index,
    by_connection: BTreeSet<(ConnId, u32)>,
    /// How many recursive watches there are on paths of each length. A change looks up only
    /// ancestors of those lengths, so a deep path does not hash every one of its prefixes.
    recursive_lengths: BTreeMap<usize, usize>,
    count: usize,
}

#[derive(Clone)]
struct Watched {
    path: Box<[u8]>,
    watchers: BTreeMap<ConnId, Modes>,
}

/// Where a listing of watches has come to.
#[derive(Clone, Copy)]
pub struct Place((ConnId, u32));

impl Place {
    pub const START: Place = Place((ConnId(0), 0));

    pub fn conn(self) -> ConnId {
        self.0.0
    }
}

impl Watches {
    pub fn count(&self) -> usize {
        self.count
    }

    /// Each connection's watched paths. As in ZooKeeper's listings, a child watch shows none.
    pub fn after(&self, last: Place) -> impl Iterator<Item = (Place, Option<&[u8]>)> {
        self.by_connection
            .range((Excluded(last.0), Unbounded))
            .map(|&(conn, slot)| {
                let Watched { path, watchers } = &self.paths[slot];
                let is_data = watchers[&conn].meets(Modes::fired_by(EventKind::DataChanged));
                (Place((conn, slot)), is_data.then_some(&**path))
            })
    }

    pub fn of(&self, conn: ConnId) -> impl Iterator<Item = (&[u8], Modes)> {
        let slots = self.by_connection.range((conn, 0)..=(conn, u32::MAX));
        slots.map(move |&(_, slot)| (&*self.paths[slot].path, self.paths[slot].watchers[&conn]))
    }

    pub fn add(&mut self, conn: ConnId, path: &[u8], modes: Modes) {
        let slot = self.find(path).unwrap_or_else(|| {
            let slot = self.paths.insert(Watched {
                path: path.into(),
                watchers: BTreeMap::new(),
            });
            self.index.insert(self.index.tag(path), slot);
            slot
        });
        self.change(slot, conn, |old| Modes(old.0 | modes.0));
    }

    pub fn contains(&self, conn: ConnId, path: &[u8], modes: Modes) -> bool {
        let held = self
            .find(path)
            .and_then(|slot| self.paths[slot].watchers.get(&conn));
        held.is_some_and(|held| held.meets(modes))
    }

    pub fn remove(&mut self, conn: ConnId, path: &[u8], modes: Modes) {
        if let Some(slot) = self.find(path) {
            self.change(slot, conn, |old| Modes(old.0 & !modes.0));
        }
    }

    /// Removes a connection's watches while `budget` lasts, and says whether that was all of them.
    pub fn forget(&mut self, conn: ConnId, budget: &mut usize) -> bool {
        while let Some(&(_, slot)) = self
            .by_connection
            .range((conn, 0)..=(conn, u32::MAX))
            .next()
        {
            let Some(left) = budget.checked_sub(1) else {
                return false;
            };
            *budget = left;
            self.change(slot, conn, |_| Modes::default());
        }
        true
    }

    /// The connections to tell of a change, each once. One-shot watches are used up.
    #[inline]
    pub fn trigger(&mut self, path: &[u8], kind: EventKind) -> Vec<ConnId> {
        if self.count == 0 {
            Vec::new()
        } else {
            self.trigger_some(path, kind)
        }
    }

    fn trigger_some(&mut self, path: &[u8], kind: EventKind) -> Vec<ConnId> {
        let fired = Modes::fired_by(kind);
        let mut told = Vec::new();
        if let Some(slot) = self.find(path) {
            told.extend(self.watchers(slot, fired));
            for &conn in &told {
                self.change(slot, conn, |old| {
                    Modes(old.0 & !(fired.0 & Modes::ONE_SHOT.0))
                });
            }
        }
        if fired.meets(Modes::RECURSIVE) {
            let lengths = self
                .recursive_lengths
                .range(..path.len())
                .map(|(&len, _)| len);
            let ancestors =
                lengths.filter(|&len| len == path::ROOT.len() || (len > 0 && path[len] == b'/'));
            for slot in ancestors.filter_map(|len| self.find(&path[..len])) {
                told.extend(self.watchers(slot, Modes::RECURSIVE));
            }
            told.sort_unstable();
            told.dedup();
        }
        told
    }

    fn find(&self, path: &[u8]) -> Option<u32> {
        self.index
            .find(self.index.tag(path), |slot| *self.paths[slot].path == *path)
    }

    fn watchers(&self, slot: u32, modes: Modes) -> impl Iterator<Item = ConnId> {
        let all = self.paths[slot].watchers.iter();
        all.filter(move |(_, held)| held.meets(modes))
            .map(|(&conn, _)| conn)
    }

    /// The one place where watches come and go.
    fn change(&mut self, slot: u32, conn: ConnId, change: impl FnOnce(Modes) -> Modes) {
        let watched = &mut self.paths[slot];
        let old = watched.watchers.get(&conn).copied().unwrap_or_default();
        let new = change(old);
        if new == old {
            return;
        }
        self.count = self.count + new.count() - old.count();
        if old.meets(Modes::RECURSIVE) != new.meets(Modes::RECURSIVE) {
            let users = self
                .recursive_lengths
                .entry(watched.path.len())
                .or_default();
            *users = if new.meets(Modes::RECURSIVE) {
                *users + 1
            } else {
                *users - 1
            };
            if *users == 0 {
                self.recursive_lengths.remove(&watched.path.len());
            }
        }
        if new != Modes::default() {
            watched.watchers.insert(conn, new);
            self.by_connection.insert((conn, slot));
            return;
        }
        watched.watchers.remove(&conn);
        self.by_connection.remove(&(conn, slot));
        if watched.watchers.is_empty() {
            let unwatched = self.paths.remove(slot);
            self.index.remove(self.index.tag(&*unwatched.path), slot);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: ConnId = ConnId(1);
    const B: ConnId = ConnId(2);

    #[test]
    fn a_connection_hears_once_however_many_watches_match() {
        let mut watches = Watches::default();
        watches.add(A, b"/", Modes::RECURSIVE);
        watches.add(A, b"/a", Modes::RECURSIVE);
        watches.add(A, b"/a/b", Modes::DATA);
        watches.add(B, b"/a/b", Modes::DATA);
        watches.add(B, b"/a/b", Modes::CHILD);
        assert_eq!(watches.trigger(b"/a/b", EventKind::Deleted), [A, B]);
        assert_eq!(watches.trigger(b"/a/b", EventKind::Created), [A]);
        assert_eq!(watches.trigger(b"/a", EventKind::ChildrenChanged), []);
        assert_eq!(watches.count(), 2);
    }

    #[test]
    fn a_prefix_is_not_an_ancestor() {
        let mut watches = Watches::default();
        watches.add(A, b"/a", Modes::RECURSIVE);
        assert_eq!(watches.trigger(b"/ab/c", EventKind::Created), []);
        assert_eq!(watches.trigger(b"/a/bc", EventKind::Created), [A]);
    }

    #[test]
    fn forgetting_leaves_nothing_behind() {
        let mut watches = Watches::default();
        for (path, modes) in [
            ("/a", Modes::RECURSIVE),
            ("/b", Modes::PERSISTENT),
            ("/c", Modes::DATA),
        ] {
            watches.add(A, path.as_bytes(), modes);
        }
        assert!(!watches.forget(A, &mut 2));
        assert!(watches.forget(A, &mut 2));
        assert_eq!(
            (
                watches.count(),
                watches.paths.len(),
                watches.recursive_lengths.len()
            ),
            (0, 0, 0)
        );
    }
}
