//! `top`: who and what loads this server.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Write};

use serde_json::{Value, json};

use super::samples::buckets;
use super::{Restraint, Sample, Source, View, Window};
use crate::path;
use crate::text::defused;

const ROWS_MAX: usize = 50;
/// So many paths below one prefix become one row, unless they have a large share each.
const ROLLED_UP_MIN: usize = 8;
const OWN_ROW_SHARE: u64 = 20;

/// Reads, or events, and writes.
type Counts = [u64; 2];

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
    let paths = sums(&requests.all, |sample| {
        Some(&requests.paths[sample.path.clone()]).filter(|path| !path.is_empty())
    });
    let identities = |session| {
        window
            .identities
            .get(&session)
            .map_or(&[][..], Vec::as_slice)
    };
    let paths = rolled_up(paths).map(|(path, [reads, writes])| {
        json!({ "path": String::from_utf8_lossy(&path), "reads": rate(reads), "writes": rate(writes) })
    });
    let clients = sums(&requests.all, |sample| match sample.source {
        Source::Request { peer, session, .. } => Some((peer, session)),
        Source::Event => None,
    });
    let clients = busiest(clients).map(|((peer, session), [reads, writes])| {
        let (address, identities) = (super::connections::address(peer), identities(session));
        json!({ "address": address, "session": session.to_string(), "identities": identities, "reads": rate(reads), "writes": rate(writes) })
    });
    let watched = sums(&events.all, |it| Some(&events.paths[it.path.clone()]));
    let watched = rolled_up(watched).map(|(path, [events, _])| {
        json!({ "path": String::from_utf8_lossy(&path), "events": rate(events) })
    });
    let held = window
        .restrained
        .iter()
        .take(ROWS_MAX)
        .map(|(&peer, &(session, restraint))| {
            let (address, identities) = (super::connections::address(peer), identities(session));
            json!({ "address": address, "session": session.to_string(), "identities": identities, "reason": reason(restraint, view) })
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

fn sums<K: Ord>(samples: &[Sample], key: impl Fn(&Sample) -> Option<K>) -> Vec<(K, Counts)> {
    let mut sums = BTreeMap::<K, Counts>::new();
    for sample in samples {
        if let Some(key) = key(sample) {
            let is_write = matches!(sample.source, Source::Request { is_write: true, .. });
            sums.entry(key).or_default()[usize::from(is_write)] += sample.weight;
        }
    }
    sums.into_iter().collect()
}

fn busiest<K>(mut rows: Vec<(K, Counts)>) -> impl Iterator<Item = (K, Counts)> {
    rows.sort_by_key(|(_, [reads, writes])| Reverse(reads + writes));
    rows.into_iter().take(ROWS_MAX)
}

/// Gives the many paths below their deepest common prefix one row, as `prefix/*`.
fn rolled_up(paths: Vec<(&[u8], Counts)>) -> impl Iterator<Item = (Vec<u8>, Counts)> {
    let total: u64 = paths.iter().flat_map(|it| it.1).sum();
    let (mut rows, mut groups) = (Vec::new(), BTreeMap::<&[u8], Vec<_>>::new());
    let parent_of = |path| {
        path::split(path)
            .map(|it| it.0)
            .filter(|it| it.len() < path.len())
    };
    for (path, counts @ [reads, writes]) in paths {
        match parent_of(path).filter(|_| (reads + writes) * OWN_ROW_SHARE < total) {
            Some(parent) => groups
                .entry(parent)
                .or_default()
                .push((path.to_vec(), counts)),
            None => rows.push((path.to_vec(), counts)),
        }
    }
    // A prefix sorts before all that is below it.
    while let Some((prefix, mut group)) = groups.pop_last() {
        if group.len() >= ROLLED_UP_MIN {
            let counts = [0, 1].map(|at| group.iter().map(|it| it.1[at]).sum());
            rows.push((
                [prefix.strip_suffix(b"/").unwrap_or(prefix), b"/*"].concat(),
                counts,
            ));
        } else {
            parent_of(prefix)
                .map_or(&mut rows, |it| groups.entry(it).or_default())
                .append(&mut group);
        }
    }
    busiest(rows)
}

#[test]
fn a_scan_is_one_row_beside_the_paths_that_are_busy_by_themselves() {
    let scan = (0..30).flat_map(|it| [format!("/jobs/{it}"), format!("/tables/{it}/parts/a")]);
    let scan = Vec::from_iter(scan.chain(["/alone/x".into(), "no slash".into()]));
    let mut paths = Vec::from_iter(scan.iter().map(|it| (it.as_bytes(), [1, 0])));
    paths.push((b"/jobs/hot", [40, 2]));
    let rows = rolled_up(paths).map(|(path, it)| format!("{} {it:?}", path.escape_ascii()));
    let expected = [
        "/jobs/hot [40, 2]",
        "/tables/* [30, 0]",
        "/jobs/* [30, 0]",
        "no slash [1, 0]",
        "/alone/x [1, 0]",
    ];
    assert_eq!(Vec::from_iter(rows), expected);
}
