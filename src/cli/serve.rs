//! `ringkeeper serve`

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sd_notify::NotifyState;

use super::disk::Disk;
use super::tool::EXIT_OTHER;
use super::{EXIT_CONFIG, default_config, fail, flags, init, logging};
use crate::config;

#[derive(clap::Args)]
#[command(after_help = "Environment:
  JVMFLAGS, SERVER_JVMFLAGS  -D flags, as for ZooKeeper
  JAVA_TOOL_OPTIONS, JDK_JAVA_OPTIONS, _JAVA_OPTIONS
                             The same, as for a JVM
  RINGKEEPER_LOG             off, error, warn, info (the default), debug or trace
  RINGKEEPER_LOG_FORMAT      text (the default) or json
  NOTIFY_SOCKET              Where systemd waits to hear that the server is ready")]
pub struct Args {
    /// A JVM property of ZooKeeper's, such as -Dzookeeper.snapCount=10000
    #[arg(short = 'D', value_name = "key=value")]
    defines: Vec<String>,
    /// Options such as -Xmx1g, which scripts written for ZooKeeper pass along.
    #[arg(short = 'X', hide = true)]
    jvm_options: Vec<String>,
    /// Create this file once the data is recovered and the ports are open
    #[arg(long, value_name = "FILE")]
    ready_file: Option<PathBuf>,
    /// The configuration file
    #[arg(value_name = "zoo.cfg", default_value = default_config())]
    config: PathBuf,
}

pub fn run(args: Args) -> ExitCode {
    let log = match logging::start() {
        Ok(log) => log,
        Err(error) => {
            return fail(
                format!("cannot start a thread: {error}; raise `ulimit -u`"),
                EXIT_OTHER,
            );
        }
    };
    let mut flags = flags(args.defines);
    let options = args.jvm_options.iter().map(|it| format!("-X{it}"));
    flags.arguments.splice(..0, options);
    let (config, warnings) = match config::load(&args.config, &flags, &Disk) {
        Ok(loaded) => loaded,
        Err(error) => return log.fail(init::with_hint(error, &args.config), EXIT_CONFIG),
    };
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    tracing::debug!("{config:?}");
    match crate::runtime::serve(&config, || tell_ready(args.ready_file.as_deref())) {
        Ok(()) => log.close(),
        Err(error) => log.fail(&error, error.exit_code()),
    }
}

/// The server is of use even if whoever started it cannot be told.
fn tell_ready(file: Option<&Path>) {
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        tracing::warn!("cannot tell NOTIFY_SOCKET that the server is ready: {error}");
    }
    if let Some(file) = file
        && let Err(error) = File::options().append(true).create(true).open(file)
    {
        tracing::warn!("cannot create {file:?} to say that the server is ready: {error}");
    }
}
