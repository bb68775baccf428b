//! Which learners a leader takes, and when it gives its history a new id.

use super::peer::Stage;
use super::{Fault, Leader};
use crate::hard_state::{Doubt, Lineage};
use crate::id::{Epoch, ServerId};
use crate::wire::quorum::ToLearner;
use crate::zab::Leave;
use crate::zab::claim::{Claim, Kinship};
use crate::zab::member::Member;
use crate::zab::trust::Trust;

/// A follower that answers the second ping has applied what was committed before the first.
const ROUNDS_BEFORE_REPAIR: u64 = 2;

impl Leader {
    /// At a learner's first packet, before it can take another's place or raise the epoch.
    pub(super) fn vet(&mut self, at: usize, bytes: &[u8], member: &Member) -> Result<(), Fault> {
        let id = self.peers[at].id;
        let judged = member.judge_introduction(id, bytes);
        let Some((theirs, trust)) = judged.map_err(|error| error.to_string())? else {
            // No such server has had this history, so its epoch is another's.
            let is_foreign = self.is_serving()
                && !member.hard.lineage.is_open()
                && self.peers[at].accepted > member.hard.accepted_epoch;
            return match is_foreign {
                true => Err(format!(
                    "server {id} is in a later epoch of a history that it does not name"
                )),
                false => Ok(()),
            };
        };
        let own = member.claim();
        let is_taken = self
            .peers
            .iter()
            .any(|peer| peer.id == id && peer.is_proven);
        let objection = match trust {
            _ if theirs.kinship(&own).would_lose_writes()
                && !matches!(trust, Trust::Refused(_)) =>
            {
                Some("it has writes that this leader lacks".into())
            }
            Trust::Plausible | Trust::Doubtful if is_taken => {
                Some("a member with that id is here already; give each its own myid".into())
            }
            Trust::Doubtful if self.is_serving() => None,
            _ => trust.objection(),
        };
        if let Some(why) = objection {
            return Err(format!("server {id} is turned away: {why}"));
        }
        let peer = &mut self.peers[at];
        peer.awaits_round = theirs.doubt.map(|doubt| match doubt {
            // If this leader's tree is the wrong one, its followers will have left by then.
            Doubt::Diverged(_) => self.round_sent + ROUNDS_BEFORE_REPAIR,
            _ => 0,
        });
        (peer.claim, peer.is_proven) = (Some(theirs), trust == Trust::Proven);
        Ok(())
    }

    /// With a quorum's promises: forks the history, unless they show that it is the ensemble's only
    /// one. Returns `false` while that is worth waiting for.
    pub(super) fn settle_lineage(&self, member: &mut Member) -> Result<bool, Leave> {
        let own = member.claim();
        let is_new = own.current == Epoch(0) || self.reach != Lineage::ALL;
        let has_served_here = |theirs: &Claim| {
            !theirs.has_moved && theirs.doubt.is_none() && own.kinship(theirs) == Kinship::Same
        };
        let proven = self.peers.iter().filter(|peer| peer.is_proven);
        if proven
            .filter_map(|peer| peer.claim.as_ref())
            .any(has_served_here)
        {
            member.confirm_addresses();
        }
        if !is_new && member.meets_old_quorums(|id| self.promised.contains(&(id, false))) {
            return Ok(true);
        }
        if !is_new && member.meets_old_quorums(|id| member.is_voter(id)) {
            if self.is_outdated {
                return Err(Leave::because(
                    "a member of its earlier list has a newer history",
                ));
            } else if member.now.elapsed < self.fork_at {
                return Ok(false);
            }
        }
        let at = member.fork();
        if !own.is_blank() {
            tracing::info!("this history goes on by itself after txn {at}");
        }
        // Until it serves, a standalone server's data is still nobody else's.
        if member.alone_since().is_none() {
            member.sit_anew();
        }
        Ok(true)
    }

    /// A history from ZooKeeper or format 1 gets its id when every voter can say that it has none,
    /// so it never gets two. Once every member holds the id, data without one is another history's.
    pub(super) fn review_lineage(&mut self, member: &mut Member) {
        let (own, before) = (member.claim(), member.hard.lineage.clone());
        let synced = || self.peers.iter().filter(|peer| peer.stage >= Stage::Synced);
        let claimer = |id: ServerId| synced().find(|peer| peer.id == id && peer.claim.is_some());
        // A learner answers a ping only once the lineage that came before it is durable.
        let holds_id = |&id: &ServerId| {
            id == member.id
                || claimer(id).is_some_and(|peer| peer.round_answered > self.named_in_round)
        };
        let is_ours = |theirs: &&Claim| {
            theirs.lineage.id().is_some()
                && !theirs.is_blank()
                && own.kinship(theirs) == Kinship::Same
        };
        if before.id().is_none() {
            if let Some(named) = synced()
                .filter_map(|peer| peer.claim.as_ref())
                .find(is_ours)
            {
                member.hard.lineage = named.lineage.clone();
            } else if (member.other_voters().into_iter()).all(|id| claimer(id).is_some()) {
                member.fork();
                member.hard.lineage = member.hard.lineage.opened();
            }
            self.named_in_round = self.round_sent;
        } else if synced().any(|peer| peer.claim.is_none()) {
            member.hard.lineage = before.opened();
        } else if (member.memberships()).all(|list| list.members.keys().all(holds_id)) {
            if !before.is_closed() {
                tracing::info!(
                    "every member holds this history's id, so data without one is now another history's"
                );
            }
            member.hard.lineage = before.closed();
        }
        if member.hard.lineage != before {
            self.announce(member);
        }
    }

    /// Saves a new lineage or new passwords, and tells the learners that understand them.
    pub(super) fn announce(&mut self, member: &mut Member) {
        member.save();
        let announcement = member.announcement();
        for peer in &mut self.peers {
            if peer.stage >= Stage::Syncing && peer.claim.is_some() {
                ToLearner::Claim(&announcement).encode(peer.output(&mut member.links));
            }
        }
    }
}
