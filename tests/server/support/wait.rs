//! Waiting on a condition.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Bounds every wait. It only turns a hang into a failure, so it suits the slowest machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds; `what` names it if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(1);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(25));
    }
}
