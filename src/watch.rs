//! Watches. They belong to a connection and die with it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use foldhash::HashMap;

use crate::id::ConnId;
use crate::index::Index;
use crate::pages::Slab;
use crate::path;
use crate::wire::codes::EventKind;

/// A set of the ways in which one connection watches one path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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

/// What one watch takes beyond its path, in the maps here.
const WATCH_BYTES: usize = 256;

#[derive(Default)]
pub struct Watches {
    paths: Slab<Watched>,
    index: Index,
    by_connection: BTreeSet<(ConnId, u32)>,
    /// How many recursive watches there are on paths of each length. A change looks up only
    /// ancestors of those lengths, so a deep path does not hash every one of its prefixes.
    recursive_lengths: BTreeMap<usize, usize>,
    count: usize,
    /// Rises whenever the members of any [`Group`] change.
    generation: u64,
    /// About how much memory each open connection's watches take. `bytes` is the sum.
    bytes_of: HashMap<ConnId, usize>,
    bytes: usize,
}

/// The two kinds are apart, so that an event need not look at each lasting watch.
#[derive(Clone)]
struct Watched {
    path: Box<[u8]>,
    one_shot: BTreeMap<ConnId, Modes>,
    lasting: BTreeMap<ConnId, Modes>,
}

impl Watched {
    fn modes_of(&self, conn: ConnId) -> Modes {
        let held = |all: &BTreeMap<_, Modes>| all.get(&conn).map_or(0, |modes| modes.0);
        Modes(held(&self.one_shot) | held(&self.lasting))
    }
}

/// Who is to hear of a change. A connection may be in several of these, and hears once.
#[derive(Default)]
pub struct Audience {
    pub one_shot: Vec<ConnId>,
    pub groups: Vec<Group>,
}

