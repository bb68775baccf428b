//! Commands that write one znode, or delete a subtree.

use std::io::{self, Read};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use serde_json::json;

use super::read::print_stat_if;
use super::{Session, copy};
use crate::cli::EXIT_CONFIG;
use crate::cli::inspect::print;
use crate::cli::tool::{EXIT_OTHER, Failure, Outcome, check_complete, parse_duration};
use crate::cli::znodes::{self, acl};
use crate::client::request::{ANY_VERSION, Create, Kind};
use crate::client::walk::{Detail, Walk, Znode, below};
use crate::client::write::{Action, Step, Writer};
use crate::client::{Client, Request};
use crate::wire::codes::Code;
use crate::wire::records::AclList;

/// Of a recursive delete in one txn, which other writes wait behind.
const AT_ONCE_MAX: u32 = 10_000;

#[derive(clap::Args)]
pub struct Data {
    #[arg(allow_negative_numbers = true)]
    data: Option<String>,
    /// Take the data from this file, or with - from stdin
    #[arg(long, conflicts_with = "data")]
    file: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("value").args(["data", "file"]).required(true))]
pub struct Set {
    #[arg(value_parser = complete_path)]
    path: String,
    #[command(flatten)]
    data: Data,
    /// Only if it has this version
    #[arg(short, long, default_value_t = ANY_VERSION, allow_negative_numbers = true, hide_default_value = true)]
    version: i32,
    /// Print its new Stat
    #[arg(short, long)]
    stat: bool,
}

#[derive(clap::Args)]
pub struct New {
    path: String,
    #[command(flatten)]
    data: Data,
    /// Entries such as digest:ann:HASH:cdrwa, with commas between [default: world:anyone:cdrwa]
    acl: Option<String>,
    /// Make any missing parents too
    #[arg(short, long)]
    parents: bool,
    /// Add the parent's next number to the name
    #[arg(short, long)]
    sequential: bool,
    /// It goes when the session ends
    #[arg(short, long, group = "kind")]
    ephemeral: bool,
    /// It goes when its last child does
    #[arg(short, long, group = "kind", conflicts_with = "sequential")]
    container: bool,
    /// It goes once it has had no child and no change for so long, such as 10m; a bare number is in ms
    #[arg(short, long, group = "kind", value_parser = |it: &str| it.parse().or_else(|_| parse_duration(it)))]
    ttl: Option<i64>,
}

#[derive(clap::Args)]
pub struct Rm {
    #[arg(value_parser = complete_path)]
    path: String,
    /// And everything below it
    #[arg(short, short_alias = 'R', long, conflicts_with = "version")]
    recursive: bool,
    /// Only if it has this version
    #[arg(short, long, allow_negative_numbers = true)]
    version: Option<i32>,
}

#[derive(clap::Args)]
pub struct DeleteAll {
    #[arg(value_parser = complete_path)]
    pub path: String,
    /// zkCli.sh's size of a batch, which is chosen here by itself.
    #[arg(short)]
    batch: Option<u32>,
}

#[derive(clap::Args)]
pub struct Acl {
    #[arg(value_parser = complete_path)]
    path: String,
    /// The new entries, such as world:anyone:r,sasl:ann:cdrwa
    acl: Option<String>,
    /// Set it on the whole subtree
    #[arg(short = 'R', long, requires = "acl", conflicts_with = "version")]
    recursive: bool,
    /// Only if its ACL has this version
    #[arg(short, long, allow_negative_numbers = true)]
    version: Option<i32>,
    /// Print its Stat too
    #[arg(short, long)]
    stat: bool,
}

impl Data {
    fn read(self, session: &Session) -> Result<Option<Vec<u8>>, Failure> {
        let Some(file) = self.file else {
            return Ok(self.data.map(Vec::from));
        };
        let mut data = Vec::new();
        let read = match file.to_str() {
            Some("-") if session.is_shell => Err(io::Error::other("it has the shell's commands")),
            Some("-") => io::stdin().read_to_end(&mut data).map(|_| data),
            _ => fs::read(&file),
        };
        (read.map(Some))
            .map_err(|it| Failure::new(format!("cannot read {file:?}: {it}"), EXIT_CONFIG))
    }
}

