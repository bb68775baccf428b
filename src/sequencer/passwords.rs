//! Finds out when a change of session passwords has reached every client.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Context;
use crate::hard_state::Passwords;
use crate::id::SessionId;
use crate::zab::Zab;

#[derive(Default)]
pub struct PasswordChange {
    /// As the front end was last told.
    known: Passwords,
    since: Duration,
    /// Sessions whose clients have not been heard on a connection that they made since then.
    awaited: BTreeSet<SessionId>,
}

impl PasswordChange {
    #[inline]
    pub fn is_news(&self, zab: &Zab) -> bool {
        self.known != zab.hard_state().passwords
    }

    /// Takes on ZAB's passwords. Returns whether they are of another kind than before.
    pub fn follow(&mut self, zab: &Zab, cx: &Context<'_>) -> bool {
        let before = std::mem::replace(&mut self.known, zab.hard_state().passwords);
        self.since = cx.now.elapsed;
        self.awaited.clear();
        if zab.leads() && self.known.are_changing() {
            self.awaited.extend(cx.state.sessions.keys());
        }
        before.secret_in_use() != self.known.secret_in_use()
    }

    #[inline]
    pub fn note_current(&mut self, session: SessionId) {
        if !self.awaited.is_empty() {
            self.awaited.remove(&session);
        }
    }

    /// Comes with each tick while this member leads.
    pub fn settle(&mut self, zab: &mut Zab, cx: &Context<'_>) {
        if !self.known.are_changing() || self.is_news(zab) {
            return;
        }
        // A client that is silent for one timeout has expired. One that goes on shaking hands and
        // says nothing else must not keep the change open.
        let is_overdue = cx.now.elapsed > self.since + 2 * cx.config.session_timeout_max;
        if is_overdue
            || !self
                .awaited
                .iter()
                .any(|it| cx.state.sessions.contains_key(it))
        {
            match self.known.secret_in_use() {
                Some(_) => tracing::info!("every session has a secret password"),
                None => tracing::info!("every session has a password that ZooKeeper accepts"),
            }
            zab.settle_passwords();
        }
    }
}
