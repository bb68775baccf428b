//! Commands that copy or compare subtrees.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::Session;
use crate::cli::inspect::print::Printer;
use crate::cli::tool::{EXIT_NO_NODE, EXIT_OTHER, Failure, Outcome, parse_path};
use crate::cli::znodes::{self, Next, dump, past, relative};
use crate::cli::{EXIT_CONFIG, default_config};
use crate::client::request::{ANY_VERSION, Kind};
use crate::client::walk::{Detail, Walk, Znode, below};
use crate::client::write::{Action, Step, Writer};
use crate::client::{Client, Request, explain};
use crate::wire::codes::Code;

const REFUSALS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Cp {
    from: String,
    /// The path of the copy, which must not exist
    to: String,
    /// And everything below it but ephemerals
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
}

#[derive(clap::Args)]
pub struct Load {
    /// A dump, or - for stdin
    file: PathBuf,
    /// Where its top goes [default: where it came from]
    #[arg(long, value_name = "PATH")]
    to: Option<String>,
    /// Give a znode that exists already the dump's data and ACL
    #[arg(long)]
    overwrite: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Each side is one of these:
  /path                 on this server
  zk://HOSTS/path       on another, with the same login
  file:FILE             a dump
  /path@MOMENT          in the history of the server on this machine, as of a zxid or a time such as 10m")]
pub struct Diff {
    old: String,
    new: String,
    /// The zoo.cfg, or the backup, for a moment in history
    #[arg(long, value_name = "zoo.cfg|DIR", default_value = default_config())]
    store: PathBuf,
}

/// Says how a long write has gone, and fails if any of it was refused.
pub fn report(writer: &Writer, verb: &str, out: &mut Printer) -> Outcome {
    for (step, code) in writer.refused.iter().take(REFUSALS_SHOWN) {
        tracing::warn!("{}: {}", step.znode.path, explain(*code));
    }
    let (done, refused) = (writer.done, writer.refused.len());
    out.either(
        json!({verb: done, "refused": refused}),
        format_args!("{verb} {done} znodes"),
    )?;
    match refused {
        0 => Ok(()),
        _ => Err(Failure::new(
            format!("the server refused {refused} changes"),
            EXIT_OTHER,
        )),
    }
}

fn moved(znode: Znode, from: &str, to: &str) -> Znode {
    let path = format!("{}{}", to.trim_end_matches('/'), relative(&znode, from));
    let path = if path.is_empty() { "/".into() } else { path };
    Znode { path, ..znode }
}

pub fn copy(args: &Cp, session: &mut Session) -> Outcome {
    let (from, to) = (session.absolute(&args.from), session.absolute(&args.to));
    if args.recursive && below(&to, &from).is_some() {
        return Err(Failure::new(
            "a subtree cannot be copied into itself",
            EXIT_CONFIG,
        ));
    }
    let (client, out) = session.parts()?;
    let (mut walk, mut writer) = (Walk::new(&from, Detail::DataAndAcl), Writer::default());
    walk.depth_max = if args.recursive { usize::MAX } else { 0 };
    let bar = znodes::progress("copied", false);
    while let Some(mut znode) = walk.next(client)? {
        let is_top = znode.path == from;
        if is_top && znode.kind == Kind::Ephemeral {
            znode.kind = Kind::Persistent;
        }
        if znode.kind != Kind::Ephemeral {
            let (action, znode) = (Action::Create(znode.counter()), moved(znode, &from, &to));
            writer.push(client, Step { znode, action })?;
            bar.inc(1);
        }
        // Or the rest would be mixed into what is there.
        if is_top && writer.flush(client).map(|()| writer.done)? == 0 {
            break;
        }
    }
    writer.flush(client)?;
    drop(bar);
    report(&writer, "copied", out)
}

pub fn dump(top: &str, session: &mut Session) -> Outcome {
    let top = session.absolute(top);
    let (client, mut walk) = (session.client()?, Walk::new(&top, Detail::DataAndAcl));
    client.ask(&Request::Sync(&top))?;
    dump::write(&top, || Ok(walk.next(client)?))
}

pub fn load(args: &Load, session: &mut Session) -> Outcome {
    // A fault in a file is found before anything is written.
    if args.file.is_file() {
        let mut reader = dump::Reader::open(&args.file)?;
        while reader.next()?.is_some() {}
    } else if session.is_shell && args.file == Path::new("-") {
        return Err(Failure::new(
            "stdin has the shell's commands; name a file",
            EXIT_CONFIG,
        ));
    }
    let mut reader = dump::Reader::open(&args.file)?;
    let from = reader.top.clone();
    let to = args
        .to
        .as_ref()
        .map_or(from.clone(), |it| session.absolute(it));
    let (client, out) = session.parts()?;
    let (mut writer, bar) = (Writer::default(), znodes::progress("loaded", false));
    while let Some(znode) = reader.next()? {
        if znode.kind != Kind::Ephemeral && !znodes::is_servers_own(&znode.path, &from) {
            let (action, znode) = (Action::Create(znode.counter()), moved(znode, &from, &to));
            if znode.path != "/" {
                writer.push(client, Step { znode, action })?;
            }
            bar.inc(1);
        }
    }
    writer.flush(client)?;
    if args.overwrite {
        overwrite(&mut writer, client)?;
    }
    drop(bar);
    report(&writer, "loaded", out)
}

/// Data first, since a new ACL may close a znode to this client.
fn overwrite(writer: &mut Writer, client: &mut Client) -> Outcome {
    let existing = writer
        .refused
        .extract_if(.., |(_, code)| *code == Code::NODE_EXISTS);
    let existing = Vec::from_iter(existing.map(|(step, _)| step.znode));
    let mut acls = Writer::default();
    for (writer, action) in [
        (&mut *writer, Action::Set(ANY_VERSION)),
        (&mut acls, Action::SetAcl(ANY_VERSION)),
    ] {
        for znode in existing.iter().cloned() {
            writer.push(client, Step { znode, action })?;
        }
        writer.flush(client)?;
    }
    writer.refused.append(&mut acls.refused);
    Ok(())
}

/// A top, and the function for its next znode.
type Side = (String, Box<dyn FnMut() -> Next>);

fn open_side(text: &str, args: &Diff, session: &mut Session) -> Result<Side, Failure> {
    if let Some(file) = text.strip_prefix("file:") {
        let mut reader = dump::Reader::open(Path::new(file))?;
        return Ok((reader.top.clone(), Box::new(move || reader.next())));
    }
    let moment = text.rsplit_once('@');
    if let Some((path, moment)) =
        moment.and_then(|(path, it)| Some((path, past::parse_moment(it).ok()?)))
    {
        let (top, state) = (session.absolute(path), past::state_at(&args.store, moment)?);
        let mut znodes = Vec::from_iter(past::subtree(&state.tree, &top)).into_iter();
        return Ok((top, Box::new(move || Ok(znodes.next()))));
    }
    let mut options = session.options()?;
    let mut top = session.absolute(text);
    if let Some(rest) = text.strip_prefix("zk://") {
        let other = super::settings::parse_servers(rest, options.timeout)?;
        top = parse_path(&other.chroot).unwrap_or("/".into());
        options.auth.retain(|(scheme, _)| scheme != "token");
        (options.servers, options.chroot) = (other.servers, String::new());
    }
    let (mut client, mut walk) = (
        Client::connect(options)?,
        Walk::new(&top, Detail::DataAndAcl),
    );
    client.ask(&Request::Sync(&top))?;
    let next = move || match walk.next(&mut client) {
        Err(error) if error.code() == Some(Code::NO_NODE) => Ok(None),
        next => Ok(next?),
    };
    Ok((top, Box::new(next)))
}

pub fn diff(args: &Diff, session: &mut Session) -> Outcome {
    let (old_top, old) = open_side(&args.old, args, session)?;
    let (new_top, new) = open_side(&args.new, args, session)?;
    let (out, mut count, mut is_empty) = (&mut session.out, 0, true);
    znodes::compare((&old_top, old), (&new_top, new), |old, new| {
        is_empty = false;
        let (mark, what, path) = match (&old, &new) {
            (Some(old), None) => ('-', "removed", &old.path),
            (None, Some(new)) => ('+', "added", &new.path),
            (Some(old), Some(new)) => match (old.data == new.data, old.acl == new.acl) {
                (true, true) => return Ok(()),
                (false, true) => ('~', "data", &new.path),
                (true, false) => ('~', "ACL", &new.path),
                (false, false) => ('~', "data and ACL", &new.path),
            },
            (None, None) => unreachable!("one side has each path"),
        };
        count += 1;
        let [old, new] = [&old, &new].map(|it| it.as_ref().map(|it| dump::record(it, out)));
        let detail = if mark == '~' {
            format!(": {what}")
        } else {
            String::new()
        };
        let record = json!({"path": path, "difference": what, "old": old, "new": new});
        Ok(out.either(record, format_args!("{mark} {path}{detail}"))?)
    })?;
    match count {
        _ if is_empty => Err(Failure::new("neither side exists", EXIT_NO_NODE)),
        0 => Ok(()),
        _ => Err(Failure::new(format!("{count} znodes differ"), EXIT_OTHER)),
    }
}
