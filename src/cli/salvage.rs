//! `ringkeeper salvage`

use super::inspect::print::Printer;
use super::inspect::txns::{self, Filter};
use super::restore::Target;
use super::tool::{Outcome, Source, rng, say};
use crate::runtime::{Progress, directories};
use crate::store::offline::restore::Moment;
use crate::store::offline::salvage::{Loss, salvage};
use crate::store::{Layout, StoreError};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    target: Target,
}

pub fn run(args: &Args) -> Outcome {
    let place = args.source.place()?;
    let (source, disk) = (place.ours.clone(), Progress::default());
    let mut present = source.dirs().into_iter().filter(|dir| dir.exists());
    let Some(first) = present.next() else {
        return Err(StoreError::NoStore(source.snapshot_dir.clone()).into());
    };
    let _locks = directories::lock_to_read([first, present.next().unwrap_or(first)])?;
    let _pin = directories::pin(&source);
    if args.source.log_dir.is_none() && args.source.path.is_dir() && lacks_log(&source) {
        say("this directory holds no log; if that is kept apart, name it with --log-dir");
    }
    let (target, request, _claim) = args.target.claim(&disk, Moment::End)?;
    let (mut out, mut stranded, mut is_whole) = (Printer::new(false), 0, true);
    let salvaged = salvage(&disk, (&source, &target), request, rng(), |loss| {
        disk.clear();
        is_whole = false;
        match loss {
            Loss::Unreadable(after, through) => say(format_args!(
                "lost: the txns after {after}, through {through}, of which no whole copy is left"
            )),
            Loss::Unknown(path) => say(format_args!(
                "perhaps lost: later txns in {path:?}, since nothing whole says where the log ended"
            )),
            Loss::Stranded(txn) => {
                stranded += 1;
                // The new store is of use even if nobody reads this.
                _ = txns::print(txn, &Filter::default(), &mut out).and_then(|()| out.flush());
            }
        }
    })?;
    disk.clear();
    if stranded > 0 {
        say(format_args!(
            "lost: the {stranded} txns above, which are whole but follow a gap"
        ));
    } else if is_whole {
        say("no txn that the files vouch for is lost");
    }
    directories::give_to_owner(&target)?;
    args.target.tell("salvaged", &salvaged);
    Ok(())
}

/// The log's half of a store has the first copy of the manifest, even if it has no segment.
fn lacks_log(source: &Layout) -> bool {
    let [(dir, manifest), _] = source.manifests();
    let is_of_log = |name: &str| name == manifest || Layout::log_file_named(name).is_some();
    let mut entries = dir.read_dir().into_iter().flatten().flatten();
    !entries.any(|entry| is_of_log(&entry.file_name().to_string_lossy()))
}
