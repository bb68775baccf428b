//! Rewrites a segment that is mostly padding, or mostly unused, as a dense file.
//!
//! | Step                                 | Durable first                                 |
//! |--------------------------------------|-----------------------------------------------|
//! | list the packed file, in one save    | its bytes, which are read back, and its name  |
//! | reuse or remove what it replaces     | both copies of that manifest                  |
//!
//! Only a segment whose successor is started is packed. So the log's end, and every mark that counts,
//! is never in a file that packing replaces.

use std::time::Duration;

use super::{Job, Maintenance};
use crate::id::Zxid;
use crate::store::log::{BLOCK_BYTES_MIN, DenseWriter, Recheck, Stepper};
use crate::store::manifest::{Listed, Manifest, Usage};
use crate::store::{Disk, DiskError, LogPosition, Segment, SegmentNumber, StoreError};
use crate::time::{Now, Throttle, warn_throttled};

const STEP_BYTES: u64 = 1 << 20;
const BYTES_PER_SECOND: f64 = (32 << 20) as f64;
/// How far packing may run ahead of that rate. It covers the wait for the driver's next tick.
const AHEAD_MAX: Duration = Duration::from_millis(200);
/// Enough for two small segments.
const STEPS_AT_START: usize = 12;
/// Small packed files are joined up to this size, which keeps the manifest short.
const JOINED_BYTES_MAX: u64 = 8 << 20;
const RETRY: Duration = Duration::from_secs(1);

pub struct Packing {
    /// A segment is packed if its txns take at most so much of it.
    percent_max: u64,
    /// The segments before this one are dealt with.
    next: SegmentNumber,
    /// Those before this one are not joined to others, since one of them could not be read.
    joinable_from: SegmentNumber,
    due_at: Duration,
    /// When what has been read so far would have been read at the rate.
    paced_until: Duration,
    /// The volume is short of space, so packing is not paced.
    pub is_urgent: bool,
    /// One segment is then packed after each spare, to free a file for the next.
    pub is_owed: bool,
    work: Option<Work>,
    warnings: Throttle,
}

struct Work {
    /// What the new file replaces: any packed segments that it takes in, and then one that is not packed.
    sources: Vec<Listed>,
    /// The last txn of them.
    last: Zxid,
    stage: Stage,
}

enum Stage {
    /// From the source at this place.
    Copy(usize, Box<(Stepper, DenseWriter)>),
    Verify(Listed, Option<Recheck>),
}

impl Packing {
    pub fn new(percent_max: u64) -> Packing {
        Packing {
            percent_max,
            next: SegmentNumber::default(),
            joinable_from: SegmentNumber::default(),
            due_at: Duration::ZERO,
            paced_until: Duration::ZERO,
            is_urgent: false,
            is_owed: false,
            work: None,
            warnings: Throttle::default(),
        }
    }

    pub fn is_due(&self, manifest: &Manifest, now: Now) -> bool {
        self.due_at <= now.elapsed && (self.work.is_some() || self.candidate(manifest).is_some())
    }

    /// The place of the next segment to look at, and its last txn.
    fn candidate(&self, manifest: &Manifest) -> Option<(usize, Zxid)> {
        let all = &manifest.segments;
        let from = all.partition_point(|it| it.segment.number < self.next);
        let at = (from..all.len()).find(|&at| !all[at].segment.is_packed)?;
        let last = all.get(at + 1)?.follows()?;
        (self.percent_max > 0).then_some((at, last))
    }

    /// The place of the first source, for the segment at `at`. A file joins only one that is at least as
    /// large, so each txn is rewritten only a few times.
    fn first_source(&self, all: &[Listed], mut at: usize, mut bytes: u64) -> usize {
        while let Some(&Listed { segment, .. }) = all[..at].last()
            && (segment.is_packed && segment.number >= self.joinable_from)
            && (segment.size <= 2 * bytes && segment.size + bytes <= JOINED_BYTES_MAX)
        {
            (at, bytes) = (at - 1, bytes + segment.size);
        }
        at
    }

    fn pass(&mut self, number: SegmentNumber) {
        (self.next, self.is_owed) = (SegmentNumber(number.0 + 1), false);
    }
}

