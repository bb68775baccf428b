//! All of a leader's learners, and what can be asked of them together.

use std::ops::{Index, IndexMut};

use super::peer::{Peer, Stage};
use crate::config::Membership;
use crate::id::{ConnId, ServerId};
use crate::transport::Port;
use crate::zab::introduction::announcement;
use crate::zab::member::Member;

/// In the order in which they connected.
#[derive(Default)]
pub struct Peers {
    all: Vec<Peer>,
    turn: usize,
}

impl Peers {
    /// Takes up the links that have come in on the quorum port.
    pub fn accept_new(&mut self, member: &mut Member) {
        for conn in member.links.on(Port::Quorum) {
            if self.find(conn).is_none() {
                member.links.get_mut(conn).set_paused(false);
                self.all.push(Peer::new(conn, member.now.elapsed));
            }
        }
    }

    pub fn close(&mut self, at: usize, fault: &str, member: &mut Member) {
        self.all.remove(at).close(fault, member);
    }

    /// Of two links from one learner, the older is dead or soon will be.
    pub fn close_superseded(&mut self, member: &mut Member) {
        while let Some(at) = (0..self.count()).find(|&at| self.is_superseded(at)) {
            self.close(at, "it has connected again", member);
        }
    }

    fn is_superseded(&self, at: usize) -> bool {
        let is_known = |peer: &Peer| peer.stage() >= Stage::Registered;
        let (peer, later) = (&self.all[at], &self.all[at + 1..]);
        is_known(peer) && later.iter().any(|it| is_known(it) && it.id() == peer.id())
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// The place of the next learner in a circle, so that none starves the others. There must be one.
    #[inline]
    pub fn next_turn(&mut self) -> usize {
        self.turn = (self.turn + 1) % self.all.len();
        self.turn
    }

    pub fn iter(&self) -> impl Iterator<Item = &Peer> + Clone {
        self.all.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Peer> {
        self.all.iter_mut()
    }

    /// Those at `stage` or beyond.
    pub fn reached(&self, stage: Stage) -> impl Iterator<Item = &Peer> + Clone {
        self.iter().filter(move |peer| peer.stage() >= stage)
    }

    pub fn reached_mut(&mut self, stage: Stage) -> impl Iterator<Item = &mut Peer> {
        self.iter_mut().filter(move |peer| peer.stage() >= stage)
    }

    pub fn find(&mut self, conn: ConnId) -> Option<&mut Peer> {
        self.iter_mut().find(|peer| peer.conn() == conn)
    }

    /// The learner with this id, if it is no observer and has reached `stage`.
    #[inline]
    pub fn follower(&self, id: ServerId, stage: Stage) -> Option<&Peer> {
        self.reached(stage)
            .find(|peer| peer.id() == id && !peer.is_observer())
    }

    pub fn has_follower(&self, id: ServerId, stage: Stage) -> bool {
        self.follower(id, stage).is_some()
    }

    /// The followers that could lead under the current membership.
    pub fn successors<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = &'a Peer> {
        let membership = member.memberships.current();
        let can_lead = move |&id: &_| id != member.id() && membership.weight(id) > 0;
        let voters = membership.voters().filter(can_lead);
        voters.filter_map(|id| self.follower(id, Stage::Synced))
    }

    /// Who leads under `next`: this member if it still votes at the same address, or else the
    /// voter that has the most of its log.
    pub fn leader_under(&self, next: &Membership, member: &Member) -> ServerId {
        let me = member.id();
        let [before, after] = [member.memberships.current(), next].map(|it| it.members.get(&me));
        if next.is_voter(me) && before.map(|line| &line.quorum) == after.map(|line| &line.quorum) {
            return me;
        }
        let synced = next
            .voters()
            .filter_map(|id| self.follower(id, Stage::Synced));
        synced.max_by_key(|peer| peer.acked()).map_or(me, Peer::id)
    }

    /// Saves a new lineage or new passwords, and tells the learners that understand them.
    pub fn announce(&mut self, member: &mut Member) {
        member.save();
        let bytes = announcement(member);
        for peer in self.reached_mut(Stage::Syncing) {
            if !peer.is_zookeeper() {
                peer.send_announcement(&bytes, member);
            }
        }
    }
}

impl Index<usize> for Peers {
    type Output = Peer;

    #[inline]
    fn index(&self, at: usize) -> &Peer {
        &self.all[at]
    }
}

impl IndexMut<usize> for Peers {
    #[inline]
    fn index_mut(&mut self, at: usize) -> &mut Peer {
        &mut self.all[at]
    }
}
