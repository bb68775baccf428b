//! Lays txns out in finished segments of no more than the size they need, for a store that is
//! built while no server runs on it.

use super::format::{self, BLOCK_BYTES_MIN, BatchHeader, SegmentHeader};
use crate::id::{StoreId, Zxid};
use crate::limits::BATCH_BYTES_MAX;
use crate::store::{LogEnd, LogPosition, Segment, SegmentNumber};
use crate::wire::jute::Writer;

/// A segment is gathered in memory, since its header gives its size.
const BATCHES_MAX: usize = 16;

pub struct Packer {
    /// The end of the segments taken so far.
    pub tip: LogEnd,
    /// Each body, with its last zxid.
    batches: Vec<(Vec<u8>, Zxid)>,
}

impl Packer {
    pub fn after(zxid: Zxid) -> Packer {
        Packer {
            tip: LogEnd {
                zxid,
                ..LogEnd::default()
            },
            batches: Vec::new(),
        }
    }

    /// Returns whether a segment's worth is gathered.
    pub fn push(&mut self, zxid: Zxid, txn: &[u8]) -> bool {
        let open = self
            .batches
            .pop_if(|(body, _)| body.len() + txn.len() < BATCH_BYTES_MAX);
        let (mut body, _) = open.unwrap_or_default();
        body.bytes(txn);
        self.batches.push((body, zxid));
        self.batches.len() >= BATCHES_MAX
    }

    /// What is gathered, as the bytes of a file.
    pub fn take(
        &mut self,
        store: StoreId,
        number: SegmentNumber,
        salt: u64,
    ) -> Option<(Segment, Vec<u8>)> {
        let block = BLOCK_BYTES_MIN;
        let lens = self.batches.iter().map(|(body, _)| body.len());
        let used = lens.map(|len| format::padded_len(len, block));
        let size = block + used.reduce(|sum, len| sum + len)?;
        let segment = Segment { number, salt, size };
        let header = SegmentHeader {
            block,
            previous: self.tip,
            durable: self.tip.position,
        };
        let mut out = header.encode(store, segment);
        out.resize(block as usize, 0);
        for (body, last_zxid) in self.batches.drain(..) {
            let at = LogPosition {
                segment: number,
                offset: out.len() as u64,
            };
            let header = BatchHeader {
                body_len: body.len() as u32,
                body_crc: format::body_crc(segment, at.offset, [&body[..]]),
                previous_crc: self.tip.crc,
                previous_zxid: self.tip.zxid,
                last_zxid,
                durable: at,
            };
            let bytes = header.encode(segment, at.offset);
            self.tip = header.link(&bytes, at, block);
            out.raw(&bytes).raw(&body);
            out.resize(self.tip.position.offset as usize, 0);
        }
        Some((segment, out))
    }
}
