//! From ZooKeeper's files to the state that ZooKeeper would start with.
//!
//! Its snapshots are fuzzy: they show some of the txns that follow. Once those are replayed the
//! tree is exact, and that is the *base*. Later txns may never have been committed, so an import
//! keeps them in the log, where a leader can still cut them off.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::log::{self, Record};
use super::snapshot::{self, Loaded};
use super::{Dirs, InteropError, Listing};
use crate::config::Config;
use crate::id::{Epoch, Zxid};
use crate::path;
use crate::state::{FrozenState, State};
use crate::store::{Disk, StoreError};
use crate::tree::{NodeId, Tree};

pub struct Replayed {
    pub state: State,
    pub base: FrozenState,
    /// The accepted and the current one.
    pub epochs: (Epoch, Epoch),
}

/// Replays files that ZooKeeper may be running on, again if it fails while they come and go.
pub fn rehearse(disk: &dyn Disk, dirs: &Dirs, config: &Config) -> Result<Replayed, InteropError> {
    const ATTEMPTS: usize = 5;
    let list = || {
        dirs.list(disk)?
            .ok_or_else(|| InteropError::StillRunning(dirs.log_dir.clone()))
    };
    let mut listing = list()?;
    for _ in 1..ATTEMPTS {
        let (replayed, now) = (replay(disk, dirs, &listing, config), list()?);
        if replayed.is_ok() || (&now.snapshots, &now.logs) == (&listing.snapshots, &listing.logs) {
            return replayed;
        }
        listing = now;
    }
    replay(disk, dirs, &listing, config)
}

pub(super) fn replay(
    disk: &dyn Disk,
    dirs: &Dirs,
    listing: &Listing,
    config: &Config,
) -> Result<Replayed, InteropError> {
    listing.check_complete(dirs)?;
    let (start, passed_over) = newest_whole(disk, listing)?;
    if start.is_none() && !config.trust_empty_snapshot {
        let refuse = |_: Record<'_>| Err(InteropError::NoSnapshot(dirs.snapshot_dir.clone()));
        for (_, path) in &listing.logs {
            log::each_txn(disk, path, refuse)?;
        }
    }
    let (path, Loaded { mut state, digest }) = start.unwrap_or_else(|| {
        let (state, digest) = (State::default(), None);
        (&dirs.snapshot_dir, Loaded { state, digest })
    });
    state.tree.add_missing_built_ins();
    let later = shown_after(&state.tree, state.zxid).chain(digest.map(|(zxid, _)| zxid));
    let mut witnesses = BTreeMap::from_iter(later.map(|zxid| (zxid, path.as_path())));
    let shown = witnesses.keys().last().copied().unwrap_or_default();
    witnesses.extend(passed_over.iter().map(|over| (over.zxid, over.path)));
    let (mut base, mut mismatch) = (None, None);
    // The digests of a fuzzy tree differ, so only a mismatch that lasts to the end counts.
    let mut compare = |state: &State, recorded: Option<u64>, path: &Path, offset| {
        let (zxid, at_snapshot_end) = (state.zxid, digest.filter(|(zxid, _)| *zxid == state.zxid));
        match recorded.or(at_snapshot_end.map(|(_, digest)| digest)) {
            Some(digest) if state.tree.has_digest(digest) => mismatch = None,
            Some(_) if mismatch.is_none() && zxid >= shown => {
                let path = path.into();
                mismatch = Some(InteropError::Digest { path, offset, zxid });
            }
            _ => {}
        }
    };
    compare(&state, None, path, 0);
    each_txn_after(
        disk,
        listing,
        "replaying ZooKeeper's log",
        state.zxid,
        |path, record| {
            check_step(&witnesses, state.zxid, path, &record)?;
            if base.is_none() && state.zxid >= shown {
                base = Some(state.freeze());
            }
            // A delete or a new ACL leaves no zxid in the snapshot to warn of it.
            if !state.apply_over_fuzzy(&record.txn) {
                base = None;
            }
            compare(&state, record.txn.digest, path, record.offset);
            Ok(())
        },
    )?;

    let log_end = state.zxid;
    if let Some(ahead) = passed_over.into_iter().find(|over| over.zxid > log_end) {
        return Err(ahead.damage);
    }
    if log_end.epoch() > Epoch::MAX {
        return Err(StoreError::EpochOutOfRange(dirs.log_dir.clone()).into());
    }
    if shown > log_end {
        let path = path.clone();
        return Err(InteropError::LogBehind {
            path,
            shown,
            log_end,
        });
    }
    match mismatch {
        Some(mismatch) if config.txn_digests => return Err(mismatch),
        Some(_) => tracing::warn!("the tree does not have the digest that ZooKeeper recorded"),
        None => {}
    }
    let owned = state
        .sessions
        .keys()
        .flat_map(|&session| state.tree.ephemerals(session));
    if let orphans @ 1.. = state.tree.ephemeral_count() - owned.count() {
        tracing::warn!(
            "{orphans} ephemeral znodes belong to no session, and will not expire; delete them with a client"
        );
    }
    // A standalone server keeps no epochs, and a member may be killed before it saves one.
    let [accepted, current] = listing.epochs.map(Option::unwrap_or_default);
    let current = current.max(log_end.epoch());
    Ok(Replayed {
        base: base.unwrap_or_else(|| state.freeze()),
        state,
        epochs: (accepted.max(current), current),
    })
}

