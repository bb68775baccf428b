//! What a member keeps through every change of role.
//!
//! Each part owns its state. The methods of [`Member`] are the steps that need several parts at once.

mod ballot;
mod candidacy;
mod contact;
mod history;
mod list_change;
mod memberships;
mod oracle;
mod outbox;
mod pending_restore;
mod settings;
mod start;
mod store_queue;
mod warnings;

use self::ballot::Ballot;
use self::candidacy::Candidacy;
use self::contact::Contact;
use self::history::History;
use self::list_change::ListChange;
use self::memberships::Memberships;
use self::oracle::Oracle;
use self::outbox::Outbox;
use self::pending_restore::PendingRestore;
use self::settings::Settings;
pub use self::start::Start;
use self::store_queue::StoreQueue;
use self::warnings::Warnings;
use super::claim::Claim;
use super::links::Links;
use super::messages::Effect;
use super::txn_buffer::TxnBuffer;
use crate::config::{Config, Membership};
use crate::hard_state::Mismatch;
use crate::id::{Epoch, ServerId};
use crate::limits::HISTORY_BYTES;
use crate::metrics::SyncCounts;
use crate::state::{FrozenState, State};
use crate::store::StoreChange;
use crate::store::maintenance::Rewrite;
use crate::time::Now;
use crate::txn::Txns;
use crate::wire::election::Vote;

pub struct Member {
    pub settings: Settings,
    /// The time of the current pass.
    pub now: Now,
    pub memberships: Memberships,
    pub history: History,
    pub txns: TxnBuffer,
    pub store: StoreQueue,
    pub restore: PendingRestore,
    pub ballot: Ballot,
    pub candidacy: Candidacy,
    pub contact: Contact,
    pub oracle: Oracle,
    pub links: Links,
    pub outbox: Outbox,
    pub counts: SyncCounts,
    pub warnings: Warnings,
}

impl Member {
    /// `state` has applied the whole log.
    pub fn start(config: &Config, state: &State, start: Start, now: Now) -> Member {
        let mut memberships = Memberships::configured(config);
        let settings = Settings::new(config, memberships.ensemble(), start.fresh_secret);
        let history = start.history(&settings, &mut memberships, state, now);
        let applied_bytes_max = match settings.is_standalone {
            true => 0,
            false => HISTORY_BYTES,
        };
        let mut member = Member {
            settings,
            now,
            memberships,
            history,
            txns: TxnBuffer::new(state.zxid, applied_bytes_max),
            store: StoreQueue::default(),
            restore: PendingRestore::default(),
            ballot: Ballot::new(),
            candidacy: Candidacy::default(),
            contact: Contact::default(),
            oracle: Oracle::default(),
            links: Links::default(),
            outbox: Outbox::default(),
            counts: SyncCounts::default(),
            warnings: Warnings::default(),
        };
        if *member.history.hard_state() != start.hard_state {
            member.save();
        }
        if let Some(mismatch) = start.mismatch
            && config.txn_digests
            && !start.is_vouched_for
            && member.history.hard_state().counts(&mismatch)
            && !member.diverge(mismatch)
        {
            tracing::error!(
                "since txn {} the tree is not the one that the log describes",
                mismatch.zxid
            );
        }
        member
    }

    #[inline]
    pub fn id(&self) -> ServerId {
        self.settings.id
    }

    /// What it tells other members about its history.
    pub fn claim(&self) -> Claim {
        self.history.claim(self.txns.last(), &self.memberships)
    }

