//! Which files a ZooKeeper server has.

use std::path::{Path, PathBuf};

use super::{InteropError, log};
use crate::id::{Epoch, Zxid};
use crate::store::{Disk, Fingerprint};

pub(super) const EPOCH_FILES: [&str; 2] = ["acceptedEpoch", "currentEpoch"];
/// There for as long as an export is under way. ZooKeeper takes it for its last log and cannot
/// read it, so it refuses to start.
pub(super) const EXPORT_MARK: &str = "log.7fffffffffffffff";
/// Stops ZooKeeper in the same way, once a store has taken the place of its files.
pub(super) const GUARD: &str = "log.7ffffffffffffffe";
const EPOCH_BYTES_MAX: u64 = 64;
const FINGERPRINT_BYTES: u64 = 64;

#[derive(Clone, Debug)]
pub struct Dirs {
    pub snapshot_dir: PathBuf,
    pub log_dir: PathBuf,
}

/// Each kind is in the order of the zxids in the names.
pub struct Listing {
    pub snapshots: Vec<(Zxid, PathBuf)>,
    pub logs: Vec<(Zxid, PathBuf)>,
    /// The accepted and the current one.
    pub epochs: [Option<Epoch>; 2],
    has_log_dir: bool,
    misplaced: Option<PathBuf>,
}

impl Dirs {
    pub fn new(data_dir: &Path, data_log_dir: &Path) -> Dirs {
        Dirs {
            snapshot_dir: data_dir.join("version-2"),
            log_dir: data_log_dir.join("version-2"),
        }
    }

    pub fn both(&self) -> [&Path; 2] {
        [&self.log_dir, &self.snapshot_dir]
    }

    /// `None` if ZooKeeper has left nothing here.
    pub fn list(&self, disk: &dyn Disk) -> Result<Option<Listing>, InteropError> {
        // Snapshots first, so that a running server's log reaches every one of them.
        let beside_snapshots = disk
            .list_if_present(&self.snapshot_dir)?
            .unwrap_or_default();
        let beside_logs = disk.list_if_present(&self.log_dir)?;
        let has_log_dir = beside_logs.is_some();
        let beside_logs = beside_logs.unwrap_or_default();
        // The two may be one directory under two names, and then each file is in both.
        let stray = |dir, names: &[String], prefix, proper: &[String]| {
            let mut files = named(dir, names, prefix).into_iter().map(|(_, path)| path);
            files.find(|path| !proper.iter().any(|name| path.ends_with(name)))
        };
        let is_split = self.snapshot_dir != self.log_dir;
        let misplaced = stray(&self.snapshot_dir, &beside_snapshots, "log.", &beside_logs)
            .or_else(|| stray(&self.log_dir, &beside_logs, "snapshot.", &beside_snapshots))
            .filter(|_| is_split);
        let [accepted, current] = EPOCH_FILES.map(|name| {
            let is_there = beside_snapshots.iter().any(|other| other == name);
            let epoch = is_there.then(|| read_epoch(disk, &self.snapshot_dir.join(name)));
            epoch.transpose()
        });
        let listing = Listing {
            snapshots: named(&self.snapshot_dir, &beside_snapshots, "snapshot."),
            logs: named(&self.log_dir, &beside_logs, "log."),
            epochs: [accepted?, current?],
            has_log_dir,
            misplaced,
        };
        let is_empty = listing.snapshots.is_empty()
            && listing.logs.is_empty()
            && listing.epochs == [None; 2]
            && listing.misplaced.is_none();
        Ok((!is_empty).then_some(listing))
    }
}

impl Listing {
    /// A snapshot without its log would pass for a whole, older tree.
    pub(super) fn check_complete(&self, dirs: &Dirs) -> Result<(), InteropError> {
        if self
            .logs
            .iter()
            .any(|(_, path)| path.ends_with(EXPORT_MARK))
        {
            return Err(InteropError::UnfinishedExport(dirs.log_dir.clone()));
        }
        match &self.misplaced {
            Some(path) => Err(InteropError::Misplaced(path.clone())),
            None if !self.has_log_dir => Err(InteropError::NoLogDir(dirs.log_dir.clone())),
            None => Ok(()),
        }
    }

    /// The logs that hold the txns after `zxid`.
    pub fn logs_after(&self, zxid: Zxid) -> &[(Zxid, PathBuf)] {
        let next = Zxid(zxid.0.saturating_add(1));
        let first = self.logs.iter().rposition(|(first, _)| *first <= next);
        &self.logs[first.unwrap_or(0)..]
    }

    /// Reads the newest log through, to find its end.
    pub fn fingerprint(&self, disk: &dyn Disk) -> Result<Fingerprint, InteropError> {
        let mut end = 0;
        if let Some((_, path)) = self.logs.last() {
            // Whoever needs the txns reports the damage.
            _ = log::each_txn(disk, path, |record| {
                end = record.end();
                Ok::<_, InteropError>(())
            });
        }
        self.fingerprint_at(disk, end)
    }

    pub(super) fn fingerprint_at(
        &self,
        disk: &dyn Disk,
        log_end: u64,
    ) -> Result<Fingerprint, InteropError> {
        let mut around = Vec::new();
        if let Some((_, path)) = self.logs.last() {
            let to = disk
                .len(path)?
                .min(log_end.saturating_add(FINGERPRINT_BYTES));
            let from = log_end.saturating_sub(FINGERPRINT_BYTES).min(to);
            around = disk.read(path, from, (to - from) as usize)?;
        }
        Ok(Fingerprint {
            snapshot: self.snapshots.last().map(|(zxid, _)| *zxid),
            log: self.logs.last().map(|(zxid, _)| *zxid),
            log_end,
            log_end_crc: crc32fast::hash(&around),
            epochs: self.epochs,
        })
    }
}

/// The zxid in a name such as `snapshot.1f.gz`.
pub(super) fn zxid_in(name: &str, prefix: &str) -> Option<Zxid> {
    let rest = name.strip_prefix(prefix)?;
    let hex = [".gz", ".snappy"]
        .iter()
        .find_map(|suffix| rest.strip_suffix(suffix));
    let zxid = i64::from_str_radix(hex.unwrap_or(rest), 16).ok()?;
    u64::try_from(zxid).ok().map(Zxid)
}

fn named(dir: &Path, names: &[String], prefix: &str) -> Vec<(Zxid, PathBuf)> {
    let file = |name: &String| Some((zxid_in(name, prefix)?, dir.join(name)));
    let theirs = names.iter().filter(|name| *name != GUARD);
    let mut files: Vec<_> = theirs.filter_map(file).collect();
    files.sort();
    files
}

fn read_epoch(disk: &dyn Disk, path: &Path) -> Result<Epoch, InteropError> {
    let bytes = disk.read(path, 0, disk.len(path)?.min(EPOCH_BYTES_MAX) as usize)?;
    let epoch = String::from_utf8_lossy(&bytes)
        .trim()
        .parse()
        .map(Epoch)
        .ok();
    let epoch = epoch.filter(|&epoch| epoch <= Epoch::MAX);
    epoch.ok_or_else(|| InteropError::damaged(path, 0, "it does not hold an epoch"))
}