/// Shows `visit` each txn after `after` once, with its file. They have no gap.
pub(super) fn each_txn_after(
    disk: &dyn Disk,
    listing: &Listing,
    stage: &str,
    after: Zxid,
    mut visit: impl FnMut(&Path, Record<'_>) -> Result<(), InteropError>,
) -> Result<Zxid, InteropError> {
    let logs = listing.logs_after(after);
    disk.announce(
        stage,
        logs.iter()
            .filter_map(|(_, path)| disk.len(path).ok())
            .sum(),
    );
    let mut previous = after;
    for (_, path) in logs {
        log::each_txn(disk, path, |record| {
            let (zxid, offset) = (record.txn.header.zxid, record.offset);
            // A Java follower can log a txn again when it syncs.
            if zxid <= previous {
                return Ok(());
            }
            if !zxid.follows(previous) || (zxid.epoch() > previous.epoch() && zxid.counter() > 1) {
                let path = path.clone();
                return Err(InteropError::Gap {
                    path,
                    offset,
                    zxid,
                    previous,
                });
            }
            previous = zxid;
            visit(path, record)
        })?;
    }
    Ok(previous)
}

/// A new epoch may follow any txn, so only a snapshot can show that the old one went on.
/// `witnesses` has each txn that one shows or is named for.
fn check_step(
    witnesses: &BTreeMap<Zxid, &Path>,
    previous: Zxid,
    path: &Path,
    record: &Record<'_>,
) -> Result<(), InteropError> {
    let between = witnesses.range(previous..record.txn.header.zxid);
    // Counter 0 is no txn.
    let mut skipped = between.filter(|(zxid, _)| **zxid > previous && zxid.counter() != 0);
    skipped.next_back().map_or(Ok(()), |(&shown, &snapshot)| {
        Err(InteropError::Skipped {
            snapshot: snapshot.into(),
            shown,
            path: path.into(),
            offset: record.offset,
            previous,
        })
    })
}

/// A snapshot that is not whole. A kill leaves one.
struct PassedOver<'a> {
    zxid: Zxid,
    path: &'a Path,
    damage: InteropError,
}

type Found<'a> = (Option<(&'a PathBuf, Loaded)>, Vec<PassedOver<'a>>);

/// Also returns those that are newer, newest first.
fn newest_whole<'a>(disk: &dyn Disk, listing: &'a Listing) -> Result<Found<'a>, InteropError> {
    let mut passed_over = Vec::new();
    for &(zxid, ref path) in listing.snapshots.iter().rev() {
        let damage = match snapshot::load(disk, path) {
            Ok(loaded) => return Ok((Some((path, loaded)), passed_over)),
            Err(error) => error,
        };
        let InteropError::Damaged { offset, cause, .. } = &damage else {
            return Err(damage);
        };
        tracing::warn!(
            "passing over {path:?}, which is unfinished or damaged at byte {offset}: {cause}"
        );
        passed_over.push(PassedOver { zxid, path, damage });
    }
    let newest = passed_over.into_iter().next();
    newest.map_or(Ok((None, Vec::new())), |over| Err(over.damage))
}

/// The txns after `zxid` that have left their mark on the tree.
fn shown_after(tree: &Tree, zxid: Zxid) -> impl Iterator<Item = Zxid> {
    // Each member stamps this node by itself, with no txn.
    let config = tree.find(path::CONFIG);
    let nodes = tree
        .subtree(NodeId::ROOT)
        .filter(move |&id| Some(id) != config);
    let stats = nodes.map(|id| tree[id].meta.stored);
    let zxids = stats.flat_map(|stat| [stat.czxid, stat.mzxid, stat.pzxid]);
    zxids.filter(move |&shown| shown > zxid)
}
