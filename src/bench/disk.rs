//! `ringkeeper bench disk`: durable writes through the log writer, and through the page cache.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use clap::value_parser;
use hdrhistogram::Histogram;
use serde::Serialize;

use super::args::positive_duration;
use super::connection::nanos;
use super::percentiles::Percentiles;
use super::recorder::new_histogram;
use super::report::per_second;
use super::{INTERRUPTED, progress, stop_on_signal};
use crate::limits::{BATCH_BYTES_MAX, LOG_WRITES_MAX};
use crate::runtime::Driver;
use crate::runtime::ServeError;
use crate::runtime::probe::{FILE_BYTES, Probe};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "disk")]
pub struct Args {
    /// A directory on the device. Its files are left alone
    dir: PathBuf,

    /// The sizes of a write in KiB, rounded up to whole blocks
    #[arg(long, value_name = "KIB", value_delimiter = ',', default_value = "4,16,64,256,1024",
          value_parser = value_parser!(u64).range(1..=BATCH_BYTES_MAX as u64 >> 10))]
    sizes: Vec<u64>,

    /// The numbers of writes in flight, up to as many as the log keeps
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1,2,4",
          value_parser = value_parser!(u64).range(1..=LOG_WRITES_MAX as u64))]
    depths: Vec<u64>,

    /// How long to measure each line: seconds, or a number with ms, s or m
    #[arg(long, value_name = "TIME", default_value = "1", value_parser = positive_duration)]
    duration: Duration,

    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot make a directory in it ({0}); name one that exists and that you may write to")]
    Directory(io::Error),
    #[error(transparent)]
    Log(#[from] ServeError),
    #[error("a buffered write failed ({0}); check the device and its free space")]
    Buffered(io::Error),
    #[error("cannot remove {0:?} ({1}); delete it yourself")]
    LeftBehind(PathBuf, io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The fields here and in its lines are the JSON's keys.
#[derive(Serialize)]
struct Report {
    direct: bool,
    lines: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    method: &'static str,
    bytes: u64,
    depth: u64,
    writes: u64,
    per_second: f64,
    latency_us: Option<Percentiles>,
}

pub fn run(args: &Args) -> ExitCode {
    try_run(args).unwrap_or_else(|error| {
        eprintln!("error: {}: {error}", args.dir.display());
        ExitCode::FAILURE
    })
}

fn try_run(args: &Args) -> Result<ExitCode, Error> {
    let stop = stop_on_signal()?;
    let scratch = args
        .dir
        .join(format!("ringkeeper-bench-{:08x}", rand::random::<u32>()));
    fs::create_dir(&scratch).map_err(Error::Directory)?;
    let outcome = measure(args, &scratch, &stop);
    fs::remove_dir_all(&scratch).map_err(|error| Error::LeftBehind(scratch, error))?;
    let report = outcome?;
    if stop.load(Ordering::Relaxed) {
        return Ok(INTERRUPTED.into());
    }
    let out = &mut io::stdout().lock();
    if args.json {
        writeln!(
            out,
            "{}",
            serde_json::to_string(&report).map_err(io::Error::from)?
        )?;
    } else {
        write_table(&report, out)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn measure(args: &Args, scratch: &Path, stop: &AtomicBool) -> Result<Report, Error> {
    let bar = progress::bar(
        "measuring",
        (2 * args.sizes.len() * args.depths.len()) as u64,
    );
    let mut probe = Probe::prepare(
        scratch,
        Driver::choose(None).is_ok_and(|it| it.has_io_uring()),
    )?;
    let plain = scratch.join("buffered");
    // Written ahead like the log's segments, so that neither method pays for allocation.
    fs::write(&plain, vec![0; FILE_BYTES as usize]).map_err(Error::Buffered)?;
    let plain = File::options()
        .write(true)
        .open(plain)
        .map_err(Error::Buffered)?;
    plain.sync_all().map_err(Error::Buffered)?;

    let mut lines = Vec::new();
    for kib in &args.sizes {
        let bytes = (kib << 10).next_multiple_of(probe.block());
        for &depth in &args.depths {
            for method in ["log", "buffered"] {
                let started = Instant::now();
                let go_on = || started.elapsed() < args.duration && !stop.load(Ordering::Relaxed);
                let mut latencies = new_histogram();
                let busy = if method == "log" {
                    probe.write(bytes, depth, &go_on, &mut |took| {
                        latencies.saturating_record(nanos(took))
                    })?
                } else {
                    latencies =
                        write_buffered(&plain, bytes, depth, &go_on).map_err(Error::Buffered)?;
                    started.elapsed()
                };
                lines.push(Line {
                    method,
                    bytes,
                    depth,
                    writes: latencies.len(),
                    per_second: per_second(latencies.len(), busy),
                    latency_us: Percentiles::micros_of(&latencies),
                });
                bar.inc(1);
            }
        }
    }
    Ok(Report {
        direct: probe.is_direct(),
        lines,
    })
}

/// Each of `depth` threads writes the next part of the file and calls fdatasync, at least once.
fn write_buffered(
    file: &File,
    bytes: u64,
    depth: u64,
    go_on: &(impl Fn() -> bool + Sync),
) -> io::Result<Histogram<u64>> {
    let (mut data, writes) = (vec![0; bytes as usize], AtomicU64::new(0));
    rand::fill(&mut data[..]);
    let write = || {
        let mut latencies = new_histogram();
        while latencies.is_empty() || go_on() {
            let place = writes.fetch_add(1, Ordering::Relaxed) % (FILE_BYTES / bytes);
            let started = Instant::now();
            file.write_all_at(&data, place * bytes)?;
            file.sync_data()?;
            latencies.saturating_record(nanos(started.elapsed()));
        }
        io::Result::Ok(latencies)
    };
    thread::scope(|scope| {
        let threads =
            Vec::from_iter((0..depth).map(|_| thread::Builder::new().spawn_scoped(scope, write)));
        let mut all = new_histogram();
        for thread in threads {
            all += thread?
                .join()
                .unwrap_or_else(|bug| std::panic::resume_unwind(bug))?;
        }
        Ok(all)
    })
}

fn write_table(report: &Report, out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        "  KiB depth method    writes/s    MiB/s{}",
        Percentiles::heading()
    )?;
    for Line {
        method,
        bytes,
        depth,
        per_second,
        latency_us,
        ..
    } in &report.lines
    {
        let (kib, mib) = (bytes >> 10, per_second * *bytes as f64 / f64::from(1 << 20));
        let row = latency_us.as_ref().map_or(String::new(), Percentiles::row);
        writeln!(
            out,
            "{kib:>5} {depth:>5} {method:<8} {per_second:>9.0} {mib:>8.1}{row}"
        )?;
    }
    let log = if report.direct {
        "io_uring with O_DIRECT and O_DSYNC"
    } else {
        "O_DSYNC alone, since this file system has no O_DIRECT"
    };
    writeln!(
        out,
        "\nTimes are in µs. log: {log}. buffered: write, then fdatasync."
    )
}
