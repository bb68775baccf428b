//! Histories that a server has given up, kept in `replaced.1/` to `replaced.3/` for a salvage.
//!
//! A slot is a directory under each half of the store. It gets its manifest first and loses it last,
//! and is free while it has no segment or snapshot. Files get there by rename, so that takes no space.

pub mod install;

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::manifest::Manifest;
use super::{Disk, DiskError, Layout};
use crate::id::StoreId;

/// Of all slots together. The newest may exceed this and the share, until the disk is full.
const BYTES_MAX: u64 = 8 << 30;
const VOLUME_SHARE: u64 = 4;
const AGE_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

/// A slot that is in use.
struct Held {
    slot: u8,
    files: Layout,
    manifest: Option<Manifest>,
}

/// Oldest first, by the manifest's generation, since a clock may step back.
fn held(disk: &dyn Disk, layout: &Layout, store: StoreId) -> Result<Vec<Held>, DiskError> {
    let mut held = Vec::new();
    for slot in Layout::REPLACED_SLOTS {
        let files = layout.replaced(slot);
        if has_data(disk, &files)? {
            let manifest = manifest_in(disk, &files);
            held.push(Held {
                slot,
                files,
                manifest,
            });
        }
    }
    held.sort_by_key(|it| (it.manifest.as_ref()).map(|it| (it.store == store, it.generation)));
    Ok(held)
}

pub fn is_any_held(disk: &dyn Disk, layout: &Layout) -> Result<bool, DiskError> {
    Ok(!held(disk, layout, StoreId(0))?.is_empty())
}

/// Empties a slot, the oldest if none is free, and puts `manifest` in it.
pub fn claim(
    disk: &dyn Disk,
    layout: &Layout,
    store: StoreId,
    manifest: Option<&Manifest>,
) -> Result<u8, DiskError> {
    let held = held(disk, layout, store)?;
    let free = Layout::REPLACED_SLOTS
        .into_iter()
        .find(|&slot| held.iter().all(|it| it.slot != slot));
    let slot = free.unwrap_or_else(|| held[0].slot);
    let files = layout.replaced(slot);
    clear(disk, &files)?;
    if free.is_none() {
        tell_removed(&files, "to make way for a newer one");
    }
    create(disk, &files)?;
    manifest.map_or(Ok(()), |it| it.write(disk, &files))?;
    Ok(slot)
}

/// The slot to which the files of `manifest` were on their way, if any have arrived.
pub fn find(
    disk: &dyn Disk,
    layout: &Layout,
    manifest: &Manifest,
) -> Result<Option<u8>, DiskError> {
    let mut held = held(disk, layout, manifest.store)?.into_iter();
    let found = held.find(|it| it.manifest.as_ref() == Some(manifest));
    Ok(found.map(|it| it.slot))
}

/// Moves the chosen files durably. It can be repeated after a crash at any step.
pub fn move_files(
    disk: &dyn Disk,
    (from, to): (&Layout, &Layout),
    is_chosen: impl Fn(&str) -> bool,
) -> Result<(), DiskError> {
    create(disk, to)?;
    for (from, to) in from.dirs().into_iter().zip(to.dirs()) {
        for name in disk.list_if_present(from)?.unwrap_or_default() {
            if is_chosen(&name) {
                disk.rename(&from.join(&name), &to.join(&name))?;
            }
        }
        disk.sync(to)?;
        if disk.list_if_present(from)?.is_some() {
            disk.sync(from)?;
        }
    }
    Ok(())
}

