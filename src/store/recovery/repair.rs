//! A member gives up a damaged store, to be sent a new one by its leader.
//!
//! | Step                               | Durable first          | So that                                   |
//! |------------------------------------|------------------------|-------------------------------------------|
//! | move the files to `damaged/`       | the mark, in both copies | no start takes what is left for a history |
//! | clear the mark (`zab::learner`)    | the leader's history   | no vote rests on less than was acknowledged |
//!
//! The accepted epoch and the origin stay, so no old leader is followed and nothing is imported again.

use std::path::PathBuf;

use super::{NewStore, Recovered};
use crate::config::Ensemble;
use crate::hard_state::Doubt;
use crate::id::{StoreId, Zxid};
use crate::store::manifest::{Base, Manifest};
use crate::store::{
    Disk, DiskError, Layout, Origin, SegmentNumber, StoreError, log, recovery, replaced, reserve,
};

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
    let aside = layout.damaged();
    reserve::spend_if_needed(disk, layout, || {
        vacate(disk, layout, manifest.store)?;
        // With its manifest, `damaged/` is a store that the tools can read.
        replaced::create(disk, &aside)?;
        manifest.write(disk, &aside)
    })?;
    let hard_state = &mut manifest.hard_state;
    (hard_state.doubt, hard_state.is_trusted) = (Some(Doubt::Damaged), false);
    manifest.base = Base::SettingAside;
    manifest.save(disk, layout)
}

/// Leaves a marked store with no history. What an unfinished repair had fetched is not kept.
fn start_empty(disk: &dyn Disk, layout: &Layout, mut manifest: Manifest) -> Result<(), DiskError> {
    // A crash may have left the mark in one copy.
    manifest.save(disk, layout)?;
    let names = disk.list(&layout.log_dir)?;
    for number in names.iter().filter_map(|name| Layout::log_file_named(name)) {
        manifest.next_segment = manifest.next_segment.max(SegmentNumber(number.0 + 1));
    }
    if manifest.base == Base::SettingAside {
        let aside = layout.damaged();
        replaced::move_files(disk, (layout, &aside), |name| is_kept(layout, name))?;
    } else {
        let fetched = replaced::data_files(disk, layout)?;
        fetched.iter().try_for_each(|file| disk.remove(file))?;
        (layout.dirs().into_iter()).try_for_each(|dir| disk.sync(dir))?;
    }
    manifest.segments.clear();
    manifest.aside = None;
    (manifest.log_start, manifest.base) = (Zxid::ZERO, Base::Empty);
    manifest.save(disk, layout)
}

/// Empties `damaged/`. What an earlier repair left there may be the last copy of a history, so it
/// moves to a slot. It can be repeated after a crash at any step.
fn vacate(disk: &dyn Disk, layout: &Layout, store: StoreId) -> Result<(), DiskError> {
    let damaged = layout.damaged();
    let manifest = replaced::manifest_in(disk, &damaged);
    let begun = (manifest.as_ref()).map_or(Ok(None), |it| replaced::find(disk, layout, it))?;
    let slot = match begun {
        None if holds_history(disk, &damaged, manifest.as_ref())? => {
            Some(replaced::claim(disk, layout, store, manifest.as_ref())?)
        }
        begun => begun,
    };
    if let Some(slot) = slot.map(|slot| layout.replaced(slot)) {
        replaced::move_files(disk, (&damaged, &slot), |name| is_kept(layout, name))?;
        replaced::tell_kept(&slot, "what an earlier repair left in damaged/");
    }
    replaced::clear(disk, &damaged)
}

/// Whether there is more than spares.
fn holds_history(
    disk: &dyn Disk,
    files: &Layout,
    manifest: Option<&Manifest>,
) -> Result<bool, DiskError> {
    let is_spare = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let start = disk
            .len(file)
            .and_then(|len| disk.read(file, 0, len.min(8192) as usize));
        Layout::segment_named(&name).is_some() && start.is_ok_and(|it| log::is_filler(&it))
    };
    let is_started = manifest.is_some_and(|it| it.segments.iter().any(|it| it.follows().is_some()));
    let data = replaced::data_files(disk, files)?;
    Ok(data.iter().any(|file| is_started || !is_spare(file)))
}

/// The mark goes with the log, since it tells a salvage how much of that is lost.
fn is_kept(layout: &Layout, name: &str) -> bool {
    Layout::is_data(name) || layout.mark().ends_with(name)
}
