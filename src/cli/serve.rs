//! `ringkeeper serve`

use std::path::PathBuf;
use std::process::ExitCode;

use super::disk::Disk;
use super::{DEFAULT_CONFIG, EXIT_CONFIG, fail, flags, logging};
use crate::config;

#[derive(clap::Args)]
#[command(after_help = "Environment:
  JVMFLAGS, SERVER_JVMFLAGS  -D flags, as for ZooKeeper
  RINGKEEPER_LOG             off, error, warn, info (the default), debug or trace")]
pub struct Args {
    /// A JVM property of ZooKeeper's, such as -Dzookeeper.snapCount=10000
    #[arg(short = 'D', value_name = "key=value")]
    defines: Vec<String>,
    /// Options such as -Xmx1g, which scripts written for ZooKeeper pass along.
    #[arg(short = 'X', hide = true)]
    _jvm_options: Vec<String>,
    /// The configuration file
    #[arg(value_name = "zoo.cfg", default_value = DEFAULT_CONFIG)]
    config: PathBuf,
}

pub fn run(args: Args) -> ExitCode {
    let flags = flags(args.defines);
    let (config, warnings) = match config::load(&args.config, &flags, &Disk) {
        Ok(loaded) => loaded,
        Err(error) => return fail(error, EXIT_CONFIG),
    };
    let log = logging::start();
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    tracing::debug!("{config:?}");
    let outcome = crate::runtime::serve(&config, || ());
    // Flushed first, so that the reason for stopping is the last line.
    drop(log);
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => fail(&error, error.exit_code()),
    }
}
