//! Copies out connections, sessions, ephemerals or watches, a few in each pass.

use std::ops::Bound::{Excluded, Unbounded};

use crate::commands::{Listing, Part, SessionFacts};
use crate::frontend::FrontEnd;
use crate::id::{ConnId, SessionId};
use crate::limits::{LISTING_WORK_MAX, WORK_BYTES};
use crate::sequencer::{Context, Sequencer};
use crate::tree::NodeId;
use crate::watch;

pub struct Lister {
    listing: Listing,
    /// Those not finished.
    parts: &'static [Part],
    connections_left: Option<Vec<ConnId>>,
    last_ephemeral: (SessionId, NodeId),
    last_watch: watch::Place,
}

impl Lister {
    pub fn new(parts: &'static [Part]) -> Lister {
        Lister {
            listing: Listing::default(),
            parts,
            connections_left: None,
            last_ephemeral: (SessionId::NONE, NodeId::ROOT),
            last_watch: watch::Place::START,
        }
    }

    pub fn finish(self) -> Listing {
        assert!(self.parts.is_empty());
        self.listing
    }

    /// Returns whether the listing is complete.
    pub fn step(&mut self, front_end: &FrontEnd, sequencer: &Sequencer, cx: &Context<'_>) -> bool {
        let has_more = match self.parts[0] {
            Part::Connections => self.connections(front_end, cx),
            Part::Sessions => self.sessions(sequencer, cx),
            Part::Ephemerals => {
                let tree = &cx.state.tree;
                let next = tree
                    .ephemerals_after(self.last_ephemeral)
                    .map(|(session, id)| {
                        self.last_ephemeral = (session, id);
                        Some((session, tree.path(id).into()))
                    });
                some_paths(next, &mut self.listing)
            }
            Part::DataWatches => {
                let next = front_end
                    .watches()
                    .after(self.last_watch)
                    .map(|(place, path)| {
                        self.last_watch = place;
                        Some((front_end.session_of(place.conn())?, path?.into()))
                    });
                some_paths(next, &mut self.listing)
            }
        };
        self.parts = &self.parts[usize::from(!has_more)..];
        self.parts.is_empty()
    }

    fn connections(&mut self, front_end: &FrontEnd, cx: &Context<'_>) -> bool {
        let all = || front_end.connections().collect();
        let left = self.connections_left.get_or_insert_with(all);
        let next = left.drain(left.len().saturating_sub(LISTING_WORK_MAX)..);
        let open = next.filter_map(|conn| front_end.describe(conn, cx.now));
        self.listing.connections.extend(open);
        !left.is_empty()
    }

    fn sessions(&mut self, sequencer: &Sequencer, cx: &Context<'_>) -> bool {
        let listed = &mut self.listing.sessions;
        let last = listed.last().map_or(SessionId::NONE, |session| session.id);
        let mut rest = cx.state.sessions.range((Excluded(last), Unbounded));
        listed.extend(
            rest.by_ref()
                .take(LISTING_WORK_MAX)
                .map(|(&id, &timeout)| SessionFacts {
                    id,
                    timeout,
                    deadline: sequencer.deadline(id),
                }),
        );
        rest.next().is_some()
    }
}

/// Returns whether there may be more. An entry that is not listed still counts as work.
fn some_paths(
    mut entries: impl Iterator<Item = Option<(SessionId, Box<[u8]>)>>,
    listing: &mut Listing,
) -> bool {
    let (piece, mut work) = (listing.paths.push_mut(Vec::new()), 0);
    while work < LISTING_WORK_MAX {
        let Some(entry) = entries.next() else {
            return false;
        };
        work += 1 + entry
            .as_ref()
            .map_or(0, |(_, path)| path.len() / WORK_BYTES);
        piece.extend(entry);
    }
    true
}
