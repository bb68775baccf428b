//! Who has been heard in one election, and which candidates that lets this member back.
//!
//! ZAB is safe because any two quorums share a member that remembers what it acknowledged. A member
//! in doubt may not remember, so it votes only once the others have shown what it might have lost.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::hard_state::{Doubt, Mismatch};
use crate::id::{Epoch, ServerId, Zxid};
use crate::wire::election::Vote;
use crate::zab::claim::{Claim, Kinship};
use crate::zab::member::Member;
use crate::zab::trust::Trust;

/// How many ticks an empty quorum listens for a member with data.
const FIRST_BOOT_TICKS: u32 = 2;

/// A member that is looking repeats its vote far more often than this.
const SILENCE_MAX: Duration = Duration::from_secs(4);

pub type Roster = BTreeMap<ServerId, Entry>;

/// From a voter's newest notification.
pub struct Entry {
    pub claim: Claim,
    pub trust: Trust,
    /// Its leader, if it has one.
    pub follows: Option<ServerId>,
    pub vote: Vote,
    pub heard_at: Duration,
    pub has_same_voters: bool,
}

impl Entry {
    /// Whether the leader that it names can be `leader`. Copies of an ensemble use the same server
    /// ids and epochs, so where the address is in question, only a settled member of that very
    /// history shows it.
    pub fn may_follow(&self, leader: &Entry) -> bool {
        let kinship = self.claim.kinship(&leader.claim);
        match leader.trust {
            Trust::Proven => kinship.is_related(),
            _ => {
                kinship == Kinship::Same
                    && (!self.claim.has_moved || self.claim.id == leader.claim.id)
            }
        }
    }
}

/// The roster as this member reads it at one moment.
pub struct Reading<'a> {
    pub own: Claim,
    roster: &'a Roster,
    member: &'a Member,
    waited: Duration,
}

