//! Whether this member serves clients, since when, and what keeps it from committing.

use std::time::Duration;

use super::Context;
use crate::id::Zxid;
use crate::mode::Mode;
use crate::zab::Zab;

/// An election that ends sooner than this never sends clients into read-only mode.
const READ_ONLY_DELAY_MIN: Duration = Duration::from_secs(2);
const DISK_FULL: &str =
    "the disk is full, so only sessions, deletes and reads go on; free some space";

pub struct Service {
    /// `None` while clients are not served.
    mode: Option<Mode>,
    /// When the member last began or ceased to serve with a leader.
    since: Duration,
    has_served: bool,
    looking_since: Option<Duration>,
    /// When the last election ended.
    elected_at: Duration,
    /// A txn that must become durable and apply, and since when it has been waited for.
    awaited: Zxid,
    awaited_since: Duration,
}

impl Service {
    pub fn new(now: Duration) -> Service {
        Service {
            mode: None,
            since: now,
            has_served: false,
            looking_since: None,
            elected_at: now,
            awaited: Zxid::ZERO,
            awaited_since: now,
        }
    }

    #[inline]
    pub fn mode(&self) -> Option<Mode> {
        self.mode
    }

    /// Whether this member serves, with a leader.
    #[inline]
    pub fn has_leader(&self) -> bool {
        self.mode.is_some_and(|mode| mode != Mode::ReadOnly)
    }

    pub fn since(&self) -> Duration {
        self.since
    }

    pub fn start(&mut self, mode: Mode, cx: &mut Context<'_>) {
        assert!(mode != Mode::ReadOnly, "ZAB knows no such mode");
        if self.has_served {
            let gap = cx.now.elapsed - self.since;
            cx.metrics.unavailable_ms.record(gap.as_millis() as u64);
        }
        let syncing = cx.now.elapsed
            - self
                .looking_since
                .map_or(self.elected_at, |_| cx.now.elapsed);
        match mode {
            Mode::Follower => cx
                .metrics
                .follower_sync_ms
                .record(syncing.as_millis() as u64),
            Mode::Observer => cx
                .metrics
                .observer_sync_ms
                .record(syncing.as_millis() as u64),
            _ => {}
        }
        self.mode = Some(mode);
        self.since = cx.now.elapsed;
        self.has_served = true;
    }

    /// Returns whether it had a leader until now.
    pub fn stop(&mut self, now: Duration) -> bool {
        let had_leader = self.has_leader();
        if had_leader {
            self.since = now;
        }
        self.mode = None;
        had_leader
    }

    /// Returns whether it has now begun to serve reads without a leader.
    pub fn consider_read_only(&mut self, zab: &Zab, cx: &Context<'_>) -> bool {
        let is_overdue = |since| cx.now.elapsed >= since + READ_ONLY_DELAY_MIN.max(cx.config.tick);
        let is_due = self.mode.is_none()
            && zab.ensemble().read_only_mode
            && zab.may_serve_stale_reads()
            && zab.looking_since().is_some_and(is_overdue);
        if is_due {
            tracing::warn!(
                "there is no leader; serving reads, which may be stale, to clients that allow it"
            );
            self.mode = Some(Mode::ReadOnly);
        }
        is_due
    }

    /// Comes with each pass.
    pub fn watch_progress(&mut self, zab: &Zab, cx: &mut Context<'_>) {
        let now = cx.now.elapsed;
        if !self.has_leader() || zab.txns().durable().min(cx.state.zxid) >= self.awaited {
            self.awaited = zab.txns().last();
            self.awaited_since = now;
        }
        match (self.looking_since, zab.looking_since()) {
            (None, Some(_)) => cx.metrics.counts.elections += 1,
            (Some(since), None) => {
                self.elected_at = now;
                (cx.metrics.election_ms).record((now - since).as_millis() as u64)
            }
            _ => {}
        }
        self.looking_since = zab.looking_since();
    }

    /// What an operator must know of, with its remedy.
    pub fn trouble(&self, zab: &Zab) -> Option<String> {
        match zab.is_disk_full() {
            true => Some(DISK_FULL.into()),
            false => zab.trouble(),
        }
    }

    /// Why a write sent now would not commit, apart from any trouble.
    pub fn hindrance(
        &self,
        is_in_touch: bool,
        zab: &Zab,
        cx: &Context<'_>,
    ) -> Option<&'static str> {
        let is_overdue = cx.now.elapsed - self.awaited_since > cx.config.tick;
        if let Some(why) = cx.config.security.why_nobody_is_admitted() {
            Some(why)
        } else if !self.has_leader() {
            Some("this member has no leader")
        } else if !is_in_touch {
            Some("this member has not heard from a quorum lately")
        } else if zab.is_restoring() {
            Some("a snapshot is being restored")
        } else if is_overdue && zab.txns().durable() < self.awaited {
            Some("the log has not finished a write for a whole tick; its disk may be full")
        } else if is_overdue {
            Some("a txn has waited a whole tick for a quorum")
        } else {
            None
        }
    }
}
