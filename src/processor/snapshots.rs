//! Takes the frozen views that become snapshots.

use super::Effect;
use crate::id::Zxid;
use crate::state::{FrozenState, State};
use crate::store::keeper::Request;
use crate::store::schedule::Schedule;
use crate::time::{Now, Throttle, warn_throttled};

pub struct Snapshots {
    pub schedule: Schedule,
    phase: Phase,
    skips: Throttle,
}

enum Phase {
    Idle,
    /// The log is marked after this txn. Freezing exactly there leaves no use for older segments.
    Awaiting(Zxid),
    /// A quorum can commit ahead of this member's own log, which a snapshot must never pass.
    Frozen(FrozenState),
    Writing,
}

impl Snapshots {
    pub fn new(schedule: Schedule) -> Snapshots {
        Snapshots {
            schedule,
            phase: Phase::Idle,
            skips: Throttle::default(),
        }
    }

    /// `logged` is the last txn handed to the log.
    pub fn start_if_due(
        &mut self,
        logged: Zxid,
        state: &State,
        now: Now,
        effects: &mut Vec<Effect>,
    ) {
        if !self.schedule.take_due() {
            return;
        }
        if !matches!(self.phase, Phase::Idle) {
            return warn_throttled!(
                self.skips,
                now,
                "skipping a snapshot, since the last is not finished; a higher snapCount makes fewer"
            );
        }
        self.phase = Phase::Awaiting(logged);
        effects.push(Effect::MarkSnapshot);
        self.note_applied(state);
    }

    #[inline]
    pub fn note_applied(&mut self, state: &State) {
        if matches!(self.phase, Phase::Awaiting(zxid) if zxid == state.zxid) {
            self.phase = Phase::Frozen(state.freeze());
        }
    }

    pub fn write_if_durable(&mut self, durable: Zxid, effects: &mut Vec<Effect>) {
        if matches!(&self.phase, Phase::Frozen(state) if state.zxid <= durable)
            && let Phase::Frozen(state) = std::mem::replace(&mut self.phase, Phase::Writing)
        {
            effects.push(Effect::Keeper(Request::Snapshot(state)));
        }
    }

    /// Only while a member serves is all that it applies known to be committed.
    pub fn cancel(&mut self) {
        if !matches!(self.phase, Phase::Writing) {
            self.phase = Phase::Idle;
        }
    }

    pub fn note_ended(&mut self, bytes: Option<u64>) {
        self.phase = Phase::Idle;
        if let Some(bytes) = bytes {
            self.schedule.note_snapshot(bytes);
        }
    }
}
