//! A file in `version-2/` which says that a store has taken its place.
//!
//! ZooKeeper takes it for its last log and cannot read it, so it refuses to start, and an import
//! refuses too. It is written after the store is whole and before the server takes a write: a
//! crash on either side leaves one history that is safe to go on from.

use std::path::{Path, PathBuf};

use super::export::LOST_AND_FOUND;
use super::files::GUARD;
use super::{Dirs, InteropError};
use crate::store::{Disk, DiskError};

/// ZooKeeper deletes a last log that is empty, so the name comes only once the text is there.
const UNFINISHED: &str = "guard.tmp";
const TEXT: &str = "This server has moved to ringkeeper, and any other files here are out of date.\n\
    This file keeps ZooKeeper from starting on them. To go back, use `ringkeeper go-back`.\n";

/// The guard in either directory.
pub(super) fn find(disk: &dyn Disk, dirs: &Dirs) -> Result<Option<PathBuf>, DiskError> {
    for dir in dirs.both() {
        if is_in(disk, dir)? {
            return Ok(Some(dir.join(GUARD)));
        }
    }
    Ok(None)
}

pub fn is_in(disk: &dyn Disk, dir: &Path) -> Result<bool, DiskError> {
    let names = disk.list_if_present(dir)?.unwrap_or_default();
    Ok(names.iter().any(|name| name == GUARD))
}

/// Guards both directories, since ZooKeeper starts on snapshots alone if its logs are lost.
/// One that has been deleted is made again, or ZooKeeper would serve an empty tree.
pub fn place(disk: &dyn Disk, dirs: &Dirs) -> Result<(), InteropError> {
    for dir in dirs.both() {
        if is_in(disk, dir)? {
            // A start that was killed may not have synced it. A read-only volume need not.
            _ = disk.sync(dir);
        } else if let Err(error) = write(disk, dir) {
            // With no directory there are no old files, and ZooKeeper could not make one either.
            if disk.list_if_present(dir)?.is_some() {
                let (dir, cause) = (dir.into(), error.source);
                return Err(InteropError::Unguarded { dir, cause });
            }
        }
    }
    Ok(())
}

/// Lets ZooKeeper start.
pub fn remove(disk: &dyn Disk, dirs: &Dirs) -> Result<(), DiskError> {
    for dir in dirs.both() {
        disk.remove_if_present(&dir.join(GUARD))?;
        disk.sync(dir)?;
    }
    Ok(())
}

/// The files in `dir` beside the guard.
pub fn others(disk: &dyn Disk, dir: &Path) -> Result<Vec<String>, DiskError> {
    let mut names = disk.list_if_present(dir)?.unwrap_or_default();
    names.retain(|name| name != GUARD && name != LOST_AND_FOUND);
    Ok(names)
}

fn write(disk: &dyn Disk, dir: &Path) -> Result<(), DiskError> {
    disk.create_dir(dir)?;
    disk.write(&dir.join(UNFINISHED), 0, TEXT.as_bytes())?;
    disk.rename(&dir.join(UNFINISHED), &dir.join(GUARD))?;
    disk.sync(dir)
}
