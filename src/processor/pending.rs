//! The tree as it will be once every txn in flight has applied. Writes are checked against this.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::id::{SessionId, Zxid};
use crate::tree::{Meta, Tree};
use crate::wire::records::AclList;

/// What prepare needs to know of a node.
#[derive(Clone)]
pub struct Shadow {
    pub meta: Meta,
    /// `None` is the open ACL.
    pub acl: Option<Arc<[u8]>>,
    pub data_len: usize,
}

impl Shadow {
    pub fn acl(&self) -> AclList<'_> {
        self.acl.as_deref().map_or(AclList::OPEN, AclList)
    }
}

pub struct Pending {
    changes: HashTable<Changed>,
    hasher: foldhash::quality::RandomState,
    /// Each change's zxid and hash, oldest first.
    order: VecDeque<(Zxid, u64)>,
    ephemerals: VecDeque<(Zxid, SessionId, Box<[u8]>)>,
    digest: u64,
    /// While a multi is being prepared, what it has replaced.
    undo: Option<Undo>,
}

struct Changed {
    hash: u64,
    path: Box<[u8]>,
    zxid: Zxid,
    /// `None` once deleted.
    node: Option<Shadow>,
}

struct Undo {
    digest: u64,
    replaced: Vec<Changed>,
}

impl Pending {
    pub fn new(tree: &Tree) -> Pending {
        Pending {
            changes: HashTable::new(),
            hasher: Default::default(),
            order: VecDeque::new(),
            ephemerals: VecDeque::new(),
            digest: tree.digest(),
            undo: None,
        }
    }

    pub fn digest(&self) -> u64 {
        self.digest
    }

    #[inline]
    pub fn get(&self, tree: &Tree, path: &[u8]) -> Option<Shadow> {
        if let Some(changed) = self
            .changes
            .find(self.hasher.hash_one(path), |other| *other.path == *path)
        {
            return changed.node.clone();
        }
        let node = &tree[tree.find(path)?];
        Some(Shadow {
            meta: node.meta,
            acl: tree.shared_acl(node).cloned(),
            data_len: node.data_len(),
        })
    }

    /// Records that txn `zxid` turns the node at `path` from `old` into `new`.
    #[inline]
    pub fn put(&mut self, zxid: Zxid, path: &[u8], old: Option<Meta>, new: Option<Shadow>) {
        let meta = new.as_ref().map(|node| node.meta);
        let digest = |meta: Option<Meta>| meta.map_or(0, |meta| meta.digest());
        self.digest = self
            .digest
            .wrapping_sub(digest(old))
            .wrapping_add(digest(meta));
        if let (None, Some(owner)) = (old, meta.and_then(|meta| meta.stored.owner.session())) {
            self.ephemerals.push_back((zxid, owner, path.into()));
        }
        let hash = self.hasher.hash_one(path);
        match self
            .changes
            .entry(hash, |other| *other.path == *path, |other| other.hash)
        {
            Entry::Vacant(entry) => drop(entry.insert(Changed {
                hash,
                path: path.into(),
                zxid,
                node: new,
            })),
            Entry::Occupied(entry) => {
                let changed = entry.into_mut();
                let node = std::mem::replace(&mut changed.node, new);
                match (std::mem::replace(&mut changed.zxid, zxid), &mut self.undo) {
                    (earlier, _) if earlier == zxid => return,
                    (zxid, Some(undo)) => undo.replaced.push(Changed {
                        hash,
                        path: path.into(),
                        zxid,
                        node,
                    }),
                    (_, None) => {}
                }
            }
        }
        self.order.push_back((zxid, hash));
    }

    /// Paths at which txns in flight create an ephemeral of `session`.
    pub fn ephemerals(&self, session: SessionId) -> impl Iterator<Item = &[u8]> {
        self.ephemerals
            .iter()
            .filter(move |(_, owner, _)| *owner == session)
            .map(|(_, _, path)| &**path)
    }

    /// Starts a txn that may have to be taken back.
    pub fn begin(&mut self) {
        self.undo = Some(Undo {
            digest: self.digest,
            replaced: Vec::new(),
        });
    }

    pub fn keep(&mut self) {
        self.undo = None;
    }

    pub fn roll_back(&mut self, zxid: Zxid) {
        let Undo { digest, replaced } = self.undo.take().expect("a txn was begun");
        self.digest = digest;
        while let Some(change) = self.order.pop_back_if(|change| change.0 == zxid) {
            self.remove(change);
        }
        while self
            .ephemerals
            .pop_back_if(|created| created.0 == zxid)
            .is_some()
        {}
        for changed in replaced {
            self.changes
                .insert_unique(changed.hash, changed, |other| other.hash);
        }
    }

    /// Forgets what the tree now shows itself.
    pub fn retire(&mut self, applied: Zxid) {
        while let Some(change) = self.order.pop_front_if(|change| change.0 <= applied) {
            self.remove(change);
        }
        while self
            .ephemerals
            .pop_front_if(|created| created.0 <= applied)
            .is_some()
        {}
    }

    /// Removes a change unless a later txn has replaced it.
    fn remove(&mut self, (zxid, hash): (Zxid, u64)) {
        if let Ok(entry) = self
            .changes
            .find_entry(hash, |other| (other.zxid, other.hash) == (zxid, hash))
        {
            entry.remove();
        }
    }
}
