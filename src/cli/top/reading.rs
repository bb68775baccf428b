//! What one server says at one moment, and the rates and percentiles between two such moments.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cli::survey::{Answer, Endpoint};

#[derive(Clone)]
pub struct Reading {
    pub name: String,
    pub answer: Answer,
    /// Absent from ZooKeeper, and where the word is not allowed.
    pub busy: Option<Busy>,
    at: Instant,
}

#[derive(Clone, Deserialize)]
pub struct Busy {
    pub paths: Vec<Entry>,
    pub clients: Vec<Entry>,
    pub watched: Vec<Entry>,
    #[serde(default)]
    pub held: Vec<Entry>,
    buckets_read_us: String,
    buckets_write_us: String,
    buckets_sync_us: String,
}

/// Each figure is per second.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Entry {
    #[serde(alias = "path", alias = "address")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub session: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub identities: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(alias = "events")]
    pub reads: f64,
    pub writes: f64,
}

/// How often each number of microseconds has come.
#[derive(Default)]
pub struct Times(BTreeMap<u64, u64>);

impl Reading {
    /// `ask_inside` gets the answer to `busy` in another way, where that word is refused.
    pub fn take(
        name: &str,
        endpoint: Option<&Endpoint<'_>>,
        ask_inside: impl FnOnce() -> Option<String>,
    ) -> Reading {
        let parse = |text: Option<String>| serde_json::from_str(&text?).ok();
        let unknown = || Answer::Missing("its server line has no client port".into());
        let answer = endpoint.map_or_else(unknown, Answer::from);
        let serving = endpoint.filter(|_| answer.mode().is_some());
        Reading {
            name: name.into(),
            at: Instant::now(),
            busy: serving.and_then(|endpoint| {
                parse(endpoint.ask("busy").ok()).or_else(|| parse(ask_inside()))
            }),
            answer,
        }
    }

    pub fn is_serving(&self) -> bool {
        self.answer.mode().is_some()
    }

    pub fn per_second(&self, earlier: &Reading, count: u64) -> Option<f64> {
        (self.at > earlier.at).then(|| count as f64 / (self.at - earlier.at).as_secs_f64())
    }

    pub fn request_rate(&self, earlier: &Reading) -> Option<f64> {
        let received = |reading: &Reading| match reading.answer {
            Answer::Serving { received, .. } => received,
            _ => None,
        };
        self.per_second(earlier, received(self)?.checked_sub(received(earlier)?)?)
    }

    pub fn record(&self, earlier: &Reading, lag: Option<u32>) -> Value {
        let mut record = json!({
            "member": self.name,
            "role": self.answer.mode().unwrap_or(self.answer.state()),
            "zxid": self.answer.zxid().map(|it| it.to_string()),
            "lag": lag,
            "requests": self.request_rate(earlier),
        });
        if let Answer::Serving { connections, .. } = self.answer {
            record["connections"] = connections.into();
        }
        for (name, times) in ["reads", "writes", "syncs"]
            .into_iter()
            .zip(self.times(earlier).into_iter().flatten())
        {
            let rate = self.per_second(earlier, times.count());
            record[name] = json!({"rate": rate, "p50_us": times.percentile(50.0), "p99_us": times.percentile(99.0)});
        }
        if let Some(Busy {
            paths,
            clients,
            watched,
            held,
            ..
        }) = &self.busy
        {
            record["busiest"] =
                json!({"paths": paths, "clients": clients, "watched": watched, "held": held});
        }
        record
    }

    /// Of reads, writes and log syncs, since `earlier`.
    pub fn times(&self, earlier: &Reading) -> Option<[Times; 3]> {
        let all = |busy: &Busy| {
            [
                &busy.buckets_read_us,
                &busy.buckets_write_us,
                &busy.buckets_sync_us,
            ]
            .map(|it| Times::parse(it))
        };
        let mut times = all(self.busy.as_ref()?);
        for (Times(now), Times(then)) in times.iter_mut().zip(all(earlier.busy.as_ref()?)) {
            for (micros, count) in then {
                // A count that has fallen shows a restart.
                let left = now.entry(micros).or_default();
                *left = left.checked_sub(count)?;
            }
        }
        Some(times)
    }
}

impl Times {
    fn parse(buckets: &str) -> Times {
        let pairs = buckets.split(',').filter_map(|pair| pair.split_once(':'));
        let pairs = pairs.filter_map(|(micros, count)| micros.parse().ok().zip(count.parse().ok()));
        Times(pairs.collect())
    }

    pub fn count(&self) -> u64 {
        self.0
            .values()
            .fold(0, |sum, count| sum.saturating_add(*count))
    }

    pub fn percentile(&self, percent: f64) -> Option<u64> {
        let (rank, mut seen) = ((self.count() as f64 * percent / 100.0).max(1.0), 0.0);
        self.0.iter().find_map(|(&micros, &count)| {
            seen += count as f64;
            (seen >= rank).then_some(micros)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_of_the_interval_alone() {
        let reading = |buckets: &str| Reading {
            name: String::new(),
            answer: Answer::Missing(String::new()),
            busy: Some(Busy {
                paths: Vec::new(),
                clients: Vec::new(),
                watched: Vec::new(),
                held: Vec::new(),
                buckets_read_us: buckets.into(),
                buckets_write_us: "0:0".into(),
                buckets_sync_us: "0:0".into(),
            }),
            at: Instant::now(),
        };
        let (earlier, later) = (reading("0:0,9000:500"), reading("0:0,10:98,70:2,9000:500"));
        let [reads, writes, _] = later.times(&earlier).unwrap();
        assert_eq!(
            [50.0, 99.0].map(|it| reads.percentile(it)),
            [Some(10), Some(70)]
        );
        assert_eq!((reads.count(), writes.percentile(50.0)), (100, None));
        assert!(earlier.times(&later).is_none());
    }
}
