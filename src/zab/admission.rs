//! What a member does with a notification, in whatever role: first it decides whose it is.

use std::time::Duration;

use super::claim::{Claim, Kinship, Surplus};
use super::election::Entry;
use super::mesh::Heard;
use super::trust::Trust;
use super::{Role, Zab};
use crate::wire::election::Standing;

/// How often a leader has stepped down for a member of another history. If that member keeps losing
/// the election, the tries get rarer.
#[derive(Default)]
pub struct Concessions {
    count: u32,
    next_at: Duration,
}

impl Zab {
    pub(super) fn consider(&mut self, heard: Heard) {
        let Heard {
            conn,
            from,
            notification,
            claim,
            membership,
        } = heard;
        let (own, ours) = (self.member.claim(), self.notification());
        let is_asked = notification.standing == Standing::Looking && self.backs_its_leader();
        let member = &mut self.member;
        let claim = claim.unwrap_or_else(|| member.guess_claim(from, notification));
        let trust = Trust::judge(
            (&own, member.membership()),
            from,
            (&claim, membership.as_ref()),
        );
        let is_second = trust != Trust::Proven && self.mesh.has_other_proven(from, conn);
        let is_admitted = trust.counts_in_elections() && !is_second;
        let is_new = is_admitted && self.mesh.admit(conn, from, trust, member);
        if !is_admitted {
            // ZooKeeper would follow any leader that it is told of.
            let would_err = claim.is_guess && matches!(trust, Trust::Refused(_));
            let answer = Some(ours).filter(|_| is_asked && !would_err);
            self.mesh.dismiss(conn, answer, member);
            if let Some(why) = trust
                .objection()
                .filter(|_| ours.standing != Standing::Looking)
            {
                member.note_refusal(from, &why);
            }
        }
        match &mut self.role {
            _ if is_second => {}
            Role::Looking(election) => {
                let has_same_voters =
                    (membership.as_ref()).is_none_or(|list| list.counts_like(member.membership()));
                let is_adopted = |newer| trust == Trust::Proven && member.activate(newer);
                if membership.is_some_and(is_adopted) {
                    election.restart(member);
                }
                let follows = (notification.standing != Standing::Looking)
                    .then_some(notification.vote.leader);
                let entry = Entry {
                    claim,
                    trust,
                    follows,
                    vote: notification.vote,
                    heard_at: member.now.elapsed,
                    has_same_voters,
                };
                election.hear(from, notification, entry, &mut self.mesh, member);
                if is_new {
                    self.mesh.repeat(from, member);
                }
            }
            _ if is_admitted && is_asked => {
                self.mesh.send(from, ours, member);
                self.concede_if_overtaken(&own, &claim);
            }
            _ => {}
        }
    }

    /// As when a grown or scaled-down ensemble has started before the member that has its data.
    /// The others can back that member only if each of them hears all the rest.
    fn concede_if_overtaken(&mut self, own: &Claim, theirs: &Claim) {
        let (now, member) = (self.member.now.elapsed, &mut self.member);
        if let Role::Leading(leader) = &mut self.role
            && let Kinship::Forked {
                theirs: Surplus::Writes,
                ..
            } = own.kinship(theirs)
            && theirs.mismatch().is_none()
            && member.can_lead(theirs.id)
            && leader.is_followed_by_all_but(theirs.id, member)
            && now >= self.concessions.next_at
        {
            let Concessions { count, next_at } = &mut self.concessions;
            *next_at = now
                + member
                    .ensemble
                    .sync_limit
                    .saturating_mul(1 << (*count).min(16));
            *count += 1;
            leader.begin_yield("another member has writes that it lacks", member);
        }
    }
}
