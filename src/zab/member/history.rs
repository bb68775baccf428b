//! Which history this member holds, and how sure it is of that: the hard state, and its changes.
//!
//! No method here writes to the disk. The caller follows a change with `Member::save`, or with
//! `Member::install` where it must become durable in one step with a SNAP.

use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;

use super::list_change::ListChange;
use super::memberships::Memberships;
use crate::config::Membership;
use crate::hard_state::{Doubt, End, HardState, LastRun, Lineage, Mismatch, Passwords};
use crate::id::{Epoch, HistoryId, ServerId, Zxid};
use crate::state::State;
use crate::wire::election::Notification;
use crate::zab::claim::Claim;

/// After so many repairs the cause is not in its files, and each further SNAP only burdens the leader.
const REPAIRS_MAX: u32 = 3;
/// After so long in service, a new mismatch is taken to have a new cause.
const CURED_AFTER: Duration = Duration::from_secs(3600);
/// Enough for any list that is being rolled out or back.
const GOVERNING_MAX: usize = 4;

pub struct History {
    /// As it is, or is about to be, in the manifest.
    hard: HardState,
    /// For the ids of forks.
    random: SmallRng,
    /// The last txn in the tree, and the last of those that is a client's write.
    applied: Zxid,
    applied_write: Zxid,
    /// The last txn that it has applied while it served, which is therefore committed.
    served: Zxid,
    /// When a SNAP last replaced a diverged tree, or else when the process started.
    repaired_at: Duration,
    /// The epoch whose leader must send a SNAP, as when the log cannot be cut where it asks.
    needs_snap_in: Option<Epoch>,
}

impl History {
    pub(super) fn new(hard: HardState, random: SmallRng, state: &State, now: Duration) -> History {
        History {
            hard,
            random,
            applied: state.zxid,
            applied_write: state.last_write(),
            served: Zxid::ZERO,
            repaired_at: now,
            needs_snap_in: None,
        }
    }

    pub fn hard_state(&self) -> &HardState {
        &self.hard
    }

    #[inline]
    pub fn accepted_epoch(&self) -> Epoch {
        self.hard.accepted_epoch
    }

    #[inline]
    pub fn current_epoch(&self) -> Epoch {
        self.hard.current_epoch
    }

    #[inline]
    pub fn doubt(&self) -> Option<Doubt> {
        self.hard.doubt
    }

    pub fn lineage(&self) -> &Lineage {
        &self.hard.lineage
    }

    pub fn passwords(&self) -> Passwords {
        self.hard.passwords
    }

    pub fn applied(&self) -> Zxid {
        self.applied
    }

    pub fn note_applied(&mut self, state: &State, is_serving: bool) {
        if is_serving {
            self.served = state.zxid;
        }
        self.applied = state.zxid;
        self.applied_write = state.last_write();
    }

    // What it tells others.

    /// `last` is the end of its log.
    pub(super) fn claim(&self, last: Zxid, memberships: &Memberships) -> Claim {
        let hard = &self.hard;
        // A txn that is logged and not yet applied may be a write.
        let last_write = match self.applied == last {
            true => self.applied_write,
            false => last,
        };
        let has_had_no_leader = hard.current_epoch == Epoch(0) && hard.doubt.is_none();
        let has_only_run_alone = matches!(
            hard.last_run,
            Some(LastRun::Standalone {
                was_member: false,
                ..
            })
        );
        Claim {
            id: memberships.my_id(),
            lineage: hard.lineage.clone(),
            reach: reach(hard),
            accepted: hard.accepted_epoch,
            current: hard.current_epoch,
            last,
            last_write,
            doubt: hard.doubt,
            overruled_before: match self.is_diverged() {
                // A diverged member leads only if a quorum has its tree, which overrules the old leader.
                true => hard.accepted_epoch,
                false => hard.overruled_before,
            },
            is_trusted: hard.is_trusted,
            was_alone: last > Zxid::ZERO && (has_had_no_leader || has_only_run_alone),
            has_moved: self.list_change(memberships).has_moved(),
            is_paired: memberships.current().is_pair()
                && !self.list_change(memberships).has_other_voters(),
            served: self.served,
            is_guess: false,
        }
    }

