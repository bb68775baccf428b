//! From the files to the state: the newest whole snapshot, then the log.
//!
//! Nothing is written until everything has been read, so a refused store is left as it was found.

pub mod repair;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;
use std::path::PathBuf;

use super::log::{self, LogReader};
use super::manifest::{Base, Manifest, Usage};
use super::replaced::install;
use super::snapshot::schedule::Growth;
use super::snapshot::{self, Verdict};
use super::{Disk, Layout, LogEnd, Origin, StoreError};
use crate::hard_state::{Doubt, HardState, Mismatch};
use crate::id::{Epoch, StoreId, Zxid};
use crate::state::State;

/// Each start begins a segment. A snapshot after this many lets purge reclaim them.
const SEGMENTS_REPLAYED_MAX: usize = 3;

/// The store to make if there is none.
pub struct NewStore {
    pub id: StoreId,
    pub start: Zxid,
}

pub struct Recovered {
    pub state: State,
    pub hard_state: HardState,
    /// Set if the tree is not the one that the last txns in the log describe.
    pub mismatch: Option<Mismatch>,
    /// Where the log is now sealed.
    pub end: LogEnd,
    pub inventory: Inventory,
    pub growth: Growth,
    pub snapshot_bytes: u64,
    pub summary: Summary,
}

/// The files that recovery found.
pub struct Inventory {
    pub(super) manifest: Manifest,
    pub(super) snapshots: BTreeMap<Zxid, Verdict>,
}

impl Inventory {
    pub fn store(&self) -> StoreId {
        self.manifest.store
    }
}

/// What was recovered, for the start-up log.
#[derive(Debug, Default)]
pub struct Summary {
    pub snapshot: Option<Zxid>,
    pub txns: u64,
    /// Where the log ended, if the last run did not seal it.
    pub unsealed_end: Option<(PathBuf, u64)>,
    /// Whether there are signs that it went further.
    pub may_be_cut_short: bool,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.snapshot {
            Some(zxid) => write!(f, "snapshot {zxid} and {} logged txns", self.txns),
            None => write!(f, "{} logged txns", self.txns),
        }
    }
}

pub fn recover(
    disk: &dyn Disk,
    layout: &Layout,
    new: Option<NewStore>,
) -> Result<Recovered, StoreError> {
    let mut manifest = match (Manifest::load(disk, layout)?, new) {
        (Some(manifest), _) => manifest,
        (None, Some(new)) => Manifest::new(new.id, new.start),
        (None, None) => return Err(StoreError::Absent(layout.log_dir.clone())),
    };
    manifest.check_finished(layout)?;
    if manifest.base == Base::SettingAside {
        return Err(StoreError::Repairing(layout.snapshot_dir.clone()));
    }
    if manifest.origin == Origin::Backup {
        return Err(StoreError::IsBackup(layout.snapshot_dir.clone()));
    }
    log::check_none_unlisted(disk, layout, &manifest)?;
    if manifest.base == Base::Incoming {
        // A crash may have left that in one copy.
        manifest.save(disk, layout)?;
        install::finish(disk, layout, &mut manifest)?;
        manifest.save(disk, layout)?;
    }
    let names = disk.list(&layout.snapshot_dir)?;
    let named = names.iter().filter_map(|name| Layout::snapshot_named(name));
    let verdict = |zxid| {
        if zxid < manifest.log_start {
            Verdict::Unusable
        } else {
            Verdict::Unread
        }
    };
    let mut snapshots: BTreeMap<_, _> = named.map(|zxid| (zxid, verdict(zxid))).collect();
    let (mut state, snapshot_bytes) =
        load_base(disk, layout, &manifest, &mut snapshots, Zxid::UNKNOWN)?;
    let mut summary = Summary {
        snapshot: snapshot_bytes.map(|_| state.zxid),
        ..Summary::default()
    };

    let (unneeded, needed) = manifest
        .segments
        .split_at(manifest.first_needed_after(state.zxid));
    for listed in unneeded {
        if log::check_size(disk, layout, listed.segment).is_err() {
            let path = layout.file_of(listed.segment);
            tracing::warn!("{path:?} is missing or short; a snapshot covers it, so no txn is lost");
        }
    }
    let unsealed = || {
        needed
            .iter()
            .filter(|listed| !matches!(listed.usage, Usage::Sealed { .. }))
    };
    for listed in unsealed() {
        log::check_size(disk, layout, listed.segment)?;
        disk.settle(&layout.segment(listed.segment.number))?;
    }

    let mut reader = LogReader::new(disk, layout, &manifest, state.zxid);
    let (mut growth, mismatch) = replay(&mut reader, &mut state, Zxid::UNKNOWN)?;
    let (end, entered) = (reader.tip(), reader.entered);
    summary.may_be_cut_short = reader.may_be_cut_short;
    // A snapshot is published only once the log holds its zxid, so even a damaged one is a mark.
    if let Some((&zxid, _)) = snapshots
        .last_key_value()
        .filter(|(zxid, _)| **zxid > end.zxid)
    {
        return Err(StoreError::LogBehind {
            path: layout.snapshot(zxid),
            log_end: end.zxid,
        });
    }
    let epochs = manifest.hard_state.epochs();
    if epochs.0.max(epochs.1).max(state.zxid.epoch()) > Epoch::MAX {
        return Err(StoreError::EpochOutOfRange(layout.log_dir.clone()));
    }

    summary.txns = growth.txns;
    if entered.iter().filter(|(it, _)| !it.is_packed).count() > SEGMENTS_REPLAYED_MAX {
        growth.txns = u64::MAX;
        // A large snapshot waits for log growth, and mostly empty segments take space too.
        growth.bytes = entered.iter().map(|(segment, _)| segment.size).sum();
    }
    // What was read may be only in the device's cache, and is about to be shown to clients.
    for listed in unsealed().filter(|listed| listed.segment.number <= end.position.segment) {
        disk.sync(&layout.segment(listed.segment.number))?;
    }
    // A seal unlists the spares, so one that is listed shows a crash even if it seems unwritten.
    let last = needed.last();
    if last.is_some_and(|last| !matches!(last.usage, Usage::Sealed { .. })) {
        let segment = end.position.segment.max(needed[0].segment.number);
        summary.unsealed_end = Some((layout.segment(segment), end.position.offset));
    }
    for (segment, follows) in entered {
        manifest.note_started(segment.number, follows);
    }
    manifest.seal(end);
    // In the same save as the seal, which hides those signs from later starts.
    let hard_state = &mut manifest.hard_state;
    if summary.may_be_cut_short && hard_state.doubt.is_none() {
        (hard_state.doubt, hard_state.is_trusted) = (Some(Doubt::Tail), false);
    }
    // First, since one of them may be what has filled the disk.
    for unfinished in [
        layout.unfinished_segment(),
        layout.unfinished_packed(),
        layout.unfinished_snapshot(),
        layout.incoming_snapshot(),
    ] {
        disk.remove_if_present(&unfinished)?;
    }
    manifest.save(disk, layout)?;

    Ok(Recovered {
        state,
        hard_state: manifest.hard_state.clone(),
        mismatch,
        end,
        inventory: Inventory {
            manifest,
            snapshots,
        },
        growth,
        snapshot_bytes: snapshot_bytes.unwrap_or(0),
        summary,
    })
}

