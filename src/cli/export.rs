//! `ringkeeper export`

use std::fs::File;
use std::path::{Path, PathBuf};

use super::EXIT_CONFIG;
use super::tool::{self, EXIT_DATA, Failure, Outcome, Source, say};
use crate::interop::Dirs;
use crate::interop::export::{self, Exported, Guard};
use crate::runtime::{Progress, ServeError, directories};
use crate::store::Layout;
use crate::store::offline::stored::{Stored, retrying};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// ZooKeeper's dataDir; its version-2/ must be absent or empty
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// ZooKeeper's dataLogDir, if that is another directory [default: as in zoo.cfg, for an export to its dataDir]
    #[arg(long, value_name = "DIR")]
    log_to: Option<PathBuf>,
}

pub fn run(args: &Args) -> Outcome {
    let place = args.source.place()?;
    let target = Dirs::new(&args.to, &log_target(args)?);
    let _stopped = lock_stopped(&place.ours)?;
    write(&place.ours, &target, Guard::Refuse)
}

/// No server starts on the store for as long as the returned files are open.
pub fn lock_stopped(source: &Layout) -> Result<Vec<File>, Failure> {
    retrying(&Progress::hidden(), source, |_| Ok(()))?;
    directories::lock_to_read(source.dirs()).map_err(|error| match error {
        ServeError::Locked(dir) => {
            let message = format!(
                "a server is running on {dir:?}, and the export would lack what it acknowledges next; \
                 stop it, or for a rehearsal export a backup"
            );
            Failure::new(message, EXIT_DATA)
        }
        error => error.into(),
    })
}

pub fn write(source: &Layout, target: &Dirs, guard: Guard) -> Outcome {
    let (disk, _locks) = (Progress::default(), directories::create_for_export(target)?);
    // So that a retry knows its own files, however it spells the directories.
    let resolved = Dirs {
        snapshot_dir: resolve(&target.snapshot_dir),
        log_dir: resolve(&target.log_dir),
    };
    let stored = Stored::open(&disk, source)?;
    let Exported { snapshot, last } = export::export(&stored, &resolved, guard)?;
    disk.clear();
    say(format_args!(
        "exported snapshot {snapshot} to {:?}, and the log through txn {last} to {:?}",
        target.snapshot_dir, target.log_dir
    ));
    if stored.has_secret_passwords() && !stored.is_backup() {
        say(format_args!(
            "ZooKeeper cannot check this server's session passwords. Sessions survive if it joins a \
             running ensemble. Otherwise, to keep them, first serve with \
             ringkeeper.publicSessionPasswords=true until the log says that ZooKeeper accepts every password"
        ));
    }
    Ok(())
}

/// ZooKeeper starts on a snapshot alone, with no complaint, if the log is not where it looks.
fn log_target(args: &Args) -> Result<PathBuf, Failure> {
    let is_config = args.source.is_config();
    let config = is_config.then(|| tool::load(&args.source.path));
    let in_place = (config.transpose()?).filter(|it| resolve(&it.data_dir) == resolve(&args.to));
    match (in_place.map(|config| config.data_log_dir), &args.log_to) {
        (Some(proper), Some(given)) if resolve(&proper) != resolve(given) => {
            let message = format!(
                "with {:?}, ZooKeeper looks for its log under {proper:?}, and would miss one under {given:?}; \
                 leave out --log-to",
                args.source.path
            );
            Err(Failure::new(message, EXIT_CONFIG))
        }
        (Some(proper), _) => Ok(proper),
        (None, given) => Ok(given.as_ref().unwrap_or(&args.to).clone()),
    }
}

fn resolve(dir: &Path) -> PathBuf {
    dir.canonicalize().unwrap_or_else(|_| dir.into())
}
