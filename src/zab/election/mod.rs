//! Fast leader election. It only proposes a leader: discovery is what makes one safe.
//!
//! Each member casts the best vote that it has heard and may back. It decides once a quorum casts the
//! same vote, or once it finds a leader that a quorum already follows.

mod eligibility;
mod findings;
mod outcome;

use std::collections::BTreeMap;
use std::time::Duration;

pub use self::eligibility::Voter;
use self::eligibility::{Eligibility, Roster};
pub use self::findings::describe_doubt;
pub use self::outcome::Outcome;
use super::member::Member;
use super::mesh::Mesh;
use super::trust::Trust;
use crate::hard_state::Mismatch;
use crate::id::{ServerId, Zxid};
use crate::wire::election::{Notification, Standing, Vote};

/// How long a quorum waits for a better vote, and the first gap between resends.
const FINALIZE_WAIT: Duration = Duration::from_millis(200);
const RESEND_GAP_MAX: Duration = Duration::from_millis(1600);
/// How long a member that would rather not lead waits for another that can.
const RELUCTANCE: Duration = Duration::from_secs(1);

/// How long the holder of an oracle's grant listens for the other voter, unless that has hung up.
const PARTNER_WAIT: Duration = Duration::from_secs(1);

pub struct Election {
    since: Duration,
    /// No vote is cast before then, so that a role that fails at once cannot spin.
    start_at: Duration,
    /// Until then it casts no vote for itself.
    reluctant_until: Option<Duration>,
    /// Until this member has voted, the newest notification from each peer.
    early: Option<BTreeMap<ServerId, Notification>>,
    /// This round's notifications.
    tally: BTreeMap<ServerId, Notification>,
    /// Those of members that have a leader, from any round.
    decided: BTreeMap<ServerId, Notification>,
    roster: Roster,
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
            reluctant_until: member.candidacy.is_reluctant().then(|| now + RELUCTANCE),
            early: Some(BTreeMap::new()),
            tally: BTreeMap::new(),
            decided: BTreeMap::new(),
            roster: Roster::new(),
            decide_at: None,
            resend_at: now,
            resend_gap: FINALIZE_WAIT,
        }
    }

    pub fn since(&self) -> Duration {
        self.since
    }

    /// Forgets the votes, which were counted under a membership that is no longer in force.
    pub fn restart(&mut self, member: &Member) {
        *self = Election {
            since: self.since,
            reluctant_until: self.reluctant_until,
            ..Election::new(member, Duration::ZERO)
        };
    }

    /// Returns the outcome, once there is one.
    pub fn advance(&mut self, mesh: &mut Mesh, member: &mut Member) -> Option<Outcome> {
        let now = member.now.elapsed;
        self.heed_dissent(member);
        self.reluctant_until.take_if(|until| now >= *until);
        // A vote names the end of the log, so no write to it may be under way.
        let may_begin = member.is_all_durable() && now >= self.start_at;
        if let Some(early) = self.early.take_if(|_| may_begin) {
            self.begin_next_round(mesh, member);
            for (from, notification) in early {
                self.count(from, notification, mesh, member);
            }
        }
        if self.early.is_some() {
            return None;
        }
        self.retract_if_void(mesh, member);
        let best = self.best_vote(member);
        if best > member.ballot.vote() {
            self.cast(best, mesh, member);
        }
        if let Some(running) = self.running_leader(member) {
            member.ballot.join_round(running.round);
            member.ballot.cast(running.vote);
            return Some(self.conclude(member));
        }
        if let Some(partner) = self.partner_to_excuse(mesh, member) {
            tracing::warn!("the oracle lets this member lead without member {partner}");
            member.ballot.cast(member.own_vote());
            let outcome = self.conclude(member);
            member.memberships.excuse(Some(partner));
            return Some(outcome);
        }
        let vote = member.ballot.vote();
        let agrees = |id| id == member.id() || self.has_cast(id, vote, member);
        if member.memberships.is_voter(vote.leader) && member.memberships.is_quorum(agrees) {
            // No better vote will come from a member whose process has gone. But a member that has
            // only just started cannot tell that from one that is starting too.
            let is_gone = |id| member.contact.last().is_some() && mesh.is_gone(id);
            let is_unanimous = member
                .memberships
                .voters()
                .all(|id| agrees(id) || is_gone(id));
            if is_unanimous || now >= *self.decide_at.get_or_insert(now + FINALIZE_WAIT) {
                return Some(self.conclude(member));
            }
        } else if now >= self.resend_at {
            self.resend_gap = RESEND_GAP_MAX.min(2 * self.resend_gap);
            mesh.drop_silent(member.settings.sync_limit.max(2 * RESEND_GAP_MAX), member);
            self.cast(vote, mesh, member);
        }
        None
    }

    pub fn hear(
        &mut self,
        from: ServerId,
        theirs: Notification,
        voter: Voter,
        mesh: &mut Mesh,
        member: &mut Member,
    ) {
        let trust = voter.trust;
        // A claim that is guessed from a vote for this member describes this member, not the sender.
        // It is kept only if it is all that is known, and matches what this member has now.
        let is_echo = voter.claim.is_guess
            && theirs.vote.leader == member.id()
            && (theirs.vote != member.own_vote() || self.roster.contains_key(&from));
        if member.memberships.is_voter(from) && !is_echo {
            self.roster.insert(from, voter);
        }
        if self.early.is_none() {
            self.retract_if_void(mesh, member);
        }
        if !trust.counts_in_elections() {
            self.forget_votes_of(from);
            let has_leader = theirs.standing != Standing::Looking;
            if trust == Trust::Doubtful && has_leader && member.memberships.is_voter(from) {
                self.decided.insert(from, theirs);
            }
        } else if let Some(early) = &mut self.early {
            early.insert(from, theirs);
        } else {
            self.count(from, theirs, mesh, member);
        }
    }

    /// Why the election does not end.
    pub fn findings(&self, mesh: &Mesh, member: &Member) -> Vec<String> {
        let has_waited = member.now.elapsed >= self.since + FINALIZE_WAIT;
        findings::list(&self.roster, &self.rules(member), has_waited, mesh, member)
    }

    /// Whether some voter's history shows that this member's may not be the ensemble's.
    pub fn is_disputed(&self, member: &Member) -> bool {
        let own = member.claim();
        self.roster.values().any(|voter| {
            let relation = own.relation(&voter.claim);
            relation.is_conflict() || relation.is_overtaken()
        })
    }

    fn forget_votes_of(&mut self, id: ServerId) {
        if let Some(early) = &mut self.early {
            early.remove(&id);
        }
        self.tally.remove(&id);
        self.decided.remove(&id);
    }

    fn count(
        &mut self,
        from: ServerId,
        theirs: Notification,
        mesh: &mut Mesh,
        member: &mut Member,
    ) {
        let is_looking = theirs.standing == Standing::Looking;
        if !member.memberships.is_voter(from) {
            if is_looking {
                mesh.remind(from, looking(member), FINALIZE_WAIT, member);
            }
            return;
        }
        let (round, vote) = (member.ballot.round(), member.ballot.vote());
        if is_looking && theirs.round > round {
            member.ballot.join_round(theirs.round);
            self.tally = BTreeMap::from([(from, theirs)]);
            self.cast(self.best_vote(member), mesh, member);
        } else if is_looking && (theirs.round < round || theirs.vote < vote) {
            // It may have missed our vote, which it will adopt.
            mesh.send(from, looking(member), member);
        }
        if theirs.round == member.ballot.round() {
            self.tally.insert(from, theirs);
        }
        // An observer counts here too, if an open reconfig that it has not heard of makes it a voter.
        match is_looking {
            true => self.decided.remove(&from),
            false => self.decided.insert(from, theirs),
        };
    }

    /// Whether `id` casts `vote` in this round. A member that has decided counts only towards a
    /// leader that is waiting for this round's votes. Any other leader that it names may be long gone.
    fn has_cast(&self, id: ServerId, vote: Vote, member: &Member) -> bool {
        let has_won = |theirs: &Notification| theirs.standing == Standing::Leading;
        let is_waiting =
            vote.leader == member.id() || self.tally.get(&vote.leader).is_some_and(has_won);
        self.tally.get(&id).is_some_and(|theirs| {
            theirs.vote == vote && (theirs.standing == Standing::Looking || is_waiting)
        })
    }

    /// Within a round a vote only rises. So taking back one that it may no longer cast takes a new round.
    fn retract_if_void(&mut self, mesh: &mut Mesh, member: &mut Member) {
        let vote = member.ballot.vote();
        if vote != Vote::NONE && !self.rules(member).may_back(vote) {
            self.begin_next_round(mesh, member);
        }
    }

    fn begin_next_round(&mut self, mesh: &mut Mesh, member: &mut Member) {
        member.ballot.begin_next_round();
        self.tally.clear();
        self.cast(self.best_vote(member), mesh, member);
    }

    fn rules<'a>(&'a self, member: &'a Member) -> Eligibility<'a> {
        Eligibility::new(&self.roster, member, member.now.elapsed - self.since)
    }

    /// Of its own vote and those of this round.
    fn best_vote(&self, member: &Member) -> Vote {
        let rules = self.rules(member);
        let is_allowed = |&vote: &Vote| rules.may_back(vote);
        let looking = self
            .tally
            .values()
            .filter(|it| it.standing == Standing::Looking);
        let is_deaf = member.candidacy.may_be_deaf()
            && self.roster.is_empty()
            && !member.memberships.is_quorum(|id| id == member.id());
        let own = (self.reluctant_until.is_none() && !is_deaf).then(|| member.own_vote());
        let votes = looking.map(|theirs| theirs.vote).chain(own);
        // ZooKeeper joins a later round only for a real vote, so its votes in earlier rounds count too.
        let zookeepers = self
            .roster
            .values()
            .filter(|it| it.claim.is_guess && it.follows.is_none());
        let earlier = || zookeepers.map(|it| it.vote).filter(is_allowed).max();
        let best = votes.filter(is_allowed).max();
        best.or_else(earlier).unwrap_or(Vote::NONE)
    }

    fn cast(&mut self, vote: Vote, mesh: &mut Mesh, member: &mut Member) {
        member.ballot.cast(vote);
        self.decide_at = None;
        self.resend_at = member.now.elapsed + self.resend_gap;
        mesh.cast(looking(member), member);
    }

    /// A member that has applied the txn at which a quorum diverged, and saw no mismatch there, has
    /// the old leader's wrong tree.
    fn heed_dissent(&self, member: &mut Member) {
        if let Some(Mismatch { zxid, digest }) = self.rules(member).dissent()
            && member.history.applied() >= zxid
        {
            // Its own digest at that txn is long gone. Any other than the quorum's will do.
            member.diverge(Mismatch {
                zxid,
                digest: !digest,
            });
        }
    }

    /// The notification of a member that says that it leads, and that this member may join.
    fn running_leader(&self, member: &Member) -> Option<Notification> {
        let says_it_leads = |(id, theirs): &(&ServerId, &Notification)| {
            theirs.standing == Standing::Leading && theirs.vote.leader == **id
        };
        let leaders = self.decided.iter().filter(says_it_leads);
        leaders
            .map(|(_, theirs)| *theirs)
            .find(|theirs| self.may_join(theirs.vote, member))
    }

    /// Whether a quorum follows the leader of `vote`, and joining it loses nothing.
    ///
    /// This member counts itself in, since a leader that is one short waits in discovery for exactly
    /// that. For the same reason only the current membership's quorum is needed during a reconfig.
    fn may_join(&self, vote: Vote, member: &Member) -> bool {
        let Some(leader) = self.roster.get(&vote.leader) else {
            return false;
        };
        let rules = self.rules(member);
        let may_back = rules.may_back(vote);
        let is_known = leader.trust == Trust::Proven || member.ballot.vote().leader == vote.leader;
        let follows = |id| match self.decided.get(&id) {
            Some(theirs) => {
                (theirs.vote.leader, theirs.vote.epoch) == (vote.leader, vote.epoch)
                    && self.roster.get(&id).is_none_or(|it| it.may_follow(leader))
            }
            None => id == member.id() && is_known && may_back,
        };
        // Every holder of this history makes claims, so a ZooKeeper with another list has another one.
        let is_foreign = leader.claim.is_guess
            && leader.trust == Trust::Doubtful
            && member.history.lineage().is_closed();
        // One of two voters may lead alone. The other is a quorum with it, but an observer is not.
        let current = member.memberships.current();
        let may_be_alone = member.memberships.ensemble().oracle.is_some()
            && current.is_pair()
            && !current.is_voter(member.id())
            && leader.trust == Trust::Proven;
        (may_back || !member.history.is_beyond_repair())
            && !is_foreign
            && !rules.own().relation(&leader.claim).would_lose_writes()
            && (current.is_quorum(follows) || may_be_alone)
    }

    /// The other of two voters, if the oracle lets this member lead and no election with that one can end.
    fn partner_to_excuse(&self, mesh: &Mesh, member: &Member) -> Option<ServerId> {
        let (now, is_granted) = (member.now.elapsed, member.oracle.grants(member.now.elapsed));
        let partner = is_granted.then(|| member.memberships.partner())??;
        let (own, heard) = (member.claim(), self.roster.get(&partner));
        let relation = heard.map(|it| own.relation(&it.claim));
        let is_behind = relation.is_some_and(|it| it.lacks_their_writes() && !it.is_conflict());
        let patience = match heard {
            _ if mesh.is_gone(partner) => FINALIZE_WAIT,
            None => PARTNER_WAIT,
            Some(_) => member.settings.sync_limit.max(PARTNER_WAIT),
        };
        let may_lead = (own.doubt.is_none() || own.is_trusted)
            && self.reluctant_until.is_none()
            && !member.list_change().has_other_voters();
        (may_lead && !is_behind && now >= self.start_at + patience).then_some(partner)
    }

    /// Decides for the leader of this member's vote.
    fn conclude(&self, member: &mut Member) -> Outcome {
        let (rules, vote) = (self.rules(member), member.ballot.vote());
        let (own, leader) = (rules.own(), self.roster.get(&vote.leader));
        let theirs = leader.map_or(own, |it| &it.claim);
        let is_backed = rules.may_back(vote);
        let outcome = Outcome {
            leader: vote.leader,
            may_promise: is_backed || own.doubt.is_none(),
            is_vindicated: is_backed && rules.is_vindicated(),
            relation: own.relation(theirs),
            is_doubtful: leader.is_some_and(|it| it.trust == Trust::Doubtful),
        };
        if is_backed && own.doubt.is_some() {
            let is_first_boot = own.is_blank() && theirs.last == Zxid::ZERO;
            let highest = rules.highest_accepted_beside(vote.leader);
            if is_first_boot {
                member.history.begin_first_boot();
            }
            member.history.assume_promise(highest);
        }
        outcome
    }
}

fn looking(member: &Member) -> Notification {
    member.ballot.notification(Standing::Looking)
}
