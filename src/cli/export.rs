//! `ringkeeper export`

use std::path::PathBuf;

use super::tool::{EXIT_DATA, Failure, Outcome, Source, say};
use crate::interop::Dirs;
use crate::interop::export::{self, Exported};
use crate::runtime::{Progress, ServeError, directories};
use crate::store::stored::{Stored, retrying};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// ZooKeeper's dataDir; its version-2/ must be absent or empty
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// ZooKeeper's dataLogDir, if that is another directory
    #[arg(long, value_name = "DIR")]
    log_to: Option<PathBuf>,
}

pub fn run(args: &Args) -> Outcome {
    let (source, disk) = (args.source.place()?.ours, Progress::default());
    let target = Dirs::new(&args.to, args.log_to.as_ref().unwrap_or(&args.to));
    retrying(&disk, &source, |_| Ok(()))?;
    let _stopped = directories::lock_to_read(source.dirs()).map_err(|error| match error {
        ServeError::Locked(dir) => {
            let message = format!(
                "a server is running on {dir:?}, and the export would lack what it acknowledges next; \
                 stop it, or for a rehearsal export a backup"
            );
            Failure::new(message, EXIT_DATA)
        }
        error => error.into(),
    })?;
    let _locks = directories::create_for_export(&target)?;
    // So that a retry knows its own files, however it spells the directories.
    let resolve = |dir: &PathBuf| dir.canonicalize().unwrap_or_else(|_| dir.clone());
    let resolved = Dirs {
        snapshot_dir: resolve(&target.snapshot_dir),
        log_dir: resolve(&target.log_dir),
    };
    let Exported {
        snapshot,
        last,
        may_be_uncommitted,
    } = export::export(&Stored::open(&disk, &source)?, &resolved)?;
    disk.clear();
    if may_be_uncommitted {
        tracing::warn!(
            "this history starts at snapshot {snapshot} and has no later txn, so if that came from a leader \
             or an import it may hold txns that never committed, which ZooKeeper cannot cut off; in an \
             ensemble that has gone on without this member, let it rejoin and log a write, then export again"
        );
    }
    say(format_args!(
        "exported snapshot {snapshot} to {:?}, and the log through txn {last} to {:?}",
        target.snapshot_dir, target.log_dir
    ));
    Ok(())
}
