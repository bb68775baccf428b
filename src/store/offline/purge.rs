//! A purge by hand. The manifest has one writer, so a running server is asked to do it instead.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::stored::Stored;
use crate::id::Zxid;
use crate::store::maintenance::retention::{Choice, Holdings, Plan, Policy};
use crate::store::snapshot::Verdict;
use crate::store::{Layout, StoreError};

/// What a purge would remove.
pub struct Surplus {
    pub snapshots: Vec<PathBuf>,
    pub segments: Vec<PathBuf>,
    log_after: Zxid,
}

/// Reads through the snapshots that are to stay.
pub fn survey(stored: &Stored<'_>, policy: Policy, now_ms: i64) -> Result<Surplus, StoreError> {
    let (layout, manifest) = (stored.layout, &stored.manifest);
    let (snapshots, log_after) = plan(stored, policy, now_ms)
        .map_or((Vec::new(), manifest.log_start), |plan| {
            (plan.surplus, plan.log_after)
        });
    let needed = &manifest.segments[manifest.first_needed_after(log_after)..];
    // With those that an earlier purge has kept for reuse.
    let names = stored.disk.list(&layout.log_dir)?;
    let numbered = |name: &String| Some((Layout::log_file_named(name)?, layout.log_dir.join(name)));
    let mut files = Vec::from_iter(names.iter().filter_map(numbered));
    files.retain(|(number, _)| needed.first().is_some_and(|it| *number < it.segment.number));
    files.sort();
    Ok(Surplus {
        snapshots: snapshots
            .into_iter()
            .map(|zxid| layout.snapshot(zxid))
            .collect(),
        segments: files.into_iter().map(|(_, file)| file).collect(),
        log_after,
    })
}

fn plan(stored: &Stored<'_>, policy: Policy, now_ms: i64) -> Option<Plan> {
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
        match policy.choose(&holdings, now_ms, u64::MAX, None) {
            Choice::Nothing => return None,
            Choice::Verify(zxid) => {
                let reading = stored
                    .open_snapshot(zxid)
                    .and_then(|reader| reader.verify(disk));
                snapshots.insert(zxid, Verdict::of(&reading));
            }
            Choice::Purge(plan) => return Some(plan),
        }
    }
}

/// The caller has held the store's lock since before it was opened.
pub fn remove(stored: Stored<'_>, surplus: &Surplus) -> Result<(), StoreError> {
    let (disk, mut manifest) = (stored.disk, stored.manifest);
    let remove = |files: &[PathBuf]| {
        files
            .iter()
            .try_for_each(|file| disk.remove_if_present(file))
    };
    remove(&surplus.snapshots)?;
    if !surplus.segments.is_empty() {
        manifest.unlist_through(surplus.log_after);
        manifest.save(disk, stored.layout)?;
        remove(&surplus.segments)?;
    }
    Ok(())
}
