//! What the store asks of a file system, log appends aside.

use std::io;
use std::path::{Path, PathBuf};

/// Every call blocks. A change to a directory is durable only after [`Disk::sync`] on it.
pub trait Disk {
    /// The names in a directory.
    fn list(&self, dir: &Path) -> Result<Vec<String>, DiskError>;

    fn len(&self, file: &Path) -> Result<u64, DiskError>;

    /// Exactly `len` bytes.
    fn read(&self, file: &Path, offset: u64, len: usize) -> Result<Vec<u8>, DiskError>;

    /// Returns once the bytes are durable. Offset 0 starts the file afresh.
    fn write(&self, file: &Path, offset: u64, bytes: &[u8]) -> Result<(), DiskError>;

    /// Makes a file's bytes, or a directory's names, durable.
    fn sync(&self, path: &Path) -> Result<(), DiskError>;

    fn rename(&self, from: &Path, to: &Path) -> Result<(), DiskError>;

    fn remove(&self, file: &Path) -> Result<(), DiskError>;

    /// Waits until no write of an earlier process can still land in a segment.
    fn settle(&self, segment: &Path) -> Result<(), DiskError>;
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {path:?}: {source}")]
pub struct DiskError {
    pub action: &'static str,
    pub path: PathBuf,
    pub source: io::Error,
}

impl DiskError {
    pub fn is_full(&self) -> bool {
        matches!(
            self.source.kind(),
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
        )
    }
}
