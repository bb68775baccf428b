//! The bytes of segment headers and batches.

use crate::id::{StoreId, Zxid};
use crate::store::preamble::{self, Magic};
use crate::store::{LogEnd, LogPosition, Segment, SegmentNumber};
use crate::wire::jute::{DecodeError, Decoded, Writer};

/// Every batch starts at a multiple of this, whatever the device's block.
pub const BLOCK_BYTES_MIN: u64 = 4096;

/// The size of new segments: as configured, but with room for the largest txn.
pub fn segment_bytes(configured: u64, txn_bytes_max: usize, block: u64) -> u64 {
    let largest_batch = (BatchHeader::BYTES + 4 + txn_bytes_max) as u64;
    configured
        .max(block + largest_batch)
        .next_multiple_of(block)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentHeader {
    pub block: u64,
    /// Where the segment before this one ends.
    pub previous: LogEnd,
    /// How far the log was durable when this header was submitted.
    pub durable: LogPosition,
}

impl SegmentHeader {
    pub const BYTES: usize = 92;
    pub const MAGIC: Magic = *b"RKLG";

    pub fn encode(&self, store: StoreId, segment: Segment) -> Vec<u8> {
        let mut out = preamble::open(Self::MAGIC, store);
        out.u64(segment.number.0)
            .u64(segment.salt)
            .u64(size_field(segment))
            .u32(self.block as u32);
        self.previous
            .position
            .encode(&mut out)
            .u32(self.previous.crc)
            .u64(self.previous.zxid.0);
        self.durable.encode(&mut out);
        preamble::close(out)
    }

    /// The number that a whole header of this store gives its segment.
    pub fn number(bytes: &[u8], store: StoreId) -> Decoded<SegmentNumber> {
        let mut input = preamble::verify_own(Self::MAGIC, store, bytes)?;
        input.u64().map(SegmentNumber)
    }

    /// What a whole header says its file is, for a reader with no manifest.
    pub fn identity(bytes: &[u8]) -> Decoded<(StoreId, Segment)> {
        let mut input = preamble::verify(Self::MAGIC, bytes)?;
        let (_version, store) = (input.u32()?, StoreId(input.u64()?));
        let (number, salt, size) = (SegmentNumber(input.u64()?), input.u64()?, input.u64()?);
        let segment = Segment {
            number,
            salt,
            size,
            is_packed: size == 0,
        };
        Ok((store, segment))
    }

    pub fn decode(bytes: &[u8], store: StoreId, segment: Segment) -> Decoded<SegmentHeader> {
        let input = &mut preamble::verify_own(Self::MAGIC, store, bytes)?;
        if [input.u64()?, input.u64()?, input.u64()?]
            != [segment.number.0, segment.salt, size_field(segment)]
        {
            return Err(DecodeError::Invalid("segment identity"));
        }
        let block = u64::from(input.u32()?);
        if block == 0 || !block.is_multiple_of(BLOCK_BYTES_MIN) {
            return Err(DecodeError::Invalid("block size"));
        }
        let position = LogPosition::decode(input)?;
        let previous = LogEnd {
            position,
            crc: input.u32()?,
            zxid: Zxid(input.u64()?),
        };
        Ok(SegmentHeader {
            block,
            previous,
            durable: LogPosition::decode(input)?,
        })
    }
}

/// A packed segment's header is written before its size is known.
fn size_field(segment: Segment) -> u64 {
    if segment.is_packed { 0 } else { segment.size }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub body_len: u32,
    pub body_crc: u32,
    pub previous_crc: u32,
    pub previous_zxid: Zxid,
    pub last_zxid: Zxid,
    /// How far the log was durable when this batch was submitted.
    pub durable: LogPosition,
}

impl BatchHeader {
    pub const BYTES: usize = 76;
    const MAGIC: Magic = *b"RKBT";

    pub fn encode(&self, segment: Segment, offset: u64) -> Vec<u8> {
        let mut out = Vec::with_capacity(Self::BYTES);
        out.raw(&Self::MAGIC)
            .raw(identity(segment, offset).as_flattened());
        out.u32(self.body_len)
            .u32(self.body_crc)
            .u32(self.previous_crc);
        out.u64(self.previous_zxid.0).u64(self.last_zxid.0);
        self.durable.encode(&mut out);
        preamble::close(out)
    }

    pub fn decode(bytes: &[u8], segment: Segment, offset: u64) -> Decoded<BatchHeader> {
        let input = &mut preamble::verify(Self::MAGIC, bytes)?;
        if input.take(24)? != identity(segment, offset).as_flattened() {
            return Err(DecodeError::Invalid("segment identity"));
        }
        Ok(BatchHeader {
            body_len: input.u32()?,
            body_crc: input.u32()?,
            previous_crc: input.u32()?,
            previous_zxid: Zxid(input.u64()?),
            last_zxid: Zxid(input.u64()?),
            durable: LogPosition::decode(input)?,
        })
    }

    /// Whether these bytes are a whole header that another use of the file has left.
    pub fn is_left_over(bytes: &[u8], segment: Segment) -> bool {
        preamble::verify(Self::MAGIC, bytes).is_ok() && !Self::is_trace(bytes, segment, 0)
    }

    /// Whether the bytes at the start of a block were written to this segment, though they may be
    /// damaged or out of place. One flipped bit spoils either the salt or the rest of the identity.
    pub fn is_trace(bytes: &[u8], segment: Segment, offset: u64) -> bool {
        let [number, salt, offset] = identity(segment, offset);
        let is_at = |at: usize, field: &[u8]| bytes.get(at..at + field.len()) == Some(field);
        is_at(12, &salt) || (is_at(0, &Self::MAGIC) && is_at(4, &number) && is_at(20, &offset))
    }

    /// The chain once this batch, encoded as `bytes` and placed at `at`, is part of it.
    pub fn link(&self, bytes: &[u8], at: LogPosition, block: u64) -> LogEnd {
        let crc = u32::from_be_bytes(*bytes.last_chunk().expect("a whole header"));
        let offset = at.offset + padded_len(self.body_len as usize, block);
        LogEnd {
            position: LogPosition { offset, ..at },
            crc,
            zxid: self.last_zxid,
        }
    }
}

/// The space that a batch takes. It shares no block with another, so none is written twice.
pub fn padded_len(body_len: usize, block: u64) -> u64 {
    ((BatchHeader::BYTES + body_len) as u64).next_multiple_of(block)
}

pub fn body_crc<'a>(
    segment: Segment,
    offset: u64,
    parts: impl IntoIterator<Item = &'a [u8]>,
) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(identity(segment, offset).as_flattened());
    parts.into_iter().for_each(|part| crc.update(part));
    crc.finalize()
}

fn identity(segment: Segment, offset: u64) -> [[u8; 8]; 3] {
    [segment.number.0, segment.salt, offset].map(u64::to_be_bytes)
}
