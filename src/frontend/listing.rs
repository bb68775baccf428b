//! Keeper's listings, which look at each znode that they name. One can stop between any two znodes,
//! and go on in a frozen view of the same tree.

use std::collections::VecDeque;
use std::ops::Range;

use crate::acl::{Identities, perm};
use crate::limits::WORK_BYTES;
use crate::tree::{Node, NodeId, Nodes};
use crate::wire::codes::Code;
use crate::wire::jute::Writer;
use crate::wire::keeper::ListForm;
use crate::wire::records::Stat;

const COUNT_BYTES: usize = size_of::<u32>();

pub struct Listing {
    scope: Scope,
    next: Option<NodeId>,
    count: u32,
    /// The result in pieces: its code, the names, the Stats and the data. Each list starts with its count.
    parts: [Vec<u8>; 4],
    /// How many bytes of those are written out.
    written: usize,
    outcome: Option<Result<(), Code>>,
}

enum Scope {
    /// With the parent's Stat.
    Children(ListForm, Stat),
    Descendants {
        limit: u32,
        /// The path of the parent of `next`, which is empty for the root.
        parent: Vec<u8>,
        /// Each first child, with the place of its parent's path among the names.
        later: VecDeque<(NodeId, Range<usize>)>,
    },
}

impl Listing {
    pub fn children(parent: &Node, form: ListForm) -> Listing {
        Listing::new(parent, Scope::Children(form, parent.stat()))
    }

    pub fn descendants(top: &Node, path: &[u8], limit: u32) -> Listing {
        let parent = path.strip_suffix(b"/").unwrap_or(path).into();
        let later = VecDeque::new();
        Listing::new(
            top,
            Scope::Descendants {
                limit,
                parent,
                later,
            },
        )
    }

    fn new(top: &Node, scope: Scope) -> Listing {
        let details = match scope {
            Scope::Children(form, _) if form.details.is_some() => COUNT_BYTES,
            _ => 0,
        };
        Listing {
            scope,
            next: top.first_child(),
            count: 0,
            parts: [0, COUNT_BYTES, details, details].map(|len| vec![0; len]),
            written: 0,
            outcome: None,
        }
    }

    /// `None` until it has gathered all.
    pub fn outcome(&self) -> Option<Result<(), Code>> {
        self.outcome
    }

    /// How much it holds.
    pub fn bytes(&self) -> usize {
        self.parts.iter().map(Vec::len).sum()
    }

    /// Goes on until it has an outcome, or has done about `work_max`. Returns the work done.
    pub fn gather(&mut self, nodes: &impl Nodes, who: &Identities, work_max: usize) -> usize {
        let (bytes, mut visits, mut work) = (self.bytes() + who.bytes_searched(), 0, 0);
        while self.outcome.is_none() && work < work_max {
            match self.advance(nodes).map(|node| self.visit(node, nodes, who)) {
                Some(Ok(())) => visits += 1,
                Some(Err(code)) => self.finish(Err(code)),
                None => self.finish(Ok(())),
            }
            work = visits / 2
                + (self.bytes() + who.bytes_searched()).saturating_sub(bytes) / WORK_BYTES;
        }
        work
    }

    fn advance<'a>(&mut self, nodes: &'a impl Nodes) -> Option<&'a Node> {
        if let Scope::Descendants {
            limit,
            parent,
            later,
        } = &mut self.scope
        {
            if self.count == *limit {
                return None;
            } else if self.next.is_none() {
                let (first, path) = later.pop_front()?;
                self.next = Some(first);
                self.parts[1][path].clone_into(parent);
            }
        }
        let node = nodes.node(self.next?);
        self.next = node.next_sibling();
        Some(node)
    }

    fn visit(&mut self, node: &Node, nodes: &impl Nodes, who: &Identities) -> Result<(), Code> {
        let [_, names, stats, data] = &mut self.parts;
        let may_read = who.require(nodes.acl_of(node), perm::READ);
        match &mut self.scope {
            Scope::Children(form, _) => {
                may_read?;
                let is_ephemeral = node.meta.stored.session().is_some();
                if form
                    .is_ephemeral
                    .is_some_and(|wanted| wanted != is_ephemeral)
                {
                    return Ok(());
                }
                names.bytes(node.name());
                let [has_stats, has_data] = form.details.unwrap_or_default();
                if has_stats {
                    node.stat().encode(stats);
                }
                if has_data {
                    data.nullable(node.data());
                }
            }
            Scope::Descendants { .. } if may_read.is_err() => return Ok(()),
            Scope::Descendants { parent, later, .. } => {
                let start = names.len() + COUNT_BYTES;
                names.sized(|out| _ = out.raw(parent).raw(b"/").raw(node.name()));
                later.extend(node.first_child().map(|first| (first, start..names.len())));
            }
        }
        self.count += 1;
        Ok(())
    }

    pub fn finish(&mut self, outcome: Result<(), Code>) {
        self.outcome = Some(outcome);
        match (outcome, &self.scope) {
            (Err(_), _) => self.parts = Default::default(),
            (Ok(()), Scope::Children(_, parent)) => parent.encode(&mut self.parts[1]),
            (Ok(()), Scope::Descendants { .. }) => {}
        }
        let [code, lists @ ..] = &mut self.parts;
        code.int(outcome.err().unwrap_or(Code::OK).0);
        for list in lists.iter_mut().filter(|it| it.len() > COUNT_BYTES) {
            list[..COUNT_BYTES].copy_from_slice(&self.count.to_be_bytes());
        }
    }

    /// Adds up to `bytes_max` more of its code and its result. Returns whether that was the last.
    pub fn write(&mut self, out: &mut Vec<u8>, mut bytes_max: usize) -> bool {
        assert!(self.outcome.is_some(), "the counts come first");
        for part in &mut self.parts.iter_mut().filter(|it| !it.is_empty()) {
            let rest = &part[self.written..];
            if rest.len() > bytes_max {
                out.raw(&rest[..bytes_max]);
                self.written += bytes_max;
                return false;
            }
            out.raw(rest);
            (bytes_max, self.written) = (bytes_max - rest.len(), 0);
            *part = Vec::new();
        }
        true
    }
}
