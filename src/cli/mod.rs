//! The command line: arguments, environment and files in; messages and an exit code out.

mod disk;
mod logging;
mod serve;
mod status;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    /// Put load on any server that speaks ZooKeeper's protocol
    Bench(crate::bench::Args),
}

/// Runs the `ringkeeper` command with the process's arguments.
pub fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Status(args) => status::run(&args),
        Command::Bench(args) => crate::bench::run(args),
    }
}

fn fail(error: impl Display, code: u8) -> ExitCode {
    // With stderr closed, the exit code is all that can be said.
    let _ = writeln!(io::stderr(), "ringkeeper: {error}");
    ExitCode::from(code)
}
