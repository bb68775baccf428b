//! Makes a store from elsewhere: an import, a backup or a restore.
//!
//! The first write is a manifest that says "unfinished", and the last is the real one. In between,
//! nothing takes the directories for a store or for empty, and a second try starts over.
//! A builder that is dropped unfinished gives back the space of all but that manifest.

use std::path::Path;

use rand::RngExt;
use rand::rngs::SmallRng;

use super::stored::Stored;
use crate::hard_state::HardState;
use crate::id::{Epoch, StoreId, Zxid};
use crate::state::FrozenState;
use crate::store::log::WholeSegments;
use crate::store::manifest::{Base, Listed, Manifest, Usage};
use crate::store::snapshot::{SnapshotReader, SnapshotWriter};
use crate::store::{Disk, DiskError, Layout, Origin, SegmentNumber, StoreError};

pub struct Builder<'a> {
    disk: &'a dyn Disk,
    layout: &'a Layout,
    manifest: Manifest,
    log: WholeSegments,
    rng: SmallRng,
    is_finished: bool,
}

impl<'a> Builder<'a> {
    /// The caller holds the lock of both directories.
    pub fn begin(
        disk: &'a dyn Disk,
        layout: &'a Layout,
        origin: Origin,
        mut rng: SmallRng,
    ) -> Result<Builder<'a>, StoreError> {
        let mut manifest = match Manifest::load(disk, layout) {
            Ok(None) => Manifest::new(StoreId(rng.random()), Zxid::ZERO),
            // The id stays, since the two copies must agree on it through any crash.
            Ok(Some(manifest)) if manifest.base == Base::Unfinished => manifest,
            Err(error @ StoreError::Disk(_)) => return Err(error),
            Err(StoreError::HalfMissing { other, .. } | StoreError::NoManifest(other)) => {
                return Err(StoreError::Occupied(other));
            }
            _ => return Err(StoreError::Occupied(layout.snapshot_dir.clone())),
        };
        for dir in [&layout.log_dir, &layout.snapshot_dir] {
            check_vacant(disk, layout, dir, manifest.store)?;
        }
        (manifest.base, manifest.origin) = (Base::Unfinished, origin);
        manifest.save(disk, layout)?;
        remove_data(disk, layout)?;
        Ok(Builder {
            disk,
            layout,
            log: WholeSegments::after(manifest.store, Zxid::ZERO),
            manifest,
            rng,
            is_finished: false,
        })
    }

    /// Starts the history at `state`.
    pub fn start_from(&mut self, state: FrozenState, bytes: u64) -> Result<(), StoreError> {
        self.disk.announce("writing the snapshot", bytes);
        self.start_at(state.zxid, Base::Snapshot);
        let target = self.layout.snapshot(state.zxid);
        let mut writer = SnapshotWriter::new(self.manifest.store, state);
        while writer.step(self.disk, self.layout, &target)?.is_none() {}
        Ok(())
    }

    /// Starts the history at a new tree, or at a snapshot that has been copied.
    pub(super) fn start_at(&mut self, zxid: Zxid, base: Base) {
        (self.manifest.log_start, self.manifest.base) = (zxid, base);
        self.log = WholeSegments::after(self.manifest.store, zxid);
    }

    /// All but its epochs, which [`Builder::finish`] sets.
    pub(super) fn set_hard_state(&mut self, hard_state: HardState) {
        self.manifest.hard_state = hard_state;
    }

    pub(super) fn set_origin(&mut self, origin: Origin) {
        self.manifest.origin = origin;
    }

    pub(super) fn copy_snapshot(&mut self, reader: SnapshotReader) -> Result<(), StoreError> {
        let (unfinished, zxid) = (self.layout.unfinished_snapshot(), reader.zxid);
        let copied = reader.copy(self.disk, self.manifest.store, &unfinished);
        copied.inspect_err(|_| _ = self.disk.remove_if_present(&unfinished))?;
        Ok(self.disk.rename(&unfinished, &self.layout.snapshot(zxid))?)
    }

    pub fn append(&mut self, zxid: Zxid, txn: &[u8]) -> Result<(), StoreError> {
        let name = || (self.manifest.next_segment, self.rng.random());
        match self.log.push(zxid, txn, name) {
            true => self.write_segment(),
            false => Ok(()),
        }
    }

    /// Reads everything back, and only then makes it a store. Returns its size.
    pub fn finish(mut self, accepted: Epoch, current: Epoch) -> Result<u64, StoreError> {
        self.write_segment()?;
        let dirs: [&Path; 2] = [&self.layout.log_dir, &self.layout.snapshot_dir];
        dirs.into_iter().try_for_each(|dir| self.disk.sync(dir))?;
        let hard_state = &mut self.manifest.hard_state;
        (hard_state.accepted_epoch, hard_state.current_epoch) = (accepted, current);
        let names = self.disk.list(&self.layout.snapshot_dir)?;
        let written = Stored::new(self.disk, self.layout, self.manifest.clone(), &names);
        let bytes = written.verify_checksums()?;
        // A save that fails may still have taken effect.
        self.is_finished = true;
        self.manifest.save(self.disk, self.layout)?;
        Ok(bytes)
    }

    fn write_segment(&mut self) -> Result<(), StoreError> {
        let (number, follows) = (self.manifest.next_segment, self.log.last_taken());
        let Some((segment, bytes)) = self.log.take() else {
            return Ok(());
        };
        self.disk.write(&self.layout.segment(number), 0, &bytes)?;
        let usage = Usage::Sealed {
            follows,
            end: segment.size,
            last: self.log.last_taken(),
        };
        self.manifest.segments.push(Listed { segment, usage });
        self.manifest.next_segment = SegmentNumber(number.0 + 1);
        Ok(())
    }
}

impl Drop for Builder<'_> {
    fn drop(&mut self) {
        if !self.is_finished {
            // The caller reports the failure that led here, and the next try removes what is left.
            _ = remove_data(self.disk, self.layout);
        }
    }
}

/// A manifest in the other directory says nothing of whose files these are.
fn check_vacant(
    disk: &dyn Disk,
    layout: &Layout,
    dir: &Path,
    store: StoreId,
) -> Result<(), StoreError> {
    let (names, mut is_ours) = (disk.list(dir)?, false);
    let occupied = || Err(StoreError::Occupied(dir.into()));
    for (_, copy) in layout.manifests() {
        if names.iter().any(|name| name == copy) {
            match Manifest::load_copy(disk, &dir.join(copy))? {
                Some(found) if found.store == store && found.base == Base::Unfinished => {
                    is_ours = true
                }
                _ => return occupied(),
            }
        }
    }
    if !is_ours && names.iter().any(|name| Layout::is_data(name)) {
        return occupied();
    }
    Ok(())
}

fn remove_data(disk: &dyn Disk, layout: &Layout) -> Result<(), DiskError> {
    disk.remove_if_present(&layout.unfinished_snapshot())?;
    for dir in [&layout.log_dir, &layout.snapshot_dir] {
        for name in disk.list(dir)?.iter().filter(|name| Layout::is_data(name)) {
            disk.remove(&dir.join(name))?;
        }
        disk.sync(dir)?;
    }
    Ok(())
}