impl Work {
    fn number(&self) -> SegmentNumber {
        self.sources.last().expect("there is one").segment.number
    }

    /// Where the sources are, unless a purge or a leader has changed them.
    fn place_in(&self, manifest: &Manifest) -> Option<usize> {
        let at = manifest.place_of(self.sources[0].segment.number)?;
        let rest = manifest.segments[at..].strip_prefix(&self.sources[..])?;
        (rest.first()?.follows() == Some(self.last)).then_some(at)
    }
}

impl Maintenance {
    /// Each run leaves a segment, so a server that is stopped again at once must still pack one.
    pub fn pack_at_start(&mut self, disk: &dyn Disk, now: Now) -> Result<(), StoreError> {
        for _ in 0..STEPS_AT_START {
            if self.is_dirty && !self.shortage.is_on() {
                self.run(Job::SaveManifest, disk, now)?;
            } else if self.packing.is_due(&self.manifest, now) {
                self.run(Job::Pack, disk, now)?;
            }
        }
        Ok(())
    }

    pub(super) fn pack(&mut self, disk: &dyn Disk, now: Now) -> Result<(), StoreError> {
        if disk.is_pinned(&self.layout.snapshot_dir) {
            self.packing.due_at = now.elapsed + RETRY;
            return Ok(());
        }
        let bytes = match self.packing.work.take() {
            None => self.begin_packing(disk),
            Some(work) => self.go_on_packing(work, disk, now)?,
        };
        let packing = &mut self.packing;
        if !packing.is_urgent {
            packing.paced_until = packing.paced_until.max(now.elapsed)
                + Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
            packing.due_at = (packing.due_at).max(packing.paced_until.saturating_sub(AHEAD_MAX));
        }
        Ok(())
    }

    /// Judges a segment by its start, so that one that is well filled is hardly read. This and the
    /// next return about how much they have read.
    fn begin_packing(&mut self, disk: &dyn Disk) -> u64 {
        let Some((at, last)) = self.packing.candidate(&self.manifest) else {
            return 0;
        };
        let listed = self.manifest.segments[at];
        let Segment { number, size, .. } = listed.segment;
        match self.packed_bytes(listed, last, disk) {
            _ if self.scrubber.damaged_segments.contains(&number) => self.packing.pass(number),
            Ok(bytes) if bytes * 100 <= size * self.packing.percent_max => {
                let first = (self.packing).first_source(&self.manifest.segments, at, bytes);
                let sources = self.manifest.segments[first..=at].to_vec();
                match self.first_stage(&sources, last, disk) {
                    Ok(stage) => {
                        self.packing.work = Some(Work {
                            sources,
                            last,
                            stage,
                        })
                    }
                    Err(error) => self.note_unpacked(&sources, &error),
                }
            }
            Ok(_) => self.packing.pass(number),
            Err(error) => self.note_unpacked(&[listed], &error),
        }
        STEP_BYTES.min(size)
    }

    /// An estimate.
    fn packed_bytes(&self, listed: Listed, last: Zxid, disk: &dyn Disk) -> Result<u64, StoreError> {
        let mut stepper = Stepper::open((disk, &self.layout, self.manifest.store), listed, last)?;
        let mut bytes = 0;
        let count = |_, txn: &[u8]| bytes += 4 + txn.len() as u64;
        stepper.step((disk, &self.layout), STEP_BYTES, count)?;
        let end = match listed.usage {
            _ if stepper.is_done() => stepper.offset,
            Usage::Sealed { end, .. } => end,
            _ => listed.segment.size,
        };
        let all = (bytes as f64 * end as f64 / stepper.offset as f64) as u64;
        Ok(BLOCK_BYTES_MIN + all.next_multiple_of(BLOCK_BYTES_MIN))
    }

    fn first_stage(
        &mut self,
        sources: &[Listed],
        last: Zxid,
        disk: &dyn Disk,
    ) -> Result<Stage, StoreError> {
        let stepper = self.open_source(sources, 0, last, disk)?;
        let segment = Segment {
            salt: self.spares.new_salt(),
            is_packed: true,
            ..sources[sources.len() - 1].segment
        };
        let writer = DenseWriter::new(self.manifest.store, segment, stepper.previous);
        Ok(Stage::Copy(0, Box::new((stepper, writer))))
    }

