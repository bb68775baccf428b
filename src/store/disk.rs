//! What the store asks of a file system, log appends aside.

use std::path::{Path, PathBuf};
use std::{fmt, io};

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

    /// Durably, unless it is there already.
    fn create_dir(&self, dir: &Path) -> Result<(), DiskError>;

    /// Waits until no write of an earlier process can still land in a segment.
    fn settle(&self, segment: &Path) -> Result<(), DiskError>;

    /// `None` if there is no such directory.
    fn list_if_present(&self, dir: &Path) -> Result<Option<Vec<String>>, DiskError> {
        match self.list(dir) {
            Err(error) if error.source.kind() == io::ErrorKind::NotFound => Ok(None),
            names => names.map(Some),
        }
    }

    fn remove_if_present(&self, file: &Path) -> Result<(), DiskError> {
        match self.remove(file) {
            Err(error) if error.source.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    /// When a file was last written, in ms since 1970, if that is known.
    fn written_ms(&self, _file: &Path) -> Option<i64> {
        None
    }

    /// The volume under a directory, if its size is known.
    fn space(&self, _dir: &Path) -> Option<Space> {
        None
    }

    /// Whether another process has asked that nothing be purged while it reads.
    fn is_pinned(&self, _dir: &Path) -> bool {
        false
    }

    /// Runs a job that needs only a CPU: at once, or on another thread if this driver has one to spare.
    fn compute(&self, job: Box<dyn FnOnce() + Send>) {
        job();
    }

    /// Says that a stage of long work begins, which will read or write about this many bytes.
    fn announce(&self, _stage: &str, _bytes: u64) {}
}

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub total: u64,
    pub free: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {path:?}: {source}")]
pub struct DiskError {
    pub action: Action,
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

    pub fn lacks_descriptor(&self) -> bool {
        matches!(
            self.source.raw_os_error(),
            Some(libc::EMFILE | libc::ENFILE)
        )
    }

    /// Whether the bytes are gone, as opposed to out of this process's reach.
    pub fn is_loss(&self) -> bool {
        let is_bad_block = |code| matches!(code, libc::EIO | libc::EBADMSG | libc::EUCLEAN);
        self.source.kind() == io::ErrorKind::NotFound
            || (self.action == Action::Read && self.source.raw_os_error().is_none_or(is_bad_block))
    }
}

/// What was being done to a file. Only a failed [`Action::Read`] can mean that its bytes are damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Create,
    CreateDirectory,
    Examine,
    List,
    Locate,
    Lock,
    MakeSegment,
    Read,
    Remove,
    Rename,
    Resolve,
    Rewrite,
    Settle,
    Sync,
    Write,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Action::Create => "create",
            Action::CreateDirectory => "create the directory",
            Action::Examine => "examine",
            Action::List => "list",
            Action::Locate => "locate",
            Action::Lock => "lock",
            Action::MakeSegment => "make a log segment in",
            Action::Read => "read",
            Action::Remove => "remove",
            Action::Rename => "rename",
            Action::Resolve => "resolve",
            Action::Rewrite => "rewrite",
            Action::Settle => "wait for an earlier server's last writes to",
            Action::Sync => "sync",
            Action::Write => "write",
        })
    }
}
