//! Notices that a store runs as another server, or among other servers, than it last did.
//!
//! zoo.cfg always says who the members are. But a quorum of a new list need not meet the quorums of
//! the old one, so it may lack committed txns, and the old members may go on. Its history then forks.

use super::member::Member;
use crate::config::Membership;
use crate::hard_state::{Doubt, Seat};
use crate::id::ServerId;

/// Enough for any list that is being rolled out or back.
const GOVERNING_MAX: usize = 4;

impl Member {
    /// At a start in an ensemble.
    pub fn check_seat(&mut self) {
        let membership = &self.ensemble.membership;
        let Some(Seat::Member { id, listed, .. }) = &self.hard.seat else {
            return;
        };
        if *id != self.id {
            self.hard.doubt.get_or_insert(Doubt::Copied);
        }
        // A crash may come between a reconfig's file and the manifest.
        if self.ensemble.reconfig && membership.version > listed.version {
            self.hard.seat = Some(Seat::member(*id, membership));
        }
        if self.is_relisted() {
            tracing::info!("the server list is not the one under which this store last ran");
            // It was proposed to the old list, unless it only gives the new one a version.
            let membership = &self.ensemble.membership;
            (self.ensemble.next).take_if(|next| next.members != membership.members);
        }
    }

    fn listed(&self) -> Option<&Membership> {
        match &self.hard.seat {
            Some(Seat::Member { listed, .. }) => Some(listed),
            _ => None,
        }
    }

    /// Whether its list has been edited since it last served.
    pub fn is_relisted(&self) -> bool {
        let now = self.membership();
        (self.listed()).is_some_and(|old| !old.counts_like(now) || !old.agrees_on_all(now))
    }

    /// Whether its history may have been committed by other voters than its list has.
    pub fn has_other_voters(&self) -> bool {
        let is_other = |list: &Membership| !list.counts_like(self.membership());
        matches!(&self.hard.seat, Some(Seat::Member { governing, .. }) if governing.iter().any(is_other))
    }

    /// For when another member has shown that the ensemble itself is at the new addresses.
    pub fn confirm_addresses(&mut self) {
        if let Some(Seat::Member { listed, .. }) = &mut self.hard.seat {
            listed.clone_from(&self.ensemble.membership);
        }
    }

    /// Whether its list still has this server, where it was.
    fn has_stayed(&self, id: ServerId) -> bool {
        let agrees = self
            .listed()
            .and_then(|old| old.agrees_on(id, self.membership()));
        self.line_of(id).is_some() && agrees != Some(false)
    }

    pub fn has_moved(&self) -> bool {
        match &self.hard.seat {
            None => false,
            Some(Seat::Standalone { .. }) => true,
            Some(Seat::Member { listed, .. }) => !listed.is_quorum(|id| self.has_stayed(id)),
        }
    }

    /// Whether no quorum of an earlier list can do without this member and those for which `has` holds.
    pub fn meets_old_quorums(&self, has: impl Fn(ServerId) -> bool) -> bool {
        let is_other = |id| !((id == self.id || has(id)) && self.has_stayed(id));
        match &self.hard.seat {
            None | Some(Seat::Standalone { .. }) => true,
            Some(Seat::Member { governing, .. }) => {
                !governing.iter().any(|it| it.is_quorum(is_other))
            }
        }
    }

    /// The list of a leader that may soon commit. It is saved with that leader's epoch.
    pub fn expect_governing(&mut self, list: &Membership) {
        // A reconfig goes from one list to the next safely by itself.
        let is_reconfig = self.ensemble.reconfig && !self.is_relisted();
        if let Some(Seat::Member { governing, .. }) = &mut self.hard.seat
            && !is_reconfig
            && !governing.iter().any(|known| known.counts_like(list))
        {
            governing.truncate(GOVERNING_MAX - 1);
            governing.push(list.clone());
        }
    }

    /// For a history that no earlier list has had. The caller saves it.
    pub fn sit_anew(&mut self) {
        self.hard.seat = Some(Seat::member(self.id, self.membership()));
    }

    /// The membership in force has just been replaced by a committed one.
    pub fn note_reconfig(&mut self) {
        if let Some(Seat::Member { id, .. }) = self.hard.seat {
            self.hard.seat = Some(Seat::member(id, self.membership()));
            self.save();
        }
    }

    /// A leader with this list is established, or this member's own list is, if there is none.
    pub fn take_seat(&mut self, leaders: Option<&Membership>) {
        let own = self.membership();
        let other = leaders.filter(|list| !self.ensemble.reconfig && !list.counts_like(own));
        let seat = Some(Seat::Member {
            id: self.id,
            listed: own.clone(),
            governing: vec![other.unwrap_or(own).clone()],
        });
        if self.hard.seat != seat {
            self.hard.seat = seat;
            self.save();
        }
    }
}
