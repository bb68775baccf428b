//! `ringkeeper inspect`

mod nodes;
pub mod print;
pub mod txns;

use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::path::Path;

use self::print::Printer;
use self::txns::Filter;
use super::EXIT_CONFIG;
use super::tool::{EXIT_DATA, Failure, Outcome, Place, Source};
use crate::id::Zxid;
use crate::interop;
use crate::runtime::{Progress, directories};
use crate::state::State;
use crate::store::offline::single;
use crate::store::offline::stored::{self, Stored};
use crate::store::snapshot::{self, SnapshotReader};
use crate::store::{Disk, StoreError, log};
use crate::txn::Txn;

const MAGIC_BYTES_MAX: u64 = 8;

#[derive(clap::Args)]
#[command(mut_arg("path", |path| path.value_name("FILE|zoo.cfg|DIR").help(
    "A log file or a snapshot; or a server's zoo.cfg or a directory, for its whole log"
)))]
pub struct Args {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    filter: Filter,
    /// Of a snapshot, print only this many of the largest subtrees
    #[arg(long, value_name = "COUNT")]
    largest: Option<usize>,
    /// Print a JSON object on each line, with all of the data
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Outcome {
    let mut out = Printer::new(args.json);
    let outcome = inspect(args, &mut out);
    // What came before any damage is worth seeing.
    let flushed = out.flush();
    outcome.and(flushed.map_err(Failure::from))
}

fn inspect(args: &Args, out: &mut Printer) -> Outcome {
    let (path, filter) = (&args.source.path, &args.filter);
    let disk = Progress::default();
    let mut start = Vec::new();
    let is_store = !args.source.is_config();
    if !is_store {
        start = disk.read(path, 0, disk.len(path)?.min(MAGIC_BYTES_MAX) as usize)?;
    }
    if let Some(state) = load_snapshot(&disk, path, &start)? {
        disk.clear();
        if filter.needs_txns() {
            let message = "this is a snapshot, which only --path and --session can filter";
            return Err(Failure::new(message, EXIT_CONFIG));
        }
        return Ok(nodes::print(&state, filter, args.largest, out)?);
    }
    if args.largest.is_some() {
        return Err(Failure::new("--largest needs a snapshot file", EXIT_CONFIG));
    }

    let disk = if io::stdout().is_terminal() {
        Progress::hidden()
    } else {
        disk
    };
    let mut print = |txn: &Txn<'_>| txns::print(txn, filter, out).map_err(Failure::from);
    if start.starts_with(&log::MAGIC) {
        single::segment_txns(&disk, path, |txn, _| print(txn).map(ControlFlow::Continue))
    } else if start.starts_with(interop::log::MAGIC) {
        their_log(&disk, path, &mut print)
    } else if is_store || path.extension().is_some_and(|extension| extension == "cfg") {
        whole_log(&disk, &args.source.place()?, filter, &mut print)
    } else {
        let message = format!(
            "{path:?} is not a log or a snapshot, or is a spare segment that holds nothing yet; \
             give its directory to see the whole log"
        );
        Err(Failure::new(message, EXIT_DATA))
    }
}

fn load_snapshot(disk: &dyn Disk, path: &Path, start: &[u8]) -> Result<Option<State>, Failure> {
    Ok(if start.starts_with(&snapshot::MAGIC) {
        let reader = SnapshotReader::open_any(disk, path)?;
        disk.announce("reading the snapshot", reader.file_bytes());
        Some(reader.load(disk)?)
    } else if interop::snapshot::is_one(start) {
        Some(interop::snapshot::load(disk, path)?.state)
    } else {
        None
    })
}

/// Ours if there is one, or else ZooKeeper's.
fn whole_log(
    disk: &dyn Disk,
    place: &Place,
    filter: &Filter,
    print: &mut impl FnMut(&Txn<'_>) -> Outcome,
) -> Outcome {
    let after = Zxid(filter.from_zxid.map_or(0, |zxid| zxid.0.saturating_sub(1)));
    let _pin = directories::pin(&place.ours);
    let opened = stored::retrying(disk, &place.ours, |_| Ok(()))
        .and_then(|()| Stored::open(disk, &place.ours));
    match (opened, place.theirs.list(disk)) {
        (Err(StoreError::NoStore(_)), Ok(Some(listing))) => {
            let mut logs = listing.logs_after(after).iter();
            logs.try_for_each(|(_, path)| their_log(disk, path, print))
        }
        (Err(StoreError::NoStore(_)), Err(error)) => Err(error.into()),
        (opened, _) => {
            let stored = opened?;
            let is_too_early = |time| stored.first_moment_ms().is_some_and(|first| time < first);
            if stored.log_start().counter() > 0
                && (filter.to_zxid.is_some_and(|it| it <= stored.log_start())
                    || filter.to_time.is_some_and(is_too_early))
            {
                let first = stored.first_moment();
                return Err(StoreError::BeforeHistory { first }.into());
            }
            let after = stored.segment_start(after);
            stored
                .all_txns("reading the log", after, |txn, _| print(txn))
                .map(drop)
        }
    }
}

fn their_log(disk: &dyn Disk, path: &Path, print: &mut impl FnMut(&Txn<'_>) -> Outcome) -> Outcome {
    disk.announce("reading the log", disk.len(path)?);
    if let Some(offset) = interop::log::each_txn(disk, path, |record| print(&record.txn))? {
        tracing::warn!("{path:?} ends in an unfinished write at byte {offset}");
    }
    Ok(())
}
