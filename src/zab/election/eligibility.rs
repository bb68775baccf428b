//! Who has been heard in one election, and which candidates that lets this member back.
//!
//! ZAB is safe because any two quorums share a member that remembers what it acknowledged. A member
//! in doubt may not remember, so it votes only once the others have shown what it might have lost.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::hard_state::{Doubt, Mismatch};
use crate::id::{Epoch, ServerId, Zxid};
use crate::wire::election::Vote;
use crate::zab::claim::{Claim, Relation};
use crate::zab::member::Member;
use crate::zab::trust::Trust;

/// How many ticks an empty quorum listens for a member with data.
const FIRST_BOOT_TICKS: u32 = 2;

/// A member that is looking repeats its vote far more often than this.
const SILENCE_MAX: Duration = Duration::from_secs(4);

pub type Roster = BTreeMap<ServerId, Voter>;

/// What a voter's newest notification has shown of it.
pub struct Voter {
    pub claim: Claim,
    pub trust: Trust,
    /// Its leader, if it has one.
    pub follows: Option<ServerId>,
    pub vote: Vote,
    pub heard_at: Duration,
    /// Whether its server list counts quorums as ours does.
    pub has_same_voters: bool,
}

impl Voter {
    /// Whether the leader that it names can be this `leader`, and not its twin in a copy of the
    /// ensemble, which has the same server id and epoch. If `leader` is not proven, the follower must
    /// have exactly its history, and must not itself have moved to another server list.
    pub fn may_follow(&self, leader: &Voter) -> bool {
        let relation = self.claim.relation(&leader.claim);
        match leader.trust {
            Trust::Proven => relation.is_related(),
            _ => {
                relation == Relation::Same
                    && (!self.claim.has_moved || self.claim.id == leader.claim.id)
            }
        }
    }
}

/// The rules, applied to the roster at one moment.
pub struct Eligibility<'a> {
    own: Claim,
    roster: &'a Roster,
    member: &'a Member,
    waited: Duration,
}

impl<'a> Eligibility<'a> {
    pub fn new(roster: &'a Roster, member: &'a Member, waited: Duration) -> Eligibility<'a> {
        Eligibility {
            own: member.claim(),
            roster,
            member,
            waited,
        }
    }

    pub fn own(&self) -> &Claim {
        &self.own
    }

    /// Whether this member may cast `vote`.
    pub fn may_back(&self, vote: Vote) -> bool {
        if !self.member.memberships.can_lead(vote.leader) {
            return false;
        }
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
            && !self.member.history.is_beyond_repair()
            && self.is_covered_by(candidate)
            && self.has_heard_enough(candidate)
    }

    /// Whether its list has new voters, and no quorum has that list yet. It may not lead then, or a
    /// slip in one zoo.cfg would let it commit with fewer than a real quorum.
    pub fn is_alone_with_its_list(&self) -> bool {
        let agrees =
            |id| id == self.own.id || self.roster.get(&id).is_some_and(|it| it.has_same_voters);
        self.member.list_change().has_other_voters()
            && !self.member.memberships.current().is_quorum(agrees)
    }

    /// A member of another history that has more, and all that the others have.
    pub fn overtaken_by(&self) -> Option<&Claim> {
        let is_present = |voter: &Voter| self.member.now.elapsed < voter.heard_at + SILENCE_MAX;
        self.claims().find(|theirs| {
            self.own.relation(theirs).is_overtaken()
                && theirs.mismatch().is_none()
                && self.roster.get(&theirs.id).is_some_and(is_present)
                && self.member.memberships.can_lead(theirs.id)
                && self.is_covered_by(theirs)
        })
    }

    /// Where a quorum has parted from its leader's tree in the same way, which shows that the
    /// leader was wrong.
    pub fn dissent(&self) -> Option<Mismatch> {
        self.claims().filter_map(Claim::mismatch).find(|&mismatch| {
            let agrees = |claim: &Claim| claim.mismatch() == Some(mismatch);
            self.claims().filter(|claim| agrees(claim)).count() > 1
                && self
                    .member
                    .memberships
                    .is_quorum(|id| self.claim_of(id).is_some_and(agrees))
        })
    }

    /// Whether this member has diverged, but in the same way as a quorum, so that its tree is right.
    pub fn is_vindicated(&self) -> bool {
        self.own.mismatch().is_some() && self.own.mismatch() == self.dissent()
    }

    /// The highest epoch that a voter has accepted, leaving out `leader` and its followers. Any
    /// promise to another leader that this member may have forgotten is no higher.
    pub fn highest_accepted_beside(&self, leader: ServerId) -> Epoch {
        let others = self.claims().filter(|claim| !self.is_with(claim, leader));
        let accepted = others.map(|claim| claim.accepted);
        accepted
            .filter(|&epoch| epoch < Epoch::MAX)
            .max()
            .unwrap_or_default()
    }

    /// Whether the claim is `leader`'s, or a follower's. A follower counts only if `leader` says that
    /// it leads. Otherwise `leader` has restarted, perhaps with other files, and the follower has yet
    /// to notice.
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
        let Some(Voter { claim, trust, .. }) = self.roster.get(&vote.leader) else {
            return is_later;
        };
        trust.counts_in_elections()
            && match self.own.relation(claim) {
                // A vote that others pass on may be from before the candidate lost its files.
                Relation::Same => is_later && (own == Vote::NONE || claim.covers(&self.own)),
                Relation::Forked { ours, theirs, .. } => ours == theirs,
            }
    }

    /// Whether no voter that has been heard would lose anything under `candidate`.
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
        let Eligibility { own, member, .. } = self;
        let is_sound = |id| self.claim_of(id).is_some_and(|claim| self.is_sound(claim));
        match own.doubt {
            // It remembers its own acks, and a related fork began with all that its founder had.
            None if own.relation(candidate).is_related() => return true,
            // A quorum that looks sound may be about to find the same mismatch, so it waits.
            Some(Doubt::Diverged(_)) if member.memberships.is_quorum(is_sound) => return false,
            Some(Doubt::Diverged(_)) | None => {}
            Some(_) if own.is_trusted || member.memberships.is_quorum(|id| id == own.id) => {
                return true;
            }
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
        let has_waited = self.waited >= FIRST_BOOT_TICKS * self.member.settings.tick;
        // An empty ZooKeeper without the file `initialize` casts no vote, and has no data either.
        let is_silent = |claim: &Claim| claim.is_guess && claim.is_blank();
        let mut others = self.roster.values().map(|voter| &voter.claim);
        others.all(|claim| is_new(claim) || is_silent(claim))
            && (candidate.is_trusted
                || ((self.member.settings.may_start_empty || candidate.is_guess)
                    && (has_waited || self.has_heard_all())))
    }

    fn has_heard_all(&self) -> bool {
        self.member
            .memberships
            .voters()
            .all(|id| self.claim_of(id).is_some())
    }

    /// Whether the claim is of a member that remembers its acks, in a related history.
    fn is_sound(&self, claim: &Claim) -> bool {
        claim.doubt.is_none() && self.own.relation(claim).is_related()
    }

    /// Whether no quorum can do without the members of which `holds` is true.
    fn meet_every_quorum(&self, holds: impl Fn(&Claim) -> bool) -> bool {
        let is_other = |id| !self.claim_of(id).is_some_and(&holds);
        self.member
            .memberships
            .all()
            .all(|membership| !membership.is_quorum(is_other))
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
