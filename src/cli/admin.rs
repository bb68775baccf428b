//! `ringkeeper admin` and `ringkeeper handover`: AdminServer commands, with the server's own token.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use hyper::Method;
use serde_json::Value;

use super::tool::{self, EXIT_OTHER, Failure, Outcome, Place};
use super::{EXIT_CONFIG, default_config};
use crate::config::Config;
use crate::config::security::Tls;
use crate::http::client::Call;
use crate::runtime::token::Token;
use crate::tls;

#[derive(clap::Args)]
#[command(
    after_help = "Run it as the server's user. `snapshot` writes its file to stdout, and `restore` reads one from stdin."
)]
pub struct Args {
    /// A command, such as dump, repair, snapshot or restore
    command: String,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Args)]
pub struct Server {
    /// The running server's configuration file
    #[arg(value_name = "zoo.cfg", default_value = default_config())]
    config: PathBuf,
}

pub fn run(args: &Args) -> Outcome {
    send(&args.command, &args.server.config)
}

pub fn hand_over(server: &Server) -> Outcome {
    send("handover", &server.config)
}

fn send(command: &str, config: &Path) -> Outcome {
    let call = prepare(command, &tool::load(config)?)?;
    let url = call.url.to_string();
    let failed = |why: &str| Failure::new(format!("{url}: {why}"), EXIT_OTHER);
    let answer = call.send(&mut io::stdout());
    let answer = answer.map_err(|error| failed(&format!("{error}; see the server's log")))?;
    let Some(answer) = answer else { return Ok(()) };
    let fields = serde_json::from_slice::<Value>(&answer)
        .map_err(|_| failed("this is not a command; docs/monitoring.md lists them"))?;
    match fields["error"].as_str() {
        Some(why) => Err(failed(why)),
        None => Ok(writeln!(
            io::stdout(),
            "{}",
            String::from_utf8_lossy(&answer)
        )?),
    }
}

fn prepare(command: &str, config: &Config) -> Result<Call, Failure> {
    let misuse = |why| Failure::new(why, EXIT_CONFIG);
    let (method, body): (_, Box<dyn io::Read + Send>) = match command {
        "snapshot" | "snap" if io::stdout().is_terminal() => {
            return Err(misuse(
                "a snapshot is not text; send it to a file with > FILE",
            ));
        }
        "restore" | "rest" if io::stdin().is_terminal() => {
            return Err(misuse(
                "a restore reads its snapshot from stdin; add < FILE",
            ));
        }
        "restore" | "rest" => (Method::POST, Box::new(io::stdin())),
        "handover" | "repair" => (Method::POST, Box::new(io::empty())),
        _ => (Method::GET, Box::new(io::empty())),
    };
    let Token { authorization, url } = token(config)?;
    Ok(Call {
        method,
        tls: url
            .starts_with("https:")
            .then(|| own_tls(config))
            .transpose()?,
        url: (format!("{url}/{command}").parse())
            .map_err(|_| misuse("name a command, such as dump"))?,
        authorization,
        body,
    })
}

fn token(config: &Config) -> Result<Token, Failure> {
    let path = Token::path(&Place::of(config).ours);
    let message = match Token::read(&path) {
        Ok(Some(token)) if !token.url.is_empty() => return Ok(token),
        Ok(_) => format!(
            "no AdminServer runs on {:?}; start the server, with admin.enableServer=true and a free admin.serverPort",
            config.data_dir
        ),
        Err(error) => format!("cannot read {path:?}: {error}; run this as the server's user"),
    };
    Err(Failure::new(message, EXIT_OTHER))
}

/// Shows the server's own certificate, and trusts the same.
fn own_tls(config: &Config) -> Result<tls::Context, Failure> {
    let settings = config.security.admin_tls.clone().ok_or_else(|| {
        let message =
            "the AdminServer takes only HTTPS; put the flags that set this up in JVMFLAGS";
        Failure::new(message, EXIT_CONFIG)
    })?;
    let settings = Tls {
        trust_store: settings.key_store.clone(),
        ..settings
    };
    tls::Context::load(&settings).map_err(|error| Failure::new(error, EXIT_CONFIG))
}
