//! The command line: arguments, environment and files in; messages and an exit code out.

mod backup;
mod check;
mod disk;
mod export;
mod init;
mod inspect;
mod logging;
mod manual;
mod purge;
mod repair;
mod restore;
mod salvage;
mod serve;
mod status;
mod survey;
mod tool;
mod top;

use std::env;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::config::Flags;

const DEFAULT_CONFIG: &str = "conf/zoo.cfg";
/// ZooKeeper's code for a bad configuration, and clap's for bad arguments.
const EXIT_CONFIG: u8 = 2;

/// A drop-in ZooKeeper server.
#[derive(Parser)]
#[command(name = "ringkeeper", version)]
#[command(
    after_long_help = "To start: `ringkeeper init`, then `ringkeeper serve`.

The exit status is 2 for bad arguments or a bad configuration, 3 for a fault in the data files, and 1 for any other failure."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a zoo.cfg to start from
    Init(init::Args),
    /// Run the server in the foreground
    Serve(serve::Args),
    /// Print a server's mode and each member's role, zxid and lag; exit 0 only if that server is serving
    Status(status::Args),
    /// Watch an ensemble live: rates, latencies, and the busiest paths, clients and watched nodes
    Top(top::Args),
    /// Verify the configuration, the machine and the data files, changing nothing
    Check(check::Args),
    /// Print a log or a snapshot, ringkeeper's or ZooKeeper's
    Inspect(inspect::Args),
    /// Make a verified copy of a store, while its server runs
    Backup(backup::Args),
    /// Build a new store from any moment in a backup or in a store's history
    Restore(restore::Args),
    /// Build a new store from what is whole in a damaged one, and list what is lost
    Salvage(salvage::Args),
    /// Have a stopped member fetch its data from its peers, as after a disk is replaced
    Repair(repair::Args),
    /// Remove old snapshots and log segments
    Purge(purge::Args),
    /// Write a stopped server's data as files that ZooKeeper starts from
    Export(export::Args),
    /// Put load on any server that speaks ZooKeeper's protocol
    Bench(crate::bench::Args),
    /// Print a shell's completions
    Completions(manual::CompletionsArgs),
    /// Print the man page
    Man(manual::ManArgs),
}

/// Runs the `ringkeeper` command with the process's arguments.
pub fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Init(args) => tool::run(|| init::run(&args)),
        Command::Serve(args) => serve::run(args),
        Command::Status(args) => tool::run(|| status::run(&args)),
        Command::Check(args) => tool::run(|| check::run(&args)),
        Command::Inspect(args) => tool::run(|| inspect::run(&args)),
        Command::Backup(args) => tool::run(|| backup::run(&args)),
        Command::Restore(args) => tool::run(|| restore::run(&args)),
        Command::Salvage(args) => tool::run(|| salvage::run(&args)),
        Command::Repair(args) => tool::run(|| repair::run(&args)),
        Command::Top(args) => tool::run(|| top::run(&args)),
        Command::Purge(args) => tool::run(|| purge::run(&args)),
        Command::Export(args) => tool::run(|| export::run(&args)),
        Command::Bench(args) => crate::bench::run(args),
        Command::Completions(args) => tool::run(|| manual::completions(&args, Cli::command())),
        Command::Man(args) => tool::run(|| manual::man(&args, Cli::command())),
    }
}

fn flags(defines: Vec<String>) -> Flags {
    let variable = |name| {
        env::var_os(name)
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    let mut server_jvmflags = variable("SERVER_JVMFLAGS");
    // First, as ZooKeeper's script puts it, so that any other setting of the key wins.
    if !variable("ZOO_DATADIR_AUTOCREATE_DISABLE").is_empty() {
        server_jvmflags.insert_str(0, "-Dzookeeper.datadir.autocreate=false ");
    }
    Flags {
        server_jvmflags,
        jvmflags: variable("JVMFLAGS"),
        defines,
    }
}

fn fail(error: impl Display, code: u8) -> ExitCode {
    // With stderr closed, the exit code is all that can be said.
    let _ = writeln!(io::stderr(), "ringkeeper: {error}");
    ExitCode::from(code)
}
