//! Commands that read one znode.

use std::io::{self, IsTerminal};

use serde_json::{Value, json};

use super::{Session, search};
use crate::cli::inspect::print::Printer;
use crate::cli::tool::{Outcome, time};
use crate::client::Request;
use crate::client::request::texts;
use crate::text::defused;
use crate::wire::{quorum, records};

#[derive(clap::Args)]
pub struct Ls {
    #[arg(default_value = ".")]
    path: String,
    /// The paths of the whole subtree
    #[arg(short = 'R', long)]
    recursive: bool,
    #[command(flatten)]
    extras: Extras,
}

#[derive(clap::Args)]
pub struct Get {
    path: String,
    #[command(flatten)]
    extras: Extras,
}

#[derive(clap::Args)]
pub struct Stat {
    #[arg(default_value = ".")]
    path: String,
    /// In the shell, tell of its next change
    #[arg(short, long)]
    watch: bool,
}

#[derive(clap::Args)]
pub struct Extras {
    /// Print its Stat too
    #[arg(short, long)]
    stat: bool,
    /// In the shell, tell of its next change
    #[arg(short, long)]
    watch: bool,
}

pub fn list(args: &Ls, session: &mut Session) -> Outcome {
    let path = session.absolute(&args.path);
    if args.recursive {
        return search::list_all(&path, session);
    }
    let is_bracketed = session.settings.is_zk_cli;
    let (client, out) = session.parts()?;
    let (names, stat) = client
        .ask(&Request::List(&path, args.extras.watch))?
        .children()?;
    if out.is_json {
        return Ok(
            out.print(&json!({"path": path, "children": names, "stat": stat_record(&stat)}))?
        );
    } else if is_bracketed {
        out.line(format_args!("[{}]", names.join(", ")))?;
    } else {
        names.iter().try_for_each(|name| out.line(name))?;
    }
    Ok(print_stat_if(args.extras.stat, &stat, out)?)
}

pub fn get(args: &Get, session: &mut Session) -> Outcome {
    let path = session.absolute(&args.path);
    let needs_line_end = session.is_shell || session.settings.is_zk_cli || args.extras.stat;
    let (client, out) = session.parts()?;
    let (data, stat) = client
        .ask(&Request::Get(&path, args.extras.watch))?
        .data()?;
    if out.is_json {
        let mut record = json!({"path": path});
        out.add_data(&mut record, data.as_deref());
        record["stat"] = stat_record(&stat);
        return Ok(out.print(&record)?);
    }
    let (mut data, is_terminal) = (data.unwrap_or_default(), io::stdout().is_terminal());
    if is_terminal {
        let chunks = data.utf8_chunks();
        let shown =
            chunks.map(|it| format!("{}{}", defused(it.valid()), it.invalid().escape_ascii()));
        data = String::from_iter(shown).into();
    }
    if (is_terminal || needs_line_end) && !data.ends_with(b"\n") {
        data.push(b'\n');
    }
    out.raw(&data)?;
    Ok(print_stat_if(args.extras.stat, &stat, out)?)
}

pub fn stat(args: &Stat, session: &mut Session) -> Outcome {
    let path = session.absolute(&args.path);
    let (client, out) = session.parts()?;
    let stat = client.ask(&Request::Exists(&path, args.watch))?.stat()?;
    Ok(print_stat_if(true, &stat, out)?)
}

/// Under the names, and in the order, that zkCli.sh has.
pub fn stat_record(stat: &records::Stat) -> Value {
    json!({
        "cZxid": stat.czxid.to_string(),
        "ctime": time(stat.ctime),
        "mZxid": stat.mzxid.to_string(),
        "mtime": time(stat.mtime),
        "pZxid": stat.pzxid.to_string(),
        "cversion": stat.cversion,
        "dataVersion": stat.version,
        "aclVersion": stat.aversion,
        "ephemeralOwner": format!("{:#x}", stat.ephemeral_owner),
        "dataLength": stat.data_length,
        "numChildren": stat.num_children,
    })
}

pub fn print_stat_if(is_asked: bool, stat: &records::Stat, out: &mut Printer) -> io::Result<()> {
    let record = stat_record(stat);
    if out.is_json {
        return out.print(&record);
    }
    for (name, value) in record
        .as_object()
        .filter(|_| is_asked)
        .into_iter()
        .flatten()
    {
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), String::from);
        out.line(format_args!("{name} = {text}"))?;
    }
    Ok(())
}

pub fn count_below(path: &str, session: &mut Session) -> Outcome {
    let path = session.absolute(path);
    let (client, out) = session.parts()?;
    let count = client.ask(&Request::CountBelow(&path))?.fields().int()?;
    Ok(out.either(json!({"path": path, "znodes": count}), count)?)
}

pub fn ephemerals(prefix: Option<&str>, session: &mut Session) -> Outcome {
    let prefix = session.absolute(prefix.unwrap_or("/"));
    let (client, out) = session.parts()?;
    let paths = texts(&mut client.ask(&Request::Ephemerals(&prefix))?.fields())?;
    let paths = Vec::from_iter(paths.iter().map(|it| client.outside_chroot(it.as_bytes())));
    Ok(out.either(
        json!({"ephemerals": paths}),
        format_args!("[{}]", paths.join(", ")),
    )?)
}

pub fn identities(session: &mut Session) -> Outcome {
    let (client, out) = session.parts()?;
    for (scheme, id) in client
        .ask(&Request::WhoAmI)?
        .fields()
        .items(quorum::identity)
    {
        let [scheme, id] = [scheme, id].map(String::from_utf8_lossy);
        out.either(
            json!({"scheme": scheme, "id": id}),
            format_args!("{scheme}: {id}"),
        )?;
    }
    Ok(())
}
