//! Why a store cannot be used. Each message ends with what the operator can do.

use std::path::{Path, PathBuf};

use super::disk::DiskError;
use crate::id::Zxid;

const SALVAGE: &str = "nothing was changed; `ringkeeper salvage` builds a new store from what is whole and \
    says what is lost, or `ringkeeper restore` builds one from a backup";
/// Where a member cannot know that its epochs are whole, and so does not repair itself unasked.
const REPLACE: &str = "nothing was changed; in an ensemble that has a quorum without this member, run \
    `ringkeeper repair` and start it; otherwise use `ringkeeper salvage`, or restore from a backup";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}; check the directory's owner, its free space and the device")]
    Disk(#[from] DiskError),

    #[error("{path:?} is damaged at byte {offset}, where it was durable: {cause}; {SALVAGE}")]
    Corrupt {
        path: PathBuf,
        offset: u64,
        cause: String,
    },

    #[error("{0:?} is part of the log and is missing; put it back if you can; {SALVAGE}")]
    Missing(PathBuf),

    #[error("{path:?} ends at byte {len} but was {expected} bytes long; {SALVAGE}")]
    Shortened {
        path: PathBuf,
        len: u64,
        expected: u64,
    },

    #[error("{0:?} was written after the manifest, which must be an old copy; {REPLACE}")]
    Unlisted(PathBuf),

    #[error("{path:?} is ahead of the log, which ends at txn {log_end}; {SALVAGE}")]
    LogBehind { path: PathBuf, log_end: Zxid },

    #[error(
        "{dir:?} has no whole snapshot at or after txn {log_start}, where the log starts; {SALVAGE}"
    )]
    NoSnapshot { dir: PathBuf, log_start: Zxid },

    #[error("{0:?} names an epoch beyond ZooKeeper's range; {REPLACE}")]
    EpochOutOfRange(PathBuf),

    #[error("{0:?} holds a store's files but no copy of its manifest is whole; {REPLACE}")]
    NoManifest(PathBuf),

    #[error(
        "{empty:?} is empty but the other half of the store is in {other:?}; \
         mount the missing volume, or correct dataDir and dataLogDir; if that half is lost, {REPLACE}"
    )]
    HalfMissing { empty: PathBuf, other: PathBuf },

    #[error(
        "{0:?} belongs to another store; point dataDir and dataLogDir at the two halves of one"
    )]
    Foreign(PathBuf),

    #[error("{path:?} has format version {version}; run the later release that wrote it")]
    Version { path: PathBuf, version: u32 },

    #[error(
        "{0:?} holds no store and db.autocreate is false; mount its volume, or, to begin with an empty tree, create the file `initialize` in dataDir"
    )]
    Absent(PathBuf),

    #[error("there is no store in {0:?}; check the path, and that its volume is mounted")]
    NoStore(PathBuf),

    #[error(
        "{0:?} already holds a store, which is never overwritten; move it aside, or choose another directory"
    )]
    Occupied(PathBuf),

    #[error("{dir:?} holds {what} that was not finished; {remedy}")]
    Unfinished {
        dir: PathBuf,
        what: &'static str,
        remedy: &'static str,
    },

    #[error(
        "{0:?} belongs to a member that is repairing itself, and holds no whole history; start it in \
         its ensemble, or give `ringkeeper salvage` the damaged/ directory in it"
    )]
    Repairing(PathBuf),

    #[error("{0:?} holds no whole snapshot, and no log from the start; restore from a backup")]
    NothingWhole(PathBuf),

    #[error("{0:?} is a backup; build a store from it with `ringkeeper restore`")]
    IsBackup(PathBuf),

    #[error(
        "the history in these files starts later, at txn {first}; restore from an older backup, or use --to-zxid {first}"
    )]
    BeforeHistory { first: Zxid },

    #[error(
        "txn {wanted} is not in this history, where the last txn before it is {before}; \
         `ringkeeper inspect` lists the txns"
    )]
    NotInHistory { wanted: Zxid, before: Zxid },

    #[error(
        "the clock stepped back, so that time came more than once: first after txn {first}, and last \
         after txn {last}; choose with --to-zxid"
    )]
    TimeRepeats { first: Zxid, last: Zxid },

    #[error(
        "{dir:?} has {} MiB free, and the backup needs {} MiB; free some space, choose another volume, \
         or copy less with --latest",
        free >> 20,
        needed.div_ceil(1 << 20)
    )]
    NoRoom {
        dir: PathBuf,
        free: u64,
        needed: u64,
    },

    #[error(
        "the new epoch must be above all that the old store has seen, and within ZooKeeper's range; \
         give an --epoch-margin from {least} to {most}"
    )]
    Margin { least: u32, most: u32 },
}

impl StoreError {
    /// Whether txns or snapshots are lost from these files, which a whole copy would cure.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Disk(error) => error.is_loss(),
            Self::Corrupt { .. }
            | Self::Missing(_)
            | Self::Shortened { .. }
            | Self::LogBehind { .. }
            | Self::NoSnapshot { .. } => true,
            _ => false,
        }
    }

    /// The message without its remedy, for a reader that brings its own.
    pub fn cause(&self) -> String {
        match self {
            Self::Disk(error) => error.to_string(),
            _ => {
                let text = self.to_string();
                let cause = text.strip_suffix(SALVAGE).unwrap_or(&text);
                let cause = cause.trim_end_matches("; put it back if you can; ");
                cause.trim_end_matches("; ").into()
            }
        }
    }

    /// Whether this says that `file` is damaged or cannot be read.
    pub(super) fn is_about(&self, file: &Path) -> bool {
        matches!(self, Self::Corrupt { path, .. } | Self::Disk(DiskError { path, .. }) if path == file)
    }

    /// Whether a reader would see this if a running server took a file away or added one.
    pub(super) fn may_be_a_race(&self) -> bool {
        match self {
            Self::Disk(error) => error.source.kind() == std::io::ErrorKind::NotFound,
            Self::Missing(_)
            | Self::Unlisted(_)
            | Self::NoSnapshot { .. }
            | Self::LogBehind { .. } => true,
            _ => false,
        }
    }
}
