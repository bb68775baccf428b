//! Answers from the committed tree, and the watches that they set.

mod keeper;

use std::collections::VecDeque;

use super::long_reply::{Gap, LongReply};
use crate::acl::{Identities, perm};
use crate::id::{ConnId, SessionId, Zxid};
use crate::limits::{MULTI_READ_BYTES_MAX, TURN_WORK_MAX, WORK_BYTES};
use crate::metrics::Namespaces;
use crate::tree::{Node, NodeId, Tree};
use crate::watch::{Modes, Watches};
use crate::wire::codes::{Code, EventKind};
use crate::wire::jute::Writer;
use crate::wire::keeper::Offer;
use crate::wire::records::PathList;
use crate::wire::reply;
use crate::wire::request::{self, Read, SetWatches};

/// ZooKeeper keeps a watch on a null path, where it never fires. No node can have this one.
const NULL_PATH: &[u8] = b"\xffnull";

/// The answering of one read.
pub struct Reading<'a> {
    tree: &'a Tree,
    watches: &'a mut Watches,
    conn: ConnId,
    session: SessionId,
    identities: &'a Identities,
    offer: Option<Offer>,
    namespaces: &'a mut Namespaces,
    /// Nodes visited, beyond what the size of the reply shows.
    work: usize,
    /// Set when a multiRead would pass one of its limits.
    too_large: bool,
    /// Where the reply starts in the buffer that it is written to.
    start: usize,
    /// What is left for a [`LongReply`], and its size as far as that is known.
    gaps: VecDeque<(usize, Gap)>,
    gap_bytes: usize,
}

/// How a read has ended.
pub enum Outcome {
    /// With this much work.
    Answered(usize),
    Long(Box<LongReply>),
    /// A multiRead has passed a limit, and gets no reply.
    TooLarge,
}

