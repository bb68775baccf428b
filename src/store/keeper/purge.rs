//! Decides which snapshots to keep. Only those known to be whole count.

use std::collections::BTreeMap;
use std::time::Duration;

use super::remove_if_present;
use crate::config::{Config, Purge};
use crate::id::{StoreId, Zxid};
use crate::store::snapshot::SnapshotReader;
use crate::store::{Disk, DiskError, Layout, StoreError};
use crate::time::Now;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// From an earlier run, and not read by this one.
    Unread,
    Whole,
    /// Damaged, or older than the log.
    Unusable,
}

impl Verdict {
    /// Judges a reading of a snapshot, and warns if it failed.
    pub fn of<T>(reading: &Result<T, StoreError>) -> Verdict {
        match reading {
            Ok(_) => return Verdict::Whole,
            Err(StoreError::Corrupt {
                path,
                offset,
                cause,
            }) => {
                tracing::warn!("passing over {path:?}, which is damaged at byte {offset}: {cause}");
            }
            Err(error) => tracing::warn!("passing over a snapshot: {error}"),
        }
        Verdict::Unusable
    }
}

pub struct Purger {
    when: Purge,
    keep: usize,
    due_at: Option<Duration>,
    pub snapshots: BTreeMap<Zxid, Verdict>,
    verifying: Option<SnapshotReader>,
}

impl Purger {
    pub fn new(config: &Config, snapshots: BTreeMap<Zxid, Verdict>) -> Purger {
        let mut purger = Purger {
            when: config.purge,
            keep: config.snapshots_kept,
            due_at: None,
            snapshots,
            verifying: None,
        };
        purger.hurry();
        purger
    }

    pub fn is_due(&self, now: Now) -> bool {
        self.due_at.is_some_and(|due_at| due_at <= now.elapsed)
    }

    /// Purges now, unless purging is off.
    pub fn hurry(&mut self) {
        self.due_at = (self.when != Purge::Never).then_some(Duration::ZERO);
    }

    pub fn note_written(&mut self, zxid: Zxid) {
        self.snapshots.insert(zxid, Verdict::Whole);
        if self.when == Purge::AfterSnapshot {
            self.hurry();
        }
    }

    /// Verifies a block or removes a snapshot. When none is left to remove, and enough are whole,
    /// returns the zxid after which the log is still needed.
    pub fn step(
        &mut self,
        disk: &dyn Disk,
        layout: &Layout,
        store: StoreId,
        now: Now,
    ) -> Result<Option<Zxid>, DiskError> {
        let candidates = self
            .snapshots
            .iter()
            .rev()
            .filter(|(_, verdict)| **verdict != Verdict::Unusable);
        let kept: Vec<_> = candidates
            .take(self.keep)
            .map(|(&zxid, &verdict)| (zxid, verdict))
            .collect();
        let oldest = kept.get(self.keep - 1).map(|&(zxid, _)| zxid);
        if let Some(oldest) = oldest {
            if let Some(&(unread, _)) = kept.iter().find(|(_, verdict)| *verdict == Verdict::Unread)
            {
                self.verify(disk, layout, store, unread);
                return Ok(None);
            }
            if let Some(surplus) = self
                .snapshots
                .first_entry()
                .filter(|first| *first.key() < oldest)
            {
                remove_if_present(disk, &layout.snapshot(surplus.remove_entry().0))?;
                return Ok(None);
            }
        }
        self.due_at = match self.when {
            Purge::Every(interval) => Some(now.elapsed + interval),
            Purge::AfterSnapshot | Purge::Never => None,
        };
        Ok(oldest)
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
