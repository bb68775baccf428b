//! The background role: spare segments, snapshots, purge, packing, scrubbing, the mark and the manifest.
//!
//! Work comes in short steps, most urgent first, so a large snapshot never keeps the log waiting
//! long for a segment. A failed write is fatal, except for lack of space.

mod feed;
mod marker;
mod pack;
mod purge;
pub mod purge_request;
pub mod retention;
mod rewrite;
mod scrub;
mod shortage;
mod sizing;
mod spares;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use rand::rngs::SmallRng;

use self::feed::Feed;
pub use self::feed::Part;
use self::marker::Marker;
use self::pack::Packing;
use self::purge::{Purger, Rest};
pub use self::rewrite::Rewrite;
use self::rewrite::Rewriting;
use self::scrub::Scrubber;
use self::shortage::{Lack, Shortage};
pub use self::sizing::SegmentSizes;
use self::spares::{Need, Spares};
use super::log::Mark;
use super::manifest::{Base, Listed, Manifest, Usage};
use super::recovery::Inventory;
use super::snapshot::SnapshotWriter;
use super::{
    Action, Disk, DiskError, Layout, LogEnd, Segment, SegmentNumber, StoreChange, StoreError,
    replaced, reserve,
};
use crate::config::Config;
use crate::hard_state::HardState;
use crate::id::{ConnId, Zxid};
use crate::metrics::Scrubbed;
use crate::state::{FrozenState, State};
use crate::time::{Now, Throttle, warn_throttled};

/// One for the next roll, and one in case it is slow to replace.
const SPARES: usize = 2;
/// Steps that purge and snapshots may take after each spare. A log that uses spares as fast as
/// they are made would otherwise leave them none, and grow until the disk is full.
const STEPS_BETWEEN_SPARES: u32 = 8;
/// Between looks at the age of replaced states.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);

pub enum Request {
    /// The state must be committed, and durable in the log.
    Snapshot(FrozenState),
    Save(Box<HardState>),
    /// From the log, which has stopped at this link.
    Rewrite(Rewrite, LogEnd),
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
    /// A block of zeros may be on its way to this segment.
    Zeros(SegmentNumber),
    /// How far the log is durable, at each tick and before a rewrite.
    Durable(Mark),
    /// The server is to stop, so nothing may wait for space any more.
    Stopping,
    /// The log has stopped for good.
    Seal(LogEnd),
}

pub enum Report {
    /// Pre-written and durably listed.
    Spare(Segment),
    /// `bytes` is absent if there was no room for it.
    SnapshotEnded {
        bytes: Option<u64>,
    },
    Stored(StoreChange),
    /// The state at the cut, if the log could be cut there.
    Truncated(Option<Box<State>>),
    /// A rewrite is over, and the log goes on from here.
    Resume(LogEnd),
    Fed(ConnId, Part),
    Space {
        is_full: bool,
    },
    Scrubbed(Scrubbed),
    Sealed,
}

/// One step of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    Mark,
    SaveManifest,
    Rewrite,
    Spare,
    Feed(ConnId),
    Purge,
    Snapshot,
    Pack,
    Expire,
    Scrub,
}

pub struct Maintenance {
    layout: Layout,
    manifest: Manifest,
    /// With `forceSync=no`, the first segment that may hold writes not yet synced.
    unsynced_from: Option<SegmentNumber>,
    marker: Marker,
    spares: Spares,
    shortage: Shortage,
    steps_before_spare: u32,
    purger: Purger,
    packing: Packing,
    scrubber: Scrubber,
    /// When replaced states are next held to their bounds, if there are any.
    expiry_at: Option<Duration>,
    snapshot: Option<SnapshotWriter>,
    compresses_snapshots: bool,
    rewriting: Option<Rewriting>,
    feeds: BTreeMap<ConnId, Feed>,
    /// Whether the manifest must be saved, even with nothing to report.
    is_dirty: bool,
    /// What may be reported, and which files may be reused, once the manifest is saved.
    unsaved: Vec<Report>,
    unlisted: Vec<Segment>,
    reports: Vec<Report>,
    is_stopping: bool,
    sealed: bool,
    full_warnings: Throttle,
}

