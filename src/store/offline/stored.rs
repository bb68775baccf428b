//! Reads a store and changes nothing. A server may be running on it.
//!
//! The view is the manifest as it was on opening, so it holds every txn acknowledged by then. A file
//! that the server takes away meanwhile fails to read, since no name is used twice: see [`retrying`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::path::PathBuf;

use crate::id::{Epoch, StoreId, Zxid};
use crate::state::{Divergence, State};
use crate::store::log::{self, LogReader};
use crate::store::manifest::{Base, Manifest};
use crate::store::snapshot::{SnapshotReader, Verdict};
use crate::store::{Disk, Layout, Origin, StoreError};
use crate::txn::Txn;

const ATTEMPTS: usize = 5;

pub struct Stored<'a> {
    pub disk: &'a dyn Disk,
    pub(super) layout: &'a Layout,
    pub(super) manifest: Manifest,
    /// Those that the log continues.
    pub(super) snapshots: BTreeMap<Zxid, PathBuf>,
}

/// Runs `work` on a fresh view again if it fails while a server is changing the store.
pub fn retrying<T>(
    disk: &dyn Disk,
    layout: &Layout,
    work: impl FnMut(&Stored<'_>) -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    retrying_if(disk, layout, work, |_| false)
}

/// As [`retrying`], for work whose result holds failures of its own.
pub(super) fn retrying_if<T>(
    disk: &dyn Disk,
    layout: &Layout,
    mut work: impl FnMut(&Stored<'_>) -> Result<T, StoreError>,
    may_have_raced: impl Fn(&T) -> bool,
) -> Result<T, StoreError> {
    // Snapshots come and go with no new manifest.
    let version = || {
        let names = disk.list(&layout.snapshot_dir).ok()?;
        let snapshots =
            BTreeSet::from_iter(names.iter().filter_map(|name| Layout::snapshot_named(name)));
        Some((Manifest::load(disk, layout).ok()??.generation, snapshots))
    };
    let mut attempt = || work(&Stored::open(disk, layout)?);
    for _ in 1..ATTEMPTS {
        let (before, result) = (version(), attempt());
        let is_in_doubt = result
            .as_ref()
            .map_or_else(StoreError::may_be_a_race, &may_have_raced);
        if !is_in_doubt || version() == before {
            return result;
        }
    }
    attempt()
}

/// Where the store in these directories came from, and whether it was finished.
pub fn origin(disk: &dyn Disk, layout: &Layout) -> Result<Option<(Origin, bool)>, StoreError> {
    let manifest = Manifest::load(disk, layout)?;
    Ok(manifest.map(|manifest| (manifest.origin, manifest.base != Base::Unfinished)))
}

impl<'a> Stored<'a> {
    pub fn open(disk: &'a dyn Disk, layout: &'a Layout) -> Result<Stored<'a>, StoreError> {
        // First, so that the manifest's log reaches every one of them.
        let names = disk.list_if_present(&layout.snapshot_dir)?;
        let manifest = Manifest::load(disk, layout)?
            .ok_or_else(|| StoreError::NoStore(layout.snapshot_dir.clone()))?;
        manifest.check_finished(layout)?;
        if manifest.hard_state.is_damaged() {
            return Err(StoreError::Repairing(layout.snapshot_dir.clone()));
        }
        log::check_none_unlisted(disk, layout, &manifest)?;
        Ok(Stored::new(
            disk,
            layout,
            manifest,
            &names.unwrap_or_default(),
        ))
    }

    pub(super) fn new(
        disk: &'a dyn Disk,
        layout: &'a Layout,
        manifest: Manifest,
        names: &[String],
    ) -> Stored<'a> {
        let incoming = layout.incoming_snapshot();
        let is_incoming = |name: &String| incoming.ends_with(name);
        let snapshots = if manifest.base == Base::Incoming && names.iter().any(is_incoming) {
            BTreeMap::from([(manifest.log_start, incoming)])
        } else {
            let named = names.iter().filter_map(|name| Layout::snapshot_named(name));
            let continued = named.filter(|&zxid| zxid >= manifest.log_start);
            continued
                .map(|zxid| (zxid, layout.snapshot(zxid)))
                .collect()
        };
        Stored {
            disk,
            layout,
            manifest,
            snapshots,
        }
    }

    /// The accepted and the current one.
    pub fn epochs(&self) -> (Epoch, Epoch) {
        self.manifest.hard_state.epochs()
    }

    /// Whether a client may hold a session password that ZooKeeper would refuse.
    pub fn has_secret_passwords(&self) -> bool {
        self.manifest.hard_state.passwords.may_be_secret()
    }

    pub fn is_backup(&self) -> bool {
        self.manifest.origin == Origin::Backup
    }

    /// The log holds every txn after this one.
    pub fn log_start(&self) -> Zxid {
        self.manifest.log_start
    }

    /// The txn before the segment that holds the txn after `zxid`, which need not be in this history.
    pub fn segment_start(&self, zxid: Zxid) -> Zxid {
        let listed = self
            .manifest
            .segments
            .get(self.manifest.first_needed_after(zxid));
        listed
            .and_then(|listed| listed.follows())
            .unwrap_or(self.log_start())
    }

    /// Whether the log alone is enough.
    pub(super) fn starts_empty(&self) -> bool {
        self.manifest.base == Base::Empty
    }

    pub fn id(&self) -> StoreId {
        self.manifest.store
    }

    /// The earliest state that the files hold, if they are whole.
    pub fn first_moment(&self) -> Zxid {
        let oldest = self
            .snapshots
            .keys()
            .next()
            .filter(|_| !self.starts_empty());
        oldest.copied().unwrap_or(self.log_start())
    }

    /// The time of that state, in ms since 1970. `None` before a new store's first txn.
    pub fn first_moment_ms(&self) -> Option<i64> {
        if !self.starts_empty() {
            return self.disk.written_ms(self.snapshots.values().next()?);
        }
        let mut first = None;
        let read = self.txns::<StoreError>(self.log_start(), |txn, _| {
            first = Some(txn.header.time);
            Ok(ControlFlow::Break(()))
        });
        read.ok().and(first)
    }

    pub(super) fn open_snapshot(&self, zxid: Zxid) -> Result<SnapshotReader, StoreError> {
        let path = self.snapshots[&zxid].clone();
        SnapshotReader::open_at(self.disk, path, self.manifest.store, zxid)
    }

    /// The outcome of `read` on the newest snapshot up to `through` that proves whole.
    /// `None` if there is none, and the log starts at a new tree.
    pub fn newest_snapshot<T>(
        &self,
        through: Zxid,
        mut read: impl FnMut(SnapshotReader) -> Result<T, StoreError>,
    ) -> Result<Option<T>, StoreError> {
        for (&zxid, path) in self.snapshots.range(..=through).rev() {
            let reading = self.open_snapshot(zxid).and_then(|reader| {
                let stage = format!("reading snapshot {zxid}");
                self.disk.announce(&stage, reader.file_bytes());
                read(reader)
            });
            match reading {
                Err(ref error) if error.is_about(path) => _ = Verdict::of(&reading),
                reading => return reading.map(Some),
            }
        }
        self.starts_empty()
            .then_some(None)
            .ok_or_else(|| StoreError::NoSnapshot {
                dir: self.layout.snapshot_dir.clone(),
                log_start: self.log_start(),
            })
    }

    /// The size of the segments that hold the txns after `zxid`.
    pub(super) fn log_bytes_after(&self, zxid: Zxid) -> u64 {
        self.manifest
            .bytes_from(self.manifest.first_needed_after(zxid))
    }

    /// Shows `visit` each txn after `after`, and returns the zxid of the last that it saw.
    pub fn txns<E: From<StoreError>>(
        &self,
        after: Zxid,
        mut visit: impl FnMut(&Txn<'_>, &[u8]) -> Result<ControlFlow<()>, E>,
    ) -> Result<Zxid, E> {
        let mut reader = LogReader::new(self.disk, self.layout, &self.manifest, after).live();
        let (mut last, mut flow) = (after, ControlFlow::Continue(()));
        reader.each_txn(after, Zxid::UNKNOWN, |txn, bytes| {
            (last, flow) = (txn.header.zxid, visit(txn, bytes)?);
            Ok::<_, E>(flow)
        })?;
        let log_end = reader.tip().zxid;
        match self.snapshots.last_key_value() {
            Some((&zxid, path)) if flow.is_continue() && zxid > log_end => {
                let path = path.clone();
                Err(StoreError::LogBehind { path, log_end }.into())
            }
            _ => Ok(last),
        }
    }

    /// As [`Stored::txns`], to the end of the log, as a stage of long work.
    pub fn all_txns<E: From<StoreError>>(
        &self,
        stage: &str,
        after: Zxid,
        mut visit: impl FnMut(&Txn<'_>, &[u8]) -> Result<(), E>,
    ) -> Result<Zxid, E> {
        self.disk.announce(stage, self.log_bytes_after(after));
        self.txns(after, |txn, bytes| {
            visit(txn, bytes).map(ControlFlow::Continue)
        })
    }

    /// The state after the last txn up to `through`, and the first sign that it has gone astray.
    /// Nothing later is read if that txn is `through`, so damage beyond it does no harm.
    pub fn state_at(&self, through: Zxid) -> Result<(State, Option<Divergence>), StoreError> {
        let loaded = self.newest_snapshot(through, |reader| reader.load(self.disk))?;
        let mut state = loaded.unwrap_or_else(|| State::empty_at(self.log_start()));
        let mut divergence = None;
        if state.zxid < through {
            self.disk
                .announce("replaying the log", self.log_bytes_after(state.zxid));
            self.txns(state.zxid, |txn, _| {
                if txn.header.zxid <= through {
                    let applied = state.apply(txn, &mut ());
                    divergence = divergence.take().or(applied.err());
                }
                Ok::<_, StoreError>(match txn.header.zxid < through {
                    true => ControlFlow::Continue(()),
                    false => ControlFlow::Break(()),
                })
            })?;
        }
        Ok((state, divergence))
    }

    /// Reads every snapshot and the whole log. Returns their size.
    pub fn verify_checksums(&self) -> Result<u64, StoreError> {
        let mut bytes = self.log_bytes_after(self.log_start());
        for &zxid in self.snapshots.keys() {
            bytes += self.open_snapshot(zxid)?.verify(self.disk)?;
        }
        self.all_txns("verifying the log", self.log_start(), |_, _| {
            Ok::<_, StoreError>(())
        })?;
        Ok(bytes)
    }
}
