//! `ringkeeper init`

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::tool::{Failure, Outcome, say};
use super::{DEFAULT_CONFIG, EXIT_CONFIG};

const STARTING_CONFIG: &str = include_str!("../../conf/zoo.cfg");

#[derive(clap::Args)]
pub struct Args {
    /// The file to write; it must not exist
    #[arg(value_name = "zoo.cfg", default_value = DEFAULT_CONFIG)]
    config: PathBuf,
}

pub fn run(args: &Args) -> Outcome {
    let path = &args.config;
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
    let written = created
        .map_err(failed)?
        .write_all(STARTING_CONFIG.as_bytes());
    written
        .map_err(failed)
        .inspect_err(|_| _ = fs::remove_file(path))?;
    say(format_args!(
        "wrote {path:?}, for a standalone server on this machine; start it with: ringkeeper serve {path:?}"
    ));
    Ok(())
}

/// Why a configuration cannot be used, and how to get one if there is none.
pub fn with_hint(error: impl Display, path: &Path) -> String {
    match path.try_exists() {
        Ok(false) => format!("{error}, or write a starting one with: ringkeeper init {path:?}"),
        _ => error.to_string(),
    }
}
