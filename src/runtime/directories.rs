//! Makes the store's directories ready, and keeps a second server out of them.

use std::fs::{DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use super::ServeError;
use super::files::{self, Files, attempt};
use crate::config::Config;
use crate::store::{Disk, DiskError, Layout, StoreError};

/// The directories are this process's for as long as the returned files are open.
pub fn claim(config: &Config, layout: &Layout) -> Result<Vec<File>, ServeError> {
    for dir in [&config.data_dir, &config.data_log_dir] {
        if !config.create_dirs && !dir.exists() {
            return Err(ServeError::NoDirectory(dir.clone()));
        }
        let theirs = dir.join("version-2");
        let is_data = |name: &String| name.starts_with("log.") || name.starts_with("snapshot.");
        if theirs.exists()
            && Files
                .list(&theirs)
                .map_err(StoreError::from)?
                .iter()
                .any(is_data)
        {
            return Err(ServeError::ZooKeeperData(theirs));
        }
    }
    let dirs = [&layout.log_dir, &layout.snapshot_dir].map(|dir| {
        create_durably(dir, 0o700)?;
        attempt("resolve", dir, || dir.canonicalize())
    });
    let mut dirs = dirs
        .into_iter()
        .collect::<Result<Vec<_>, _>>()
        .map_err(StoreError::from)?;
    dirs.dedup();
    dirs.iter().map(|dir| lock(dir)).collect()
}

fn create_durably(dir: &Path, mode: u32) -> Result<(), DiskError> {
    if dir.is_dir() {
        return Ok(());
    }
    let parent = dir
        .parent()
        .filter(|parent| *parent != Path::new(""))
        .unwrap_or(Path::new("."));
    create_durably(parent, 0o777)?;
    attempt("create the directory", dir, || {
        DirBuilder::new().recursive(true).mode(mode).create(dir)
    })?;
    Files.sync(parent)
}

fn lock(dir: &Path) -> Result<File, ServeError> {
    let path = dir.join("lock");
    let locked = attempt("lock", &path, || {
        files::open_private(&path, false).and_then(|file| files::lock(&file).map(|()| file))
    });
    locked.map_err(|error| match error.source.kind() {
        ErrorKind::WouldBlock => ServeError::Locked(dir.into()),
        _ => StoreError::from(error).into(),
    })
}
