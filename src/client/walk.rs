//! Visits a subtree: parents first, and children in the order of their names.
//!
//! It asks for many znodes at once. It holds those, and the names of the children of their ancestors.

use std::cmp::Ordering;

use super::request::Kind;
use super::{Client, ClientError, Request};
use crate::wire::codes::Code;
use crate::wire::records::Stat;

/// Each round starts small and grows, for as long as its replies stay within this.
const ROUND_BYTES: usize = 4 << 20;
const ROUND_ZNODES_MIN: usize = 4;
const ROUND_ZNODES_MAX: usize = 512;

#[derive(Clone, Default)]
pub struct Znode {
    pub path: String,
    pub data: Option<Vec<u8>>,
    /// Encoded.
    pub acl: Vec<u8>,
    /// ZooKeeper shows a container or a TTL znode as persistent.
    pub kind: Kind,
    pub stat: Stat,
}

impl Znode {
    /// The number of its next sequential child, or 0 if making its children again would bring it that far.
    pub fn counter(&self) -> i32 {
        Some(self.stat.next_sequence())
            .filter(|&it| it > self.stat.num_children as i32)
            .unwrap_or(0)
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    Stat,
    Data,
    DataAndAcl,
}

pub struct Walk {
    /// The next is last.
    entries: Vec<Entry>,
    detail: Detail,
    round_znodes: usize,
    is_at_top: bool,
    /// The children of znodes so many names down are left out.
    pub depth_max: usize,
}

enum Entry {
    Due(String),
    Fetched(Box<Znode>),
    Refused(String, Code),
}

/// The order of a walk.
pub fn compare(one: &str, other: &str) -> Ordering {
    one.trim_end_matches('/')
        .split('/')
        .cmp(other.trim_end_matches('/').split('/'))
}

pub fn join(parent: &str, name: &str) -> String {
    format!("{}/{name}", parent.trim_end_matches('/'))
}

/// What follows `top` in a path at or below it: nothing, or names that each start with a slash.
pub fn below<'a>(path: &'a str, top: &str) -> Option<&'a str> {
    let rest = path
        .trim_end_matches('/')
        .strip_prefix(top.trim_end_matches('/'))?;
    (rest.is_empty() || rest.starts_with('/')).then_some(rest)
}

pub fn depth(path: &str) -> usize {
    path.trim_end_matches('/').matches('/').count()
}

impl Walk {
    pub fn new(top: &str, detail: Detail) -> Walk {
        Walk {
            entries: vec![Entry::Due(top.into())],
            detail,
            round_znodes: ROUND_ZNODES_MIN,
            is_at_top: true,
            depth_max: usize::MAX,
        }
    }

    /// A znode that is deleted meanwhile is left out, unless it is the top. After one that is
    /// refused, the walk can go on without its subtree.
    pub fn next(&mut self, client: &mut Client) -> Result<Option<Znode>, ClientError> {
        while let Some(entry) = self.entries.pop() {
            let is_top = !matches!(entry, Entry::Due(_)) && std::mem::take(&mut self.is_at_top);
            match entry {
                Entry::Fetched(znode) => return Ok(Some(*znode)),
                Entry::Refused(_, Code::NO_NODE) if !is_top => {}
                Entry::Refused(path, code) => return Err(ClientError::Refused { path, code }),
                due => {
                    self.entries.push(due);
                    self.fetch(client)?;
                }
            }
        }
        Ok(None)
    }

    fn fetch(&mut self, client: &mut Client) -> Result<(), ClientError> {
        client.drop_unclaimed()?;
        // Only so many of the entries ahead, or those that are fetched would pile up.
        let first = self.entries.len().saturating_sub(self.round_znodes);
        let round = self.entries.split_off(first);
        for entry in &round {
            let Entry::Due(path) = entry else { continue };
            client.send(&Request::List(path, false));
            if self.detail >= Detail::Data {
                client.send(&Request::Get(path, false));
            }
            if self.detail == Detail::DataAndAcl {
                let ask = if client.is_ringkeeper {
                    Request::Describe
                } else {
                    Request::GetAcl
                };
                client.send(&ask(path.as_str()));
            }
        }
        let mut bytes = 0;
        for entry in round {
            match entry {
                Entry::Due(path) => bytes += self.receive(path, client)?,
                done => self.entries.push(done),
            }
        }
        self.round_znodes = match bytes > ROUND_BYTES {
            true => (self.round_znodes / 2).max(ROUND_ZNODES_MIN),
            false => (self.round_znodes * 2).min(ROUND_ZNODES_MAX),
        };
        Ok(())
    }

    /// Pushes a znode's children and then itself. Returns the size of its replies.
    fn receive(&mut self, path: String, client: &mut Client) -> Result<usize, ClientError> {
        let replies = (0..=self.detail as usize).map(|_| client.receive());
        let replies = replies.collect::<Result<Vec<_>, _>>()?;
        if let Some(refusal) = replies.iter().find(|it| it.code != Code::OK) {
            self.entries.push(Entry::Refused(path, refusal.code));
            return Ok(0);
        }
        let (children, stat) = replies[0].children()?;
        if depth(&path) < self.depth_max {
            let due = children
                .iter()
                .rev()
                .map(|name| Entry::Due(join(&path, name)));
            self.entries.extend(due);
        }
        let mut znode = Znode {
            path,
            stat,
            ..Znode::default()
        };
        if let Some(reply) = replies.get(1) {
            (znode.data, znode.stat) = reply.data()?;
        }
        if let Some(reply) = replies.get(2) {
            let (acl, stat, kind) = reply.acl()?;
            (znode.acl, znode.stat.aversion, znode.kind) = (acl, stat.aversion, kind);
        }
        if znode.stat.ephemeral_owner != 0 {
            znode.kind = Kind::Ephemeral;
        }
        self.entries.push(Entry::Fetched(znode.into()));
        Ok(replies.iter().map(|it| it.fields().rest().len()).sum())
    }
}

#[test]
fn a_subtree_is_never_split_in_the_order_of_a_walk() {
    let paths = ["/", "/a", "/a/b", "/a-b", "/a.b/c", "/b"];
    assert!(paths.is_sorted_by(|one, other| compare(one, other).is_lt()));
    assert_eq!(
        [below("/a/b", "/a"), below("/a", "/"), below("/", "/")],
        [Some("/b"), Some("/a"), Some("")]
    );
    assert_eq!([below("/ab", "/a"), below("/", "/a")], [None, None]);
}
