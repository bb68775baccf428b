//! A purge by hand. The manifest has one writer, so a running server is asked to do it instead.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::keeper::{Verdict, remove_if_present};
use super::manifest::Base;
use super::retention::{Choice, Holdings, Policy};
use super::stored::Stored;
use super::{Disk, DiskError, Layout, StoreError};
use crate::id::Zxid;
use crate::wire::jute::{Reader, Writer};

const REQUEST_BYTES: usize = 5;

/// What a purge would remove.
#[derive(Default)]
pub struct Surplus {
    pub snapshots: Vec<PathBuf>,
    pub segments: Vec<PathBuf>,
    log_after: Zxid,
}

/// Reads through the snapshots that are to stay.
pub fn survey(stored: &Stored<'_>, policy: Policy, now_ms: i64) -> Surplus {
    let (disk, layout, manifest) = (stored.disk, stored.layout, &stored.manifest);
    let unread = stored.snapshots.keys().map(|&zxid| (zxid, Verdict::Unread));
    let mut snapshots = BTreeMap::from_iter(unread);
    loop {
        let holdings = Holdings {
            disk,
            layout,
            manifest,
            snapshots: &snapshots,
        };
        match policy.choose(&holdings, now_ms, u64::MAX) {
            Choice::Nothing => return Surplus::default(),
            Choice::Verify(zxid) => {
                let reading = stored
                    .open_snapshot(zxid)
                    .and_then(|reader| reader.verify(disk));
                snapshots.insert(zxid, Verdict::of(&reading));
            }
            Choice::Purge(plan) => {
                let unneeded = &manifest.segments[..manifest.first_needed_after(plan.log_after)];
                let numbers = unneeded.iter().map(|listed| listed.segment.number);
                return Surplus {
                    snapshots: plan
                        .surplus
                        .iter()
                        .map(|&zxid| layout.snapshot(zxid))
                        .collect(),
                    segments: numbers.map(|number| layout.segment(number)).collect(),
                    log_after: plan.log_after,
                };
            }
        }
    }
}

/// The caller has held the store's lock since before it was opened.
pub fn remove(stored: Stored<'_>, surplus: &Surplus) -> Result<(), StoreError> {
    let (disk, mut manifest) = (stored.disk, stored.manifest);
    let remove = |files: &[PathBuf]| {
        files
            .iter()
            .try_for_each(|file| remove_if_present(disk, file))
    };
    remove(&surplus.snapshots)?;
    if manifest.base != Base::Incoming && !manifest.unlist_through(surplus.log_after).is_empty() {
        manifest.save(disk, stored.layout)?;
        remove(&surplus.segments)?;
    }
    Ok(())
}

/// Leaves word for a running server, which looks for it every tick or so, and removes it when done.
pub fn ask_server(disk: &dyn Disk, layout: &Layout, policy: Policy) -> Result<(), DiskError> {
    let (mut bytes, request) = (Vec::new(), layout.purge_request());
    bytes.u32(policy.keep as u32).bool(policy.history.is_some());
    let unfinished = request.with_extension("tmp");
    disk.write(&unfinished, 0, &bytes)?;
    disk.rename(&unfinished, &request)
}

/// The server's policy as a request amends it, if there is one.
pub(super) fn read_request(disk: &dyn Disk, layout: &Layout, own: Policy) -> Option<Policy> {
    let bytes = disk.read(&layout.purge_request(), 0, REQUEST_BYTES).ok()?;
    let mut fields = Reader::new(&bytes);
    let (keep, with_history) = (fields.u32().ok()?, fields.bool().ok()?);
    Some(Policy {
        keep: (keep as usize).max(crate::config::SNAPSHOTS_KEPT_MIN),
        history: own.history.filter(|_| with_history),
    })
}
