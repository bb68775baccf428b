//! `ringkeeper history`

pub mod changes;
mod groups;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use self::changes::Replay;
use self::groups::Groups;
use super::inspect::print::Printer;
use super::survey::Home;
use super::tool::{EXIT_NO_NODE, Failure, Outcome, Source, parse_path, parse_time, parse_zxid};
use super::znodes::{dump, past};
use super::{EXIT_CONFIG, default_config};
use crate::id::Zxid;
use crate::runtime::{Progress, directories};
use crate::state::State;
use crate::store::offline::restore::{self, Moment};
use crate::store::offline::stored::{Stored, retrying};
use crate::store::{Layout, StoreError};

const PATIENCE: Duration = Duration::from_secs(5);
const POLL_GAP: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(
    after_help = "Run it as the server's user. A TIME is like 2026-03-01T14:05:00Z, or 10m for so long ago."
)]
pub struct Args {
    /// A server's configuration file, or a dataDir or a backup
    #[arg(value_name = "zoo.cfg|DIR", default_value = default_config())]
    source: PathBuf,
    /// This znode and those below it
    #[arg(long, value_parser = parse_path)]
    path: String,
    /// Show the subtree as it was then; with --json, as a dump
    #[arg(long, value_name = "ZXID|TIME", value_parser = past::parse_moment)]
    #[arg(conflicts_with_all = ["from_zxid", "from_time", "follow"])]
    at: Option<Moment>,
    /// Start with this txn [default: the oldest]
    #[arg(long, value_name = "ZXID", value_parser = parse_zxid, conflicts_with = "from_time")]
    from_zxid: Option<Zxid>,
    /// Start at this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from_time: Option<i64>,
    /// Go on with each txn as it commits, and group nothing
    #[arg(long)]
    follow: bool,
    /// Print a JSON object on each line, with all of the data
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Outcome {
    let mut out = Printer::new(args.json);
    let outcome = match args.at {
        Some(moment) => show_subtree(args, moment, &mut out),
        None => show_changes(args, &mut out),
    };
    outcome.and(out.flush().map_err(Failure::from))
}

fn show_subtree(args: &Args, moment: Moment, out: &mut Printer) -> Outcome {
    let state = past::state_at(&args.source, moment)?;
    let mut znodes = past::subtree(&state.tree, &args.path).peekable();
    if znodes.peek().is_none() {
        let message = format!("{} did not exist after txn {}", args.path, state.zxid);
        return Err(Failure::new(message, EXIT_NO_NODE));
    }
    match args.json {
        true => dump::write(&args.path, || Ok(znodes.next())),
        false => Ok(znodes.try_for_each(|it| out.print(&dump::record(&it, out)))?),
    }
}

fn show_changes(args: &Args, out: &mut Printer) -> Outcome {
    let source = Source::at(&args.source);
    let place = source.place()?;
    let layout = place.ours.clone();
    let home = source
        .is_config()
        .then(|| Home::of(&args.source, false, PATIENCE));
    let home = match home {
        Some(home) if args.follow => Some(home?),
        None if args.follow => {
            return Err(Failure::new(
                "--follow needs a running server's zoo.cfg",
                EXIT_CONFIG,
            ));
        }
        home => home.and_then(Result::ok),
    };
    let committed = || home.as_ref().and_then(past::committed);
    let mut replay = start(args, &layout, committed().unwrap_or(Zxid::UNKNOWN))?;
    if !args.follow {
        let mut groups = Groups::default();
        let through = committed().unwrap_or(Zxid::UNKNOWN);
        let read = read_on(&layout, &mut replay, through, &mut |change| {
            groups.add(change, out)
        });
        return read.and(groups.finish(out).map_err(Failure::from));
    }
    loop {
        // A member that does not serve cannot tell what has committed.
        if let Some(through) = committed().filter(|it| *it > replay.zxid()) {
            read_on(&layout, &mut replay, through, &mut |change| {
                out.print(&change.record(out))
            })?;
            out.flush()?;
        }
        std::thread::sleep(POLL_GAP);
    }
}

/// At the state before the first txn that is asked for, or an earlier one if that has not committed.
fn start(args: &Args, layout: &Layout, committed: Zxid) -> Result<Replay, Failure> {
    let (disk, _pin) = (Progress::default(), directories::pin(layout));
    let before = |zxid: Zxid| Moment::Txn(Zxid(zxid.0.saturating_sub(1)));
    let moment = (args.from_zxid.map(before)).or(args.from_time.map(|it| Moment::Time(it - 1)));
    let replay = retrying(&disk, layout, |stored| {
        let oldest = || Ok(stored.state_at(stored.first_moment())?.0);
        let state = match moment {
            None => oldest(),
            // A consumer resumes one past its last zxid, which the next epoch need not have.
            Some(Moment::Txn(zxid)) if zxid >= stored.first_moment() => {
                Ok(stored.state_at(zxid)?.0)
            }
            Some(moment) => match restore::state_at(stored, moment) {
                // Nothing came before a new tree.
                Err(StoreError::BeforeHistory { first }) if first.counter() == 0 => oldest(),
                state => state,
            },
        };
        let mut state: State = state?;
        let ignored = args
            .from_zxid
            .map_or(state.zxid, |it| Zxid(it.0.saturating_sub(1)));
        if state.zxid > committed {
            state = stored.state_at(committed.max(stored.first_moment()))?.0;
        }
        let mut replay = Replay::new(state, &args.path).ignoring_through(ignored);
        replay.learn_authors(stored)?;
        Ok(replay)
    });
    disk.clear();
    replay.map_err(|it| past::with_other_members(it, &args.source, moment.unwrap_or(Moment::End)))
}

/// A try that a running server spoils goes on from where it was.
fn read_on(
    layout: &Layout,
    replay: &mut Replay,
    through: Zxid,
    each: &mut dyn FnMut(changes::Change) -> std::io::Result<()>,
) -> Outcome {
    let (disk, _pin) = (Progress::hidden(), directories::pin(layout));
    let mut printed = Ok(());
    retrying(&disk, layout, |stored: &Stored<'_>| {
        if replay.zxid() < stored.log_start() {
            let first = stored.first_moment();
            return Err(StoreError::BeforeHistory { first });
        }
        stored.txns(replay.zxid(), |txn, bytes| {
            if txn.header.zxid > through || printed.is_err() {
                return Ok::<_, StoreError>(ControlFlow::Break(()));
            }
            printed = replay
                .apply(txn, bytes)
                .into_iter()
                .try_for_each(&mut *each);
            Ok(ControlFlow::Continue(()))
        })
    })?;
    Ok(printed?)
}
