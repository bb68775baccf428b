//! A member gives up a damaged store, to be sent a new one by its leader.
//!
//! | Step                               | Durable first          | So that                                   |
//! |------------------------------------|------------------------|-------------------------------------------|
//! | move the files to `damaged/`       | the mark, in both copies | no start takes what is left for a history |
//! | clear the mark (`zab::learner`)    | the leader's history   | no vote rests on less than was acknowledged |
//!
//! The accepted epoch and the origin stay, so no old leader is followed and nothing is imported again.

use std::path::Path;

use super::log::SegmentNumber;
use super::manifest::{Base, Manifest};
use super::recovery::{self, NewStore, Recovered};
use super::{Disk, DiskError, Layout, Origin, StoreError};
use crate::config::Ensemble;
use crate::hard_state::Doubt;
use crate::id::{StoreId, Zxid};

/// Of the one set of files that is kept aside, in each directory.
const ASIDE_BYTES_MAX: u64 = 8 << 30;

/// As [`recovery::recover`], but a member whose peers can do without it begins a repair where
/// that would refuse.
pub fn recover(
    disk: &dyn Disk,
    layout: &Layout,
    new: Option<NewStore>,
    ensemble: Option<&Ensemble>,
) -> Result<Recovered, StoreError> {
    let manifest = match (Manifest::load(disk, layout)?, ensemble) {
        (Some(manifest), Some(_)) if manifest.hard_state.is_damaged() => manifest,
        (Some(manifest), None) if manifest.hard_state.is_damaged() => {
            return Err(StoreError::Repairing(layout.snapshot_dir.clone()));
        }
        (Some(mut manifest), Some(ensemble)) if ensemble.has_quorum_without_me() => {
            match recovery::recover(disk, layout, new) {
                Err(error) if error.is_damage() => tracing::error!(
                    "{}; setting the files aside in damaged/, to repair this member from its peers",
                    error.cause()
                ),
                recovered => return recovered,
            }
            // Recovery may have finished an install, and saved that.
            manifest = Manifest::load(disk, layout)?.unwrap_or(manifest);
            mark(disk, layout, &mut manifest)?;
            manifest
        }
        _ => return recovery::recover(disk, layout, new),
    };
    start_empty(disk, layout, manifest)?;
    recovery::recover(disk, layout, None)
}

/// Marks a stopped member's store, whatever is left of it. `id` and `origin` are for one that
/// has no manifest. The caller holds the lock of both directories.
pub fn request(
    disk: &dyn Disk,
    layout: &Layout,
    id: StoreId,
    origin: Origin,
) -> Result<(), StoreError> {
    let mut manifest = Manifest::load_any(disk, layout)?.unwrap_or_else(|| Manifest {
        origin,
        ..Manifest::new(id, Zxid::ZERO)
    });
    if manifest.origin == Origin::Backup {
        return Err(StoreError::IsBackup(layout.snapshot_dir.clone()));
    }
    let given_up = manifest.hard_state.given_up();
    if !manifest.hard_state.is_damaged() {
        mark(disk, layout, &mut manifest)?;
    }
    manifest.hard_state = given_up;
    Ok(start_empty(disk, layout, manifest)?)
}

fn mark(disk: &dyn Disk, layout: &Layout, manifest: &mut Manifest) -> Result<(), DiskError> {
    discard(disk, layout)?;
    let aside = layout.damaged();
    // With its manifest, `damaged/` is a store that the tools can read.
    let described = (aside.dirs().into_iter())
        .try_for_each(|dir| disk.create_dir(dir))
        .and_then(|()| manifest.clone().save(disk, &aside));
    described.or_else(|error| if error.is_full() { Ok(()) } else { Err(error) })?;
    let hard_state = &mut manifest.hard_state;
    (hard_state.doubt, hard_state.is_trusted) = (Some(Doubt::Damaged), false);
    manifest.base = Base::SettingAside;
    manifest.save(disk, layout)
}

/// Leaves a marked store with no history. What an unfinished repair had fetched is not kept.
fn start_empty(disk: &dyn Disk, layout: &Layout, mut manifest: Manifest) -> Result<(), DiskError> {
    // A crash may have left the mark in one copy.
    manifest.save(disk, layout)?;
    for (dir, aside) in layout.dirs().into_iter().zip(layout.damaged().dirs()) {
        let is_kept = manifest.base == Base::SettingAside && disk.list_if_present(aside)?.is_some();
        for name in data_files(disk, dir)? {
            if let Some(number) = Layout::segment_named(&name) {
                manifest.next_segment = manifest.next_segment.max(SegmentNumber(number.0 + 1));
            }
            match is_kept {
                true => disk.rename(&dir.join(&name), &aside.join(&name))?,
                false => disk.remove(&dir.join(&name))?,
            }
        }
        if is_kept {
            disk.sync(aside)?;
            trim(disk, aside, ASIDE_BYTES_MAX)?;
        }
        disk.sync(dir)?;
    }
    manifest.segments.clear();
    (manifest.log_start, manifest.base) = (Zxid::ZERO, Base::Empty);
    manifest.save(disk, layout)
}

/// Keeps what fits in the bound: the newest snapshot, then the log from its end, then the rest.
fn trim(disk: &dyn Disk, aside: &Path, mut room: u64) -> Result<(), DiskError> {
    let mut names = data_files(disk, aside)?;
    let newest = names
        .iter()
        .filter_map(|it| Layout::snapshot_named(it))
        .max();
    names.sort_by_key(|name| {
        let snapshot = Layout::snapshot_named(name);
        (snapshot == newest, Layout::segment_named(name), snapshot)
    });
    for file in names.iter().rev().map(|name| aside.join(name)) {
        match room.checked_sub(disk.len(&file)?) {
            Some(left) => room = left,
            None => disk.remove(&file)?,
        }
    }
    Ok(())
}

/// Removes what has been set aside. Returns whether that held any data.
pub(super) fn discard(disk: &dyn Disk, layout: &Layout) -> Result<bool, DiskError> {
    let mut had_data = false;
    for dir in layout.damaged().dirs() {
        let names = disk.list_if_present(dir)?.unwrap_or_default();
        for name in &names {
            had_data |= Layout::is_data(name);
            disk.remove(&dir.join(name))?;
        }
        if !names.is_empty() {
            disk.sync(dir)?;
        }
    }
    Ok(had_data)
}

fn data_files(disk: &dyn Disk, dir: &Path) -> Result<Vec<String>, DiskError> {
    let mut names = disk.list(dir)?;
    names.retain(|name| Layout::is_data(name));
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::tests::rig::Rig;

    #[test]
    fn what_is_set_aside_is_bounded_and_the_most_useful() {
        let (disk, dir) = (Rig::new(1).disk, Path::new("/aside"));
        for name in ["snapshot.1", "snapshot.2", "log.9", "log.10", "log.11"] {
            disk.write(&dir.join(name), 0, &[0; 10]).unwrap();
        }
        trim(&disk, dir, 35).unwrap();
        assert_eq!(disk.list(dir).unwrap(), ["log.10", "log.11", "snapshot.2"]);
    }
}
