//! All learners of a leader or an observer master, and what can be asked of them together.

use std::ops::{Index, IndexMut};

use super::peer::{Attendee, Peer, Stage};
use crate::config::Membership;
use crate::id::{ConnId, ServerId};
use crate::transport::Port;
use crate::wire::quorum::ToLearner;
use crate::zab::claim::Claim;
use crate::zab::introduction::announcement;
use crate::zab::member::Member;
use crate::zab::messages::Event;

/// In the order in which they connected.
#[derive(Default)]
pub struct Peers {
    all: Vec<Peer>,
    turn: usize,
    /// How many links had been accepted when it last looked.
    accepted: u64,
}

impl Peers {
    /// Takes up the links that have come in on `port`.
    pub fn accept_new(&mut self, port: Port, member: &mut Member) {
        if std::mem::replace(&mut self.accepted, member.links.accepted()) == self.accepted {
            return;
        }
        for conn in member.links.on(port) {
            if self.find(conn).is_none() {
                member.links.get_mut(conn).set_paused(false);
                self.all.push(Peer::new(conn, member.now.elapsed));
            }
        }
    }

    pub fn close(&mut self, at: usize, fault: &str, member: &mut Member) {
        self.all.remove(at).close(fault, member);
    }

    /// Of two links from one learner, the older is dead or soon will be. It compares every pair.
    pub fn superseded(&self) -> Option<usize> {
        let is_known = |peer: &Peer| peer.stage() >= Stage::Registered;
        (0..self.count()).find(|&at| {
            let (peer, later) = (&self.all[at], &self.all[at + 1..]);
            is_known(peer) && later.iter().any(|it| is_known(it) && it.id() == peer.id())
        })
    }

    pub fn position(&self, wanted: impl Fn(&Peer) -> bool) -> Option<usize> {
        self.iter().position(wanted)
    }

    /// Those that have accepted the epoch, and the observers behind them.
    pub fn attendees(&self) -> impl Iterator<Item = Attendee> + Clone {
        self.reached(Stage::Promised).flat_map(Peer::attendees)
    }

    /// How many more may begin to catch up from memory, and by a feed.
    pub fn free_places(&self, member: &Member) -> [usize; 2] {
        let left = |max: usize, is_fed| max.saturating_sub(self.catching_up(is_fed));
        [
            left(member.settings.diff_syncs_max, false),
            left(member.settings.snap_syncs_max, true),
        ]
    }

    /// For when the one at `at` has begun or finished.
    pub fn report_catching_up(&self, at: usize, member: &mut Member) {
        let is_fed = self.all[at].has_needed_feed();
        let count = self.catching_up(is_fed);
        member.outbox.raise(Event::CatchingUp { is_fed, count });
    }

    fn catching_up(&self, is_fed: bool) -> usize {
        let is_such = |it: &&Peer| it.stage() == Stage::Syncing && it.has_needed_feed() == is_fed;
        self.iter().filter(is_such).count()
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

    /// Who leads under `next`: this member if it still votes on the same port, or else the voter that
    /// has the most of its log. Only the resolver can say whether another host is another machine.
    pub fn leader_under(&self, next: &Membership, member: &Member) -> ServerId {
        let me = member.id();
        let [before, after] = [member.memberships.current(), next].map(|it| it.members.get(&me));
        let keeps_port = before.zip(after).is_some_and(|(before, after)| {
            (before.quorum.iter()).any(|old| after.quorum.iter().any(|new| new.port == old.port))
        });
        if next.is_voter(me) && keeps_port {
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
        self.pass_on(&member.claim(), member);
    }

    /// `claim` is the leader's.
    pub fn pass_on(&mut self, claim: &Claim, member: &mut Member) {
        let bytes = announcement(claim, member);
        for peer in self.reached_mut(Stage::Syncing) {
            if !peer.is_zookeeper() {
                peer.send(ToLearner::Claim(&bytes), member);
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