impl Maintenance {
    pub fn new(
        disk: &dyn Disk,
        layout: Layout,
        Inventory {
            mut manifest,
            snapshots,
        }: Inventory,
        config: &Config,
        (sizes, packed_percent_max): (SegmentSizes, u64),
        rng: SmallRng,
    ) -> Result<Maintenance, DiskError> {
        let snapshot_bytes = snapshots
            .keys()
            .filter_map(|&zxid| disk.len(&layout.snapshot(zxid)).ok());
        let inherited = manifest.bytes_from(0) + snapshot_bytes.sum::<u64>();
        Ok(Maintenance {
            spares: Spares::gather(disk, &layout, &mut manifest, sizes, rng)?,
            marker: Marker::new(disk, &layout)?,
            shortage: Shortage::default(),
            steps_before_spare: 0,
            purger: Purger::new(config, snapshots, inherited),
            packing: Packing::new(packed_percent_max),
            scrubber: Scrubber::new(config.scrub_interval),
            expiry_at: replaced::is_any_held(disk, &layout)?.then_some(Duration::ZERO),
            unsynced_from: (!config.force_sync).then_some(manifest.next_segment),
            layout,
            manifest,
            snapshot: None,
            compresses_snapshots: config.compresses_snapshots,
            rewriting: None,
            feeds: BTreeMap::new(),
            is_dirty: false,
            unsaved: Vec::new(),
            unlisted: Vec::new(),
            reports: Vec::new(),
            is_stopping: false,
            sealed: false,
            full_warnings: Throttle::default(),
        })
    }

