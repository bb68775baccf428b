//! Segments, and places in the log: what the log, the manifest and file names all refer to.

use crate::id::Zxid;
use crate::wire::jute::{Decoded, Reader, Writer};

/// Counts from 1 and is never reused, though the file behind it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentNumber(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub number: SegmentNumber,
    /// Random, and unknown to clients: neither their data nor recycled bytes can pass for a batch.
    pub salt: u64,
    pub size: u64,
    /// It was written in one go, in place of the segment of this number and perhaps of some before it.
    pub is_packed: bool,
}

impl Segment {
    /// One that the log writes to.
    pub fn new(number: SegmentNumber, salt: u64, size: u64) -> Segment {
        Segment {
            number,
            salt,
            size,
            is_packed: false,
        }
    }
}

/// A place in the log. Field order is log order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogPosition {
    pub segment: SegmentNumber,
    pub offset: u64,
}

impl LogPosition {
    pub(super) fn encode(self, out: &mut Vec<u8>) -> &mut Vec<u8> {
        out.u64(self.segment.0).u64(self.offset)
    }

    pub(super) fn decode(input: &mut Reader<'_>) -> Decoded<LogPosition> {
        Ok(LogPosition {
            segment: SegmentNumber(input.u64()?),
            offset: input.u64()?,
        })
    }
}

/// Where the log ends. The next batch or segment header repeats this, which chains the two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogEnd {
    pub position: LogPosition,
    /// The header checksum of the last batch.
    pub crc: u32,
    /// The last txn.
    pub zxid: Zxid,
}
