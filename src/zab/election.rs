//! Fast leader election. It only proposes a leader: discovery is what makes one safe.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::member::Member;
use super::mesh::Mesh;
use crate::id::ServerId;
use crate::wire::election::{Notification, Standing, Vote};

/// How long a quorum waits for a better vote, and the first gap between resends.
const FINALIZE_WAIT: Duration = Duration::from_millis(200);
const RESEND_GAP_MAX: Duration = Duration::from_millis(1600);
/// How long a member that would rather not lead waits for another that can.
const RELUCTANCE: Duration = Duration::from_secs(1);

pub struct Election {
    pub since: Duration,
    /// No vote is cast before then, so that a role that fails at once cannot spin.
    start_at: Duration,
    /// Until then it casts no vote for itself.
    reluctant_until: Option<Duration>,
    /// Until this member has voted, the newest notification from each peer.
    early: Option<BTreeMap<ServerId, Notification>>,
    /// This round's notifications.
    tally: BTreeMap<ServerId, Notification>,
    /// Those of members that have a leader, from any round.
    settled: BTreeMap<ServerId, Notification>,
    decide_at: Option<Duration>,
    resend_at: Duration,
    resend_gap: Duration,
}

impl Election {
    pub fn new(member: &Member, delay: Duration) -> Election {
        let now = member.now.elapsed;
        Election {
            since: now,
            start_at: now + delay,
            reluctant_until: (member.has_yielded || member.is_disk_full).then(|| now + RELUCTANCE),
            early: Some(BTreeMap::new()),
            tally: BTreeMap::new(),
            settled: BTreeMap::new(),
            decide_at: None,
            resend_at: now,
            resend_gap: FINALIZE_WAIT,
        }
    }

    /// Forgets the votes, which were counted under a membership that is no longer in force.
    pub fn restart(&mut self, member: &Member) {
        *self = Election {
            since: self.since,
            reluctant_until: self.reluctant_until,
            ..Election::new(member, Duration::ZERO)
        };
    }

    /// Returns the leader, once there is one.
    pub fn advance(&mut self, mesh: &mut Mesh, member: &mut Member) -> Option<ServerId> {
        let now = member.now.elapsed;
        // A vote names the end of the log, so the log must have come to rest.
        if let Some(early) = self
            .early
            .take_if(|_| member.is_settled() && now >= self.start_at)
        {
            member.round = member.round.wrapping_add(1);
            self.cast(self.first_vote(member), mesh, member);
            early
                .into_iter()
                .for_each(|(from, notification)| self.hear(from, notification, mesh, member));
        }
        if self.early.is_some() {
            return None;
        }
        if self
            .reluctant_until
            .take_if(|until| now >= *until)
            .is_some()
        {
            self.cast(own_vote(member).max(member.vote), mesh, member);
        }
        if let Some(running) = self.running_leader(member) {
            (member.round, member.vote) = (running.round, running.vote);
            return Some(running.vote.leader);
        }
        let vote = member.vote;
        let agrees = |id| {
            id == member.id
                || self
                    .tally
                    .get(&id)
                    .is_some_and(|theirs| backs(theirs, vote, member.id))
        };
        if member.is_voter(vote.leader) && member.is_quorum(agrees) {
            // No better vote will come from a member whose process has gone.
            let is_unanimous = member
                .memberships()
                .flat_map(|membership| membership.voters())
                .all(|id| agrees(id) || mesh.is_gone(id));
            if is_unanimous || now >= *self.decide_at.get_or_insert(now + FINALIZE_WAIT) {
                return Some(vote.leader);
            }
        } else if now >= self.resend_at {
            self.resend_gap = RESEND_GAP_MAX.min(2 * self.resend_gap);
            mesh.drop_silent(member.ensemble.sync_limit.max(2 * RESEND_GAP_MAX), member);
            self.cast(vote, mesh, member);
        }
        None
    }

