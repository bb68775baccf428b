//! When one thread's requests are due.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::args::Args;
use super::connection::{Nanos, nanos};
use super::share::Share;

/// How long after the end a fixed rate may still send what is overdue.
const GRACE: Nanos = 1_000_000_000;

pub struct Schedule<'a> {
    /// Between the requests of all threads together. A closed loop has none.
    period: Option<f64>,
    /// From the start of the warm-up to the end of the run.
    span: Range<Nanos>,
    share: Share,
    taken: u64,
    allowed: u64,
    stop: &'a AtomicBool,
}

impl<'a> Schedule<'a> {
    pub fn new(args: &Args, share: Share, start: Nanos, stop: &'a AtomicBool) -> Self {
        Schedule {
            period: args.rate.map(|rate| 1e9 / f64::from(rate)),
            span: start..start + nanos(args.warmup() + args.duration),
            share,
            taken: 0,
            allowed: args.requests.map_or(u64::MAX, |total| share.of(total)),
            stop,
        }
    }

    /// When the next request is due, or `None` once there is no more to send.
    #[inline]
    pub fn due(&self, now: Nanos) -> Option<Nanos> {
        self.next(now).filter(|_| now < self.span.end + GRACE)
    }

    #[inline]
    pub fn advance(&mut self) {
        self.taken += 1;
    }

    /// When each request was due that a fixed rate has given up on.
    pub fn missed(mut self, now: Nanos) -> impl Iterator<Item = Nanos> {
        std::iter::from_fn(move || self.next(now).inspect(|_| self.advance()))
    }

    #[inline]
    fn next(&self, now: Nanos) -> Option<Nanos> {
        let due = self.period.map_or(now, |period| {
            self.span.start + (self.share.nth(self.taken) as f64 * period) as Nanos
        });
        let go_on = self.taken < self.allowed && !self.stop.load(Ordering::Relaxed);
        (go_on && due < self.span.end).then_some(due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Nanos = 1_000_000;
    static GO: AtomicBool = AtomicBool::new(false);

    #[test]
    fn a_stall_moves_no_due_time_and_loses_no_request() {
        let args = Args::of("--rate 100 --warmup 0 --duration 60ms");
        let mut schedule = Schedule::new(
            &args,
            Share {
                first: 1,
                stride: 2,
            },
            0,
            &GO,
        );
        assert_eq!(schedule.due(500 * MS), Some(10 * MS));
        schedule.advance();
        assert_eq!(schedule.due(5000 * MS), None);
        assert_eq!(
            Vec::from_iter(schedule.missed(5000 * MS)),
            [30 * MS, 50 * MS]
        );
    }

    #[test]
    fn a_closed_loop_is_due_at_once_until_the_end() {
        let args = Args::of("--warmup 10ms --duration 20ms");
        let schedule = Schedule::new(
            &args,
            Share {
                first: 0,
                stride: 1,
            },
            0,
            &GO,
        );
        assert_eq!(schedule.due(29 * MS), Some(29 * MS));
        assert_eq!(schedule.due(30 * MS), None);
        assert_eq!(schedule.missed(30 * MS).count(), 0);
    }
}
