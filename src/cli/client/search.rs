//! Commands that print the znodes of a subtree.

use regex_lite::Regex;
use serde_json::json;

use super::Session;
use super::read::stat_record;
use crate::cli::inspect::print::Printer;
use crate::cli::tool::{EXIT_OTHER, Failure, Outcome, parse_id, parse_time};
use crate::cli::znodes;
use crate::client::Client;
use crate::client::walk::{Detail, Walk, Znode, depth};
use crate::wire::codes::Code;

#[derive(clap::Args)]
pub struct Tree {
    #[arg(default_value = ".")]
    path: String,
    /// Only so many levels below it
    #[arg(short = 'L', long)]
    depth: Option<usize>,
}

#[derive(clap::Args)]
pub struct Find {
    #[arg(default_value = ".")]
    path: String,
    /// Its name matches this, in which * and ? stand for any text and any character
    #[arg(long, value_name = "GLOB", value_parser = parse_glob)]
    name: Option<Regex>,
    /// Its data has a match for this regular expression
    #[arg(long, value_name = "REGEX", value_parser = Regex::new)]
    data: Option<Regex>,
    /// It was last written before then, such as 2h for so long ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    older: Option<i64>,
    /// It has been written since then
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    newer: Option<i64>,
    /// It is an ephemeral
    #[arg(long)]
    ephemeral: bool,
    /// It is an ephemeral of this session
    #[arg(long, value_name = "ID", value_parser = parse_id)]
    owner: Option<u64>,
}

fn parse_glob(glob: &str) -> Result<Regex, regex_lite::Error> {
    let pattern = regex_lite::escape(glob)
        .replace(r"\*", ".*")
        .replace(r"\?", ".");
    Regex::new(&format!("^{pattern}$"))
}

/// Goes on past a subtree that is closed to this client, names it, and fails in the end.
pub fn each_readable(
    mut walk: Walk,
    client: &mut Client,
    mut each: impl FnMut(Znode) -> Outcome,
) -> Outcome {
    let mut closed = 0;
    loop {
        match walk.next(client) {
            Ok(Some(znode)) => each(znode)?,
            Ok(None) if closed == 0 => return Ok(()),
            Ok(None) => {
                return Err(Failure::new(
                    format!("left out {closed} subtrees"),
                    EXIT_OTHER,
                ));
            }
            Err(error) if error.code() == Some(Code::NO_AUTH) => {
                tracing::warn!("{error}");
                closed += 1;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

fn print(znode: &Znode, line: impl std::fmt::Display, out: &mut Printer) -> Outcome {
    Ok(match out.is_json {
        true => out.print(&json!({"path": znode.path, "stat": stat_record(&znode.stat)})),
        false => out.line(line),
    }?)
}

pub fn list_all(top: &str, session: &mut Session) -> Outcome {
    let (client, out) = session.parts()?;
    each_readable(Walk::new(top, Detail::Stat), client, |it| {
        print(&it, &it.path, out)
    })
}

pub fn tree(args: &Tree, session: &mut Session) -> Outcome {
    let top = session.absolute(&args.path);
    let mut walk = Walk::new(&top, Detail::Stat);
    walk.depth_max = args
        .depth
        .map_or(usize::MAX, |it| it.saturating_add(depth(&top)));
    // For each ancestor, how many of its children are still to come.
    let mut left = Vec::<u32>::new();
    let (client, out) = session.parts()?;
    each_readable(walk, client, |znode| {
        left.truncate(depth(&znode.path) - depth(&top));
        let mut line = String::new();
        match left.split_last_mut() {
            None => line += &top,
            Some((siblings, above)) => {
                *siblings = siblings.saturating_sub(1);
                line.extend(above.iter().map(|&it| if it > 0 { "│   " } else { "    " }));
                line += if *siblings > 0 {
                    "├── "
                } else {
                    "└── "
                };
                line += name_of(&znode);
            }
        }
        left.push(znode.stat.num_children);
        print(&znode, line, out)
    })
}

pub fn name_of(znode: &Znode) -> &str {
    znode.path.rsplit('/').next().unwrap_or_default()
}

pub fn find(args: &Find, session: &mut Session) -> Outcome {
    let detail = args.data.as_ref().map_or(Detail::Stat, |_| Detail::Data);
    let (walk, bar) = (
        Walk::new(&session.absolute(&args.path), detail),
        znodes::progress("searched", true),
    );
    let (client, out) = session.parts()?;
    each_readable(walk, client, |znode| {
        let (stat, data) = (&znode.stat, znode.data.as_deref().unwrap_or_default());
        let is_match = args
            .name
            .as_ref()
            .is_none_or(|it| it.is_match(name_of(&znode)))
            && args.older.is_none_or(|it| stat.mtime < it)
            && args.newer.is_none_or(|it| stat.mtime >= it)
            && (!args.ephemeral || stat.ephemeral_owner != 0)
            && args.owner.is_none_or(|it| stat.ephemeral_owner == it)
            && args
                .data
                .as_ref()
                .is_none_or(|it| it.is_match(&String::from_utf8_lossy(data)));
        bar.inc(1);
        if is_match {
            print(&znode, &znode.path, out)
        } else {
            Ok(())
        }
    })
}
