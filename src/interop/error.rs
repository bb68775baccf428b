//! Why ZooKeeper's files cannot be read or written. Each message ends with what the operator can do.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use crate::id::Zxid;
use crate::store::{DiskError, StoreError};

const RESYNC: &str = "put back whole files, or, in an ensemble that has a quorum without this member, \
    move version-2/ and any ringkeeper/ aside, under both dataDir and dataLogDir, so that it syncs \
    from the leader";

#[derive(Debug, thiserror::Error)]
pub enum InteropError {
    #[error(transparent)]
    Store(#[from] StoreError),

    #[error("{path:?} is damaged at byte {offset}: {cause}; {RESYNC}")]
    Damaged {
        path: PathBuf,
        offset: u64,
        cause: String,
    },

    #[error(
        "{0:?} has txns in the form of ZooKeeper 3.3 or older; run a later ZooKeeper on these files \
         until it has written a snapshot, move this file aside, and start ringkeeper again"
    )]
    TooOld(PathBuf),

    #[error(
        "the history has a gap: txn {zxid}, at byte {offset} of {path:?}, does not follow txn {previous}; {RESYNC}"
    )]
    Gap {
        path: PathBuf,
        offset: u64,
        zxid: Zxid,
        previous: Zxid,
    },

    #[error(
        "the history has a gap: {path:?} shows txn {shown}, but the log ends at txn {log_end}; {RESYNC}"
    )]
    LogBehind {
        path: PathBuf,
        shown: Zxid,
        log_end: Zxid,
    },

    #[error(
        "the history has a gap: {snapshot:?} shows txn {shown}, but at byte {offset} of {path:?} the log \
         goes from txn {previous} to a later epoch; {RESYNC}"
    )]
    Skipped {
        snapshot: PathBuf,
        shown: Zxid,
        path: PathBuf,
        offset: u64,
        previous: Zxid,
    },

    #[error(
        "from txn {zxid} on, at byte {offset} of {path:?}, the tree does not have the digest that ZooKeeper \
         recorded; {RESYNC}. If ZooKeeper reports digest mismatches too, or its JVM did not use UTF-8 for \
         paths beyond ASCII, start once with -Dzookeeper.digest.enabled=false to take the tree as it is"
    )]
    Digest {
        path: PathBuf,
        offset: u64,
        zxid: Zxid,
    },

    #[error(
        "{0:?} has no snapshot, though there is a log; mount its volume, or, if the log is from \
         ZooKeeper 3.4 and goes back to the first txn, set snapshot.trust.empty=true"
    )]
    NoSnapshot(PathBuf),

    #[error(
        "{0:?} does not exist, though ZooKeeper has run here; mount its volume, or correct dataLogDir"
    )]
    NoLogDir(PathBuf),

    #[error(
        "{0:?} is in the wrong directory; logs belong under dataLogDir, and snapshots under dataDir"
    )]
    Misplaced(PathBuf),

    #[error("{0:?} changed during the import; stop ZooKeeper, then start again")]
    StillRunning(PathBuf),

    #[error(
        "{theirs:?} has been written to since {ours:?} was made, so there are two histories; \
         to go on from ZooKeeper's, move ringkeeper/ aside and it is imported afresh; \
         to go on from ringkeeper's, move version-2/ aside (either one under both dataDir and dataLogDir)"
    )]
    TwoHistories { theirs: PathBuf, ours: PathBuf },

    #[error(
        "{ours:?} holds no store, though {guard:?} shows that this server has moved to ringkeeper, so \
         ZooKeeper's files are out of date; put ringkeeper/ back or mount its volume; if it is lost, run \
         `ringkeeper repair` on a member of an ensemble, or else `ringkeeper restore`; to give up every write \
         since the move, delete that file (under both dataDir and dataLogDir)"
    )]
    StoreLost { ours: PathBuf, guard: PathBuf },

    #[error(
        "cannot write to {dir:?}: {cause}; a file there must keep ZooKeeper from starting on data that is out of \
         date; make it writable for this user, or, once it has been imported, take version-2/ away (under both \
         dataDir and dataLogDir)"
    )]
    Unguarded { dir: PathBuf, cause: io::Error },

    #[error(
        "snapshot {0} may hold txns that never committed, which ZooKeeper could not cut off, and no later txn \
         shows otherwise; start this member, connect a client to it, then stop it and export again; or, if the \
         others have a quorum, start ZooKeeper on empty directories, so that it syncs from the leader"
    )]
    Unconfirmed(Zxid),

    #[error(
        "{0:?} holds an export that was not finished; run `ringkeeper export` again, to the same directories"
    )]
    UnfinishedExport(PathBuf),

    #[error(
        "{0:?} is not empty, and is never overwritten; move it aside, or choose another directory"
    )]
    Occupied(PathBuf),
}

impl InteropError {
    pub(super) fn damaged(path: &Path, offset: u64, cause: impl Display) -> InteropError {
        InteropError::Damaged {
            path: path.into(),
            offset,
            cause: cause.to_string(),
        }
    }
}

impl From<DiskError> for InteropError {
    fn from(error: DiskError) -> InteropError {
        StoreError::from(error).into()
    }
}
