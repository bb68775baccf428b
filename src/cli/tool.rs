//! What the commands on data files share: where the files are, how values are written, and failure.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use jiff::{Span, SpanRelativeTo, Timestamp};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tempfile::TempDir;

use super::disk::Disk;
use super::{EXIT_CONFIG, archive, fail, flags, logging};
use crate::client::ClientError;
use crate::config::{self, Config};
use crate::id::Zxid;
use crate::interop::{Dirs, InteropError};
use crate::runtime::ServeError;
use crate::store::{DiskError, Layout, StoreError};
use crate::text::defused;
use crate::wire::codes::Code;
use crate::wire::jute::DecodeError;

pub const EXIT_OTHER: u8 = 1;
pub const EXIT_DATA: u8 = 3;
pub const EXIT_NO_NODE: u8 = 4;
pub const EXIT_UNREACHABLE: u8 = 5;

pub struct Failure {
    pub message: String,
    pub code: u8,
}

pub type Outcome = Result<(), Failure>;

pub fn run(command: impl FnOnce() -> Outcome) -> ExitCode {
    logging::start_for_tool();
    match command() {
        Ok(()) | Err(Failure { code: 0, .. }) => ExitCode::SUCCESS,
        Err(Failure { message, code }) => fail(message, code),
    }
}

impl Failure {
    pub fn new(message: impl Display, code: u8) -> Failure {
        let message = message.to_string();
        Failure { message, code }
    }
}

impl From<ServeError> for Failure {
    fn from(error: ServeError) -> Failure {
        Failure::new(&error, error.exit_code())
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Failure {
        Failure::new(error, EXIT_DATA)
    }
}

impl From<InteropError> for Failure {
    fn from(error: InteropError) -> Failure {
        Failure::new(error, EXIT_DATA)
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Failure {
        let code = match error.code() {
            Some(Code::NO_NODE) => EXIT_NO_NODE,
            Some(_) => EXIT_OTHER,
            None => EXIT_UNREACHABLE,
        };
        Failure::new(error, code)
    }
}

impl From<DecodeError> for Failure {
    fn from(error: DecodeError) -> Failure {
        ClientError::from(error).into()
    }
}

impl From<DiskError> for Failure {
    fn from(error: DiskError) -> Failure {
        StoreError::from(error).into()
    }
}

/// From a write to stdout. A reader such as `head` that has had enough is no failure.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        let code = if error.kind() == ErrorKind::BrokenPipe {
            0
        } else {
            EXIT_OTHER
        };
        Failure::new(format!("cannot write the output: {error}"), code)
    }
}

/// The exit code tells the outcome even when nobody reads stdout.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{}", defused(&line.to_string()));
}

/// The files that a command reads.
#[derive(clap::Args)]
pub struct Source {
    /// A server's zoo.cfg, a backup, a dataDir, or a ringkeeper/ that was moved aside
    #[arg(value_name = "zoo.cfg|DIR")]
    pub path: PathBuf,
    /// The other half of a DIR, if its log is kept apart
    #[arg(long, value_name = "DIR")]
    pub log_dir: Option<PathBuf>,
}

pub struct Place {
    pub ours: Layout,
    pub theirs: Dirs,
    /// A backup that came as one file is here for as long as this lives.
    _unpacked: Option<TempDir>,
}

impl Source {
    pub fn at(path: &Path) -> Source {
        let (path, log_dir) = (path.into(), None);
        Source { path, log_dir }
    }

    /// Whether it is a zoo.cfg, and not the files themselves.
    pub fn is_config(&self) -> bool {
        !self.path.is_dir() && !archive::is_one(&self.path)
    }

    pub fn place(&self) -> Result<Place, Failure> {
        if self.path.is_dir() {
            return Ok(Place::at(
                &self.path,
                self.log_dir.as_ref().unwrap_or(&self.path),
            ));
        }
        if self.log_dir.is_some() {
            let message = format!(
                "--log-dir goes with a directory, which {:?} is not",
                self.path
            );
            return Err(Failure::new(message, EXIT_CONFIG));
        }
        if archive::is_one(&self.path) {
            let dir = archive::unpack(&self.path)?;
            let place = Place::under(dir.path(), dir.path());
            return Ok(Place {
                _unpacked: Some(dir),
                ..place
            });
        }
        Ok(Place::of(&load(&self.path)?))
    }
}

