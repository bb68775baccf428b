//! Leaving a role on purpose.
//!
//! A leader stops proposing, waits until its followers hold all that it has proposed, and resigns.
//! In the election that follows it does not stand, so an up-to-date follower wins at once.

use super::mesh::Mesh;
use super::{Effect, Leave, Role, Zab};
use crate::store::maintenance::Request;
use crate::transport::Port;

impl Zab {
    /// Returns whether a handover is under way. One needs a leader with a follower that could lead.
    pub fn hand_over(&mut self, why: &'static str) -> bool {
        match &mut self.role {
            Role::Leading(leader) if leader.has_successor(&self.member) => {
                leader.begin_yield(why, &mut self.member);
                true
            }
            _ => false,
        }
    }

    /// Ends in [`Effect::Stop`], after a handover if this member leads.
    pub fn retire(&mut self) {
        if std::mem::replace(&mut self.member.is_retiring, true) {
            return;
        }
        self.member
            .effects
            .push(Effect::Maintenance(Request::Stopping));
        if self.member.is_standalone {
            self.member.effects.push(Effect::Stop);
        } else if !self.hand_over("it is stopping") {
            self.leaving = Some(Leave::because("it is stopping"));
        }
    }

    /// The others need not wait for the process to end to know that its vote will not come.
    pub(super) fn finish_retiring(&mut self) {
        let links = &mut self.member.links;
        (links.on(Port::Election).into_iter()).for_each(|conn| links.abort(conn));
        (self.mesh, self.role) = (Mesh::default(), Role::Retired);
        self.member.effects.push(Effect::Stop);
    }

    /// A member with a full disk leads only if no other will.
    pub fn note_space(&mut self, is_full: bool) {
        self.member.is_disk_full = is_full;
        if is_full {
            self.hand_over("its disk is full");
        }
    }

    /// Has a learner replace its history by its leader's. Returns whether this member is one.
    pub fn fetch_snap(&mut self) -> bool {
        let is_learner = matches!(&self.role, Role::Learning(learner) if learner.is_serving());
        if is_learner {
            self.member.needs_snap_in = Some(self.member.hard.accepted_epoch);
            self.leaving = Some(Leave::because("it has been told to repair itself"));
        }
        is_learner
    }
}
