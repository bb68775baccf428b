//! `ringkeeper top`

mod reading;
mod screen;
mod table;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use console::{Key, Term};

use self::reading::Reading;
use super::default_config;
use super::inspect::print::Printer;
use super::survey::{Endpoint, Home, at_once, lags, server_login};
use super::tool::{EXIT_OTHER, Failure, Outcome};
use crate::client::Client;
use crate::config::{Address, ClientAddress};

const PATIENCE: Duration = Duration::from_secs(1);
/// Rows and columns, where there is no terminal.
const PAGE: (u16, u16) = (60, 120);
const HOME: &str = "\x1b[H";
const ERASE_LINE: &str = "\x1b[K";
const ERASE_BELOW: &str = "\x1b[J";

#[derive(clap::Args)]
#[command(
    after_help = "Press q to quit. Latencies and the busiest paths, clients and watched nodes come from ringkeeper \
members that have `busy` in 4lw.commands.whitelist, and from the member on zoo.cfg if you are its user."
)]
pub struct Args {
    /// The configuration file of any member
    #[arg(value_name = "zoo.cfg", default_value = default_config())]
    config: PathBuf,
    /// Ask these servers instead
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = parse_server, conflicts_with = "config")]
    servers: Vec<ClientAddress>,
    /// Between readings
    #[arg(long, value_name = "SECONDS", default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=3600))]
    interval: u64,
    /// Print one page and exit, as is done when the output is no terminal
    #[arg(long)]
    once: bool,
    /// Print a JSON object for each member, after each interval
    #[arg(long)]
    json: bool,
}

fn parse_server(text: &str) -> Result<ClientAddress, &'static str> {
    let Address { host, port } = Address::parse(text).ok_or("write host:port, such as zk1:2181")?;
    let host = Some(host);
    Ok(ClientAddress { host, port })
}

pub fn run(args: &Args) -> Outcome {
    let home = args
        .servers
        .is_empty()
        .then(|| Home::of(&args.config, true, PATIENCE));
    let home = home.transpose()?;
    let endpoints = endpoints(home.as_ref(), &args.servers);
    let (own, session) = (
        home.as_ref().map(|it| it.endpoint().address),
        Mutex::new(None),
    );
    let read = || {
        at_once(&endpoints, |(name, endpoint)| {
            let is_own = endpoint.as_ref().map(|it| &it.address) == own.as_ref();
            Reading::take(name, endpoint.as_ref(), || {
                is_own.then(|| ask_as_server(&args.config, &session))?
            })
        })
    };
    let (term, interval) = (Term::stdout(), Duration::from_secs(args.interval));
    let mut earlier = read();
    if args.json {
        loop {
            std::thread::sleep(interval);
            let (readings, mut out) = (read(), Printer::new(true));
            let lags = lags(&Vec::from_iter(readings.iter().map(|it| Some(&it.answer))));
            for ((now, then), lag) in readings.iter().zip(&earlier).zip(lags) {
                out.print(&now.record(then, lag))?;
            }
            out.flush()?;
            if args.once {
                return require_one_serving(&readings);
            }
            earlier = readings;
        }
    }
    if args.once || !term.is_term() {
        std::thread::sleep(interval);
        let (readings, width) = (read(), term.size_checked().unwrap_or(PAGE).1);
        let lines = screen::draw(&readings, &earlier, (PAGE.0, width));
        writeln!(io::stdout(), "{}", lines.join("\n"))?;
        return require_one_serving(&readings);
    }
    let (quit, mut readings) = (quit_key(), earlier.clone());
    loop {
        let lines = screen::draw(&readings, &earlier, term.size());
        let page = lines.join(&format!("{ERASE_LINE}\n"));
        term.write_str(&format!("{HOME}{page}{ERASE_BELOW}"))?;
        match quit.recv_timeout(interval) {
            Ok(()) => return Ok(term.write_line("")?),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => std::thread::sleep(interval),
        }
        earlier = std::mem::replace(&mut readings, read());
    }
}

fn require_one_serving(readings: &[Reading]) -> Outcome {
    match readings.iter().any(Reading::is_serving) {
        true => Ok(()),
        false => Err(Failure::new("no server is serving", EXIT_OTHER)),
    }
}

/// The session is kept, since opening one is a write.
fn ask_as_server(config: &Path, session: &Mutex<Option<Client>>) -> Option<String> {
    let mut session = session.lock().expect("asking does not panic");
    session
        .as_mut()
        .and_then(|it| it.word("busy").ok())
        .or_else(|| {
            let client = Client::connect(server_login(config, PATIENCE).ok()?).ok()?;
            session.insert(client).word("busy").ok()
        })
}

fn endpoints<'a>(
    home: Option<&'a Home>,
    servers: &[ClientAddress],
) -> Vec<(String, Option<Endpoint<'a>>)> {
    let members = home.into_iter().flat_map(Home::members);
    let mut endpoints = Vec::from_iter(members.map(|(id, _, endpoint)| (id.to_string(), endpoint)));
    let alone = home.filter(|_| endpoints.is_empty()).map(Home::endpoint);
    let listed = servers.iter().map(|address| Endpoint {
        address: address.clone(),
        tls: None,
        patience: PATIENCE,
    });
    endpoints.extend(
        listed
            .chain(alone)
            .map(|endpoint| (endpoint.address.to_string(), Some(endpoint))),
    );
    endpoints
}

/// It hangs up without a message if there is no keyboard.
fn quit_key() -> Receiver<()> {
    let (quit, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        while let Ok(key) = Term::stdout().read_key_raw() {
            if matches!(key, Key::Char('q' | 'Q') | Key::Escape | Key::CtrlC) {
                _ = quit.send(());
                return;
            }
        }
    });
    receiver
}
