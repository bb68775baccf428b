//! Makes segments that have been written through once, so that a log write allocates nothing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;

use super::sizing::{SegmentSizes, Sizing};
use crate::store::log::{self, BLOCK_BYTES_MIN, FILLER};
use crate::store::manifest::Manifest;
use crate::store::{Disk, DiskError, Layout, Segment, SegmentNumber, Space};

/// Files kept for reuse, counted in segments of the size that is wanted. More would only hold space.
const RECYCLED_MAX: u64 = 4;
/// A file is reused if its size is within this factor of the one that is wanted.
const SIZE_FACTOR: u64 = 4;
/// Written or read in one step: the most that a log write can queue behind.
const STEP_BYTES: u64 = 2 << 20;
/// A log with no spare left gets a new file as it is after this long, so that writes never wait for
/// a slow device to fill a large one.
const FILL_TIME_MAX: Duration = Duration::from_millis(250);

pub struct Spares {
    pub sizing: Sizing,
    /// Unlisted files. Their old bytes stay: a new salt disowns them.
    recycled: Vec<Recycled>,
    /// What they may take beyond [`RECYCLED_MAX`].
    more_bytes: u64,
    /// How much of a new file is written, and when that began.
    filled: u64,
    fill_began: Duration,
    /// The first segment of this run. Nothing is known of what was written to earlier ones.
    first: SegmentNumber,
    /// Those of this run to which a block of zeros may have been written.
    with_zeros: BTreeSet<SegmentNumber>,
    rng: SmallRng,
}

/// A block of zeros in a spare would pass for damage after a crash, so none may stay in this file.
struct Recycled {
    file: PathBuf,
    size: u64,
    /// It has none before this offset.
    checked: u64,
}

/// How much the log needs the next spare.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Later,
    /// It has no other.
    Soon,
    /// The same, and the disk counts as full, so the smallest will do.
    LastResort,
}

impl Spares {
    /// Collects the segments that the manifest does not list.
    pub fn gather(
        disk: &dyn Disk,
        layout: &Layout,
        manifest: &mut Manifest,
        sizes: SegmentSizes,
        rng: SmallRng,
    ) -> Result<Spares, DiskError> {
        let mut spares = Spares {
            sizing: Sizing::new(sizes),
            recycled: Vec::new(),
            more_bytes: 0,
            filled: 0,
            fill_began: Duration::ZERO,
            first: SegmentNumber(u64::MAX),
            with_zeros: BTreeSet::new(),
            rng,
        };
        for name in disk.list(&layout.log_dir)? {
            let Some(number) = Layout::log_file_named(&name) else {
                continue;
            };
            // A crash may have come between naming a file and listing it.
            manifest.next_segment = manifest.next_segment.max(SegmentNumber(number.0 + 1));
            match Layout::segment_named(&name) {
                _ if manifest.lists(layout, &name) => {}
                Some(number) => spares.recycle(disk, layout, number)?,
                None => disk.remove_if_present(&layout.packed(number))?,
            }
        }
        spares.first = manifest.next_segment;
        Ok(spares)
    }

    pub fn note_zeros(&mut self, segment: SegmentNumber) {
        self.with_zeros.insert(segment);
    }

    pub fn new_salt(&mut self) -> u64 {
        self.rng.random()
    }

    /// History is given up many segments at a time. They stay for reuse in the space that it
    /// leaves, or the log would have to write each one through again.
    pub fn hold_up_to(&mut self, disk: &dyn Disk, more_bytes: u64) -> Result<(), DiskError> {
        self.more_bytes = more_bytes;
        while !self.may_hold(0)
            && let Some(surplus) = self.recycled.pop()
        {
            disk.remove_if_present(&surplus.file)?;
        }
        Ok(())
    }

    fn recycled_bytes(&self) -> u64 {
        self.recycled.iter().map(|it| it.size).sum()
    }

    fn may_hold(&self, further_bytes: u64) -> bool {
        self.recycled_bytes() + further_bytes
            <= RECYCLED_MAX * self.sizing.target() + self.more_bytes
    }

    /// The file must be durably unlisted.
    pub fn recycle(
        &mut self,
        disk: &dyn Disk,
        layout: &Layout,
        number: SegmentNumber,
    ) -> Result<(), DiskError> {
        let file = layout.segment(number);
        let may_hold_zeros = self.with_zeros.remove(&number) || number < self.first;
        let SegmentSizes { least, most } = self.sizing.bounds;
        let fitting = least..=most.min(SIZE_FACTOR * self.sizing.target());
        match disk.len(&file) {
            Ok(size) if fitting.contains(&size) && self.may_hold(size) => {
                let checked = match may_hold_zeros && !is_unused(disk, &file) {
                    // The header's block does not count, and a write to it would start the file afresh.
                    true => BLOCK_BYTES_MIN,
                    false => size,
                };
                self.recycled.push(Recycled {
                    file,
                    size,
                    checked,
                });
                Ok(())
            }
            _ => disk.remove_if_present(&file),
        }
    }

