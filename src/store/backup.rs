//! Copies a store, which a server may be running on, into a new one.
//!
//! The copy is made of what was read and checked, not of raw files: it has no spares, no padding
//! between small writes and no torn tail, and its log is sealed.

use rand::rngs::SmallRng;

use super::keeper::Verdict;
use super::manifest::Base;
use super::stored::Stored;
use super::{Builder, Layout, Origin, StoreError};
use crate::id::Zxid;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Every whole snapshot, and the log from the oldest on.
    History,
    /// The newest whole snapshot, and the log after it.
    Latest,
}

#[derive(Debug)]
pub struct Backup {
    /// It can restore to this txn, to `last`, and to any between.
    pub first: Zxid,
    pub last: Zxid,
    pub bytes: u64,
}

pub fn back_up(
    source: &Stored<'_>,
    target: &Layout,
    extent: Extent,
    rng: SmallRng,
) -> Result<Backup, StoreError> {
    let mut builder = Builder::begin(source.disk, target, Origin::Backup, rng)?;
    let mut oldest = source.newest_snapshot(Zxid::UNKNOWN, |reader| {
        let zxid = reader.zxid;
        builder.copy_snapshot(reader).map(|()| zxid)
    })?;
    if let (Some(newest), Extent::History) = (oldest, extent) {
        for (&zxid, path) in source.snapshots.range(..newest).rev() {
            let copied = source.open_snapshot(zxid).and_then(|reader| {
                let stage = format!("reading snapshot {zxid}");
                source.disk.announce(&stage, reader.file_bytes());
                builder.copy_snapshot(reader)
            });
            match &copied {
                Ok(()) => oldest = Some(zxid),
                Err(error) if error.is_about(path) => _ = Verdict::of(&copied),
                Err(_) => copied?,
            }
        }
        oldest = oldest.filter(|_| !source.starts_empty());
    }
    let first = oldest.unwrap_or(source.log_start());
    builder.start_at(first, oldest.map_or(Base::Empty, |_| Base::Snapshot));
    let last = source.all_txns("copying the log", first, |txn, bytes| {
        builder.append(txn.header.zxid, bytes)
    })?;
    let (accepted, current) = source.epochs();
    let bytes = builder.finish(accepted, current)?;
    Ok(Backup { first, last, bytes })
}
