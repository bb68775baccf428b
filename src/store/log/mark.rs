//! The file `mark`, which says how far the log was durable, away from the log's own tail.
//!
//! A batch vouches only for those before it, so nothing in the log vouches for the last ones. The
//! file has two slots, which are overwritten in turn: a write that is cut short spoils only one.
//!
//! A mark is a lower bound, and counts only for the very segment that it names, while that is listed
//! and unsealed. So a mark that is lost, old or another store's does no harm.

use super::format::BLOCK_BYTES_MIN;
use crate::id::{StoreId, Zxid};
use crate::store::manifest::{Listed, Usage};
use crate::store::preamble::{self, Magic};
use crate::store::{Disk, DiskError, Layout, LogEnd, LogPosition, Segment, SegmentNumber};
use crate::wire::jute::{Decoded, Writer};

const MAGIC: Magic = *b"RKMK";
const SLOT_BYTES: usize = 52;
/// A block each. None is at offset 0, where a write would start the file afresh.
const SLOTS: [u64; 2] = [BLOCK_BYTES_MIN, 2 * BLOCK_BYTES_MIN];
const FILE_BYTES: u64 = 3 * BLOCK_BYTES_MIN;

/// The log is durable up to this place, which is the end of this txn's batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    pub position: LogPosition,
    pub zxid: Zxid,
}

impl From<LogEnd> for Mark {
    fn from(LogEnd { position, zxid, .. }: LogEnd) -> Mark {
        Mark { position, zxid }
    }
}

impl Mark {
    /// Gives the file its space, unless it has it, so that a save allocates nothing.
    pub fn reserve(disk: &dyn Disk, layout: &Layout) -> Result<(), DiskError> {
        let file = layout.mark();
        if disk.len(&file).is_ok_and(|len| len == FILE_BYTES) {
            return Ok(());
        }
        disk.write(&file, 0, &[0; FILE_BYTES as usize])?;
        disk.sync(&layout.snapshot_dir)
    }

    /// `turn` must change by one from each save to the next.
    pub fn save(
        self,
        disk: &dyn Disk,
        layout: &Layout,
        (store, segment): (StoreId, Segment),
        turn: usize,
    ) -> Result<(), DiskError> {
        Mark::reserve(disk, layout)?;
        let mut slot = preamble::open(MAGIC, store);
        slot.u64(segment.number.0).u64(segment.salt);
        slot.u64(self.position.offset).u64(self.zxid.0);
        let mut block = preamble::close(slot);
        // A part of a block would have to be read before it is written.
        block.resize(BLOCK_BYTES_MIN as usize, 0);
        disk.write(&layout.mark(), SLOTS[turn % SLOTS.len()], &block)
    }

    /// The furthest that is saved for any of these segments.
    pub fn load(
        disk: &dyn Disk,
        layout: &Layout,
        store: StoreId,
        segments: &[Listed],
    ) -> Result<Option<Mark>, DiskError> {
        let is_open = |listed: &&Listed| !matches!(listed.usage, Usage::Sealed { .. });
        let open = || segments.iter().filter(is_open).map(|listed| listed.segment);
        if open().next().is_none() {
            return Ok(None);
        }
        let mut furthest = None;
        for offset in SLOTS {
            let slot = match read_slot(disk, layout, offset) {
                Err(error) if error.is_loss() => continue,
                slot => slot?,
            };
            if let Ok((mark, salt)) = decode(&slot, store)
                && open().any(|it| (it.number, it.salt) == (mark.position.segment, salt))
            {
                furthest = furthest.max(Some(mark));
            }
        }
        Ok(furthest)
    }
}

fn read_slot(disk: &dyn Disk, layout: &Layout, offset: u64) -> Result<Vec<u8>, DiskError> {
    let file = layout.mark();
    match disk.len(&file)? >= offset + SLOT_BYTES as u64 {
        true => disk.read(&file, offset, SLOT_BYTES),
        false => Ok(Vec::new()),
    }
}

/// With the salt of its segment.
fn decode(slot: &[u8], store: StoreId) -> Decoded<(Mark, u64)> {
    let mut input = preamble::verify_own(MAGIC, store, slot)?;
    let (segment, salt) = (SegmentNumber(input.u64()?), input.u64()?);
    let (offset, zxid) = (input.u64()?, Zxid(input.u64()?));
    let position = LogPosition { segment, offset };
    Ok((Mark { position, zxid }, salt))
}
