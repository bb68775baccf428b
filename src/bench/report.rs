//! A run's result, for people and as JSON.

use std::collections::BTreeMap;
use std::io::{self, Write};

use hdrhistogram::Histogram;

use super::args::Args;
use super::connection::Nanos;
use super::error::describe;
use crate::wire::codes::Code;

const QUANTILES: [(&str, f64); 5] = [
    ("p50", 0.5),
    ("p90", 0.9),
    ("p99", 0.99),
    ("p99.9", 0.999),
    ("max", 1.0),
];
const LATENCY_MAX: Nanos = 3600 * 1_000_000_000;

pub struct Report {
    /// Successful replies within the measured time.
    pub requests: u64,
    /// By code, from the warm-up on.
    errors: BTreeMap<i32, u64>,
    latencies: Histogram<u64>,
}

impl Report {
    pub fn new() -> Self {
        Report {
            requests: 0,
            errors: BTreeMap::new(),
            latencies: Histogram::new_with_max(LATENCY_MAX, 3).expect("the bounds are valid"),
        }
    }

    #[inline]
    pub fn record_latency(&mut self, latency: Nanos) {
        self.latencies.saturating_record(latency);
    }

    pub fn count_error(&mut self, code: Code) {
        *self.errors.entry(code.0).or_default() += 1;
    }

    pub fn errors(&self) -> u64 {
        self.errors.values().sum()
    }

    pub fn latency_us(&self, quantile: f64) -> f64 {
        self.latencies.value_at_quantile(quantile) as f64 / 1000.0
    }

    pub fn print(&self, args: &Args) -> io::Result<()> {
        let out = &mut io::stdout().lock();
        if args.json {
            self.write_json(args, out)
        } else {
            self.write_text(args, out)
        }
    }

    fn per_second(&self, args: &Args) -> f64 {
        self.requests as f64 / args.duration.as_secs_f64()
    }

    fn write_text(&self, args: &Args, out: &mut impl Write) -> io::Result<()> {
        let Args {
            server,
            connections,
            depth,
            value_size,
            duration,
            ..
        } = args;
        let workload = args.workload.name();
        writeln!(
            out,
            "{workload} on {server} for {duration:?}: \
             {connections} connections x {depth} in flight, {value_size}-byte values"
        )?;
        writeln!(out, "throughput {:>12.0} requests/s", self.per_second(args))?;
        writeln!(out, "errors     {:>12}", self.errors())?;
        for (&code, count) in &self.errors {
            writeln!(out, "           {count:>12} {}", describe(Code(code)))?;
        }
        for (name, quantile) in QUANTILES {
            writeln!(out, "{name:<10} {:>12.1} µs", self.latency_us(quantile))?;
        }
        Ok(())
    }

    /// Holds only numbers and fixed names, so nothing needs escaping.
    fn write_json(&self, args: &Args, out: &mut impl Write) -> io::Result<()> {
        let codes = self
            .errors
            .iter()
            .map(|(code, count)| format!(r#""{code}":{count}"#));
        let latencies = QUANTILES
            .map(|(name, quantile)| format!(r#""{name}":{:.1}"#, self.latency_us(quantile)));
        let fields = [
            ("workload", format!(r#""{}""#, args.workload.name())),
            ("connections", args.connections.to_string()),
            ("depth", args.depth.to_string()),
            ("value_size", args.value_size.to_string()),
            ("nodes", args.nodes.to_string()),
            ("seconds", args.duration.as_secs_f64().to_string()),
            ("requests", self.requests.to_string()),
            ("per_second", format!("{:.1}", self.per_second(args))),
            ("errors", self.errors().to_string()),
            (
                "error_codes",
                format!("{{{}}}", Vec::from_iter(codes).join(",")),
            ),
            ("latency_us", format!("{{{}}}", latencies.join(","))),
        ];
        let fields = fields.map(|(name, value)| format!(r#""{name}":{value}"#));
        writeln!(out, "{{{}}}", fields.join(","))
    }
}
