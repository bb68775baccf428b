//! The store's [`Disk`] on a real file system, and the other files that a server or a command keeps.

pub mod directories;
pub mod import;
pub mod membership;
pub mod progress;
mod read_ahead;
pub mod recovery;
mod rights;
pub mod token;
mod workers;

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use rustix::fs::Advice;

use self::rights::{create_durably, open_private};
use super::host::clock::retry_while;
use crate::store::{Action, Disk, DiskError, Space};

pub struct Files;

/// Runs `operation`, and names the path in its error.
pub fn attempt<T>(
    action: Action,
    path: &Path,
    operation: impl FnOnce() -> io::Result<T>,
) -> Result<T, DiskError> {
    operation().map_err(|source| DiskError {
        action,
        path: path.into(),
        source,
    })
}

/// Takes the exclusive `flock`, giving a process that was just killed time to let go.
pub fn lock(file: &File) -> io::Result<()> {
    retry_while(ErrorKind::WouldBlock, || Ok(file.try_lock()?))
}

/// NFS locks a file only if it is open for both reading and writing.
fn open_to_lock(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

/// Nothing is read twice, and a cached page would slow the direct write that replaces it.
fn drop_cached(file: &File, offset: u64, len: usize) -> io::Result<()> {
    NonZeroU64::new(len as u64).map_or(Ok(()), |len| {
        Ok(rustix::fs::fadvise(
            file,
            offset,
            Some(len),
            Advice::DontNeed,
        )?)
    })
}

impl Disk for Files {
    fn list(&self, dir: &Path) -> Result<Vec<String>, DiskError> {
        attempt(Action::List, dir, || {
            fs::read_dir(dir)?
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into()))
                .collect()
        })
    }

    fn len(&self, file: &Path) -> Result<u64, DiskError> {
        attempt(Action::Examine, file, || Ok(fs::metadata(file)?.len()))
    }

    fn read(&self, file: &Path, offset: u64, len: usize) -> Result<Vec<u8>, DiskError> {
        attempt(Action::Read, file, || {
            let (file, mut bytes) = (File::open(file)?, vec![0; len]);
            // Pages that were read ahead could predate a direct write that was then in flight.
            rustix::fs::fadvise(&file, 0, None, Advice::Random)?;
            drop_cached(&file, offset, len)?;
            file.read_exact_at(&mut bytes, offset)?;
            drop_cached(&file, offset, len).map(|()| bytes)
        })
    }

    fn write(&self, file: &Path, offset: u64, bytes: &[u8]) -> Result<(), DiskError> {
        attempt(Action::Write, file, || {
            let file = open_private(file, offset == 0)?;
            file.write_all_at(bytes, offset)?;
            file.sync_data()?;
            drop_cached(&file, offset, bytes.len())
        })
    }

    fn sync(&self, path: &Path) -> Result<(), DiskError> {
        attempt(Action::Sync, path, || File::open(path)?.sync_all())
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), DiskError> {
        attempt(Action::Rename, from, || fs::rename(from, to))
    }

    fn remove(&self, file: &Path) -> Result<(), DiskError> {
        attempt(Action::Remove, file, || fs::remove_file(file))
    }

    fn create_dir(&self, dir: &Path) -> Result<(), DiskError> {
        create_durably(dir, true)
    }

    fn written_ms(&self, file: &Path) -> Option<i64> {
        let written = fs::metadata(file).ok()?.modified().ok()?;
        Some(written.duration_since(UNIX_EPOCH).ok()?.as_millis() as i64)
    }

    fn space(&self, dir: &Path) -> Option<Space> {
        let volume = rustix::fs::statvfs(dir).ok()?;
        (volume.f_blocks > 0).then(|| Space {
            total: volume.f_blocks.saturating_mul(volume.f_frsize),
            free: volume.f_bavail.saturating_mul(volume.f_frsize),
        })
    }

    fn is_pinned(&self, dir: &Path) -> bool {
        File::open(dir).is_ok_and(|dir| matches!(dir.try_lock(), Err(TryLockError::WouldBlock)))
    }

    /// The writer's `flock` lasts as long as its open file, which each write in flight holds.
    fn settle(&self, segment: &Path) -> Result<(), DiskError> {
        attempt(Action::Settle, segment, || lock(&open_to_lock(segment)?))
    }
}