    /// For a peer that makes no claim. It is taken to hold the history that this member last shared.
    pub fn guess_claim(
        &self,
        peer: ServerId,
        theirs: Notification,
        memberships: &Memberships,
    ) -> Claim {
        let has_moved = || self.list_change(memberships).has_moved();
        let reach = match self.alone_since() {
            Some(since) => since,
            // Where this member ran before, every holder of this history made claims.
            None if has_moved() && self.hard.lineage.is_closed() => Zxid::ZERO,
            None => Lineage::ALL,
        };
        Claim::guess(peer, theirs, &self.hard.lineage, reach)
    }

    /// If it last ran standalone, the txn after which no other server has its history.
    pub fn alone_since(&self) -> Option<Zxid> {
        match self.hard.last_run {
            Some(LastRun::Standalone { since, .. }) => Some(since),
            _ => None,
        }
    }

    // Epochs.

    /// A new epoch must be above this one. `last` is the end of the log.
    pub fn highest_epoch(&self, last: Zxid) -> Epoch {
        highest_epoch(&self.hard, last)
    }

    pub(super) fn set_accepted_epoch(&mut self, epoch: Epoch) {
        assert!(
            epoch >= self.hard.accepted_epoch,
            "a promise is never taken back"
        );
        self.hard.accepted_epoch = epoch;
    }

    pub(super) fn set_both_epochs(&mut self, epoch: Epoch) {
        self.hard.accepted_epoch = epoch;
        self.hard.current_epoch = epoch;
    }

    /// A member in doubt may have forgotten a promise, so it takes on the highest that others have made.
    pub fn assume_promise(&mut self, epoch: Epoch) {
        self.set_accepted_epoch(epoch.max(self.hard.accepted_epoch));
    }

    /// Lets it vote again if this first boot is cut short. Once its leader has an epoch, the next
    /// election would no longer look like a first boot.
    pub fn begin_first_boot(&mut self) {
        self.hard.is_trusted = true;
    }

    /// It holds the whole history of the leader of its accepted epoch, which ends any doubt.
    pub(super) fn confirm(&mut self) {
        let epoch = self.hard.accepted_epoch;
        if self.is_diverged() {
            // Its tree was right, so the digests of the leaders before were not.
            self.hard.overruled_before = epoch;
        }
        self.hard.doubt = None;
        self.hard.is_trusted = false;
        self.hard.current_epoch = epoch;
    }

    // The history's id, and the passwords that go with it.

    /// Gives the history a new id, and returns the txn after which it parts from the old one.
    pub fn fork(&mut self, last: Zxid) -> Zxid {
        fork(&mut self.hard, last, &mut self.random)
    }

    /// Forks for a voter that leads without the other. If an oracle lets both do so, neither's
    /// writes can then be taken for the other's.
    pub fn go_on_alone(&mut self, last: Zxid) {
        if self.hard.doubt.is_some() {
            self.fork(last);
        } else {
            let (id, epoch) = (HistoryId(self.random.random()), self.hard.current_epoch);
            self.hard.lineage = self.hard.lineage.continued_alone(id, End { epoch, last });
        }
    }

    pub fn set_lineage(&mut self, lineage: Lineage) {
        self.hard.lineage = lineage;
    }

    pub fn set_passwords(&mut self, passwords: Passwords) {
        self.hard.passwords = passwords;
    }

    /// Makes a leader's history its own.
    pub fn join(&mut self, lineage: Lineage, passwords: Passwords, memberships: &Memberships) {
        self.hard.lineage = lineage;
        self.hard.passwords = passwords;
        if let Some(Doubt::Restored { .. }) = self.hard.doubt {
            self.hard.doubt = Some(Doubt::Empty);
        }
        if !matches!(self.hard.last_run, Some(LastRun::Member { .. })) {
            self.forget_earlier_lists(memberships);
        }
    }

    // Divergence and repair.

    pub fn is_diverged(&self) -> bool {
        matches!(self.hard.doubt, Some(Doubt::Diverged(_)))
    }

    pub fn is_beyond_repair(&self) -> bool {
        self.is_diverged() && self.hard.repairs >= REPAIRS_MAX
    }

    pub(super) fn diverge(&mut self, mismatch: Mismatch) {
        self.hard.doubt = Some(Doubt::Diverged(mismatch));
        self.hard.is_trusted = false;
    }

    /// Returns whether there were repairs to forget.
    pub fn forget_old_repairs(&mut self, now: Duration) -> bool {
        let is_cured = self.hard.repairs > 0 && now >= self.repaired_at + CURED_AFTER;
        if is_cured {
            self.hard.repairs = 0;
        }
        is_cured
    }

