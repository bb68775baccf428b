//! Takes the frozen views that become snapshots.

use std::time::Duration;

use super::Effect;
use crate::id::Zxid;
use crate::metrics::Metrics;
use crate::state::{FrozenState, State};
use crate::store::snapshot::schedule::Schedule;
use crate::time::{Now, Throttle, warn_throttled};

pub struct Snapshots {
    schedule: Schedule,
    phase: Phase,
    /// The newest that this run has written.
    newest: Option<Zxid>,
    /// How many it has given up.
    abandoned: u64,
    is_demanded: bool,
    started_at: Duration,
    skips: Throttle,
}

enum Phase {
    Idle,
    /// The log is marked after this txn. Freezing exactly there leaves no use for older segments.
    Awaiting(Zxid),
    /// A quorum can commit ahead of this member's own log, which a snapshot must never pass.
    Frozen(FrozenState),
    Writing(Zxid),
}

impl Snapshots {
    pub fn new(schedule: Schedule) -> Snapshots {
        Snapshots {
            schedule,
            phase: Phase::Idle,
            newest: None,
            abandoned: 0,
            is_demanded: false,
            started_at: Duration::ZERO,
            skips: Throttle::default(),
        }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Idle)
    }

    pub fn newest(&self) -> Option<Zxid> {
        self.newest
    }

    pub fn abandoned(&self) -> u64 {
        self.abandoned
    }

    pub fn note_logged(&mut self, txns: usize, bytes: usize) {
        self.schedule.grow(txns, bytes);
    }

    pub fn note_state_replaced(&mut self) {
        self.newest = None;
    }

    /// Makes one due, unless one is under way.
    pub fn demand(&mut self) {
        self.is_demanded = self.is_idle();
    }

    /// `logged` is the last txn handed to the log.
    pub fn start_if_due(
        &mut self,
        logged: Zxid,
        state: &State,
        now: Now,
        effects: &mut Vec<Effect>,
    ) {
        if !(self.schedule.take_due() | std::mem::take(&mut self.is_demanded)) {
            return;
        }
        if !self.is_idle() {
            return warn_throttled!(
                self.skips,
                now,
                "skipping a snapshot, since the last is not finished; a higher snapCount makes fewer"
            );
        }
        assert!(state.zxid <= logged, "a txn is logged before it is applied");
        self.phase = Phase::Awaiting(logged);
        self.started_at = now.elapsed;
        self.schedule.note_start(state.snapshot_bytes_estimate());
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
            && let Phase::Frozen(state) = std::mem::replace(&mut self.phase, Phase::Idle)
        {
            self.phase = Phase::Writing(state.zxid);
            effects.push(Effect::WriteSnapshot(state));
        }
    }

    /// Only while a member serves is all that it applies known to be committed.
    pub fn cancel(&mut self) {
        if !matches!(self.phase, Phase::Writing(_)) {
            self.phase = Phase::Idle;
        }
    }

    pub fn note_ended(&mut self, bytes: Option<u64>, now: Now, metrics: &mut Metrics) {
        match (std::mem::replace(&mut self.phase, Phase::Idle), bytes) {
            (Phase::Writing(zxid), Some(bytes)) => {
                self.newest = Some(zxid);
                self.schedule.note_snapshot(bytes);
                metrics.counts.snapshots += 1;
                metrics
                    .snapshot_ms
                    .record((now.elapsed - self.started_at).as_millis() as u64);
            }
            _ => {
                self.abandoned += 1;
                metrics.counts.snapshots_abandoned += 1;
            }
        }
    }
}
