//! A member whose tree is not its leader's serves nobody until a SNAP has replaced it.
//!
//! If a quorum finds the same mismatch, it was the leader's tree that was wrong. Those members
//! then keep theirs, and elect one of themselves: see `election::roster`.

use std::time::Duration;

use super::member::Member;
use super::{Leave, Role, Zab};
use crate::hard_state::{Doubt, Mismatch};

/// The cause is then not in its files, and each further SNAP would only burden the leader.
const REPAIRS_MAX: u32 = 3;
/// After so long in service, a new mismatch is taken to have a new cause.
const CURED_AFTER: Duration = Duration::from_secs(3600);

impl Member {
    pub fn is_diverged(&self) -> bool {
        matches!(self.hard.doubt, Some(Doubt::Diverged(_)))
    }

    pub fn is_beyond_repair(&self) -> bool {
        self.is_diverged() && self.hard.repairs >= REPAIRS_MAX
    }

    /// Returns whether that puts the tree in doubt, which it was not before.
    pub fn diverge(&mut self, mismatch: Mismatch) -> bool {
        // Nobody could repair a member that is a quorum by itself.
        let is_news = !self.is_diverged()
            && self.hard.counts(&mismatch)
            && !self.is_quorum(|id| id == self.id);
        if is_news {
            tracing::error!(
                "since txn {} this member's tree is not that of the others; it serves nobody until it has been repaired",
                mismatch.zxid
            );
            (self.hard.doubt, self.hard.is_trusted) = (Some(Doubt::Diverged(mismatch)), false);
            self.contact = None;
            self.save();
        }
        is_news
    }
}

impl Zab {
    /// Returns whether this member must now let go of its clients.
    pub fn note_mismatch(&mut self, mismatch: Mismatch) -> bool {
        let is_news = self.member.diverge(mismatch);
        if is_news && matches!(self.role, Role::Leading(_) | Role::Learning(_)) {
            self.leaving = Some(Leave::because("its tree has diverged"));
        }
        is_news
    }

    pub fn is_diverged(&self) -> bool {
        self.member.is_diverged()
    }

    pub(super) fn forget_old_repairs(&mut self) {
        let member = &mut self.member;
        if member.hard.repairs > 0 && member.now.elapsed >= member.repaired_at + CURED_AFTER {
            member.hard.repairs = 0;
            member.save();
        }
    }
}
