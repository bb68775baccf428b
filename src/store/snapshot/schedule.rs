//! When the next snapshot is due.

use rand::RngExt;
use rand::rngs::SmallRng;

use crate::config::Config;

/// Above this size a snapshot costs too much to take by count alone.
const CHEAP_SNAPSHOT_BYTES: u64 = 16 << 20;

/// Log written since the last snapshot.
#[derive(Clone, Copy, Debug, Default)]
pub struct Growth {
    pub txns: u64,
    pub bytes: u64,
}

pub struct Schedule {
    limit: Growth,
    /// Drawn anew each time, so that the members of an ensemble do not snapshot together.
    due_at: Growth,
    growth: Growth,
    /// Of the last snapshot, before any compression.
    snapshot_bytes: u64,
    compresses: bool,
    rng: SmallRng,
}

impl Schedule {
    pub fn new(config: &Config, growth: Growth, snapshot_bytes: u64, rng: SmallRng) -> Schedule {
        let limit = Growth {
            txns: config.snap_count,
            bytes: config.snap_log_bytes.unwrap_or(u64::MAX),
        };
        let mut schedule = Schedule {
            limit,
            due_at: limit,
            growth,
            snapshot_bytes,
            compresses: config.compresses_snapshots,
            rng,
        };
        schedule.draw();
        schedule
    }

    pub fn grow(&mut self, txns: usize, bytes: usize) {
        self.growth.txns = self.growth.txns.saturating_add(txns as u64);
        self.growth.bytes = self.growth.bytes.saturating_add(bytes as u64);
    }

    /// The work of a snapshot follows the tree's size, which a compressed file does not show.
    pub fn note_start(&mut self, estimated_bytes: u64) {
        if self.compresses {
            self.snapshot_bytes = estimated_bytes;
        }
    }

    pub fn note_snapshot(&mut self, file_bytes: u64) {
        if !self.compresses {
            self.snapshot_bytes = file_bytes;
        }
    }

    /// Whether a snapshot is due. If so, the wait for the next begins.
    pub fn take_due(&mut self) -> bool {
        let Growth { txns, bytes } = self.growth;
        let worth_it =
            self.snapshot_bytes <= CHEAP_SNAPSHOT_BYTES || bytes >= self.snapshot_bytes / 2;
        let due = worth_it && (txns > self.due_at.txns || bytes > self.due_at.bytes);
        if due {
            self.growth = Growth::default();
            self.draw();
        }
        due
    }

    fn draw(&mut self) {
        let mut draw = |limit: u64| limit / 2 + self.rng.random_range(0..(limit / 2).max(1));
        self.due_at = Growth {
            txns: draw(self.limit.txns),
            bytes: draw(self.limit.bytes),
        };
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn txns_until_due(schedule: &mut Schedule, txn_bytes: usize) -> usize {
        let due = std::iter::repeat_with(|| {
            schedule.grow(1, txn_bytes);
            schedule.take_due()
        });
        1 + due.take_while(|due| !due).count()
    }

    fn schedule() -> Schedule {
        let config = Config {
            snap_count: 1000,
            snap_log_bytes: Some(1 << 20),
            ..Config::new("d".into())
        };
        Schedule::new(&config, Growth::default(), 0, SmallRng::seed_from_u64(1))
    }

    #[test]
    fn intervals_vary_between_half_and_all_of_the_limit() {
        let mut schedule = schedule();
        let by_count: Vec<_> = (0..200).map(|_| txns_until_due(&mut schedule, 1)).collect();
        let (least, most) = (
            *by_count.iter().min().unwrap(),
            *by_count.iter().max().unwrap(),
        );
        assert!(
            (501..550).contains(&least) && (950..=1000).contains(&most),
            "{least} {most}"
        );
        assert!((9..=16).contains(&txns_until_due(&mut schedule, 1 << 16)));
    }

    #[test]
    fn a_large_snapshot_waits_for_half_its_size_in_log() {
        let mut schedule = schedule();
        schedule.note_snapshot(20 << 20);
        assert_eq!(txns_until_due(&mut schedule, 1024), 10 * 1024);
    }
}
