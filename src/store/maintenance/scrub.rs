//! Reads the retained files again, slowly, so that damage is found while the tree is in memory.
//!
//! The cure is a new segment and a new snapshot, after which a start needs no older file.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Maintenance, Report};
use crate::id::Zxid;
use crate::metrics::Scrubbed;
use crate::store::log::Recheck;
use crate::store::manifest::Manifest;
use crate::store::snapshot::{SnapshotReader, Verdict};
use crate::store::{Disk, LogPosition, SegmentNumber, StoreError};
use crate::time::Now;

const BYTES_PER_SECOND: f64 = (4 << 20) as f64;
const STEP_BYTES: u64 = 1 << 20;
/// So that a server that is often restarted is scrubbed too.
const FIRST_DELAY_MAX: Duration = Duration::from_secs(300);
const CURE_RETRY_MAX: Duration = Duration::from_secs(10);

pub struct Scrubber {
    interval: Option<Duration>,
    due_at: Duration,
    /// The files that this pass has still to read, last first.
    files: Vec<Item>,
    reading: Option<Reading>,
    pub durable: LogPosition,
    pub damaged_segments: BTreeSet<SegmentNumber>,
    pub needs_cure: bool,
    passes: u64,
    finds: u64,
}

#[derive(Clone, Copy)]
enum Item {
    Manifests,
    Snapshot(Zxid),
    Segment(SegmentNumber),
}

enum Reading {
    Snapshot(SnapshotReader),
    Segment(Recheck),
}

impl Scrubber {
    pub fn new(interval: Option<Duration>) -> Scrubber {
        Scrubber {
            interval,
            due_at: interval.map_or(Duration::MAX, |it| it.min(FIRST_DELAY_MAX)),
            files: Vec::new(),
            reading: None,
            durable: LogPosition::default(),
            damaged_segments: BTreeSet::new(),
            needs_cure: false,
            passes: 0,
            finds: 0,
        }
    }

    pub fn is_due(&self, now: Now) -> bool {
        self.due_at <= now.elapsed
    }

    /// The file being read may have been replaced or cut.
    pub fn reopen(&mut self) {
        self.reading = None;
    }

    /// A new file, which has just been read through, has this number from now on.
    pub fn note_packed(&mut self, number: SegmentNumber) {
        if matches!(self.files.last(), Some(Item::Segment(it)) if *it == number) {
            self.reopen();
        }
    }
}

impl Maintenance {
    pub(super) fn scrub(&mut self, disk: &dyn Disk, now: Now) {
        if self.scrubber.files.is_empty() {
            let segments = self.manifest.segments.iter().rev();
            let segments = segments.map(|listed| Item::Segment(listed.segment.number));
            let snapshots = self.purger.snapshots.keys().copied().map(Item::Snapshot);
            self.scrubber.files = segments.chain(snapshots).chain([Item::Manifests]).collect();
        }
        let file = *self.scrubber.files.last().expect("a pass has a file");
        let (reading, finds) = (self.scrubber.reading.take(), self.scrubber.finds);
        let read = match file {
            Item::Manifests => self.scrub_manifests(disk),
            Item::Snapshot(zxid) => self.scrub_snapshot(zxid, reading, disk),
            Item::Segment(number) => self.scrub_segment(number, reading, disk),
        };
        let bytes = read.unwrap_or_else(|error| {
            self.note_unread(file, &error);
            0
        });
        let scrubber = &mut self.scrubber;
        scrubber.due_at = now.elapsed + Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
        scrubber.files.pop_if(|_| scrubber.reading.is_none());
        if scrubber.files.is_empty() {
            scrubber.passes += 1;
            let (interval, needs_cure) = (scrubber.interval, self.report_scrub());
            let most = if needs_cure {
                CURE_RETRY_MAX
            } else {
                Duration::MAX
            };
            self.scrubber.due_at = now.elapsed + interval.expect("it was due").min(most);
        } else if scrubber.finds > finds {
            self.report_scrub();
        }
    }

