//! Which txns say who asked for them: a session's first write, the first after its identities change,
//! and one a minute. `ringkeeper history` takes the others' authors from those.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use crate::acl::{Identities, NAME_BYTES_MAX, NAMES_MAX};
use crate::id::SessionId;
use crate::txn::{AUTHOR_MAGIC, Txn};
use crate::wire::jute::{Reader, Writer};
use crate::wire::quorum;

const REPEAT_MS: i64 = 60_000;
/// Sessions that share a place are only named more often.
const PLACES: usize = 4096;

#[derive(Clone, Copy, Default)]
pub struct Note {
    place: usize,
    /// Of the session and its identities.
    hash: u64,
    time: i64,
}

#[derive(Default)]
pub struct Authors(Vec<Note>);

impl Authors {
    #[inline]
    pub fn due(&self, session: SessionId, who: &Identities, time: i64) -> Option<Note> {
        let hash = FixedState::default().hash_one((session.0, who.distinction()));
        let place = (session.0 ^ session.0 >> 48) as usize % PLACES;
        let is_recent =
            |it: &Note| it.hash == hash && (it.time..it.time + REPEAT_MS).contains(&time);
        (!self.0.get(place).is_some_and(is_recent)).then_some(Note { place, hash, time })
    }

    pub fn keep(&mut self, note: Note) {
        self.0.resize(PLACES, Note::default());
        self.0[note.place] = note;
    }
}

/// Extends the txn whose length is at `start`, and returns whether it could. ZooKeeper reads nothing
/// after a digest, and would take these bytes for one in a txn that has none.
#[cold]
pub fn append(out: &mut Vec<u8>, start: usize, who: &Identities, txn_bytes_max: usize) -> bool {
    let mut users = Vec::new();
    who.encode_users(&mut users);
    let users = Vec::from_iter(Reader::new(&users).items(quorum::identity).take(NAMES_MAX));
    let mut author = Vec::from(AUTHOR_MAGIC);
    author.count(users.len());
    for (scheme, id) in users {
        author
            .bytes(scheme)
            .bytes(&id[..id.len().min(NAME_BYTES_MAX)]);
    }
    let txn = &out[start + size_of::<u32>()..];
    let len = txn.len() + author.len();
    let fits = len <= txn_bytes_max && Txn::decode(txn).is_ok_and(|it| it.digest.is_some());
    if fits {
        out.raw(&author)[start..][..size_of::<u32>()].copy_from_slice(&(len as u32).to_be_bytes());
    }
    fits
}
