//! What a member says of its history, and how two histories compare.

use crate::hard_state::{Doubt, Lineage, Mismatch};
use crate::id::{Epoch, ServerId, Zxid};
use crate::wire::election::{Notification, Standing};
use crate::wire::jute::{DecodeError, Decoded, Reader, Writer};

const MAGIC: &[u8] = b"RKCL";

/// It travels as trailing bytes of notifications and of the first packets on the quorum port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub id: ServerId,
    pub lineage: Lineage,
    /// The history is that of `lineage` only through this txn.
    pub reach: Zxid,
    pub accepted: Epoch,
    pub current: Epoch,
    pub last: Zxid,
    /// No later txn is a client's change to the tree.
    pub last_write: Zxid,
    pub doubt: Option<Doubt>,
    /// A quorum has found the tree of a leader before this epoch to be wrong.
    pub overruled_before: Epoch,
    /// It may vote in spite of its doubt, on the operator's word or in a first boot.
    pub is_trusted: bool,
    /// Its data is a standalone server's, which no ensemble has ever had.
    pub was_alone: bool,
    /// It last ran alone, or among servers that its list no longer has.
    pub has_moved: bool,
    /// Its history has two voters, and each commit needs both.
    pub is_paired: bool,
    /// A txn that it knows to be committed. A restart forgets it.
    pub served: Zxid,
    /// Made here from a vote, for a peer that sends no claim: ZooKeeper, or an earlier release.
    pub is_guess: bool,
}

/// Of our history to theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    /// They are one history, so epochs and zxids say which member has more of it.
    Same,
    /// They part after `shared`, which is zero if they are unrelated.
    Forked {
        shared: Zxid,
        ours: Surplus,
        theirs: Surplus,
    },
}

/// What one side of a fork has that the other lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Surplus {
    Nothing,
    /// Txns that change no data, such as sessions that began or ended.
    Sessions,
    Writes,
}

impl Relation {
    pub fn is_related(self) -> bool {
        !matches!(
            self,
            Relation::Forked {
                shared: Zxid::ZERO,
                ..
            }
        )
    }

    /// Whether taking their history would lose writes of ours.
    pub fn would_lose_writes(self) -> bool {
        matches!(
            self,
            Relation::Forked {
                ours: Surplus::Writes,
                ..
            }
        )
    }

    /// Whether theirs is another history, with writes that ours lacks.
    pub fn lacks_their_writes(self) -> bool {
        matches!(
            self,
            Relation::Forked {
                theirs: Surplus::Writes,
                ..
            }
        )
    }

    pub fn is_conflict(self) -> bool {
        self.would_lose_writes() && self.lacks_their_writes()
    }

    /// Whether theirs is another history, and has more.
    pub fn is_overtaken(self) -> bool {
        matches!(self, Relation::Forked { ours, theirs, .. } if theirs > ours)
    }
}

impl Claim {
    /// The longest history that a peer with this vote could have. `reach` is how much of our own
    /// history a peer that makes no claim can share.
    pub fn guess(id: ServerId, theirs: Notification, lineage: &Lineage, reach: Zxid) -> Claim {
        let epoch = u32::try_from(theirs.vote.epoch).ok().map(Epoch);
        let zxid = u64::try_from(theirs.vote.zxid).ok().map(Zxid);
        let (current, last) = match (epoch.zip(zxid), theirs.standing) {
            (None, _) => Default::default(),
            (Some(position), Standing::Looking) => position,
            // A member with a leader repeats the vote of its election, and may have logged more since.
            (Some((Epoch(0), last)), _) => (Epoch(0), last),
            (Some((epoch, _)), _) => (epoch, Zxid::new(epoch, u32::MAX)),
        };
        let was_alone = current == Epoch(0) && last > Zxid::ZERO;
        Claim {
            id,
            lineage: if was_alone {
                Lineage::default()
            } else {
                lineage.clone()
            },
            reach: if was_alone { Lineage::ALL } else { reach },
            accepted: current,
            current,
            last,
            last_write: last,
            doubt: match epoch.zip(zxid) {
                None => Some(Doubt::Damaged),
                Some(_) => ((current, last) == Default::default()).then_some(Doubt::Empty),
            },
            overruled_before: Epoch(0),
            is_trusted: false,
            was_alone,
            has_moved: false,
            is_paired: false,
            served: Zxid::ZERO,
            is_guess: true,
        }
    }

    /// Whether it has no txn and belongs to no history yet.
    pub fn is_blank(&self) -> bool {
        self.last == Zxid::ZERO && (self.lineage.id().is_none() || self.current == Epoch(0))
    }

    pub fn mismatch(&self) -> Option<Mismatch> {
        match self.doubt {
            Some(Doubt::Diverged(mismatch)) => Some(mismatch),
            _ => None,
        }
    }

