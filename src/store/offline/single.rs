//! Reads one file by itself, wherever it has been copied to.

use std::ops::ControlFlow;
use std::path::Path;

use crate::id::Zxid;
use crate::store::log::{self, LogReader};
use crate::store::manifest::{Listed, Manifest, Usage};
use crate::store::{Disk, Layout, StoreError};
use crate::txn::Txn;

/// Shows `visit` a segment's txns. A manifest beside it says which of them are void.
pub fn segment_txns<E: From<StoreError>>(
    disk: &dyn Disk,
    path: &Path,
    visit: impl FnMut(&Txn<'_>, &[u8]) -> Result<ControlFlow<()>, E>,
) -> Result<(), E> {
    let (store, segment, previous) = log::identify(disk, path)?;
    let follows = previous.zxid;
    let dir = path.parent().unwrap_or(path);
    let layout = Layout {
        snapshot_dir: dir.into(),
        log_dir: dir.into(),
    };
    let beside = Manifest::load_copy(disk, &dir.join(layout.manifests()[0].1));
    let beside = beside
        .ok()
        .flatten()
        .filter(|manifest| manifest.store == store);
    let mut usage = Usage::Started { follows };
    if let Some(manifest) = beside {
        let is_named = |listed: &&Listed| layout.file_of(listed.segment) == path;
        match manifest
            .segments
            .iter()
            .find(|listed| listed.segment == segment)
        {
            Some(listed) if listed.usage != Usage::Spare => usage = listed.usage,
            // A spare that still holds the bytes of a purged segment.
            None if manifest.segments.iter().any(|listed| is_named(&listed)) => return Ok(()),
            Some(_) => {}
            None => tracing::warn!("{path:?} is no longer part of the log"),
        }
    }
    let mut manifest = Manifest::new(store, follows);
    manifest.segments.push(Listed { segment, usage });
    disk.announce("reading the log", segment.size);
    let reader = LogReader::new(disk, &layout, &manifest, follows);
    reader
        .live()
        .in_file(path)
        .each_txn(follows, Zxid::UNKNOWN, visit)
}
