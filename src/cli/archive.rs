//! A backup as one file: a tar archive of its directory.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use tempfile::TempDir;

use super::tool::{EXIT_DATA, Failure};
use crate::store::Layout;

pub const STDIO: &str = "-";
const MAGIC: [u8; 5] = *b"ustar";
const MAGIC_AT: u64 = 257;

pub fn is_one(path: &Path) -> bool {
    let mut found = [0; MAGIC.len()];
    let read = || File::open(path)?.read_exact_at(&mut found, MAGIC_AT);
    path == STDIO || (path.is_file() && { read }().is_ok() && found == MAGIC)
}

/// Only this user can enter it.
pub fn scratch(parent: &Path, prefix: &str) -> io::Result<TempDir> {
    (tempfile::Builder::new()
        .prefix(prefix)
        .permissions(Permissions::from_mode(0o700)))
    .tempdir_in(parent)
}

/// The manifests come last, so that a copy that is cut short is no store.
pub fn pack(backup: &Path, out: impl Write) -> io::Result<()> {
    let dir = Layout::new(backup, backup).snapshot_dir;
    let mut files = fs::read_dir(dir)?
        .map(|it| Ok(it?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    files.sort_by_key(|it| (it.file_stem() == Some("manifest".as_ref()), it.clone()));
    let mut archive = tar::Builder::new(out);
    for file in files {
        archive.append_path_with_name(&file, file.strip_prefix(backup).expect("it is in there"))?;
    }
    archive.into_inner()?.flush()
}

/// Into a directory under `TMPDIR`, which goes when it is dropped.
pub fn unpack(path: &Path) -> Result<TempDir, Failure> {
    let parent = std::env::temp_dir();
    let unpack = || {
        let input: Box<dyn Read> = match path == STDIO {
            true => Box::new(io::stdin().lock()),
            false => Box::new(File::open(path)?),
        };
        let (dir, mut archive) = (
            scratch(&parent, "ringkeeper-backup-")?,
            tar::Archive::new(input),
        );
        for entry in archive.entries()? {
            let mut entry = entry?;
            if entry.header().entry_type().is_file() {
                entry.unpack_in(&dir)?;
            }
        }
        let layout = Layout::new(dir.path(), dir.path());
        match layout
            .manifests()
            .iter()
            .all(|(dir, name)| dir.join(name).exists())
        {
            true => Ok(dir),
            false => Err(io::Error::other("it is cut short, or is no backup")),
        }
    };
    unpack().map_err(|error: io::Error| {
        let message = format!(
            "cannot unpack {path:?} under {parent:?}: {error}; if space is short, set TMPDIR"
        );
        Failure::new(message, EXIT_DATA)
    })
}
