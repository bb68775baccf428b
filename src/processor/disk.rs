//! What the processor does about its disk: damage that scrubbing has found, and lack of space.

use std::time::Duration;

use super::Processor;
use crate::metrics::Scrubbed;

/// On a full disk it is snapshots of a tree that deletes have shrunk that let purge free the log.
const FULL_DISK_SNAPSHOT_GAP: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Care {
    is_cure_due: bool,
    snapshot_at: Duration,
}

impl Processor {
    pub(super) fn note_scrubbed(&mut self, scrubbed: Scrubbed) {
        self.core.metrics.counts.scrubbed = scrubbed;
        self.care.is_cure_due = scrubbed.needs_cure;
    }

    /// Comes with each tick.
    pub(super) fn care_for_disk(&mut self) {
        let (now, core, care) = (self.core.now.elapsed, &mut self.core, &mut self.care);
        let has_better_leader = std::mem::take(&mut core.has_better_leader);
        if !core.is_connected() || !core.zab.has_room() {
            return;
        }
        // Not at once, or the lead would go back and forth while no other member can take it.
        if has_better_leader && now >= self.reports.mode_since + core.zab.ensemble().sync_limit {
            core.zab.hand_over("its disk is full");
        }
        if !self.snapshots.is_idle() {
            return;
        }
        let has_changed = self.snapshots.newest != Some(core.state.zxid);
        if std::mem::take(&mut care.is_cure_due) {
            core.zab.roll_log();
            self.snapshots.demand();
        } else if core.zab.is_disk_full() && has_changed && now >= care.snapshot_at {
            care.snapshot_at = now + FULL_DISK_SNAPSHOT_GAP;
            self.snapshots.demand();
        }
    }
}
