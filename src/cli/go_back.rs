//! `ringkeeper go-back`: leaves a stopped server's directories ready for ZooKeeper.
//!
//! The guard keeps ZooKeeper from starting until the export is whole, so this can be interrupted
//! anywhere. It deletes nothing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::tool::{self, EXIT_DATA, Failure, Outcome, Place, say};
use super::{default_config, export};
use crate::interop::export::Guard;
use crate::interop::{Dirs, guard};
use crate::runtime::{Progress, directories};
use crate::store::Disk;

#[derive(clap::Args)]
pub struct Args {
    /// The stopped server's configuration file
    #[arg(value_name = "zoo.cfg", default_value = default_config())]
    config: PathBuf,
}

pub fn run(args: &Args) -> Outcome {
    let (Place { ours, theirs, .. }, disk) =
        (Place::of(&tool::load(&args.config)?), Progress::hidden());
    // Files that root made would be closed to ZooKeeper.
    directories::check_owner(&ours)?;
    let _stopped = export::lock_stopped(&ours)?;
    check_zookeeper_has_not_run(&disk, &theirs)?;
    guard::place(&disk, &theirs)?;
    for dir in BTreeSet::from(theirs.both()) {
        let (stale, aside) = (guard::others(&disk, dir)?, aside(dir));
        if !stale.is_empty() {
            disk.create_dir(&aside)?;
            let moved = stale
                .iter()
                .try_for_each(|name| disk.rename(&dir.join(name), &aside.join(name)));
            moved.map_err(|error| {
                let message = format!(
                    "{error}; move all but the guard out of {dir:?} yourself, and run this again"
                );
                Failure::new(message, EXIT_DATA)
            })?;
            disk.sync(&aside)?;
            say(format_args!("moved ZooKeeper's old files to {aside:?}"));
        }
    }
    export::write(&ours, &theirs, Guard::Leave)?;
    guard::remove(&disk, &theirs)?;
    for dir in BTreeSet::from(ours.dirs())
        .into_iter()
        .filter(|it| it.exists())
    {
        let aside = aside(dir);
        match disk
            .rename(dir, &aside)
            .and_then(|()| disk.sync(aside.parent().unwrap_or(dir)))
        {
            Ok(()) => say(format_args!("moved ringkeeper's files to {aside:?}")),
            Err(error) => {
                tracing::warn!("{error}; empty {dir:?} yourself before ringkeeper next starts here")
            }
        }
    }
    say(format_args!("ZooKeeper can now start on {:?}", args.config));
    Ok(())
}

fn check_zookeeper_has_not_run(disk: &dyn Disk, dirs: &Dirs) -> Outcome {
    for dir in dirs.both() {
        if !guard::is_in(disk, dir)? && !guard::others(disk, dir)?.is_empty() {
            let message = format!(
                "{dir:?} has files and no guard, so they may be newer than ringkeeper's; start ZooKeeper on them, \
                 or to go on from ringkeeper's data move them aside and run this again"
            );
            return Err(Failure::new(message, EXIT_DATA));
        }
    }
    Ok(())
}

/// The first of `NAME.old`, `NAME.old.2` and so on that is free.
fn aside(dir: &Path) -> PathBuf {
    let later = (2..).map(|number: u32| format!("old.{number}"));
    let mut paths = ["old".into()]
        .into_iter()
        .chain(later)
        .map(|it| dir.with_added_extension(it));
    paths
        .find(|it| it.symlink_metadata().is_err())
        .expect("there is no end to them")
}
