//! What a member keeps through every change of role.

use std::collections::BTreeMap;
use std::time::Duration;

use super::journal::Journal;
use super::links::Links;
use super::restore::Restoring;
use super::{Effect, Event};
use crate::config::{Address, Ensemble, Membership};
use crate::hard_state::{Doubt, HardState};
use crate::id::{Epoch, ServerId, SessionId};
use crate::metrics::SyncCounts;
use crate::store::keeper::Request;
use crate::time::{Now, Throttle};
use crate::wire::election::Vote;

pub struct Member {
    pub id: ServerId,
    /// Its `membership` is the one in force, and `next` a newer one that is not yet committed.
    pub ensemble: Ensemble,
    pub is_standalone: bool,
    /// Whether each dial goes on to a SASL login.
    pub logs_in: bool,
    pub tick: Duration,
    pub txn_bytes_max: usize,
    /// The most data in one quorum packet.
    pub packet_bytes_max: usize,
    pub now: Now,
    /// No leader of a lower epoch is followed again.
    pub accepted_epoch: Epoch,
    /// The last epoch whose starting history this member holds whole.
    pub current_epoch: Epoch,
    pub round: i64,
    pub vote: Vote,
    /// The epoch whose leader must send a SNAP, as when the log cannot be cut where it asks.
    pub needs_snap_in: Option<Epoch>,
    /// Its log may lack what it has acknowledged, so it takes no part in making a leader.
    pub is_repairing: bool,
    pub is_disk_full: bool,
    pub is_retiring: bool,
    /// It has just handed over, and does not stand in the next election.
    pub has_yielded: bool,
    /// The last time at which a leader, backed by a quorum, is known to have heard of its clients.
    pub contact: Option<Duration>,
    /// Sessions heard from since the last ping.
    pub touched: BTreeMap<SessionId, Duration>,
    pub journal: Journal,
    pub links: Links,
    /// Changes that the store has been asked for and has not made durable.
    pub storing: usize,
    pub restoring: Option<Restoring>,
    pub counts: SyncCounts,
    pub warnings: Throttle,
    pub effects: Vec<Effect>,
    pub events: Vec<Event>,
}

impl Member {
    pub fn membership(&self) -> &Membership {
        &self.ensemble.membership
    }

    /// The membership in force and, during a reconfig, the one that will replace it.
    pub fn memberships(&self) -> impl Iterator<Item = &Membership> {
        [&self.ensemble.membership]
            .into_iter()
            .chain(&self.ensemble.next)
    }

    pub fn is_quorum(&self, has: impl Fn(ServerId) -> bool) -> bool {
        self.memberships()
            .all(|membership| membership.is_quorum(&has))
    }

    pub fn is_voter(&self, id: ServerId) -> bool {
        self.memberships().any(|membership| membership.is_voter(id))
    }

    /// A server that is in no membership follows, without a vote.
    pub fn is_observer(&self) -> bool {
        self.membership()
            .members
            .get(&self.id)
            .is_some_and(|me| me.observer)
    }

    pub fn line_of(&self, id: ServerId) -> Option<&crate::config::Member> {
        self.memberships()
            .find_map(|membership| membership.members.get(&id))
    }

    pub fn election_address(&self, id: ServerId) -> Option<Address> {
        self.line_of(id).map(|line| line.election.clone())
    }

    /// Whether it tells its leader that it has no history.
    pub fn wants_snap(&self) -> bool {
        self.is_repairing || self.needs_snap_in == Some(self.accepted_epoch)
    }

    /// Whether the files hold all that this member has taken in.
    pub fn is_settled(&self) -> bool {
        self.storing == 0 && self.journal.durable == self.journal.last
    }

    pub fn store(&mut self, change: Effect) {
        self.storing += 1;
        self.effects.push(change);
    }

    pub fn save_epochs(&mut self, accepted: Epoch, current: Epoch) {
        (self.accepted_epoch, self.current_epoch) = (accepted, current);
        self.store(Effect::Keeper(Request::Save(self.hard_state())));
    }

    pub fn hard_state(&self) -> Box<HardState> {
        Box::new(HardState {
            doubt: self.is_repairing.then_some(Doubt::Damaged),
            ..HardState::in_epochs(self.accepted_epoch, self.current_epoch)
        })
    }

    /// Notes the latest membership that a leader has named. It replaces even a newer one that was
    /// pending, which the leader's history then lacks.
    pub fn expect_membership(&mut self, membership: Membership) {
        let Ensemble {
            membership: current,
            next,
            reconfig,
            ..
        } = &mut self.ensemble;
        let newer =
            Some(membership.clone()).filter(|membership| membership.version > current.version);
        if *reconfig && *next != newer {
            *next = newer;
            self.store(Effect::SaveMembership {
                membership,
                committed: false,
            });
        }
    }

    /// Puts a committed membership in force, if it is newer. Returns whether it was.
    pub fn activate(&mut self, membership: Membership) -> bool {
        if !self.ensemble.reconfig || membership.version <= self.membership().version {
            return false;
        }
        tracing::info!(
            "membership {} is in force, with {} voters",
            membership.version,
            membership.voters().count()
        );
        self.ensemble
            .next
            .take_if(|next| next.version <= membership.version);
        if let Some(line) = membership.members.get(&self.id)
            && self.membership().members.get(&self.id) != Some(line)
        {
            self.effects.push(Effect::Listen(line.clone()));
        }
        self.ensemble.membership = membership.clone();
        self.store(Effect::SaveMembership {
            membership,
            committed: true,
        });
        true
    }

    /// Hands new txns to the log, and returns them.
    pub fn log_fresh(&mut self) -> Option<crate::txn::Txns> {
        let (txns, count) = self.journal.take_fresh()?;
        self.effects.push(Effect::Append(txns.clone(), count));
        Some(txns)
    }
}