    fn open_source(
        &self,
        sources: &[Listed],
        at: usize,
        last: Zxid,
        disk: &dyn Disk,
    ) -> Result<Stepper, StoreError> {
        let last = sources
            .get(at + 1)
            .and_then(Listed::follows)
            .unwrap_or(last);
        Stepper::open((disk, &self.layout, self.manifest.store), sources[at], last)
    }

    fn go_on_packing(
        &mut self,
        mut work: Work,
        disk: &dyn Disk,
        now: Now,
    ) -> Result<u64, StoreError> {
        let Some(at) = work.place_in(&self.manifest) else {
            return Ok(self.discard(&work, disk).map(|()| 0)?);
        };
        match self.advance(&mut work, disk) {
            Ok((None, bytes)) => {
                self.packing.work = Some(work);
                return Ok(bytes);
            }
            Ok((Some(packed), bytes)) => {
                let replaced = at..at + work.sources.len();
                self.manifest.segments.splice(replaced, [packed]);
                self.note_unlisted(&work.sources);
                self.scrubber.note_packed(work.number());
                self.packing.pass(work.number());
                return Ok(bytes);
            }
            Err(StoreError::Disk(error)) if error.is_full() || error.lacks_descriptor() => {
                let packing = &mut self.packing;
                warn_throttled!(packing.warnings, now, "{error}; packing the log later");
                packing.due_at = now.elapsed + RETRY;
            }
            Err(error) if error.is_damage() => self.note_unpacked(&work.sources, &error),
            Err(error) => return Err(error),
        }
        Ok(self.discard(&work, disk).map(|()| 0)?)
    }

    /// One step. Returns the entry of the new file once that may be listed.
    fn advance(
        &mut self,
        work: &mut Work,
        disk: &dyn Disk,
    ) -> Result<(Option<Listed>, u64), StoreError> {
        let layout = &self.layout;
        let (at, (stepper, writer)) = match &mut work.stage {
            Stage::Copy(at, copying) => (at, &mut **copying),
            Stage::Verify(packed, from) => {
                let mut alone = Manifest::new(self.manifest.store, Zxid::ZERO);
                alone.segments.push(*packed);
                let durable = LogPosition::default();
                *from = Recheck::step(*from, (disk, layout, &alone), 0, durable, STEP_BYTES)?;
                let bytes = STEP_BYTES.min(packed.segment.size);
                return Ok((from.is_none().then_some(*packed), bytes));
            }
        };
        let began_at = stepper.offset;
        stepper.step((disk, layout), STEP_BYTES, |zxid, txn| {
            writer.push(zxid, txn)
        })?;
        let bytes = stepper.offset - began_at;
        let is_done = stepper.is_done() && *at + 1 == work.sources.len();
        if is_done {
            writer.close_batch();
        } else if stepper.is_done() {
            *at += 1;
            *stepper = self.open_source(&work.sources, *at, work.last, disk)?;
        }
        if let Some((offset, bytes)) = writer.take(if is_done { 1 } else { STEP_BYTES as usize }) {
            disk.write(&layout.unfinished_packed(), offset, &bytes)?;
        }
        if is_done {
            let segment = writer.segment();
            disk.rename(&layout.unfinished_packed(), &layout.file_of(segment))?;
            disk.sync(&layout.log_dir)?;
            let usage = Usage::Sealed {
                follows: work.sources[0].follows().expect("a later one is started"),
                end: segment.size,
                last: work.last,
            };
            work.stage = Stage::Verify(Listed { segment, usage }, None);
        }
        Ok((None, bytes))
    }

    /// The sources stay as they are, for scrubbing to judge. The last may still be packed alone.
    fn note_unpacked(&mut self, sources: &[Listed], error: &StoreError) {
        tracing::warn!("leaving a part of the log unpacked: {}", error.cause());
        let number = sources[sources.len() - 1].segment.number;
        match sources.len() {
            1 => self.packing.pass(number),
            _ => self.packing.joinable_from = number,
        }
    }

    fn discard(&self, work: &Work, disk: &dyn Disk) -> Result<(), DiskError> {
        disk.remove_if_present(&self.layout.unfinished_packed())?;
        disk.remove_if_present(&self.layout.packed(work.number()))
    }
}
