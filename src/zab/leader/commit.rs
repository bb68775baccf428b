//! Which txns a quorum has, and their commit.

use crate::config::Membership;
use crate::id::Zxid;
use crate::zab::leave::Leave;
use crate::zab::member::Member;
use crate::zab::peer::{Peer, Stage};
use crate::zab::peers::Peers;

pub struct Committer {
    /// How far this member counts as a copy.
    own_ack: Zxid,
    /// The voter that an oracle has excused has been sent the history. It may go on alone from that,
    /// so every later commit needs it.
    needs_excused: bool,
}

impl Committer {
    pub fn new(member: &Member) -> Committer {
        Committer {
            own_ack: member.txns.durable(),
            needs_excused: false,
        }
    }

    /// Ends an oracle's excuse once that is withdrawn or not needed, or would now be unsafe.
    pub fn review_excuse(&mut self, peers: &Peers, member: &mut Member) {
        let Some(partner) = member.memberships.excused() else {
            return;
        };
        let is_syncing = peers.has_follower(partner, Stage::Syncing);
        self.needs_excused |= is_syncing;
        if !member.oracle.grants(member.now.elapsed)
            || peers.has_follower(partner, Stage::Serving)
            || (self.needs_excused && !is_syncing)
        {
            member.memberships.excuse(None);
        }
    }

    /// Commits what a quorum has logged. A reconfig among that may end this member's role.
    pub fn commit(&mut self, peers: &mut Peers, member: &mut Member) -> Result<(), Leave> {
        // A reconfig's file must be durable before its txn counts.
        if member.store.is_idle() {
            self.own_ack = member.txns.durable();
        }
        let mut acked = self.acked_by_quorum(member.memberships.current(), peers, member);
        let mut reconfig = None;
        if let Some(next) = member.memberships.next().filter(|it| it.version <= acked) {
            // A reconfig needs a quorum of its own membership too.
            if self.acked_by_quorum(next, peers, member) >= next.version {
                reconfig = Some((next.clone(), peers.leader_under(next, member)));
            } else {
                acked = Zxid(next.version.0 - 1);
            }
        }
        let open = member.txns.open().map(|(zxid, _)| zxid);
        let Some(through) = open.take_while(|&zxid| zxid <= acked).last() else {
            return Ok(());
        };
        let named = reconfig
            .as_ref()
            .map(|(next, leader)| (next.version, *leader));
        for peer in peers.reached_mut(Stage::Syncing) {
            peer.send_commits(through, named, member);
        }
        member.txns.commit(through);
        if let Some((next, leader)) = reconfig {
            member.activate(next);
            if leader != member.id() {
                return Err(Leave::to(leader));
            }
        }
        Ok(())
    }

    /// The highest zxid that a quorum of `membership` has logged. Acks come in order, so each
    /// stands for all before it.
    fn acked_by_quorum(&self, membership: &Membership, peers: &Peers, member: &Member) -> Zxid {
        let excused = (member.memberships.excused_in(membership)).filter(|_| !self.needs_excused);
        let acked = |id| match id == member.id() || Some(id) == excused {
            true => self.own_ack,
            false => peers
                .follower(id, Stage::Synced)
                .map_or(Zxid::ZERO, Peer::acked),
        };
        let has_quorum = |&zxid: &Zxid| membership.is_quorum(|id| acked(id) >= zxid);
        let candidates = membership.voters().map(acked);
        candidates.filter(has_quorum).max().unwrap_or(Zxid::ZERO)
    }
}
