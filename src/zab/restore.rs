//! Replaces the whole state at an operator's request, as if by one txn.
//!
//! The leader stops proposing, stores the state under the next zxid as the start of a new history,
//! and resigns. Nobody else has that zxid. If it wins the election, as the longest history does,
//! every learner gets a SNAP; if it does not, the new leader's SNAP undoes the restore.

use super::leader::Leader;
use super::leave::Leave;
use super::member::Member;
use super::messages::Event;
use super::role::Role;
use crate::id::Epoch;
use crate::state::State;

/// `epoch` is the latest that `state` knows of. Later txns get a higher one.
pub fn begin(mut state: Box<State>, epoch: Epoch, member: &mut Member) {
    if member.settings.is_standalone {
        member.save_both_epochs(member.history.current_epoch().max(epoch.next()));
    } else {
        state.show_membership(member.memberships.current(), member.now.wall_ms);
        member.save_accepted_epoch(member.history.accepted_epoch().max(epoch));
    }
    member.restore.begin(state);
}

/// Must run before an election or a role looks at the txns. No snapshot may be under way.
pub fn advance(role: &mut Role, member: &mut Member) -> Result<(), Leave> {
    if !member.restore.is_storing() {
        store_once_drained(role, member);
    } else if member.is_all_durable() {
        return finish(role, member);
    }
    Ok(())
}

fn store_once_drained(role: &mut Role, member: &mut Member) {
    let Role::Leading(leader) = role else {
        // It has lost the lead before anything was stored.
        member.restore.end();
        return;
    };
    if member.is_all_durable() && member.txns.unapplied_bytes() == 0 {
        let state = member.restore.begin_storing(leader.take_zxid());
        member.install(state);
    }
}

fn finish(role: &mut Role, member: &mut Member) -> Result<(), Leave> {
    let state = member.restore.end();
    member.txns.restart(state.zxid);
    member.outbox.raise(Event::Stopped);
    member.outbox.raise(Event::Restored(state));
    if member.settings.is_standalone {
        *role = Role::Leading(Leader::standalone(member));
    } else if matches!(role, Role::Leading(_)) {
        return Err(Leave::because("it has restored a snapshot"));
    }
    Ok(())
}
