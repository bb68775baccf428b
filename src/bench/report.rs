//! A run's result, for people and as JSON. The fields are the JSON's keys.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;

use super::args::{Args, Workload};
use super::error::describe;
use super::mntr::LogActivity;
use super::percentiles::Percentiles;
use super::recorder::new_histogram;
use super::timeline::{Interval, Timeline};
use crate::wire::codes::Code;

#[derive(Serialize)]
pub struct Report {
    servers: Vec<String>,
    workload: &'static str,
    connections: u32,
    depth: u32,
    threads: u32,
    rate: Option<u32>,
    value_size: u32,
    nodes: u32,
    root: String,
    seconds: f64,
    requests: u64,
    per_second: f64,
    unsent: u64,
    pub errors: u64,
    error_codes: BTreeMap<i32, u64>,
    gap_ms: Option<f64>,
    latency_us: Option<Percentiles>,
    last_event_us: Option<Percentiles>,
    intervals: Vec<Interval>,
    /// In the order of `servers`.
    logs: Vec<Option<LogActivity>>,
}

impl Report {
    pub fn new(
        args: &Args,
        root: &str,
        timeline: Timeline,
        logs: Vec<Option<LogActivity>>,
    ) -> Report {
        let Timeline {
            total,
            measured,
            intervals,
            ..
        } = timeline;
        let mut fan_outs = new_histogram();
        total
            .fan_outs
            .iter()
            .for_each(|&time| fan_outs.saturating_record(time));
        Report {
            servers: args.server.clone(),
            workload: args.workload.name(),
            connections: args.connections,
            depth: args.depth,
            threads: args.load_threads(),
            rate: args.rate,
            value_size: args.value_size,
            nodes: args.nodes(),
            root: root.to_owned(),
            seconds: measured.as_secs_f64(),
            requests: total.done,
            per_second: per_second(total.done, measured),
            unsent: total.unsent,
            errors: total.error_count(),
            gap_ms: total.gap.map(|gap| gap as f64 / 1e6),
            error_codes: total.errors,
            latency_us: Percentiles::micros_of(&total.latencies),
            last_event_us: Percentiles::micros_of(&fan_outs),
            intervals,
            logs,
        }
    }

    pub fn print(&self, args: &Args) -> io::Result<()> {
        let out = &mut io::stdout().lock();
        if args.json {
            return writeln!(out, "{}", serde_json::to_string(self)?);
        }
        let unit = format!("{}/s", args.workload.unit());
        self.write_heading(args.workload, out)?;
        self.write_intervals(&unit, out)?;
        self.write_totals(&unit, out)?;
        self.write_logs(out)?;
        if args.keeps_nodes() {
            writeln!(out, "\nthe run's nodes are kept under {}", self.root)?;
        }
        Ok(())
    }

    fn write_heading(&self, kind: Workload, out: &mut impl Write) -> io::Result<()> {
        let Report {
            workload,
            seconds,
            connections,
            depth,
            value_size,
            ..
        } = self;
        let servers = self.servers.join(",");
        write!(
            out,
            "{workload} on {servers} for {seconds:.1} s: {connections} connections"
        )?;
        if !matches!(kind, Workload::Watch | Workload::Churn) {
            write!(out, " x {depth} in flight, {value_size}-byte values")?;
        }
        match self.rate {
            Some(rate) => writeln!(out, ", at a fixed {rate}/s"),
            None => writeln!(out),
        }
    }

    fn write_intervals(&self, unit: &str, out: &mut impl Write) -> io::Result<()> {
        writeln!(
            out,
            "\n until, s {unit:>12}    errors   p50, µs   p99, µs   max, µs"
        )?;
        for interval in &self.intervals {
            let Interval {
                per_second,
                errors,
                p50_us,
                p99_us,
                max_us,
                ..
            } = interval;
            let until = interval.start + interval.seconds;
            writeln!(
                out,
                "{until:>9.2} {per_second:>12.0} {errors:>9} {p50_us:>9.0} {p99_us:>9.0} {max_us:>9.0}"
            )?;
        }
        Ok(())
    }

    fn write_totals(&self, unit: &str, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "\nthroughput {:>11.0} {unit}", self.per_second)?;
        writeln!(out, "errors     {:>11}", self.errors)?;
        for (&code, count) in &self.error_codes {
            writeln!(out, "           {count:>11} {}", describe(Code(code)))?;
        }
        if let Some(ms) = self.gap_ms {
            writeln!(
                out,
                "gap, ms    {ms:>11.1} at most, from a lost connection's last reply to its next"
            )?;
        }
        if self.unsent > 0 {
            let why = "--rate was not reached, so the true latencies are higher still";
            writeln!(out, "unsent     {:>11} {why}", self.unsent)?;
        }
        writeln!(out, "\n{:<16}{}", "", Percentiles::heading())?;
        write_row(out, "latency, µs", &self.latency_us)?;
        write_row(out, "last event, µs", &self.last_event_us)
    }

    fn write_logs(&self, out: &mut impl Write) -> io::Result<()> {
        for (server, log) in self.servers.iter().zip(&self.logs) {
            let Some(log) = log else {
                writeln!(
                    out,
                    "\n{server}: no fsync figures; add mntr to its 4lw.commands.whitelist"
                )?;
                continue;
            };
            write!(out, "\n{server}: {} fsyncs", log.fsyncs)?;
            if let Some(mean) = log.batch_mean {
                write!(out, " of {mean:.1} txns on average")?;
            }
            match log.snapshots {
                Some(count) => writeln!(out, ", {count} snapshots")?,
                None => writeln!(out)?,
            }
            write_row(out, "fsync, µs", &log.fsync_us)?;
            write_row(out, "batch, txns", &log.batch_txns)?;
        }
        Ok(())
    }
}

pub fn per_second(count: u64, time: Duration) -> f64 {
    if time.is_zero() {
        0.0
    } else {
        count as f64 / time.as_secs_f64()
    }
}

fn write_row(out: &mut impl Write, label: &str, values: &Option<Percentiles>) -> io::Result<()> {
    values
        .iter()
        .try_for_each(|values| writeln!(out, "{label:<16}{}", values.row()))
}
