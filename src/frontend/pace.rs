//! What decides how soon a connection is served, beside the others.

use std::time::Duration;

use crate::acl::Identities;
use crate::commands::Restraint;
use crate::config::RateLimit;

/// How much of a second's allowance a limit saves up. It covers the wait for the timer.
const BURST: Duration = Duration::from_millis(250);
/// A request counts once more for each so many bytes of itself and of its reply.
const BYTES_PER_REQUEST: usize = 4096;

#[derive(Default)]
pub struct Pace {
    /// Whether its last turn cost much.
    pub is_heavy: bool,
    /// Whether it has ever needed a long reply.
    pub has_read_long: bool,
    /// Why its last turn left requests waiting, if the cause was not its own.
    pub restraint: Option<Restraint>,
    /// When its next request may start, once a rate limit has given it a time.
    pub slot: Option<Duration>,
}

/// For each of the operator's rate limits, the time that its next request gets. All the connections
/// that a limit names share it, and each holds one time at most, so they take turns.
pub struct RateLimits(Vec<Duration>);

impl RateLimits {
    pub fn new(limits: &[RateLimit]) -> RateLimits {
        RateLimits(vec![Duration::ZERO; limits.len()])
    }

    /// The place of the lowest limit that names this client.
    #[inline]
    pub fn find(limits: &[RateLimit], who: &Identities) -> Option<usize> {
        limits.iter().position(|it| who.include(&it.scheme, &it.id))
    }

    /// Takes the time of one request.
    pub fn reserve(&mut self, limits: &[RateLimit], at: usize, now: Duration) -> Duration {
        let slot = self.0[at].max(now.saturating_sub(BURST));
        self.0[at] = slot + Duration::from_secs(1) / limits[at].per_second;
        slot
    }

    pub fn charge_bytes(&mut self, limits: &[RateLimit], at: usize, bytes: usize) {
        self.0[at] +=
            Duration::from_secs((bytes / BYTES_PER_REQUEST) as u64) / limits[at].per_second;
    }
}

/// How many bytes of writes this member's clients may have unanswered before large ones wait in line.
/// It is what has lately been answered in half a tick of the timer, so a small write waits about that long.
pub struct WriteWindow {
    bytes: usize,
    bytes_max: usize,
}

impl WriteWindow {
    /// Enough to keep a device busy.
    const BYTES_MIN: usize = 2 << 20;

    pub fn new(bytes_max: usize) -> WriteWindow {
        WriteWindow {
            bytes: WriteWindow::BYTES_MIN,
            bytes_max: bytes_max.max(WriteWindow::BYTES_MIN),
        }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn tick(&mut self, answered_bytes: usize) {
        self.bytes = (answered_bytes / 2).clamp(WriteWindow::BYTES_MIN, self.bytes_max);
    }
}

#[test]
fn a_rate_limit_gives_a_burst_and_then_even_times() {
    let limits = [RateLimit {
        name: "all".into(),
        per_second: 8,
        scheme: "world".into(),
        id: "anyone".into(),
    }];
    let (mut rates, now) = (RateLimits::new(&limits), Duration::from_secs(9));
    let next = |rates: &mut RateLimits| rates.reserve(&limits, 0, now).as_millis();
    assert_eq!([(); 4].map(|()| next(&mut rates)), [8750, 8875, 9000, 9125]);
    rates.charge_bytes(&limits, 0, 2 * BYTES_PER_REQUEST);
    assert_eq!(next(&mut rates), 9500);
}
