//! The command line: arguments, environment and files in; messages and an exit code out.

mod backup;
mod check;
mod disk;
mod export;
mod inspect;
mod logging;
mod purge;
mod restore;
mod serve;
mod status;
mod tool;

use std::env;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::Flags;

const DEFAULT_CONFIG: &str = "conf/zoo.cfg";
/// ZooKeeper's code for a bad configuration, and clap's for bad arguments.
const EXIT_CONFIG: u8 = 2;

/// A drop-in ZooKeeper server.
#[derive(Parser)]
#[command(name = "ringkeeper", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server in the foreground
    Serve(serve::Args),
    /// Print a running server's mode; exit 0 only if it is serving
    Status(status::Args),
    /// Verify the configuration, the machine and the data files, changing nothing
    Check(check::Args),
    /// Print a log or a snapshot, ringkeeper's or ZooKeeper's
    Inspect(inspect::Args),
    /// Make a verified copy of a store, while its server runs
    Backup(backup::Args),
    /// Build a new store from any moment in a backup or in a store's history
    Restore(restore::Args),
    /// Remove old snapshots and log segments
    Purge(purge::Args),
    /// Write a stopped server's data as files that ZooKeeper starts from
    Export(export::Args),
    /// Put load on any server that speaks ZooKeeper's protocol
    Bench(crate::bench::Args),
}

/// Runs the `ringkeeper` command with the process's arguments.
pub fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Status(args) => status::run(&args),
        Command::Check(args) => tool::run(|| check::run(&args)),
        Command::Inspect(args) => tool::run(|| inspect::run(&args)),
        Command::Backup(args) => tool::run(|| backup::run(&args)),
        Command::Restore(args) => tool::run(|| restore::run(&args)),
        Command::Purge(args) => tool::run(|| purge::run(&args)),
        Command::Export(args) => tool::run(|| export::run(&args)),
        Command::Bench(args) => crate::bench::run(args),
    }
}

fn flags(defines: Vec<String>) -> Flags {
    let variable = |name| {
        env::var_os(name)
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    Flags {
        server_jvmflags: variable("SERVER_JVMFLAGS"),
        jvmflags: variable("JVMFLAGS"),
        defines,
    }
}

fn fail(error: impl Display, code: u8) -> ExitCode {
    // With stderr closed, the exit code is all that can be said.
    let _ = writeln!(io::stderr(), "ringkeeper: {error}");
    ExitCode::from(code)
}
