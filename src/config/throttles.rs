//! The settings that hold clients back: ZooKeeper's throttles, and caps on a client's rate.

use std::net::IpAddr;
use std::time::Duration;

use super::message::ConfigError;
use super::setting::Setting;
use super::sources::Settings;

#[derive(Clone, Debug, PartialEq)]
pub struct Throttles {
    pub connections: Option<ConnectionThrottle>,
    /// `request_throttle_max_requests`
    pub requests_max: Option<usize>,
    /// `throttled_op_wait_time`
    pub wait_max: Option<Duration>,
    /// `largeRequestThreshold`
    pub large_request_bytes: Option<usize>,
    /// `largeRequestMaxBytes`
    pub large_requests_bytes_max: usize,
    /// `leader.maxConcurrentSnapSyncs`
    pub snap_syncs_max: usize,
    /// `leader.maxConcurrentDiffSyncs`
    pub diff_syncs_max: usize,
    /// `netty.server.outstandingHandshake.limit`
    pub tls_handshakes_max: Option<usize>,
    /// The lowest first.
    pub rate_limits: Vec<RateLimit>,
}

/// The `connection_throttle_*` keys. Counts are of tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConnectionThrottle {
    pub tokens_max: u64,
    pub fill_time: Duration,
    pub fill_count: u64,
    /// Without it, a handshake is refused only for lack of tokens.
    pub freeze_time: Option<Duration>,
    pub drop_increase: f64,
    pub drop_decrease: f64,
    pub decrease_ratio: f64,
    pub global_weight: u64,
    pub local_weight: u64,
    pub renew_weight: u64,
}

/// One `ringkeeper.rateLimit.NAME`. It has no derived `Debug`, since a digest is a secret.
#[derive(Clone, PartialEq)]
pub struct RateLimit {
    pub name: String,
    pub per_second: u32,
    pub scheme: String,
    pub id: String,
}

impl std::fmt::Debug for RateLimit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} at {}", self.name, self.per_second)
    }
}

impl Default for Throttles {
    fn default() -> Throttles {
        Throttles {
            connections: None,
            requests_max: None,
            wait_max: None,
            large_request_bytes: None,
            large_requests_bytes_max: 100 << 20,
            snap_syncs_max: 10,
            diff_syncs_max: 100,
            tls_handshakes_max: None,
            rate_limits: Vec::new(),
        }
    }
}

impl Throttles {
    pub(super) fn load(settings: &Settings) -> Result<Throttles, ConfigError> {
        let count = |key, unit| Ok(positive(settings, key, unit)?.map(|it| it as usize));
        let defaults = Throttles::default();
        let limits = (settings.iter()).filter(|(_, it)| !it.value.is_empty());
        let limits = limits.filter_map(|(key, setting)| {
            Some(RateLimit::parse(
                key.strip_prefix("ringkeeper.rateLimit.")?,
                setting,
            ))
        });
        let mut rate_limits = limits.collect::<Result<Vec<_>, _>>()?;
        rate_limits.sort_by_key(|limit| limit.per_second);
        Ok(Throttles {
            connections: ConnectionThrottle::load(settings)?,
            requests_max: count("request_throttle_max_requests", "requests")?,
            wait_max: positive(settings, "throttled_op_wait_time", "milliseconds")?
                .map(Duration::from_millis),
            large_request_bytes: count("largeRequestThreshold", "bytes")?,
            large_requests_bytes_max: count("largeRequestMaxBytes", "bytes")?
                .unwrap_or(defaults.large_requests_bytes_max),
            snap_syncs_max: count("leader.maxConcurrentSnapSyncs", "observers")?
                .unwrap_or(defaults.snap_syncs_max),
            diff_syncs_max: count("leader.maxConcurrentDiffSyncs", "observers")?
                .unwrap_or(defaults.diff_syncs_max),
            tls_handshakes_max: count("netty.server.outstandingHandshake.limit", "handshakes")?,
            rate_limits,
        })
    }
}