impl<'a> Reading<'a> {
    #[inline]
    pub fn new(
        tree: &'a Tree,
        watches: &'a mut Watches,
        conn: ConnId,
        session: SessionId,
        identities: &'a Identities,
        offer: Option<Offer>,
        namespaces: &'a mut Namespaces,
    ) -> Reading<'a> {
        Reading {
            tree,
            watches,
            conn,
            session,
            identities,
            offer,
            namespaces,
            work: 0,
            too_large: false,
            start: 0,
            gaps: VecDeque::new(),
            gap_bytes: 0,
        }
    }

    /// Writes the reply, after any events that the read turns up.
    #[inline]
    pub fn answer(
        &mut self,
        xid: i32,
        zxid: Zxid,
        read: Result<Read<'_>, Code>,
        out: &mut Vec<u8>,
    ) -> Outcome {
        if let Ok(Read::SetWatches(watches)) = read {
            self.restore_watches(watches, out);
        }
        self.start = out.len();
        reply::reply(out, xid, zxid, |out| self.body(read?, out));
        if self.too_large {
            out.truncate(self.start);
            Outcome::TooLarge
        } else if self.gaps.is_empty() {
            Outcome::Answered(self.work)
        } else {
            let (outline, gaps) = (out.split_off(self.start), std::mem::take(&mut self.gaps));
            let (view, who) = (self.tree.freeze(), self.identities.clone());
            Outcome::Long(Box::new(LongReply::new(view, who, outline, gaps)))
        }
    }

    /// Whether the reply so far, and this much more, can be made in one turn.
    #[inline]
    fn has_time_for(&self, work: usize, out: &[u8]) -> bool {
        self.work + (out.len() - self.start) / WORK_BYTES + work <= TURN_WORK_MAX
    }

    #[cold]
    fn leave_gap(&mut self, gap: Gap, bytes: usize, out: &[u8]) {
        self.gaps.push_back((out.len() - self.start, gap));
        self.gap_bytes += bytes;
    }

    #[inline]
    fn body(&mut self, read: Read<'_>, out: &mut Vec<u8>) -> Result<(), Code> {
        let tree = self.tree;
        match read {
            Read::Exists { path, watch } => {
                let node = self.readable(path, perm::READ);
                if node == Err(Code::NO_NODE) && path.contains(&0) {
                    return Err(Code::BAD_ARGUMENTS);
                }
                // A missing node is watched too, for its creation.
                self.watch(watch && node != Err(Code::NO_AUTH), path, Modes::DATA);
                tree[node?].stat().encode(out);
                self.namespaces.note_read(path, 0);
            }
            Read::GetData { path, watch } => {
                let id = match self.readable(path, perm::READ) {
                    Err(Code::NO_NODE) => return self.offered_znode(path, out),
                    found => found?,
                };
                let node = &tree[id];
                self.watch(watch, path, Modes::DATA);
                self.namespaces.note_read(path, node.data_len());
                match self.has_time_for(0, out) {
                    true => _ = out.nullable(node.data()),
                    false => self.leave_gap(Gap::Data(id), node.data_len(), out),
                }
                node.stat().encode(out);
            }
            Read::GetChildren {
                path,
                watch,
                with_stat,
            } => {
                let node = &tree[self.readable(path, perm::READ)?];
                self.watch(watch, path, Modes::CHILD);
                let (work, bytes) = (node.meta.children as usize / 8, tree.listing_bytes(node));
                let lengths = size_of::<u32>() * node.meta.children as usize;
                self.namespaces
                    .note_read(path, bytes.saturating_sub(lengths));
                if self.has_time_for(work + bytes / WORK_BYTES, out.u32(node.meta.children)) {
                    tree.list_children(node, out);
                    self.work += work;
                } else {
                    self.leave_gap(Gap::Names(node.first_child()), bytes, out);
                }
                if with_stat {
                    node.stat().encode(out);
                }
            }
            Read::GetAcl { path } => {
                let node = &tree[self.readable(path, perm::READ | perm::ADMIN)?];
                self.identities.encode_visible(tree.acl(node), out);
                node.stat().encode(out);
            }
            Read::CountDescendants { path } => match self.readable(path, perm::READ)? {
                // ZooKeeper counts paths with this prefix, and among them the root's other name.
                NodeId::ROOT => _ = out.count(tree.len() - usize::from(!path.is_empty())),
                top => _ = out.count(tree.below(&tree[top]).nodes as usize),
            },
            Read::GetEphemerals { prefix } => {
                let means_all = |prefix: &[u8]| matches!(trim(prefix), b"" | b"/");
                let prefix = prefix
                    .filter(|prefix| !means_all(prefix))
                    .unwrap_or_default();
                self.ephemerals(prefix, out);
            }
            Read::Multi(body) => {
                let reads = request::decode_multi_read(body).map_err(|_| Code::MARSHALLING)?;
                self.multi(reads, |out, _, code| reply::multi_error(out, code), out)
            }
            Read::Keeper(read) => self.keeper(read, out)?,
            Read::Sync { path } => {
                _ = out.nullable(
                    path.map(String::from_utf8_lossy)
                        .as_deref()
                        .map(str::as_bytes),
                )
            }
            Read::WhoAmI => self.identities.encode_users(out),
            Read::AddWatch { path, mode } => {
                let modes = [Modes::PERSISTENT, Modes::RECURSIVE].get(mode as usize);
                let modes = *modes.ok_or(Code::MARSHALLING)?;
                self.watch(true, path.unwrap_or(NULL_PATH), modes);
                out.int(Code::OK.0);
            }
            Read::CheckWatches { path, kind, remove } => {
                let modes = Modes::of_watcher_type(kind).ok_or(Code::MARSHALLING)?;
                let path = path.unwrap_or(NULL_PATH);
                if !self.watches.contains(self.conn, path, modes) {
                    return Err(Code::NO_WATCHER);
                }
                if remove {
                    self.watches.remove(self.conn, path, modes);
                }
            }
            Read::Ping | Read::SetWatches(_) => {}
        }
        Ok(())
    }

    fn ephemerals(&mut self, prefix: &[u8], out: &mut Vec<u8>) {
        let (tree, mut count) = (self.tree, 0_u32);
        let first = out.u32(0).len();
        for id in tree.ephemerals(self.session) {
            if !self.has_time_for(0, out) {
                out.truncate(first);
                return self.leave_gap(Gap::Ephemerals(self.session, prefix.into()), 0, out);
            }
            let path = tree.path(id);
            self.work += 1 + path.len() / WORK_BYTES;
            if path.starts_with(prefix) {
                out.bytes(&path);
                count += 1;
            }
        }
        out[first - size_of::<u32>()..first].copy_from_slice(&count.to_be_bytes());
    }

    /// Each read comes with its opcode, which `write_error` is given too.
    fn multi(
        &mut self,
        reads: Vec<(i32, Read<'_>)>,
        write_error: fn(&mut Vec<u8>, i32, Code),
        out: &mut Vec<u8>,
    ) {
        let (start, searched) = (out.len(), self.identities.bytes_searched());
        for (code, read) in reads {
            let at = out.len();
            if let Err(error) = self.body(read, reply::multi_result(out, code)) {
                out.truncate(at);
                write_error(out, code, error);
            }
            self.too_large = out.len() - start + self.gap_bytes > MULTI_READ_BYTES_MAX
                || self.identities.searched_too_much(searched);
            if self.too_large {
                break;
            }
        }
        reply::multi_end(out);
    }

    /// Fires what the client missed while it was away, and sets the rest again.
    fn restore_watches(&mut self, lists: SetWatches<'_>, out: &mut Vec<u8>) {
        let is_news = |zxid: Zxid| zxid.0 as i64 > lists.last_zxid_seen;
        let mut restore =
            |paths: PathList<'_>, modes, missed: &dyn Fn(Option<&Node>) -> Option<EventKind>| {
                for path in paths.iter() {
                    self.work += 1;
                    match missed(self.tree.find(path).map(|id| &self.tree[id])) {
                        // Nothing has checked this path, and a client can read only UTF-8.
                        Some(kind) => reply::event(
                            out,
                            Zxid::UNKNOWN,
                            kind,
                            String::from_utf8_lossy(path).as_bytes(),
                        ),
                        None => self.watch(true, path, modes),
                    }
                }
            };
        restore(lists.data, Modes::DATA, &|node| match node {
            Some(node) => is_news(node.meta.stored.mzxid).then_some(EventKind::DataChanged),
            None => Some(EventKind::Deleted),
        });
        restore(lists.exist, Modes::DATA, &|node| {
            node.map(|_| EventKind::Created)
        });
        restore(lists.child, Modes::CHILD, &|node| match node {
            Some(node) => is_news(node.meta.stored.pzxid).then_some(EventKind::ChildrenChanged),
            None => Some(EventKind::Deleted),
        });
        restore(lists.persistent, Modes::PERSISTENT, &|_| None);
        restore(lists.recursive, Modes::RECURSIVE, &|_| None);
    }

    #[inline]
    fn readable(&self, path: &[u8], perms: i32) -> Result<NodeId, Code> {
        let id = self.tree.find(path).ok_or(Code::NO_NODE)?;
        self.identities
            .require(self.tree.acl(&self.tree[id]), perms)?;
        Ok(id)
    }

    #[inline]
    fn watch(&mut self, wanted: bool, path: &[u8], modes: Modes) {
        if wanted {
            self.watches.add(self.conn, path, modes);
        }
    }
}

/// What setWatches would fire for a one-shot watch that was set when its node was `old`.
pub fn missed_event(mode: Modes, old: Option<&Node>, new: Option<&Node>) -> Option<EventKind> {
    match (old.map(|it| it.meta.stored), new.map(|it| it.meta.stored)) {
        (None, None) => None,
        (None, Some(_)) => Some(EventKind::Created),
        (Some(_), None) => Some(EventKind::Deleted),
        (Some(old), Some(new)) if mode == Modes::CHILD => {
            (old.pzxid != new.pzxid).then_some(EventKind::ChildrenChanged)
        }
        (Some(old), Some(new)) => (old.mzxid != new.mzxid).then_some(EventKind::DataChanged),
    }
}

/// Java's `trim`, which takes control characters for blanks.
fn trim(text: &[u8]) -> &[u8] {
    let start = text
        .iter()
        .position(|&byte| byte > b' ')
        .unwrap_or(text.len());
    let end = text
        .iter()
        .rposition(|&byte| byte > b' ')
        .map_or(start, |last| last + 1);
    &text[start..end]
}
