//! Which history a store holds. Epochs and zxids compare only within one history.
//!
//! A history forks where it goes on without its quorum: after a restore, on a lone server, under
//! another server list, or by an oracle's grant. A fork has a new id, and records how much it shares
//! with each ancestor.

use crate::id::{Epoch, HistoryId, Zxid};
use crate::wire::jute::{DecodeError, Decoded, Reader, Writer};

/// Beyond this the middle ones are forgotten, which can only make two histories seem less related.
const ANCESTORS_MAX: usize = 64;
/// Stored in the top bit of an ancestor's last txn, which no zxid uses.
const ENDED: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Ancestor {
    id: HistoryId,
    /// The last txn that this history has of it.
    through: Zxid,
    /// The epoch in which one of its two voters left it by an oracle's grant.
    ended_in: Option<Epoch>,
}

/// How far one of two voters had come when it went on alone. Nothing later can have been committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    pub epoch: Epoch,
    pub last: Zxid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lineage {
    /// Absent in a history from ZooKeeper or format 1, until its leader names it.
    id: Option<HistoryId>,
    /// Oldest first.
    ancestors: Vec<Ancestor>,
    /// How far a server that knows no id may hold this history.
    unnamed_through: Zxid,
}

impl Default for Lineage {
    fn default() -> Lineage {
        Lineage {
            id: None,
            ancestors: Vec::new(),
            unnamed_through: Lineage::ALL,
        }
    }
}

impl Lineage {
    /// What a history shares with itself.
    pub const ALL: Zxid = Zxid(u64::MAX);

    pub fn id(&self) -> Option<HistoryId> {
        self.id
    }

    /// Whether a server that knows no id may hold all of this history.
    pub fn is_open(&self) -> bool {
        self.unnamed_through == Lineage::ALL
    }

    pub fn opened(&self) -> Lineage {
        Lineage {
            unnamed_through: Lineage::ALL,
            ..self.clone()
        }
    }

    /// Whether no server without an id is taken to hold any of it.
    pub fn is_closed(&self) -> bool {
        self.unnamed_through == Zxid::ZERO
    }

    pub fn closed(&self) -> Lineage {
        Lineage {
            unnamed_through: Zxid::ZERO,
            ..self.clone()
        }
    }

    /// A history that is this one through txn `at`, and its own after that.
    pub fn forked(&self, id: HistoryId, at: Zxid) -> Lineage {
        self.left_at(at, None, id)
    }

    /// The same, for one of two voters that goes on alone, with every txn that it has acknowledged.
    pub fn continued_alone(&self, id: HistoryId, end: End) -> Lineage {
        let next = self.left_at(end.last, Some(end.epoch), id);
        // The other voter may be ZooKeeper, which must be able to come back.
        if self.is_open() { next.opened() } else { next }
    }

    /// Where this history went on alone from `other`, if it did.
    pub fn end_of(&self, other: &Lineage) -> Option<End> {
        let ancestor = self.ancestors.iter().find(|it| Some(it.id) == other.id)?;
        Some(End {
            epoch: ancestor.ended_in?,
            last: ancestor.through,
        })
    }

    fn left_at(&self, at: Zxid, ended_in: Option<Epoch>, id: HistoryId) -> Lineage {
        let parent = self.id.map(|id| Ancestor {
            id,
            through: at,
            ended_in,
        });
        let cut = |&it: &Ancestor| Ancestor {
            through: it.through.min(at),
            ended_in: it.ended_in.filter(|_| it.through <= at),
            ..it
        };
        let mut ancestors = Vec::from_iter(self.ancestors.iter().map(cut).chain(parent));
        // A parent with no txn of its own says nothing that its own parent does not.
        if ended_in.is_none()
            && matches!(ancestors[..], [.., before, last] if before.through == last.through)
        {
            ancestors.pop();
        }
        if ancestors.len() > ANCESTORS_MAX {
            ancestors.remove(ANCESTORS_MAX / 2);
        }
        Lineage {
            id: Some(id),
            ancestors,
            unnamed_through: self.unnamed_through.min(at),
        }
    }

    /// The last txn that the two histories can have in common: zero if they are unrelated.
    pub fn shared_with(&self, other: &Lineage) -> Zxid {
        if self.id.is_none() || other.id.is_none() {
            return self.unnamed_through.min(other.unnamed_through);
        }
        let common = self.ids().filter_map(|(id, ours)| {
            let (_, theirs) = other.ids().find(|(other, _)| *other == id)?;
            Some(ours.min(theirs))
        });
        common.max().unwrap_or(Zxid::ZERO)
    }

