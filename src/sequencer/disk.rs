//! What the sequencer does about its disk: slow syncs, damage that scrubbing has found, and lack of space.

use std::time::Duration;

use super::Context;
use super::snapshots::Snapshots;
use crate::metrics::Scrubbed;
use crate::store::log::Durable;
use crate::time::{Throttle, warn_throttled};
use crate::zab::Zab;

/// On a full disk it is snapshots of a tree that deletes have shrunk that let purge free the log.
const FULL_DISK_SNAPSHOT_GAP: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct DiskHealth {
    /// A start would need a damaged file, until a new segment and a snapshot have replaced it.
    needs_snapshot: bool,
    next_snapshot_at: Duration,
    /// Whether this member's disk is full, and a learner's has been seen not to be.
    has_better_leader: bool,
    slow_syncs: Throttle,
}

impl DiskHealth {
    pub fn note_batch(&mut self, batch: &Durable, cx: &mut Context<'_>) {
        let metrics = &mut *cx.metrics;
        metrics.sync_micros.record(batch.took.as_micros() as u64);
        metrics.batch_txns.record(batch.txns as u64);
        metrics.batch_bytes.record(batch.bytes as u64);
        if batch.took > cx.config.slow_sync {
            metrics.counts.slow_syncs += 1;
            let (ms, bytes) = (batch.took.as_millis(), batch.bytes);
            warn_throttled!(
                self.slow_syncs,
                cx.now,
                "syncing {bytes} bytes of log took {ms} ms, over fsync.warningthresholdms; give dataLogDir a device of its own"
            );
        }
    }

    pub fn note_scrubbed(&mut self, scrubbed: Scrubbed, cx: &mut Context<'_>) {
        cx.metrics.counts.scrubbed = scrubbed;
        self.needs_snapshot = scrubbed.needs_cure;
    }

    /// A learner has forwarded a write that it would have refused, were its own disk full.
    pub fn note_learner_with_space(&mut self, zab: &Zab) {
        self.has_better_leader |= zab.is_disk_full();
    }

    /// `serving_since` is absent while this member has no leader.
    pub fn tick(
        &mut self,
        serving_since: Option<Duration>,
        snapshots: &mut Snapshots,
        zab: &mut Zab,
        cx: &Context<'_>,
    ) {
        let now = cx.now.elapsed;
        let has_better_leader = std::mem::take(&mut self.has_better_leader);
        let Some(since) = serving_since.filter(|_| zab.has_room()) else {
            return;
        };
        // Not at once, or the lead would go back and forth while no other member can take it.
        if has_better_leader && now >= since + zab.ensemble().sync_limit {
            zab.hand_over("its disk is full");
        }
        if !snapshots.is_idle() {
            return;
        }
        let has_changed = snapshots.newest() != Some(cx.state.zxid);
        if std::mem::take(&mut self.needs_snapshot) {
            zab.roll_log();
            snapshots.demand();
        } else if zab.is_disk_full() && has_changed && now >= self.next_snapshot_at {
            self.next_snapshot_at = now + FULL_DISK_SNAPSHOT_GAP;
            snapshots.demand();
        }
    }
}
