//! `ringkeeper undo`

mod plan;
mod since;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;

use self::plan::{Plan, Planner};
use self::since::Since;
use super::inspect::print::Printer;
use super::survey;
use super::tool::{
    self, EXIT_DATA, EXIT_OTHER, Failure, Outcome, Place, check_complete, parse_path, parse_time,
    parse_zxid,
};
use super::znodes::{self, past};
use super::{EXIT_CONFIG, default_config};
use crate::client::walk::{Detail, Walk, below};
use crate::client::write::{Action, Step, Writer};
use crate::client::{Client, ClientError, Request, explain};
use crate::id::Zxid;
use crate::runtime::{Progress, directories};
use crate::state::State;
use crate::store::offline::restore::Moment;
use crate::store::offline::stored::retrying;
use crate::store::{Layout, StoreError};
use crate::wire::codes::Code;

const PATIENCE: Duration = Duration::from_secs(30);
/// How long an election, or anything else that takes the server away, may hold the work up.
const OUTAGE_MAX: Duration = Duration::from_secs(120);
const RETRY_GAP: Duration = Duration::from_millis(100);
/// Of each kind of line, unless all are asked for.
const LINES_SHOWN: usize = 20;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("moment").required(true))]
#[command(
    after_help = "Run it on any member, as the server's user. `ringkeeper history` shows when the damage was done."
)]
pub struct Args {
    /// The running server's configuration file
    #[arg(value_name = "zoo.cfg", default_value = default_config())]
    config: PathBuf,
    /// This znode and those below it
    #[arg(long, value_parser = |it: &str| check_complete(it).and_then(parse_path))]
    path: String,
    /// As it was just after this txn
    #[arg(long, value_name = "ZXID", value_parser = parse_zxid, group = "moment")]
    to_zxid: Option<Zxid>,
    /// As it was then, such as 2026-03-01T14:05:00Z, or 10m for so long ago
    #[arg(long, value_name = "TIME", value_parser = parse_time, group = "moment")]
    to_time: Option<i64>,
    /// Take the old subtree from this backup
    #[arg(long, value_name = "BACKUP")]
    from: Option<PathBuf>,
    /// Also take back what was made or changed after the damage
    #[arg(long)]
    exact: bool,
    /// Show the whole plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long)]
    yes: bool,
    /// Print a JSON object on each line
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Outcome {
    let misuse = |why| Err(Failure::new(why, EXIT_CONFIG));
    if below(&args.path, "/zookeeper").is_some() {
        return misuse(
            "/zookeeper is the servers' own; set quotas and members with `ringkeeper client`",
        );
    } else if !(args.yes || args.dry_run || io::stdin().is_terminal()) {
        return misuse("there is no terminal to ask on; add --dry-run or --yes");
    }
    let layout = Place::of(&tool::load(&args.config)?).ours;
    survey::server_login(&args.config, PATIENCE)?;
    let moment = (args.to_zxid.map(Moment::Txn)).or(args.to_time.map(Moment::Time));
    let source = args.from.as_ref().unwrap_or(&args.config);
    let state = past::state_at(source, moment.expect("clap requires one"))?;
    if args.from.is_some() && !is_in_history(&layout, &state)? {
        return Err(of_another_history());
    }
    let mut since = read_since(&layout, &state, &args.path)?;
    if args.exact {
        since.overwritten.clear();
    }
    let plan = plan(&mut connect(args)?, &state, &since, args)?;
    drop(state);

    let mut out = Printer::new(args.json);
    show(&plan, &since, args, &mut out)?;
    out.flush()?;
    if args.dry_run || plan.steps.is_empty() {
        return Ok(());
    } else if !args.yes && !is_confirmed()? {
        return Err(Failure::new("nothing was changed", EXIT_OTHER));
    }
    // A new session, since the first may have ended during the question.
    let (before, writer) = carry_out(plan.steps, args)?;
    let outcome = report(before, &writer, args, &mut out);
    outcome.and(out.flush().map_err(Failure::from))
}

/// As the super user, since the ACLs that come back may name nobody else.
fn connect(args: &Args) -> Result<Client, Failure> {
    let mut client = Client::connect(survey::server_login(&args.config, PATIENCE)?)?;
    client.ask(&Request::Sync("/"))?;
    Ok(client)
}

/// A state from before this member's history passes here, and is held against the live znodes later.
fn is_in_history(layout: &Layout, state: &State) -> Result<bool, StoreError> {
    let (disk, _pin) = (Progress::default(), directories::pin(layout));
    let own = retrying(&disk, layout, |stored| {
        match state.zxid < stored.first_moment() {
            true => Ok(None),
            false => stored
                .state_at(state.zxid)
                .map(|(own, _)| Some((own.zxid, own.tree.digest()))),
        }
    });
    disk.clear();
    Ok(own?.is_none_or(|own| own == (state.zxid, state.tree.digest())))
}

fn of_another_history() -> Failure {
    let message = "that moment is not in this ensemble's past: the backup is another's, or a restore has gone back \
        before it; to copy from it, give `ringkeeper client load` the output of `ringkeeper history BACKUP --at`, with --json";
    Failure::new(message, EXIT_DATA)
}

/// A backup may be older than this member's log. All that is new then counts as from after the damage.
fn read_since(layout: &Layout, state: &State, top: &str) -> Result<Since, StoreError> {
    let (disk, _pin) = (Progress::default(), directories::pin(layout));
    let since = retrying(&disk, layout, |stored| {
        let (mut since, after) = (Since::new(state.zxid), state.zxid.max(stored.log_start()));
        stored.all_txns("reading what has happened since", after, |txn, _| {
            since.note(txn, top, &state.tree);
            Ok::<_, StoreError>(())
        })?;
        Ok(if after > state.zxid {
            since.forget_damage()
        } else {
            since
        })
    });
    disk.clear();
    since
}

fn plan(client: &mut Client, state: &State, since: &Since, args: &Args) -> Result<Plan, Failure> {
    let (top, tree, mut planner) = (&args.path[..], &state.tree, Planner::new(since, args.exact));
    if tree.find(top.as_bytes()).is_some() {
        for (end, _) in top.match_indices('/').skip(1) {
            if client.call(&Request::Exists(&top[..end], false))?.code == Code::NO_NODE {
                planner.add(past::subtree(tree, &top[..end]).next(), None);
            }
        }
    }
    let (mut was, mut walk) = (
        since.merge(past::subtree(tree, top)),
        Walk::new(top, Detail::DataAndAcl),
    );
    let is = || match walk.next(client) {
        Err(error) if error.code() == Some(Code::NO_NODE) => Ok(None),
        next => Ok(next?),
    };
    let bar = znodes::progress("compared", false);
    znodes::compare((top, || Ok(was.next())), (top, is), |was, is| {
        let path = &was.as_ref().or(is.as_ref()).expect("one side has it").path;
        if !znodes::is_servers_own(path, top) {
            // A znode that is older than the moment was there at that moment.
            if let Some(is) = is.as_ref().filter(|it| it.stat.czxid <= since.moment)
                && was.as_ref().is_none_or(|it| {
                    (it.stat.czxid, it.stat.ctime) != (is.stat.czxid, is.stat.ctime)
                })
            {
                return Err(of_another_history());
            }
            planner.add(was, is);
        }
        bar.inc(1);
        Ok(())
    })?;
    Ok(planner.finish())
}

fn verb(action: Action) -> &'static str {
    match action {
        Action::Create(_) => "create",
        Action::RaiseCounter(_) => "raise the sequence counter of",
        Action::Set(_) => "set the data of",
        Action::SetAcl(_) => "set the ACL of",
        Action::Delete(_) => "delete",
    }
}

