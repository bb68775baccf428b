//! The body of a ZooKeeper snapshot. Both directions can stop between any two records.

use std::ops::Range;
use std::time::Duration;

use foldhash::HashMap;

use crate::id::{SessionId, Zxid};
use crate::state::{FrozenState, Sessions, State};
use crate::tree::{AclId, EphemeralOwner, Meta, NewNode, Node, Prefetch, StoredStat, Tree, Walk};
use crate::wire::jute::{DecodeError, Decoded, Reader, Writer};
use crate::wire::records::AclList;

const OPEN_ACL: i64 = -1;
/// Stands where a path would, after the last node. The root's own path is empty.
const END: &[u8] = b"/";
const NODE_RECORD_BYTES_MIN: usize = 76;
/// While one node is added, the place of the one so far ahead is fetched into the cache.
const NODES_PREFETCHED: usize = 8;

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
    acls: AclTable,
    tree: Option<Tree>,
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
        let mut decoder = Decoder::default();
        decoder.acls.is_fuzzy = true;
        decoder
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
                    .lists
                    .insert(input.long()?, AclList::decode(input)?.0.into());
                Record::Acls(left - 1)
            }
            Record::Node | Record::None => match input.bytes()? {
                END => Record::None,
                path => self.node(path, input).map(|()| Record::Node)?,
            },
        })
    }

    /// Whether all that is left is nodes below the root, which can come as [`NodeBlock`]s.
    pub fn expects_only_nodes(&self) -> bool {
        self.next == Record::Node && self.tree.is_some()
    }

    pub fn add(&mut self, block: NodeBlock) -> Decoded<()> {
        let tree = self.tree.as_mut().filter(|_| self.next == Record::Node);
        let tree = tree.ok_or(DecodeError::Invalid("block after the end"))?;
        let path_of = |(path, _): &(Range<usize>, i64)| &block.bytes[path.clone()];
        let mut ahead = block.places.iter().skip(NODES_PREFETCHED).map(path_of);
        for (mut node, place) in block.nodes.into_iter().zip(&block.places) {
            ahead.next().and_then(|path| Prefetch::place_of(path, tree));
            note_owner(&mut node.meta.stored, &self.sessions);
            let restored = tree.restore_unlinked(path_of(place), self.acls.get(place.1)?, node);
            restored.map_err(|_| DecodeError::Invalid("path"))?;
        }
        if block.is_last {
            self.next = Record::None;
        }
        Ok(())
    }

    fn node(&mut self, path: &[u8], input: &mut Reader<'_>) -> Decoded<()> {
        let (data, acl, mut stored) = fields_after_path(input)?;
        note_owner(&mut stored, &self.sessions);
        let node = NewNode {
            path,
            data,
            acl: self.acls.get(acl)?,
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

/// A snapshot's ACLs, by the numbers that its nodes have.
#[derive(Default)]
struct AclTable {
    lists: HashMap<i64, Box<[u8]>>,
    is_fuzzy: bool,
}

impl AclTable {
    #[inline]
    fn get(&self, number: i64) -> Decoded<AclList<'_>> {
        if number == OPEN_ACL {
            return Ok(AclList::OPEN);
        }
        match self.lists.get(&number) {
            Some(acl) => Ok(AclList(acl)),
            // It grants nothing until the txn that set it is replayed.
            None if self.is_fuzzy => Ok(AclList(&[0; 4])),
            None => Err(DecodeError::Invalid("ACL number")),
        }
    }
}

/// Whole node records, with all the work done on them that needs no tree. Any thread can make one.
pub struct NodeBlock {
    bytes: Vec<u8>,
    nodes: Vec<Node>,
    /// For each node, where `bytes` has its path, and the number of its ACL.
    places: Vec<(Range<usize>, i64)>,
    is_last: bool,
}

impl NodeBlock {
    pub fn decode(bytes: Vec<u8>) -> Decoded<NodeBlock> {
        let (mut input, mut is_last) = (Reader::new(&bytes), false);
        let most = bytes.len() / NODE_RECORD_BYTES_MIN;
        let (mut nodes, mut places) = (Vec::with_capacity(most), Vec::with_capacity(most));
        while !input.rest().is_empty() {
            let path = input.bytes()?;
            let path_end = bytes.len() - input.rest().len();
            if path == END && input.rest().is_empty() {
                is_last = true;
                break;
            }
            let (data, acl, stored) = fields_after_path(&mut input)?;
            nodes.push(Node::unlinked(path, data, Meta::new(path, data, stored)));
            places.push((path_end - path.len()..path_end, acl));
        }
        Ok(NodeBlock {
            bytes,
            nodes,
            places,
            is_last,
        })
    }
}

/// A node's data, the number of its ACL, and its Stat.
#[inline]
fn fields_after_path<'a>(input: &mut Reader<'a>) -> Decoded<(Option<&'a [u8]>, i64, StoredStat)> {
    let (data, acl) = (input.nullable()?, input.long()?);
    let stored = StoredStat {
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
    Ok((data, acl, stored))
}

/// Only the open sessions show that an owner with the bits of a TTL is a session.
#[inline]
fn note_owner(stored: &mut StoredStat, sessions: &Sessions) {
    stored.is_ttl_lookalike =
        stored.owner.has_ttl_bits() && sessions.contains_key(&SessionId(stored.owner.0));
}
