//! When the log writer cuts a write, and when it acknowledges one.

use std::time::Duration;

use crate::id::{SessionId, StoreId, Zxid};
use crate::limits::{GATHER_BYTES, LOG_WRITES_MAX};
use crate::store::log::{Completion, LogWriter, Write, WriterSettings};
use crate::store::{LogEnd, Segment, SegmentNumber};
use crate::txn::{Change, Txn, TxnHeader, Txns};
use crate::wire::jute::Writer;

struct Log {
    writer: LogWriter,
    last: u64,
}

impl Log {
    /// Segments have 64 blocks.
    fn with_spares(spares: u64) -> Log {
        let settings = WriterSettings {
            block: 4096,
            batch_txns_max: 10,
            batch_bytes_max: 64 << 10,
            synced: true,
        };
        let mut writer = LogWriter::new(StoreId(1), LogEnd::default(), settings);
        (1..=spares).for_each(|number| writer.add_spare(segment(number)));
        Log { writer, last: 0 }
    }

    fn append(&mut self, txns: usize, len: usize) {
        let mut bytes = Vec::new();
        for _ in 0..txns {
            self.last += 1;
            let txn = Txn {
                header: TxnHeader {
                    session: SessionId::NONE,
                    cxid: 0,
                    zxid: Zxid(self.last),
                    time: 0,
                },
                change: Change::SetData {
                    path: b"/",
                    data: Some(&vec![1; len]),
                    version: 0,
                },
                digest: None,
            };
            bytes.sized(|out| txn.encode(out));
        }
        self.writer.append(Txns(bytes.into()));
    }

    fn due(&mut self) -> Vec<Write> {
        std::iter::from_fn(|| self.writer.next_write()).collect()
    }

    /// The last zxid of each batch that this makes durable.
    fn complete(&mut self, write: &Write) -> Vec<u64> {
        self.writer.complete(write.ticket, Duration::ZERO);
        let durable = std::iter::from_fn(|| self.writer.pop_durable());
        let zxid = |completion| match completion {
            Completion::Batch(batch) => batch.zxid.0,
            Completion::Roll { .. } => panic!("no roll was asked for"),
        };
        durable.map(zxid).collect()
    }

    /// Writes one txn, and returns its segment and offset.
    fn write(&mut self, len: usize) -> (u64, u64) {
        self.append(1, len);
        let write = self.writer.next_write().unwrap();
        self.complete(&write);
        (write.segment.0, write.offset)
    }
}

fn segment(number: u64) -> Segment {
    Segment::new(SegmentNumber(number), number, 64 * 4096)
}

#[test]
fn a_lone_txn_goes_at_once_and_others_gather_behind_it() {
    let mut log = Log::with_spares(1);
    log.append(1, 10);
    let first = log.due().remove(0);
    for _ in 0..9 {
        log.append(1, 10);
        assert!(log.due().is_empty());
    }
    assert_eq!(log.complete(&first), [1]);
    let second = log.due().remove(0);
    assert_eq!(log.complete(&second), [10]);
}

#[test]
fn a_full_or_large_batch_does_not_wait_for_the_device() {
    for (txns, len) in [(10, 10), (1, GATHER_BYTES)] {
        let mut log = Log::with_spares(1);
        log.append(1, 10);
        log.due();
        log.append(txns, len);
        assert_eq!(log.due().len(), 1);
    }
}

#[test]
fn batches_are_bounded_and_only_an_unbroken_prefix_is_durable() {
    let mut log = Log::with_spares(1);
    log.append(20, 10);
    log.append(7, 30_000);
    let writes = log.due();
    assert_eq!(writes.len(), LOG_WRITES_MAX);
    assert!(log.complete(&writes[3]).is_empty());
    assert!(log.complete(&writes[1]).is_empty());
    assert_eq!(log.complete(&writes[0]), [10, 20]);
    assert_eq!(log.writer.end(), None);
    assert_eq!(log.complete(&writes[2]), [22, 24]);
}

#[test]
fn a_write_has_blocks_of_its_own_and_leaks_no_old_bytes() {
    let mut log = Log::with_spares(1);
    assert_eq!([log.write(0), log.write(4096)], [(1, 0), (1, 8192)]);
    log.append(1, 0);
    let write = log.due().remove(0);
    assert_eq!((write.offset, write.len), (16384, 4096));
    let mut buffer = [0xee; 4096];
    write.fill(&mut buffer);
    assert!(
        buffer[200..]
            .iter()
            .all(|&byte| byte == crate::store::log::FILLER)
    );
}

#[test]
fn a_full_log_waits_for_a_spare() {
    let mut log = Log::with_spares(1);
    assert!((0..63).all(|_| log.write(0).0 == 1));
    log.append(1, 0);
    assert!(log.due().is_empty());
    log.writer.add_spare(segment(2));
    assert_eq!(log.due()[0].segment, SegmentNumber(2));
}

#[test]
fn a_snapshot_rolls_a_half_used_segment_if_a_spare_is_at_hand() {
    for (spares, batches, segment) in [(2, 30, 1), (2, 31, 2), (1, 31, 1)] {
        let mut log = Log::with_spares(spares);
        (0..batches).for_each(|_| _ = log.write(0));
        log.writer.mark_snapshot();
        assert_eq!(log.write(0).0, segment);
    }
}
