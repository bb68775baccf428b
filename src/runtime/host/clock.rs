//! The real clocks.

use std::time::{Duration, Instant, SystemTime};

use crate::time::Now;

#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Clock {
        Clock(Instant::now())
    }

    pub fn elapsed(self) -> Duration {
        self.0.elapsed()
    }

    pub fn now(self) -> Now {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Now {
            elapsed: self.0.elapsed(),
            wall_ms: wall.as_millis() as i64,
        }
    }
}

/// Repeats `attempt` for up to two seconds while it fails with `busy`. A server that was just
/// killed holds its locks and its port until the kernel has torn its rings down.
pub fn retry_while<T>(
    busy: std::io::ErrorKind,
    mut attempt: impl FnMut() -> std::io::Result<T>,
) -> std::io::Result<T> {
    let deadline = Instant::now() + Duration::from_secs(2);
    loop {
        match attempt() {
            Err(error) if error.kind() == busy && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5))
            }
            result => return result,
        }
    }
}