/// Removes the slots that are too old or too large. Returns whether any is left.
pub fn expire(
    disk: &dyn Disk,
    layout: &Layout,
    store: StoreId,
    now_ms: i64,
) -> Result<bool, DiskError> {
    let volumes = layout.dirs().into_iter().filter_map(|dir| disk.space(dir));
    let bytes_max = volumes.fold(BYTES_MAX, |most, it| most.min(it.total / VOLUME_SHARE));
    let (mut bytes, mut is_any_left) = (0, false);
    for (newer, Held { files, .. }) in held(disk, layout, store)?.iter().rev().enumerate() {
        let data = data_files(disk, files)?;
        bytes += (data.iter().filter_map(|file| disk.len(file).ok())).sum::<u64>();
        let manifests = files.manifests().map(|(dir, name)| dir.join(name));
        let written = manifests.iter().chain(&data);
        let since_ms = written.filter_map(|file| disk.written_ms(file)).max();
        let age_ms = now_ms.saturating_sub(since_ms.unwrap_or(now_ms));
        let why = match (age_ms > AGE_MAX.as_millis() as i64, bytes > bytes_max) {
            _ if disk.is_pinned(&files.snapshot_dir) => None,
            (true, _) => Some("since it is a week old"),
            (_, true) if newer > 0 => Some("since the newer ones need its space"),
            _ => None,
        };
        match why {
            Some(why) => clear(disk, files).map(|()| tell_removed(files, why))?,
            None => is_any_left = true,
        }
    }
    Ok(is_any_left)
}

/// Removes the oldest slot that takes space where `error` found none. Returns whether there was one.
pub fn make_room(
    disk: &dyn Disk,
    layout: &Layout,
    manifest: &Manifest,
    error: &DiskError,
) -> Result<bool, DiskError> {
    for Held { slot, files, .. } in held(disk, layout, manifest.store)? {
        if manifest.aside != Some(slot) && is_in_the_way(disk, (layout, &files), error)? {
            clear(disk, &files)?;
            tell_removed(&files, "since the disk is full");
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether `files` take space on the volume where `error` found none. Volumes of the same size are
/// taken for one.
pub fn is_in_the_way(
    disk: &dyn Disk,
    (layout, files): (&Layout, &Layout),
    error: &DiskError,
) -> Result<bool, DiskError> {
    let volume = |path: &Path| {
        let dir = layout.dirs().into_iter().find(|dir| path.starts_with(dir));
        Some(disk.space(dir?)?.total)
    };
    let data = data_files(disk, files)?;
    Ok(data.iter().any(|file| volume(file) == volume(&error.path)))
}

/// Removes the store's files from a directory that was set aside, and leaves any others.
pub fn clear(disk: &dyn Disk, files: &Layout) -> Result<(), DiskError> {
    let is_rest = |name: &str| name.starts_with("manifest.") || files.mark().ends_with(name);
    for is_chosen in [&Layout::is_data as &dyn Fn(&str) -> bool, &is_rest] {
        for dir in files.dirs() {
            let mut names = disk.list_if_present(dir)?.unwrap_or_default();
            names.retain(|name| is_chosen(name));
            for name in &names {
                disk.remove_if_present(&dir.join(name))?;
            }
            if !names.is_empty() {
                disk.sync(dir)?;
            }
        }
    }
    Ok(())
}

pub fn create(disk: &dyn Disk, files: &Layout) -> Result<(), DiskError> {
    (files.dirs().into_iter()).try_for_each(|dir| disk.create_dir(dir))
}

/// No start needs it, so one that cannot be read stops nothing.
pub fn manifest_in(disk: &dyn Disk, files: &Layout) -> Option<Manifest> {
    Manifest::load_any(disk, files).ok().flatten()
}

pub fn has_data(disk: &dyn Disk, files: &Layout) -> Result<bool, DiskError> {
    Ok(!data_files(disk, files)?.is_empty())
}

pub fn data_files(disk: &dyn Disk, files: &Layout) -> Result<Vec<PathBuf>, DiskError> {
    let mut paths = Vec::new();
    for dir in files.dirs() {
        let names = disk.list_if_present(dir)?.unwrap_or_default();
        let data = names.iter().filter(|name| Layout::is_data(name));
        paths.extend(data.map(|name| dir.join(name)));
    }
    // The two halves may be one directory.
    paths.sort();
    paths.dedup();
    Ok(paths)
}

pub fn tell_kept(files: &Layout, what: &str) {
    let Layout {
        snapshot_dir,
        log_dir,
    } = files;
    let log = match log_dir == snapshot_dir {
        true => String::new(),
        false => format!(" --log-dir {log_dir:?}"),
    };
    tracing::info!(
        "set {what} aside for up to a week; `ringkeeper salvage {snapshot_dir:?}{log} --to DIR` builds a store from it"
    );
}

fn tell_removed(files: &Layout, why: &str) {
    let dir = &files.snapshot_dir;
    tracing::warn!("removed the replaced state in {dir:?}, {why}");
}
