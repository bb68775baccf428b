//! Reads every byte that a store relies on, and says what is whole.

use std::path::PathBuf;

use super::Span;
use super::spans::spans;
use super::stored::{Stored, retrying_if};
use crate::id::Zxid;
use crate::state::Divergence;
use crate::store::manifest::{Manifest, Usage};
use crate::store::{Disk, Layout, StoreError, log};

pub struct Audit {
    /// Manifest copies that are missing or damaged.
    pub bad_manifests: Vec<PathBuf>,
    /// Each with its size, oldest first.
    pub snapshots: Vec<(PathBuf, Result<u64, StoreError>)>,
    /// Each stretch of history in which any txn can be restored to, oldest first.
    pub spans: Vec<Span>,
    /// What a start would come up with.
    pub start: Result<Start, StoreError>,
    pub is_backup: bool,
}

pub struct Start {
    pub zxid: Zxid,
    pub nodes: usize,
    pub sessions: usize,
    pub divergence: Option<Divergence>,
}

/// A server may be running on the store.
pub fn audit(disk: &dyn Disk, layout: &Layout) -> Result<Audit, StoreError> {
    retrying_if(
        disk,
        layout,
        |stored| Ok(read(stored)),
        Audit::may_have_raced,
    )
}

impl Audit {
    fn may_have_raced(&self) -> bool {
        let snapshots = self
            .snapshots
            .iter()
            .filter_map(|(_, bytes)| bytes.as_ref().err());
        let log = self.spans.iter().filter_map(|span| span.damage.as_ref());
        let mut errors = snapshots.chain(log).chain(self.start.as_ref().err());
        errors.any(StoreError::may_be_a_race)
    }
}

fn read(stored: &Stored<'_>) -> Audit {
    let (disk, layout) = (stored.disk, stored.layout);
    let manifests = layout.manifests().map(|(dir, name)| dir.join(name));
    let is_bad = |path: &PathBuf| !matches!(Manifest::load_copy(disk, path), Ok(Some(_)));
    let mut starts = Vec::from_iter(stored.starts_empty().then_some(stored.log_start()));
    let mut snapshots = Vec::new();
    for (&zxid, path) in &stored.snapshots {
        let bytes = stored
            .open_snapshot(zxid)
            .and_then(|reader| reader.verify(disk));
        starts.extend(bytes.is_ok().then_some(zxid));
        snapshots.push((path.clone(), bytes));
    }
    Audit {
        bad_manifests: manifests.into_iter().filter(is_bad).collect(),
        snapshots,
        spans: spans(stored, "verifying the log", starts, |_| {}),
        start: start(stored),
        is_backup: stored.is_backup(),
    }
}

fn start(stored: &Stored<'_>) -> Result<Start, StoreError> {
    let listed = stored.manifest.segments.iter();
    for spare in listed.filter(|listed| listed.usage == Usage::Spare) {
        log::check_size(stored.disk, stored.layout, spare.segment)?;
    }
    let (state, divergence) = stored.state_at(Zxid::UNKNOWN)?;
    Ok(Start {
        zxid: state.zxid,
        nodes: state.tree.len(),
        sessions: state.sessions.len(),
        divergence,
    })
}
