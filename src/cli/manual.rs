//! `ringkeeper completions` and `ringkeeper man`

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Command;
use clap_complete::Shell;

use super::tool::{EXIT_OTHER, Failure, Outcome};

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell that is to read them
    shell: Shell,
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// Write a page for each command into this directory, in place of the main one to stdout
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
}

pub fn completions(args: &CompletionsArgs, mut command: Command) -> Outcome {
    // The generator panics if a write fails.
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(args.shell, &mut command, name, &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn man(args: &ManArgs, command: Command) -> Outcome {
    let Some(dir) = &args.to else {
        return Ok(clap_mangen::Man::new(command).render(&mut io::stdout())?);
    };
    let written = fs::create_dir_all(dir).and_then(|()| clap_mangen::generate_to(command, dir));
    written.map_err(|error| {
        let message =
            format!("cannot write to {dir:?}: {error}; name a directory that you may write to");
        Failure::new(message, EXIT_OTHER)
    })
}
