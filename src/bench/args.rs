//! The flags of `ringkeeper bench`.

use std::time::Duration;

use clap::value_parser;

use super::error::Error;

/// Every request in flight may wait in a send buffer, so their values are bounded together.
const IN_FLIGHT_BYTES_MAX: u128 = 4 << 30;
const DURATION_MAX: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Any server that speaks ZooKeeper's protocol
    #[arg(long, value_name = "HOST:PORT")]
    pub(super) server: String,

    /// The requests to send
    #[arg(long, value_enum, default_value_t = Workload::Mix)]
    pub(super) workload: Workload,

    /// Connections, each with a session of its own
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u32).range(1..))]
    pub(super) connections: u32,

    /// Requests in flight on each connection
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u32).range(1..=65_536))]
    pub(super) depth: u32,

    /// The size of each node's value
    #[arg(long, value_name = "BYTES", default_value_t = 100, value_parser = value_parser!(u32).range(..=1 << 30))]
    pub(super) value_size: u32,

    /// How many nodes set, get and mix choose from
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    pub(super) nodes: u32,

    /// How long to measure: seconds, or a number with ms, s or m
    #[arg(long, value_name = "TIME", default_value = "10", value_parser = positive_duration)]
    pub(super) duration: Duration,

    /// How long to send load before measuring
    #[arg(long, value_name = "TIME", default_value = "2", value_parser = duration)]
    pub(super) warmup: Duration,

    /// How long a server may stay silent before the run fails
    #[arg(long, value_name = "TIME", default_value = "30", value_parser = positive_duration)]
    pub(super) timeout: Duration,

    /// Print the result as one JSON object
    #[arg(long)]
    pub(super) json: bool,
}

impl Args {
    pub(super) fn check_memory(&self) -> Result<(), Error> {
        let bytes =
            u128::from(self.connections) * u128::from(self.depth) * u128::from(self.value_size);
        if bytes > IN_FLIGHT_BYTES_MAX {
            return Err(Error::TooMuchInFlight {
                gib_max: IN_FLIGHT_BYTES_MAX >> 30,
            });
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Workload {
    /// Create new nodes under one parent
    Create,
    /// Overwrite random nodes
    Set,
    /// Read random nodes
    Get,
    /// 90% get and 10% set
    Mix,
}

impl Workload {
    pub fn name(self) -> &'static str {
        match self {
            Workload::Create => "create",
            Workload::Set => "set",
            Workload::Get => "get",
            Workload::Mix => "mix",
        }
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let (number, unit_seconds) = [("ms", 0.001), ("s", 1.0), ("m", 60.0)]
        .into_iter()
        .find_map(|(unit, seconds)| Some((text.strip_suffix(unit)?, seconds)))
        .unwrap_or((text, 1.0));
    number
        .parse::<f64>()
        .ok()
        .and_then(|number| Duration::try_from_secs_f64(number * unit_seconds).ok())
        .filter(|&duration| duration <= DURATION_MAX)
        .ok_or("expected a time such as 10, 2.5s, 500ms or 3m, of at most a year")
}

fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    match duration(text)? {
        Duration::ZERO => Err("must be more than zero"),
        duration => Ok(duration),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_take_an_optional_unit() {
        for (text, millis) in [
            ("10", 10_000),
            ("2.5s", 2500),
            ("500ms", 500),
            ("3m", 180_000),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "s", "-1", "nan", "inf", "1e15", "1h"] {
            assert!(duration(text).is_err(), "{text}");
        }
        assert!(positive_duration("0").is_err());
    }
}
