//! A reply that would take too long for one turn. It is made in steps, from a frozen view, so it
//! shows the tree as it was when the request had its turn.

use std::collections::VecDeque;

use super::listing::Listing;
use crate::acl::Identities;
use crate::id::SessionId;
use crate::limits::{MULTI_READ_BYTES_MAX, SEND_STEP_BYTES, WORK_BYTES};
use crate::tree::{FrozenTree, NodeId, Walk};
use crate::wire::codes::Code;
use crate::wire::jute::Writer;

/// A piece of a reply that has been left out.
pub enum Gap {
    /// The names of a node and of its later siblings.
    Names(Option<NodeId>),
    Data(NodeId),
    /// The paths of a session's ephemerals that start so. They end the reply, after their count.
    Ephemerals(SessionId, Box<[u8]>),
    /// A result with its code, since it may yet fail.
    Listing(Box<Listing>),
}

pub struct LongReply {
    /// Until the reply is finished.
    view: Option<FrozenTree>,
    who: Identities,
    /// The reply without its gaps, and how much of it is in `made`.
    outline: Vec<u8>,
    copied: usize,
    /// Each with its place in the outline.
    gaps: VecDeque<(usize, Gap)>,
    /// For ephemerals: how far the search has come, and how many it has found.
    walk: Walk,
    found: u32,
    /// In pieces, so that growing copies nothing.
    made: VecDeque<Vec<u8>>,
    made_bytes: usize,
}

impl LongReply {
    pub fn new(
        view: FrozenTree,
        who: Identities,
        outline: Vec<u8>,
        gaps: VecDeque<(usize, Gap)>,
    ) -> LongReply {
        LongReply {
            view: Some(view),
            who,
            outline,
            copied: 0,
            gaps,
            walk: Walk::default(),
            found: 0,
            made: VecDeque::new(),
            made_bytes: 0,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.view.is_none()
    }

    /// How much it holds.
    pub fn bytes(&self) -> usize {
        let gathered = match self.gaps.front() {
            Some((_, Gap::Listing(listing))) => listing.bytes(),
            _ => 0,
        };
        self.made_bytes + self.outline.len() + gathered
    }

    /// Makes one more piece, and returns the work done.
    pub fn step(&mut self) -> usize {
        let view = self.view.as_ref().expect("it is not finished");
        let (mut piece, mut visits) = (Vec::new(), 0);
        while piece.len() < SEND_STEP_BYTES && visits < SEND_STEP_BYTES / 16 {
            let Some((at, gap)) = self.gaps.front_mut() else {
                break;
            };
            piece.extend_from_slice(&self.outline[self.copied..*at]);
            (self.copied, visits) = (*at, visits + 1);
            match gap {
                Gap::Names(Some(id)) => {
                    let node = view.node(*id);
                    piece.bytes(node.name());
                    *gap = Gap::Names(node.next_sibling());
                    continue;
                }
                Gap::Names(None) => {}
                Gap::Listing(listing) => {
                    // The size of a multiRead's listings cannot be told before they are made.
                    if self.made_bytes > MULTI_READ_BYTES_MAX && listing.outcome().is_none() {
                        listing.finish(Err(Code::BAD_ARGUMENTS));
                    }
                    visits += 4 * listing.gather(view, &self.who, SEND_STEP_BYTES / WORK_BYTES);
                    if listing.outcome().is_none() || !listing.write(&mut piece, SEND_STEP_BYTES) {
                        continue;
                    }
                }
                Gap::Data(id) => _ = piece.nullable(view.node(*id).data()),
                Gap::Ephemerals(session, prefix) => {
                    if let Some((path, node, _)) = self.walk.next(view) {
                        if node.meta.stored.session() == Some(*session) && path.starts_with(prefix)
                        {
                            piece.bytes(path);
                            self.found += 1;
                        }
                        continue;
                    }
                    let head = self.made.front_mut().unwrap_or(&mut piece);
                    head[*at - size_of::<u32>()..*at].copy_from_slice(&self.found.to_be_bytes());
                }
            }
            self.gaps.pop_front();
        }
        if self.gaps.is_empty() {
            piece.extend_from_slice(&std::mem::take(&mut self.outline)[self.copied..]);
        }
        let work = 1 + visits / 4 + piece.len() / WORK_BYTES;
        if !piece.is_empty() {
            piece.shrink_to_fit();
            self.made_bytes += piece.len();
            self.made.push_back(piece);
        }
        if self.gaps.is_empty() {
            let length = u32::try_from(self.made_bytes - size_of::<u32>()).unwrap_or(u32::MAX);
            self.made[0][..size_of::<u32>()].copy_from_slice(&length.to_be_bytes());
            self.view = None;
        }
        work
    }

    /// The next piece of a finished reply.
    pub fn pop(&mut self) -> Option<Vec<u8>> {
        assert!(self.is_finished(), "its length comes first");
        (self.made.pop_front()).inspect(|piece| self.made_bytes -= piece.len())
    }
}
