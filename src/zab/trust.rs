//! Whether the server at the other end of a link belongs to this ensemble.

use super::claim::{Claim, Relation};
use crate::config::Membership;
use crate::id::{ServerId, Zxid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// It has this ensemble's server list, or its history id.
    Proven,
    /// Its server list differs, and there are no history ids to go by. Its vote counts, as in
    /// ZooKeeper, but it takes no proven member's place, and alone it is not followed.
    Plausible,
    /// It may be a copy of this ensemble. Only a quorum of such servers is followed.
    Doubtful,
    Refused(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The address leads to a server with this other id.
    WrongId(ServerId),
    OtherEnsemble,
    /// It has another history, with more in it, and makes no claim.
    Unnamed,
    /// Each has writes that the other lacks, after this txn.
    Conflict(Zxid),
}

/// The server that is judged.
pub struct Party<'a> {
    /// Who it should be, by the address that was dialed or by its greeting.
    pub id: ServerId,
    pub claim: &'a Claim,
    /// Its server list. `None` if that is unknown, or is the same as ours.
    pub list: Option<&'a Membership>,
}

impl Trust {
    /// `relation` is that of `own` to the party's claim.
    pub fn judge(
        own: &Claim,
        own_list: &Membership,
        party: Party<'_>,
        relation: Relation,
    ) -> Trust {
        let Party {
            id: peer,
            claim: theirs,
            list,
        } = party;
        let is_alike = list.is_none_or(|list| own_list.is_alike(own.id, peer, list));
        match relation {
            _ if theirs.id != peer => Trust::Refused(Refusal::WrongId(theirs.id)),
            _ if !is_alike && !relation.is_related() => Trust::Refused(Refusal::OtherEnsemble),
            Relation::Forked { shared, .. } if relation.is_conflict() => {
                Trust::Refused(Refusal::Conflict(shared))
            }
            // ZooKeeper adopts any vote with a higher epoch, and would then give up its data.
            _ if theirs.is_guess && !relation.is_related() && relation.is_overtaken() => {
                Trust::Refused(Refusal::Unnamed)
            }
            _ if is_alike => Trust::Proven,
            _ if own.is_blank() || theirs.is_blank() => Trust::Plausible,
            Relation::Forked { .. } => Trust::Doubtful,
            _ if own.has_moved || theirs.has_moved => Trust::Doubtful,
            _ if theirs.is_guess && own.lineage.is_open() => Trust::Plausible,
            _ if theirs.is_guess => Trust::Doubtful,
            Relation::Same => match (own.lineage.id(), theirs.lineage.id()) {
                (Some(_), Some(_)) => Trust::Proven,
                (None, None) => Trust::Plausible,
                _ => Trust::Doubtful,
            },
        }
    }

    pub fn counts_in_elections(self) -> bool {
        matches!(self, Trust::Proven | Trust::Plausible)
    }

    /// Why its vote does not count, and what an operator can do.
    pub fn objection(self) -> Option<String> {
        Some(match self {
            Trust::Proven | Trust::Plausible => return None,
            Trust::Doubtful => "it has another server list, so only a quorum of such servers is \
                                followed; make the lists agree"
                .into(),
            Trust::Refused(Refusal::WrongId(id)) => {
                format!("its address leads to server {id}; correct the server line or the myid")
            }
            Trust::Refused(Refusal::OtherEnsemble) => {
                "it is a server of another ensemble; correct the address".into()
            }
            Trust::Refused(Refusal::Unnamed) => {
                "it has data that this history never had; to take that data, run `ringkeeper repair` on the members that lack it".into()
            }
            Trust::Refused(Refusal::Conflict(shared)) => {
                let when = match shared {
                    Zxid::ZERO => "are unrelated".into(),
                    _ => format!("part after txn {shared}"),
                };
                format!(
                    "the two histories {when}, and each has writes that the other lacks; run \
                     `ringkeeper repair` on the member whose writes are to be given up"
                )
            }
        })
    }
}