fn show(plan: &Plan, since: &Since, args: &Args, out: &mut Printer) -> io::Result<()> {
    let shown = if args.dry_run || args.json {
        usize::MAX
    } else {
        LINES_SHOWN
    };
    for Step { znode, action } in plan.steps.iter().take(shown) {
        let (verb, path) = (verb(*action), &znode.path);
        out.either(
            json!({"step": verb, "path": path}),
            format_args!("{verb} {path}"),
        )?;
    }
    for (path, why) in plan.kept.iter().take(shown) {
        out.either(
            json!({"kept": path, "since": why}),
            format_args!("keep {path}: {why}"),
        )?;
    }
    let (steps, kept, moment) = (plan.steps.len(), plan.kept.len(), since.moment);
    if steps.max(kept) > shown {
        out.line("and more, which --dry-run lists")?;
    }
    if let Some(((session, _), first)) = since
        .damaged_by
        .zip(since.damage.first())
        .filter(|_| !args.json)
    {
        out.line(format_args!(
            "the damage is what session {session} began with txn {first}"
        ))?;
    }
    let hint = if kept > 0 && !args.exact {
        ", unless you add --exact"
    } else {
        ""
    };
    out.either(
        json!({"to_zxid": moment.to_string(), "steps": steps, "kept": kept}),
        format_args!(
            "{steps} steps take {} back to txn {moment}; {kept} znodes stay as they are{hint}",
            args.path
        ),
    )
}

