//! Group commit's own work, against a device that takes no time.

use std::time::Duration;

use divan::{Bencher, black_box};
use ringkeeper::internals::{
    LogEnd, LogWriter, Segment, SegmentNumber, StoreId, Txns, Writer, WriterSettings,
};

use crate::set_data_txn;

/// Gathers, checksums, copies to the device's buffer and acknowledges one batch.
#[divan::bench(args = [1, 32, 1000])]
fn commit_batch(bencher: Bencher, txns: u64) {
    let settings = WriterSettings {
        block: 4096,
        batch_txns_max: 1000,
        batch_bytes_max: 1 << 20,
        synced: true,
    };
    let mut writer = LogWriter::new(StoreId(1), LogEnd::default(), settings);
    writer.add_spare(Segment::new(SegmentNumber(1), 1, 1 << 60));
    let mut bytes = Vec::new();
    (1..=txns).for_each(|zxid| bytes.sized(|out| set_data_txn(zxid).encode(out)));
    let (batch, mut buffer) = (Txns(bytes.into()), vec![0; 1 << 20]);
    bencher.counter(txns).bench_local(|| {
        writer.append(batch.clone());
        let write = writer.next_write().unwrap();
        write.fill(black_box(&mut buffer[..write.len]));
        writer.complete(write.ticket, Duration::ZERO);
        writer.pop_durable().unwrap()
    });
}
