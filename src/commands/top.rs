//! `top`: who and what loads this server.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Write};

use serde_json::{Value, json};

use super::samples::buckets;
use super::{Restraint, Sample, Source, View, Window};
use crate::text::defused;

const ROWS_MAX: usize = 50;

/// Its word answers in JSON too, on one line.
pub fn text(view: &View<'_>, out: &mut String) -> fmt::Result {
    writeln!(out, "{}", defused(&json(view).to_string()))
}

pub fn json(view: &View<'_>) -> Value {
    let (metrics, window) = (view.metrics(), &view.facts.load);
    let Window {
        requests, events, ..
    } = window;
    let rate = |count: u64| count as f64 / window.length.as_secs_f64();
    let paths = busiest(&requests.all, |sample| {
        Some(&requests.paths[sample.path.clone()]).filter(|path| !path.is_empty())
    });
    let paths = paths.map(|(path, [reads, writes])| {
        json!({ "path": String::from_utf8_lossy(path), "reads": rate(reads), "writes": rate(writes) })
    });
    let clients = busiest(&requests.all, |sample| match sample.source {
        Source::Request { peer, session, .. } => Some((peer, session)),
        Source::Event => None,
    });
    let clients = clients.map(|((peer, session), [reads, writes])| {
        let (address, session) = (super::connections::address(peer), session.to_string());
        json!({ "address": address, "session": session, "reads": rate(reads), "writes": rate(writes) })
    });
    let watched = busiest(&events.all, |it| Some(&events.paths[it.path.clone()]));
    let watched = watched.map(|(path, [events, _])| {
        json!({ "path": String::from_utf8_lossy(path), "events": rate(events) })
    });
    let held = window
        .restrained
        .iter()
        .take(ROWS_MAX)
        .map(|(&peer, &(session, restraint))| {
            let (address, session) = (super::connections::address(peer), session.to_string());
            json!({ "address": address, "session": session, "reason": reason(restraint, view) })
        });
    json!({
        "window_ms": window.length.as_millis() as u64,
        "paths": paths.collect::<Value>(),
        "clients": clients.collect::<Value>(),
        "watched": watched.collect::<Value>(),
        "held": held.collect::<Value>(),
        "buckets_read_us": buckets(&metrics.read_micros),
        "buckets_write_us": buckets(&metrics.update_micros),
        "buckets_sync_us": buckets(&metrics.sync_micros),
    })
}

fn reason(restraint: Restraint, view: &View<'_>) -> String {
    match restraint {
        Restraint::SlowReader => "reads slowly".into(),
        Restraint::RateLimit(at) => {
            format!("rate limit {}", view.config.throttles.rate_limits[at].name)
        }
        Restraint::NoRoom => "no room for writes".into(),
        Restraint::LargeWrites => "large writes".into(),
        Restraint::LongReads => "long reads".into(),
    }
}

/// Each key with its reads, or events, and its writes.
fn busiest<K: Ord>(
    samples: &[Sample],
    key: impl Fn(&Sample) -> Option<K>,
) -> impl Iterator<Item = (K, [u64; 2])> {
    let mut sums = BTreeMap::<K, [u64; 2]>::new();
    for sample in samples {
        if let Some(key) = key(sample) {
            let is_write = matches!(sample.source, Source::Request { is_write: true, .. });
            sums.entry(key).or_default()[usize::from(is_write)] += sample.weight;
        }
    }
    let mut rows = Vec::from_iter(sums);
    rows.sort_by_key(|(_, [reads, writes])| Reverse(reads + writes));
    rows.into_iter().take(ROWS_MAX)
}
