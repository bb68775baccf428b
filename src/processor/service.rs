//! Whether this member serves clients, and what follows when that changes.

use std::time::Duration;

use super::client::Phase;
use super::pending::Pending;
use super::{Audit, Processor};
use crate::metrics::Mode;
use crate::session::{Expiry, Owner};
use crate::state::State;
use crate::zab::Event;

/// An election that ends sooner than this never sends clients into read-only mode.
const READ_ONLY_DELAY_MIN: Duration = Duration::from_secs(2);

impl Processor {
    pub(super) fn handle_events(&mut self) {
        for event in self.core.zab.take_events() {
            let (now, core) = (self.core.now, &mut self.core);
            match event {
                Event::Stopped => self.stop_serving(),
                Event::Replaced(state) => self.replace_state(*state, false),
                Event::Restored(state) => self.replace_state(*state, true),
                Event::Serving => self.start_serving(),
                Event::Synced(conn) => {
                    self.apply_committed();
                    self.finish_sync(conn);
                }
                Event::Touched {
                    session,
                    timeout,
                    has_current_password,
                } => {
                    core.expiry.renew(session, timeout, None, now);
                    if has_current_password {
                        core.passwords.note_current(session);
                    }
                }
                Event::LearnerLost(learner) => core.expiry.extend_for(learner, now),
                Event::Revalidated { session, valid } => self.revalidated(session, valid),
            }
        }
        let core = &self.core;
        if core.is_connected() && *core.passwords.passwords() != core.zab.hard_state().passwords {
            self.apply_committed();
            self.follow_passwords();
        }
    }

    fn follow_passwords(&mut self) {
        let core = &mut self.core;
        let (global, local) = (core.state.sessions.keys(), core.local_sessions.sessions());
        let passwords = core.zab.hard_state().passwords;
        core.passwords_followed_at = core.now.elapsed;
        if core.passwords.follow(passwords, global.copied(), local) {
            if !self.clients.by_session.is_empty() {
                tracing::info!("session passwords change, so every client must connect again");
            }
            core.expiry.touch_all(core.now);
            core.local_sessions.touch_all(core.now);
            (self.clients).close_all(|client| !matches!(client.phase, Phase::Greeting { .. }));
        }
    }

    fn replace_state(&mut self, state: State, is_restore: bool) {
        let old = std::mem::replace(&mut self.core.state, state);
        self.core.audit.iter_mut().for_each(Audit::doubt);
        match is_restore {
            true => self.abandon_hold(),
            false => self.hold_through_replacement(&old),
        }
        // If the new tree is no better, the next txn's digest says so.
        self.core.has_diverged = false;
        self.core.metrics.digests.clear();
        self.snapshots.newest = None;
        self.reports.note_replaced(is_restore);
    }

    fn start_serving(&mut self) {
        self.apply_committed();
        // The role may have ended in the pass in which it began to serve.
        if self.core.zab.mode().is_none() {
            return;
        }
        if self.core.config.ensemble.is_some() {
            self.show_membership();
        }
        let core = &mut self.core;
        core.mode = core.zab.mode();
        let since = std::mem::replace(&mut self.reports.mode_since, core.now.elapsed);
        if std::mem::replace(&mut self.reports.has_served, true) {
            let gap = core.now.elapsed - since;
            core.metrics.unavailable_ms.record(gap.as_millis() as u64);
        }
        core.follows_zookeeper = core.zab.follows_zookeeper();
        if core.zab.leads() {
            core.pending = Pending::new(&core.state.tree);
            // Nobody knows how long each has been silent, so each gets its whole timeout.
            for (&session, &timeout) in &core.state.sessions {
                core.expiry
                    .track(session, timeout, Owner::Unclaimed, core.now);
            }
        }
        core.audit.iter_mut().for_each(Audit::confirm);
        // A tree that a quorum has shown to be right stays.
        core.has_diverged &= core.mode == Some(Mode::Standalone);
        self.follow_passwords();
        self.end_hold();
    }

    pub(super) fn stop_serving(&mut self) {
        let core = &mut self.core;
        let was_connected = core.is_connected();
        if was_connected {
            self.reports.mode_since = core.now.elapsed;
        }
        core.mode = None;
        core.expiry = Expiry::new(core.config.tick);
        core.pending = Pending::new(&core.state.tree);
        core.closing.clear();
        self.joining.clear();
        self.snapshots.cancel();
        self.revalidations.clear();
        if was_connected && self.core.config.ensemble.is_some() {
            self.begin_hold();
        }
        match self.core.hold.is_some() && self.core.zab.contact().is_some() {
            true => self.touch_held(),
            false => self.abandon_hold(),
        }
    }

    pub(super) fn consider_read_only(&mut self) {
        if self.core.mode == Some(Mode::ReadOnly) && !self.core.zab.may_serve_stale_reads() {
            self.stop_serving();
        }
        let core = &mut self.core;
        let is_overdue =
            |since| core.now.elapsed >= since + READ_ONLY_DELAY_MIN.max(core.config.tick);
        if core.mode.is_none()
            && core.zab.ensemble().read_only_mode
            && core.zab.may_serve_stale_reads()
            && core.zab.looking_since().is_some_and(is_overdue)
        {
            tracing::warn!(
                "there is no leader; serving reads, which may be stale, to clients that allow it"
            );
            core.mode = Some(Mode::ReadOnly);
            self.abandon_hold();
        }
    }
}
