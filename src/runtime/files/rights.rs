//! Who may use the files that are made. Znodes hold secrets, so that is the server's user alone.
//!
//! A directory that is setgid and group-writable is *shared*: the operator means its group to own what
//! is in it, as where each start has a new user id. Others never get any right.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, lchown};
use std::path::Path;

use super::{Files, attempt};
use crate::store::{Action, Disk, DiskError};

const SETGID: u32 = 0o2000;
const GROUP_WRITE: u32 = 0o020;

fn parent_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}

/// The mode's bits for the group, if `dir` is shared.
pub fn group_rights(dir: &Path) -> Option<u32> {
    let mode = fs::metadata(dir).ok()?.mode();
    (mode & SETGID != 0 && mode & GROUP_WRITE != 0).then_some(mode & 0o070)
}

/// For reading too, which NFS needs for a lock.
pub fn open_private(path: &Path, truncate: bool) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true);
    options.truncate(truncate).mode(0o600);
    let Some(group) = group_rights(parent_of(path)) else {
        return options.open(path);
    };
    let file = match options.open(path) {
        // Another user's server has crashed just after making it.
        Err(error) if truncate && error.kind() == ErrorKind::PermissionDenied => {
            fs::remove_file(path).and_then(|()| options.open(path))
        }
        opened => opened,
    }?;
    let (metadata, mode) = (file.metadata()?, 0o600 | group & 0o060);
    if metadata.mode() & 0o777 != mode && metadata.uid() == rustix::process::geteuid().as_raw() {
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    Ok(file)
}

/// With any missing parents. Unless it `may_share`, it is private even in a shared directory.
pub fn create_durably(dir: &Path, may_share: bool) -> Result<(), DiskError> {
    create(dir, 0o700, may_share)
}

fn create(dir: &Path, mode: u32, may_share: bool) -> Result<(), DiskError> {
    if dir.is_dir() {
        return Ok(());
    }
    let parent = parent_of(dir);
    create(parent, 0o777, may_share)?;
    attempt(Action::CreateDirectory, dir, || {
        DirBuilder::new().recursive(true).mode(mode).create(dir)
    })?;
    if let Some(group) = group_rights(parent).filter(|_| may_share) {
        // systemd may forbid the setgid bit, and then runs the server as one user anyway.
        _ = fs::set_permissions(dir, Permissions::from_mode(SETGID | 0o700 | group));
    }
    Files.sync(parent)
}

/// Gives a directory of root's, and its files, to the owner of the directory that holds it.
pub fn give_to_owner(dir: &Path) -> Result<(), DiskError> {
    attempt(Action::Rewrite, dir, || {
        let owners = [fs::metadata(dir)?, fs::metadata(parent_of(dir))?];
        let owner = owners.into_iter().find(|it| it.uid() != 0);
        let Some(owner) = owner.filter(|_| rustix::process::geteuid().is_root()) else {
            return Ok(());
        };
        let give = |path: &Path| lchown(path, Some(owner.uid()), Some(owner.gid()));
        fs::read_dir(dir)?.try_for_each(|entry| give(&entry?.path()))?;
        give(dir)
    })?;
    Files.sync(dir)
}
