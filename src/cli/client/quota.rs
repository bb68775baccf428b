//! Quotas, which a client sets by writing znodes under `/zookeeper/quota`.

use serde_json::json;

use super::Session;
use crate::cli::EXIT_CONFIG;
use crate::cli::tool::{EXIT_OTHER, Failure, Outcome};
use crate::client::request::{ANY_VERSION, Create, Kind};
use crate::client::walk::{Detail, Walk, below};
use crate::client::{Client, Request};
use crate::wire::codes::Code;
use crate::wire::records::AclList;

const TOP: &str = "/zookeeper/quota";
const LIMITS: &str = "zookeeper_limits";
const STATS: &str = "zookeeper_stats";
/// In the order of [`Set::values`].
const KEYS: [&str; 4] = ["count", "bytes", "countHardLimit", "byteHardLimit"];
const NO_LIMIT: i64 = -1;

#[derive(clap::Args)]
pub struct Set {
    path: String,
    /// Above so many znodes, a write is logged
    #[arg(short = 'n', long)]
    count: Option<u32>,
    /// Above so many bytes, a write is logged
    #[arg(short, long)]
    bytes: Option<u64>,
    /// Above so many znodes, a write fails, if the servers have enforceQuota
    #[arg(short = 'N', long)]
    hard_count: Option<u32>,
    /// Above so many bytes, a write fails, if the servers have enforceQuota
    #[arg(short = 'B', long)]
    hard_bytes: Option<u64>,
    /// Remove the quota
    #[arg(long, conflicts_with_all = ["count", "bytes", "hard_count", "hard_bytes"])]
    remove: bool,
}

#[derive(clap::Args)]
pub struct Delete {
    path: String,
    #[arg(short = 'n')]
    count: bool,
    #[arg(short)]
    bytes: bool,
    #[arg(short = 'N')]
    hard_count: bool,
    #[arg(short = 'B')]
    hard_bytes: bool,
}

impl Set {
    fn values(&self) -> [Option<i64>; 4] {
        let (count, hard_count) = (self.count.map(u64::from), self.hard_count.map(u64::from));
        [count, self.bytes, hard_count, self.hard_bytes]
            .map(|it| Some(it?.min(i64::MAX as u64) as i64))
    }
}

/// The znode that holds the quota for a path, which a chroot would hide.
fn place_of(path: &str, session: &mut Session) -> Result<String, Failure> {
    let path = session.absolute(path);
    if path == "/" || !session.client()?.options.chroot.is_empty() {
        let message = "a quota is for a znode below the root, and is set without a chroot";
        return Err(Failure::new(message, EXIT_CONFIG));
    }
    Ok(format!("{TOP}{path}"))
}

/// `None` if there is no such znode.
fn read(client: &mut Client, place: &str, name: &str) -> Result<Option<[i64; 4]>, Failure> {
    let path = format!("{place}/{name}");
    let reply = client.call(&Request::Get(&path, false))?;
    if reply.code == Code::NO_NODE {
        return Ok(None);
    }
    let data = reply.ok(&path)?.data()?.0.unwrap_or_default();
    let text = String::from_utf8_lossy(&data);
    let field = |key| {
        let mut fields = text.split([',', ';']).filter_map(|it| it.split_once('='));
        fields
            .find(|it| it.0 == key)?
            .1
            .trim_end_matches('=')
            .parse()
            .ok()
    };
    Ok(Some(KEYS.map(|key| field(key).unwrap_or(NO_LIMIT))))
}

/// As ZooKeeper writes it. The `=` after the second number lets older servers read the first two.
fn text([count, bytes, hard_count, hard_bytes]: [i64; 4]) -> String {
    format!("count={count},bytes={bytes}=;byteHardLimit={hard_bytes};countHardLimit={hard_count}")
}

