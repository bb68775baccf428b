//! Whether a learner may take its leader's history, and under which id it then holds it.
//!
//! A lineage is durable before the first txn that it describes, and changes in one step with a SNAP.

use super::master::LeaderClaim;
use crate::hard_state::{Doubt, Lineage, Passwords};
use crate::id::{Epoch, ServerId, Zxid};
use crate::wire::jute::{DecodeError, Reader};
use crate::zab::claim::{Claim, Relation};
use crate::zab::election::Outcome;
use crate::zab::introduction::Introduction;
use crate::zab::leave::Leave;
use crate::zab::member::Member;
use crate::zab::trust::Trust;

pub struct SyncPlan {
    /// From the election. The leader's own claim, if it makes one, corrects its `relation`.
    outcome: Outcome,
    /// Whether it tells its leader that it has no history, in order to get a SNAP.
    wants_snap: bool,
    follows_zookeeper: bool,
    leader_claim: Option<LeaderClaim>,
    /// What its lineage and passwords become with the leader's history.
    lineage: Lineage,
    passwords: Passwords,
}

impl SyncPlan {
    pub fn new(outcome: Outcome, member: &Member) -> SyncPlan {
        SyncPlan {
            outcome,
            wants_snap: false,
            follows_zookeeper: false,
            leader_claim: None,
            lineage: member.history.lineage().clone(),
            passwords: member.history.passwords(),
        }
    }

    #[inline]
    pub fn leader(&self) -> ServerId {
        self.outcome.leader
    }

    pub fn may_promise(&self) -> bool {
        self.outcome.may_promise
    }

    pub fn wants_snap(&self) -> bool {
        self.wants_snap
    }

    pub fn follows_zookeeper(&self) -> bool {
        self.follows_zookeeper
    }

    pub fn leader_claim(&self) -> Option<LeaderClaim> {
        self.leader_claim
    }

    /// It now holds the leader's history, so others may count it towards that leader's quorum.
    pub fn note_synced(&mut self) {
        self.outcome.may_promise = true;
    }

    /// At LEADERINFO, with its trailing bytes. A leader that makes no claim was judged in the election.
    pub fn judge_leader(
        &mut self,
        epoch: Epoch,
        bytes: &[u8],
        member: &mut Member,
    ) -> Result<(), Leave> {
        let leader = self.leader();
        let introduction = Introduction::decode(bytes, leader, member).map_err(unreadable)?;
        if let Some(Introduction {
            trust, relation, ..
        }) = introduction
        {
            // The server that it elected may have dialed in, while the address leads to another.
            let is_as_elected = trust == Trust::Doubtful && self.outcome.is_doubtful;
            if let Some(why) = trust.objection().filter(|_| !is_as_elected) {
                return Err(Leave::because(format!(
                    "it will not join the server at the quorum address of member {leader}: {why}"
                )));
            }
            check_nothing_is_lost(relation)?;
            self.outcome.relation = relation;
        }
        let claim = introduction.map(|it| it.claim);
        let history = &member.history;
        let distrusts_own_tree = match history.doubt() {
            Some(Doubt::Damaged) => true,
            Some(Doubt::Diverged(_)) => !self.outcome.is_vindicated,
            Some(Doubt::Restored { .. }) => claim.is_none(),
            // It may have the tree of a leader that a quorum has since found to be wrong.
            _ => claim
                .as_ref()
                .is_some_and(|it| history.current_epoch() < it.overruled_before),
        };
        self.wants_snap =
            self.is_other_history() || history.needs_snap_in(epoch) || distrusts_own_tree;
        self.follows_zookeeper = claim.is_none();
        self.leader_claim = claim.map(|it| LeaderClaim {
            id: it.id,
            overruled_before: it.overruled_before,
        });
        if self.follows_zookeeper {
            self.passwords = self.passwords.made_public().settled();
            self.adopt(&Lineage::default(), member);
        }
        Ok(())
    }

    /// The current epoch for its ACKEPOCH. That of another history, or of one that it gives up,
    /// would mean nothing to this leader.
    pub fn epoch_to_report(&self, member: &Member) -> Epoch {
        let gives_up_history = self.wants_snap && member.history.doubt().is_some();
        match self.is_other_history() || gives_up_history {
            true => Epoch(0),
            false => member.history.current_epoch(),
        }
    }

    /// The end of the log for its ACKEPOCH.
    pub fn last_to_report(&self, member: &Member) -> Zxid {
        match self.wants_snap {
            true => Zxid::ZERO,
            false => member.txns.last(),
        }
    }

    /// The leader's lineage and passwords, just before the sync and whenever they change.
    pub fn hear_announcement(
        &mut self,
        bytes: &[u8],
        is_before_sync: bool,
        member: &mut Member,
    ) -> Result<(), Leave> {
        let mut input = Reader::new(bytes);
        let claim = Claim::decode(&mut input)
            .map_err(unreadable)?
            .ok_or_else(|| Leave::because("its leader sent an empty claim"))?;
        self.passwords = Passwords::decode(&mut input).map_err(unreadable)?;
        // The leader may have forked since LEADERINFO, at a txn before this member's last.
        if is_before_sync {
            check_nothing_is_lost(member.claim().relation(&claim))?;
        }
        if let Some(known) = &mut self.leader_claim {
            known.overruled_before = claim.overruled_before;
        }
        self.adopt(&claim.lineage, member);
        Ok(())
    }

    /// Just before a SNAP that ends at `zxid` is installed, which saves the hard state too.
    pub fn adopt_snapshot(&mut self, zxid: Zxid, member: &mut Member) {
        member
            .history
            .replace_by_snap(zxid, self.is_other_history(), member.now.elapsed);
        self.join_history(member);
        self.wants_snap = false;
    }

    fn adopt(&mut self, theirs: &Lineage, member: &mut Member) {
        let is_same = !self.is_other_history() && !member.claim().is_blank();
        self.lineage = match theirs.id() {
            // If it dropped its id, the same history could later be given a second one.
            None if is_same => member.history.lineage().opened(),
            _ => theirs.clone(),
        };
        if !self.wants_snap {
            let before = member.history.hard_state().clone();
            self.join_history(member);
            if *member.history.hard_state() != before {
                member.save();
            }
        }
    }

    fn join_history(&self, member: &mut Member) {
        member
            .history
            .join(self.lineage.clone(), self.passwords, &member.memberships);
    }

    fn is_other_history(&self) -> bool {
        self.outcome.relation != Relation::Same
    }
}

fn check_nothing_is_lost(to_leader: Relation) -> Result<(), Leave> {
    match to_leader.would_lose_writes() {
        true => Err(Leave::because(
            "its leader has another history, which lacks writes that this member has",
        )),
        false => Ok(()),
    }
}

fn unreadable(error: DecodeError) -> Leave {
    Leave::because(format!("of what its leader sent, {error}"))
}
