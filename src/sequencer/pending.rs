//! The tree as it will be once every txn in flight has applied. Writes are checked against this.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::id::{SessionId, Zxid};
use crate::path;
use crate::tree::{Foreseen, Meta, NodeId, Tree};
use crate::wire::records::AclList;

/// What prepare needs to know of a node.
#[derive(Clone)]
pub struct Shadow {
    pub meta: Meta,
    /// `None` is the open ACL.
    pub acl: Option<Arc<[u8]>>,
    pub data_len: usize,
    /// Where the tree has it, if that is known.
    pub id: Option<NodeId>,
}

impl Shadow {
    pub fn acl(&self) -> AclList<'_> {
        self.acl.as_deref().map_or(AclList::OPEN, AclList)
    }
}

/// Invariant: zxids in `changes` never fall, and every number in `newest` names one of them.
pub struct Pending {
    /// Whom this role's txns have named.
    pub authors: super::authors::Authors,
    /// Oldest first, so that they come and go in the order of memory. They are numbered from `first`.
    changes: VecDeque<Changed>,
    first: usize,
    /// The number of each path's newest change.
    newest: HashTable<usize>,
    hasher: foldhash::quality::RandomState,
    ephemerals: VecDeque<(Zxid, SessionId, Box<[u8]>)>,
    digest: u64,
}

struct Changed {
    hash: u64,
    path: Box<[u8]>,
    zxid: Zxid,
    /// `None` once deleted.
    node: Option<Shadow>,
    /// The number of the change that this one hides.
    previous: Option<usize>,
}

impl Pending {
    pub fn new(tree: &Tree) -> Pending {
        Pending {
            authors: Default::default(),
            changes: VecDeque::new(),
            first: 0,
            newest: HashTable::new(),
            hasher: Default::default(),
            ephemerals: VecDeque::new(),
            digest: tree.digest(),
        }
    }

    pub fn digest(&self) -> u64 {
        self.digest
    }

    #[inline]
    pub fn get(&self, tree: &Tree, path: &[u8]) -> Option<Shadow> {
        let change = |number: &usize| &self.changes[number - self.first];
        let hash = self.hasher.hash_one(path);
        if let Some(number) = self.newest.find(hash, |it| change(it).is_of(hash, path)) {
            return change(number).node.clone();
        }
        let id = tree.find(path)?;
        let node = &tree[id];
        Some(Shadow {
            meta: node.meta,
            acl: tree.shared_acl(node).cloned(),
            data_len: node.data_len(),
            id: Some(id),
        })
    }

    /// Records that txn `zxid` turns the node at `path` from `old` into `new`.
    #[inline]
    pub fn put(&mut self, zxid: Zxid, path: &[u8], old: Option<Meta>, new: Option<Shadow>) {
        debug_assert!(self.changes.back().is_none_or(|last| last.zxid <= zxid));
        let meta = new.as_ref().map(|node| node.meta);
        let digest = |meta: Option<Meta>| meta.map_or(0, |meta| meta.digest());
        self.digest = self
            .digest
            .wrapping_sub(digest(old))
            .wrapping_add(digest(meta));
        if let (None, Some(owner)) = (old, meta.and_then(|meta| meta.stored.session())) {
            self.ephemerals.push_back((zxid, owner, path.into()));
        }
        let (hash, next) = (self.hasher.hash_one(path), self.first + self.changes.len());
        let change = |number: &usize| &self.changes[number - self.first];
        let previous = match self.newest.entry(
            hash,
            |it| change(it).is_of(hash, path),
            |it| change(it).hash,
        ) {
            Entry::Occupied(entry) => Some(std::mem::replace(entry.into_mut(), next)),
            Entry::Vacant(entry) => {
                entry.insert(next);
                None
            }
        };
        self.changes.push_back(Changed {
            hash,
            path: path.into(),
            zxid,
            node: new,
            previous,
        });
    }

    /// How many changes are in flight.
    pub fn len(&self) -> usize {
        self.changes.len()
    }

    /// For each parent at or below `top`, the children that it will have and that `tree` lacks.
    pub fn new_below(&self, tree: &Tree, top: &[u8]) -> BTreeMap<&[u8], BTreeSet<&[u8]>> {
        let mut children = BTreeMap::<_, BTreeSet<_>>::new();
        for Changed { path, .. } in &self.changes {
            if let Some([b'/', ..]) = path.strip_prefix(top)
                && let Some((parent, _)) = path::split(path)
                && tree.find(path).is_none()
                && self.get(tree, path).is_some()
            {
                children.entry(parent).or_default().insert(&**path);
            }
        }
        children
    }

    /// Paths at which txns in flight create an ephemeral of `session`.
    pub fn ephemerals(&self, session: SessionId) -> impl Iterator<Item = &[u8]> {
        self.ephemerals
            .iter()
            .filter(move |(_, owner, _)| *owner == session)
            .map(|(_, _, path)| &**path)
    }

    /// Takes back the txn being prepared. `digest` is the one from before it.
    pub fn roll_back(&mut self, zxid: Zxid, digest: u64) {
        self.digest = digest;
        while let Some(change) = self.changes.pop_back_if(|change| change.zxid == zxid) {
            let number = self.first + self.changes.len();
            let entry = self.newest.find_entry(change.hash, |&it| it == number);
            let entry = entry.expect("nothing hides the last txn's changes");
            match change.previous {
                Some(previous) => *entry.into_mut() = previous,
                None => drop(entry.remove()),
            }
        }
        while self
            .ephemerals
            .pop_back_if(|created| created.0 == zxid)
            .is_some()
        {}
    }

    /// Forgets txn `zxid`, which is about to apply. It leaves in `foreseen` what that txn makes of each
    /// node, in the order of its changes.
    #[inline]
    pub fn retire(&mut self, zxid: Zxid, foreseen: &mut Vec<Foreseen>) {
        foreseen.clear();
        let mut is_sure = true;
        while let Some(change) = self.changes.pop_front_if(|change| change.zxid == zxid) {
            if let Ok(entry) = self.newest.find_entry(change.hash, |&it| it == self.first) {
                entry.remove();
            }
            self.first += 1;
            // The server changes nodes under /zookeeper with no txn, so prepare cannot foresee those.
            is_sure &= !change.path.starts_with(path::ZOOKEEPER);
            foreseen.extend(
                change
                    .node
                    .map(|Shadow { id, meta, .. }| Foreseen { id, meta }),
            );
        }
        if !is_sure {
            foreseen.clear();
        }
        while self
            .ephemerals
            .pop_front_if(|created| created.0 == zxid)
            .is_some()
        {}
        assert!(
            self.changes.front().is_none_or(|next| next.zxid > zxid),
            "txns apply in the order in which they were prepared"
        );
    }
}

impl Changed {
    #[inline]
    fn is_of(&self, hash: u64, path: &[u8]) -> bool {
        self.hash == hash && *self.path == *path
    }
}
