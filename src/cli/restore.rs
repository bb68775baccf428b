//! `ringkeeper restore`

use std::fs::File;
use std::path::PathBuf;

use super::tool::{Failure, Outcome, Place, Source, parse_time, parse_zxid, rng, say};
use crate::id::Zxid;
use crate::runtime::{Progress, directories};
use crate::store::Layout;
use crate::store::offline::restore::{self, Moment, Request, Restored};
use crate::store::offline::stored::retrying;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    target: Target,
    /// Stop just after this txn [default: the last]
    #[arg(long, value_name = "ZXID", value_parser = parse_zxid, conflicts_with = "to_time")]
    to_zxid: Option<Zxid>,
    /// Stop just before the first txn that is later than this, such as 2026-03-01T14:05:00Z, or 10m for so long ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to_time: Option<i64>,
}

/// The store that a command builds.
#[derive(clap::Args)]
pub struct Target {
    /// The dataDir of the new store; it must not hold one already
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// Its dataLogDir, if that is another directory
    #[arg(long, value_name = "DIR")]
    log_to: Option<PathBuf>,
    /// How far the epoch moves on, so that clients that saw later txns can connect
    #[arg(long, value_name = "EPOCHS", default_value_t = 10_000)]
    epoch_margin: u32,
}

impl Target {
    /// The directories are this process's for as long as the returned files are open.
    pub fn claim(
        &self,
        disk: &Progress,
        moment: Moment,
    ) -> Result<(Layout, Request, Vec<File>), Failure> {
        let Place { ours, theirs, .. } =
            Place::under(&self.to, self.log_to.as_ref().unwrap_or(&self.to));
        let locks = directories::create_and_lock(&ours)?;
        let beside = theirs.list(disk)?.map(|listing| listing.fingerprint(disk));
        let request = Request {
            moment,
            epoch_margin: self.epoch_margin,
            beside: beside.transpose()?,
        };
        Ok((ours, request, locks))
    }

    pub fn tell(&self, verb: &str, restored: &Restored) {
        let Restored {
            through,
            zxid,
            nodes,
            sessions,
        } = restored;
        say(format_args!(
            "{verb} {nodes} znodes and {sessions} sessions, as they were after txn {through}, to {:?}; \
             the new history starts at {zxid}",
            self.to
        ));
    }
}

pub fn run(args: &Args) -> Outcome {
    let place = args.source.place()?;
    let source = place.ours.clone();
    let (disk, _pin) = (Progress::default(), directories::pin(&source));
    retrying(&disk, &source, |_| Ok(()))?;
    let moment = (args.to_zxid.map(Moment::Txn)).or(args.to_time.map(Moment::Time));
    let (target, request, _locks) = args.target.claim(&disk, moment.unwrap_or(Moment::End))?;
    let restored = retrying(&disk, &source, |stored| {
        restore::restore(stored, &target, request, rng())
    })?;
    disk.clear();
    directories::give_to_owner(&target)?;
    args.target.tell("restored", &restored);
    Ok(())
}