    pub fn request(&mut self, request: Request) {
        match request {
            Request::Snapshot(state) => {
                let writer = SnapshotWriter::new(self.manifest.store, state);
                self.snapshot.insert(writer).compresses = self.compresses_snapshots;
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
            Request::Save(hard_state) => {
                self.manifest.hard_state = *hard_state;
                self.unsaved.push(Report::Stored(StoreChange::HardState));
            }
            Request::Zeros(segment) => self.spares.note_zeros(segment),
            Request::Durable(mark) => {
                self.scrubber.durable = mark.position;
                self.marker.note(mark, &self.manifest);
            }
            Request::Stopping => self.is_stopping = true,
            // Saved along with the spare that replaces it.
            Request::Started { segment, follows } => {
                self.manifest.note_started(segment, follows);
                if let Some(at) = self.manifest.place_of(segment) {
                    (self.spares.sizing).note_started(self.manifest.segments[at].segment.size);
                }
            }
            Request::Seal(end) => {
                self.manifest.seal(end);
                (self.is_stopping, self.sealed) = (true, true);
                self.unsaved.push(Report::Sealed);
            }
        }
    }

    pub fn take_reports(&mut self) -> Vec<Report> {
        std::mem::take(&mut self.reports)
    }

    fn spares_listed(&self) -> usize {
        let listed = self.manifest.segments.iter().rev();
        listed.take_while(|it| it.usage == Usage::Spare).count()
    }

    pub fn next_job(&self, now: Now) -> Option<Job> {
        let may_retry = self.is_stopping || now.elapsed >= self.shortage.retry_at;
        let has_tried = self.is_stopping && self.shortage.is_on();
        let spare =
            (self.spares_listed() < SPARES && may_retry && !has_tried).then_some(Job::Spare);
        let pack = self
            .packing
            .is_due(&self.manifest, now)
            .then_some(Job::Pack);
        let purge = self.purger.has_work(now).then_some(Job::Purge);
        let wanted = self.feeds.iter().find(|(_, feed)| feed.is_wanted);
        let feed = wanted.map(|(&link, _)| Job::Feed(link));
        let upkeep = feed
            .or(purge)
            .or(self.snapshot.as_ref().map(|_| Job::Snapshot))
            .or(pack)
            .or((self.expiry_at.filter(|&at| at <= now.elapsed)).map(|_| Job::Expire));
        let scrub = self.scrubber.is_due(now).then_some(Job::Scrub);
        let may_purge = !self.sealed && self.manifest.base != Base::Incoming;
        if self.marker.is_due(now) {
            Some(Job::Mark)
        } else if self.shortage.is_on() && may_purge && purge.is_some() {
            purge
        } else if self.sealed && self.scrubber.needs_cure && self.snapshot.is_some() {
            // The next start would be refused without it.
            Some(Job::Snapshot)
        } else if self.is_dirty || !self.unsaved.is_empty() {
            may_retry.then_some(Job::SaveManifest)
        } else if self.sealed {
            None
        } else if self.rewriting.is_some() {
            may_retry.then_some(Job::Rewrite)
        } else if self.packing.is_owed && spare.is_some() && pack.is_some() {
            pack
        } else if self.steps_before_spare > 0 {
            upkeep.or(spare).or(scrub)
        } else {
            spare.or(upkeep).or(scrub)
        }
    }

    pub fn run(&mut self, job: Job, disk: &dyn Disk, now: Now) -> Result<(), StoreError> {
        self.steps_before_spare = self.steps_before_spare.saturating_sub(1);
        match self.attempt(job, disk, now) {
            Err(StoreError::Disk(error))
                if error.is_full() && (job == Job::Spare || !self.is_stopping) =>
            {
                Ok(self.note_shortage(error, disk, now)?)
            }
            done => done,
        }
    }

    /// A job that fails for lack of space is left ready to be tried again.
    fn attempt(&mut self, job: Job, disk: &dyn Disk, now: Now) -> Result<(), StoreError> {
        match job {
            Job::Mark => self.marker.save(disk, &self.layout, &self.manifest, now)?,
            Job::SaveManifest => self.save_manifest(disk)?,
            Job::Rewrite => self.rewrite(disk)?,
            Job::Spare => self.make_spare(disk, now)?,
            Job::Pack => self.pack(disk, now)?,
            Job::Feed(link) => self.feed(link, disk),
            Job::Purge => self.purge(disk, now)?,
            Job::Snapshot => self.write_snapshot(disk, now)?,
            Job::Expire => {
                let is_any_left =
                    replaced::expire(disk, &self.layout, self.manifest.store, now.wall_ms)?;
                self.expiry_at = is_any_left.then_some(now.elapsed + EXPIRY_INTERVAL);
            }
            Job::Scrub => self.scrub(disk, now),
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
                self.spares.release(disk, &self.layout)?;
                self.abandon_snapshot(disk)?;
                self.manifest.save(disk, &self.layout)?;
            }
            result => result?,
        }
        self.is_dirty = false;
        self.reports.append(&mut self.unsaved);
        if self.shortage.lack.is_none() && self.rewriting.is_none() {
            self.end_shortage();
        }
        for segment in std::mem::take(&mut self.unlisted) {
            match segment.is_packed || self.scrubber.damaged_segments.contains(&segment.number) {
                true => disk.remove_if_present(&self.layout.file_of(segment))?,
                false => self.spares.recycle(disk, &self.layout, segment.number)?,
            }
        }
        Ok(())
    }

    /// These have been taken off the manifest in memory.
    fn note_unlisted(&mut self, segments: &[Listed]) {
        (self.unlisted).extend(segments.iter().map(|listed| listed.segment));
        self.is_dirty |= !segments.is_empty();
    }

    /// The manifest and snapshots vouch for the log, so with `forceSync=no` it is synced first.
    fn sync_log(&mut self, disk: &dyn Disk) -> Result<(), DiskError> {
        let Some(from) = &mut self.unsynced_from else {
            return Ok(());
        };
        for Listed { segment, usage } in &self.manifest.segments {
            if segment.number >= *from {
                match disk.sync(&self.layout.file_of(*segment)) {
                    // Scrubbing reports a segment that is gone.
                    Err(error) if error.source.kind() == ErrorKind::NotFound => {}
                    synced => synced?,
                }
                if *usage != Usage::Spare {
                    *from = segment.number;
                }
            }
        }
        Ok(())
    }

