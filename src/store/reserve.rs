//! A small file in each directory, given up so that a manifest can be saved on a full disk.

use std::path::Path;

use super::disk::{Disk, DiskError};
use super::layout::Layout;

pub const NAME: &str = "reserve";
/// Room for the manifest of a thousand segments.
pub const BYTES: usize = 64 << 10;

/// Makes those that are missing, as far as there is room.
pub fn restore(disk: &dyn Disk, layout: &Layout) -> Result<(), DiskError> {
    for file in layout.dirs().map(|dir| dir.join(NAME)) {
        if !disk.len(&file).is_ok_and(|len| len == BYTES as u64) {
            match disk.write(&file, 0, &[0; BYTES]) {
                Err(error) if error.is_full() => {}
                written => written?,
            }
        }
    }
    Ok(())
}

/// Runs `work`, and once more without the reserve if that did not fit. It must write its files afresh.
pub fn spend_if_needed<T>(
    disk: &dyn Disk,
    layout: &Layout,
    mut work: impl FnMut() -> Result<T, DiskError>,
) -> Result<T, DiskError> {
    match work() {
        Err(error) if error.is_full() => {
            (layout.dirs().into_iter()).try_for_each(|dir| release(disk, dir))?;
            work()
        }
        done => done,
    }
}

pub fn release(disk: &dyn Disk, dir: &Path) -> Result<(), DiskError> {
    disk.remove_if_present(&dir.join(NAME))?;
    // Some file systems free the blocks only once the removal is durable.
    disk.sync(dir)
}
