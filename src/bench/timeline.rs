//! Joins the threads' slices into intervals and a total, and writes the HdrHistogram log.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::time::{Duration, SystemTime};

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::IntervalLogWriterBuilder;
use miniserde::Serialize;

use super::args::Args;
use super::connection::{Nanos, nanos};
use super::recorder::{Slice, Tally};
use super::report::per_second;

#[derive(Serialize)]
pub struct Interval {
    /// In seconds from the end of the warm-up.
    pub start: f64,
    pub seconds: f64,
    pub requests: u64,
    pub per_second: f64,
    pub errors: u64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub max_us: f64,
}

pub struct Timeline {
    pub total: Tally,
    pub intervals: Vec<Interval>,
    /// Less than `--duration` after `--requests` or an interrupt.
    pub measured: Duration,
    interval: Duration,
    start: Nanos,
    /// Intervals that some thread may still add to.
    open: BTreeMap<u64, Tally>,
    /// By thread, the first interval that it may still add to.
    frontiers: Vec<u64>,
    finished_at: Nanos,
    log: Option<BufWriter<File>>,
    /// A log that cannot be written must not stop the load halfway.
    logged: io::Result<()>,
}

impl Timeline {
    /// `start` is when the warm-up begins, which is now.
    pub fn new(args: &Args, start: Nanos, log: Option<File>) -> Timeline {
        let mut log = log.map(BufWriter::new);
        let logged = log.as_mut().map_or(Ok(()), |log| {
            let started = SystemTime::now() + args.warmup();
            IntervalLogWriterBuilder::new()
                .add_comment("[Histogram log format version 1.3]")
                .with_start_time(started)
                .with_base_time(started)
                .begin_log_with(log, &mut V2DeflateSerializer::new())
                .map(drop)
        });
        Timeline {
            total: Tally::default(),
            intervals: Vec::new(),
            measured: args.duration,
            interval: args.interval,
            start: start + nanos(args.warmup()),
            open: BTreeMap::new(),
            frontiers: vec![0; args.load_threads() as usize],
            finished_at: 0,
            log,
            logged,
        }
    }

    pub fn add(&mut self, slice: Slice) {
        self.open.entry(slice.index).or_default().add(slice.tally);
        self.frontiers[slice.thread] = slice.finished_at.map_or(slice.index + 1, |_| u64::MAX);
        self.finished_at = self.finished_at.max(slice.finished_at.unwrap_or(0));
        if let Some(&frontier) = self.frontiers.iter().min().filter(|&&at| at < u64::MAX) {
            self.close_below(frontier);
        }
    }

    /// Closes the last intervals. Fails only for the log.
    pub fn finish(&mut self) -> io::Result<()> {
        let ran = Duration::from_nanos(self.finished_at.saturating_sub(self.start));
        self.measured = self.measured.min(ran);
        self.close_below(self.open.keys().last().map_or(0, |last| last + 1));
        std::mem::replace(&mut self.logged, Ok(()))?;
        self.log.as_mut().map_or(Ok(()), Write::flush)
    }

    /// An interval in which nothing was answered gets its line too.
    fn close_below(&mut self, end: u64) {
        for index in self.intervals.len() as u64..end {
            let tally = self.open.remove(&index).unwrap_or_default();
            let start = Duration::from_nanos(nanos(self.interval) * index);
            let length = self.interval.min(self.measured.saturating_sub(start));
            if let (Some(log), Ok(())) = (&mut self.log, &self.logged) {
                self.logged = log_interval(log, &tally, start, length);
            }
            let micros = |quantile| tally.latencies.value_at_quantile(quantile) as f64 / 1e3;
            self.intervals.push(Interval {
                start: start.as_secs_f64(),
                seconds: length.as_secs_f64(),
                requests: tally.done,
                per_second: per_second(tally.done, length),
                errors: tally.error_count(),
                p50_us: micros(0.5),
                p99_us: micros(0.99),
                max_us: micros(1.0),
            });
            self.total.add(tally);
        }
    }
}

fn log_interval(
    log: &mut impl Write,
    tally: &Tally,
    start: Duration,
    length: Duration,
) -> io::Result<()> {
    let mut text = Vec::new();
    IntervalLogWriterBuilder::new()
        // Other tools expect the maximum in milliseconds.
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut text, &mut V2DeflateSerializer::new())?
        .write_histogram(&tally.latencies, start, length, None)
        .map_err(|error| io::Error::other(error.to_string()))?;
    // The writer borrows its file, so each interval has a new one, whose preamble is left out.
    let mut lines = text.split_inclusive(|&byte| byte == b'\n');
    log.write_all(lines.next_back().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_add_up_and_a_stall_leaves_empty_intervals() {
        let mut timeline = Timeline::new(&Args::of("--threads 2 --warmup 0"), 0, None);
        let end = Some(3_500_000_000);
        for (thread, index, done, finished_at) in [
            (0, 0, 1, None),
            (0, 3, 2, end),
            (1, 0, 4, None),
            (1, 1, 8, None),
            (1, 3, 16, end),
        ] {
            let tally = Tally {
                done,
                ..Tally::default()
            };
            timeline.add(Slice {
                thread,
                index,
                tally,
                finished_at,
            });
        }
        timeline.finish().unwrap();
        let seen = timeline
            .intervals
            .iter()
            .map(|it| (it.requests, it.seconds));
        assert_eq!(
            Vec::from_iter(seen),
            [(5, 1.0), (8, 1.0), (0, 1.0), (18, 0.5)]
        );
        assert_eq!(
            (timeline.total.done, timeline.measured.as_millis()),
            (31, 3500)
        );
    }
}
