//! One thread's requests of the app workload.

use std::collections::VecDeque;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::shape::{Shape, push_hex};
use crate::bench::args::Args;
use crate::bench::request::{NewNode, Request};

/// The start of the name of each node that a multi creates. No leaf's name starts like that.
pub const TRANSIENT_PREFIX: &[u8] = b"task-";
/// How many of those nodes a thread keeps, so that each lives for a while.
const TRANSIENTS_KEPT: usize = 256;

pub struct Traffic<'a> {
    args: &'a Args,
    shape: Shape,
    random: SmallRng,
    /// Each value is a part of this.
    bytes: Vec<u8>,
    leaf: Vec<u8>,
    fresh: Vec<u8>,
    /// It starts at random, so that no other thread or run has the same names.
    serial: u64,
    /// Nodes whose creation has been acknowledged, oldest first.
    transients: VecDeque<Vec<u8>>,
    /// The one that the last multi deletes, and then the memory for the next to be acknowledged.
    retired: Vec<u8>,
}

impl<'a> Traffic<'a> {
    pub fn new(args: &'a Args, shape: Shape, seed: u64) -> Traffic<'a> {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut bytes = vec![0; 2 * args.value_size as usize];
        random.fill(&mut bytes[..]);
        Traffic {
            args,
            shape,
            random,
            bytes,
            leaf: Vec::new(),
            fresh: Vec::new(),
            serial: u64::from(rand::random::<u32>()) << 16,
            transients: VecDeque::new(),
            retired: Vec::new(),
        }
    }

    #[inline]
    pub fn choose(&mut self) -> Request<'_> {
        let leaf = self.random.random_range(0..self.shape.leaves());
        let parent_len = self.shape.leaf(leaf, &mut self.leaf);
        let (path, parent, watch) = (&self.leaf[..], &self.leaf[..parent_len], self.args.watches);
        let roll = self.random.random_range(0..100);
        // From a quarter of --value-size to seven quarters.
        let size = self.args.value_size as usize;
        let mut value = || &self.bytes[..self.random.random_range(size / 4..=2 * size - size / 4)];
        match roll {
            0..40 => Request::Get { path, watch },
            40..60 => Request::Exists { path, watch },
            60..70 => Request::List {
                path: parent,
                watch,
            },
            70..80 => Request::Set {
                path,
                value: value(),
            },
            _ => {
                self.fresh.clear();
                self.fresh.extend_from_slice(&path[..=parent_len]);
                self.fresh.extend_from_slice(TRANSIENT_PREFIX);
                if !self.args.sequential {
                    self.serial += 1;
                    push_hex::<12>(self.serial, &mut self.fresh);
                }
                let deletes = self.transients.len() > TRANSIENTS_KEPT;
                if deletes {
                    self.retired = self.transients.pop_front().expect("there are many");
                }
                Request::Transaction {
                    check: parent,
                    create: NewNode {
                        is_ephemeral: self.args.ephemeral,
                        is_sequential: self.args.sequential,
                        ..NewNode::persistent(&self.fresh, value(), self.args.node_acl())
                    },
                    set: (path, value()),
                    delete: deletes.then_some(&self.retired),
                }
            }
        }
    }

    #[inline]
    pub fn note_created(&mut self, path: &[u8]) {
        let mut copy = std::mem::take(&mut self.retired);
        path.clone_into(&mut copy);
        self.transients.push_back(copy);
    }

    /// The nodes that its multis have left.
    pub fn into_transients(self) -> impl Iterator<Item = Vec<u8>> {
        self.transients.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_request_has_its_share() {
        let args = Args::of("--workload app");
        let mut traffic = Traffic::new(&args, Shape::new("/r", 1000), 0);
        let mut counts = [0_u32; 4];
        for _ in 0..100_000 {
            counts[match traffic.choose() {
                Request::Get { .. } | Request::Exists { .. } => 0,
                Request::List { .. } => 1,
                Request::Set { .. } => 2,
                _ => 3,
            }] += 1;
        }
        assert_eq!(counts.map(|count| (count + 500) / 1000), [60, 10, 10, 20]);
    }
}
