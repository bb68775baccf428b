//! What a server's log did during the run: the difference between two readings of `mntr`.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

use super::percentiles::Percentiles;
use super::servers::Servers;

const PATIENCE: Duration = Duration::from_secs(5);
const ANSWER_BYTES_MAX: u64 = 4 << 20;

/// Empty if the server did not answer, as when `mntr` is not in its whitelist.
pub struct Reading(HashMap<String, String>);

#[derive(Serialize)]
pub struct LogActivity {
    pub fsyncs: u64,
    pub batch_mean: Option<f64>,
    /// ZooKeeper's percentiles cover no set time, so only ringkeeper gives these.
    pub fsync_us: Option<Percentiles>,
    pub batch_txns: Option<Percentiles>,
    pub snapshots: Option<u64>,
}

impl Reading {
    pub fn take(servers: &Servers, member: usize) -> Reading {
        let ask = |word: &[u8]| {
            let mut socket = servers.dial(member)?;
            socket.socket().set_read_timeout(Some(PATIENCE))?;
            socket.write_all(word)?;
            io::read_to_string(socket.take(ANSWER_BYTES_MAX))
        };
        let mut answer = ask(b"mntr").unwrap_or_default();
        if answer.contains("-ringkeeper-") {
            answer += &ask(b"hist").unwrap_or_default();
        }
        Reading::parse(&answer)
    }

    fn parse(answer: &str) -> Reading {
        let lines = answer
            .lines()
            .filter_map(|line| line.strip_prefix("zk_")?.split_once('\t'));
        Reading(
            lines
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }

    /// `None` if either reading is missing, or the counters went back.
    pub fn since(&self, before: &Reading) -> Option<LogActivity> {
        let growth = |key| self.number(key)?.checked_sub(before.number(key)?);
        let percentiles = |key| {
            let mut histogram = self.histogram(key)?;
            histogram.subtract(before.histogram(key)?).ok()?;
            Percentiles::of(&histogram)
        };
        let batches = growth("cnt_sync_processor_batch_size").filter(|&count| count > 0);
        let txns = growth("sum_sync_processor_batch_size");
        Some(LogActivity {
            fsyncs: growth("cnt_fsynctime")?,
            batch_mean: txns
                .zip(batches)
                .map(|(txns, batches)| txns as f64 / batches as f64),
            fsync_us: percentiles("buckets_fsynctime_us"),
            batch_txns: percentiles("buckets_sync_processor_batch_size"),
            snapshots: growth("snapshots_written").or_else(|| growth("cnt_snapshottime")),
        })
    }

    fn number(&self, key: &str) -> Option<u64> {
        self.0.get(key)?.parse().ok()
    }

    fn histogram(&self, key: &str) -> Option<Histogram<u64>> {
        let mut histogram = Histogram::new(3).ok()?;
        for bucket in self.0.get(key)?.split(',') {
            let (value, count) = bucket.split_once(':')?;
            histogram
                .record_n(value.parse().ok()?, count.parse().ok()?)
                .ok()?;
        }
        Some(histogram)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_came_before_the_run_is_left_out() {
        let before =
            Reading::parse("zk_cnt_fsynctime\t91\nzk_buckets_fsynctime_us\t0:0,200:1,9000:90\n");
        let after = Reading::parse(
            "zk_cnt_fsynctime\t95\nzk_buckets_fsynctime_us\t0:0,100:1,200:4,9000:90\n",
        );
        let activity = after.since(&before).unwrap();
        let row = activity.fsync_us.unwrap().row();
        assert_eq!(activity.fsyncs, 4);
        assert_eq!(Vec::from_iter(row.split_whitespace()), ["200"; 6]);
        assert!(before.since(&after).is_none());
        assert!(
            after
                .since(&Reading::parse("mntr is not executed"))
                .is_none()
        );
    }
}