    pub fn list_change(&self) -> ListChange<'_> {
        self.history.list_change(&self.memberships)
    }

    /// A vote for itself, or [`Vote::NONE`] if it cannot lead.
    pub fn own_vote(&self) -> Vote {
        let (id, membership) = (self.id(), self.memberships.current());
        match membership.is_voter(id) && membership.weight(id) > 0 {
            true => Vote::new(id, self.history.current_epoch(), self.txns.last()),
            false => Vote::NONE,
        }
    }

    /// Whether every txn and every other change that it has taken in is on disk.
    pub fn is_all_durable(&self) -> bool {
        self.store.is_idle() && self.txns.durable() == self.txns.last()
    }

    /// Hands new txns to the log, and returns them.
    pub fn log_fresh(&mut self) -> Option<Txns> {
        let (txns, count) = self.txns.take_fresh()?;
        self.outbox.send(Effect::Append(txns.clone(), count));
        Some(txns)
    }

    /// Asks the store for a change, which it will report to [`Member::note_stored`].
    pub fn change_store(&mut self, change: Effect) {
        self.store.push(change, &mut self.outbox);
    }

    pub fn note_stored(&mut self, change: StoreChange) {
        self.store
            .pop(change, self.history.hard_state(), &mut self.outbox);
    }

    /// Makes the hard state durable. The store is not idle until it is.
    pub fn save(&mut self) {
        self.store.save(self.history.hard_state(), &mut self.outbox);
    }

    pub fn save_accepted_epoch(&mut self, epoch: Epoch) {
        self.history.set_accepted_epoch(epoch);
        self.save();
    }

    /// For a standalone server, which needs nobody's agreement to begin an epoch.
    pub fn save_both_epochs(&mut self, epoch: Epoch) {
        self.history.set_both_epochs(epoch);
        self.save();
    }

    /// It holds the whole history of the leader of its accepted epoch, durably.
    pub fn confirm_history(&mut self) {
        self.history.confirm();
        self.save();
    }

    /// Replaces the stored history by `state`, and the stored hard state with it.
    pub fn install(&mut self, state: FrozenState) {
        let hard_state = self.history.hard_state().clone().into();
        self.change_store(Effect::Rewrite(Rewrite::Install(state, hard_state)));
    }

    /// Notes that the tree's digest is not the one in a txn. Returns whether the member has thereby
    /// diverged: it then serves nobody until a SNAP has replaced its tree.
    ///
    /// If a quorum finds the same mismatch, it was the leader's tree that was wrong. Those members
    /// then keep theirs, and elect one of themselves: see `election::eligibility`.
    pub fn diverge(&mut self, mismatch: Mismatch) -> bool {
        // Nobody could repair a member that is a quorum by itself.
        let is_news = !self.history.is_diverged()
            && self.history.hard_state().counts(&mismatch)
            && !self.memberships.is_quorum(|id| id == self.id());
        if is_news {
            tracing::error!(
                "since txn {} this member's tree is not that of the others; it serves nobody until it has been repaired",
                mismatch.zxid
            );
            self.history.diverge(mismatch);
            self.contact.forget();
            self.save();
        }
        is_news
    }

    /// Notes, and saves, the latest membership that a leader has proposed.
    pub fn expect_membership(&mut self, membership: Membership) {
        if self.memberships.expect(&membership) {
            self.save_membership(membership, false);
        }
    }

    fn save_membership(&mut self, membership: Membership, committed: bool) {
        if self.memberships.must_save(&membership) {
            self.change_store(Effect::SaveMembership {
                membership,
                committed,
            });
        }
    }

    /// Puts a committed membership in force, if it is newer. Returns whether it was.
    pub fn activate(&mut self, membership: Membership) -> bool {
        if !self.memberships.may_activate(&membership) {
            return false;
        }
        tracing::info!(
            "membership {} is in force, with {} voters",
            membership.version,
            membership.voters().count()
        );
        self.outbox.send(Effect::Listen(membership.clone()));
        // It may be a copy that has yet to take its copy's history. If it stopped saying that it has
        // moved, the original would take it for a member, and this list for its own.
        let has_moved = self.list_change().has_moved();
        if has_moved {
            self.history.keep_old_list_through(membership.version);
            self.save();
        }
        self.memberships.activate(membership.clone());
        self.save_membership(membership, true);
        if !has_moved && self.history.record_reconfig(&self.memberships) {
            self.save();
        }
        true
    }

    /// Its leader is established. `leaders_list` is that leader's server list, if it is another's.
    pub fn record_lists(&mut self, leaders_list: Option<&Membership>) {
        if self.history.record_lists(leaders_list, &self.memberships) {
            self.save();
        }
    }
}

#[test]
fn a_copy_that_takes_its_peers_membership_has_still_moved_even_after_a_restart() {
    use crate::config::{Config, Ensemble};
    use crate::hard_state::{HardState, LastRun};
    let list = |host, version| {
        let lines = (1..=3).map(|id| format!("server.{id}={host}{id}:2888:3888\n"));
        Membership::parse(format!("{}version={version}", String::from_iter(lines)).as_bytes())
            .unwrap()
    };
    let start = |list, hard_state| {
        let mut config = Config::new("/data".into());
        config.ensemble = Some(Ensemble {
            reconfig: true,
            ..Ensemble::new(ServerId(1), list, config.tick)
        });
        let (elapsed, wall_ms) = Default::default();
        let start = Start {
            hard_state,
            ..Start::default()
        };
        Member::start(
            &config,
            &Default::default(),
            start,
            Now { elapsed, wall_ms },
        )
    };
    let copied = HardState {
        last_run: Some(LastRun::member(ServerId(1), &list("original", 1))),
        ..HardState::in_epochs(Epoch(1), Epoch(1))
    };
    let mut member = start(list("copy", 0), copied);
    assert!(member.activate(list("copy", 2)) && member.claim().has_moved);
    let restarted = start(list("copy", 2), member.history.hard_state().clone());
    assert!(restarted.claim().has_moved);
}
