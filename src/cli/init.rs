//! `ringkeeper init`

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::tool::{Failure, Outcome, say};
use super::{DEFAULT_CONFIG, EXIT_CONFIG};
use crate::config::parse_host;

const STARTING_CONFIG: &str = include_str!("../../conf/zoo.cfg");
const MEMBER_CONFIG: &str = "# The same on every member. docs/configuration.md lists every key.

# Relative to the directory in which the server starts. Its file myid says which member this is.
dataDir=data
tickTime=2000
initLimit=10
syncLimit=5
standaloneEnabled=false
4lw.commands.whitelist=ruok,srvr,mntr,envi,isro
# For `ringkeeper admin`, which finds the port by itself.
admin.serverAddress=127.0.0.1
admin.serverPort=0

# host:quorumPort:electionPort;host:clientPort. Let only the members reach the first two ports.
";

#[derive(clap::Args)]
pub struct Args {
    /// The file to write; it must not exist
    #[arg(value_name = "zoo.cfg", default_value = DEFAULT_CONFIG)]
    config: PathBuf,
    /// Write an ensemble's files instead, in a directory for each of these hosts, such as zk1,zk2,zk3
    #[arg(
        long,
        value_name = "HOSTS",
        value_delimiter = ',',
        conflicts_with = "config"
    )]
    #[arg(value_parser = |it: &str| parse_host(it.trim()).ok_or("write a host name or an IP address"))]
    members: Vec<String>,
}

pub fn run(args: &Args) -> Outcome {
    if !args.members.is_empty() {
        return write_ensemble(&args.members);
    }
    let path = &args.config;
    write_new(path, STARTING_CONFIG)?;
    say(format_args!(
        "wrote {path:?}, for a standalone server on this machine; start it with: ringkeeper serve {path:?}"
    ));
    Ok(())
}

/// Members that share a host get ports one apart.
fn write_ensemble(hosts: &[String]) -> Outcome {
    let mut lines = String::new();
    for (at, host) in hosts.iter().enumerate() {
        let earlier = hosts[..at].iter().filter(|it| *it == host).count() as u16;
        let [client, quorum, election] = [2181, 2888, 3888].map(|port| port + earlier);
        let host = if host.contains(':') {
            &format!("[{host}]")
        } else {
            host
        };
        lines += &format!(
            "server.{}={host}:{quorum}:{election};{host}:{client}\n",
            at + 1
        );
    }
    let dirs = Vec::from_iter((1..=hosts.len()).map(|id| PathBuf::from(format!("member-{id}"))));
    if let Some(dir) = dirs.iter().find(|dir| dir.exists()) {
        let message =
            format!("{dir:?} exists, and is never overwritten; run this in another directory");
        return Err(Failure::new(message, EXIT_CONFIG));
    }
    for ((id, dir), host) in (1..).zip(&dirs).zip(hosts) {
        write_new(
            &dir.join(DEFAULT_CONFIG),
            &format!("{MEMBER_CONFIG}{lines}"),
        )?;
        write_new(&dir.join("data/myid"), &format!("{id}\n"))?;
        say(format_args!(
            "wrote {dir:?}; copy it to {host}, and in it run: ringkeeper serve"
        ));
    }
    Ok(())
}

fn write_new(path: &Path, text: &str) -> Outcome {
    let failed = |error: std::io::Error| {
        let message = match error.kind() {
            ErrorKind::AlreadyExists if path.exists() => {
                format!("{path:?} exists, and is never overwritten; name a new file")
            }
            _ => format!(
                "cannot write {path:?}: {error}; name a file in a directory that you may write to"
            ),
        };
        Failure::new(message, EXIT_CONFIG)
    };
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .map_err(failed)?;
    // It may come to hold passwords.
    let created = File::options()
        .write(true)
        .create_new(true)
        .mode(0o640)
        .open(path);
    let written = created.map_err(failed)?.write_all(text.as_bytes());
    written
        .map_err(failed)
        .inspect_err(|_| _ = fs::remove_file(path))
}

/// Why a configuration cannot be used, and how to get one if there is none.
pub fn with_hint(error: impl Display, path: &Path) -> String {
    match path.try_exists() {
        Ok(false) => format!("{error}, or write a starting one with: ringkeeper init {path:?}"),
        _ => error.to_string(),
    }
}
