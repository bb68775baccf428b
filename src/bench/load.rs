//! The measured job: chooses each request, and decides which replies count.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::args::{Args, Workload};
use super::connection::{Nanos, nanos};
use super::nodes::Nodes;
use super::pool::Job;
use super::report::Report;
use super::request::Request;
use crate::wire::codes::Code;

pub struct Load<'a> {
    args: &'a Args,
    nodes: &'a mut Nodes,
    value: &'a [u8],
    stop: &'a AtomicBool,
    /// From the end of the warm-up to the end of the run.
    window: Range<Nanos>,
    random: SmallRng,
    report: Report,
}

impl<'a> Load<'a> {
    pub fn new(
        args: &'a Args,
        nodes: &'a mut Nodes,
        value: &'a [u8],
        stop: &'a AtomicBool,
        now: Nanos,
    ) -> Self {
        let start = now + nanos(args.warmup);
        Load {
            args,
            nodes,
            value,
            stop,
            window: start..start + nanos(args.duration),
            // Every server is given the same sequence.
            random: SmallRng::seed_from_u64(0),
            report: Report::new(),
        }
    }

    pub fn into_report(self) -> Report {
        self.report
    }
}

impl Job for Load<'_> {
    #[inline]
    fn next(&mut self, now: Nanos) -> Option<Request<'_>> {
        if now >= self.window.end || self.stop.load(Ordering::Relaxed) {
            return None;
        }
        let value = self.value;
        let writes = match self.args.workload {
            Workload::Create => {
                return Some(Request::Create {
                    path: self.nodes.new_path(),
                    value,
                });
            }
            Workload::Set => true,
            Workload::Get => false,
            Workload::Mix => self.random.random_range(0..10u32) == 0,
        };
        let path = self
            .nodes
            .path(self.random.random_range(0..self.args.nodes).into());
        Some(if writes {
            Request::Set { path, value }
        } else {
            Request::Get { path }
        })
    }

    #[inline]
    fn reply(&mut self, code: Code, sent_at: Nanos, now: Nanos) {
        if code != Code::OK {
            self.report.count_error(code);
        } else if now >= self.window.start {
            // Late replies add no throughput, but without their latency a last stall would hide.
            self.report.record_latency(now - sent_at);
            self.report.requests += u64::from(now < self.window.end);
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    const SECOND: Nanos = 1_000_000_000;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        args: Args,
    }

    fn with_mix(test: impl FnOnce(Load<'_>)) {
        let words = "bench --server unused --workload mix --warmup 1 --duration 2";
        let args = Command::parse_from(words.split(' ')).args;
        let mut nodes = Nodes::under("/r".to_owned());
        test(Load::new(
            &args,
            &mut nodes,
            b"",
            &AtomicBool::new(false),
            0,
        ));
    }

    #[test]
    fn a_tenth_of_the_mix_writes() {
        with_mix(|mut load| {
            let writes = (0..10_000).filter(|_| matches!(load.next(0), Some(Request::Set { .. })));
            assert!((900..1100).contains(&writes.count()));
        });
    }

    #[test]
    fn only_successes_inside_the_window_are_throughput() {
        with_mix(|mut load| {
            load.reply(Code::OK, 0, SECOND - 1);
            load.reply(Code::NO_NODE, 0, SECOND - 1);
            load.reply(Code::OK, SECOND, SECOND + 5);
            load.reply(Code::NO_NODE, SECOND, SECOND + 5);
            load.reply(Code::OK, 2 * SECOND, 9 * SECOND);
            assert!(load.next(3 * SECOND).is_none());

            let report = load.into_report();
            assert_eq!((report.requests, report.errors()), (1, 2));
            assert!(report.latency_us(1.0) >= 7e6);
        });
    }
}
