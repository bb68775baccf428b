//! The flags of `ringkeeper bench`.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;

use super::error::Error;
use super::nodes::{NAME_HEX_DIGITS, ROOT_PREFIX};
use crate::config::security::{Password, Secret, Store, Tls};
use crate::path;
use crate::wire::records::AclList;

/// Every request in flight may wait in a send buffer, so their values are bounded together.
const IN_FLIGHT_BYTES_MAX: u128 = 4 << 30;
const REQUEST_OVERHEAD_BYTES: u128 = 64;
const DURATION_MAX: Duration = Duration::from_secs(365 * 24 * 3600);
/// Each interval costs every thread a histogram.
const INTERVAL_MIN: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    pub(super) command: Option<Command>,

    /// Any server that speaks ZooKeeper's protocol, or several members, separated by commas
    #[arg(long, value_name = "HOST:PORT", required = true, value_delimiter = ',')]
    pub(super) server: Vec<String>,

    /// The requests to send
    #[arg(long, value_enum, default_value_t = Workload::Mix)]
    pub(super) workload: Workload,

    /// Connections in all, each with a session of its own
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u32).range(1..))]
    pub(super) connections: u32,

    /// Requests in flight on each connection; with --rate, the most that may be
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u32).range(1..=65_536))]
    pub(super) depth: u32,

    /// Requests a second in all, each timed from when it was due [default: as many as are answered]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000_000))]
    pub(super) rate: Option<u32>,

    /// Load threads, which share the connections
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1024))]
    pub(super) threads: u32,

    /// The size of each node's value
    #[arg(long, value_name = "BYTES", default_value_t = 100, value_parser = value_parser!(u32).range(..=1 << 30))]
    pub(super) value_size: u32,

    /// How many nodes to work on [default: 1000, and 200000 for app]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    nodes: Option<u32>,

    /// Leave a watch with every read
    #[arg(long)]
    pub(super) watches: bool,

    /// Give every node an ACL that admits only the identity of --auth
    #[arg(long, requires = "auth")]
    acl: bool,

    /// Make the nodes that app creates in its multis sequential
    #[arg(long)]
    pub(super) sequential: bool,

    /// Make those nodes ephemeral
    #[arg(long)]
    pub(super) ephemeral: bool,

    /// Authenticate each connection, as in digest:USER:PASSWORD; or @FILE, which holds that text
    #[arg(long, value_name = "SCHEME:CREDENTIALS", value_parser = auth)]
    pub(super) auth: Option<Auth>,

    /// An existing node, under which the run makes its own
    #[arg(long, value_name = "PATH", default_value = "/", value_parser = node_path)]
    pub(super) root: String,

    /// Work on the nodes that a run with the same --workload and --nodes has kept, and keep them
    #[arg(long, value_name = "PATH", conflicts_with = "root", value_parser = kept_root)]
    pub(super) reuse: Option<String>,

    /// The share of mix that reads
    #[arg(long, value_name = "PERCENT", default_value_t = 90, value_parser = value_parser!(u32).range(..=100))]
    pub(super) reads: u32,

    /// The sets in each multi
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..=10_000))]
    pub(super) multi_size: u32,

    /// How long to measure: seconds, or a number with ms, s or m
    #[arg(long, value_name = "TIME", default_value = "10", value_parser = positive_duration)]
    pub(super) duration: Duration,

    /// Send this many requests with no warm-up, unless --duration ends first
    #[arg(long, value_name = "N", conflicts_with = "warmup", value_parser = value_parser!(u64).range(1..))]
    pub(super) requests: Option<u64>,

    /// How long to send load before measuring
    #[arg(long, value_name = "TIME", default_value = "2", value_parser = duration)]
    warmup: Duration,

    /// The length of each line of the timeline, and of each histogram in --hdr-log
    #[arg(long, value_name = "TIME", default_value = "1", value_parser = interval)]
    pub(super) interval: Duration,

    /// How long a server may stay silent, or out of reach, before the run fails
    #[arg(long, value_name = "TIME", default_value = "30", value_parser = positive_duration)]
    pub(super) timeout: Duration,

    /// Leave the run's nodes on the server
    #[arg(long)]
    keep: bool,

    /// Print the result as one JSON object
    #[arg(long)]
    pub(super) json: bool,

    /// Write each interval's latencies, in nanoseconds, as an HdrHistogram log
    #[arg(long, value_name = "FILE")]
    pub(super) hdr_log: Option<PathBuf>,

    /// Draw throughput and latency over time, as SVG
    #[arg(long, value_name = "FILE.svg")]
    pub(super) plot: Option<PathBuf>,

    #[command(flatten)]
    pub(super) tls: TlsArgs,
}