    pub fn relation(&self, other: &Claim) -> Relation {
        let shared = self.shared_with(other);
        if shared == Lineage::ALL {
            return Relation::Same;
        }
        let common = shared.min(self.last).min(other.last);
        // What the one that was left behind has logged since, the other never acknowledged.
        let surplus = |one: &Claim, other: &Claim| match one.surplus_after(common) {
            _ if one.is_left_behind_by(other) => Surplus::Nothing,
            surplus if other.is_left_behind_by(one) => surplus.max(Surplus::Sessions),
            surplus => surplus,
        };
        Relation::Forked {
            shared,
            ours: surplus(self, other),
            theirs: surplus(other, self),
        }
    }

    /// Whether `other` loses nothing by taking this history.
    pub fn covers(&self, other: &Claim) -> bool {
        match self.relation(other) {
            Relation::Same => (self.current, self.last) >= (other.current, other.last),
            Relation::Forked { ours, theirs, .. } => theirs <= ours && theirs < Surplus::Writes,
        }
    }

    fn shared_with(&self, other: &Claim) -> Zxid {
        let shared = self.lineage.shared_with(&other.lineage);
        let is_named = self.lineage.id().is_some() && other.lineage.id().is_some();
        let is_parted_alike = self.reach == other.reach
            && self.restored_as() == other.restored_as()
            && shared >= self.reach;
        if self.is_blank() || other.is_blank() {
            Lineage::ALL
        } else if !is_named && shared == Lineage::ALL && self.is_lone_data() != other.is_lone_data()
        {
            // An ensemble that never had this standalone server's data began empty.
            Zxid::ZERO
        } else if is_parted_alike {
            Lineage::ALL
        } else {
            shared.min(self.reach).min(other.reach)
        }
    }

    /// Whether `other` has gone on from this history by an oracle's grant, and still has all that it had then.
    fn is_left_behind_by(&self, other: &Claim) -> bool {
        let Some(end) = other.lineage.end_of(&self.lineage) else {
            return false;
        };
        // Otherwise `other` went on from an old copy of its files.
        let was_up_to_date = self.served <= end.last && self.last.epoch() <= end.epoch;
        let is_whole = match other.doubt {
            Some(Doubt::Tail) => other.last >= end.last,
            doubt => doubt.is_none(),
        };
        self.is_paired && was_up_to_date && is_whole
    }

    fn is_lone_data(&self) -> bool {
        self.was_alone && self.current == Epoch(0)
    }

    /// The zxid that a restore gave its state, which is no txn.
    fn restored_as(&self) -> Option<Zxid> {
        matches!(self.doubt, Some(Doubt::Restored { .. })).then_some(self.last)
    }

    fn surplus_after(&self, common: Zxid) -> Surplus {
        let end = self.restored_as().map_or(Lineage::ALL, |_| self.reach);
        if self.last_write.min(end) > common {
            Surplus::Writes
        } else if self.last.min(end) > common {
            Surplus::Sessions
        } else {
            Surplus::Nothing
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        out.sized(|out| {
            self.lineage.encode(out.long(self.id.0));
            out.u64(self.reach.0)
                .u32(self.accepted.0)
                .u32(self.current.0);
            Doubt::encode(self.doubt, out.u64(self.last.0).u64(self.last_write.0));
            out.u32(self.overruled_before.0)
                .bool(self.is_trusted)
                .bool(self.was_alone)
                .bool(self.has_moved)
                .bool(self.is_paired)
                .u64(self.served.0);
        });
        out
    }

    /// `None` if the bytes are no claim. Fields that a later release adds are passed over.
    pub fn decode(input: &mut Reader<'_>) -> Decoded<Option<Claim>> {
        if input.take(MAGIC.len()) != Ok(MAGIC) {
            return Ok(None);
        }
        let claim = input.bytes().map(Reader::new).and_then(|mut body| {
            Ok(Claim {
                id: ServerId(body.long()?),
                lineage: Lineage::decode(&mut body)?,
                reach: Zxid(body.u64()?),
                accepted: Epoch(body.u32()?),
                current: Epoch(body.u32()?),
                last: Zxid(body.u64()?),
                last_write: Zxid(body.u64()?),
                doubt: Doubt::decode(&mut body)?,
                overruled_before: Epoch(body.u32()?),
                is_trusted: body.bool()?,
                was_alone: body.bool()?,
                has_moved: body.bool()?,
                is_paired: body.bool().unwrap_or(false),
                served: body.u64().map_or(Zxid::ZERO, Zxid),
                is_guess: false,
            })
        });
        claim.map(Some).map_err(|_| DecodeError::Invalid("claim"))
    }
}