fn complete_path(text: &str) -> Result<String, &'static str> {
    check_complete(text).map(String::from)
}

fn parse_acl(text: &str) -> Result<Vec<u8>, Failure> {
    acl::parse(text).map_err(|error| Failure::new(error, EXIT_CONFIG))
}

pub fn set(args: Set, session: &mut Session) -> Outcome {
    let (path, data) = (session.absolute(&args.path), args.data.read(session)?);
    let (client, out) = session.parts()?;
    let stat = client
        .ask(&Request::Set(&path, data.as_deref(), args.version))?
        .stat()?;
    Ok(print_stat_if(args.stat, &stat, out)?)
}

pub fn create(args: New, session: &mut Session) -> Outcome {
    let (mut path, data) = (session.absolute(&args.path), args.data.read(session)?);
    if args.sequential && args.path.ends_with('/') && path != "/" {
        path.push('/');
    }
    let acl = args
        .acl
        .as_deref()
        .map_or(Ok(AclList::OPEN.0.into()), parse_acl)?;
    let plain = Create {
        path: path.as_str(),
        data: None,
        acl: &acl,
        kind: Kind::Persistent,
        is_sequential: false,
    };
    let (client, out) = session.parts()?;
    for (end, _) in path.match_indices('/').skip(1).filter(|_| args.parents) {
        let path = &path[..end];
        if client.call(&Request::Exists(path, false))?.code == Code::NO_NODE {
            let reply = client.call(&Request::Create(Create { path, ..plain }))?;
            if reply.code != Code::NODE_EXISTS {
                reply.ok(path)?;
            }
        }
    }
    let reply = client.ask(&Request::Create(Create {
        data: data.as_deref(),
        kind: match args.ttl {
            Some(ms) => Kind::Ttl(ms),
            None if args.container => Kind::Container,
            None if args.ephemeral => Kind::Ephemeral,
            None => Kind::Persistent,
        },
        is_sequential: args.sequential,
        ..plain
    }))?;
    let path = client.outside_chroot(reply.fields().bytes()?);
    Ok(out.either(json!({"path": path}), format_args!("Created {path}"))?)
}

pub fn edit(path: &str, session: &mut Session) -> Outcome {
    let path = session.absolute(path);
    let (old, stat) = session.client()?.ask(&Request::Get(&path, false))?.data()?;
    let failed = |error| Failure::new(format!("cannot edit {path}: {error}"), EXIT_OTHER);
    // Only this user can read it.
    let file = tempfile::NamedTempFile::with_prefix("znode-").map_err(failed)?;
    let old = old.unwrap_or_default();
    fs::write(&file, &old).map_err(failed)?;
    let editor = env::var("VISUAL")
        .or(env::var("EDITOR"))
        .unwrap_or("vi".into());
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("{editor} \"$0\"")])
        .arg(file.path());
    let mut editing = command.spawn().map_err(failed)?;
    let client = session.client()?;
    let status = client
        .keep_alive_during(|| editing.wait())
        .map_err(failed)?;
    let new = fs::read(&file).map_err(failed)?;
    if !status.success() {
        return Err(failed(io::Error::other(format!(
            "{editor} ended with {status}"
        ))));
    } else if new == old {
        return Ok(());
    }
    let set = Request::Set(path.as_str(), Some(&new), stat.version);
    let saved = session.client().and_then(|client| Ok(client.ask(&set)?));
    saved.map(drop).map_err(|mut failure| {
        if let Ok((_, kept)) = file.keep() {
            failure.message += &format!("; your text is in {kept:?}");
        }
        failure
    })
}

pub fn remove(args: &Rm, session: &mut Session) -> Outcome {
    if args.recursive {
        return remove_all(&args.path, session);
    }
    let (path, version) = (
        session.absolute(&args.path),
        args.version.unwrap_or(ANY_VERSION),
    );
    Ok(session
        .client()?
        .ask(&Request::Delete(&path, version))
        .map(drop)?)
}

