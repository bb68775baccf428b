//! The command line: arguments, environment and files in; messages and an exit code out.

mod admin;
mod archive;
mod backup;
mod check;
mod client;
mod disk;
mod export;
mod go_back;
mod history;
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
mod undo;
mod znodes;

use std::env;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::config::Flags;
use crate::text::defused;

const DEFAULT_CONFIG: &str = "conf/zoo.cfg";
const PACKAGED_CONFIG: &str = "/etc/ringkeeper/zoo.cfg";
/// ZooKeeper's code for a bad configuration, and clap's for bad arguments.
const EXIT_CONFIG: u8 = 2;

/// A drop-in ZooKeeper server.
#[derive(Parser)]
#[command(name = "ringkeeper", version)]
#[command(
    after_long_help = "To start: `ringkeeper init`, then `ringkeeper serve`.

A command that is given no zoo.cfg takes conf/zoo.cfg, or else /etc/ringkeeper/zoo.cfg if that is there.

The exit status is 2 for bad arguments or a bad configuration, 3 for a fault in the data files, 4 for a znode that does not exist, 5 for no connection, and 1 for any other failure."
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
    /// Read and change znodes on any server that speaks ZooKeeper's protocol; with no command, a shell
    Client(Box<client::Args>),
    /// Show who changed what at or below a path, or how it was at a moment
    History(history::Args),
    /// Put a subtree back as it was, on the live ensemble
    Undo(undo::Args),
    /// Watch an ensemble live: rates, latencies, and the busiest paths, clients and watched nodes
    Top(top::Args),
    /// Have a running leader hand the lead to another member
    Handover(admin::Server),
    /// Send a command to a running server's AdminServer, with every right
    Admin(admin::Args),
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
    /// Make a stopped server's directories ready for ZooKeeper to start on
    GoBack(go_back::Args),
    /// Put load on any server that speaks ZooKeeper's protocol
    Bench(Box<crate::bench::Args>),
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
        Command::Client(args) => tool::run(|| client::run(*args)),
        Command::History(args) => tool::run(|| history::run(&args)),
        Command::Undo(args) => tool::run(|| undo::run(&args)),
        Command::Handover(args) => tool::run(|| admin::hand_over(&args)),
        Command::Admin(args) => tool::run(|| admin::run(&args)),
        Command::Check(args) => tool::run(|| check::run(&args)),
        Command::Inspect(args) => tool::run(|| inspect::run(&args)),
        Command::Backup(args) => tool::run(|| backup::run(&args)),
        Command::Restore(args) => tool::run(|| restore::run(&args)),
        Command::Salvage(args) => tool::run(|| salvage::run(&args)),
        Command::Repair(args) => tool::run(|| repair::run(&args)),
        Command::Top(args) => tool::run(|| top::run(&args)),
        Command::Purge(args) => tool::run(|| purge::run(&args)),
        Command::Export(args) => tool::run(|| export::run(&args)),
        Command::GoBack(args) => tool::run(|| go_back::run(&args)),
        Command::Bench(args) => crate::bench::run(*args),
        Command::Completions(args) => tool::run(|| manual::completions(&args, Cli::command())),
        Command::Man(args) => tool::run(|| manual::man(&args, Cli::command())),
    }
}

/// One that this user may not look at counts as there, so that the message names it.
fn default_config() -> &'static str {
    let is_there = |path| !matches!(Path::new(path).try_exists(), Ok(false));
    let found = [DEFAULT_CONFIG, PACKAGED_CONFIG]
        .into_iter()
        .find(|it| is_there(*it));
    found.unwrap_or(DEFAULT_CONFIG)
}

fn flags(defines: Vec<String>) -> Flags {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let variables = env::vars_os().map(|(name, value)| (text(name), text(value)));
    Flags {
        variables: variables.collect(),
        arguments: defines.iter().map(|it| format!("-D{it}")).collect(),
    }
}

fn fail(error: impl Display, code: u8) -> ExitCode {
    // With stderr closed, the exit code is all that can be said.
    let _ = writeln!(io::stderr(), "ringkeeper: {}", defused(&error.to_string()));
    ExitCode::from(code)
}
