//! `ringkeeper backup`

use std::fs::{self, DirBuilder, File};
use std::io::{self, IsTerminal};
use std::num::NonZero;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};

use indicatif::HumanBytes;
use jiff::Timestamp;
use jiff::civil::DateTime;

use super::tool::{EXIT_DATA, Failure, Outcome, Source, rng, say};
use super::{EXIT_CONFIG, archive};
use crate::id::StoreId;
use crate::runtime::{Progress, directories};
use crate::store::Layout;
use crate::store::offline::backup::{self, Backup, Extent};
use crate::store::offline::stored::retrying;

/// Starts the name of a file that `--keep` makes, in UTC. The store's id follows.
const SERIES_TIME: &str = "backup-%Y%m%dT%H%M%S%.3fZ";
const UNFINISHED: &str = ".unfinished-backup-";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// A directory, a file whose name ends in .tar, or - for stdout; it must not hold a backup already
    #[arg(long, value_name = "DIR|FILE.tar|-")]
    to: PathBuf,
    /// Add a file named for the time to that directory, and then remove all but the newest N of those
    #[arg(long, value_name = "N")]
    keep: Option<NonZero<usize>>,
    /// Copy only the newest snapshot and the log after it, not the whole history
    #[arg(long)]
    latest: bool,
}

pub fn run(args: &Args) -> Outcome {
    let (place, to) = (args.source.place()?, &args.to);
    let source = &place.ours;
    let is_file = to.extension().is_some_and(|it| it == "tar") && !to.is_dir();
    if args.keep.is_some() && (is_file || to == archive::STDIO) {
        return Err(Failure::new(
            "--keep needs a directory after --to",
            EXIT_CONFIG,
        ));
    }
    let store = retrying(&Progress::hidden(), source, |it| Ok(it.id()))?;
    match args.keep {
        Some(keep) => add_to_series(source, store, keep.get(), args)?,
        None if to == archive::STDIO => to_stdout(source, args)?,
        None if is_file => to_file(source, to, args)?,
        None => say(describe(&to_dir(source, to, args)?, to)),
    }
    if args.source.is_config() {
        // Anew, since another user may have made the last.
        let note = source.last_backup();
        _ = fs::remove_file(&note);
        let created = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&note);
        if let Err(error) = created {
            tracing::warn!(
                "cannot write {note:?}: {error}; last_backup_age_ms will not show this backup"
            );
        }
    }
    Ok(())
}

fn describe(Backup { first, last, bytes }: &Backup, to: &Path) -> String {
    let size = HumanBytes(*bytes);
    format!(
        "backed up and verified {size} in {to:?}; it restores to any txn from {first} to {last}"
    )
}

fn cannot_write(to: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| {
        Failure::new(
            format!("cannot write the backup to {to:?}: {error}"),
            EXIT_DATA,
        )
    }
}

fn to_dir(source: &Layout, dir: &Path, args: &Args) -> Result<Backup, Failure> {
    let extent = if args.latest {
        Extent::Latest
    } else {
        Extent::History
    };
    let (disk, _pin, target) = (
        Progress::default(),
        directories::pin(source),
        Layout::new(dir, dir),
    );
    let _locks = directories::create_for_backup(&target)?;
    let backup = retrying(&disk, source, |stored| {
        backup::back_up(stored, &target, extent, rng())
    })?;
    disk.clear();
    Ok(backup)
}

fn to_stdout(source: &Layout, args: &Args) -> Outcome {
    if io::stdout().is_terminal() {
        return Err(Failure::new(
            "a backup is not text; send it to a file or a program",
            EXIT_CONFIG,
        ));
    }
    let parent = std::env::temp_dir();
    let dir = archive::scratch(&parent, "ringkeeper-backup-").map_err(cannot_write(&parent))?;
    let backup = to_dir(source, dir.path(), args)?;
    // A reader that hangs up has no backup, so that is a failure here.
    archive::pack(dir.path(), io::BufWriter::new(io::stdout().lock()))
        .map_err(cannot_write(&args.to))?;
    eprintln!("{}", describe(&backup, &args.to));
    Ok(())
}

/// The file gets its name only once it is whole and durable.
fn to_file(source: &Layout, file: &Path, args: &Args) -> Outcome {
    if file.exists() {
        return Err(Failure::new(
            format!("{file:?} exists, and is never overwritten"),
            EXIT_DATA,
        ));
    }
    let (failed, absolute) = (cannot_write(file), path::absolute(file));
    let absolute = absolute.map_err(&failed)?;
    let parent = absolute.parent().expect("a file has one");
    make_dir(parent).map_err(&failed)?;
    let dir = archive::scratch(parent, UNFINISHED).map_err(&failed)?;
    let backup = to_dir(source, dir.path(), args)?;
    let write = || {
        let packed = tempfile::NamedTempFile::new_in(&dir)?;
        archive::pack(dir.path(), io::BufWriter::new(packed.as_file()))?;
        packed.as_file().sync_all()?;
        packed.persist_noclobber(file)?;
        parent
            .ancestors()
            .take(2)
            .try_for_each(|it| File::open(it).map_or(Ok(()), |it| it.sync_all()))
    };
    write().map_err(failed)?;
    say(describe(&backup, file));
    Ok(())
}

fn make_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// Nothing is removed unless the new backup is whole, and then only earlier ones of the same store.
fn add_to_series(source: &Layout, store: StoreId, keep: usize, args: &Args) -> Outcome {
    let (dir, failed) = (&args.to, cannot_write(&args.to));
    let lock = make_dir(dir)
        .and_then(|()| File::open(dir))
        .map_err(&failed)?;
    // NFS locks no directory, and another backup may then be under way.
    let is_alone = lock.lock().is_ok();
    let (time, ending) = (
        Timestamp::now().strftime(SERIES_TIME).to_string(),
        format!("-{:016x}.tar", store.0),
    );
    let mut earlier = Vec::new();
    for entry in fs::read_dir(dir).map_err(&failed)? {
        let path = entry.map_err(&failed)?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let made = name
            .strip_suffix(&ending)
            .filter(|it| DateTime::strptime(SERIES_TIME, it).is_ok());
        match made {
            Some(made) if *made < *time => earlier.push(path),
            Some(_) => tracing::warn!("{path:?} is dated in the future; remove it yourself"),
            None if is_alone && name.starts_with(UNFINISHED) => _ = fs::remove_dir_all(&path),
            None => {}
        }
    }
    to_file(source, &dir.join(time + &ending), args)?;
    earlier.sort_unstable();
    for old in earlier.iter().rev().skip(keep - 1) {
        fs::remove_file(old)
            .map_err(|it| Failure::new(format!("cannot remove {old:?}: {it}"), EXIT_DATA))?;
        say(format_args!("removed {old:?}"));
    }
    Ok(())
}