/// The connections with a lasting watch of some modes on one path. It holds for one generation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Group(u32, Modes);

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
                let watched = &self.paths[slot];
                let is_data =
                    (watched.modes_of(conn)).meets(Modes::fired_by(EventKind::DataChanged));
                (Place((conn, slot)), is_data.then_some(&*watched.path))
            })
    }

    pub fn of(&self, conn: ConnId) -> impl Iterator<Item = (&[u8], Modes)> {
        let slots = self.by_connection.range((conn, 0)..=(conn, u32::MAX));
        slots.map(move |&(_, slot)| (&*self.paths[slot].path, self.paths[slot].modes_of(conn)))
    }

    pub fn add(&mut self, conn: ConnId, path: &[u8], modes: Modes) {
        let slot = self.find(path).unwrap_or_else(|| {
            let slot = self.paths.insert(Watched {
                path: path.into(),
                one_shot: BTreeMap::new(),
                lasting: BTreeMap::new(),
            });
            self.index.insert(self.index.tag(path), slot);
            slot
        });
        self.change(slot, conn, |old| Modes(old.0 | modes.0));
    }

    pub fn contains(&self, conn: ConnId, path: &[u8], modes: Modes) -> bool {
        (self.find(path)).is_some_and(|slot| self.paths[slot].modes_of(conn).meets(modes))
    }

    pub fn remove(&mut self, conn: ConnId, path: &[u8], modes: Modes) {
        if let Some(slot) = self.find(path) {
            self.change(slot, conn, |old| Modes(old.0 & !modes.0));
        }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The connection whose watches take the most, and how much.
    pub fn largest_holder(&self) -> Option<(ConnId, usize)> {
        let all = self.bytes_of.iter().map(|(&conn, &bytes)| (conn, bytes));
        all.max_by_key(|&(conn, bytes)| (bytes, conn))
    }

    /// The connection has gone, so its watches no longer count. [`Watches::forget`] removes them.
    pub fn write_off(&mut self, conn: ConnId) {
        self.bytes -= self.bytes_of.remove(&conn).unwrap_or(0);
    }

    /// Removes a connection's watches while `budget` lasts, and says whether that was all of them.
    pub fn forget(&mut self, conn: ConnId, budget: &mut usize) -> bool {
        self.write_off(conn);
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

    /// Adds to `audience` those who are to hear of a change. One-shot watches are used up.
    pub fn trigger(&mut self, path: &[u8], kind: EventKind, audience: &mut Audience) {
        let fired = Modes::fired_by(kind);
        if let Some(slot) = self.find(path) {
            let watched = &self.paths[slot];
            if !watched.lasting.is_empty() {
                (audience.groups).push(Group(slot, Modes(fired.0 & !Modes::ONE_SHOT.0)));
            }
            let start = audience.one_shot.len();
            audience.one_shot.extend(watchers(&watched.one_shot, fired));
            for &conn in &audience.one_shot[start..] {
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
            let slots = ancestors.filter_map(|len| self.find(&path[..len]));
            let slots = slots.filter(|&slot| !self.paths[slot].lasting.is_empty());
            (audience.groups).extend(slots.map(|slot| Group(slot, Modes::RECURSIVE)));
        }
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn members(&self, Group(slot, modes): Group) -> impl Iterator<Item = ConnId> {
        watchers(&self.paths[slot].lasting, modes)
    }

    fn find(&self, path: &[u8]) -> Option<u32> {
        self.index
            .find(self.index.tag(path), |slot| *self.paths[slot].path == *path)
    }

    /// The one place where watches come and go.
    fn change(&mut self, slot: u32, conn: ConnId, change: impl FnOnce(Modes) -> Modes) {
        let watched = &mut self.paths[slot];
        let old = watched.modes_of(conn);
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
        self.generation += u64::from(!Modes(old.0 ^ new.0).are_one_shot());
        for (all, kind) in [
            (&mut watched.one_shot, Modes::ONE_SHOT.0),
            (&mut watched.lasting, !Modes::ONE_SHOT.0),
        ] {
            match new.0 & kind {
                0 => all.remove(&conn),
                modes => all.insert(conn, Modes(modes)),
            };
        }
        let bytes = WATCH_BYTES + watched.path.len();
        if old == Modes::default() {
            self.by_connection.insert((conn, slot));
            *self.bytes_of.entry(conn).or_default() += bytes;
            self.bytes += bytes;
        } else if new == Modes::default() {
            self.by_connection.remove(&(conn, slot));
            if let Some(own) = self.bytes_of.get_mut(&conn) {
                *own -= bytes;
                self.bytes -= bytes;
            }
            if watched.one_shot.is_empty() && watched.lasting.is_empty() {
                let unwatched = self.paths.remove(slot);
                self.index.remove(self.index.tag(&*unwatched.path), slot);
            }
        }
    }
}

fn watchers(all: &BTreeMap<ConnId, Modes>, modes: Modes) -> impl Iterator<Item = ConnId> {
    let held = all.iter().filter(move |(_, held)| held.meets(modes));
    held.map(|(&conn, _)| conn)
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: ConnId = ConnId(1);
    const B: ConnId = ConnId(2);

    fn told(watches: &mut Watches, path: &[u8], kind: EventKind) -> Vec<ConnId> {
        let mut audience = Audience::default();
        watches.trigger(path, kind, &mut audience);
        let lasting = audience.groups.iter().flat_map(|&it| watches.members(it));
        Vec::from_iter(BTreeSet::from_iter(lasting.chain(audience.one_shot)))
    }

    #[test]
    fn only_one_shot_watches_are_used_up() {
        let mut watches = Watches::default();
        watches.add(A, b"/", Modes::RECURSIVE);
        watches.add(A, b"/a", Modes::RECURSIVE);
        watches.add(A, b"/a/b", Modes::DATA);
        watches.add(B, b"/a/b", Modes::DATA);
        watches.add(B, b"/a/b", Modes::CHILD);
        assert_eq!(told(&mut watches, b"/a/b", EventKind::Deleted), [A, B]);
        assert_eq!(told(&mut watches, b"/a/b", EventKind::Created), [A]);
        assert_eq!(told(&mut watches, b"/a", EventKind::ChildrenChanged), []);
        assert_eq!(watches.count(), 2);
    }

    #[test]
    fn a_prefix_is_not_an_ancestor() {
        let mut watches = Watches::default();
        watches.add(A, b"/a", Modes::RECURSIVE);
        assert_eq!(told(&mut watches, b"/ab/c", EventKind::Created), []);
        assert_eq!(told(&mut watches, b"/a/bc", EventKind::Created), [A]);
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
                watches.recursive_lengths.len(),
                watches.bytes()
            ),
            (0, 0, 0, 0)
        );
    }
}
