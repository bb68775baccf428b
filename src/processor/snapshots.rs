//! Takes the frozen views that become snapshots.

use super::Effect;
use crate::id::Zxid;
use crate::state::State;
use crate::store::keeper::Request;
use crate::store::schedule::Schedule;
use crate::time::{Now, Throttle, warn_throttled};

pub struct Snapshots {
    pub schedule: Schedule,
    phase: Phase,
    skips: Throttle,
}

#[derive(PartialEq)]
enum Phase {
    Idle,
    /// The log is marked after this txn. Freezing exactly there leaves no use for older segments.
    Awaiting(Zxid),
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
        if self.phase != Phase::Idle {
            return warn_throttled!(
                self.skips,
                now,
                "skipping a snapshot, since the last is not finished; a higher snapCount makes fewer"
            );
        }
        self.phase = Phase::Awaiting(logged);
        effects.push(Effect::MarkSnapshot);
        self.note_applied(state, effects);
    }

    /// What is applied is committed and durable here, so the snapshot may be published.
    #[inline]
    pub fn note_applied(&mut self, state: &State, effects: &mut Vec<Effect>) {
        if self.phase == Phase::Awaiting(state.zxid) {
            self.phase = Phase::Writing;
            effects.push(Effect::Keeper(Request::Snapshot(state.freeze())));
        }
    }

    pub fn note_ended(&mut self, bytes: Option<u64>) {
        self.phase = Phase::Idle;
        if let Some(bytes) = bytes {
            self.schedule.note_snapshot(bytes);
        }
    }
}
