//! Fast leader election. It only proposes a leader: discovery is what makes one safe.

mod roster;
mod waiting;

use std::collections::BTreeMap;
use std::time::Duration;

pub use self::roster::Entry;
use self::roster::{Reading, Roster};
pub use self::waiting::cause;
use super::claim::Kinship;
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

/// On what terms this member takes a role.
#[derive(Clone, Copy)]
pub struct Terms {
    pub leader: ServerId,
    /// Whether it may help to establish that leader. If not, it only follows one that is established.
    pub may_promise: bool,
    /// Its tree is right although it has diverged, since a quorum has the same one.
    pub is_vindicated: bool,
    pub kinship: Kinship,
    /// The leader has another server list, and is followed because a quorum does.
    pub is_doubtful: bool,
}

impl Terms {
    /// For a leader that a reconfig has named.
    pub fn named(leader: ServerId, member: &Member) -> Terms {
        Terms {
            leader,
            may_promise: member.hard.doubt.is_none(),
            is_vindicated: false,
            kinship: Kinship::Same,
            is_doubtful: false,
        }
    }
}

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
            reluctant_until: (member.has_yielded || member.is_disk_full).then(|| now + RELUCTANCE),
            early: Some(BTreeMap::new()),
            tally: BTreeMap::new(),
            settled: BTreeMap::new(),
            roster: Roster::new(),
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

    /// Returns the outcome, once there is one.
    pub fn advance(&mut self, mesh: &mut Mesh, member: &mut Member) -> Option<Terms> {
        let now = member.now.elapsed;
        self.heed_dissent(member);
        self.reluctant_until.take_if(|until| now >= *until);
        // A vote names the end of the log, so the log must have come to rest.
        if let Some(early) = self
            .early
            .take_if(|_| member.is_settled() && now >= self.start_at)
        {
            self.begin_round(member.round.wrapping_add(1), mesh, member);
            early
                .into_iter()
                .for_each(|(from, notification)| self.count(from, notification, mesh, member));
        }
        if self.early.is_some() {
            return None;
        }
        self.retract_if_void(mesh, member);
        let best = self.best_vote(member);
        if best > member.vote {
            self.cast(best, mesh, member);
        }
        if let Some(running) = self.running_leader(member) {
            (member.round, member.vote) = (running.round, running.vote);
            return Some(self.conclude(member));
        }
        let vote = member.vote;
        // A member that has settled counts only towards a leader that is waiting for this round's
        // votes. Any other leader that it names may be long gone.
        let has_won = |theirs: &Notification| theirs.standing == Standing::Leading;
        let is_waiting =
            vote.leader == member.id || self.tally.get(&vote.leader).is_some_and(has_won);
        let backs = |theirs: &Notification| {
            theirs.vote == vote && (theirs.standing == Standing::Looking || is_waiting)
        };
        let agrees = |id| id == member.id || self.tally.get(&id).is_some_and(backs);
        if member.is_voter(vote.leader) && member.is_quorum(agrees) {
            // No better vote will come from a member whose process has gone. After a start, one
            // that is not there yet may be starting too.
            let is_gone = |id| member.contact.is_some() && mesh.is_gone(id);
            let is_unanimous = member
                .memberships()
                .flat_map(|membership| membership.voters())
                .all(|id| agrees(id) || is_gone(id));
            if is_unanimous || now >= *self.decide_at.get_or_insert(now + FINALIZE_WAIT) {
                return Some(self.conclude(member));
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
        entry: Entry,
        mesh: &mut Mesh,
        member: &mut Member,
    ) {
        let trust = entry.trust;
        // A vote for this member says less of its sender than any other, and it may be for what
        // this member had before it lost its files.
        let is_echo = entry.claim.is_guess
            && theirs.vote.leader == member.id
            && (theirs.vote != member.own_vote() || self.roster.contains_key(&from));
        if member.is_voter(from) && !is_echo {
            self.roster.insert(from, entry);
        }
        if self.early.is_none() {
            self.retract_if_void(mesh, member);
        }
        if !trust.counts_in_elections() {
            self.early
                .iter_mut()
                .for_each(|early| _ = early.remove(&from));
            self.tally.remove(&from);
            self.settled.remove(&from);
            if trust == Trust::Doubtful
                && theirs.standing != Standing::Looking
                && member.is_voter(from)
            {
                self.settled.insert(from, theirs);
            }
        } else if let Some(early) = &mut self.early {
            early.insert(from, theirs);
        } else {
            self.count(from, theirs, mesh, member);
        }
    }

    fn count(
        &mut self,
        from: ServerId,
        theirs: Notification,
        mesh: &mut Mesh,
        member: &mut Member,
    ) {
        let is_looking = theirs.standing == Standing::Looking;
        if !member.is_voter(from) {
            if is_looking {
                mesh.remind(from, looking(member), FINALIZE_WAIT, member);
            }
            return;
        }
        if is_looking && theirs.round > member.round {
            (member.round, member.vote) = (theirs.round, Vote::NONE);
            self.tally = BTreeMap::from([(from, theirs)]);
            self.cast(self.best_vote(member), mesh, member);
        } else if is_looking && (theirs.round < member.round || theirs.vote < member.vote) {
            // It may have missed our vote, which it will adopt.
            mesh.send(from, looking(member), member);
        }
        if theirs.round == member.round {
            self.tally.insert(from, theirs);
        }
        // A voter that observes has not heard of the open reconfig that gives it its vote.
        match is_looking {
            true => self.settled.remove(&from),
            false => self.settled.insert(from, theirs),
        };
    }

    /// Within a round a vote only rises, so one that may no longer stand takes a new round.
    fn retract_if_void(&mut self, mesh: &mut Mesh, member: &mut Member) {
        if member.vote != Vote::NONE && !self.may_back(member.vote, member) {
            self.begin_round(member.round.wrapping_add(1), mesh, member);
        }
    }

    fn begin_round(&mut self, round: i64, mesh: &mut Mesh, member: &mut Member) {
        member.round = round;
        self.tally.clear();
        self.cast(self.best_vote(member), mesh, member);
    }

    fn reading<'a>(&'a self, member: &'a Member) -> Reading<'a> {
        Reading::new(&self.roster, member, member.now.elapsed - self.since)
    }

    fn may_back(&self, vote: Vote, member: &Member) -> bool {
        member.can_lead(vote.leader) && self.reading(member).may_back(vote)
    }

    /// Of its own vote and those of this round.
    fn best_vote(&self, member: &Member) -> Vote {
        let looking = self
            .tally
            .values()
            .filter(|it| it.standing == Standing::Looking);
        let own = self.reluctant_until.is_none().then(|| member.own_vote());
        let votes = looking.map(|theirs| theirs.vote).chain(own);
        let is_allowed = |&vote: &Vote| self.may_back(vote, member);
        // ZooKeeper moves on to a later round only for a real vote, so its earlier ones count too.
        let guessed = self
            .roster
            .values()
            .filter(|it| it.claim.is_guess && it.follows.is_none());
        let earlier = || guessed.map(|it| it.vote).filter(is_allowed).max();
        votes
            .filter(is_allowed)
            .max()
            .or_else(earlier)
            .unwrap_or(Vote::NONE)
    }

    fn cast(&mut self, vote: Vote, mesh: &mut Mesh, member: &mut Member) {
        member.vote = vote;
        self.decide_at = None;
        self.resend_at = member.now.elapsed + self.resend_gap;
        mesh.cast(looking(member), member);
    }

    /// A member that has the txn at which a quorum diverged, and found nothing, has the wrong tree.
    fn heed_dissent(&self, member: &mut Member) {
        if let Some(Mismatch { zxid, digest }) = self.reading(member).dissent()
            && member.applied.0 >= zxid
        {
            member.diverge(Mismatch {
                zxid,
                digest: !digest,
            });
        }
    }

    /// A member that says that it leads, and that a quorum follows. This member counts itself
    /// in: a leader that is one short, and waiting in discovery, needs exactly that. For the same
    /// reason the voters of an open reconfig do not wait for each other.
    fn running_leader(&self, member: &Member) -> Option<Notification> {
        let is_followed = |(&id, leads): (&ServerId, &Notification)| {
            let (vote, entry) = (leads.vote, self.roster.get(&id)?);
            let is_known = entry.trust == Trust::Proven || member.vote.leader == id;
            let follows = |id| match (self.settled.get(&id), self.roster.get(&id)) {
                (Some(theirs), known) => {
                    (theirs.vote.leader, theirs.vote.epoch) == (vote.leader, vote.epoch)
                        && known.is_none_or(|it| it.may_follow(entry))
                }
                (None, _) => id == member.id && is_known && self.may_back(vote, member),
            };
            let is_followed = (leads.standing, vote.leader) == (Standing::Leading, id)
                && (!member.is_beyond_repair() || self.may_back(vote, member))
                && !member.claim().kinship(&entry.claim).would_lose_writes()
                && !(entry.claim.is_guess
                    && entry.trust == Trust::Doubtful
                    && member.hard.lineage.is_closed())
                && member.membership().is_quorum(follows);
            is_followed.then_some(*leads)
        };
        self.settled.iter().find_map(is_followed)
    }

    /// For the leader of `member.vote`.
    fn conclude(&self, member: &mut Member) -> Terms {
        let (reading, leader) = (self.reading(member), member.vote.leader);
        let theirs = self
            .roster
            .get(&leader)
            .map_or(&reading.own, |it| &it.claim);
        let is_backed = self.may_back(member.vote, member);
        let terms = Terms {
            leader,
            may_promise: is_backed || reading.own.doubt.is_none(),
            is_vindicated: is_backed && reading.is_vindicated(),
            kinship: reading.own.kinship(theirs),
            is_doubtful: (self.roster.get(&leader)).is_some_and(|it| it.trust == Trust::Doubtful),
        };
        if is_backed && reading.own.doubt.is_some() {
            // Once its leader has an epoch, a first boot that is cut short no longer looks like one.
            let is_first_boot = reading.own.is_blank() && theirs.last == Zxid::ZERO;
            let highest = reading.highest_accepted_beside(leader);
            member.hard.is_trusted |= is_first_boot;
            member.hard.accepted_epoch = member.hard.accepted_epoch.max(highest);
        }
        terms
    }
}

fn looking(member: &Member) -> Notification {
    Notification {
        standing: Standing::Looking,
        vote: member.vote,
        round: member.round,
    }
}
