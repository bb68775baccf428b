//! The body of a ZooKeeper snapshot. Both directions can stop between any two records.

use std::time::Duration;

use foldhash::HashMap;

use crate::id::{SessionId, Zxid};
use crate::state::{FrozenState, Sessions, State};
use crate::tree::{AclId, EphemeralOwner, NewNode, StoredStat, Tree, Walk};
use crate::wire::jute::{DecodeError, Decoded, Reader, Writer};
use crate::wire::records::AclList;

const OPEN_ACL: i64 = -1;
/// Stands where a path would, after the last node. The root's own path is empty.
const END: &[u8] = b"/";

pub struct Encoder {
    state: FrozenState,
    /// Those still to write; `None` before the start.
    acls: Option<Vec<AclId>>,
    walk: Walk,
}

impl Encoder {
    pub fn new(state: FrozenState) -> Encoder {
        Encoder {
            state,
            acls: None,
            walk: Walk::default(),
        }
    }

    /// Appends records until `out` is `len` long. Returns whether the stream is complete.
    pub fn fill(&mut self, out: &mut Vec<u8>, len: usize) -> bool {
        let FrozenState { tree, sessions, .. } = &self.state;
        let acls = self.acls.get_or_insert_with(|| {
            out.count(sessions.len());
            for (session, timeout) in sessions {
                out.u64(session.0).int(timeout.as_millis() as i32);
            }
            let acls: Vec<_> = tree.acl_ids().collect();
            out.count(acls.len());
            acls
        });
        while out.len() < len {
            if let Some(id) = acls.pop() {
                out.long(acl_number(id)).raw(tree.acl(id).0);
            } else if let Some((path, node, acl)) = self.walk.next(tree) {
                let stat = &node.meta.stored;
                out.bytes(path).nullable(node.data()).long(acl_number(acl));
                out.u64(stat.czxid.0)
                    .u64(stat.mzxid.0)
                    .long(stat.ctime)
                    .long(stat.mtime);
                out.int(stat.version).int(stat.cversion).int(stat.aversion);
                out.u64(stat.owner.0).u64(stat.pzxid.0);
            } else {
                out.bytes(END);
                return true;
            }
        }
        false
    }
}

fn acl_number(id: AclId) -> i64 {
    if id == AclId::OPEN {
        OPEN_ACL
    } else {
        i64::from(id.0) + 1
    }
}

#[derive(Default)]
pub struct Decoder {
    next: Record,
    sessions: Sessions,
    acls: HashMap<i64, Box<[u8]>>,
    tree: Option<Tree>,
    is_fuzzy: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Record {
    #[default]
    SessionCount,
    Sessions(usize),
    Acls(usize),
    Node,
    None,
}

impl Decoder {
    /// For a stream that Java wrote, where a node may name an ACL that is newer than the table.
    pub fn fuzzy() -> Decoder {
        Decoder {
            is_fuzzy: true,
            ..Decoder::default()
        }
    }

    pub fn is_complete(&self) -> bool {
        self.next == Record::None
    }

    /// The path and data of the node that `rest` begins, as far as their lengths have come.
    pub fn announced_bytes(&self, rest: &[u8]) -> usize {
        let mut input = Reader::new(rest);
        let path = input.count().unwrap_or(0);
        let data = input.take(path).and_then(|_| input.count()).unwrap_or(0);
        if self.next == Record::Node {
            path + data
        } else {
            0
        }
    }

    /// Takes in every whole record at the front of `bytes`, and returns what is left.
    pub fn feed<'a>(&mut self, bytes: &'a [u8]) -> Decoded<&'a [u8]> {
        let mut input = Reader::new(bytes);
        while self.next != Record::None {
            let mut attempt = input;
            match self.record(&mut attempt) {
                Ok(next) => (self.next, input) = (next, attempt),
                Err(DecodeError::Truncated) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(input.rest())
    }

    pub fn finish(self, zxid: Zxid) -> Decoded<State> {
        let mut tree = self
            .tree
            .filter(|_| self.next == Record::None)
            .ok_or(DecodeError::Truncated)?;
        tree.recount_quotas();
        Ok(State::new(tree, self.sessions, zxid))
    }

    /// Reads one record, changing nothing unless it is whole, and says which comes next.
    fn record(&mut self, input: &mut Reader<'_>) -> Decoded<Record> {
        Ok(match self.next {
            Record::SessionCount => Record::Sessions(input.count()?),
            Record::Sessions(0) => Record::Acls(input.count()?),
            Record::Sessions(left) => {
                let (session, timeout) = (SessionId(input.u64()?), input.int()?.max(0));
                self.sessions
                    .insert(session, Duration::from_millis(timeout as u64));
                Record::Sessions(left - 1)
            }
            Record::Acls(0) => Record::Node,
            Record::Acls(left) => {
                self.acls
                    .insert(input.long()?, AclList::decode(input)?.0.into());
                Record::Acls(left - 1)
            }
            Record::Node | Record::None => match input.bytes()? {
                END => Record::None,
                path => self.node(path, input).map(|()| Record::Node)?,
            },
        })
    }

    fn node(&mut self, path: &[u8], input: &mut Reader<'_>) -> Decoded<()> {
        let (data, acl) = (input.nullable()?, input.long()?);
        let mut stored = StoredStat {
            czxid: Zxid(input.u64()?),
            mzxid: Zxid(input.u64()?),
            ctime: input.long()?,
            mtime: input.long()?,
            version: input.int()?,
            cversion: input.int()?,
            aversion: input.int()?,
            owner: EphemeralOwner(input.u64()?),
            pzxid: Zxid(input.u64()?),
            is_ttl_lookalike: false,
        };
        stored.is_ttl_lookalike =
            stored.owner.has_ttl_bits() && self.sessions.contains_key(&SessionId(stored.owner.0));
        let acl = match acl {
            OPEN_ACL => AclList::OPEN,
            number => match self.acls.get(&number) {
                Some(acl) => AclList(acl),
                // It grants nothing until the txn that set it is replayed.
                None if self.is_fuzzy => AclList(&[0; 4]),
                None => return Err(DecodeError::Invalid("ACL number")),
            },
        };
        let node = NewNode {
            path,
            data,
            acl,
            stored,
        };
        match &mut self.tree {
            Some(tree) => tree
                .restore(node)
                .map(drop)
                .map_err(|_| DecodeError::Invalid("path")),
            None if path.is_empty() => {
                self.tree = Some(Tree::with_root(node));
                Ok(())
            }
            None => Err(DecodeError::Invalid("root")),
        }
    }
}