    /// What the log could still have of a volume.
    pub fn room(&self, space: Space) -> u64 {
        space
            .free
            .saturating_add(self.filled + self.recycled_bytes())
    }

    /// Works towards the next segment, and returns it once it is ready to be listed.
    pub fn step(
        &mut self,
        (disk, layout): (&dyn Disk, &Layout),
        manifest: &mut Manifest,
        need: Need,
        now: Duration,
    ) -> Result<Option<Segment>, DiskError> {
        let target = self.sizing.target();
        let is_unfit = |it: &mut Recycled| it.size.max(target) > SIZE_FACTOR * it.size.min(target);
        while need == Need::Later
            && let Some(unfit) = self.recycled.pop_if(is_unfit)
        {
            disk.remove_if_present(&unfit.file)?;
        }
        if let Some(next) = self.recycled.last_mut().filter(|it| it.checked < it.size) {
            next.check(disk, STEP_BYTES.min(next.size - next.checked))?;
            if next.checked < next.size {
                return Ok(None);
            }
        }
        let (file, size) = match self.recycled.pop() {
            Some(recycled) => (recycled.file, recycled.size),
            None => match self.fill_step(disk, layout, need, now)? {
                Some(size) => (layout.unfinished_segment(), size),
                None => return Ok(None),
            },
        };
        let number = manifest.next_segment;
        manifest.next_segment = SegmentNumber(number.0 + 1);
        disk.rename(&file, &layout.segment(number))?;
        disk.sync(&layout.log_dir)?;
        Ok(Some(Segment::new(number, self.new_salt(), size)))
    }

    /// Returns the size of the new file once it is large enough.
    fn fill_step(
        &mut self,
        disk: &dyn Disk,
        layout: &Layout,
        need: Need,
        now: Duration,
    ) -> Result<Option<u64>, DiskError> {
        let offset = std::mem::take(&mut self.filled);
        if offset == 0 {
            self.fill_began = now;
        }
        let is_late = need == Need::Soon && now >= self.fill_began + FILL_TIME_MAX;
        let size = match is_late || need == Need::LastResort {
            true => self.sizing.bounds.least,
            false => self.sizing.target(),
        };
        let len = STEP_BYTES.min(size.saturating_sub(offset));
        if len > 0 {
            fill(disk, &layout.unfinished_segment(), offset, len)?;
        }
        if offset + len >= size {
            return Ok(Some(offset + len));
        }
        self.filled = offset + len;
        Ok(None)
    }

    /// Gives back the space of every file that is not listed.
    pub fn release(&mut self, disk: &dyn Disk, layout: &Layout) -> Result<(), DiskError> {
        for Recycled { file, .. } in self.recycled.drain(..) {
            disk.remove_if_present(&file)?;
        }
        self.abandon(disk, layout)
    }

    /// Gives back the space of a file that was being written.
    pub fn abandon(&mut self, disk: &dyn Disk, layout: &Layout) -> Result<(), DiskError> {
        self.filled = 0;
        disk.remove_if_present(&layout.unfinished_segment())
    }
}

impl Recycled {
    /// Reads `len` more bytes, and fills them if they hold a block of zeros or cannot be read.
    fn check(&mut self, disk: &dyn Disk, len: u64) -> Result<(), DiskError> {
        match disk.read(&self.file, self.checked, len as usize) {
            Ok(bytes) if !log::has_zero_block(&bytes) => {}
            Err(error) if !error.is_loss() => return Err(error),
            _ => fill(disk, &self.file, self.checked, len)?,
        }
        self.checked += len;
        Ok(())
    }
}

/// Whether it has no header since it was filled, as a spare that the last run had left.
fn is_unused(disk: &dyn Disk, file: &Path) -> bool {
    let header = disk.read(file, 0, BLOCK_BYTES_MIN as usize);
    header.is_ok_and(|it| log::is_filler(&it))
}

fn fill(disk: &dyn Disk, file: &Path, offset: u64, len: u64) -> Result<(), DiskError> {
    disk.write(file, offset, &vec![FILLER; len as usize])
}