    fn make_spare(&mut self, disk: &dyn Disk, now: Now) -> Result<(), DiskError> {
        let space = disk.space(&self.layout.log_dir);
        self.spares.sizing.review(space, now.elapsed);
        let room = space.map(|it| (self.spares.room(it), self.spares.sizing.headroom(it)));
        self.packing.is_urgent = room.is_some_and(|(room, headroom)| room < 4 * headroom);
        let has_none = self.spares_listed() == 0;
        let need = match room {
            Some((room, headroom)) if room < headroom => {
                let fits = room >= self.spares.sizing.bounds.least;
                (has_none && fits && self.shortage.is_full()).then_some(Need::LastResort)
            }
            _ => {
                // Writes need not wait until a whole segment is written through.
                if room.is_some() && self.shortage.lack == Some(Lack::Foreseen) {
                    self.end_shortage();
                }
                Some(if has_none { Need::Soon } else { Need::Later })
            }
        };
        let made = match need {
            Some(need) => (self.spares)
                .step((disk, &self.layout), &mut self.manifest, need, now.elapsed)
                .map_err(|error| (Lack::Met, error)),
            None => Err((
                Lack::Foreseen,
                DiskError {
                    action: Action::MakeSegment,
                    path: self.layout.log_dir.clone(),
                    source: ErrorKind::StorageFull.into(),
                },
            )),
        };
        match made {
            Ok(None) => Ok(()),
            Ok(Some(segment)) => {
                let usage = Usage::Spare;
                self.manifest.segments.push(Listed { segment, usage });
                self.unsaved.push(Report::Spare(segment));
                self.steps_before_spare = STEPS_BETWEEN_SPARES;
                self.packing.is_owed = self.packing.is_urgent;
                self.shortage.lack = (need == Some(Need::LastResort)).then_some(Lack::Foreseen);
                reserve::restore(disk, &self.layout)
            }
            Err((lack, error)) if error.is_full() => {
                self.shortage.lack = Some(lack);
                self.spares.abandon(disk, &self.layout).and(Err(error))
            }
            Err((_, error)) => Err(error),
        }
    }

    fn purge(&mut self, disk: &dyn Disk, now: Now) -> Result<(), DiskError> {
        let snapshots = self.purger.snapshots.len();
        let step = self.purger.step(disk, &self.layout, &self.manifest, now)?;
        self.shortage.has_purged |=
            self.shortage.is_on() && self.purger.snapshots.len() < snapshots;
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
            true => disk.remove_if_present(&self.layout.purge_request()),
            false => Ok(()),
        }
    }

    fn purge_log(&mut self, disk: &dyn Disk, through: Zxid) -> Result<(), DiskError> {
        let unlisted = self.manifest.unlist_through(through);
        if unlisted.is_empty() {
            return Ok(());
        }
        self.note_unlisted(&unlisted);
        self.shortage.has_purged = self.shortage.is_on();
        self.save_manifest(disk)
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
                self.scrubber.reopen();
                bytes
            }
            Err(error) if error.is_full() => {
                warn_throttled!(
                    self.full_warnings,
                    now,
                    "{error}; giving up this snapshot: free some space"
                );
                replaced::make_room(disk, &self.layout, &self.manifest, &error)?;
                return self.abandon_snapshot(disk);
            }
            Err(error) => return Err(error),
        };
        self.snapshot = None;
        self.reports
            .push(Report::SnapshotEnded { bytes: Some(bytes) });
        // If that was no cure, the next try follows at once, unless there is no spare to roll to.
        if self.scrubber.needs_cure && !self.shortage.is_on() && !self.sealed {
            self.report_scrub();
        }
        Ok(())
    }

    /// For lack of space.
    fn abandon_snapshot(&mut self, disk: &dyn Disk) -> Result<(), DiskError> {
        self.purger.note_full();
        if self.snapshot.take().is_some() {
            self.reports.push(Report::SnapshotEnded { bytes: None });
        }
        if let Some(Rewriting::Install(.., writer)) = &mut self.rewriting {
            *writer = None;
        }
        disk.remove_if_present(&self.layout.unfinished_snapshot())
    }
}
