//! The state that an operator is restoring, until it has replaced the tree. `zab::restore` has the steps.

use crate::id::Zxid;
use crate::state::{FrozenState, State};

#[derive(Default)]
pub struct PendingRestore {
    state: Option<Box<State>>,
    /// Whether the store has been asked to install `state`. Invariant: false while there is none.
    is_storing: bool,
}

impl PendingRestore {
    #[inline]
    pub fn is_under_way(&self) -> bool {
        self.state.is_some()
    }

    pub fn is_storing(&self) -> bool {
        self.is_storing
    }

    pub fn begin(&mut self, state: Box<State>) {
        assert!(
            !self.is_under_way(),
            "a leader has no room during a restore"
        );
        self.state = Some(state);
    }

    /// Gives the state its zxid, and returns a view of it for the store.
    pub fn begin_storing(&mut self, zxid: Zxid) -> FrozenState {
        let state = self.state.as_mut().expect("a restore is under way");
        state.zxid = zxid;
        self.is_storing = true;
        state.freeze()
    }

    pub fn end(&mut self) -> Box<State> {
        self.is_storing = false;
        self.state.take().expect("a restore is under way")
    }
}
