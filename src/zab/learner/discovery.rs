//! A learner dials its leader, says who it is, and accepts the leader's epoch.

use std::time::Duration;

use super::{Learner, Stage};
use crate::id::{ConnId, Epoch};
use crate::transport::Port;
use crate::wire::quorum::ToLeader;
use crate::zab::Leave;
use crate::zab::claim::Kinship;
use crate::zab::member::Member;

/// A Java leader opens its port only once it has finished its own election.
const DIAL_PATIENCE: Duration = Duration::from_secs(2);
const DIAL_GAP: Duration = Duration::from_millis(50);

impl Learner {
    /// The link, once it is open.
    pub(super) fn connect(&mut self, member: &mut Member) -> Result<Option<ConnId>, Leave> {
        let (Stage::Dialing { at }, now) = (&mut self.stage, member.now.elapsed) else {
            return Ok(self.link);
        };
        let is_settled = member.is_settled();
        match self.link.map(|conn| (conn, member.links.get(conn))) {
            Some((conn, link)) if link.is_open => {
                let (id, observer, accepted) =
                    (member.id, self.is_observer, member.hard.accepted_epoch);
                let claim = member.introduction();
                self.send(
                    ToLeader::Info {
                        id,
                        observer,
                        accepted,
                        membership_version: member.membership().version,
                        claim: &claim,
                    },
                    member,
                );
                (self.stage, self.heard_at) = (Stage::AwaitingEpoch, now);
                return Ok(Some(conn));
            }
            Some((conn, link)) if link.has_ended => {
                member.links.abort(conn);
                (self.link, *at) = (None, now + DIAL_GAP);
                if now - self.heard_at > DIAL_PATIENCE.min(member.ensemble.init_limit) {
                    return Err(Leave::because(format!(
                        "it cannot reach the quorum port of leader {}",
                        self.leader
                    )));
                }
            }
            // A promise from an earlier role may still be on its way to the disk.
            None if now >= *at && is_settled => {
                let line = member.line_of(self.leader).ok_or_else(|| {
                    Leave::because("its leader is in no membership that it knows")
                })?;
                self.link = Some(
                    member
                        .links
                        .dial(Port::Quorum, line.quorum.clone(), Vec::new()),
                );
            }
            _ => {}
        }
        Ok(None)
    }

    pub(super) fn accept_epoch(
        &mut self,
        epoch: Epoch,
        claim: &[u8],
        member: &mut Member,
    ) -> Result<(), Leave> {
        if epoch < member.hard.accepted_epoch || epoch > Epoch::MAX {
            return Err(Leave::because(format!(
                "its leader offers epoch {}, and it has accepted {}",
                epoch.0, member.hard.accepted_epoch.0
            )));
        }
        self.plan_sync(epoch, claim, member)?;
        let is_new = epoch > member.hard.accepted_epoch;
        if is_new {
            member.save_epochs(epoch, member.hard.current_epoch);
        }
        // The epoch of another history, or of one that it gives up, means nothing to this leader.
        let is_void =
            self.terms.kinship != Kinship::Same || (self.wants_snap && member.hard.doubt.is_some());
        let current = if is_void {
            Epoch(0)
        } else {
            member.hard.current_epoch
        };
        let current = (is_new && self.terms.may_promise).then_some(current);
        self.stage = Stage::SavingAcceptedEpoch { current };
        Ok(())
    }
}
