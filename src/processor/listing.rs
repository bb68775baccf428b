//! Copies out connections, sessions, ephemerals or watches, a few in each pass.

use std::ops::Bound::{Excluded, Unbounded};

use super::Core;
use super::client::{Client, Phase};
use super::clients::Clients;
use crate::commands::{ConnectionFacts, Listing, Part, SessionFacts};
use crate::id::{ConnId, SessionId};
use crate::limits::{LISTING_WORK_MAX, WORK_BYTES};
use crate::tree::NodeId;
use crate::watch;

pub struct Lister {
    pub listing: Listing,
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

    /// Returns whether the listing is complete.
    pub fn step(&mut self, core: &Core, clients: &Clients) -> bool {
        let has_more = match self.parts[0] {
            Part::Connections => self.connections(core, clients),
            Part::Sessions => self.sessions(core),
            Part::Ephemerals => {
                let tree = &core.state.tree;
                let next = tree
                    .ephemerals_after(self.last_ephemeral)
                    .map(|(session, id)| {
                        self.last_ephemeral = (session, id);
                        Some((session, tree.path(id).into()))
                    });
                some_paths(next, &mut self.listing)
            }
            Part::DataWatches => {
                let next = core.watches.after(self.last_watch).map(|(place, path)| {
                    self.last_watch = place;
                    Some((clients.all.get(&place.conn())?.session, path?.into()))
                });
                some_paths(next, &mut self.listing)
            }
        };
        self.parts = &self.parts[usize::from(!has_more)..];
        self.parts.is_empty()
    }

    fn connections(&mut self, core: &Core, clients: &Clients) -> bool {
        let all = || clients.all.keys().copied().collect();
        let left = self.connections_left.get_or_insert_with(all);
        let next = left.drain(left.len().saturating_sub(LISTING_WORK_MAX)..);
        let open = next.filter_map(|conn| clients.all.get(&conn));
        self.listing
            .connections
            .extend(open.map(|client| describe(client, core)));
        !left.is_empty()
    }

    fn sessions(&mut self, core: &Core) -> bool {
        let listed = &mut self.listing.sessions;
        let last = listed.last().map_or(SessionId::NONE, |session| session.id);
        let mut rest = core.state.sessions.range((Excluded(last), Unbounded));
        listed.extend(
            rest.by_ref()
                .take(LISTING_WORK_MAX)
                .map(|(&id, &timeout)| SessionFacts {
                    id,
                    timeout,
                    deadline: core.expiry.deadline(id),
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

fn describe(client: &Client, core: &Core) -> ConnectionFacts {
    let heard_at = client
        .activity
        .last
        .map_or(core.now.elapsed, |last| last.at);
    ConnectionFacts {
        peer: client.peer,
        is_secure: client.is_secure,
        is_reading: !matches!(client.phase, Phase::Greeting { .. }) && !client.outbox.is_paused(),
        outstanding: client.pipeline.len(),
        activity: client.activity,
        session: client.session,
        timeout: client.timeout,
        opened_ms: client.opened_ms,
        deadline: match client.phase {
            Phase::Greeting { deadline } => deadline,
            _ => heard_at + client.timeout,
        },
    }
}
