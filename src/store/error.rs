//! Why a store cannot be used. Each message ends with what the operator can do.

use std::path::PathBuf;

use super::DiskError;
use crate::id::Zxid;

const RESTORE: &str = "nothing was changed; restore dataDir and dataLogDir from a backup";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}; check the directory's owner, its free space and the device")]
    Disk(#[from] DiskError),

    #[error("{path:?} is damaged at byte {offset}, where it was durable: {cause}; {RESTORE}")]
    Corrupt {
        path: PathBuf,
        offset: u64,
        cause: String,
    },

    #[error("{0:?} is part of the log and is missing; put it back, or restore from a backup")]
    Missing(PathBuf),

    #[error("{path:?} ends at byte {len} but was {expected} bytes long; {RESTORE}")]
    Shortened {
        path: PathBuf,
        len: u64,
        expected: u64,
    },

    #[error("{0:?} was written after the manifest, which must be an old copy; {RESTORE}")]
    Unlisted(PathBuf),

    #[error("{path:?} is ahead of the log, which ends at txn {log_end}; {RESTORE}")]
    LogBehind { path: PathBuf, log_end: Zxid },

    #[error(
        "{dir:?} has no whole snapshot at or after txn {log_start}, where the log starts; {RESTORE}"
    )]
    NoSnapshot { dir: PathBuf, log_start: Zxid },

    #[error("{0:?} holds a store's files but no copy of its manifest is whole; {RESTORE}")]
    NoManifest(PathBuf),

    #[error(
        "{empty:?} is empty but the other half of the store is in {other:?}; \
         mount the missing volume, or correct dataDir and dataLogDir"
    )]
    HalfMissing { empty: PathBuf, other: PathBuf },

    #[error(
        "{0:?} belongs to another store; point dataDir and dataLogDir at the two halves of one"
    )]
    Foreign(PathBuf),

    #[error("{path:?} has format version {version}; run the later release that wrote it")]
    Version { path: PathBuf, version: u32 },

    #[error(
        "{0:?} holds no store and db.autocreate is false; mount its volume, or start once with db.autocreate=true"
    )]
    Absent(PathBuf),
}
