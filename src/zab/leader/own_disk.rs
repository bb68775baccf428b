//! Whether a leader's own disk has stopped. The followers' disks commit for a while without it, but
//! soon proposals stop too. A disk that is only busy makes writes slow, and changes no leader.

use std::time::Duration;

use crate::id::Zxid;
use crate::limits::IN_FLIGHT_BYTES_MAX;
use crate::zab::member::Member;

/// The longest that writes pause for a fast disk if another member could lead.
const STALL_MIN: Duration = Duration::from_millis(500);
/// A restore writes the whole tree, and is undone if its leader resigns meanwhile.
const RESTORE_GRACE: Duration = Duration::from_secs(600);

pub struct OwnDisk {
    /// When it last finished something, or had nothing to do.
    progressed_at: Duration,
    was_busy: bool,
    /// About the longest that it has lately taken to finish something.
    usual_gap: Duration,
    /// Since when it has held up writes without progress, and the last txn at that time.
    holds_up: Option<(Duration, Zxid)>,
}

impl OwnDisk {
    pub fn new(now: Duration) -> OwnDisk {
        OwnDisk {
            progressed_at: now,
            was_busy: false,
            usual_gap: Duration::ZERO,
            holds_up: None,
        }
    }

    /// Once in each pass.
    pub fn observe(&mut self, member: &Member) {
        let (now, has_progressed) = (member.now.elapsed, member.store.has_progressed());
        if has_progressed {
            self.usual_gap = (now - self.progressed_at).max(self.usual_gap * 7 / 8);
        }
        // Txns of this very pass have not been waited for yet.
        if has_progressed || member.settings.is_standalone || !self.was_busy {
            self.progressed_at = now;
        }
        self.was_busy = !member.is_all_durable();
        let holds_up_writes =
            !member.store.is_idle() || member.txns.undurable_bytes() >= IN_FLIGHT_BYTES_MAX / 2;
        if has_progressed || !holds_up_writes || member.restore.is_under_way() {
            self.holds_up = None;
        } else {
            self.holds_up.get_or_insert((now, member.txns.last()));
        }
    }

    /// If it has stopped: a txn that a member must have logged to be doing better.
    pub fn stalled_at(&self, member: &Member) -> Option<Zxid> {
        let (since, last) = self.holds_up?;
        (member.now.elapsed - since > STALL_MIN.max(4 * self.usual_gap)).then_some(last)
    }

    /// Whether it has finished nothing for as long as a follower's may.
    pub fn is_overdue(&self, member: &Member) -> bool {
        let grace = match member.restore.is_under_way() {
            true => RESTORE_GRACE,
            false => Duration::ZERO,
        };
        member.now.elapsed - self.progressed_at > member.settings.sync_limit + grace
    }
}
