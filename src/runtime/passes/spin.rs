//! Whether an executor with nothing to do polls for more work, or sleeps.
//!
//! Sleeping and being woken costs CPU time, and delays the work that ends it. Polling costs all the time
//! that it takes. So it pays only while work has lately come sooner than a sleep would cost.

use std::time::Duration;

/// About what a sleep and its wake-up cost.
const SLEEP_COST: Duration = Duration::from_micros(25);
/// The record is of so many waits, of which most must have been short.
const WAITS_KEPT: u32 = u8::BITS;
const SHORT_WAITS_MIN: u32 = WAITS_KEPT * 3 / 4;

#[derive(Clone, Copy)]
pub enum Policy {
    Adaptive,
    Fixed(Duration),
}

pub struct Spin {
    policy: Policy,
    /// When the last pass that had work ended.
    worked_until: Duration,
    /// One bit for each of the last waits, set if it was short.
    short_waits: u8,
}

impl Spin {
    pub fn new(policy: Policy) -> Spin {
        Spin {
            policy,
            worked_until: Duration::ZERO,
            short_waits: 0,
        }
    }

    /// A pass from `began` to `ended` has had work.
    #[inline]
    pub fn note_work(&mut self, began: Duration, ended: Duration) {
        let is_short = began - self.worked_until <= SLEEP_COST;
        self.short_waits = self.short_waits << 1 | u8::from(is_short);
        self.worked_until = ended;
    }

    #[inline]
    pub fn should_poll(&self, now: Duration) -> bool {
        let window = match self.policy {
            Policy::Fixed(window) => window,
            Policy::Adaptive if self.short_waits.count_ones() >= SHORT_WAITS_MIN => SLEEP_COST,
            Policy::Adaptive => Duration::ZERO,
        };
        now - self.worked_until < window
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICRO: Duration = Duration::from_micros(1);

    /// For how many microseconds it polls after work that has come with these gaps.
    fn polls_after(policy: Policy, gaps: impl IntoIterator<Item = u32>) -> usize {
        let (mut spin, mut now) = (Spin::new(policy), Duration::ZERO);
        for gap in gaps {
            now += gap * MICRO;
            spin.note_work(now, now);
        }
        (0..)
            .take_while(|&it| spin.should_poll(now + it * MICRO))
            .count()
    }

    #[test]
    fn it_polls_only_while_work_comes_soon() {
        assert_eq!(polls_after(Policy::Adaptive, [200; 100]), 0);
        assert_eq!(polls_after(Policy::Adaptive, [10; 100]), 25);
        assert_eq!(
            polls_after(Policy::Adaptive, [10; 100].into_iter().chain([200; 3])),
            0
        );
    }

    #[test]
    fn a_setting_overrules_that() {
        assert_eq!(polls_after(Policy::Fixed(300 * MICRO), [5000; 100]), 300);
        assert_eq!(polls_after(Policy::Fixed(Duration::ZERO), [1; 100]), 0);
    }
}