impl ConnectionThrottle {
    fn load(settings: &Settings) -> Result<Option<ConnectionThrottle>, ConfigError> {
        let key = |name| format!("connection_throttle_{name}");
        let number =
            |name, default| Ok(positive(settings, &key(name), "tokens")?.unwrap_or(default));
        let share = |name, default| {
            settings.get(&key(name)).map_or(Ok(default), |it| {
                let number = it.value.parse().ok().filter(|it| (0.0..=1.0).contains(it));
                number.ok_or_else(|| it.error("write a number from 0 to 1, such as 0.02"))
            })
        };
        let local = number("local_session_weight", 1)?;
        let weights = [
            number("global_session_weight", 3)?.max(local),
            local,
            number("renew_session_weight", 2)?.max(local),
        ];
        let [global_weight, local_weight, renew_weight] =
            match settings.boolean(&key("weight_enabled"), false)? {
                true => weights,
                false => [1; 3],
            };
        let freeze_ms = settings
            .get(&key("freeze_time"))
            .map(|it| int(it, "milliseconds"));
        let fill_ms = positive(settings, &key("fill_time"), "milliseconds")?;
        let throttle = ConnectionThrottle {
            // As in ZooKeeper, these two keys count global sessions.
            tokens_max: number("tokens", 0)? * global_weight,
            fill_count: number("fill_count", 1)? * global_weight,
            fill_time: Duration::from_millis(fill_ms.unwrap_or(1)),
            freeze_time: (freeze_ms.transpose()?)
                .and_then(|ms| u64::try_from(ms).ok().map(Duration::from_millis)),
            drop_increase: share("drop_increase", 0.02)?,
            drop_decrease: share("drop_decrease", 0.002)?,
            decrease_ratio: share("decrease_ratio", 0.0)?,
            global_weight,
            local_weight,
            renew_weight,
        };
        Ok((throttle.tokens_max > 0).then_some(throttle))
    }
}

impl RateLimit {
    fn parse(name: &str, setting: &Setting) -> Result<RateLimit, ConfigError> {
        let parts = || {
            let (rate, who) = setting.value.split_once(char::is_whitespace)?;
            let (scheme, id) = who.trim_start().split_once(':')?;
            let is_valid = match scheme {
                "ip" => is_network(id),
                "digest" => id.contains(':'),
                "world" => id == "anyone",
                "sasl" | "x509" => !id.is_empty(),
                _ => false,
            };
            (is_valid && !setting.has_trailing_comment()).then_some(RateLimit {
                name: name.into(),
                per_second: rate.parse().ok().filter(|&rate| rate > 0)?,
                scheme: scheme.into(),
                id: id.into(),
            })
        };
        parts().ok_or_else(|| {
            setting.error(
                "write requests a second, a blank, and an identity as an ACL has it, \
                 such as 500 ip:10.1.0.0/16 or 500 sasl:batch",
            )
        })
    }
}

fn is_network(text: &str) -> bool {
    let (address, bits) = text.split_once('/').unwrap_or((text, "0"));
    match (address.parse(), bits.parse::<u8>()) {
        (Ok(IpAddr::V4(_)), Ok(..=32)) => true,
        (Ok(IpAddr::V6(_)), Ok(..=128)) => !address.contains('.'),
        _ => false,
    }
}

fn int(setting: &Setting, unit: &str) -> Result<i64, ConfigError> {
    setting.integer(i32::MIN.into()..=i32::MAX.into(), unit)
}

/// ZooKeeper takes zero or less for off, or for the default.
fn positive(settings: &Settings, key: &str, unit: &str) -> Result<Option<u64>, ConfigError> {
    let number = settings.get(key).map(|it| int(it, unit)).transpose()?;
    Ok(number.filter(|&it| it > 0).map(i64::unsigned_abs))
}
