//! A leader's part of its [`Position`].

use std::time::Duration;

use super::peer::{Ask, Stage};
use super::{Leader, Phase};
use crate::zab::member::Member;
use crate::zab::position::{self, LearnerPosition, Position};

impl Leader {
    pub fn describe(&self, position: &mut Position, recently: Duration, member: &mut Member) {
        (position.role, position.leader) = ("leading", Some(member.id));
        position.phase = match self.phase {
            Phase::Serving => position::Phase::Broadcast,
            Phase::Syncing => position::Phase::Synchronization,
            _ => position::Phase::Discovery,
        };
        position.is_in_touch = member.is_quorum(|id| {
            let follower = self.follower(id, Stage::Synced);
            id == member.id || follower.is_some_and(|peer| peer.heard_at >= recently)
        });
        let asks = self.peers.iter().flat_map(|peer| &peer.asks);
        position.pending_syncs =
            self.local_syncs.len() + asks.filter(|ask| matches!(ask, Ask::Sync(_))).count();
        let known = self.peers.iter().filter(|it| it.stage > Stage::Connected);
        position.learners.extend(known.map(|peer| LearnerPosition {
            id: peer.id,
            is_observer: peer.is_observer,
            is_serving: peer.stage == Stage::Serving,
            zxid: match peer.is_observer && peer.stage == Stage::Serving {
                true => member.journal.committed,
                false => peer.acked,
            },
            queued_bytes: member.links.get(peer.conn).unsent(),
        }));
    }
}