/// The body of an auth packet.
#[derive(Clone, Debug)]
pub(super) struct Auth {
    pub scheme: String,
    pub credentials: String,
}

#[derive(Clone, Debug, clap::Args)]
pub(super) struct TlsArgs {
    /// Use TLS, and trust the certificates in this PEM, PKCS12 or JKS file
    #[arg(long, value_name = "FILE")]
    trust_store: Option<PathBuf>,

    /// The client's key and certificate, for a server that asks for one
    #[arg(long, value_name = "FILE", requires = "trust_store")]
    key_store: Option<PathBuf>,

    /// A file that holds the password of both stores
    #[arg(long, value_name = "FILE", requires = "trust_store")]
    password_file: Option<PathBuf>,

    /// Accept a trusted certificate that names another host
    #[arg(long, requires = "trust_store")]
    no_hostname_verification: bool,

    /// Make every TLS handshake a full one
    #[arg(long, requires = "trust_store")]
    pub(super) no_resumption: bool,
}

impl TlsArgs {
    pub(super) fn settings(&self) -> Option<Tls> {
        let store = |path: &PathBuf| Store {
            path: path.clone(),
            password: match self.password_file.clone() {
                Some(file) => Password::InFile(file),
                None => Password::Given(Secret::default()),
            },
        };
        let trust_store = store(self.trust_store.as_ref()?);
        Some(Tls {
            verify_server_name: !self.no_hostname_verification,
            ..Tls::new(self.key_store.as_ref().map(store), Some(trust_store))
        })
    }
}

#[derive(Clone, Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Measure durable writes to the device under a directory
    Disk(super::disk::Args),
}

impl Args {
    pub(super) fn check(&self) -> Result<(), Error> {
        let values = match self.workload {
            Workload::Multi => u128::from(self.depth) * u128::from(self.multi_size),
            Workload::App => 4 * u128::from(self.depth),
            Workload::Watch | Workload::Churn => 1,
            _ => self.depth.into(),
        };
        let value_bytes = u128::from(self.value_size) + REQUEST_OVERHEAD_BYTES;
        if u128::from(self.connections) * values * value_bytes > IN_FLIGHT_BYTES_MAX {
            return Err(Error::TooMuchInFlight {
                gib_max: IN_FLIGHT_BYTES_MAX >> 30,
            });
        }
        if self.threads > self.connections {
            return Err(Error::TooManyThreads);
        }
        if (self.sequential || self.ephemeral) && self.workload != Workload::App {
            return Err(Error::Flags(
                "--sequential and --ephemeral are for --workload app",
            ));
        }
        if self.reuse.is_some() && self.workload == Workload::Create {
            return Err(Error::Flags(
                "create needs a root of its own; leave out --reuse",
            ));
        }
        Ok(())
    }

    pub(super) fn nodes(&self) -> u32 {
        self.nodes.unwrap_or(match self.workload {
            Workload::App => 200_000,
            _ => 1000,
        })
    }

    pub(super) fn keeps_nodes(&self) -> bool {
        self.keep || self.reuse.is_some()
    }