    fn ids(&self) -> impl Iterator<Item = (HistoryId, Zxid)> {
        let own = self.id.map(|id| (id, Lineage::ALL));
        self.ancestors
            .iter()
            .map(|it| (it.id, it.through))
            .chain(own)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.u64(self.id.map_or(0, |id| id.0.get()));
        out.u64(self.unnamed_through.0).count(self.ancestors.len());
        for it in &self.ancestors {
            out.u64(it.id.0.get());
            match it.ended_in {
                Some(epoch) => out.u64(it.through.0 | ENDED).u32(epoch.0),
                None => out.u64(it.through.0),
            };
        }
    }

    pub fn decode(input: &mut Reader<'_>) -> Decoded<Lineage> {
        let id = |input: &mut Reader<'_>| Ok(input.u64()?.try_into().ok().map(HistoryId));
        let (own, unnamed_through, count) = (id(input)?, Zxid(input.u64()?), input.count()?);
        if count > ANCESTORS_MAX {
            return Err(DecodeError::Invalid("number of ancestors"));
        }
        let ancestors = (0..count).map(|_| {
            let id = id(input)?.ok_or(DecodeError::Invalid("history id"))?;
            let stored = input.u64()?;
            Ok(Ancestor {
                id,
                through: Zxid(stored & !ENDED),
                ended_in: (stored & ENDED != 0)
                    .then(|| input.u32().map(Epoch))
                    .transpose()?,
            })
        });
        Ok(Lineage {
            id: own,
            ancestors: ancestors.collect::<Decoded<_>>()?,
            unnamed_through,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fork(parent: &Lineage, id: u64, at: u64) -> Lineage {
        parent.forked(HistoryId(id.try_into().unwrap()), Zxid(at))
    }

    #[test]
    fn forks_share_what_came_before_the_earliest_parting() {
        let root = fork(&Lineage::default(), 1, 0);
        let (early, late) = (fork(&root, 2, 10), fork(&root, 3, 20));
        assert_eq!(root.shared_with(&root), Lineage::ALL);
        assert_eq!(late.shared_with(&root), Zxid(20));
        assert_eq!(fork(&late, 4, 30).shared_with(&early), Zxid(10));
        assert_eq!(fork(&late, 4, 5).shared_with(&root), Zxid(5));
        assert_eq!(root.shared_with(&Lineage::default()), Zxid::ZERO);
    }

    #[test]
    fn a_voter_that_goes_on_alone_ends_its_parent_until_a_restore_goes_back_behind_that() {
        let root = fork(&Lineage::default(), 1, 0);
        let end = End {
            epoch: Epoch(1),
            last: Zxid(10),
        };
        let alone = root.continued_alone(HistoryId(2.try_into().unwrap()), end);
        let mut bytes = Vec::new();
        alone.encode(&mut bytes);
        assert_eq!(
            Lineage::decode(&mut Reader::new(&bytes)).as_ref(),
            Ok(&alone)
        );
        assert_eq!(alone.end_of(&root), Some(end));
        assert_eq!(fork(&alone, 3, 15).end_of(&root), Some(end));
        assert_eq!(fork(&alone, 3, 5).end_of(&root), None);
        assert_eq!(fork(&root, 3, 10).end_of(&root), None);
    }

    #[test]
    fn two_histories_that_were_both_unnamed_are_not_related_by_that() {
        let [one, other] = [1, 2].map(|id| fork(&Lineage::default(), id, 10).opened());
        assert_eq!(one.shared_with(&Lineage::default()), Lineage::ALL);
        assert_eq!(one.shared_with(&other), Zxid::ZERO);
    }

    #[test]
    fn a_lone_server_still_knows_its_ensemble_after_any_number_of_starts() {
        let root = fork(&Lineage::default(), 1, 0);
        let last = (2..500).fold(root.clone(), |parent, id| fork(&parent, id, id));
        assert_eq!(last.shared_with(&root), Zxid(2));
        let mut bytes = Vec::new();
        last.encode(&mut bytes);
        assert_eq!(Lineage::decode(&mut Reader::new(&bytes)), Ok(last));
    }
}
