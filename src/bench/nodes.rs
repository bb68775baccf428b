//! The run's own nodes: a randomly named root with numbered nodes below it.
//!
//! Removal goes by number and never lists the root, so it cannot take anyone else's node, and
//! works when the listing would be too large for a reply.

use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::ProgressBar;

use super::app::{self, Shape};
use super::args::{Args, Workload};
use super::connection::Nanos;
use super::error::Error;
use super::paths;
use super::pool::{Job, Pool};
use super::request::{NewNode, Request};
use super::share::Share;
use crate::wire::codes::Code;
use crate::wire::records::AclList;

/// Enough for more nodes than any server holds.
pub const NAME_HEX_DIGITS: usize = 10;
pub const ROOT_PREFIX: &str = "ringkeeper-bench-";
/// Children between two updates of the progress bar.
const PROGRESS_STEP: u64 = 1024;

pub fn create_root(args: &Args, pool: &mut Pool) -> Result<String, Error> {
    let parent = args.root.trim_end_matches('/');
    let root = format!("{parent}/{ROOT_PREFIX}{:08x}", rand::random::<u32>());
    let node = NewNode::persistent(root.as_bytes(), b"", args.node_acl());
    match pool.call(Request::Create(node))? {
        Code::OK => Ok(root),
        code => Err(Error::Refused {
            action: "create a node under --root",
            code,
        }),
    }
}

/// Its numbered nodes must have gone. It may be repeated.
pub fn remove_root(args: &Args, root: &str, pool: &mut Pool) -> Result<(), Error> {
    if let Some(shape) = shape_of(args, root) {
        app::remove_directories(&shape, pool)?;
    }
    paths::delete(vec![root.into()], pool)
}

/// `None` if the numbered nodes are the root's own children.
pub fn shape_of(args: &Args, root: &str) -> Option<Shape> {
    (args.workload == Workload::App).then(|| Shape::new(root, args.nodes()))
}

/// One thread's view of the children. It may name any, but creates and removes only its share.
pub struct Nodes {
    root: String,
    shape: Option<Shape>,
    /// The path of the child last asked for, rewritten in place.
    path: Vec<u8>,
    share: Share,
    /// So many of the share may exist.
    count: u64,
}

impl Nodes {
    pub fn under(root: &str, shape: Option<Shape>, share: Share) -> Nodes {
        Nodes {
            root: root.to_owned(),
            shape,
            path: format!("{root}/{:NAME_HEX_DIGITS$}", 0).into_bytes(),
            share,
            count: 0,
        }
    }

    pub fn share(&self) -> Share {
        self.share
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn root(&self) -> &str {
        &self.root
    }

    #[inline]
    pub fn path(&mut self, mut number: u64) -> &[u8] {
        if let Some(shape) = &self.shape {
            shape.leaf(number, &mut self.path);
            return &self.path;
        }
        for digit in self.path.iter_mut().rev().take(NAME_HEX_DIGITS) {
            *digit = b"0123456789abcdef"[number as usize % 16];
            number /= 16;
        }
        &self.path
    }

    /// A path not used before, which `remove` will cover.
    #[inline]
    pub fn new_path(&mut self) -> &[u8] {
        self.count += 1;
        self.path(self.share.nth(self.count - 1))
    }

    /// Creates its share of the children that the workload needs, unless `stop` is set meanwhile.
    pub fn populate(
        &mut self,
        pool: &mut Pool,
        args: &Args,
        value: &[u8],
        stop: &AtomicBool,
        bar: &ProgressBar,
    ) -> Result<(), Error> {
        let mut job = Populate {
            wanted: self.share.of(args.nodes_needed().into()),
            nodes: self,
            bar,
            acl: args.node_acl(),
            value,
            stop,
            refusal: None,
        };
        pool.run(&mut job, args.depth)?;
        refused("create the nodes to work on", job.refusal)
    }

    /// Deletes its share of the children. It may be repeated.
    pub fn remove(&mut self, pool: &mut Pool, bar: &ProgressBar) -> Result<(), Error> {
        let mut job = Remove {
            left: self.count,
            nodes: self,
            bar,
            refusal: None,
        };
        pool.run(&mut job, paths::DEPTH)?;
        refused("delete its children", job.refusal)
    }
}

fn refused(action: &'static str, refusal: Option<Code>) -> Result<(), Error> {
    refusal.map_or(Ok(()), |code| Err(Error::Refused { action, code }))
}

struct Populate<'a> {
    nodes: &'a mut Nodes,
    wanted: u64,
    value: &'a [u8],
    acl: AclList<'a>,
    stop: &'a AtomicBool,
    bar: &'a ProgressBar,
    refusal: Option<Code>,
}

impl Job for Populate<'_> {
    fn next(&mut self, _now: Nanos) -> Option<Request<'_>> {
        let go_on = self.nodes.count < self.wanted
            && self.refusal.is_none()
            && !self.stop.load(Ordering::Relaxed);
        if go_on && self.nodes.count.is_multiple_of(PROGRESS_STEP) {
            self.bar.inc(PROGRESS_STEP);
        }
        go_on.then(|| {
            Request::Create(NewNode::persistent(
                self.nodes.new_path(),
                self.value,
                self.acl,
            ))
        })
    }

    fn reply(&mut self, code: Code, _since: Nanos, _now: Nanos) {
        if code != Code::OK {
            self.refusal.get_or_insert(code);
        }
    }
}

struct Remove<'a> {
    nodes: &'a mut Nodes,
    left: u64,
    bar: &'a ProgressBar,
    refusal: Option<Code>,
}

impl Job for Remove<'_> {
    fn next(&mut self, _now: Nanos) -> Option<Request<'_>> {
        self.left = self.left.checked_sub(1)?;
        if self.left.is_multiple_of(PROGRESS_STEP) {
            self.bar.inc(PROGRESS_STEP);
        }
        Some(Request::Delete {
            path: self.nodes.path(self.nodes.share.nth(self.left)),
        })
    }

    fn reply(&mut self, code: Code, _since: Nanos, _now: Nanos) {
        // A node is absent if its create failed or never arrived.
        if code != Code::OK && code != Code::NO_NODE {
            self.refusal.get_or_insert(code);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_nothing_of_the_one_before() {
        let mut nodes = Nodes::under(
            "/r",
            None,
            Share {
                first: 1,
                stride: 3,
            },
        );
        assert_eq!(nodes.path(0xab_cdef_1234), b"/r/abcdef1234");
        assert_eq!(nodes.new_path(), b"/r/0000000001");
        assert_eq!(nodes.new_path(), b"/r/0000000004");
    }
}
