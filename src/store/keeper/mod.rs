//! The background role: spare segments, snapshots, purge, and the manifest that they all change.
//!
//! Work comes in short steps, most urgent first, so a large snapshot never keeps the log waiting
//! long for a segment. A failed write is fatal, except for lack of space in a file not yet relied on.

mod feed;
mod purge;
mod rewrite;
mod spares;

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::SmallRng;

use self::feed::Feed;
pub use self::feed::Part;
pub use self::purge::Verdict;
use self::purge::{Purger, Rest};
pub use self::rewrite::Rewrite;
use self::rewrite::Rewriting;
use self::spares::Spares;
use super::log::{Link, Segment, SegmentNumber};
use super::manifest::{Listed, Manifest, Usage};
use super::snapshot::SnapshotWriter;
use super::{Disk, DiskError, Layout, StoreError};
use crate::config::Config;
use crate::id::{ConnId, Epoch, Zxid};
use crate::state::{FrozenState, State};
use crate::time::{Now, Throttle, warn_throttled};

/// One for the next roll, and one in case it is slow to replace.
const SPARES: usize = 2;
/// Steps that purge and snapshots may take after each spare. A log that uses spares as fast as
/// they are made would otherwise leave them none, and grow until the disk is full.
const STEPS_BETWEEN_SPARES: u32 = 8;
const FULL_DISK_RETRY: Duration = Duration::from_secs(1);

/// The files that recovery found.
pub struct Inventory {
    pub(super) manifest: Manifest,
    pub(super) snapshots: BTreeMap<Zxid, Verdict>,
}

pub enum Request {
    /// The state must be committed, and durable in the log.
    Snapshot(FrozenState),
    SaveEpochs {
        accepted: Epoch,
        current: Epoch,
    },
    /// From the log, which has stopped at this link.
    Rewrite(Rewrite, Link),
    /// Starts on what the learner behind `link` lacks. The log must be durable through `state`.
    Feed {
        link: ConnId,
        after: Zxid,
        state: FrozenState,
        log_bytes_max: usize,
    },
    FeedMore(ConnId),
    EndFeed(ConnId),
    /// A segment's first write is durable.
    Started {
        segment: SegmentNumber,
        follows: Zxid,
    },
    /// The log has stopped for good.
    Seal(Link),
}

pub enum Report {
    /// Pre-written and durably listed.
    Spare(Segment),
    /// `bytes` is absent if there was no room for it.
    SnapshotEnded {
        bytes: Option<u64>,
    },
    /// Epochs are saved, or a SNAP is installed.
    Stored,
    /// The state at the cut, if the log could be cut there.
    Truncated(Option<Box<State>>),
    /// A rewrite is over, and the log goes on from here.
    Resume(Link),
    Fed(ConnId, Part),
    Sealed,
}

/// One step of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    SaveManifest,
    Rewrite,
    Spare,
    Feed(ConnId),
    Purge,
    Snapshot,
}

pub struct Keeper {
    layout: Layout,
    manifest: Manifest,
    /// With `forceSync=no`, the first segment that may hold writes not yet synced.
    unsynced_from: Option<SegmentNumber>,
    spares: Spares,
    spare_retry_at: Duration,
    steps_before_spare: u32,
    purger: Purger,
    snapshot: Option<SnapshotWriter>,
    rewriting: Option<Rewriting>,
    feeds: BTreeMap<ConnId, Feed>,
    /// What may be reported once the manifest is saved.
    unsaved: Vec<Report>,
    reports: Vec<Report>,
    sealed: bool,
    full_warnings: Throttle,
}

impl Keeper {
    pub fn new(
        disk: &dyn Disk,
        layout: Layout,
        Inventory {
            mut manifest,
            snapshots,
        }: Inventory,
        config: &Config,
        segment_bytes: u64,
        rng: SmallRng,
    ) -> Result<Keeper, DiskError> {
        let snapshot_bytes = snapshots
            .keys()
            .filter_map(|&zxid| disk.len(&layout.snapshot(zxid)).ok());
        let inherited = manifest.bytes_from(0) + snapshot_bytes.sum::<u64>();
        Ok(Keeper {
            spares: Spares::gather(disk, &layout, &mut manifest, segment_bytes, rng)?,
            spare_retry_at: Duration::ZERO,
            steps_before_spare: 0,
            purger: Purger::new(config, snapshots, inherited),
            unsynced_from: (!config.force_sync).then_some(manifest.next_segment),
            layout,
            manifest,
            snapshot: None,
            rewriting: None,
            feeds: BTreeMap::new(),
            unsaved: Vec::new(),
            reports: Vec::new(),
            sealed: false,
            full_warnings: Throttle::default(),
        })
    }

