//! Makes a store from `version-2/` at the first start, and notices if ZooKeeper runs there again.

use rand::rngs::SmallRng;

use super::replay::{self, Replayed};
use super::{Dirs, InteropError, Listing};
use crate::config::Config;
use crate::id::Zxid;
use crate::store::{Builder, Disk, Fingerprint, Layout, Origin, stored};

/// ZooKeeper's files, if a start has to import them. Changes nothing.
pub fn pending(
    disk: &dyn Disk,
    dirs: &Dirs,
    layout: &Layout,
) -> Result<Option<Listing>, InteropError> {
    let Some(listing) = dirs.list(disk)? else {
        return Ok(None);
    };
    match stored::origin(disk, layout)? {
        None | Some((Origin::Import(_), false)) => Ok(Some(listing)),
        // Recovery refuses these.
        Some((Origin::Backup, _) | (_, false)) => Ok(None),
        Some((Origin::Import(print), true)) if matches(disk, &listing, print)? => Ok(None),
        Some(_) => Err(InteropError::TwoHistories {
            theirs: dirs.snapshot_dir.clone(),
            ours: layout.snapshot_dir.clone(),
        }),
    }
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
