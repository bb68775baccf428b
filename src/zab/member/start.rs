//! What a start makes of the hard state that it finds.

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::history::{self, History};
use super::list_change::ListChange;
use super::memberships::Memberships;
use super::settings::Settings;
use crate::hard_state::{Doubt, HardState, LastRun, Mismatch, Secret};
use crate::id::{Epoch, Zxid};
use crate::state::State;
use crate::time::Now;

#[derive(Clone, Default)]
pub struct Start {
    pub hard_state: HardState,
    /// What the replay of the log ended in.
    pub mismatch: Option<Mismatch>,
    /// The operator has vouched for the store, with the file `initialize`.
    pub is_vouched_for: bool,
    /// For history ids, so it must be random.
    pub seed: u64,
    /// For session passwords, so nobody may be able to guess it.
    pub fresh_secret: Secret,
}

impl Start {
    /// The history with which the member begins. `state` has applied the whole log.
    pub(super) fn history(
        &self,
        settings: &Settings,
        memberships: &mut Memberships,
        state: &State,
        now: Now,
    ) -> History {
        let mut hard = self.hard_state.clone();
        let mut random = SmallRng::seed_from_u64(self.seed);
        if hard.last_run.is_none() {
            // Data from ZooKeeper or format 1 shows its last list only in the tree.
            hard.last_run = state
                .membership()
                .map(|it| LastRun::member(settings.id, &it));
        }
        if settings.is_standalone {
            start_alone(&mut hard, state.zxid, settings, &mut random);
        } else {
            start_in_ensemble(&mut hard, state.zxid);
            compare_with_last_run(&mut hard, memberships);
            if self.is_vouched_for {
                take_operators_word(&mut hard);
            }
        }
        History::new(hard, random, state, now.elapsed)
    }
}

/// Nobody can tell it that another copy of its store is running too, so each start is a fork.
fn start_alone(hard: &mut HardState, last: Zxid, settings: &Settings, random: &mut SmallRng) {
    let at = history::fork(hard, last, random);
    hard.doubt = None;
    hard.is_trusted = false;
    hard.passwords = match settings.wants_public_passwords {
        true => hard.passwords.made_public(),
        false => hard.passwords.made_secret(settings.fresh_secret),
    };
    if at == Zxid::ZERO {
        hard.passwords = hard.passwords.settled();
    }
    let was_member = matches!(hard.last_run, Some(LastRun::Member { .. }));
    if was_member {
        tracing::warn!(
            "this store is a member's, and zoo.cfg lists no ensemble: its history forks after txn {at}"
        );
        // ZooKeeper's members go by zxids alone, so none of theirs may be used again.
        hard.current_epoch = history::highest_epoch(hard, last).next().min(Epoch::MAX);
    }
    if !matches!(hard.last_run, Some(LastRun::Standalone { .. })) {
        hard.last_run = Some(LastRun::Standalone {
            since: at,
            was_member,
        });
    }
}

/// The accepted epoch is a promise to follow no older leader. An epoch that a restore or a standalone
/// server has chosen by itself is no such promise, and must not depose the ensemble's leader.
fn start_in_ensemble(hard: &mut HardState, last: Zxid) {
    if let Some(Doubt::Restored { .. }) = hard.doubt {
        if hard.accepted_epoch == hard.current_epoch {
            hard.accepted_epoch = Epoch(0);
        }
    } else if !matches!(hard.last_run, Some(LastRun::Standalone { .. })) {
        hard.accepted_epoch = history::highest_epoch(hard, last);
    }
    if hard.current_epoch == Epoch(0) && last == Zxid::ZERO {
        hard.doubt.get_or_insert(Doubt::Empty);
        hard.last_run = None;
    }
}

/// Notices that the store runs as another server, or among other servers, than it last did.
fn compare_with_last_run(hard: &mut HardState, memberships: &mut Memberships) {
    let Some(LastRun::Member { id, listed, .. }) = &hard.last_run else {
        return;
    };
    if *id != memberships.my_id() {
        hard.doubt.get_or_insert(Doubt::Copied);
    }
    // A crash may come between a reconfig's file and the manifest.
    if memberships.is_reconfig_enabled() && memberships.current().version > listed.version {
        hard.last_run = Some(LastRun::member(*id, memberships.current()));
    }
    if ListChange::new(hard.last_run.as_ref(), memberships).is_edited() {
        tracing::info!("the server list is not the one under which this store last ran");
        memberships.drop_reconfig_of_old_list();
    }
}

/// A diverged member goes on with the tree that it has. One with another doubt may vote in spite of it.
fn take_operators_word(hard: &mut HardState) {
    match hard.doubt {
        Some(Doubt::Diverged(_)) => {
            hard.doubt = None;
            hard.repairs = 0;
        }
        Some(_) => hard.is_trusted = true,
        None => {}
    }
}