    pub fn request(&mut self, request: Request) {
        match request {
            Request::Snapshot(state) => {
                self.snapshot = Some(SnapshotWriter::new(self.manifest.store, state))
            }
            Request::Rewrite(rewrite, end) => self.begin_rewrite(rewrite, end),
            Request::Feed {
                link,
                after,
                state,
                log_bytes_max,
            } => {
                _ = self
                    .feeds
                    .insert(link, Feed::new(after, state, log_bytes_max))
            }
            Request::FeedMore(link) => {
                _ = self
                    .feeds
                    .entry(link)
                    .and_modify(|feed| feed.is_wanted = true)
            }
            Request::EndFeed(link) => _ = self.feeds.remove(&link),
            Request::SaveEpochs { accepted, current } => {
                (self.manifest.accepted_epoch, self.manifest.current_epoch) = (accepted, current);
                self.unsaved.push(Report::Stored);
            }
            // Saved along with the spare that replaces it.
            Request::Started { segment, follows } => self.manifest.note_started(segment, follows),
            Request::Seal(end) => {
                self.manifest.seal(end);
                self.sealed = true;
                self.unsaved.push(Report::Sealed);
            }
        }
    }

    pub fn take_reports(&mut self) -> Vec<Report> {
        std::mem::take(&mut self.reports)
    }

    pub fn next_job(&self, now: Now) -> Option<Job> {
        let spares = self
            .manifest
            .segments
            .iter()
            .rev()
            .take_while(|listed| listed.usage == Usage::Spare);
        let spare =
            (spares.count() < SPARES && now.elapsed >= self.spare_retry_at).then_some(Job::Spare);
        let purge = self.purger.has_work(now).then_some(Job::Purge);
        let wanted = self.feeds.iter().find(|(_, feed)| feed.is_wanted);
        let feed = wanted.map(|(&link, _)| Job::Feed(link));
        let upkeep = feed
            .or(purge)
            .or(self.snapshot.as_ref().map(|_| Job::Snapshot));
        if !self.unsaved.is_empty() {
            Some(Job::SaveManifest)
        } else if self.sealed {
            None
        } else if self.rewriting.is_some() {
            Some(Job::Rewrite)
        } else if self.steps_before_spare > 0 {
            upkeep.or(spare)
        } else {
            spare.or(upkeep)
        }
    }

    pub fn run(&mut self, job: Job, disk: &dyn Disk, now: Now) -> Result<(), StoreError> {
        self.steps_before_spare = self.steps_before_spare.saturating_sub(1);
        match job {
            Job::SaveManifest => self.save_manifest(disk)?,
            Job::Rewrite => self.rewrite(disk)?,
            Job::Spare => self.make_spare(disk, now)?,
            Job::Feed(link) => self.feed(link, disk),
            Job::Purge => self.purge(disk, now)?,
            Job::Snapshot => self.write_snapshot(disk, now)?,
        }
        Ok(())
    }

    fn feed(&mut self, link: ConnId, disk: &dyn Disk) {
        let Some(mut feed) = self.feeds.remove(&link) else {
            return;
        };
        let part = feed.next_part(disk, &self.layout, &self.manifest);
        if matches!(part, Part::Snapshot { is_last: false, .. }) {
            self.feeds.insert(link, feed);
        }
        self.reports.push(Report::Fed(link, part));
    }

    fn save_manifest(&mut self, disk: &dyn Disk) -> Result<(), DiskError> {
        self.sync_log(disk)?;
        match self.manifest.save(disk, &self.layout) {
            // Each try writes a new file, so this repeats no failed sync.
            Err(error) if error.is_full() => {
                tracing::warn!("{error}; dropping unfinished and reusable files: free some space");
                self.spares.release(disk, &self.layout)?;
                self.abandon_snapshot(disk)?;
                self.manifest.save(disk, &self.layout)?;
            }
            result => result?,
        }
        self.reports.append(&mut self.unsaved);
        Ok(())
    }