    fn scrub_manifests(&mut self, disk: &dyn Disk) -> Result<u64, StoreError> {
        for (dir, name) in self.layout.manifests() {
            let path = dir.join(name);
            match Manifest::load_copy(disk, &path) {
                Ok(Some(copy)) if copy.generation == self.manifest.generation => continue,
                Err(error) if !error.is_damage() => return Err(error),
                _ => tracing::error!("{path:?} is damaged or missing; writing it again"),
            }
            self.scrubber.finds += 1;
            self.is_dirty = true;
        }
        Ok(0)
    }

    /// This and the next return how much they read, and leave a reading if there is more.
    fn scrub_snapshot(
        &mut self,
        zxid: Zxid,
        reading: Option<Reading>,
        disk: &dyn Disk,
    ) -> Result<u64, StoreError> {
        let verdict = self.purger.snapshots.get_mut(&zxid);
        let Some(verdict) = verdict.filter(|it| **it != Verdict::Unusable) else {
            return Ok(0);
        };
        let mut reader = match reading {
            Some(Reading::Snapshot(reader)) => reader,
            _ => SnapshotReader::open(disk, &self.layout, self.manifest.store, zxid)?,
        };
        let Some(block) = reader.next(disk)? else {
            *verdict = Verdict::Whole;
            return Ok(0);
        };
        self.scrubber.reading = Some(Reading::Snapshot(reader));
        Ok(block.len() as u64)
    }

    fn scrub_segment(
        &mut self,
        number: SegmentNumber,
        reading: Option<Reading>,
        disk: &dyn Disk,
    ) -> Result<u64, StoreError> {
        let (manifest, scrubber) = (&self.manifest, &mut self.scrubber);
        let at = manifest.place_of(number);
        let Some(at) = at.filter(|_| !scrubber.damaged_segments.contains(&number)) else {
            return Ok(0);
        };
        let from = match reading {
            Some(Reading::Segment(from)) => Some(from),
            _ => None,
        };
        let store = (disk, &self.layout, manifest);
        let rest = Recheck::step(from, store, at, scrubber.durable, STEP_BYTES)?;
        scrubber.reading = rest.map(Reading::Segment);
        Ok(STEP_BYTES.min(manifest.segments[at].segment.size))
    }

    fn note_unread(&mut self, file: Item, error: &StoreError) {
        if !error.is_damage() {
            return tracing::warn!("scrubbing passes over a file: {error}");
        }
        tracing::error!(
            "{}; no txn is lost, and a new snapshot will do without this file: check the device",
            error.cause()
        );
        self.scrubber.finds += 1;
        match file {
            Item::Manifests => {}
            Item::Snapshot(zxid) => _ = self.purger.snapshots.insert(zxid, Verdict::Unusable),
            Item::Segment(number) => _ = self.scrubber.damaged_segments.insert(number),
        }
    }

    /// Returns whether a start would need a file that is damaged.
    pub(super) fn report_scrub(&mut self) -> bool {
        let (manifest, scrubber) = (&self.manifest, &mut self.scrubber);
        let damaged = &mut scrubber.damaged_segments;
        damaged.retain(|&number| manifest.place_of(number).is_some());
        let snapshots = self.purger.snapshots.range(manifest.log_start..);
        let newest = snapshots.clone().next_back();
        let base = newest.map_or(manifest.log_start, |(&zxid, _)| zxid);
        let is_needed =
            |&number| manifest.place_of(number) >= Some(manifest.first_needed_after(base));
        let is_unusable = |(_, verdict): &(_, &Verdict)| **verdict == Verdict::Unusable;
        let needs_cure = newest.as_ref().is_some_and(is_unusable) || damaged.iter().any(is_needed);
        scrubber.needs_cure = needs_cure;
        // A start leaves a segment behind only once the manifest names the next.
        let reports = match damaged.is_empty() {
            true => &mut self.reports,
            false => &mut self.unsaved,
        };
        reports.push(Report::Scrubbed(Scrubbed {
            passes: scrubber.passes,
            finds: scrubber.finds,
            damaged_files: damaged.len() + snapshots.filter(is_unusable).count(),
            needs_cure,
        }));
        needs_cure
    }
}
