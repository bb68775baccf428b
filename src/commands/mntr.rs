//! `mntr`: one value a line, under ZooKeeper's name where it has one.

use std::fmt::{self, Display, Write};

use super::{Status, VERSION};
use crate::metrics::{Distribution, Mode};

pub fn print(
    Status {
        gauges, metrics, ..
    }: &Status<'_>,
    out: &mut String,
) -> fmt::Result {
    let (min, mean, max) = metrics.latency.summary_ms();
    let values: [(&str, &dyn Display); 18] = [
        ("version", &VERSION),
        ("server_state", &gauges.mode.map_or("", Mode::name)),
        ("avg_latency", &format!("{mean:.4}")),
        ("min_latency", &min),
        ("max_latency", &max),
        ("packets_received", &metrics.packets_received),
        ("packets_sent", &metrics.packets_sent),
        ("num_alive_connections", &gauges.connections),
        ("outstanding_requests", &gauges.outstanding),
        ("znode_count", &gauges.nodes),
        ("watch_count", &gauges.watches),
        ("ephemerals_count", &gauges.ephemerals),
        ("approximate_data_size", &gauges.data_bytes),
        ("global_sessions", &gauges.sessions),
        ("uptime", &gauges.uptime.as_millis()),
        ("digest_mismatches_count", &metrics.digest_mismatches),
        ("fsync_threshold_exceed_count", &metrics.slow_syncs),
        ("snapshots_written", &metrics.snapshots),
    ];
    values
        .iter()
        .try_for_each(|(name, value)| writeln!(out, "zk_{name}\t{value}"))?;
    if gauges.mode == Some(Mode::Leader) {
        let syncs = gauges.syncs;
        writeln!(
            out,
            "zk_synced_followers\t{}\nzk_synced_observers\t{}",
            syncs.followers, syncs.observers
        )?;
        let counts = [
            ("diff", syncs.diffs),
            ("log_diff", syncs.log_diffs),
            ("trunc", syncs.truncs),
            ("snap", syncs.snaps),
        ];
        counts
            .iter()
            .try_for_each(|(kind, count)| writeln!(out, "zk_{kind}_count\t{count}"))?;
    }
    summary("fsynctime", &metrics.sync_micros, 1000, out)?;
    summary("fsynctime_us", &metrics.sync_micros, 1, out)?;
    summary("sync_processor_batch_size", &metrics.batch_txns, 1, out)?;
    summary("log_write_bytes", &metrics.batch_bytes, 1, out)?;
    buckets("fsynctime_us", &metrics.sync_micros, out)?;
    buckets("sync_processor_batch_size", &metrics.batch_txns, out)
}

/// Prints `value:count` pairs. Unlike percentiles, two readings of them can be subtracted.
fn buckets(name: &str, distribution: &Distribution, out: &mut String) -> fmt::Result {
    // Tools split each line in two, so even an empty histogram needs a value.
    write!(
        out,
        "zk_buckets_{name}\t0:{}",
        distribution.histogram.count_at(0)
    )?;
    for bucket in distribution.histogram.iter_recorded() {
        if let value @ 1.. = bucket.value_iterated_to() {
            write!(out, ",{value}:{}", bucket.count_at_value())?;
        }
    }
    writeln!(out)
}

/// Prints a distribution as ZooKeeper does its summaries, in units of `unit`.
fn summary(
    name: &str,
    Distribution { histogram, sum }: &Distribution,
    unit: u64,
    out: &mut String,
) -> fmt::Result {
    let mean = *sum as f64 / (histogram.len().max(1) * unit) as f64;
    writeln!(
        out,
        "zk_avg_{name}\t{mean:.4}\nzk_cnt_{name}\t{}",
        histogram.len()
    )?;
    let quantiles = [("p50", 0.5), ("p95", 0.95), ("p99", 0.99), ("p999", 0.999)];
    let quantiles =
        quantiles.map(|(label, quantile)| (label, histogram.value_at_quantile(quantile)));
    let mut values = [
        ("min", histogram.min()),
        ("max", histogram.max()),
        ("sum", *sum),
    ]
    .into_iter()
    .chain(quantiles);
    values.try_for_each(|(label, value)| writeln!(out, "zk_{label}_{name}\t{}", value / unit))
}
