//! When a server purges, and its steps in doing so. Only snapshots known to be whole count.

use std::collections::BTreeMap;
use std::time::Duration;

use super::purge_request;
use super::retention::{Choice, Holdings, Plan, Policy};
use crate::config::{Config, Purge};
use crate::id::{StoreId, Zxid};
use crate::store::manifest::Manifest;
use crate::store::snapshot::{SnapshotReader, Verdict};
use crate::store::{Disk, DiskError, Layout};
use crate::time::{Now, Throttle, warn_throttled};

/// Each segment that history holds is one that cannot be recycled, so another must be written
/// through. History grows by no more than this from each start, so that under load, and on a new
/// store too, the log soon runs on recycled segments.
const HISTORY_BYTES_AT_ONCE: u64 = 128 << 20;
const HISTORY_BYTES_PER_SECOND: u64 = 1 << 20;
/// Between looks for a request from `ringkeeper purge`.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const PINNED_RETRY: Duration = Duration::from_secs(1);

/// The log's part in a purge.
pub struct Rest {
    /// `None` if too few snapshots are whole.
    pub plan: Option<Plan>,
    pub was_requested: bool,
}

pub struct Purger {
    when: Purge,
    policy: Policy,
    /// In place of that, for one purge that was asked for by hand.
    requested: Option<Policy>,
    /// A write has failed for lack of space, and no purge has begun since.
    is_disk_full: bool,
    /// The snapshot whose piece of history the purge under way gives up for that.
    given_up: Option<Zxid>,
    pin_warnings: Throttle,
    due_at: Option<Duration>,
    look_at: Duration,
    /// What earlier runs left, which costs no writing to keep.
    bytes_inherited: u64,
    pub snapshots: BTreeMap<Zxid, Verdict>,
    verifying: Option<SnapshotReader>,
}

impl Purger {
    pub fn new(
        config: &Config,
        snapshots: BTreeMap<Zxid, Verdict>,
        bytes_inherited: u64,
    ) -> Purger {
        Purger {
            when: config.purge,
            policy: Policy::of(config),
            requested: None,
            is_disk_full: false,
            given_up: None,
            pin_warnings: Throttle::default(),
            due_at: (config.purge != Purge::Never).then_some(Duration::ZERO),
            look_at: LOOK_INTERVAL,
            bytes_inherited,
            snapshots,
            verifying: None,
        }
    }

    /// Whether a purge is due, or a look for a request.
    pub fn has_work(&self, now: Now) -> bool {
        self.is_due(now) || self.look_at <= now.elapsed
    }

    fn is_due(&self, now: Now) -> bool {
        self.due_at.is_some_and(|due_at| due_at <= now.elapsed)
    }

    /// Purges now, the oldest piece of history too, unless purging is off.
    pub fn note_full(&mut self) {
        if self.when != Purge::Never {
            (self.is_disk_full, self.due_at) = (true, Some(Duration::ZERO));
        }
    }

    pub fn note_written(&mut self, zxid: Zxid) {
        self.snapshots.insert(zxid, Verdict::Whole);
        if self.when == Purge::AfterSnapshot {
            self.due_at = Some(Duration::ZERO);
        }
    }

    fn look_for_request(&mut self, disk: &dyn Disk, layout: &Layout, now: Now) {
        self.look_at = now.elapsed + LOOK_INTERVAL;
        if self.requested.is_none() {
            self.requested = purge_request::read(disk, layout, self.policy);
            if self.requested.is_some() {
                tracing::info!("purging, as `ringkeeper purge` has asked");
                self.due_at = Some(Duration::ZERO);
            }
        }
    }

    /// Verifies a block or removes a snapshot. When none is left to remove, says what is left to do.
    pub fn step(
        &mut self,
        disk: &dyn Disk,
        layout: &Layout,
        manifest: &Manifest,
        now: Now,
    ) -> Result<Option<Rest>, DiskError> {
        if self.look_at <= now.elapsed {
            self.look_for_request(disk, layout, now);
        }
        if !self.is_due(now) {
            return Ok(None);
        }
        // By the time a reader is done the space may be back. If not, another write fails.
        let is_disk_full = std::mem::take(&mut self.is_disk_full);
        if disk.is_pinned(&layout.snapshot_dir) {
            if is_disk_full {
                warn_throttled!(
                    self.pin_warnings,
                    now,
                    "the disk is full, and purge waits for a backup or another ringkeeper command that reads the store: end it, or free some space"
                );
            }
            (self.given_up, self.due_at) = (None, Some(now.elapsed + PINNED_RETRY));
            return Ok(None);
        }
        if is_disk_full && self.given_up.is_none() {
            // A snapshot goes with the log, and first, which makes room for the new manifest.
            self.given_up = self.snapshots.keys().next().copied();
        }
        let holdings = Holdings {
            disk,
            layout,
            manifest,
            snapshots: &self.snapshots,
        };
        let grown = HISTORY_BYTES_AT_ONCE + HISTORY_BYTES_PER_SECOND * now.elapsed.as_secs();
        let bytes_max = self.bytes_inherited + grown;
        let policy = self.requested.unwrap_or(self.policy);
        let plan = match policy.choose(&holdings, now.wall_ms, bytes_max, self.given_up) {
            Choice::Nothing => None,
            Choice::Verify(zxid) => {
                self.verify(disk, layout, manifest.store, zxid);
                return Ok(None);
            }
            Choice::Purge(plan) => Some(plan),
        };
        if let Some(&surplus) = plan.as_ref().and_then(|plan| plan.surplus.first()) {
            self.snapshots.remove(&surplus);
            return disk
                .remove_if_present(&layout.snapshot(surplus))
                .map(|()| None);
        }
        let was_requested = self.requested.take().is_some();
        self.given_up = None;
        self.due_at = match self.when {
            Purge::Every(interval) => Some(now.elapsed + interval),
            Purge::AfterSnapshot | Purge::Never => None,
        };
        Ok(Some(Rest {
            plan,
            was_requested,
        }))
    }

    fn verify(&mut self, disk: &dyn Disk, layout: &Layout, store: StoreId, zxid: Zxid) {
        let reader = self.verifying.take().filter(|reader| reader.zxid == zxid);
        let reader = reader.map_or_else(|| SnapshotReader::open(disk, layout, store, zxid), Ok);
        match reader.and_then(|mut reader| Ok(reader.next(disk)?.map(|_| reader))) {
            Ok(Some(reader)) => self.verifying = Some(reader),
            reading => drop(self.snapshots.insert(zxid, Verdict::of(&reading))),
        }
    }
}
