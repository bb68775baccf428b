//! When a leader gives up the lead, and how it drains its proposals first.

use std::time::Duration;

use super::Leader;
use super::peer::{Peer, Stage};
use crate::id::{Epoch, Zxid};
use crate::limits::IN_FLIGHT_BYTES_MAX;
use crate::zab::Leave;
use crate::zab::member::Member;

/// The longest that writes pause for a follower that is behind, or for this member's own disk.
const PATIENCE_MAX: Duration = Duration::from_millis(500);
/// A restore writes the whole tree, and is undone if its leader resigns meanwhile.
const RESTORE_GRACE: Duration = Duration::from_secs(600);

pub struct Yielding {
    why: &'static str,
    deadline: Duration,
}

impl Leader {
    fn successors<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = &'a Peer> {
        let membership = member.membership();
        let can_lead = move |&id: &_| id != member.id && membership.weight(id) > 0;
        let voters = membership.voters().filter(can_lead);
        voters.filter_map(|id| self.follower(id, Stage::Synced))
    }

    pub fn has_successor(&self, member: &Member) -> bool {
        self.is_serving() && self.successors(member).next().is_some()
    }

    pub fn begin_yield(&mut self, why: &'static str, member: &mut Member) {
        if self.yielding.is_none() {
            let deadline = member.now.elapsed + PATIENCE_MAX.min(member.tick);
            self.yielding = Some(Yielding { why, deadline });
            // A fresh contact gives every member its whole time to hold clients.
            self.ping_at = Duration::ZERO;
            self.ping(member);
        }
    }

    pub(super) fn consider_yielding(&mut self, member: &mut Member) -> Result<(), Leave> {
        self.check_own_disk(member)?;
        if self.numbered.next().is_none() {
            self.renew_epoch(member);
        }
        let Some(Yielding { why, deadline }) = self.yielding else {
            return Ok(());
        };
        let (last, now) = (member.journal.last, member.now.elapsed);
        let has_all = |peer: &Peer| peer.acked >= last && peer.pings.is_empty();
        let is_drained = member.journal.committed == last && self.successors(member).all(has_all);
        if !is_drained && now < deadline {
            return Ok(());
        }
        member.has_yielded = self.has_successor(member);
        member.counts.handovers += u64::from(member.has_yielded);
        Err(Leave::because(why))
    }

    /// The followers' disks commit for a while without this one, but soon all proposals stop.
    fn check_own_disk(&mut self, member: &mut Member) -> Result<(), Leave> {
        let (now, journal) = (member.now.elapsed, &member.journal);
        if member.is_standalone || (member.storing == 0 && journal.durable >= self.owes.0) {
            self.owes = (journal.last, now);
        }
        let is_blocked = member.storing > 0 || journal.undurable_bytes() >= IN_FLIGHT_BYTES_MAX;
        if !is_blocked || member.restoring.is_some() || journal.durable > self.progress.0 {
            self.progress = (journal.durable, now);
        }
        let are_others_enough = || member.is_quorum(|id| self.has(id, Stage::Serving));
        if now - self.progress.1 > PATIENCE_MAX && are_others_enough() {
            self.begin_yield("its disk has stalled", member);
        }
        let grace = (member.restoring.as_ref()).map_or(Duration::ZERO, |_| RESTORE_GRACE);
        match now - self.owes.1 > member.ensemble.sync_limit + grace {
            true => Err(Leave::because(
                "its own disk has not finished a write within syncLimit",
            )),
            false => Ok(()),
        }
    }

    /// Once the zxid counter is spent, only a new epoch can go on.
    fn renew_epoch(&mut self, member: &mut Member) {
        if !member.is_standalone {
            return self.begin_yield("its zxid counter is spent", member);
        }
        let epoch = Epoch(self.numbered.epoch().0 + 1);
        tracing::info!("the zxid counter is spent; going on in epoch {}", epoch.0);
        member.save_epochs(epoch, epoch);
        self.numbered = Zxid::new(epoch, 0);
    }
}
