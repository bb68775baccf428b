//! What a member does with a notification, in whatever role. First it decides whether the sender
//! belongs to this ensemble. Then it counts the vote, or tells the sender who leads.

use std::time::Duration;

use super::claim::Claim;
use super::election::Voter;
use super::leader::Leader;
use super::leave::Leave;
use super::member::Member;
use super::mesh::{Heard, Mesh};
use super::role::Role;
use super::trust::{Party, Trust};
use crate::wire::election::Standing;

const STEP_DOWN_DOUBLINGS_MAX: u32 = 16;

#[derive(Default)]
pub struct Admission {
    /// How often this member has given up the lead for one of another history, and when it next may.
    /// If that one keeps losing the election, the tries get rarer.
    step_downs: u32,
    next_step_down_at: Duration,
}

impl Admission {
    pub fn consider(
        &mut self,
        heard: Heard,
        role: &mut Role,
        mesh: &mut Mesh,
        member: &mut Member,
    ) -> Result<(), Leave> {
        let Heard {
            conn,
            from,
            notification: theirs,
            claim,
            membership,
        } = heard;
        let guess = || {
            member
                .history
                .guess_claim(from, theirs, &member.memberships)
        };
        let claim = claim.unwrap_or_else(guess);
        let own = member.claim();
        let relation = own.relation(&claim);
        let party = Party {
            id: from,
            claim: &claim,
            list: membership.as_ref(),
        };
        let trust = Trust::judge(&own, member.memberships.current(), party, relation);

        let ours = member.ballot.notification(role.standing());
        let owes_answer = theirs.standing == Standing::Looking && role.may_name_its_leader();
        // Two servers use this id, and the other one is known to be the member.
        let is_duplicate = trust != Trust::Proven && mesh.has_other_proven(from, conn);
        let is_admitted = trust.counts_in_elections() && !is_duplicate;
        let is_new_link = is_admitted && mesh.admit(conn, from, trust, member);
        if !is_admitted {
            // ZooKeeper follows any leader that it is told of, even one of another ensemble.
            let would_be_misled = claim.is_guess && matches!(trust, Trust::Refused(_));
            let answer = (owes_answer && !would_be_misled).then_some(ours);
            mesh.dismiss(conn, answer, member);
            // A member that is looking says this in its explanation of the outage.
            if ours.standing != Standing::Looking
                && let Some(why) = trust.objection()
            {
                member.warnings.refusal(from, &why, member.now);
            }
        }
        if is_duplicate {
            return Ok(());
        }

        if let Role::Looking(election) = role {
            let own_list = member.memberships.current();
            let has_same_voters = membership
                .as_ref()
                .is_none_or(|it| it.counts_like(own_list));
            if let Some(list) = membership
                && trust == Trust::Proven
                && member.activate(list)
            {
                election.restart(member);
            }
            let voter = Voter {
                claim,
                trust,
                follows: (theirs.standing != Standing::Looking).then_some(theirs.vote.leader),
                vote: theirs.vote,
                heard_at: member.now.elapsed,
                has_same_voters,
            };
            election.hear(from, theirs, voter, mesh, member);
            if is_new_link {
                mesh.repeat(from, member);
            }
        } else if let Role::Learning(learner) = role
            && is_admitted
            && learner.awaits(from)
            && theirs.standing == Standing::Looking
            && theirs.round > ours.round
        {
            // That member would hold its link until initLimit, and may need its vote meanwhile.
            return Err(Leave::because("its leader has begun another election"));
        } else if is_admitted && owes_answer {
            mesh.send(from, ours, member);
            if let Role::Leading(leader) = role
                && relation.lacks_their_writes()
            {
                self.step_down_for(&claim, leader, member);
            }
        }
        Ok(())
    }

    /// A grown or scaled-down ensemble may start before the member that has its data. The others can
    /// elect that member only if each of them hears all the rest, so the leader waits until they do.
    fn step_down_for(&mut self, theirs: &Claim, leader: &mut Leader, member: &mut Member) {
        let now = member.now.elapsed;
        if theirs.mismatch().is_none()
            && member.memberships.can_lead(theirs.id)
            && leader.is_followed_by_all_but(theirs.id, member)
            && now >= self.next_step_down_at
        {
            let factor = 1 << self.step_downs.min(STEP_DOWN_DOUBLINGS_MAX);
            self.next_step_down_at = now + member.settings.sync_limit.saturating_mul(factor);
            self.step_downs += 1;
            leader.begin_handover("another member has writes that it lacks", member);
        }
    }
}
