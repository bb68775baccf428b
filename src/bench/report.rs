//! A run's result, for people and as JSON.

use std::io::{self, Write};
use std::time::Duration;

use hdrhistogram::Histogram;
use serde_json::{Value, json};

use super::args::{Args, Workload};
use super::connection::Nanos;
use super::error::describe;
use super::mntr::LogActivity;
use super::percentiles::Percentiles;
use super::recorder::new_histogram;
use super::timeline::Timeline;
use crate::wire::codes::Code;

pub struct Report {
    pub timeline: Timeline,
    /// In the order of `--server`.
    pub logs: Vec<Option<LogActivity>>,
}

impl Report {
    pub fn print(&self, args: &Args, root: &str) -> io::Result<()> {
        let out = &mut io::stdout().lock();
        if args.json {
            return writeln!(out, "{}", self.json(args, root));
        }
        self.write_heading(args, out)?;
        self.write_intervals(args, out)?;
        self.write_totals(args, out)?;
        self.write_logs(args, out)?;
        if args.keep {
            writeln!(out, "\nthe run's nodes are kept under {root}")?;
        }
        Ok(())
    }

    fn write_heading(&self, args: &Args, out: &mut impl Write) -> io::Result<()> {
        let Args {
            connections,
            depth,
            value_size,
            ..
        } = args;
        let (workload, servers) = (args.workload.name(), args.server.join(","));
        let seconds = self.timeline.measured.as_secs_f64();
        write!(
            out,
            "{workload} on {servers} for {seconds:.1} s: {connections} connections"
        )?;
        if !matches!(args.workload, Workload::Watch | Workload::Churn) {
            write!(out, " x {depth} in flight, {value_size}-byte values")?;
        }
        match args.rate {
            Some(rate) => writeln!(out, ", at a fixed {rate}/s"),
            None => writeln!(out),
        }
    }

    fn write_intervals(&self, args: &Args, out: &mut impl Write) -> io::Result<()> {
        let unit = format!("{}/s", args.workload.unit());
        writeln!(
            out,
            "\n until, s {unit:>12}    errors   p50, µs   p99, µs   max, µs"
        )?;
        for interval in &self.timeline.intervals {
            writeln!(
                out,
                "{:>9.2} {:>12.0} {:>9} {:>9.0} {:>9.0} {:>9.0}",
                (interval.start + interval.length).as_secs_f64(),
                per_second(interval.done, interval.length),
                interval.errors,
                micros(interval.p50),
                micros(interval.p99),
                micros(interval.max),
            )?;
        }
        Ok(())
    }

    fn write_totals(&self, args: &Args, out: &mut impl Write) -> io::Result<()> {
        let Timeline {
            total, measured, ..
        } = &self.timeline;
        let (rate, unit) = (per_second(total.done, *measured), args.workload.unit());
        writeln!(out, "\nthroughput {rate:>11.0} {unit}/s")?;
        writeln!(out, "errors     {:>11}", total.error_count())?;
        for (&code, count) in &total.errors {
            writeln!(out, "           {count:>11} {}", describe(Code(code)))?;
        }
        if total.unsent > 0 {
            let why = "--rate was not reached, so the true latencies are higher still";
            writeln!(out, "unsent     {:>11} {why}", total.unsent)?;
        }
        writeln!(out, "\n{:<16}{}", "", Percentiles::heading())?;
        write_row(out, "latency, µs", Percentiles::micros_of(&total.latencies))?;
        write_row(
            out,
            "last event, µs",
            Percentiles::micros_of(&self.fan_outs()),
        )
    }

    fn write_logs(&self, args: &Args, out: &mut impl Write) -> io::Result<()> {
        for (server, log) in args.server.iter().zip(&self.logs) {
            let Some(log) = log else {
                writeln!(
                    out,
                    "\n{server}: no fsync figures; add mntr to its 4lw.commands.whitelist"
                )?;
                continue;
            };
            write!(out, "\n{server}: {} fsyncs", log.syncs)?;
            if let Some(mean) = log.batch_mean {
                write!(out, " of {mean:.1} txns on average")?;
            }
            match log.snapshots {
                Some(count) => writeln!(out, ", {count} snapshots")?,
                None => writeln!(out)?,
            }
            write_row(
                out,
                "fsync, µs",
                log.sync_micros.as_ref().and_then(Percentiles::of),
            )?;
            write_row(
                out,
                "batch, txns",
                log.batch_txns.as_ref().and_then(Percentiles::of),
            )?;
        }
        Ok(())
    }

    fn json(&self, args: &Args, root: &str) -> Value {
        let Timeline {
            total,
            measured,
            intervals,
            ..
        } = &self.timeline;
        let intervals = intervals.iter().map(|interval| {
            json!({
                "start": interval.start.as_secs_f64(),
                "seconds": interval.length.as_secs_f64(),
                "requests": interval.done,
                "per_second": per_second(interval.done, interval.length),
                "errors": interval.errors,
                "p50_us": micros(interval.p50),
                "p99_us": micros(interval.p99),
                "max_us": micros(interval.max),
            })
        });
        let plain = |values: &Option<_>| Some(Percentiles::of(values.as_ref()?)?.json());
        let logs = self.logs.iter().map(|log| {
            log.as_ref().map(|log| {
                json!({
                    "fsyncs": log.syncs,
                    "fsync_us": plain(&log.sync_micros),
                    "batch_mean": log.batch_mean,
                    "batch_txns": plain(&log.batch_txns),
                    "snapshots": log.snapshots,
                })
            })
        });
        json!({
            "servers": args.server,
            "workload": args.workload.name(),
            "connections": args.connections,
            "depth": args.depth,
            "threads": args.load_threads(),
            "rate": args.rate,
            "value_size": args.value_size,
            "nodes": args.nodes,
            "root": root,
            "seconds": measured.as_secs_f64(),
            "requests": total.done,
            "per_second": per_second(total.done, *measured),
            "unsent": total.unsent,
            "errors": total.error_count(),
            "error_codes": total.errors,
            "latency_us": Percentiles::micros_of(&total.latencies).map(|it| it.json()),
            "last_event_us": Percentiles::micros_of(&self.fan_outs()).map(|it| it.json()),
            "intervals": Value::from_iter(intervals),
            "logs": Value::from_iter(logs),
        })
    }

    fn fan_outs(&self) -> Histogram<u64> {
        let mut histogram = new_histogram();
        for &time in &self.timeline.total.fan_outs {
            histogram.saturating_record(time);
        }
        histogram
    }
}

pub fn per_second(count: u64, time: Duration) -> f64 {
    if time.is_zero() {
        0.0
    } else {
        count as f64 / time.as_secs_f64()
    }
}

fn micros(time: Nanos) -> f64 {
    time as f64 / 1e3
}

fn write_row(out: &mut impl Write, label: &str, values: Option<Percentiles>) -> io::Result<()> {
    values.map_or(Ok(()), |values| {
        writeln!(out, "{label:<16}{}", values.row())
    })
}
