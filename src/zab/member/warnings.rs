//! Warnings that another server can cause again and again, so they are logged at a limited pace.

use std::fmt::Display;
use std::time::Duration;

use crate::id::ServerId;
use crate::time::{Now, Throttle, warn_throttled};

const REFUSAL_GAP: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Warnings {
    bad_links: Throttle,
    refusals: Throttle,
}

impl Warnings {
    pub fn bad_election_link(&mut self, error: impl Display, now: Now) {
        warn_throttled!(
            self.bad_links,
            now,
            "closing a link on the election port: {error}; only members may connect there"
        );
    }

    pub fn bad_quorum_link(&mut self, fault: &str, now: Now) {
        warn_throttled!(
            self.bad_links,
            now,
            "closing a link on the quorum port: {fault}"
        );
    }

    pub fn refusal(&mut self, id: ServerId, why: &str, now: Now) {
        if self.refusals.pass_every(REFUSAL_GAP, now).is_some() {
            tracing::warn!("turning away server {id}: {why}");
        }
    }
}
