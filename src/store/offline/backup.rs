//! Copies a store, which a server may be running on, into a new one.
//!
//! The copy is made of what was read and checked, not of raw files: it has no spares, no padding
//! between small writes and no torn tail, and its log is sealed.

use rand::rngs::SmallRng;

use super::Builder;
use super::spans::spans;
use super::stored::Stored;
use crate::id::Zxid;
use crate::store::manifest::Base;
use crate::store::snapshot::Verdict;
use crate::store::{Layout, Origin, StoreError};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Every whole snapshot, and the log from the oldest on. Damage in the log cuts it short.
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
    let (earliest, log_bytes) = survey(source, extent)?;
    check_room(source, target, earliest, log_bytes)?;
    let mut oldest = source.newest_snapshot(Zxid::UNKNOWN, |reader| {
        let zxid = reader.zxid;
        builder.copy_snapshot(reader).map(|()| zxid)
    })?;
    if let (Some(newest), Extent::History) = (oldest, extent) {
        for (&zxid, path) in source.snapshots.range(earliest.min(newest)..newest).rev() {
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
        oldest = oldest.filter(|_| !source.starts_empty() || earliest > source.log_start());
    }
    let first = oldest.unwrap_or(source.log_start());
    builder.start_at(first, oldest.map_or(Base::Empty, |_| Base::Snapshot));
    let last = source.all_txns("copying the log", first, |txn, bytes| {
        builder.append(txn.header.zxid, bytes)
    })?;
    builder.set_hard_state(source.manifest.hard_state.clone());
    let (accepted, current) = source.epochs();
    let bytes = builder.finish(accepted, current)?;
    Ok(Backup { first, last, bytes })
}

/// Where the copy can start, and the size of the txns after that. Segments say little of it, since
/// most of their bytes may be padding.
fn survey(source: &Stored<'_>, extent: Extent) -> Result<(Zxid, u64), StoreError> {
    let newest = source
        .snapshots
        .keys()
        .last()
        .filter(|_| extent == Extent::Latest);
    let first = newest.copied().unwrap_or(source.first_moment());
    let later = source.snapshots.range(first..).map(|(&zxid, _)| zxid);
    let mut spans = spans(
        source,
        "measuring the log",
        [first].into_iter().chain(later),
        |_| {},
    );
    let last = spans.pop().expect("there is a first start");
    if let Some(damage) = last.damage {
        return Err(damage);
    }
    if let Some(damage) = spans.pop().and_then(|span| span.damage) {
        tracing::warn!(
            "the backup leaves out the history before txn {}: {damage}",
            last.first
        );
    }
    Ok((last.first, last.bytes))
}

fn check_room(
    source: &Stored<'_>,
    target: &Layout,
    earliest: Zxid,
    log_bytes: u64,
) -> Result<(), StoreError> {
    let disk = source.disk;
    let Some(space) = disk.space(&target.snapshot_dir) else {
        return Ok(());
    };
    let snapshots = source.snapshots.range(earliest..);
    let snapshots = Vec::from_iter(snapshots.filter_map(|(_, path)| disk.len(path).ok()));
    let mut needed = log_bytes + log_bytes / 100 + snapshots.iter().sum::<u64>();
    // Volumes of the same size are taken for one. A server there cannot purge until this ends, so
    // it is left room for two more segments and a snapshot.
    let mut volumes = [&source.layout.log_dir, &source.layout.snapshot_dir]
        .into_iter()
        .filter_map(|dir| disk.space(dir));
    if !source.is_backup() && volumes.any(|volume| volume.total == space.total) {
        let segment = source
            .manifest
            .segments
            .last()
            .map_or(0, |listed| listed.segment.size);
        needed += 2 * segment + snapshots.last().unwrap_or(&0);
    }
    if needed > space.free {
        let (dir, free) = (target.snapshot_dir.clone(), space.free);
        return Err(StoreError::NoRoom { dir, free, needed });
    }
    Ok(())
}
