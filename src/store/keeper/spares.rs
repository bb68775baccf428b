//! Makes segments that have been written through once, so that a log write allocates nothing.

use std::path::PathBuf;

use rand::RngExt;
use rand::rngs::SmallRng;

use crate::store::log::{Segment, SegmentNumber};
use crate::store::manifest::Manifest;
use crate::store::{Disk, DiskError, Layout};

/// Purged files kept for reuse. More would only hold space.
const RECYCLED_MAX: usize = 4;
/// Zeros written in one step: the most that a log write can queue behind.
const STEP_BYTES: u64 = 2 << 20;

pub struct Spares {
    size: u64,
    /// Unlisted files of the right size. Their old bytes stay: a new salt disowns them.
    recycled: Vec<PathBuf>,
    recycled_max: usize,
    /// How much of a new file is written.
    filled: u64,
    rng: SmallRng,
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
                spares.recycle(disk, layout.segment(number))?;
            }
        }
        Ok(spares)
    }

    /// History is given up many segments at a time. They stay for reuse in the space that it
    /// leaves, or the log would have to write each one through again.
    pub fn hold_up_to(&mut self, disk: &dyn Disk, more_bytes: u64) -> Result<(), DiskError> {
        self.recycled_max = RECYCLED_MAX + (more_bytes / self.size) as usize;
        let mut surplus = self
            .recycled
            .drain(self.recycled_max.min(self.recycled.len())..);
        surplus.try_for_each(|file| disk.remove_if_present(&file))
    }

    /// The file must be durably unlisted.
    pub fn recycle(&mut self, disk: &dyn Disk, file: PathBuf) -> Result<(), DiskError> {
        if self.recycled.len() < self.recycled_max
            && disk.len(&file).is_ok_and(|len| len == self.size)
        {
            self.recycled.push(file);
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
        let file = match self.recycled.pop() {
            Some(file) => file,
            None => {
                let offset = std::mem::take(&mut self.filled);
                let len = STEP_BYTES.min(self.size - offset);
                disk.write(&layout.unfinished_segment(), offset, &vec![0; len as usize])?;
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
        for file in self.recycled.drain(..) {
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
