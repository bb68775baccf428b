//! Which learners a leader or an observer master takes. It decides at their first packet, before one can take another's
//! place or raise the epoch.

use super::{Fault, Registration, Round};
use crate::hard_state::Doubt;
use crate::id::{Epoch, ServerId, Zxid};
use crate::wire::quorum::ToLeader;
use crate::zab::introduction::Introduction;
use crate::zab::member::Member;
use crate::zab::peers::Peers;
use crate::zab::trust::Trust;

/// A FOLLOWERINFO or an OBSERVERINFO.
pub struct Applicant<'a> {
    pub id: ServerId,
    pub is_observer: bool,
    pub accepted: Epoch,
    pub membership_version: Zxid,
    pub introduction: &'a [u8],
}

impl<'a> Applicant<'a> {
    pub fn of(packet: ToLeader<'a>) -> Option<Applicant<'a>> {
        let ToLeader::Info {
            id,
            observer,
            accepted,
            membership_version,
            claim,
        } = packet
        else {
            return None;
        };
        Some(Applicant {
            id,
            is_observer: observer,
            accepted,
            membership_version,
            introduction: claim,
        })
    }
}

/// `sent` is the last round of pings.
pub fn vet(
    applicant: Applicant<'_>,
    is_serving: bool,
    sent: Round,
    peers: &Peers,
    member: &Member,
) -> Result<Registration, Fault> {
    let Applicant { id, accepted, .. } = applicant;
    if id == member.id() || accepted >= Epoch::MAX {
        return Err("its id or epoch is impossible; give each member its own myid".into());
    }
    let introduction = Introduction::decode(applicant.introduction, id, member)
        .map_err(|error| error.to_string())?;
    match &introduction {
        Some(introduction) => {
            let is_id_taken = peers.iter().any(|peer| peer.id() == id && peer.is_proven());
            if let Some(why) = objection(introduction, is_id_taken, is_serving) {
                return Err(format!("server {id} is turned away: {why}"));
            }
        }
        // No server that makes no claim has had this history, so the later epoch is another history's.
        None if is_serving
            && !member.history.lineage().is_open()
            && accepted > member.history.accepted_epoch() =>
        {
            return Err(format!(
                "server {id} is in a later epoch of a history that it does not name"
            ));
        }
        None => {}
    }
    if applicant.membership_version > member.memberships.current().version {
        return Err("it knows a newer membership".into());
    }
    let doubt = introduction.as_ref().and_then(|it| it.claim.doubt);
    Ok(Registration {
        id,
        is_observer: applicant.is_observer,
        accepted,
        is_proven: introduction
            .as_ref()
            .is_some_and(|it| it.trust == Trust::Proven),
        state_bytes_max: (introduction.as_ref()).map_or(usize::MAX, |it| it.state_bytes_max),
        claim: introduction.map(|it| it.claim),
        awaits_round: doubt.map(|doubt| match doubt {
            // A follower that answers the second ping has applied what was committed before the first.
            // So if this leader's tree is the wrong one, its followers will have left by then.
            Doubt::Diverged(_) => sent.next().next(),
            _ => Round::default(),
        }),
    })
}

fn objection(theirs: &Introduction, is_id_taken: bool, is_serving: bool) -> Option<String> {
    match theirs.trust {
        Trust::Refused(_) => theirs.trust.objection(),
        _ if theirs.relation.lacks_their_writes() => {
            Some("it has writes that this leader lacks".into())
        }
        Trust::Plausible | Trust::Doubtful if is_id_taken => {
            Some("a member with that id is here already; give each its own myid".into())
        }
        Trust::Doubtful if !is_serving => theirs.trust.objection(),
        Trust::Proven | Trust::Plausible | Trust::Doubtful => None,
    }
}
