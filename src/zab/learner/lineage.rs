//! Whether a learner may take its leader's history, and under which id it then holds it.
//!
//! A lineage is durable before the first txn that it describes, and changes in one step with a SNAP.

use super::{Learner, Stage};
use crate::hard_state::{Doubt, Lineage, Passwords, Seat};
use crate::id::Epoch;
use crate::state::State;
use crate::wire::jute::{DecodeError, Reader};
use crate::zab::Leave;
use crate::zab::claim::{Claim, Kinship};
use crate::zab::member::Member;
use crate::zab::trust::Trust;

fn unreadable(error: DecodeError) -> Leave {
    Leave::because(format!("of what its leader sent, {error}"))
}

impl Learner {
    /// At LEADERINFO. A leader that makes no claim was judged in the election.
    pub(super) fn plan_sync(
        &mut self,
        epoch: Epoch,
        introduction: &[u8],
        member: &mut Member,
    ) -> Result<(), Leave> {
        let judged = member
            .judge_introduction(self.leader, introduction)
            .map_err(unreadable)?;
        if let Some((claim, trust)) = &judged {
            // The server that it elected may have dialed in, while the address leads to another.
            let is_expected = *trust == Trust::Doubtful && self.terms.is_doubtful;
            if let Some(why) = trust.objection().filter(|_| !is_expected) {
                let leader = self.leader;
                return Err(Leave::because(format!(
                    "it will not join the server at the quorum address of member {leader}: {why}"
                )));
            }
            self.terms.kinship = self.check(claim, member)?;
        }
        let claim = judged.map(|(claim, _)| claim);
        self.wants_snap = self.terms.kinship != Kinship::Same
            || member.needs_snap_in == Some(epoch)
            || match member.hard.doubt {
                Some(Doubt::Damaged) => true,
                Some(Doubt::Diverged(_)) => !self.terms.is_vindicated,
                Some(Doubt::Restored { .. }) => claim.is_none(),
                // It may have the tree of the leader that was wrong.
                _ => (claim.as_ref())
                    .is_some_and(|it| member.hard.current_epoch < it.overruled_before),
            };
        self.follows_zookeeper = claim.is_none();
        if self.follows_zookeeper {
            self.passwords = self.passwords.made_public().settled();
            self.adopt(&Lineage::default(), member);
        }
        Ok(())
    }

    pub(super) fn hear_claim(&mut self, bytes: &[u8], member: &mut Member) -> Result<(), Leave> {
        let mut input = Reader::new(bytes);
        let claim = Claim::decode(&mut input)
            .map_err(unreadable)?
            .ok_or_else(|| Leave::because("its leader sent an empty claim"))?;
        self.passwords = Passwords::decode(&mut input).map_err(unreadable)?;
        // The leader may have forked since LEADERINFO, at a txn before this member's last.
        if matches!(self.stage, Stage::AwaitingSync) {
            self.check(&claim, member)?;
        }
        self.adopt(&claim.lineage, member);
        self.is_saving_lineage = true;
        Ok(())
    }

    fn check(&self, leader: &Claim, member: &Member) -> Result<Kinship, Leave> {
        let kinship = member.claim().kinship(leader);
        if kinship.would_lose_writes() {
            Err(Leave::because(
                "its leader has another history, which lacks writes that this member has",
            ))
        } else {
            Ok(kinship)
        }
    }

    fn adopt(&mut self, theirs: &Lineage, member: &mut Member) {
        let own = &member.hard.lineage;
        let is_same = self.terms.kinship == Kinship::Same && !member.claim().is_blank();
        self.lineage = match theirs.id() {
            // An id that is dropped could be replaced by a second one for the same history.
            None if is_same => own.opened(),
            _ => theirs.clone(),
        };
        if !self.wants_snap {
            let before = member.hard.clone();
            self.join_history(member);
            if member.hard != before {
                member.save();
            }
        }
    }

    /// Just before a SNAP is installed.
    pub(super) fn adopt_snapshot(&mut self, state: &State, member: &mut Member) {
        let hard = &mut member.hard;
        if self.terms.kinship != Kinship::Same {
            hard.seat = None;
        }
        if self.terms.kinship != Kinship::Same || hard.doubt.is_some() {
            // Its old epoch would vouch for txns that the snapshot may lack.
            hard.current_epoch = state.zxid.epoch();
        }
        if let Some(Doubt::Diverged(_)) = hard.doubt {
            (hard.doubt, hard.repairs) = (Some(Doubt::Empty), hard.repairs.saturating_add(1));
            member.repaired_at = member.now.elapsed;
        }
        self.join_history(member);
        self.wants_snap = false;
    }

    fn join_history(&self, member: &mut Member) {
        member.hard.lineage = self.lineage.clone();
        member.hard.passwords = self.passwords;
        if let Some(Doubt::Restored { .. }) = member.hard.doubt {
            member.hard.doubt = Some(Doubt::Empty);
        }
        if !matches!(member.hard.seat, Some(Seat::Member { .. })) {
            member.sit_anew();
        }
    }
}