impl<'a> Reading<'a> {
    pub fn new(roster: &'a Roster, member: &'a Member, waited: Duration) -> Reading<'a> {
        Reading {
            own: member.claim(),
            roster,
            member,
            waited,
        }
    }

    pub fn may_back(&self, vote: Vote) -> bool {
        if vote.leader == self.own.id && self.is_alone_with_its_list() {
            return false;
        }
        if self.own.doubt.is_none() && self.overtaken_by().is_none() {
            return self.is_recent(vote);
        }
        let Some(candidate) = self.claim_of(vote.leader) else {
            return false;
        };
        if self.is_vindicated() {
            let is_ally = |claim: &&Claim| claim.doubt == self.own.doubt;
            let mut allies = self.claims().filter(is_ally);
            return is_ally(&candidate) && allies.all(|ally| candidate.covers(ally));
        }
        let may_lead = !matches!(candidate.doubt, Some(Doubt::Damaged | Doubt::Diverged(_)));
        may_lead
            && !self.member.is_beyond_repair()
            && self.is_covered_by(candidate)
            && self.has_heard_enough(candidate)
    }

    /// A slip in one zoo.cfg must not let its member commit with fewer than a real quorum.
    pub fn is_alone_with_its_list(&self) -> bool {
        let agrees =
            |id| id == self.own.id || self.roster.get(&id).is_some_and(|it| it.has_same_voters);
        self.member.has_other_voters() && !self.member.membership().is_quorum(agrees)
    }

    /// A member of another history that has more, and all that the others have.
    pub fn overtaken_by(&self) -> Option<&Claim> {
        let is_present = |entry: &Entry| self.member.now.elapsed < entry.heard_at + SILENCE_MAX;
        self.claims().find(|theirs| {
            self.own.kinship(theirs).is_overtaken()
                && theirs.mismatch().is_none()
                && self.roster.get(&theirs.id).is_some_and(is_present)
                && self.member.can_lead(theirs.id)
                && self.is_covered_by(theirs)
        })
    }

    /// Where a quorum has parted from its leader's tree in the same way, which shows that the
    /// leader was wrong.
    pub fn dissent(&self) -> Option<Mismatch> {
        self.claims().filter_map(Claim::mismatch).find(|&mismatch| {
            let agrees = |claim: &Claim| claim.mismatch() == Some(mismatch);
            self.claims().filter(|claim| agrees(claim)).count() > 1
                && (self.member).is_quorum(|id| self.claim_of(id).is_some_and(agrees))
        })
    }

    pub fn is_vindicated(&self) -> bool {
        self.own.mismatch().is_some() && self.own.mismatch() == self.dissent()
    }

    /// No promise that this member may have forgotten is of a higher epoch, but one to `leader`.
    pub fn highest_accepted_beside(&self, leader: ServerId) -> Epoch {
        let others = self.claims().filter(|claim| !self.is_with(claim, leader));
        let accepted = others.map(|claim| claim.accepted);
        accepted
            .filter(|&epoch| epoch < Epoch::MAX)
            .max()
            .unwrap_or_default()
    }

    /// Whether it is `leader`, or follows it. Unless `leader` says that it leads, a follower has
    /// only not yet noticed that it has restarted, perhaps with other files.
    fn is_with(&self, claim: &Claim, leader: ServerId) -> bool {
        let is_under = |id| {
            self.roster
                .get(&id)
                .is_some_and(|it| it.follows == Some(leader))
        };
        claim.id == leader || (is_under(leader) && is_under(claim.id))
    }

    /// ZAB's own rule, for a member that remembers all that it has acknowledged.
    fn is_recent(&self, vote: Vote) -> bool {
        let own = self.member.own_vote();
        let is_later = (vote.epoch, vote.zxid) >= (own.epoch, own.zxid);
        let Some(Entry { claim, trust, .. }) = self.roster.get(&vote.leader) else {
            return is_later;
        };
        trust.counts_in_elections()
            && match self.own.kinship(claim) {
                // A vote that others pass on may be from before the candidate lost its files.
                Kinship::Same => is_later && (own == Vote::NONE || claim.covers(&self.own)),
                Kinship::Forked { ours, theirs, .. } => ours == theirs,
            }
    }

    fn is_covered_by(&self, candidate: &Claim) -> bool {
        let can_spare_diverged = self.meet_every_quorum(|claim| self.is_sound(claim));
        self.claims().all(|claim| {
            self.is_with(claim, candidate.id)
                || (can_spare_diverged && claim.mismatch().is_some())
                || candidate.covers(claim)
        })
    }

    /// Whether every acknowledged write that is left on any disk is on one that has been heard of.
    fn has_heard_enough(&self, candidate: &Claim) -> bool {
        let Reading { own, member, .. } = self;
        let is_sound = |id| self.claim_of(id).is_some_and(|claim| self.is_sound(claim));
        match own.doubt {
            // A fork began with all that its member had acknowledged.
            None if own.kinship(candidate).is_related() => return true,
            // They may be about to find the same mismatch.
            Some(Doubt::Diverged(_)) if member.is_quorum(is_sound) => return false,
            Some(Doubt::Diverged(_)) | None => {}
            Some(_) if own.is_trusted || member.is_quorum(|id| id == own.id) => return true,
            Some(_) if candidate.was_alone && candidate.doubt.is_none() => return true,
            Some(Doubt::Empty) if candidate.is_blank() && candidate.current == Epoch(0) => {
                return self.is_first_boot(candidate);
            }
            Some(_) => {}
        }
        // Files that were set aside may be the last copy, and `salvage` could still read them.
        let has_own_log =
            |claim: &Claim| !matches!(claim.doubt, Some(Doubt::Empty | Doubt::Damaged));
        let is_none_aside = self
            .claims()
            .all(|claim| claim.doubt != Some(Doubt::Damaged));
        self.meet_every_quorum(|claim| self.is_sound(claim))
            || (self.has_heard_all() && (is_none_aside || self.meet_every_quorum(has_own_log)))
    }

    fn is_first_boot(&self, candidate: &Claim) -> bool {
        let is_new = |claim: &Claim| claim.doubt == Some(Doubt::Empty) && claim.last == Zxid::ZERO;
        let has_waited = self.waited >= FIRST_BOOT_TICKS * self.member.tick;
        // ZooKeeper without a vote to give is as empty, but has not been told to begin.
        let is_silent = |claim: &Claim| claim.is_guess && claim.is_blank();
        let mut others = self.roster.values().map(|entry| &entry.claim);
        others.all(|claim| is_new(claim) || is_silent(claim))
            && (candidate.is_trusted
                || ((self.member.may_start_empty || candidate.is_guess)
                    && (has_waited || self.has_heard_all())))
    }

    fn has_heard_all(&self) -> bool {
        (self.member.memberships().flat_map(|it| it.voters())).all(|id| self.claim_of(id).is_some())
    }

    fn is_sound(&self, claim: &Claim) -> bool {
        claim.doubt.is_none() && self.own.kinship(claim).is_related()
    }

    /// Whether no quorum can do without the members of which `holds` is true.
    fn meet_every_quorum(&self, holds: impl Fn(&Claim) -> bool) -> bool {
        let is_other = |id| !self.claim_of(id).is_some_and(&holds);
        (self.member.memberships()).all(|membership| !membership.is_quorum(is_other))
    }

    fn claim_of(&self, id: ServerId) -> Option<&Claim> {
        self.claims().find(|claim| claim.id == id)
    }

    /// Its own, and those of the voters whose votes count.
    fn claims(&self) -> impl Iterator<Item = &Claim> {
        let counted = self
            .roster
            .values()
            .filter(|it| it.trust.counts_in_elections());
        [&self.own].into_iter().chain(counted.map(|it| &it.claim))
    }
}
