//! The changes, other than txns, that the store has been asked for and has not made durable.
//!
//! A rewrite of the log and a membership's file take another way to the disk than a hard state does.
//! A later hard state could overtake them, so it is kept back until the store is idle.

use super::outbox::Outbox;
use crate::hard_state::HardState;
use crate::store::StoreChange;
use crate::store::maintenance::Request;
use crate::zab::messages::Effect;

/// Invariant: `is_save_deferred` implies `must_defer_saves`, which implies that a change is pending. So
/// a member that waits for the store to be idle also waits for a deferred save.
#[derive(Default)]
pub struct StoreQueue {
    pending: Vec<StoreChange>,
    must_defer_saves: bool,
    is_save_deferred: bool,
    has_progressed: bool,
}

impl StoreQueue {
    /// Whether the disk has finished anything since the last pass.
    #[inline]
    pub fn has_progressed(&self) -> bool {
        self.has_progressed
    }

    #[inline]
    pub fn set_progressed(&mut self, has_progressed: bool) {
        self.has_progressed = has_progressed;
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    pub(super) fn push(&mut self, effect: Effect, outbox: &mut Outbox) {
        let change = effect.store_change().expect("the store reports it");
        if !matches!(change, StoreChange::HardState | StoreChange::Roll) {
            self.must_defer_saves = true;
        }
        self.pending.push(change);
        outbox.send(effect);
    }

    pub(super) fn save(&mut self, hard_state: &HardState, outbox: &mut Outbox) {
        if self.must_defer_saves {
            assert!(!self.is_idle(), "a deferred save waits for a change");
            self.is_save_deferred = true;
        } else {
            let request = Request::Save(hard_state.clone().into());
            self.push(Effect::Maintenance(request), outbox);
        }
    }

    /// A change is durable. If it was the last, a deferred save of `hard_state` begins.
    pub(super) fn pop(&mut self, change: StoreChange, hard_state: &HardState, outbox: &mut Outbox) {
        self.has_progressed = true;
        let at = self.pending.iter().position(|&it| it == change);
        self.pending
            .remove(at.expect("the store reports each change once"));
        if self.is_idle() {
            self.must_defer_saves = false;
            if std::mem::take(&mut self.is_save_deferred) {
                self.save(hard_state, outbox);
            }
        }
    }
}
