//! Makes the store's directories ready, and keeps servers and tools out of each other's way.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, StatxFlags};

use super::{Files, attempt, open_to_lock, rights};
use crate::config::Config;
use crate::interop::{Dirs, InteropError, guard};
use crate::runtime::ServeError;
use crate::runtime::host::clock::retry_while;
use crate::store::{Action, Disk, Layout, StoreError};

/// The directories are this process's for as long as the returned files are open.
pub fn claim(config: &Config, layout: &Layout) -> Result<Vec<File>, ServeError> {
    for dir in [&config.data_dir, &config.data_log_dir] {
        check_place(config, dir)?;
    }
    create_and_lock(layout)
}

/// Refuses a dataDir or dataLogDir in which the store would miss the volume that is meant for it.
pub fn check_place(config: &Config, dir: &Path) -> Result<(), ServeError> {
    let (theirs, ours) = (Dirs::new(dir, dir).log_dir, Layout::new(dir, dir).log_dir);
    for link in [&theirs, &ours] {
        if link.is_symlink() && matches!(link.try_exists(), Ok(false)) {
            return Err(ServeError::BrokenLink(link.clone()));
        }
    }
    // The directory itself proves nothing: a mount point is there without its volume too.
    if !config.create_dirs && !is_there(&theirs)? && !is_there(&ours)? {
        return Err(ServeError::NoDirectory(dir.into()));
    }
    if leads_out_of(dir, &theirs)? && !leads_out_of(dir, &ours)? {
        return Err(ServeError::OffVolume { theirs, ours });
    }
    Ok(())
}

/// Foresees, without writing, that [`guard::place`] would be refused.
pub fn check_guardable(dirs: &Dirs) -> Result<(), InteropError> {
    for dir in dirs.both() {
        if dir.exists() && !guard::is_in(&Files, dir)? {
            rustix::fs::access(dir, Access::WRITE_OK).map_err(|errno| {
                let (dir, cause) = (dir.into(), errno.into());
                InteropError::Unguarded { dir, cause }
            })?;
        }
    }
    Ok(())
}

/// For a store that is about to be built.
pub fn create_and_lock(layout: &Layout) -> Result<Vec<File>, ServeError> {
    for dir in layout.dirs() {
        Files.create_dir(dir).map_err(StoreError::from)?;
    }
    lock_store(layout)
}

/// Fails with [`ServeError::Locked`] while a server runs on the store.
pub fn lock_store(layout: &Layout) -> Result<Vec<File>, ServeError> {
    let dirs = distinct(layout.dirs())?;
    dirs.iter()
        .map(|dir| lock(dir, |dir| rights::open_private(&dir.join("lock"), false)))
        .collect()
}

/// As [`lock_store`], but creates nothing, so it works on a read-only volume.
pub fn lock_to_read(dirs: [&Path; 2]) -> Result<Vec<File>, ServeError> {
    let dirs = distinct(dirs)?;
    let lockable = dirs.iter().filter(|dir| dir.join("lock").exists());
    let lock = |dir: &PathBuf| {
        let path = dir.join("lock");
        // NFS gives no other lock on a file that is open only for reading.
        let shared = |file: &File| Ok(file.try_lock_shared()?);
        lock_with(
            dir,
            open_to_lock(&path).or_else(|_| File::open(&path)),
            shared,
        )
    };
    lockable.map(lock).collect()
}

/// Tries the lock that a start would take in this dataDir or dataLogDir. A running server may have it.
pub fn check_lock(dir: &Path) -> Result<(), ServeError> {
    let path = Layout::new(dir, dir).log_dir.join("lock");
    let tried = attempt(Action::Lock, &path, || {
        match open_to_lock(&path).map(|file| file.try_lock_shared()) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            Ok(Err(TryLockError::Error(error))) => Err(error),
            _ => Ok(()),
        }
    });
    Ok(tried.map_err(StoreError::from)?)
}

/// A backup is its maker's alone, wherever it is put.
pub fn create_for_backup(layout: &Layout) -> Result<Vec<File>, ServeError> {
    for dir in layout.dirs() {
        rights::create_durably(dir, false).map_err(StoreError::from)?;
    }
    lock_store(layout)
}

/// A store that root has built would be closed to the server.
pub fn give_to_owner(layout: &Layout) -> Result<(), ServeError> {
    let given = layout
        .dirs()
        .into_iter()
        .try_for_each(rights::give_to_owner);
    Ok(given.map_err(StoreError::from)?)
}

/// Keeps a second export out, with no file that would stay behind.
pub fn create_for_export(dirs: &Dirs) -> Result<Vec<File>, ServeError> {
    for dir in dirs.both() {
        rights::create_durably(dir, false).map_err(StoreError::from)?;
    }
    distinct(dirs.both())?
        .iter()
        .map(|dir| lock(dir, |dir| File::open(dir)))
        .collect()
}

/// A running server purges nothing while the returned file is open.
pub fn pin(layout: &Layout) -> Option<File> {
    let dir = File::open(&layout.snapshot_dir).ok()?;
    dir.lock_shared().is_ok().then_some(dir)
}

/// Files that another user made would be closed to the server.
pub fn check_owner(layout: &Layout) -> Result<(), ServeError> {
    let dir = &layout.snapshot_dir;
    match dir.metadata().map(|metadata| metadata.uid()) {
        _ if rights::group_rights(dir).is_some() => Ok(()),
        Ok(owner) if owner != rustix::process::geteuid().as_raw() => Err(ServeError::NotOwner {
            dir: dir.clone(),
            owner,
        }),
        _ => Ok(()),
    }
}

fn is_there(path: &Path) -> Result<bool, StoreError> {
    Ok(attempt(Action::Examine, path, || path.try_exists())?)
}

/// Whether `child` is a mount, or a link to somewhere outside `parent`.
fn leads_out_of(parent: &Path, child: &Path) -> Result<bool, StoreError> {
    // A bind mount may have the device of its parent, but never its mount id.
    let locate = |path: &Path| {
        attempt(Action::Examine, path, || {
            let stat = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID);
            let mount = stat.map(|stat| stat.stx_mnt_id).ok();
            Ok((path.canonicalize()?, (path.metadata()?.dev(), mount)))
        })
    };
    if !is_there(child)? {
        return Ok(false);
    }
    let ((parent, parent_volume), (child, volume)) = (locate(parent)?, locate(child)?);
    Ok(!child.starts_with(parent) || volume != parent_volume)
}

fn distinct(dirs: [&Path; 2]) -> Result<Vec<PathBuf>, StoreError> {
    let resolved = dirs.map(|dir| attempt(Action::Resolve, dir, || dir.canonicalize()));
    let mut dirs = resolved.into_iter().collect::<Result<Vec<_>, _>>()?;
    dirs.dedup();
    Ok(dirs)
}

fn lock(dir: &Path, open: impl FnOnce(&Path) -> io::Result<File>) -> Result<File, ServeError> {
    lock_with(dir, open(dir), |file| Ok(file.try_lock()?))
}

fn lock_with(
    dir: &Path,
    file: io::Result<File>,
    try_lock: impl Fn(&File) -> io::Result<()>,
) -> Result<File, ServeError> {
    let locked = attempt(Action::Lock, dir, || {
        let file = file?;
        // A process that was just killed takes a moment to let go.
        retry_while(ErrorKind::WouldBlock, || try_lock(&file)).map(|()| file)
    });
    locked.map_err(|error| match error.source.kind() {
        ErrorKind::WouldBlock => ServeError::Locked(dir.into()),
        _ => StoreError::from(error).into(),
    })
}
