//! What the server counts about itself.

use std::time::Duration;

use hdrhistogram::Histogram;

/// Counters since the start, owned by the processor.
#[derive(Default)]
pub struct Metrics {
    pub packets_received: u64,
    pub packets_sent: u64,
    pub latency: Latency,
    pub sync_micros: Distribution,
    pub batch_txns: Distribution,
    pub batch_bytes: Distribution,
    pub slow_syncs: u64,
    pub snapshots: u64,
    pub digest_mismatches: u64,
}

/// Time from a request's arrival to its reply.
pub struct Latency {
    count: u64,
    sum: Duration,
    min: Duration,
    max: Duration,
}

impl Default for Latency {
    fn default() -> Self {
        Latency {
            count: 0,
            sum: Duration::ZERO,
            min: Duration::MAX,
            max: Duration::ZERO,
        }
    }
}

impl Latency {
    #[inline]
    pub fn record(&mut self, latency: Duration) {
        self.count += 1;
        self.sum += latency;
        self.min = self.min.min(latency);
        self.max = self.max.max(latency);
    }

    /// Minimum, mean and maximum, in milliseconds as ZooKeeper reports them.
    pub fn summary_ms(&self) -> (u128, f64, u128) {
        let mean = self.sum.as_secs_f64() * 1e3 / self.count.max(1) as f64;
        (
            self.min.min(self.max).as_millis(),
            mean,
            self.max.as_millis(),
        )
    }
}

/// A histogram with two significant digits, and an exact sum.
pub struct Distribution {
    pub histogram: Histogram<u64>,
    pub sum: u64,
}

impl Default for Distribution {
    fn default() -> Self {
        let histogram = Histogram::new_with_max(u32::MAX.into(), 2).expect("valid bounds");
        Distribution { histogram, sum: 0 }
    }
}

impl Distribution {
    pub fn record(&mut self, value: u64) {
        self.histogram.saturating_record(value);
        self.sum += value;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Standalone,
    Leader,
    Follower,
    Observer,
    ReadOnly,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Mode::Standalone => "standalone",
            Mode::Leader => "leader",
            Mode::Follower => "follower",
            Mode::Observer => "observer",
            Mode::ReadOnly => "read-only",
        }
    }
}

/// A leader's learners, and how it has brought learners up to date.
#[derive(Clone, Copy, Debug, Default)]
pub struct SyncCounts {
    pub followers: usize,
    pub observers: usize,
    pub diffs: u64,
    /// Those of `diffs` that were read from the log files.
    pub log_diffs: u64,
    pub truncs: u64,
    pub snaps: u64,
}

/// The server's state at one moment, for commands to print.
pub struct Gauges {
    /// `None` while the server is not serving.
    pub mode: Option<Mode>,
    pub syncs: SyncCounts,
    pub zxid: crate::id::Zxid,
    pub uptime: Duration,
    pub connections: usize,
    pub outstanding: usize,
    pub sessions: usize,
    pub nodes: usize,
    pub ephemerals: usize,
    pub watches: usize,
    pub data_bytes: u64,
}