/// A znode goes once the walk has left its subtree, so only a line of ancestors is held.
pub fn remove_all(top: &str, session: &mut Session) -> Outcome {
    let top = session.absolute(top);
    if top == "/" {
        let message = "refusing to delete everything; name each subtree";
        return Err(Failure::new(message, EXIT_CONFIG));
    }
    let (client, out) = session.parts()?;
    let (mut walk, mut writer) = (Walk::new(&top, Detail::Stat), Writer::default());
    if let Some(count) = remove_at_once(&top, client)? {
        writer.done = count;
        return copy::report(&writer, "deleted", out);
    }
    let (mut open, bar) = (Vec::<Znode>::new(), znodes::progress("deleted", false));
    loop {
        let next = walk.next(client)?;
        let is_left = |it: &mut Znode| {
            next.as_ref()
                .is_none_or(|next| below(&next.path, &it.path).is_none())
        };
        while let Some(znode) = open.pop_if(is_left) {
            let action = Action::Delete(ANY_VERSION);
            writer.push(client, Step { znode, action })?;
            bar.inc(1);
        }
        let Some(next) = next else { break };
        open.push(next);
    }
    writer.flush(client)?;
    drop(bar);
    writer.refused.retain(|(_, code)| *code != Code::NO_NODE);
    copy::report(&writer, "deleted", out)
}

/// In one txn, if the server can and the subtree is small enough. Returns how many znodes that was.
fn remove_at_once(top: &str, client: &mut Client) -> Result<Option<usize>, Failure> {
    if !client.offers("remove_recursive") || !client.offers("get_children_recursive") {
        return Ok(None);
    }
    let count = 1 + client
        .ask(&Request::ListAll(top, AT_ONCE_MAX))?
        .fields()
        .u32()?;
    let is_done =
        count <= AT_ONCE_MAX && client.call(&Request::DeleteAll(top, count))?.code == Code::OK;
    Ok(is_done.then_some(count as usize))
}

pub fn acl(args: &Acl, session: &mut Session) -> Outcome {
    let path = session.absolute(&args.path);
    let is_zk_cli = session.settings.is_zk_cli;
    let (client, out) = session.parts()?;
    let Some(new) = args.acl.as_deref().map(parse_acl).transpose()? else {
        let (acl, stat, _) = client.ask(&Request::GetAcl(&path))?.acl()?;
        let entries = print::acl(AclList(&acl));
        if out.is_json {
            return Ok(
                out.print(&json!({"path": path, "acl": entries, "aclVersion": stat.aversion}))?
            );
        }
        for entry in entries
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it.as_str())
        {
            match entry.rsplit_once(':').filter(|_| is_zk_cli) {
                Some((who, letters)) => {
                    out.line(format_args!("'{}", who.replacen(':', ",'", 1)))?;
                    let letters =
                        String::from_iter("cdrwa".chars().filter(|it| letters.contains(*it)));
                    out.line(format_args!(": {letters}"))?;
                }
                None => out.line(entry)?,
            }
        }
        return Ok(print_stat_if(args.stat, &stat, out)?);
    };
    if !args.recursive {
        let request = Request::SetAcl(path.as_str(), &new, args.version.unwrap_or(ANY_VERSION));
        return Ok(print_stat_if(
            args.stat,
            &client.ask(&request)?.stat()?,
            out,
        )?);
    }
    let (mut walk, mut writer) = (Walk::new(&path, Detail::Stat), Writer::default());
    while let Some(mut znode) = walk.next(client)? {
        if !znodes::is_servers_own(&znode.path, &path) {
            znode.acl.clone_from(&new);
            let action = Action::SetAcl(ANY_VERSION);
            writer.push(client, Step { znode, action })?;
        }
    }
    writer.flush(client)?;
    copy::report(&writer, "changed", out)
}
