//! When a history from ZooKeeper or format 1 gets its id, and when that id becomes binding.
//!
//! It gets one when every voter can say that it has none, so it never gets two. Once every member
//! holds the id, the lineage is *closed*: data without an id is then another history's.

use crate::id::ServerId;
use crate::zab::claim::{Claim, Relation};
use crate::zab::member::Member;
use crate::zab::peer::Round;
use crate::zab::peer::{Attendee, Peer, Stage};
use crate::zab::peers::Peers;

#[derive(Default)]
pub struct Naming {
    /// The last round of pings before the history had an id.
    unnamed_through: Round,
}

impl Naming {
    /// `sent` is the last round of pings.
    pub fn review(&mut self, sent: Round, peers: &mut Peers, member: &mut Member) {
        let before = member.history.lineage().clone();
        if before.id().is_none() {
            name(peers, member);
            self.unnamed_through = sent;
        } else if peers.attendees().any(|it| it.is_synced && it.is_zookeeper) {
            member.history.set_lineage(before.opened());
        } else if member
            .memberships
            .members()
            .all(|id| self.holds_id(id, peers, member))
        {
            if !before.is_closed() {
                tracing::info!(
                    "every member holds this history's id, so data without one is now another history's"
                );
            }
            member.history.set_lineage(before.closed());
        }
        if *member.history.lineage() != before {
            peers.announce(member);
        }
    }

    /// A learner answers a ping only once the lineage that came before it is durable.
    fn holds_id(&self, id: ServerId, peers: &Peers, member: &Member) -> bool {
        let has_answered =
            |it: Attendee| it.id == id && !it.is_zookeeper && it.answered > self.unnamed_through;
        id == member.id() || peers.attendees().any(has_answered)
    }
}

/// Takes the id that a learner already holds this history under, or else makes one if it can.
fn name(peers: &Peers, member: &mut Member) {
    let own = member.claim();
    let names_ours = |theirs: &&Claim| {
        theirs.lineage.id().is_some()
            && !theirs.is_blank()
            && own.relation(theirs) == Relation::Same
    };
    let mut claims = peers.reached(Stage::Synced).filter_map(Peer::claim);
    let mut voters = member.memberships.other_voters().into_iter();
    if let Some(named) = claims.find(names_ours) {
        member.history.set_lineage(named.lineage.clone());
    } else if voters.all(|id| synced_ringkeeper(id, peers).is_some()) {
        member.history.fork(member.txns.last());
        member
            .history
            .set_lineage(member.history.lineage().opened());
    }
}

fn synced_ringkeeper(id: ServerId, peers: &Peers) -> Option<&Peer> {
    let mut synced = peers.reached(Stage::Synced);
    synced.find(|peer| peer.id() == id && !peer.is_zookeeper())
}