impl Place {
    pub fn of(config: &Config) -> Place {
        Place::under(&config.data_dir, &config.data_log_dir)
    }

    pub fn under(data_dir: &Path, data_log_dir: &Path) -> Place {
        Place {
            ours: Layout::new(data_dir, data_log_dir),
            theirs: Dirs::new(data_dir, data_log_dir),
            _unpacked: None,
        }
    }

    /// Each directory may hold the files itself, under whatever name it has been given.
    fn at(dir: &Path, log_dir: &Path) -> Place {
        let mut place = Place::under(dir, log_dir);
        let is_ours = |dir: &Path| {
            ["manifest.1", "manifest.2"]
                .iter()
                .any(|name| dir.join(name).exists())
                || dir.ends_with("ringkeeper/damaged")
        };
        let halves = [
            (
                dir,
                &mut place.ours.snapshot_dir,
                &mut place.theirs.snapshot_dir,
            ),
            (log_dir, &mut place.ours.log_dir, &mut place.theirs.log_dir),
        ];
        for (dir, ours, theirs) in halves {
            if is_ours(dir) {
                *ours = dir.into();
            } else if !theirs.exists() {
                *theirs = dir.into();
            }
        }
        place
    }
}

/// Settings that only a start would refuse do not matter to the files.
pub fn load(path: &Path) -> Result<Config, Failure> {
    let review = config::review(path, &flags(Vec::new()), &Disk);
    review
        .and_then(|review| review.config)
        .map_err(|error| Failure::new(error, EXIT_CONFIG))
}

pub fn rng() -> SmallRng {
    SmallRng::from_rng(&mut rand::rng())
}

/// Hex needs its `0x`, as ZooKeeper prints it: digits alone would be ambiguous.
pub fn parse_id(text: &str) -> Result<u64, &'static str> {
    let parsed = match text.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => text.parse(),
    };
    parsed.map_err(|_| "write it in hex, such as 0x100000007, or in decimal")
}

pub fn parse_zxid(text: &str) -> Result<Zxid, &'static str> {
    parse_id(text).map(Zxid)
}

/// With no slash at its end, unless it is the root.
pub fn parse_path(text: &str) -> Result<String, &'static str> {
    let path = format!("/{}", text.trim_matches('/'));
    (text.starts_with('/').then_some(path)).ok_or("a path starts with /")
}

/// For a path that is to be changed. A script whose variable is empty must not reach the parent.
pub fn check_complete(path: &str) -> Result<&str, &'static str> {
    let lacks_name = path.is_empty() || path.contains("//") || (path.ends_with('/') && path != "/");
    (!lacks_name)
        .then_some(path)
        .ok_or("a name is missing from the path; write it with no / at its end")
}

/// Such as `90s`, `10m` or `1d 2h`. In ms.
pub fn parse_duration(text: &str) -> Result<i64, &'static str> {
    let span = text.parse::<Span>().ok();
    let duration = span.and_then(|it| it.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    let ms = duration.and_then(|it| it.as_millis().abs().try_into().ok());
    ms.ok_or("write a number and a unit, such as 90s, 10m, 2h or 1d")
}

/// In ms since 1970. A duration means so long ago.
pub fn parse_time(text: &str) -> Result<i64, &'static str> {
    let ago = |ms| Timestamp::now().as_millisecond() - ms;
    let time = text.parse().map(Timestamp::as_millisecond);
    let time = time.or_else(|_| parse_duration(text).map(ago));
    time.map_err(
        |_| "write it with its zone, such as 2026-03-01T14:05:00Z or 2026-03-01T15:05:00.250+01:00, or how long ago, such as 10m",
    )
}

pub fn time(ms: i64) -> String {
    Timestamp::from_millisecond(ms).map_or_else(|_| ms.to_string(), |time| format!("{time:.3}"))
}
