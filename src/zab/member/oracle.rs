//! What the file of `oraclePath` last said.

use std::time::Duration;

/// The file is read ten times a second. A grant lapses if it cannot be read for this long.
const GRANT_LIFETIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Oracle {
    granted_until: Duration,
}

impl Oracle {
    pub fn note_reading(&mut self, is_granted: bool, now: Duration) {
        self.granted_until = match is_granted {
            true => now + GRANT_LIFETIME,
            false => Duration::ZERO,
        };
    }

    /// Whether this member may lead without the other voter.
    pub fn grants(&self, now: Duration) -> bool {
        now < self.granted_until
    }
}
