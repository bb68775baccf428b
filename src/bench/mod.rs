//! The load generator: a closed-loop client for any server that speaks ZooKeeper's protocol.
//!
//! It often shares its cores with the server that it measures, so a request must cost almost
//! nothing: one thread, no allocation, and one clock read and one send for each socket read.
//! It touches only nodes under a root that it has created itself.

mod args;
mod connection;
mod error;
mod load;
mod nodes;
mod pool;
mod report;
mod request;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};

pub use args::Args;
use args::Workload;
use error::Error;
use load::Load;
use nodes::Nodes;
use pool::Pool;
use report::Report;

/// What a shell reports for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// Succeeds only if every request did, and nothing is left on the server.
pub fn run(args: Args) -> ExitCode {
    try_run(&args).unwrap_or_else(|error| {
        eprintln!("error: {}: {error}", args.server);
        ExitCode::FAILURE
    })
}

fn try_run(args: &Args) -> Result<ExitCode, Error> {
    args.check_memory()?;
    let stop = stop_on_signal()?;
    let mut pool = Pool::connect(args, args.connections, &stop)?;
    if stop.load(Ordering::Relaxed) {
        pool.close();
        return Ok(INTERRUPTED.into());
    }
    let mut nodes = Nodes::create_root(&mut pool)?;

    let outcome = measure(args, &mut pool, &mut nodes, &stop);
    let status = match &outcome {
        Err(error) => {
            eprintln!("error: {}: {error}", args.server);
            ExitCode::FAILURE
        }
        Ok(_) if stop.load(Ordering::Relaxed) => {
            eprintln!(
                "interrupted: removing {}; interrupt again to leave it",
                nodes.root()
            );
            INTERRUPTED.into()
        }
        // A report that cannot be written must not prevent the clean-up.
        Ok(report) => match report.print(args) {
            Ok(()) if report.errors() == 0 => ExitCode::SUCCESS,
            Ok(()) => ExitCode::FAILURE,
            Err(error) => {
                eprintln!("error: cannot write the report: {error}");
                ExitCode::FAILURE
            }
        },
    };

    clean_up(args, outcome.is_ok().then_some(pool), &mut nodes).map_err(|cause| {
        Error::LeftBehind {
            root: nodes.root().to_owned(),
            cause: Box::new(cause),
        }
    })?;
    Ok(status)
}

fn measure(
    args: &Args,
    pool: &mut Pool,
    nodes: &mut Nodes,
    stop: &AtomicBool,
) -> Result<Report, Error> {
    let mut value = vec![0; args.value_size as usize];
    rand::fill(&mut value[..]);
    if args.workload != Workload::Create {
        nodes.populate(pool, args, &value, stop)?;
    }
    let mut load = Load::new(args, nodes, &value, stop, pool.now());
    pool.run(&mut load, args.depth)?;
    Ok(load.into_report())
}

/// Uses the run's own connections if they are sound, and otherwise a new one.
fn clean_up(args: &Args, sound: Option<Pool>, nodes: &mut Nodes) -> Result<(), Error> {
    if let Some(mut pool) = sound
        && nodes.remove(&mut pool).is_ok()
    {
        pool.close();
        return Ok(());
    }
    let mut pool = Pool::connect(args, 1, &AtomicBool::new(false))?;
    // A create from a broken connection can still land behind the first pass.
    let removed = match nodes.remove(&mut pool) {
        Err(Error::ForeignNodes) => nodes.remove(&mut pool),
        other => other,
    };
    if matches!(removed, Ok(()) | Err(Error::ForeignNodes)) {
        pool.close();
    }
    removed
}

/// The first signal sets the flag, and a second ends the process.
fn stop_on_signal() -> Result<Arc<AtomicBool>, Error> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, INTERRUPTED.into(), stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    Ok(stop)
}