    pub fn hear(
        &mut self,
        from: ServerId,
        theirs: Notification,
        mesh: &mut Mesh,
        member: &mut Member,
    ) {
        if let Some(early) = &mut self.early {
            early.insert(from, theirs);
            return;
        }
        if !member.is_voter(from) {
            if theirs.standing == Standing::Looking && !member.is_repairing {
                mesh.send(from, looking(member), member);
            }
            return;
        }
        match theirs.standing {
            Standing::Looking => {
                self.settled.remove(&from);
                if !member.is_repairing {
                    self.hear_looking(from, theirs, mesh, member);
                }
            }
            // A voter that observes has not heard of the open reconfig that gives it its vote.
            Standing::Following | Standing::Leading | Standing::Observing => {
                self.settled.insert(from, theirs);
                if theirs.round == member.round {
                    self.tally.insert(from, theirs);
                }
            }
        }
    }

    fn hear_looking(
        &mut self,
        from: ServerId,
        theirs: Notification,
        mesh: &mut Mesh,
        member: &mut Member,
    ) {
        let can_win = member.is_voter(theirs.vote.leader)
            && member
                .memberships()
                .any(|membership| membership.weight(theirs.vote.leader) > 0);
        // A reluctant member still backs no history that is shorter than its own.
        let own = own_vote(member);
        let is_recent = (theirs.vote.epoch, theirs.vote.zxid) >= (own.epoch, own.zxid);
        let offer = if can_win && is_recent {
            theirs.vote
        } else {
            Vote::NONE
        };
        if theirs.round > member.round {
            member.round = theirs.round;
            self.tally.clear();
            self.cast(self.first_vote(member).max(offer), mesh, member);
        } else if theirs.round == member.round && offer > member.vote {
            self.cast(offer, mesh, member);
        } else if theirs.round < member.round || theirs.vote < member.vote {
            // It may have missed our vote, which it will adopt.
            mesh.send(from, looking(member), member);
        }
        if theirs.round == member.round {
            self.tally.insert(from, theirs);
        }
    }

    fn first_vote(&self, member: &Member) -> Vote {
        self.reluctant_until
            .map_or(own_vote(member), |_| Vote::NONE)
    }

    fn cast(&mut self, vote: Vote, mesh: &mut Mesh, member: &mut Member) {
        member.vote = vote;
        self.decide_at = None;
        self.resend_at = member.now.elapsed + self.resend_gap;
        let voters: BTreeSet<_> = member
            .memberships()
            .flat_map(|membership| membership.voters())
            .collect();
        for voter in voters {
            if voter != member.id {
                mesh.send(voter, looking(member), member);
            }
        }
    }

    /// A member that says that it leads, and that a quorum follows. This member counts itself
    /// in: a leader that is one short, and waiting in discovery, needs exactly that. For the same
    /// reason the voters of an open reconfig do not wait for each other.
    fn running_leader(&self, member: &Member) -> Option<Notification> {
        let leads = |(id, theirs): &(&ServerId, &Notification)| {
            theirs.standing == Standing::Leading && theirs.vote.leader == **id
        };
        let is_followed = |claim: &Notification| {
            let (vote, own) = (claim.vote, own_vote(member));
            let is_recent =
                !member.is_repairing && (vote.epoch, vote.zxid) >= (own.epoch, own.zxid);
            member.membership().is_quorum(|id| {
                let same = |theirs: &Notification| {
                    (theirs.vote.leader, theirs.vote.epoch) == (claim.vote.leader, claim.vote.epoch)
                };
                (id == member.id && is_recent) || self.settled.get(&id).is_some_and(same)
            })
        };
        self.settled
            .iter()
            .filter(leads)
            .map(|(_, claim)| *claim)
            .find(is_followed)
    }
}

/// A member that has settled counts only towards our own leadership, which it is waiting for.
/// Any other leader that it names may be long gone.
fn backs(theirs: &Notification, vote: Vote, me: ServerId) -> bool {
    theirs.vote == vote && (theirs.standing == Standing::Looking || vote.leader == me)
}

fn own_vote(member: &Member) -> Vote {
    let membership = member.membership();
    match membership.is_voter(member.id) && membership.weight(member.id) > 0 && !member.is_repairing
    {
        true => Vote::new(member.id, member.current_epoch, member.journal.last),
        false => Vote::NONE,
    }
}

fn looking(member: &Member) -> Notification {
    Notification {
        standing: Standing::Looking,
        vote: member.vote,
        round: member.round,
    }
}