    /// The manifest and snapshots vouch for the log, so with `forceSync=no` it is synced first.
    fn sync_log(&mut self, disk: &dyn Disk) -> Result<(), DiskError> {
        let Some(from) = &mut self.unsynced_from else {
            return Ok(());
        };
        for Listed { segment, usage } in &self.manifest.segments {
            if segment.number >= *from {
                disk.sync(&self.layout.segment(segment.number))?;
                if *usage != Usage::Spare {
                    *from = segment.number;
                }
            }
        }
        Ok(())
    }

    fn make_spare(&mut self, disk: &dyn Disk, now: Now) -> Result<(), DiskError> {
        match self.spares.step(disk, &self.layout, &mut self.manifest) {
            Ok(None) => {}
            Ok(Some(segment)) => {
                self.manifest.segments.push(Listed {
                    segment,
                    usage: Usage::Spare,
                });
                self.unsaved.push(Report::Spare(segment));
                self.steps_before_spare = STEPS_BETWEEN_SPARES;
            }
            Err(error) if error.is_full() => {
                warn_throttled!(
                    self.full_warnings,
                    now,
                    "{error}; writes will wait once the log is full: free some space"
                );
                self.spare_retry_at = now.elapsed + FULL_DISK_RETRY;
                self.purger.note_full();
                self.spares.abandon(disk, &self.layout)?;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn purge(&mut self, disk: &dyn Disk, now: Now) -> Result<(), DiskError> {
        let step = self.purger.step(disk, &self.layout, &self.manifest, now)?;
        let Some(Rest {
            plan,
            was_requested,
        }) = step
        else {
            return Ok(());
        };
        if let Some(plan) = plan {
            // Whoever purges by hand wants the space.
            let bytes_held = if was_requested { 0 } else { plan.bytes_unused };
            self.spares.hold_up_to(disk, bytes_held)?;
            self.purge_log(disk, plan.log_after)?;
        }
        match was_requested {
            true => remove_if_present(disk, &self.layout.purge_request()),
            false => Ok(()),
        }
    }

    fn purge_log(&mut self, disk: &dyn Disk, through: Zxid) -> Result<(), DiskError> {
        let unlisted = self.manifest.unlist_through(through);
        if unlisted.is_empty() {
            return Ok(());
        }
        self.save_manifest(disk)?;
        let mut files = unlisted
            .iter()
            .map(|listed| self.layout.segment(listed.segment.number));
        files.try_for_each(|file| self.spares.recycle(disk, file))
    }

    fn write_snapshot(&mut self, disk: &dyn Disk, now: Now) -> Result<(), DiskError> {
        self.sync_log(disk)?;
        let Some(writer) = &mut self.snapshot else {
            return Ok(());
        };
        let bytes = match writer.step(disk, &self.layout, &self.layout.snapshot(writer.zxid)) {
            Ok(None) => return Ok(()),
            Ok(Some(bytes)) => {
                tracing::debug!("wrote snapshot {} of {bytes} bytes", writer.zxid);
                self.purger.note_written(writer.zxid);
                bytes
            }
            Err(error) if error.is_full() => {
                warn_throttled!(
                    self.full_warnings,
                    now,
                    "{error}; giving up this snapshot: free some space"
                );
                return self.abandon_snapshot(disk);
            }
            Err(error) => return Err(error),
        };
        self.snapshot = None;
        self.reports
            .push(Report::SnapshotEnded { bytes: Some(bytes) });
        Ok(())
    }

    /// For lack of space.
    fn abandon_snapshot(&mut self, disk: &dyn Disk) -> Result<(), DiskError> {
        self.purger.note_full();
        if self.snapshot.take().is_some() {
            self.reports.push(Report::SnapshotEnded { bytes: None });
        }
        remove_if_present(disk, &self.layout.unfinished_snapshot())
    }
}

pub(super) fn remove_if_present(disk: &dyn Disk, file: &std::path::Path) -> Result<(), DiskError> {
    disk.remove(file)
        .or_else(|error| match error.source.kind() {
            std::io::ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        })
}