    pub(super) fn node_acl(&self) -> AclList<'static> {
        /// All permissions, for the scheme `auth`.
        const CREATOR: AclList<'static> = AclList(b"\0\0\0\x01\0\0\0\x1f\0\0\0\x04auth\0\0\0\0");
        if self.acl { CREATOR } else { AclList::OPEN }
    }

    pub(super) fn warmup(&self) -> Duration {
        self.requests.map_or(self.warmup, |_| Duration::ZERO)
    }

    /// Connecting blocks, so each churning session has a thread to itself.
    pub(super) fn load_threads(&self) -> u32 {
        match self.workload {
            Workload::Churn => self.connections,
            _ => self.threads,
        }
    }

    /// The nodes to create before the load starts.
    pub(super) fn nodes_needed(&self) -> u32 {
        match self.workload {
            Workload::Create | Workload::Churn => 0,
            Workload::Watch => self.threads,
            _ => self.nodes(),
        }
    }

    /// The longest value or listing that a reply should hold.
    pub(super) fn reply_body_bytes(&self) -> usize {
        match self.workload {
            Workload::List => self.nodes() as usize * (4 + NAME_HEX_DIGITS),
            Workload::App => 2 * self.value_size as usize,
            _ => self.value_size as usize,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Workload {
    /// Reads, listings, sets and multis on a deep tree, as a replicated database sends them
    App,
    /// Create new nodes under one parent
    Create,
    /// Overwrite random nodes
    Set,
    /// Read random nodes
    Get,
    /// List the children of one parent
    List,
    /// Overwrite several random nodes in one transaction
    Multi,
    /// Get and set, in the proportion of --reads
    Mix,
    /// Set a node that every connection watches, and time each event
    Watch,
    /// Connect, open a session and close it
    Churn,
}

impl Workload {
    pub fn name(self) -> &'static str {
        match self {
            Workload::App => "app",
            Workload::Create => "create",
            Workload::Set => "set",
            Workload::Get => "get",
            Workload::List => "list",
            Workload::Multi => "multi",
            Workload::Mix => "mix",
            Workload::Watch => "watch",
            Workload::Churn => "churn",
        }
    }

    /// What its throughput counts.
    pub fn unit(self) -> &'static str {
        match self {
            Workload::Watch => "events",
            Workload::Churn => "sessions",
            _ => "requests",
        }
    }
}

fn auth(text: &str) -> Result<Auth, String> {
    let text = match text.strip_prefix('@') {
        Some(file) => std::fs::read_to_string(file).map_err(|error| error.to_string())?,
        None => text.into(),
    };
    let line = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n']);
    let (scheme, credentials) = line.split_once(':').ok_or("write SCHEME:CREDENTIALS")?;
    Ok(Auth {
        scheme: scheme.into(),
        credentials: credentials.into(),
    })
}

fn node_path(text: &str) -> Result<String, &'static str> {
    match path::is_valid(text.as_bytes()) {
        true => Ok(text.into()),
        false => Err("write a znode's path, which starts with / and does not end with one"),
    }
}

/// The run overwrites what is below it, so it must not be an application's node.
fn kept_root(text: &str) -> Result<String, &'static str> {
    let name = text.rsplit('/').next().unwrap_or_default();
    match name.starts_with(ROOT_PREFIX) {
        true => node_path(text),
        false => Err("give the path that a run with --keep has printed"),
    }
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?)
        .filter(|&interval| interval >= INTERVAL_MIN)
        .ok_or("must be at least 10ms")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let (number, unit_seconds) = [("ms", 0.001), ("s", 1.0), ("m", 60.0)]
        .into_iter()
        .find_map(|(unit, seconds)| Some((text.strip_suffix(unit)?, seconds)))
        .unwrap_or((text, 1.0));
    number
        .parse::<f64>()
        .ok()
        .and_then(|number| Duration::try_from_secs_f64(number * unit_seconds).ok())
        .filter(|&duration| duration <= DURATION_MAX)
        .ok_or("expected a time such as 10, 2.5s, 500ms or 3m, of at most a year")
}

pub(super) fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    match duration(text)? {
        Duration::ZERO => Err("must be more than zero"),
        duration => Ok(duration),
    }
}

#[cfg(any(test, feature = "unstable-internals"))]
impl Args {
    pub(super) fn of(flags: &str) -> Args {
        #[derive(clap::Parser)]
        struct Line {
            #[command(flatten)]
            args: Args,
        }
        let words = ["bench", "--server=unused"].into_iter();
        <Line as clap::Parser>::parse_from(words.chain(flags.split_whitespace())).args
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_take_an_optional_unit() {
        for (text, millis) in [
            ("10", 10_000),
            ("2.5s", 2500),
            ("500ms", 500),
            ("3m", 180_000),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "s", "-1", "nan", "inf", "1e15", "1h"] {
            assert!(duration(text).is_err(), "{text}");
        }
        assert!(positive_duration("0").is_err());
    }
}
