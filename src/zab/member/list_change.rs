//! How the server list differs from the one under which this store last ran.
//!
//! zoo.cfg always says who the members are. But a quorum of a new list need not meet the quorums of
//! the old one, so it may lack committed txns, and the old members may go on. Its history then forks.

use super::memberships::Memberships;
use crate::config::Membership;
use crate::hard_state::LastRun;
use crate::id::ServerId;

pub struct ListChange<'a> {
    /// What the hard state records of the last run.
    last_run: Option<&'a LastRun>,
    memberships: &'a Memberships,
}

impl<'a> ListChange<'a> {
    pub(super) fn new(
        last_run: Option<&'a LastRun>,
        memberships: &'a Memberships,
    ) -> ListChange<'a> {
        ListChange {
            last_run,
            memberships,
        }
    }

    /// Whether the list has been edited since this member last served.
    pub fn is_edited(&self) -> bool {
        let now = self.memberships.current();
        let differs = |old: &Membership| !old.counts_like(now) || !old.agrees_on_all(now);
        self.old_list().is_some_and(differs)
    }

    /// Whether its history may have been committed by other voters than the list now has.
    pub fn has_other_voters(&self) -> bool {
        let now = self.memberships.current();
        self.governing().iter().any(|old| !old.counts_like(now))
    }

    /// Whether it last ran alone, or the list no longer has a quorum of the servers that it ran with.
    pub fn has_moved(&self) -> bool {
        match self.last_run {
            None => false,
            Some(LastRun::Standalone { .. }) => true,
            Some(LastRun::Member { listed, .. }) => !listed.is_quorum(|id| self.has_stayed(id)),
        }
    }

    /// Whether every quorum of an earlier list includes this member, or one for which `has` holds.
    pub fn meets_old_quorums(&self, has: impl Fn(ServerId) -> bool) -> bool {
        let me = self.memberships.my_id();
        let is_present = |id| (id == me || has(id)) && self.has_stayed(id);
        let can_do_without = |old: &Membership| old.is_quorum(|id| !is_present(id));
        !self.governing().iter().any(can_do_without)
    }

    /// Whether the list still has this server, at the same address.
    fn has_stayed(&self, id: ServerId) -> bool {
        let now = self.memberships.current();
        let agrees = self.old_list().and_then(|old| old.agrees_on(id, now));
        self.memberships.line_of(id).is_some() && agrees != Some(false)
    }

    fn old_list(&self) -> Option<&Membership> {
        match self.last_run {
            Some(LastRun::Member { listed, .. }) => Some(listed),
            _ => None,
        }
    }

    /// The lists under which the history may have been committed.
    fn governing(&self) -> &[Membership] {
        match self.last_run {
            Some(LastRun::Member { governing, .. }) => governing,
            _ => &[],
        }
    }
}
