//! What the server counts about itself.

mod namespaces;

use std::collections::VecDeque;
use std::time::Duration;

use hdrhistogram::Histogram;

pub use self::namespaces::Namespaces;
use crate::id::Zxid;

/// As in ZooKeeper, so that members of either kind can be compared.
const DIGEST_EVERY: u64 = 128;
const DIGESTS_KEPT: usize = 1024;

/// Everything since the start, owned by the processor.
#[derive(Clone, Default)]
pub struct Metrics {
    pub counts: Counts,
    pub sync_micros: Distribution,
    pub batch_txns: Distribution,
    pub batch_bytes: Distribution,
    pub read_micros: Distribution,
    pub update_micros: Distribution,
    /// From a txn's time, which is its leader's, to its applying here.
    pub propagation_ms: Distribution,
    /// The same, while this member leads.
    pub quorum_ack_ms: Distribution,
    pub snapshot_ms: Distribution,
    pub election_ms: Distribution,
    pub unavailable_ms: Distribution,
    /// From the end of an election until the member serves.
    pub follower_sync_ms: Distribution,
    pub observer_sync_ms: Distribution,
    /// How many learners were catching up, from memory and by a feed, whenever that changed.
    pub catching_up: [Distribution; 2],
    /// How many connections each change was told to, by kind of event.
    pub watchers: [Distribution; 4],
    pub namespaces: Namespaces,
    /// The tree's digest after recent txns.
    pub digests: VecDeque<(Zxid, u64)>,
}

impl Metrics {
    #[inline]
    pub fn note_digest(&mut self, zxid: Zxid, digest: u64) {
        if zxid.0.is_multiple_of(DIGEST_EVERY) {
            if self.digests.len() == DIGESTS_KEPT {
                self.digests.pop_front();
            }
            self.digests.push_back((zxid, digest));
        }
    }
}

/// The part that is cheap to copy.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub traffic: Traffic,
    pub bytes_received: u64,
    pub bytes_sent: u64,
    pub handshakes: u64,
    /// Connections that their client hung up on.
    pub hang_ups: u64,
    pub sessions_expired: u64,
    /// Sessions that a learner has asked this member about.
    pub revalidations_served: u64,
    /// Handshakes that ask to resume a session.
    pub resumes: u64,
    /// Auth packets of the scheme `ensemble`: for this ensemble, for another, and those with nothing to compare.
    pub ensemble_auths: u64,
    pub ensemble_auths_failed: u64,
    pub ensemble_auths_skipped: u64,
    pub proposals: u64,
    pub commits: u64,
    pub elections: u64,
    pub slow_syncs: u64,
    pub snapshots: u64,
    pub snapshots_abandoned: u64,
    pub digest_mismatches: u64,
    pub scrubbed: Scrubbed,
    pub writes_refused: u64,
    pub writes_refused_for_memory: u64,
    pub handshakes_throttled: u64,
    pub requests_throttled: u64,
    pub large_requests_refused: u64,
    /// Connections that were held through an election, and went on.
    pub holds_ridden: u64,
    pub writes_resent: u64,
}

/// What scrubbing has found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scrubbed {
    pub passes: u64,
    pub finds: u64,
    /// Those that are still retained.
    pub damaged_files: usize,
    /// Whether a start would need one of them.
    pub needs_cure: bool,
}

/// What `srst` resets.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub packets_received: u64,
    pub packets_sent: u64,
    pub auth_failures: u64,
    pub latency_micros: Spread,
    pub reply_bytes: Spread,
    pub proposal_bytes: Spread,
}

/// One connection's counts, which `crst` resets.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub packets_received: u64,
    pub packets_sent: u64,
    pub latency_micros: Spread,
    pub last: Option<Answered>,
    /// That of the last reply to a request that the client numbered itself.
    pub last_cxid: Option<i32>,
}

#[derive(Clone, Copy)]
pub struct Answered {
    pub op: i32,
    pub zxid: Zxid,
    pub at: Duration,
}

/// The last, least, mean and greatest of some values.
#[derive(Clone, Copy)]
pub struct Spread {
    pub count: u64,
    pub sum: u64,
    pub last: u64,
    min: u64,
    pub max: u64,
}

impl Default for Spread {
    fn default() -> Self {
        Spread {
            count: 0,
            sum: 0,
            last: 0,
            min: u64::MAX,
            max: 0,
        }
    }
}

impl Spread {
    #[inline]
    pub fn record(&mut self, value: u64) {
        self.count += 1;
        self.sum = self.sum.wrapping_add(value);
        self.last = value;
        self.min = self.min.min(value);
        self.max = self.max.max(value);
    }

    pub fn min(&self) -> u64 {
        self.min.min(self.max)
    }

    pub fn mean(&self) -> f64 {
        self.sum as f64 / self.count.max(1) as f64
    }

    /// Last, least and greatest as ZooKeeper gives sizes: -1 before the first.
    pub fn sizes(&self) -> [i64; 3] {
        [self.last, self.min, self.max].map(|size| if self.count > 0 { size as i64 } else { -1 })
    }
}

/// A histogram with two significant digits, and an exact sum.
#[derive(Clone)]
pub struct Distribution {
    histogram: Histogram<u64>,
    sum: u64,
    /// A value and its count, not yet in the others. The requests of one pass share their times.
    run: (u64, u64),
}

impl Default for Distribution {
    fn default() -> Self {
        Distribution {
            // It grows to the greatest value, so that one of small values is quick to copy.
            histogram: Histogram::new(2).expect("a valid precision"),
            sum: 0,
            run: (0, 0),
        }
    }
}

impl Distribution {
    #[inline]
    pub fn record(&mut self, value: u64) {
        if value != self.run.0 {
            self.end_run(value);
        }
        self.run.1 += 1;
    }

    fn end_run(&mut self, next: u64) {
        let (value, count) = std::mem::replace(&mut self.run, (next, 0));
        if count > 0 {
            let recorded = self.histogram.record_n(value.min(u32::MAX.into()), count);
            recorded.expect("it grows to fit");
            self.sum = self.sum.wrapping_add(value.wrapping_mul(count));
        }
    }

    /// All the values, and their sum.
    pub fn read(&self) -> (Histogram<u64>, u64) {
        let mut whole = self.clone();
        whole.end_run(0);
        (whole.histogram, whole.sum)
    }
}

/// How a leader has brought learners up to date.
#[derive(Clone, Copy, Debug, Default)]
pub struct SyncCounts {
    pub diffs: u64,
    /// Those of `diffs` that were read from the log files.
    pub log_diffs: u64,
    pub truncs: u64,
    pub snaps: u64,
    /// How often it has given up the lead on purpose.
    pub handovers: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distribution_counts_its_open_run_and_any_size_of_value() {
        let mut distribution = Distribution::default();
        for value in [0, 0, 7, 1 << 40, 7, 7] {
            distribution.record(value);
        }
        let (histogram, sum) = distribution.read();
        let counts = [0, 7].map(|value| histogram.count_at(value));
        assert_eq!((histogram.len(), counts, sum), (6, [2, 3], (1 << 40) + 21));
    }
}
