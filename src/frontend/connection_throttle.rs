//! ZooKeeper's throttle on handshakes: a bucket of tokens, and a share of handshakes that is refused
//! early. That share rises while the bucket is empty, and falls while it is full.

use std::time::Duration;

use crate::config;

pub struct ConnectionThrottle {
    settings: config::ConnectionThrottle,
    tokens: u64,
    filled_at: Duration,
    drop_share: f64,
    adjusted_at: Duration,
    /// One handshake is refused each time that this reaches 1, where ZooKeeper draws lots.
    drops_due: f64,
}

impl ConnectionThrottle {
    pub fn new(settings: config::ConnectionThrottle, now: Duration) -> ConnectionThrottle {
        ConnectionThrottle {
            settings,
            tokens: settings.tokens_max,
            filled_at: now,
            drop_share: 0.0,
            adjusted_at: now,
            drops_due: 0.0,
        }
    }

    pub fn admits(&mut self, is_new: bool, is_local: bool, now: Duration) -> bool {
        let settings = self.settings;
        let idle = now - self.filled_at;
        if idle > settings.fill_time {
            let earned = idle.div_duration_f64(settings.fill_time) * settings.fill_count as f64;
            self.tokens = (self.tokens.saturating_add(earned as u64)).min(settings.tokens_max);
            self.filled_at = now;
        }
        if (settings.freeze_time).is_some_and(|freeze| now - self.adjusted_at > freeze) {
            self.adjusted_at = now;
            let used = (settings.tokens_max - self.tokens) as f64;
            if self.tokens == 0 {
                self.drop_share = (self.drop_share + settings.drop_increase).min(1.0);
            } else if used <= (settings.tokens_max as f64 * settings.decrease_ratio).round() {
                self.drop_share = (self.drop_share - settings.drop_decrease).max(0.0);
            }
        }
        self.drops_due += self.drop_share;
        if self.drops_due >= 1.0 {
            self.drops_due -= 1.0;
            return false;
        }
        let weight = match (is_new, is_local) {
            (false, _) => settings.renew_weight,
            (true, true) => settings.local_weight,
            (true, false) => settings.global_weight,
        };
        let left = self.tokens.checked_sub(weight);
        left.inspect(|&left| self.tokens = left).is_some()
    }
}

#[test]
fn an_empty_bucket_refuses_and_makes_later_refusals_likelier() {
    let settings = config::ConnectionThrottle {
        tokens_max: 6,
        fill_time: Duration::from_secs(10),
        fill_count: 6,
        freeze_time: Some(Duration::from_secs(1)),
        drop_increase: 0.5,
        drop_decrease: 0.0,
        decrease_ratio: 0.0,
        global_weight: 3,
        local_weight: 1,
        renew_weight: 2,
    };
    let mut throttle = ConnectionThrottle::new(settings, Duration::ZERO);
    let mut admits = |is_new, at| throttle.admits(is_new, false, Duration::from_secs(at));
    assert_eq!([0, 0, 2].map(|at| admits(true, at)), [true, true, false]);
    assert_eq!(
        [20; 4].map(|at| admits(false, at)),
        [false, true, false, true]
    );
}
