//! Replaces the whole state at an operator's request, as if by one txn.
//!
//! The leader stops proposing, stores the state under the next zxid as the start of a new history,
//! and resigns. Nobody else has that zxid. If it wins the election, as the longest history does,
//! every learner gets a SNAP; if it does not, the new leader's SNAP undoes the restore.

use super::leader::Leader;
use super::{Event, Leave, Role, Zab};
use crate::id::Epoch;
use crate::state::State;

pub enum Restoring {
    /// Until all that was proposed is applied and durable.
    Draining(Box<State>),
    Storing(Box<State>),
}

impl Zab {
    /// On a leader with room. `epoch` is the latest that `state` knows of: later txns get a higher one.
    pub fn restore(&mut self, mut state: Box<State>, epoch: Epoch) {
        let member = &mut self.member;
        if member.is_standalone {
            let next = member.hard.current_epoch.max(Epoch(epoch.0 + 1));
            member.save_epochs(next, next);
        } else {
            state.show_membership(member.membership(), member.now.wall_ms);
            member.save_epochs(
                member.hard.accepted_epoch.max(epoch),
                member.hard.current_epoch,
            );
        }
        member.restoring = Some(Restoring::Draining(state));
    }

    pub fn is_restoring(&self) -> bool {
        self.member.restoring.is_some()
    }

    /// Must run before an election or a role looks at the journal. No snapshot may be under way.
    pub(super) fn advance_restore(&mut self) {
        let member = &mut self.member;
        let is_settled = member.is_settled();
        let is_drained = is_settled && member.journal.unapplied_bytes() == 0;
        member.restoring = match (member.restoring.take(), &mut self.role) {
            (Some(Restoring::Draining(mut state)), Role::Leading(leader)) if is_drained => {
                state.zxid = leader.take_zxid();
                member.install(&state);
                Some(Restoring::Storing(state))
            }
            (
                Some(Restoring::Draining(_)),
                Role::Looking(_) | Role::Learning(_) | Role::Retired,
            ) => None,
            (Some(Restoring::Storing(state)), role) if is_settled => {
                member.journal.restart(state.zxid);
                member
                    .events
                    .extend([Event::Stopped, Event::Restored(state)]);
                if member.is_standalone {
                    *role = Role::Leading(Leader::standalone(member));
                } else if matches!(role, Role::Leading(_)) {
                    self.leaving = Some(Leave::because("it has restored a snapshot"));
                }
                None
            }
            (waiting, _) => waiting,
        };
    }
}
