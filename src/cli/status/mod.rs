//! `ringkeeper status`

mod members;
mod print;
mod srvr;

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use self::members::Row;
use self::srvr::Answer;
use super::disk::Disk;
use super::tool::{self, Failure, Outcome, say};
use super::{DEFAULT_CONFIG, EXIT_CONFIG};
use crate::config::{self, ClientAddress, Ensemble};
use crate::tls::Context;

const EXIT_NOT_SERVING: u8 = 1;

#[derive(clap::Args)]
pub struct Args {
    /// The server's configuration file
    #[arg(value_name = "zoo.cfg", default_value = DEFAULT_CONFIG)]
    config: PathBuf,
    /// Ask no other member, as a health check should not
    #[arg(long)]
    local: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Outcome {
    let (listening, tls) = own_port(&args.config)?;
    let address = reachable(&listening);
    let ensemble = (!args.local).then(|| ensemble(&args.config)).flatten();
    let rows = ensemble.map_or(Vec::new(), |ensemble| {
        members::survey(&ensemble, &listening, &address, tls.as_ref())
    });
    let own = rows.iter().find(|row| row.is_local).and_then(Row::answer);
    let answer = own
        .cloned()
        .unwrap_or_else(|| Answer::from(&address, tls.as_ref()));
    if args.json {
        say(print::json(&address, &answer, &rows));
    } else {
        if let Some(mode) = answer.mode() {
            say(format_args!("Mode: {}", mode.escape_debug()));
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

/// A server that has only a secure port is asked with its own stores.
fn own_port(path: &Path) -> Result<(ClientAddress, Option<Context>), Failure> {
    let no_plain_port = match config::find_client_address(path, &Disk) {
        Ok(address) => return Ok((address, None)),
        Err(error) => Failure::new(error, EXIT_CONFIG),
    };
    let security = tool::load(path)
        .map(|config| config.security)
        .unwrap_or_default();
    let (address, mut tls) = security
        .secure_address
        .zip(security.client_tls)
        .ok_or(no_plain_port)?;
    // A certificate seldom names the loopback address, and `srvr` tells no secret.
    tls.verify_server_name = false;
    let context = Context::load(&tls).map_err(|error| Failure::new(error, EXIT_CONFIG))?;
    Ok((address, Some(context)))
}

/// The server's own state can be told even from a file that is not fit to start one.
fn ensemble(path: &Path) -> Option<Ensemble> {
    let config = tool::load(path).inspect_err(|Failure { message, .. }| {
        tracing::warn!("asking no other member: {message}");
    });
    config.ok()?.ensemble
}

fn reachable(listening: &ClientAddress) -> ClientAddress {
    let host = match listening.ip().filter(IpAddr::is_unspecified) {
        Some(IpAddr::V4(_)) => Some("127.0.0.1".to_owned()),
        Some(IpAddr::V6(_)) => Some("::1".to_owned()),
        None => listening.host.clone(),
    };
    ClientAddress { host, ..*listening }
}
