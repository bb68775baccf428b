//! Makes a store from `version-2/` at the first start, and notices if ZooKeeper runs there again.

use rand::rngs::SmallRng;

use super::replay::{self, Replayed};
use super::{Dirs, InteropError, Listing, guard};
use crate::config::Config;
use crate::id::Zxid;
use crate::store::offline::{Builder, stored};
use crate::store::{Disk, Fingerprint, Layout, Origin};

/// ZooKeeper's files, if a start has to import them. Changes nothing.
pub fn pending(
    disk: &dyn Disk,
    dirs: &Dirs,
    layout: &Layout,
) -> Result<Option<Listing>, InteropError> {
    let (listing, guard) = (dirs.list(disk)?, guard::find(disk, dirs)?);
    if listing.is_none() && guard.is_none() {
        return Ok(None);
    }
    let ours = layout.snapshot_dir.clone();
    match (stored::origin(disk, layout)?, listing) {
        (None | Some((Origin::Import(_), false)), listing) => match guard {
            Some(guard) => Err(InteropError::StoreLost { ours, guard }),
            None => Ok(listing),
        },
        // Recovery refuses these.
        (Some((Origin::Backup, _) | (_, false)), _) => Ok(None),
        (_, None) => Ok(None),
        (Some((Origin::Import(print), _)), Some(now)) if matches(disk, &now, print)? => Ok(None),
        _ => Err(InteropError::TwoHistories {
            theirs: dirs.snapshot_dir.clone(),
            ours,
        }),
    }
}

/// Whether the store has taken the place of ZooKeeper's files. Recovery judges one that is unreadable.
pub fn is_done(disk: &dyn Disk, layout: &Layout) -> bool {
    let origin = stored::origin(disk, layout);
    matches!(origin, Ok(Some((Origin::Import(_), true))))
}

/// Returns the last txn. Nothing is written unless all that is needed can be read.
pub fn import(
    disk: &dyn Disk,
    dirs: &Dirs,
    listing: &Listing,
    layout: &Layout,
    config: &Config,
    rng: SmallRng,
) -> Result<Zxid, InteropError> {
    let print = listing.fingerprint(disk)?;
    let Replayed {
        state,
        base,
        epochs,
    } = replay::replay(disk, dirs, listing, config)?;
    let (after, end, bytes) = (base.zxid, state.zxid, state.snapshot_bytes_estimate());
    drop(state);

    let mut builder = Builder::begin(disk, layout, Origin::Import(print), rng)?;
    builder.start_from(base, bytes)?;
    let copied = replay::each_txn_after(disk, listing, "copying the log", after, |_, record| {
        Ok(builder.append(record.txn.header.zxid, record.bytes)?)
    })?;
    match dirs.list(disk)? {
        Some(now) if copied == end && matches(disk, &now, print)? => {}
        _ => return Err(InteropError::StillRunning(dirs.log_dir.clone())),
    }
    builder.finish(epochs.0, epochs.1)?;
    Ok(end)
}

fn matches(disk: &dyn Disk, listing: &Listing, print: Fingerprint) -> Result<bool, InteropError> {
    Ok(listing.fingerprint_at(disk, print.log_end)? == print)
}
