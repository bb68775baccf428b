//! `ringkeeper restore`

use std::path::PathBuf;

use super::tool::{Outcome, Place, Source, parse_time, parse_zxid, rng, say};
use crate::id::Zxid;
use crate::runtime::{Progress, directories};
use crate::store::restore::{self, Moment, Request, Restored};
use crate::store::stored::retrying;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// The dataDir of the new store; it must not hold one already
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// Its dataLogDir, if that is another directory
    #[arg(long, value_name = "DIR")]
    log_to: Option<PathBuf>,
    /// Stop just after this txn [default: the last]
    #[arg(long, value_name = "ZXID", value_parser = parse_zxid, conflicts_with = "to_time")]
    to_zxid: Option<Zxid>,
    /// Stop just before the first txn that is later than this, such as 2026-03-01T14:05:00Z
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to_time: Option<i64>,
    /// How far the epoch moves on, so that clients that saw later txns can connect
    #[arg(long, value_name = "EPOCHS", default_value_t = 10_000)]
    epoch_margin: u32,
}

pub fn run(args: &Args) -> Outcome {
    let source = args.source.place()?.ours;
    let target = Place::under(&args.to, args.log_to.as_ref().unwrap_or(&args.to));
    let (disk, _pin) = (Progress::default(), directories::pin(&source));
    retrying(&disk, &source, |_| Ok(()))?;
    let _locks = directories::create_and_lock(&target.ours)?;
    let beside = target.theirs.list(&disk)?;
    let moment = args
        .to_zxid
        .map(Moment::Txn)
        .or(args.to_time.map(Moment::Time));
    let request = Request {
        moment: moment.unwrap_or(Moment::End),
        epoch_margin: args.epoch_margin,
        beside: beside
            .map(|listing| listing.fingerprint(&disk))
            .transpose()?,
    };
    let Restored {
        through,
        zxid,
        nodes,
        sessions,
    } = retrying(&disk, &source, |stored| {
        restore::restore(stored, &target.ours, request, rng())
    })?;
    disk.clear();
    say(format_args!(
        "restored {nodes} znodes and {sessions} sessions, as they were after txn {through}, to {:?}; \
         the new history starts at {zxid}",
        args.to
    ));
    Ok(())
}
