//! Reads a segment by itself, with no regard for the chain that it is part of.

use super::format::{self, BLOCK_BYTES_MIN, Position};
use super::reader::{Batch, check_size};
use super::segment::SegmentFile;
use crate::id::Zxid;
use crate::store::manifest::{Listed, Manifest, Usage};
use crate::store::{Disk, Layout, StoreError};

/// How far a segment has been found whole.
#[derive(Clone, Copy)]
pub struct Recheck {
    offset: u64,
    block: u64,
    zxid: Zxid,
}

impl Recheck {
    /// Verifies about `bytes` more of the segment at this place in the manifest, as far as it is
    /// known to be durable. `None` once that is all.
    pub fn step(
        from: Option<Recheck>,
        (disk, layout, manifest): (&dyn Disk, &Layout, &Manifest),
        at: usize,
        durable: Position,
        bytes: u64,
    ) -> Result<Option<Recheck>, StoreError> {
        let listed = manifest.segments[at];
        check_size(disk, layout, listed.segment)?;
        let next_follows = manifest.segments.get(at + 1).and_then(Listed::follows);
        let (end, last) = match (listed.usage, next_follows) {
            (Usage::Spare, _) => return Ok(None),
            (Usage::Sealed { end, .. }, _) => (end, Zxid::UNKNOWN),
            (_, Some(last)) => (u64::MAX, last),
            _ if durable.segment == listed.segment.number => (durable.offset, Zxid::UNKNOWN),
            _ => (0, Zxid::UNKNOWN),
        };
        let mut file = SegmentFile::new(disk, layout.segment(listed.segment.number), listed);
        let mut tip = match from {
            Some(tip) => tip,
            None => {
                let header = file.header(manifest.store)?;
                let header = header.map_err(|cause| file.corrupt(0, cause))?;
                Recheck {
                    offset: header.block,
                    block: header.block,
                    zxid: header.previous.zxid,
                }
            }
        };
        let pause_at = tip.offset + bytes;
        while tip.offset < end && tip.zxid < last {
            if tip.offset >= pause_at {
                return Ok(Some(tip));
            }
            let header = file.batch(tip.offset)?;
            let header = header.map_err(|cause| file.corrupt(tip.offset, cause))?;
            tip.offset += format::padded_len(header.body_len as usize, tip.block);
            tip.zxid = header.last_zxid;
        }
        Ok(None)
    }
}

/// Shows `visit` each batch that is whole in what is left of a segment, and the txn before it.
pub fn scavenge(
    disk: &dyn Disk,
    layout: &Layout,
    mut listed: Listed,
    mut visit: impl FnMut(Zxid, Batch<'_>),
) -> Result<(), StoreError> {
    let path = layout.segment(listed.segment.number);
    listed.segment.size = match disk.len(&path) {
        Err(error) if error.is_loss() => return Ok(()),
        len => len?.min(listed.segment.size),
    };
    let (mut file, mut offset) = (SegmentFile::new(disk, path, listed), BLOCK_BYTES_MIN);
    while offset < file.end().min(listed.segment.size) {
        offset += match file.batch(offset) {
            Ok(Ok(header)) => {
                visit(header.previous_zxid, file.view(offset, &header));
                format::padded_len(header.body_len as usize, BLOCK_BYTES_MIN)
            }
            Err(error) if !error.is_damage() => return Err(error),
            _ => BLOCK_BYTES_MIN,
        };
    }
    Ok(())
}
