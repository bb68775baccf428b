//! What the leader knows of this member's sessions, and what it has yet to be told.
//!
//! Only the leader expires sessions. A member without a leader may therefore hold its clients only
//! for a limited time after the last *contact*: the last moment at which a leader that had a quorum
//! is known to have heard of them.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::id::SessionId;
use crate::wire::quorum;

#[derive(Default)]
pub struct Contact {
    last: Option<Duration>,
    /// Sessions heard from since the last ping, with their timeouts.
    unreported: BTreeMap<SessionId, Duration>,
    /// Whether clients' pings have long lain unread, so that a report would leave out live sessions.
    are_clients_unread: bool,
}

impl Contact {
    pub fn may_report(&self) -> bool {
        !self.are_clients_unread
    }

    #[inline]
    pub fn note_clients_unread(&mut self, are_unread: bool) {
        self.are_clients_unread = are_unread;
    }

    pub fn last(&self) -> Option<Duration> {
        self.last
    }

    pub fn record(&mut self, at: Duration) {
        self.last = Some(at);
    }

    /// No client may be held until there is a new contact.
    pub fn forget(&mut self) {
        self.last = None;
    }

    pub fn touch(&mut self, session: SessionId, timeout: Duration) {
        self.unreported.insert(session, timeout);
    }

    /// The sessions heard from since the last call, encoded for the answer to a ping.
    pub fn take_report(&mut self) -> Vec<u8> {
        let mut report = Vec::new();
        while let Some((session, timeout)) = self.unreported.pop_first() {
            quorum::encode_touch(&mut report, session, timeout);
        }
        report
    }

    /// A leader has nobody to report to.
    pub fn discard_report(&mut self) {
        self.unreported.clear();
    }

    #[cfg(test)]
    pub fn will_report(&self, session: SessionId) -> bool {
        self.unreported.contains_key(&session)
    }
}
