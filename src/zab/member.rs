//! What a member keeps through every change of role.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::rngs::SmallRng;

use super::journal::Journal;
use super::links::Links;
use super::restore::Restoring;
use super::trouble::LOG_GAP;
use super::{Effect, Event};
use crate::config::{Address, Ensemble, Membership};
use crate::hard_state::{HardState, Secret};
use crate::id::{Epoch, ServerId, SessionId, Zxid};
use crate::metrics::SyncCounts;
use crate::state::State;
use crate::store::maintenance::{Request, Rewrite};
use crate::time::{Now, Throttle};
use crate::wire::election::Vote;

pub struct Member {
    pub id: ServerId,
    /// Its `membership` is the one in force, and `next` a newer one that is not yet committed.
    pub ensemble: Ensemble,
    pub is_standalone: bool,
    /// Whether each dial goes on to a SASL login.
    pub logs_in: bool,
    /// `db.autocreate`: whether an empty quorum may begin a history unasked.
    pub may_start_empty: bool,
    pub tick: Duration,
    pub txn_bytes_max: usize,
    /// The most data in one quorum packet.
    pub packet_bytes_max: usize,
    pub now: Now,
    /// As it is, or is about to be, in the manifest.
    pub hard: HardState,
    pub history_ids: SmallRng,
    /// It becomes the secret for session passwords if this member leads and there is none.
    pub fresh_secret: Secret,
    pub wants_public_passwords: bool,
    /// The last txn in the tree, and the last of them that is a write.
    pub applied: (Zxid, Zxid),
    pub repaired_at: Duration,
    pub round: i64,
    pub vote: Vote,
    /// The epoch whose leader must send a SNAP, as when the log cannot be cut where it asks.
    pub needs_snap_in: Option<Epoch>,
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
    pub saving: Saving,
    pub restoring: Option<Restoring>,
    pub counts: SyncCounts,
    pub warnings: Throttle,
    /// For servers that it turns away, which come again and again.
    pub refusals: Throttle,
    pub effects: Vec<Effect>,
    pub events: std::collections::VecDeque<Event>,
}

/// Whether the hard state may be saved now.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Saving {
    #[default]
    Free,
    MustWait,
    Waiting,
}

impl Member {
    /// Logs, at a slow pace, that it has turned a server away.
    pub fn note_refusal(&mut self, id: ServerId, why: &str) {
        if self.refusals.pass_every(LOG_GAP, self.now).is_some() {
            tracing::warn!("turning away server {id}: {why}");
        }
    }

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

    pub fn other_voters(&self) -> BTreeSet<ServerId> {
        let voters = self.memberships().flat_map(Membership::voters);
        voters.filter(|&id| id != self.id).collect()
    }

    pub fn can_lead(&self, id: ServerId) -> bool {
        self.is_voter(id) && self.memberships().any(|it| it.weight(id) > 0)
    }

    /// The vote for itself, if it has one.
    pub fn own_vote(&self) -> Vote {
        let membership = self.membership();
        match membership.is_voter(self.id) && membership.weight(self.id) > 0 {
            true => Vote::new(self.id, self.hard.current_epoch, self.journal.last),
            false => Vote::NONE,
        }
    }

    /// Whether the files hold all that this member has taken in.
    pub fn is_settled(&self) -> bool {
        self.storing == 0 && self.journal.durable == self.journal.last
    }

    pub fn store(&mut self, change: Effect) {
        // These take another way to the disk, on which a later hard state could pass them.
        if matches!(change, Effect::Rewrite(_) | Effect::SaveMembership { .. }) {
            self.saving = self.saving.max(Saving::MustWait);
        }
        self.storing += 1;
        self.effects.push(change);
    }

    /// The oldest change that the store was asked for is durable.
    pub fn note_stored(&mut self) {
        self.storing -= 1;
        if self.storing == 0 && std::mem::take(&mut self.saving) == Saving::Waiting {
            self.save();
        }
    }

    /// Makes `hard` durable. Until it is, `storing` is not zero.
    pub fn save(&mut self) {
        match self.saving {
            Saving::Free => {
                self.store(Effect::Maintenance(Request::Save(self.hard.clone().into())))
            }
            Saving::MustWait | Saving::Waiting => self.saving = Saving::Waiting,
        }
    }

    pub fn save_epochs(&mut self, accepted: Epoch, current: Epoch) {
        (self.hard.accepted_epoch, self.hard.current_epoch) = (accepted, current);
        self.save();
    }

    /// Replaces the stored history by `state`, and the stored hard state with it.
    pub fn install(&mut self, state: &State) {
        let hard = self.hard.clone().into();
        self.store(Effect::Rewrite(Rewrite::Install(state.freeze(), hard)));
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
        self.note_reconfig();
        true
    }

    /// Hands new txns to the log, and returns them.
    pub fn log_fresh(&mut self) -> Option<crate::txn::Txns> {
        let (txns, count) = self.journal.take_fresh()?;
        self.effects.push(Effect::Append(txns.clone(), count));
        Some(txns)
    }
}
