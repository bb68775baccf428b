//! One thread's measurements: decides which replies count, and hands them over by interval.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::mpsc::Sender;

use hdrhistogram::Histogram;

use super::args::Args;
use super::connection::{Nanos, nanos};
use super::schedule::Schedule;
use crate::wire::codes::Code;

const LATENCY_MAX: Nanos = 3600 * 1_000_000_000;

/// For nanoseconds, to three digits.
pub fn new_histogram() -> Histogram<u64> {
    Histogram::new_with_max(LATENCY_MAX, 3).expect("the bounds are valid")
}

/// What happened in some stretch of time.
pub struct Tally {
    /// Successes within the measured time.
    pub done: u64,
    /// Due at a fixed rate, and never sent.
    pub unsent: u64,
    /// By code. Those of the warm-up count towards the first interval.
    pub errors: BTreeMap<i32, u64>,
    pub latencies: Histogram<u64>,
    /// From each watched write to its last event.
    pub fan_outs: Vec<Nanos>,
    /// The longest that a connection which was lost went without a reply.
    pub gap: Option<Nanos>,
}

impl Default for Tally {
    fn default() -> Self {
        Tally {
            done: 0,
            unsent: 0,
            errors: BTreeMap::new(),
            latencies: new_histogram(),
            fan_outs: Vec::new(),
            gap: None,
        }
    }
}

impl Tally {
    pub fn add(&mut self, other: Tally) {
        self.done += other.done;
        self.unsent += other.unsent;
        for (code, count) in other.errors {
            *self.errors.entry(code).or_default() += count;
        }
        self.latencies += other.latencies;
        self.fan_outs.extend(other.fan_outs);
        self.gap = self.gap.max(other.gap);
    }

    pub fn error_count(&self) -> u64 {
        self.errors.values().sum()
    }
}

/// One thread's part of one interval.
pub struct Slice {
    pub thread: usize,
    pub index: u64,
    pub tally: Tally,
    /// Set in the thread's last slice.
    pub finished_at: Option<Nanos>,
}

pub struct Recorder {
    thread: usize,
    /// From the end of the warm-up to the end of the run.
    window: Range<Nanos>,
    interval: Nanos,
    index: u64,
    /// The last interval has no end, so that it takes the late replies.
    interval_end: Nanos,
    tally: Tally,
    slices: Sender<Slice>,
}

impl Recorder {
    pub fn new(args: &Args, thread: usize, start: Nanos, slices: Sender<Slice>) -> Recorder {
        let start = start + nanos(args.warmup());
        let mut recorder = Recorder {
            thread,
            window: start..start + nanos(args.duration),
            interval: nanos(args.interval),
            index: 0,
            interval_end: 0,
            tally: Tally::default(),
            slices,
        };
        recorder.enter(0);
        recorder
    }

    #[inline]
    pub fn record(&mut self, code: Code, since: Nanos, now: Nanos) {
        if now >= self.interval_end {
            self.catch_up(now);
        }
        if code != Code::OK {
            *self.tally.errors.entry(code.0).or_default() += 1;
        } else if now >= self.window.start {
            // Late replies add no throughput, but without their latency a last stall would hide.
            self.tally.latencies.saturating_record(now - since);
            self.tally.done += u64::from(now < self.window.end);
        }
    }

    pub fn record_fan_out(&mut self, since: Nanos, now: Nanos) {
        if now >= self.window.start {
            self.tally.fan_outs.push(now - since);
        }
    }

    pub fn record_gap(&mut self, since: Nanos, now: Nanos) {
        self.tally.gap = self.tally.gap.max(Some(now - since));
    }

    /// A request that was never sent counts with its wait so far, the least it could have taken.
    pub fn finish(mut self, schedule: Schedule<'_>, now: Nanos) {
        self.catch_up(now);
        for due in schedule.missed(now) {
            self.tally.unsent += 1;
            self.tally
                .latencies
                .saturating_record(now.saturating_sub(due));
        }
        self.hand_over(Some(now));
    }

    #[cold]
    fn catch_up(&mut self, now: Nanos) {
        if now >= self.interval_end {
            self.hand_over(None);
            self.enter((now.min(self.window.end - 1) - self.window.start) / self.interval);
        }
    }

    fn enter(&mut self, index: u64) {
        let end = self.window.start + (index + 1) * self.interval;
        self.index = index;
        self.interval_end = if end < self.window.end {
            end
        } else {
            Nanos::MAX
        };
    }

    fn hand_over(&mut self, finished_at: Option<Nanos>) {
        // Nobody listens once the run has failed.
        _ = self.slices.send(Slice {
            thread: self.thread,
            index: self.index,
            tally: std::mem::take(&mut self.tally),
            finished_at,
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::sync::mpsc;

    use super::*;
    use crate::bench::share::Share;

    const SECOND: Nanos = 1_000_000_000;

    #[test]
    fn only_successes_inside_the_window_are_throughput() {
        let (args, (sender, slices)) = (Args::of("--warmup 1 --duration 3"), mpsc::channel());
        let mut recorder = Recorder::new(&args, 0, 0, sender);
        recorder.record(Code::OK, 0, SECOND - 1);
        recorder.record(Code::NO_NODE, 0, SECOND - 1);
        recorder.record(Code::OK, SECOND, SECOND + 5);
        recorder.record(Code::NO_NODE, SECOND, SECOND + 5);
        recorder.record(Code::OK, SECOND + 5, 9 * SECOND);
        let (share, stop) = (
            Share {
                first: 0,
                stride: 1,
            },
            AtomicBool::new(false),
        );
        recorder.finish(Schedule::new(&args, share, 0, &stop), 9 * SECOND);

        let seen = slices.iter().map(|Slice { index, tally, .. }| {
            let worst_seconds = tally.latencies.max().div_ceil(SECOND / 10) / 10;
            (index, tally.done, tally.error_count(), worst_seconds)
        });
        assert_eq!(Vec::from_iter(seen), [(0, 1, 2, 0), (2, 0, 0, 8)]);
    }
}
