//! Reads every byte that a store relies on, and says what is whole.

use std::path::PathBuf;

use super::manifest::{Manifest, Usage};
use super::stored::Stored;
use super::{StoreError, log};
use crate::id::Zxid;
use crate::state::Divergence;

pub struct Audit {
    /// Manifest copies that are missing or damaged.
    pub bad_manifests: Vec<PathBuf>,
    /// Each with its size, oldest first.
    pub snapshots: Vec<(PathBuf, Result<u64, StoreError>)>,
    /// Each stretch of history in which any txn can be restored to, oldest first.
    pub spans: Vec<Span>,
    /// What a start would come up with.
    pub start: Result<Start, StoreError>,
}

pub struct Span {
    pub first: Zxid,
    pub last: Zxid,
    /// Of its first and last txn, if it has any.
    pub times: Option<(i64, i64)>,
    /// What ends it, if the end of the log does not.
    pub damage: Option<StoreError>,
}

pub struct Start {
    pub zxid: Zxid,
    pub nodes: usize,
    pub sessions: usize,
    pub divergence: Option<Divergence>,
}

pub fn audit(stored: &Stored<'_>) -> Audit {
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
    let mut spans: Vec<Span> = Vec::new();
    for first in starts {
        // After damage, the next whole snapshot begins another span.
        if spans
            .last()
            .is_none_or(|span| span.damage.is_some() && span.last <= first)
        {
            spans.push(span(stored, first));
        }
    }
    Audit {
        bad_manifests: manifests.into_iter().filter(is_bad).collect(),
        snapshots,
        spans,
        start: start(stored),
    }
}

fn span(stored: &Stored<'_>, first: Zxid) -> Span {
    let (mut last, mut times) = (first, None);
    let read = stored.all_txns("verifying the log", first, |txn, _| {
        let time = txn.header.time;
        (last, times) = (
            txn.header.zxid,
            Some((times.map_or(time, |(first, _)| first), time)),
        );
        Ok(())
    });
    Span {
        first,
        last,
        times,
        damage: read.err(),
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