/// The state just after txn `last`, and where the log must be sealed for that to be its end.
/// `None` if this history does not pass through `last`.
pub(super) fn cut(
    disk: &dyn Disk,
    layout: &Layout,
    manifest: &mut Manifest,
    snapshots: &mut BTreeMap<Zxid, Verdict>,
    last: Zxid,
) -> Result<Option<(State, LogEnd)>, StoreError> {
    // Only a SNAP's snapshot can hold txns that a leader disowns, and the log starts there.
    if last < manifest.log_start
        || snapshots
            .last_key_value()
            .is_some_and(|(&newest, _)| newest > last)
    {
        return Ok(None);
    }
    let (mut state, _) = load_base(disk, layout, manifest, snapshots, last)?;
    let mut reader = LogReader::new(disk, layout, manifest, state.zxid);
    replay(&mut reader, &mut state, last)?;
    let end = LogEnd {
        zxid: state.zxid,
        ..reader.tip()
    };
    Ok(last.continues_at(state.zxid).then_some((state, end)))
}

/// The newest state, no later than `through`, that the log can continue, with its snapshot's size if it came from one.
fn load_base(
    disk: &dyn Disk,
    layout: &Layout,
    manifest: &Manifest,
    snapshots: &mut BTreeMap<Zxid, Verdict>,
    through: Zxid,
) -> Result<(State, Option<u64>), StoreError> {
    for (&zxid, verdict) in snapshots.range_mut(manifest.log_start..=through).rev() {
        let loaded = snapshot::load(disk, layout, manifest.store, zxid);
        *verdict = Verdict::of(&loaded);
        match loaded {
            Ok((state, bytes)) => return Ok((state, Some(bytes))),
            // Such as a wrong owner, which must not pass for damage.
            Err(error) if !error.is_damage() => return Err(error),
            Err(_) => {}
        }
    }
    if manifest.base != Base::Empty {
        return Err(StoreError::NoSnapshot {
            dir: layout.snapshot_dir.clone(),
            log_start: manifest.log_start,
        });
    }
    Ok((State::empty_at(manifest.log_start), None))
}

fn replay(
    reader: &mut LogReader<'_>,
    state: &mut State,
    through: Zxid,
) -> Result<(Growth, Option<Mismatch>), StoreError> {
    let (mut growth, mut mismatch) = (Growth::default(), None);
    reader.each_txn(state.zxid, through, |txn, bytes| {
        // The bytes are those that were acknowledged, so there is nothing better to load.
        let applied = state.apply(txn, &mut ());
        // A later txn that fits shows that the wrong digests were an earlier leader's.
        mismatch = (state.mismatch(txn, &applied)).map(|found| mismatch.unwrap_or(found));
        growth.txns += 1;
        growth.bytes += bytes.len() as u64;
        Ok::<_, StoreError>(ControlFlow::Continue(()))
    })?;
    Ok((growth, mismatch))
}
