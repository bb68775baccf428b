//! `ringkeeper status`

mod print;

use std::path::PathBuf;
use std::time::Duration;

use super::default_config;
use super::survey::{Answer, Home, Row};
use super::tool::{Failure, Outcome, say};

const PATIENCE: Duration = Duration::from_secs(5);
const EXIT_NOT_SERVING: u8 = 1;

#[derive(clap::Args)]
pub struct Args {
    /// The server's configuration file
    #[arg(value_name = "zoo.cfg", default_value = default_config())]
    config: PathBuf,
    /// Ask no other member, as a health check should not
    #[arg(long)]
    local: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Outcome {
    let home = Home::of(&args.config, !args.local, PATIENCE)?;
    let (rows, endpoint) = (home.survey(), home.endpoint());
    let own = rows.iter().find(|row| row.is_local).and_then(Row::answer);
    let (answer, address) = (
        own.cloned().unwrap_or_else(|| Answer::from(&endpoint)),
        endpoint.address,
    );
    if args.json {
        say(print::json(&address, &answer, &rows));
    } else {
        if let Some(mode) = answer.mode() {
            say(format_args!("Mode: {}", mode.escape_debug()));
            (answer.cause().iter()).for_each(|it| say(format_args!("Trouble: {it:?}")));
        }
        if !rows.is_empty() {
            say(print::table(&rows));
        }
    }
    let message = match answer {
        Answer::Serving { .. } => return Ok(()),
        Answer::NotServing(reply) => format!("{address} is not serving; it answered {reply:?}"),
        Answer::Missing(cause) => {
            format!("no answer from {address}: {cause}; is the server running?")
        }
    };
    Err(Failure::new(message, EXIT_NOT_SERVING))
}