pub fn set(args: &Set, session: &mut Session) -> Outcome {
    let place = place_of(&args.path, session)?;
    let path = &place[TOP.len()..];
    let (client, out) = session.parts()?;
    if args.remove {
        return remove(client, &place);
    }
    let old = read(client, &place, LIMITS)?;
    if args.values() != [None; 4] {
        let mut limits = old.unwrap_or([NO_LIMIT; 4]);
        (limits.iter_mut().zip(args.values()))
            .for_each(|(limit, new)| *limit = new.unwrap_or(*limit));
        return match old {
            Some(_) => write(client, &place, limits),
            None => add(client, &place, limits),
        };
    }
    let limits = old.ok_or_else(|| Failure::new(format!("{path} has no quota"), EXIT_OTHER))?;
    let [znodes, bytes, ..] = read(client, &place, STATS)?.unwrap_or_default();
    let mut record = json!({"path": path, "used_znodes": znodes, "used_bytes": bytes});
    let names = ["count", "bytes", "hard_count", "hard_bytes"];
    for (name, limit) in names.into_iter().zip(limits).filter(|it| it.1 != NO_LIMIT) {
        record[name] = limit.into();
    }
    Ok(out.print(&record)?)
}

fn write(client: &mut Client, place: &str, limits: [i64; 4]) -> Outcome {
    let (path, text) = (format!("{place}/{LIMITS}"), text(limits));
    Ok(client
        .ask(&Request::Set(&path, Some(text.as_bytes()), ANY_VERSION))
        .map(drop)?)
}

/// Only the deepest quota on a path counts, so one inside another is refused.
fn add(client: &mut Client, place: &str, limits: [i64; 4]) -> Outcome {
    client.ask(&Request::Exists(&place[TOP.len()..], false))?;
    let mut walk = Walk::new(TOP, Detail::Stat);
    while let Some(znode) = walk.next(client)? {
        let holds = |one: &str, other: &str| below(one, other).is_some();
        if let Some(other) = znode
            .path
            .strip_suffix(LIMITS)
            .map(|it| it.trim_end_matches('/'))
            && (holds(other, place) || holds(place, other))
        {
            let message = format!(
                "{} has a quota, and quotas do not nest",
                &other[TOP.len()..]
            );
            return Err(Failure::new(message, EXIT_OTHER));
        }
    }
    let ends = place
        .match_indices('/')
        .map(|it| it.0)
        .filter(|&end| end > TOP.len());
    let parents = ends
        .chain([place.len()])
        .map(|end| (place[..end].to_owned(), None));
    let own = [(LIMITS, text(limits)), (STATS, "count=0,bytes=0".into())];
    for (path, data) in
        parents.chain(own.map(|(name, text)| (format!("{place}/{name}"), Some(text))))
    {
        let reply = client.call(&Request::Create(Create {
            path: &path,
            data: data.as_ref().map(String::as_bytes),
            acl: AclList::OPEN.0,
            kind: Kind::Persistent,
            is_sequential: false,
        }))?;
        if reply.code != Code::NODE_EXISTS {
            reply.ok(&path)?;
        }
    }
    Ok(())
}

fn remove(client: &mut Client, place: &str) -> Outcome {
    let [limits, stats] = [LIMITS, STATS].map(|name| format!("{place}/{name}"));
    client.ask(&Request::Delete(&limits, ANY_VERSION))?;
    client.call(&Request::Delete(&stats, ANY_VERSION))?;
    let mut parent = place;
    while parent != TOP && client.call(&Request::Delete(parent, ANY_VERSION))?.code == Code::OK {
        parent = &parent[..parent.rfind('/').unwrap_or(0)];
    }
    Ok(())
}

pub fn delete(args: &Delete, session: &mut Session) -> Outcome {
    let (place, client) = (place_of(&args.path, session)?, session.client()?);
    let chosen = [args.count, args.bytes, args.hard_count, args.hard_bytes];
    match read(client, &place, LIMITS)?.filter(|_| chosen.contains(&true)) {
        Some(old) => write(
            client,
            &place,
            std::array::from_fn(|at| if chosen[at] { NO_LIMIT } else { old[at] }),
        ),
        None => remove(client, &place),
    }
}
