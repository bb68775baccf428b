//! `ringkeeper backup`

use std::path::PathBuf;

use indicatif::HumanBytes;

use super::tool::{Outcome, Source, rng, say};
use crate::runtime::{Progress, directories};
use crate::store::Layout;
use crate::store::offline::backup::{self, Backup, Extent};
use crate::store::offline::stored::retrying;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// Where the backup goes; it must not hold one already
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// Copy only the newest snapshot and the log after it, not the whole history
    #[arg(long)]
    latest: bool,
}

pub fn run(args: &Args) -> Outcome {
    let (source, target) = (args.source.place()?.ours, Layout::new(&args.to, &args.to));
    let extent = if args.latest {
        Extent::Latest
    } else {
        Extent::History
    };
    let (disk, _pin) = (Progress::default(), directories::pin(&source));
    retrying(&disk, &source, |_| Ok(()))?;
    let _locks = directories::create_for_backup(&target)?;
    let Backup { first, last, bytes } = retrying(&disk, &source, |stored| {
        backup::back_up(stored, &target, extent, rng())
    })?;
    disk.clear();
    say(format_args!(
        "backed up and verified {} in {:?}; it restores to any txn from {first} to {last}",
        HumanBytes(bytes),
        args.to
    ));
    Ok(())
}
