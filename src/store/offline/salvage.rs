//! Builds a new store from the longest history that is whole in a damaged one, which it only reads.

use std::path::PathBuf;

use rand::rngs::SmallRng;

use super::Builder;
use super::restore::{self, Request, Restored};
use super::stored::Stored;
use crate::id::{StoreId, Zxid};
use crate::state::State;
use crate::store::log::{self, Mark};
use crate::store::manifest::{Base, Listed, Manifest, Usage};
use crate::store::snapshot::{SnapshotReader, Verdict};
use crate::store::{Disk, Layout, LogEnd, Origin, StoreError};
use crate::txn::Txn;
use crate::wire::jute::Reader;

const UNKNOWN_STORE: StoreId = StoreId(0);

/// What the new store lacks, in the order of history.
pub enum Loss<'a> {
    /// No whole copy is left of the txns after the first, through the second.
    Unreadable(Zxid, Zxid),
    /// It is whole, but cannot be applied without those before it.
    Stranded(&'a Txn<'a>),
    /// Nothing says where the log ended, and this file or directory may have held more.
    Unknown(PathBuf),
}

pub fn salvage(
    disk: &dyn Disk,
    (source, target): (&Layout, &Layout),
    request: Request,
    rng: SmallRng,
    mut tell: impl FnMut(Loss<'_>),
) -> Result<Restored, StoreError> {
    let mut doubts = Vec::new();
    let manifest = match Manifest::load_any(disk, source)? {
        Some(manifest) if manifest.hard_state.is_damaged() => {
            return Err(StoreError::Repairing(source.snapshot_dir.clone()));
        }
        Some(manifest) if !is_stale(disk, source, &manifest) => manifest,
        _ => {
            doubts.push(source.log_dir.clone());
            manifest_from_headers(disk, source)?
        }
    };
    manifest.check_finished(source)?;
    let builder = Builder::begin(disk, target, Origin::Own, rng)?;
    let names = disk.list_if_present(&source.snapshot_dir)?;
    let stored = Stored::new(disk, source, manifest, &names.unwrap_or_default());
    let (manifest, mut state) = (&stored.manifest, newest_base(&stored)?);

    let needed = &manifest.segments[manifest.first_needed_after(state.zxid)..];
    disk.announce("reading the log", stored.log_bytes_after(state.zxid));
    // The last txn that is applied, or told of.
    let mut seen = state.zxid;
    let open = needed.iter().rposition(|it| it.follows().is_some());
    for (at, &listed) in needed.iter().enumerate() {
        let is_tail_read = log::scavenge(disk, source, listed, |previous, batch| {
            if previous > seen {
                tell(Loss::Unreadable(
                    std::mem::replace(&mut seen, previous),
                    previous,
                ));
            }
            let mut body = Reader::new(batch.body);
            while let Ok(txn) = body.bytes().and_then(Txn::decode) {
                if txn.header.zxid > seen && txn.header.zxid <= batch.last {
                    if std::mem::replace(&mut seen, txn.header.zxid) != state.zxid {
                        tell(Loss::Stranded(&txn));
                    } else if let Err(divergence) = state.apply(&txn, &mut ()) {
                        tracing::warn!("{divergence}");
                    }
                }
            }
        })?;
        if !is_tail_read && Some(at) >= open && !matches!(listed.usage, Usage::Sealed { .. }) {
            doubts.push(source.file_of(listed.segment));
        }
    }
    let known = needed.iter().filter_map(|listed| match listed.usage {
        Usage::Sealed { last, .. } => Some(last),
        _ => listed.follows(),
    });
    let marked = Mark::load(disk, source, manifest.store, needed)?.map(|mark| mark.zxid);
    let known = known.chain(marked);
    let known = known.chain(stored.snapshots.keys().copied()).max();
    if let Some(end) = known.filter(|&end| end > seen) {
        tell(Loss::Unreadable(seen, end));
    }
    doubts.into_iter().map(Loss::Unknown).for_each(tell);
    let mut hard_state = manifest.hard_state.clone();
    hard_state.accepted_epoch = hard_state.accepted_epoch.max(seen.epoch());
    restore::build(builder, state, &hard_state, request)
}

fn is_stale(disk: &dyn Disk, layout: &Layout, manifest: &Manifest) -> bool {
    let checked = log::check_none_unlisted(disk, layout, manifest);
    matches!(checked, Err(StoreError::Unlisted(_)))
}

fn newest_base(stored: &Stored<'_>) -> Result<State, StoreError> {
    for (&zxid, path) in stored.snapshots.iter().rev() {
        let opened = match stored.manifest.store {
            UNKNOWN_STORE => SnapshotReader::open_any(stored.disk, path),
            _ => stored.open_snapshot(zxid),
        };
        let loaded = opened.and_then(|it| it.load(stored.disk));
        if Verdict::of(&loaded) == Verdict::Whole
            || loaded.as_ref().is_err_and(|it| !it.is_damage())
        {
            return loaded;
        }
    }
    let new_tree = stored
        .starts_empty()
        .then(|| State::empty_at(stored.log_start()));
    new_tree.ok_or_else(|| StoreError::NothingWhole(stored.layout.snapshot_dir.clone()))
}

/// Follows the segments back from the newest. Each header says where the one before it ends, so
/// nothing that a leader had cut off comes back.
fn manifest_from_headers(disk: &dyn Disk, layout: &Layout) -> Result<Manifest, StoreError> {
    let names = disk.list_if_present(&layout.log_dir)?.unwrap_or_default();
    let numbered = |name: &String| Some((Layout::log_file_named(name)?, layout.log_dir.join(name)));
    let mut files = Vec::from_iter(names.iter().filter_map(numbered));
    // A packed segment sorts after those that it replaces, which its header then shows to be void.
    files.sort();
    let mut manifest = Manifest::new(UNKNOWN_STORE, Zxid::ZERO);
    let mut after: Option<LogEnd> = None;
    for (number, file) in files.into_iter().rev() {
        let (store, segment, previous) = match log::identify(disk, &file) {
            Err(error) if error.is_damage() => continue,
            identified => identified?,
        };
        // A spare still has the header of the segment that it was.
        let is_void = |end: LogEnd| number > end.position.segment || store != manifest.store;
        if segment.number != number || after.is_some_and(is_void) {
            continue;
        }
        let follows = previous.zxid;
        let usage = match after.filter(|end| end.position.segment == number) {
            Some(LogEnd { position, zxid, .. }) => Usage::Sealed {
                follows,
                end: match segment.is_packed {
                    true => segment.size,
                    false => position.offset,
                },
                last: zxid,
            },
            None => Usage::Started { follows },
        };
        manifest.segments.insert(0, Listed { segment, usage });
        (manifest.store, after) = (store, Some(previous));
    }
    if after.is_none_or(|start| start.zxid != Zxid::ZERO) {
        manifest.base = Base::Snapshot;
    }
    Ok(manifest)
}
