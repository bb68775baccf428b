//! Lays txns out in segments that are written in one go, with no more room than they need.

use super::format::{self, BLOCK_BYTES_MIN, BatchHeader, SegmentHeader};
use crate::id::{StoreId, Zxid};
use crate::store::{LogEnd, LogPosition, Segment, SegmentNumber};
use crate::wire::jute::Writer;

const BLOCK: u64 = BLOCK_BYTES_MIN;
/// Padding then adds 2%, and damage to one block costs a salvage little.
const BATCH_BYTES: usize = 128 << 10;
/// Of a segment that is gathered in memory.
const WHOLE_BYTES: u64 = 16 << 20;

/// The bytes of one such segment, a piece at a time.
pub struct DenseWriter {
    segment: Segment,
    header: SegmentHeader,
    /// The end of the batches that are closed.
    tip: LogEnd,
    /// Those of their bytes that have not been taken.
    closed: Vec<u8>,
    body: Vec<u8>,
    last_zxid: Zxid,
}

impl DenseWriter {
    /// The size of `segment` counts for nothing. `previous` is where the segment before it ends.
    pub fn new(store: StoreId, segment: Segment, previous: LogEnd) -> DenseWriter {
        let header = SegmentHeader {
            block: BLOCK,
            previous,
            durable: previous.position,
        };
        let mut closed = header.encode(store, segment);
        closed.resize(BLOCK as usize, 0);
        let position = LogPosition {
            segment: segment.number,
            offset: BLOCK,
        };
        DenseWriter {
            segment,
            header,
            tip: LogEnd {
                position,
                ..previous
            },
            closed,
            body: Vec::new(),
            last_zxid: previous.zxid,
        }
    }

    pub fn push(&mut self, zxid: Zxid, txn: &[u8]) {
        if BatchHeader::BYTES + self.body.len() + 4 + txn.len() > BATCH_BYTES {
            self.close_batch();
        }
        self.body.bytes(txn);
        self.last_zxid = zxid;
    }

    pub fn close_batch(&mut self) {
        if self.body.is_empty() {
            return;
        }
        let (at, body) = (self.tip.position, &mut self.body);
        let header = BatchHeader {
            body_len: body.len() as u32,
            body_crc: format::body_crc(self.segment, at.offset, [&body[..]]),
            previous_crc: self.tip.crc,
            previous_zxid: self.tip.zxid,
            last_zxid: self.last_zxid,
            durable: at,
        };
        let bytes = header.encode(self.segment, at.offset);
        self.tip = header.link(&bytes, at, BLOCK);
        self.closed.raw(&bytes).append(body);
        let padded = self.closed.len().next_multiple_of(BLOCK as usize);
        self.closed.resize(padded, 0);
    }

    /// As far as batches are closed.
    pub fn segment(&self) -> Segment {
        Segment {
            size: self.tip.position.offset,
            ..self.segment
        }
    }

    /// The bytes that are ready, with their offset, if there are `least` of them.
    pub fn take(&mut self, least: usize) -> Option<(u64, Vec<u8>)> {
        let offset = self.tip.position.offset - self.closed.len() as u64;
        (self.closed.len() >= least).then(|| (offset, std::mem::take(&mut self.closed)))
    }
}

/// The log of a store that is built while no server runs on it. Each segment is gathered in memory,
/// since its header gives its size.
pub struct WholeSegments {
    store: StoreId,
    /// The end of the segments taken so far.
    tip: LogEnd,
    open: Option<DenseWriter>,
}

impl WholeSegments {
    pub fn after(store: StoreId, zxid: Zxid) -> WholeSegments {
        let tip = LogEnd {
            zxid,
            ..LogEnd::default()
        };
        WholeSegments {
            store,
            tip,
            open: None,
        }
    }

    pub fn last_taken(&self) -> Zxid {
        self.tip.zxid
    }

    /// Returns whether a segment's worth is gathered. `name` gives a new segment its number and salt.
    pub fn push(
        &mut self,
        zxid: Zxid,
        txn: &[u8],
        name: impl FnOnce() -> (SegmentNumber, u64),
    ) -> bool {
        let open = self.open.get_or_insert_with(|| {
            let (number, salt) = name();
            DenseWriter::new(self.store, Segment::new(number, salt, 0), self.tip)
        });
        open.push(zxid, txn);
        open.segment().size >= WHOLE_BYTES
    }

    /// What is gathered, as the bytes of a file.
    pub fn take(&mut self) -> Option<(Segment, Vec<u8>)> {
        let mut open = self.open.take()?;
        open.close_batch();
        let segment = open.segment();
        let header = open.header.encode(self.store, segment);
        open.closed[..header.len()].copy_from_slice(&header);
        self.tip = open.tip;
        Some((segment, open.closed))
    }
}