fn is_confirmed() -> Result<bool, Failure> {
    eprint!("Go ahead? [y/N] ");
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Also returns the last txn before its own.
fn carry_out(steps: Vec<Step>, args: &Args) -> Result<(Zxid, Writer), Failure> {
    let mut client = connect(args)?;
    let (before, mut writer) = (client.ask(&Request::Sync("/"))?.zxid, Writer::guarded());
    let bar = znodes::progress("put back", false);
    for step in steps.into_iter().map(Some).chain([None]) {
        let mut deadline = None;
        while step.as_ref().is_none_or(|it| writer.is_full_for(it))
            && let Err(error) = writer.flush(&mut client)
        {
            let deadline = *deadline.get_or_insert(Instant::now() + OUTAGE_MAX);
            if !matches!(error, ClientError::Lost { .. }) || Instant::now() > deadline {
                let mut failure = Failure::from(error);
                failure.message += "; run the same command again to finish";
                return Err(failure);
            }
            std::thread::sleep(RETRY_GAP);
            // A server that has restarted has a new token.
            client = connect(args).unwrap_or(client);
        }
        step.map_or(Ok(()), |step| writer.push(&mut client, step))?;
        bar.inc(1);
    }
    Ok((before, writer))
}

fn report(before: Zxid, writer: &Writer, args: &Args, out: &mut Printer) -> Outcome {
    let conflicts = [
        Code::NO_NODE,
        Code::NODE_EXISTS,
        Code::BAD_VERSION,
        Code::NOT_EMPTY,
    ];
    for (Step { znode, action }, code) in &writer.refused {
        let (verb, path, why) = (verb(*action), &znode.path, explain(*code));
        let record = json!({"skipped": verb, "path": path, "since": why});
        out.either(record, format_args!("did not {verb} {path}: {why}"))?;
    }
    let (done, skipped, path) = (writer.done, writer.refused.len(), &args.path);
    out.either(
        json!({"done": done, "skipped": skipped, "undo_to_zxid": before.to_string()}),
        format_args!("made {done} changes and skipped {skipped}; to take them back, undo --path {path} --to-zxid {before}"),
    )?;
    match writer
        .refused
        .iter()
        .all(|(_, code)| conflicts.contains(code))
    {
        true => Ok(()),
        false => Err(Failure::new(
            "the server refused some steps; remove the cause, and run this again",
            EXIT_OTHER,
        )),
    }
}
