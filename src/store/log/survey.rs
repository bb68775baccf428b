//! Reads a segment by itself, with no regard for the chain that it is part of.

use super::format::{self, BLOCK_BYTES_MIN};
use super::reader::check_size;
use super::segment::{Batch, SegmentFile};
use crate::id::Zxid;
use crate::store::manifest::{Listed, Manifest, Usage};
use crate::store::{Disk, Layout, LogPosition, StoreError};

/// How far a segment has been found whole.
#[derive(Clone, Copy)]
pub struct Recheck {
    offset: u64,
    block: u64,
    /// The last txn read. It is unknown once the batches are behind.
    zxid: Zxid,
}

impl Recheck {
    /// Verifies about `bytes` more of the segment at this place in the manifest, as far as it is
    /// known to be durable. A start searches the rest of an unsealed one, so that must be readable.
    /// `None` once that is all.
    pub fn step(
        from: Option<Recheck>,
        (disk, layout, manifest): (&dyn Disk, &Layout, &Manifest),
        at: usize,
        durable: LogPosition,
        bytes: u64,
    ) -> Result<Option<Recheck>, StoreError> {
        let listed = manifest.segments[at];
        check_size(disk, layout, listed.segment)?;
        let next_follows = manifest.segments.get(at + 1).and_then(Listed::follows);
        let (end, last) = match (listed.usage, next_follows) {
            (Usage::Spare, _) => (0, Zxid::UNKNOWN),
            (Usage::Sealed { end, .. }, _) => (end, Zxid::UNKNOWN),
            (_, Some(last)) => (u64::MAX, last),
            _ if durable.segment == listed.segment.number => (durable.offset, Zxid::UNKNOWN),
            _ => (0, Zxid::UNKNOWN),
        };
        let mut file = SegmentFile::new(disk, layout.file_of(listed.segment), listed);
        let mut tip = match from {
            Some(tip) => tip,
            None if listed.usage == Usage::Spare => Recheck {
                offset: 0,
                block: BLOCK_BYTES_MIN,
                zxid: Zxid::UNKNOWN,
            },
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
        let size = listed.segment.size;
        if matches!(listed.usage, Usage::Sealed { .. }) || tip.offset >= size {
            return Ok(None);
        }
        let len = bytes.min(size - tip.offset);
        file.bytes(tip.offset, len as usize)?;
        (tip.offset, tip.zxid) = (tip.offset + len, Zxid::UNKNOWN);
        Ok((tip.offset < size).then_some(tip))
    }
}

/// Shows `visit` each batch that is whole in what is left of a segment, and the txn before it.
/// Returns whether all after the last of them could be read.
pub fn scavenge(
    disk: &dyn Disk,
    layout: &Layout,
    mut listed: Listed,
    mut visit: impl FnMut(Zxid, Batch<'_>),
) -> Result<bool, StoreError> {
    let (path, size) = (layout.file_of(listed.segment), listed.segment.size);
    listed.segment.size = match disk.len(&path) {
        Err(error) if error.is_loss() => return Ok(false),
        len => len?.min(listed.segment.size),
    };
    let (mut file, mut offset) = (SegmentFile::new(disk, path, listed), BLOCK_BYTES_MIN);
    let mut is_tail_read = true;
    while offset < file.end().min(listed.segment.size) {
        offset += match file.batch(offset) {
            Ok(Ok(header)) => {
                is_tail_read = true;
                visit(header.previous_zxid, file.view(offset, &header));
                format::padded_len(header.body_len as usize, BLOCK_BYTES_MIN)
            }
            Err(error) if !error.is_damage() => return Err(error),
            unread => {
                is_tail_read &= unread.is_ok();
                BLOCK_BYTES_MIN
            }
        };
    }
    Ok(is_tail_read && listed.segment.size == size)
}