    /// It will ask the leader of its accepted epoch for a SNAP.
    pub fn require_snap(&mut self) {
        self.needs_snap_in = Some(self.hard.accepted_epoch);
    }

    pub fn needs_snap_in(&self, epoch: Epoch) -> bool {
        self.needs_snap_in == Some(epoch)
    }

    /// A SNAP that ends at `zxid` is about to replace all that it has.
    pub fn replace_by_snap(&mut self, zxid: Zxid, is_other_history: bool, now: Duration) {
        self.needs_snap_in = None;
        self.served = Zxid::ZERO;
        self.hard.overruled_before = Epoch(0);
        if is_other_history {
            self.hard.last_run = None;
        }
        if is_other_history || self.hard.doubt.is_some() {
            // With its old epoch, its votes would claim txns that the snapshot may lack.
            self.hard.current_epoch = zxid.epoch();
        }
        if self.is_diverged() {
            self.hard.doubt = Some(Doubt::Empty);
            self.hard.repairs = self.hard.repairs.saturating_add(1);
            self.repaired_at = now;
        }
    }

    // The server lists under which it has run.

    pub(super) fn list_change<'a>(&'a self, memberships: &'a Memberships) -> ListChange<'a> {
        ListChange::new(self.hard.last_run.as_ref(), memberships)
    }

    /// Another member has shown that the ensemble itself, and no copy, is at the list's addresses.
    pub fn confirm_addresses(&mut self, memberships: &Memberships) {
        if let Some(LastRun::Member { listed, .. }) = &mut self.hard.last_run {
            listed.clone_from(memberships.current());
        }
    }

    /// Notes the list of a leader that may soon commit. It is saved with that leader's epoch.
    pub fn expect_governing(&mut self, list: &Membership, memberships: &Memberships) {
        // A reconfig goes from one list to the next safely by itself.
        if memberships.is_reconfig_enabled() && !self.list_change(memberships).is_edited() {
            return;
        }
        if let Some(LastRun::Member { governing, .. }) = &mut self.hard.last_run
            && !governing.iter().any(|known| known.counts_like(list))
        {
            governing.truncate(GOVERNING_MAX - 1);
            governing.push(list.clone());
        }
    }

    /// For a history that was never committed under an earlier list.
    pub fn forget_earlier_lists(&mut self, memberships: &Memberships) {
        self.hard.last_run = Some(LastRun::member(memberships.my_id(), memberships.current()));
    }

    /// So that no start takes a membership up to this version for a reconfig of the old list.
    pub(super) fn keep_old_list_through(&mut self, version: Zxid) {
        if let Some(LastRun::Member { listed, .. }) = &mut self.hard.last_run {
            listed.version = listed.version.max(version);
        }
    }

    /// A reconfig has replaced the current membership. Returns whether there is anything to save.
    pub(super) fn record_reconfig(&mut self, memberships: &Memberships) -> bool {
        let Some(LastRun::Member { id, .. }) = self.hard.last_run else {
            return false;
        };
        self.hard.last_run = Some(LastRun::member(id, memberships.current()));
        true
    }

    /// Under an established leader only one list governs: the leader's, if that counts differently
    /// from this member's own. Returns whether there is anything to save.
    pub(super) fn record_lists(
        &mut self,
        leaders_list: Option<&Membership>,
        memberships: &Memberships,
    ) -> bool {
        let own = memberships.current();
        let governing = match leaders_list {
            Some(list) if !memberships.is_reconfig_enabled() && !list.counts_like(own) => list,
            _ => own,
        };
        let last_run = Some(LastRun::Member {
            id: memberships.my_id(),
            listed: own.clone(),
            governing: vec![governing.clone()],
        });
        let is_change = self.hard.last_run != last_run;
        self.hard.last_run = last_run;
        is_change
    }
}

/// The history is that of its lineage only through this txn.
fn reach(hard: &HardState) -> Zxid {
    match hard.doubt {
        Some(Doubt::Restored { through }) => through,
        _ => Lineage::ALL,
    }
}

/// The log counts too, in case the recorded epochs are behind it.
pub(super) fn highest_epoch(hard: &HardState, last: Zxid) -> Epoch {
    let recorded = hard.accepted_epoch.max(hard.current_epoch);
    recorded.max(last.epoch())
}

pub(super) fn fork(hard: &mut HardState, last: Zxid, random: &mut SmallRng) -> Zxid {
    let at = reach(hard).min(last);
    hard.lineage = hard.lineage.forked(HistoryId(random.random()), at);
    at
}
