//! Whether a leader's own disk keeps up. The followers' disks commit for a while without it, but
//! soon all proposals stop.

use std::time::Duration;

use crate::id::Zxid;
use crate::limits::IN_FLIGHT_BYTES_MAX;
use crate::zab::member::Member;

/// The longest that writes pause for this member's disk if another member could lead.
const STALL_MAX: Duration = Duration::from_millis(500);
/// A restore writes the whole tree, and is undone if its leader resigns meanwhile.
const RESTORE_GRACE: Duration = Duration::from_secs(600);

pub struct OwnDisk {
    /// A txn that the log must make durable, and since when.
    owed: Zxid,
    owed_since: Duration,
    /// How far the log was durable when it last made progress or held up nothing, and when that was.
    durable: Zxid,
    progressed_at: Duration,
}

impl OwnDisk {
    pub fn new(now: Duration) -> OwnDisk {
        OwnDisk {
            owed: Zxid::ZERO,
            owed_since: now,
            durable: Zxid::ZERO,
            progressed_at: now,
        }
    }

    /// Once in each pass.
    pub fn observe(&mut self, member: &Member) {
        let (now, txns) = (member.now.elapsed, &member.txns);
        if member.settings.is_standalone || (member.store.is_idle() && txns.durable() >= self.owed)
        {
            self.owed = txns.last();
            self.owed_since = now;
        }
        let holds_up_writes =
            !member.store.is_idle() || txns.undurable_bytes() >= IN_FLIGHT_BYTES_MAX;
        if !holds_up_writes || member.restore.is_under_way() || txns.durable() > self.durable {
            self.durable = txns.durable();
            self.progressed_at = now;
        }
    }

    /// Whether it holds up proposals, and makes no progress.
    pub fn has_stalled(&self, member: &Member) -> bool {
        member.now.elapsed - self.progressed_at > STALL_MAX
    }

    /// Whether one write has taken longer than a follower's may.
    pub fn is_overdue(&self, member: &Member) -> bool {
        let grace = match member.restore.is_under_way() {
            true => RESTORE_GRACE,
            false => Duration::ZERO,
        };
        member.now.elapsed - self.owed_since > member.settings.sync_limit + grace
    }
}
