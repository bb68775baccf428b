//! Reads the header and the batches of one segment, wherever they are asked for.

use std::path::{Path, PathBuf};

use super::filler;
use super::format::{self, BLOCK_BYTES_MIN, BatchHeader, SegmentHeader};
use crate::id::{StoreId, Zxid};
use crate::store::manifest::{Listed, Usage};
use crate::store::{Disk, LogPosition, StoreError};
use crate::wire::jute::{DecodeError, Decoded};

const READ_AHEAD_BYTES: u64 = 1 << 20;

pub struct SegmentFile<'a> {
    disk: &'a dyn Disk,
    pub path: PathBuf,
    pub listed: Listed,
    window: Vec<u8>,
    window_at: u64,
    /// Reading ahead has failed somewhere before this offset, which may be no fault of what is asked for.
    careful_until: u64,
}

/// A verified batch.
pub struct Batch<'a> {
    pub path: &'a Path,
    pub offset: u64,
    /// Txns, each preceded by its length.
    pub body: &'a [u8],
    /// Any txns after this one have been cut off.
    pub last: Zxid,
}

/// What lies in a segment from some offset on.
#[derive(Default)]
pub struct Beyond {
    /// The furthest that the manifest, or any batch there, says the log was durable.
    pub durable: LogPosition,
    /// Whether any block there starts as a batch of this segment, whole or not.
    pub has_trace: bool,
}

/// A block in which no whole batch starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Gap {
    /// It starts as it did when the segment was listed, so no write to it has finished.
    Unwritten,
    Zeros,
    /// A batch that is torn or damaged, or the middle of one from the file's earlier use.
    Other,
}

impl<'a> SegmentFile<'a> {
    /// The file must be as long as it is listed.
    pub fn new(disk: &'a dyn Disk, path: PathBuf, listed: Listed) -> Self {
        SegmentFile {
            disk,
            path,
            listed,
            window: Vec::new(),
            window_at: 0,
            careful_until: 0,
        }
    }

    /// The header of the batch at `offset`, if all of the batch is whole.
    pub fn batch(&mut self, offset: u64) -> Result<Decoded<BatchHeader>, StoreError> {
        let (segment, header) = match self.batch_header(offset)? {
            Ok(header) => (self.listed.segment, header),
            Err(cause) => return Ok(Err(cause)),
        };
        let crc = format::body_crc(segment, offset, [self.body(offset, &header)?]);
        Ok((crc == header.body_crc)
            .then_some(header)
            .ok_or(DecodeError::Invalid("checksum")))
    }

    /// A batch that [`Self::batch`] has just found whole.
    pub fn view(&self, offset: u64, header: &BatchHeader) -> Batch<'_> {
        let at = (offset - self.window_at) as usize + BatchHeader::BYTES;
        Batch {
            path: &self.path,
            offset,
            body: &self.window[at..][..header.body_len as usize],
            last: match self.listed.usage {
                Usage::Sealed { last, .. } => header.last_zxid.min(last),
                _ => header.last_zxid,
            },
        }
    }

    /// For a file that is being written.
    pub fn read_afresh(&mut self) {
        self.window.clear();
    }

    pub fn read_no_more_than_asked(&mut self) {
        self.careful_until = u64::MAX;
    }

    /// No batch starts at or after this offset.
    pub fn end(&self) -> u64 {
        match self.listed.usage {
            Usage::Sealed { end, .. } => end,
            _ => self.listed.segment.size,
        }
    }

    pub fn header(&mut self, store: StoreId) -> Result<Decoded<SegmentHeader>, StoreError> {
        let segment = self.listed.segment;
        Ok(SegmentHeader::decode(
            self.bytes(0, SegmentHeader::BYTES)?,
            store,
            segment,
        ))
    }

    pub fn batch_header(&mut self, offset: u64) -> Result<Decoded<BatchHeader>, StoreError> {
        let segment = self.listed.segment;
        Ok(BatchHeader::decode(
            self.bytes(offset, BatchHeader::BYTES)?,
            segment,
            offset,
        ))
    }

    fn body(&mut self, offset: u64, header: &BatchHeader) -> Result<&[u8], StoreError> {
        Ok(
            &self.bytes(offset, BatchHeader::BYTES + header.body_len as usize)?
                [BatchHeader::BYTES..],
        )
    }

    pub fn beyond(&mut self, from: u64) -> Result<Beyond, StoreError> {
        let (segment, mut durable) = (self.listed.segment, self.listed.durable());
        let mut has_trace = false;
        for offset in (from..self.end()).step_by(BLOCK_BYTES_MIN as usize) {
            let bytes = self.bytes(offset, BatchHeader::BYTES)?;
            has_trace |= BatchHeader::is_trace(bytes, segment, offset);
            if let Ok(header) = BatchHeader::decode(bytes, segment, offset) {
                durable = durable.max(header.durable);
            }
        }
        Ok(Beyond { durable, has_trace })
    }

    /// What is at `offset`, where the chain has found no batch.
    pub fn gap(&mut self, offset: u64) -> Result<Gap, StoreError> {
        if offset.saturating_add(BLOCK_BYTES_MIN) > self.end() {
            return Ok(Gap::Unwritten);
        }
        let segment = self.listed.segment;
        let block = self.bytes(offset, BLOCK_BYTES_MIN as usize)?;
        let start = &block[..BatchHeader::BYTES];
        if filler::is_filler(start) || BatchHeader::is_left_over(start, segment) {
            Ok(Gap::Unwritten)
        } else if filler::has_zero_block(block) {
            Ok(Gap::Zeros)
        } else {
            Ok(Gap::Other)
        }
    }

    pub fn bytes(&mut self, offset: u64, len: usize) -> Result<&[u8], StoreError> {
        let (end, size) = (offset + len as u64, self.listed.segment.size);
        if end > size {
            return Err(self.corrupt(offset, DecodeError::Invalid("length")));
        }
        if offset < self.window_at || end > self.window_at + self.window.len() as u64 {
            let read = |end: u64| self.disk.read(&self.path, offset, (end - offset) as usize);
            let ahead = end.max(offset + READ_AHEAD_BYTES).min(size);
            self.window = match (offset >= self.careful_until).then(|| read(ahead)) {
                Some(Ok(window)) => window,
                Some(Err(_)) => {
                    self.careful_until = ahead;
                    read(end)?
                }
                None => read(end)?,
            };
            self.window_at = offset;
        }
        Ok(&self.window[(offset - self.window_at) as usize..][..len])
    }

    pub fn corrupt(&self, offset: u64, cause: DecodeError) -> StoreError {
        StoreError::Corrupt {
            path: self.path.clone(),
            offset,
            cause: cause.to_string(),
        }
    }
}
