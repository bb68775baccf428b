//! Makes segments that have been written through once, so that a log write allocates nothing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rand::RngExt;
use rand::rngs::SmallRng;

use crate::store::log::{self, BLOCK_BYTES_MIN, FILLER};
use crate::store::manifest::Manifest;
use crate::store::{Disk, DiskError, Layout, Segment, SegmentNumber};

/// Purged files kept for reuse. More would only hold space.
const RECYCLED_MAX: usize = 4;
/// Written or read in one step: the most that a log write can queue behind.
const STEP_BYTES: u64 = 2 << 20;

pub struct Spares {
    size: u64,
    /// Unlisted files of the right size. Their old bytes stay: a new salt disowns them.
    recycled: Vec<Recycled>,
    recycled_max: usize,
    /// How much of a new file is written.
    filled: u64,
    /// The first segment of this run. Nothing is known of what was written to earlier ones.
    first: SegmentNumber,
    /// Those of this run to which a block of zeros may have been written.
    with_zeros: BTreeSet<SegmentNumber>,
    rng: SmallRng,
}

/// A block of zeros in a spare would pass for damage after a crash, so none may stay in this file.
struct Recycled {
    file: PathBuf,
    /// It has none before this offset.
    checked: u64,
}

impl Spares {
    /// Collects the segments that the manifest does not list.
    pub fn gather(
        disk: &dyn Disk,
        layout: &Layout,
        manifest: &mut Manifest,
        size: u64,
        rng: SmallRng,
    ) -> Result<Spares, DiskError> {
        let mut spares = Spares {
            size,
            recycled: Vec::new(),
            recycled_max: RECYCLED_MAX,
            filled: 0,
            first: SegmentNumber(u64::MAX),
            with_zeros: BTreeSet::new(),
            rng,
        };
        for number in disk
            .list(&layout.log_dir)?
            .iter()
            .filter_map(|name| Layout::segment_named(name))
        {
            // A crash may have come between naming a file and listing it.
            manifest.next_segment = manifest.next_segment.max(SegmentNumber(number.0 + 1));
            if manifest.place_of(number).is_none() {
                spares.recycle(disk, layout, number)?;
            }
        }
        spares.first = manifest.next_segment;
        Ok(spares)
    }

    pub fn note_zeros(&mut self, segment: SegmentNumber) {
        self.with_zeros.insert(segment);
    }

    /// History is given up many segments at a time. They stay for reuse in the space that it
    /// leaves, or the log would have to write each one through again.
    pub fn hold_up_to(&mut self, disk: &dyn Disk, more_bytes: u64) -> Result<(), DiskError> {
        self.recycled_max = RECYCLED_MAX + (more_bytes / self.size) as usize;
        let mut surplus = self
            .recycled
            .drain(self.recycled_max.min(self.recycled.len())..);
        surplus.try_for_each(|it| disk.remove_if_present(&it.file))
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
        if self.recycled.len() < self.recycled_max
            && disk.len(&file).is_ok_and(|len| len == self.size)
        {
            let checked = match may_hold_zeros && !is_unused(disk, &file) {
                // The header's block does not count, and a write to it would start the file afresh.
                true => BLOCK_BYTES_MIN,
                false => self.size,
            };
            self.recycled.push(Recycled { file, checked });
            return Ok(());
        }
        disk.remove_if_present(&file)
    }

    /// Whether the volume has room for the rest of the next segment, if that is known.
    pub fn has_room(&self, disk: &dyn Disk, layout: &Layout) -> Option<bool> {
        let space = self
            .recycled
            .is_empty()
            .then(|| disk.space(&layout.log_dir))??;
        Some(space.free >= self.size - self.filled)
    }

    /// Works towards the next segment, and returns it once it is ready to be listed.
    pub fn step(
        &mut self,
        disk: &dyn Disk,
        layout: &Layout,
        manifest: &mut Manifest,
    ) -> Result<Option<Segment>, DiskError> {
        if let Some(next) = self.recycled.last_mut().filter(|it| it.checked < self.size) {
            next.check(disk, STEP_BYTES.min(self.size - next.checked))?;
            if next.checked < self.size {
                return Ok(None);
            }
        }
        let file = match self.recycled.pop() {
            Some(recycled) => recycled.file,
            None => {
                let offset = std::mem::take(&mut self.filled);
                let len = STEP_BYTES.min(self.size - offset);
                fill(disk, &layout.unfinished_segment(), offset, len)?;
                if offset + len < self.size {
                    self.filled = offset + len;
                    return Ok(None);
                }
                layout.unfinished_segment()
            }
        };
        let number = manifest.next_segment;
        manifest.next_segment = SegmentNumber(number.0 + 1);
        disk.rename(&file, &layout.segment(number))?;
        disk.sync(&layout.log_dir)?;
        Ok(Some(Segment {
            number,
            salt: self.rng.random(),
            size: self.size,
        }))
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
