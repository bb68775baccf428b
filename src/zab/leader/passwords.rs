//! When a leader changes the kind of session password that its ensemble hands out.

use super::Leader;
use super::peer::{Peer, Stage};
use crate::hard_state::Passwords;
use crate::id::{ServerId, Zxid};
use crate::zab::member::Member;

impl Leader {
    /// Passwords become public for a learner that makes no claim, and secret once every member has
    /// made one. A history with no txn yet has no client to inconvenience, and starts with secret ones.
    pub(super) fn review_passwords(&mut self, member: &mut Member) {
        let passwords = member.hard.passwords;
        let is_new = member.journal.last == Zxid::ZERO;
        let is_zookeeper = |peer: &Peer| peer.stage >= Stage::Promised && peer.claim.is_none();
        let is_ringkeeper = |&id: &ServerId| {
            id == member.id
                || (self.peers.iter()).any(|it| it.id == id && it.stage >= Stage::Synced)
        };
        let are_all_ringkeeper =
            || (member.memberships()).all(|list| list.members.keys().all(is_ringkeeper));
        let next = if member.wants_public_passwords || self.peers.iter().any(is_zookeeper) {
            passwords.made_public()
        } else if !passwords.may_be_secret() && (is_new || are_all_ringkeeper()) {
            passwords.made_secret(member.fresh_secret)
        } else {
            return;
        };
        self.set_passwords(if is_new { next.settled() } else { next }, member);
    }

    pub fn set_passwords(&mut self, passwords: Passwords, member: &mut Member) {
        if member.hard.passwords != passwords {
            member.hard.passwords = passwords;
            self.passwords_round = self.round_sent;
            self.passwords_since = member.now.elapsed;
            self.announce(member);
        }
    }

    /// ZooKeeper would tell a client with a secret password that its session has expired. So such a
    /// learner gets no history until all clients have public ones, unless the quorum needs it.
    /// A client that has not come back within initLimit is taken to be gone.
    pub(super) fn holds_off_zookeeper(&self, member: &Member) -> bool {
        let backs = |id| {
            let follower = self.follower(id, Stage::Promised);
            follower.is_some_and(|peer| peer.claim.is_some() && peer.awaits_round.is_none())
        };
        member.hard.passwords.may_be_secret()
            && member.now.elapsed < self.passwords_since + member.ensemble.init_limit
            && member.is_quorum(|id| id == member.id || backs(id))
            && member.meets_old_quorums(backs)
    }
}
