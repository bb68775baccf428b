//! Time as the logic is told it.

use std::time::Duration;

/// The first multiple of `period` that is later than `time`.
pub fn next_multiple(time: Duration, period: Duration) -> Duration {
    time - Duration::from_nanos_u128(time.as_nanos() % period.as_nanos()) + period
}

/// One reading of both clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// Monotonic, from an arbitrary start. All deadlines use it.
    pub elapsed: Duration,
    /// Milliseconds since 1970, for txn headers. It may jump.
    pub wall_ms: i64,
}

/// Lets a repeating warning through once a second, so that a client cannot flood the log.
#[derive(Debug, Default)]
pub struct Throttle {
    open_at: Duration,
    held: u64,
}

impl Throttle {
    /// How many warnings were held back since the last one, or `None` to hold this one too.
    pub fn pass(&mut self, now: Now) -> Option<u64> {
        self.pass_every(Duration::from_secs(1), now)
    }

    /// As [`Throttle::pass`], at another pace.
    pub fn pass_every(&mut self, gap: Duration, now: Now) -> Option<u64> {
        if now.elapsed < self.open_at {
            self.held += 1;
            return None;
        }
        self.open_at = now.elapsed + gap;
        Some(std::mem::take(&mut self.held))
    }
}

/// `tracing::warn!` through a [`Throttle`].
macro_rules! warn_throttled {
    ($throttle:expr, $now:expr, $($message:tt)+) => {
        match $throttle.pass($now) {
            Some(0) => tracing::warn!($($message)+),
            Some(held) => tracing::warn!(similar_not_logged = held, $($message)+),
            None => {}
        }
    };
}
pub(crate) use warn_throttled;
