//! The load generator: a client for any server that speaks ZooKeeper's protocol.
//!
//! It often shares its cores with the server that it measures, so a request must cost almost
//! nothing: no lock, no allocation, and one clock read and one send for each socket read.
//! It touches only nodes under a root that it has created itself, in this run or an earlier one.

mod app;
mod args;
mod churn;
mod connection;
mod disk;
mod error;
mod fan_out;
mod load;
mod mntr;
mod nodes;
mod paths;
mod percentiles;
mod plot;
mod pool;
mod progress;
mod reconnect;
mod recorder;
mod report;
mod request;
#[cfg(feature = "unstable-internals")]
pub mod request_path;
mod run;
mod schedule;
mod servers;
mod share;
mod timeline;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};

pub use args::Args;
use args::Command;
use error::Error;
use mntr::LogActivity;
use report::Report;
use run::Run;
use servers::Servers;
use timeline::Timeline;

/// What a shell reports for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// Succeeds only if every request did, and nothing is left behind.
pub fn run(args: Args) -> ExitCode {
    match &args.command {
        Some(Command::Disk(args)) => disk::run(args),
        None => try_run(&args).unwrap_or_else(|error| fail(&args, &error)),
    }
}

fn try_run(args: &Args) -> Result<ExitCode, Error> {
    args.check()?;
    let log = args.hdr_log.as_ref().map(File::create).transpose();
    let log = log.map_err(|source| log_error(args, source))?;
    let plot = args.plot.as_ref().map(File::create).transpose();
    let plot = plot.map_err(|source| plot_error(args, source))?;
    let servers = Arc::new(Servers::resolve(args)?);
    let stop = stop_on_signal()?;
    let mut run = Run::connect(args, &servers, &stop)?;

    let outcome = run.measure(log);
    let is_sound = outcome.is_ok();
    // No failure here may prevent the clean-up.
    let mut status = outcome
        .and_then(|(timeline, logs)| publish(args, &run.root, timeline, logs, plot))
        .unwrap_or_else(|error| fail(args, &error));
    if is_sound && stop.load(Ordering::Relaxed) {
        // The hint is for a person.
        if !args.keeps_nodes() && io::stderr().is_terminal() {
            eprintln!(
                "interrupted: removing {}; interrupt again to leave it",
                run.root
            );
        }
        status = INTERRUPTED.into();
    }
    run.finish(is_sound)?;
    Ok(status)
}

fn publish(
    args: &Args,
    root: &str,
    mut timeline: Timeline,
    logs: Vec<Option<LogActivity>>,
    plot: Option<File>,
) -> Result<ExitCode, Error> {
    let logged = timeline.finish();
    let plotted = plot.map_or(Ok(()), |file| plot::write(args, &timeline.intervals, file));
    let report = Report::new(args, root, timeline, logs);
    if let Err(error) = report.print(args) {
        eprintln!("error: cannot write the report: {error}");
        return Ok(ExitCode::FAILURE);
    }
    logged.map_err(|source| log_error(args, source))?;
    plotted.map_err(|source| plot_error(args, source))?;
    Ok(u8::from(report.errors > 0).into())
}

fn log_error(args: &Args, source: io::Error) -> Error {
    let path = args.hdr_log.clone().unwrap_or_default();
    Error::Output {
        flag: "--hdr-log",
        path,
        source,
    }
}

fn plot_error(args: &Args, source: io::Error) -> Error {
    let path = args.plot.clone().unwrap_or_default();
    Error::Output {
        flag: "--plot",
        path,
        source,
    }
}

fn fail(args: &Args, error: &Error) -> ExitCode {
    eprintln!("error: {}: {error}", args.server.join(","));
    ExitCode::FAILURE
}

/// The first signal sets the flag, and a second ends the process.
fn stop_on_signal() -> io::Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, INTERRUPTED.into(), stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    Ok(stop)
}
