//! `ringkeeper check`: a line for each finding, in the order in which a start would meet them.

mod data;
mod machine;

use std::fmt::Display;
use std::path::PathBuf;

use super::disk::Disk;
use super::tool::{Failure, Outcome, Place, Source, say};
use super::{EXIT_CONFIG, default_config, flags, init};
use crate::config::{self, Config};
use crate::runtime::{Credentials, Progress};

#[derive(clap::Args)]
pub struct Args {
    /// A JVM property that the server will be started with
    #[arg(short = 'D', value_name = "key=value")]
    defines: Vec<String>,
    /// A server's zoo.cfg, or a directory such as a backup, of which only the files are checked
    #[arg(value_name = "zoo.cfg|DIR", default_value = default_config())]
    path: PathBuf,
    /// The other half of a DIR, if its log is kept apart
    #[arg(long, value_name = "DIR")]
    log_dir: Option<PathBuf>,
}

pub fn run(args: &Args) -> Outcome {
    let disk = Progress::default();
    let mut report = Report {
        disk: &disk,
        failures: Vec::new(),
    };
    let (path, log_dir) = (args.path.clone(), args.log_dir.clone());
    let source = Source { path, log_dir };
    if !source.is_config() || args.log_dir.is_some() {
        let place = source.place()?;
        let config = Config::new(args.path.clone());
        data::check(&mut report, &place, &config, false);
    } else if let Some(config) = check_config(&mut report, args) {
        machine::check(&mut report, &config);
        data::check(&mut report, &Place::of(&config), &config, true);
    }
    match report.failures[..] {
        [] => Ok(()),
        [code] => Err(Failure::new("1 check failed", code)),
        [code, ..] => Err(Failure::new(
            format!("{} checks failed", report.failures.len()),
            code,
        )),
    }
}

fn check_config(report: &mut Report<'_>, args: &Args) -> Option<Config> {
    let review = config::review(&args.path, &flags(args.defines.clone()), &Disk);
    let review = review
        .map_err(|error| report.fail(EXIT_CONFIG, init::with_hint(error, &args.path)))
        .ok()?;
    for refusal in &review.refusals {
        report.fail(EXIT_CONFIG, refusal);
    }
    review
        .warnings
        .iter()
        .for_each(|warning| report.warn(warning));
    review
        .ignored
        .iter()
        .for_each(|note| report.line("ignored", note));
    review
        .flags
        .iter()
        .for_each(|note| report.line("flag", note));
    let config = review
        .config
        .map_err(|error| report.fail(EXIT_CONFIG, error))
        .ok()?;
    if let Err(error) = Credentials::load(&config.security) {
        report.fail(EXIT_CONFIG, error);
    } else if review.refusals.is_empty() {
        match &config.ensemble {
            Some(ensemble) => report.ok(format_args!(
                "{:?} is for member {}",
                args.path, ensemble.my_id
            )),
            None => report.ok(format_args!("{:?} is for a standalone server", args.path)),
        }
    }
    Some(config)
}

struct Report<'a> {
    disk: &'a Progress,
    /// The exit code of each.
    failures: Vec<u8>,
}

impl Report<'_> {
    fn ok(&self, finding: impl Display) {
        self.line("ok", finding);
    }

    fn warn(&self, finding: impl Display) {
        self.line("warning", finding);
    }

    fn fail(&mut self, code: u8, finding: impl Display) {
        self.failures.push(code);
        self.line("FAILED", finding);
    }

    fn line(&self, verdict: &str, finding: impl Display) {
        self.disk.clear();
        say(format_args!("{verdict:8}{finding}"));
    }
}
