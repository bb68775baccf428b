//! When a leader changes the kind of session password that its ensemble hands out.

use std::time::Duration;

use crate::hard_state::Passwords;
use crate::id::Zxid;
use crate::zab::member::Member;
use crate::zab::peer::Round;
use crate::zab::peer::{Attendee, Stage};
use crate::zab::peers::Peers;

/// The last change of passwords, or else the start of this leader.
pub struct PasswordChange {
    at: Duration,
    /// The last round of pings before it.
    after: Round,
}

impl PasswordChange {
    pub fn new(now: Duration) -> PasswordChange {
        PasswordChange {
            at: now,
            after: Round::default(),
        }
    }

    /// Passwords become public for a learner that makes no claim, and secret once every member has
    /// made one. A history with no txn yet has no client to inconvenience, and starts with secret ones.
    pub fn review(&mut self, sent: Round, peers: &mut Peers, member: &mut Member) {
        let passwords = member.history.passwords();
        let is_new = member.txns.last() == Zxid::ZERO;
        let zookeeper = peers.attendees().find(|it| it.is_zookeeper);
        if let (Some(peer), Some(_)) = (zookeeper, passwords.secret_in_use()) {
            tracing::warn!(
                "session passwords become public, since server {} is ZooKeeper or an earlier release",
                peer.id
            );
        }
        let is_here =
            |id| id == member.id() || peers.attendees().any(|it| it.is_synced && it.id == id);
        let next = if member.settings.wants_public_passwords || zookeeper.is_some() {
            passwords.made_public()
        } else if !passwords.may_be_secret()
            && (is_new || member.memberships.members().all(is_here))
        {
            passwords.made_secret(member.settings.fresh_secret)
        } else {
            return;
        };
        self.set(
            if is_new { next.settled() } else { next },
            sent,
            peers,
            member,
        );
    }

    /// `sent` is the last round of pings.
    pub fn set(
        &mut self,
        passwords: Passwords,
        sent: Round,
        peers: &mut Peers,
        member: &mut Member,
    ) {
        if member.history.passwords() != passwords {
            member.history.set_passwords(passwords);
            self.at = member.now.elapsed;
            self.after = sent;
            peers.announce(member);
        }
    }

    /// Whether the connections that this learner reports next have passwords of the current kind.
    /// It closes its connections for a change before it answers a later ping.
    pub fn is_done_by(&self, learner: Attendee) -> bool {
        learner.answered > self.after
    }

    /// ZooKeeper would tell a client with a secret password that its session has expired. So such a
    /// learner gets no history until all clients have public ones, unless the quorum needs it.
    /// A client that has not come back within initLimit is taken to be gone.
    pub fn holds_off_zookeeper(&self, peers: &Peers, member: &Member) -> bool {
        let backs = |id| {
            let follower = peers.follower(id, Stage::Promised);
            follower.is_some_and(|peer| !peer.is_zookeeper() && peer.awaits_round().is_none())
        };
        member.history.passwords().may_be_secret()
            && member.now.elapsed < self.at + member.settings.init_limit
            && member
                .memberships
                .is_quorum(|id| id == member.id() || backs(id))
            && member.list_change().meets_old_quorums(backs)
    }
}
