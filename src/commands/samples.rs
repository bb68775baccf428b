//! Every metric, under ZooKeeper's name where it has one, and `mntr`, which prints them.

use std::fmt::{self, Write};

use serde_json::Value;

use super::{VERSION, View, server};
use crate::id::Zxid;
use crate::metrics::{Distribution, Metrics};
use crate::mode::Mode;
use crate::store::maintenance::retention::Policy;

pub struct Sample {
    pub name: &'static str,
    pub help: &'static str,
    pub is_counter: bool,
    /// For a metric that comes in several: what tells them apart, and which one this is.
    pub label: Option<(&'static str, String)>,
    pub value: f64,
}

pub struct Summary<'a> {
    pub name: &'static str,
    pub help: &'static str,
    pub values: &'a Distribution,
    /// How many of the values' unit make one of the metric's.
    pub unit: u64,
}

#[derive(Default)]
struct Samples(Vec<Sample>);

impl Samples {
    fn gauge(&mut self, name: &'static str, value: f64, help: &'static str) -> &mut Sample {
        self.0.push_mut(Sample {
            name,
            help,
            is_counter: false,
            label: None,
            value,
        })
    }

    fn counter(&mut self, name: &'static str, value: u64, help: &'static str) -> &mut Sample {
        let sample = self.gauge(name, value as f64, help);
        sample.is_counter = true;
        sample
    }
}

/// Samples of one name are together.
pub fn samples(view: &View<'_>) -> Vec<Sample> {
    let mut all = Samples::default();
    clients(view, &mut all);
    data(view, &mut all);
    machine(view, &mut all);
    lifetimes(view, &mut all);
    replication(view, &mut all);
    if view.status().sequencer.mode == Some(Mode::Leader) {
        leadership(view, &mut all);
    }
    all.0
}

/// What `mntr` has as text, which Prometheus takes only as a label.
#[rustfmt::skip]
pub fn labels(view: &View<'_>) -> Vec<Sample> {
    let (mut all, version) = (Samples::default(), VERSION.split(',').next().unwrap_or(VERSION));
    all.gauge("build_info", 1.0, "Always 1, with the version").label = Some(("version", version.into()));
    let role = view.status().sequencer.mode.map_or("none", Mode::name);
    all.gauge("role", 1.0, "Always 1, with the mode that this member serves in").label = Some(("role", role.into()));
    all.0
}

#[rustfmt::skip]
fn clients(view: &View<'_>, all: &mut Samples) {
    let status = view.status();
    let (counts, traffic) = (&status.counts, &status.counts.traffic);
    let (min, mean, max) = server::milliseconds(&traffic.latency_micros);
    all.gauge("avg_latency", mean, "Mean time from a request to its reply, in ms");
    all.gauge("min_latency", min as f64, "Least time from a request to its reply, in ms");
    all.gauge("max_latency", max as f64, "Greatest time from a request to its reply, in ms");
    all.gauge("packets_received", traffic.packets_received as f64, "Requests taken in");
    all.gauge("packets_sent", traffic.packets_sent as f64, "Replies and events");
    all.gauge("num_alive_connections", status.clients.connections as f64, "Open client connections");
    all.gauge("outstanding_requests", status.clients.outstanding as f64, "Requests that await a commit");
    all.gauge("auth_failed_count", traffic.auth_failures as f64, "Failed authentications");
    let [last, min, max] = traffic.reply_bytes.sizes();
    all.gauge("last_client_response_size", last as f64, "Bytes in the last reply");
    all.gauge("min_client_response_size", min as f64, "Bytes in the smallest reply");
    all.gauge("max_client_response_size", max as f64, "Bytes in the largest reply");
    all.counter("bytes_received_count", counts.bytes_received, "Bytes of requests");
    all.counter("response_bytes", counts.bytes_sent, "Bytes sent to clients");
    all.counter("connection_request_count", counts.handshakes, "Handshakes received");
    all.counter("connection_revalidate_count", counts.resumes, "Those that asked to resume a session");
    all.counter("ensemble_auth_success", counts.ensemble_auths, "Clients that have asked for this ensemble by name");
    all.counter("ensemble_auth_fail", counts.ensemble_auths_failed, "Clients that have asked for another");
    all.counter("ensemble_auth_skip", counts.ensemble_auths_skipped, "Clients that have asked, with no name to compare");
    all.counter("connection_drop_count", counts.hang_ups, "Connections that their client ended");
    all.counter("connection_rejected", status.clients.connections_refused + counts.handshakes_throttled, "Connections over a limit");
    all.counter("sessionless_connections_expired", status.clients.handshakes_missed, "Connections that never shook hands");
    all.counter("stale_sessions_expired", counts.sessions_expired, "Sessions that this member has expired");
    all.gauge("waiting_connections", status.clients.waiting_connections as f64, "Connections held back by a full queue");
    all.counter("connections_evicted", status.clients.connections_evicted, "Connections closed for what they held");
    all.counter("throttled_ops", counts.requests_throttled, "Requests that waited longer than throttled_op_wait_time");
    all.counter("large_requests_rejected", counts.large_requests_refused, "Requests over largeRequestMaxBytes");
    all.gauge("buffer_bytes", status.clients.buffer_bytes as f64, "Requests, replies and events of all connections");
    all.gauge("unsent_bytes", status.clients.unsent_bytes as f64, "Replies and events that no socket has taken");
}

#[rustfmt::skip]
fn data(view: &View<'_>, all: &mut Samples) {
    let (status, counts) = (view.status(), &view.status().counts);
    all.gauge("znode_count", status.nodes as f64, "Znodes, with the root twice");
    all.gauge("watch_count", status.watches as f64, "Watches of this member's clients");
    all.gauge("ephemerals_count", status.ephemerals as f64, "Ephemeral znodes");
    all.gauge("approximate_data_size", status.data_bytes as f64, "Bytes of paths and data");
    all.gauge("global_sessions", status.sessions as f64, "Sessions that every member knows");
    all.gauge("local_sessions", status.local_sessions as f64, "Sessions that only this member knows");
    all.gauge("log_queue_bytes", status.sequencer.undurable_bytes as f64, "Txns that the log has not made durable");
    all.gauge("apply_queue_bytes", status.sequencer.unapplied_bytes as f64, "Txns that are not applied");
    all.counter("digest_mismatches_count", counts.digest_mismatches, "Txns after which the tree was not the leader's");
    all.gauge("diverged", f64::from(status.sequencer.has_diverged), "1 from such a txn until the tree is replaced");
    all.gauge("repairing", f64::from(status.sequencer.is_repairing), "1 until a leader has confirmed or replaced the history of this member");
    all.gauge("disk_full", f64::from(status.sequencer.is_disk_full), "1 while only sessions and deletes commit");
    all.counter("writes_refused", counts.writes_refused, "Writes that closed their connection and took no txn");
    all.gauge("memory_limit_bytes", view.config.memory().0 as f64, "The memory that the server keeps within");
    all.gauge("state_bytes", status.sequencer.state_bytes as f64, "About how much memory the tree and the sessions take");
    all.gauge("state_limit_bytes", status.sequencer.state_bytes_max as f64, "How much they may take");
    all.gauge("memory_full", f64::from(status.sequencer.is_memory_full), "1 while writes that add data are refused");
    all.counter("writes_refused_for_memory", counts.writes_refused_for_memory, "Writes that have been refused so");
    all.counter("scrub_passes", counts.scrubbed.passes, "Times that all files have been read again");
    all.counter("scrub_damage_found", counts.scrubbed.finds, "Damaged files that this has found");
    all.gauge("damaged_files", counts.scrubbed.damaged_files as f64, "Those that are still retained");
    all.gauge("damage_uncured", f64::from(counts.scrubbed.needs_cure), "1 while a start would need one of them");
    all.counter("fsync_threshold_exceed_count", counts.slow_syncs, "Syncs over fsync.warningthresholdms");
    all.counter("snapshots_written", counts.snapshots, "Snapshots finished");
    all.counter("snapshot_error_count", counts.snapshots_abandoned, "Snapshots given up");
    all.counter("unrecoverable_error_count", 0, "Always 0, since such an error ends the process");
    if let Some((_, written_ms)) = view.host.last_snapshot() {
        let age_ms = (status.now.wall_ms - written_ms).max(0);
        all.gauge("snapshot_age_ms", age_ms as f64, "Time since the newest snapshot was written");
    }
}

#[rustfmt::skip]
fn machine(view: &View<'_>, all: &mut Samples) {
    let ((open, max), [data, log]) = (view.host.descriptors(), view.host.directories());
    all.gauge("uptime", view.status().uptime.as_millis() as f64, "Time since the start, in ms");
    all.gauge("open_file_descriptor_count", open as f64, "Open files and sockets");
    all.gauge("max_file_descriptor_count", max as f64, "The limit on those");
    all.gauge("process_resident_memory_bytes", view.host.resident_bytes() as f64, "Memory in use");
    all.gauge("data_dir_free_bytes", data.free_bytes as f64, "Free space under dataDir");
    all.gauge("log_dir_free_bytes", log.free_bytes as f64, "Free space under dataLogDir");
    for core in view.host.cores() {
        let sample = all.counter("core_busy_ms", core.busy.as_millis() as u64, "Time at work, without spinning");
        sample.label = Some(("core", core.roles));
    }
}

#[rustfmt::skip]
fn lifetimes(view: &View<'_>, all: &mut Samples) {
    let now_ms = view.status().now.wall_ms;
    let wanted_ms = Policy::of(view.config).history.map_or(0, |it| it.window.as_millis());
    all.gauge("history_wanted_ms", wanted_ms as f64, "How far back the settings ask restores to reach");
    if let Some(made_ms) = view.host.last_backup_ms() {
        all.gauge("last_backup_age_ms", now_ms.saturating_sub(made_ms).max(0) as f64, "Since the last backup of this server finished");
    }
    if let Some((_, start_ms)) = view.host.history_start() {
        all.gauge("history_span_ms", now_ms.saturating_sub(start_ms).max(0) as f64, "How far back a restore can reach");
    }
    for (store, end) in view.host.certificate_expiries() {
        let days = (end - now_ms / 1000) as f64 / 86_400.0;
        all.gauge("certificate_expiry_days", days, "Days until a certificate of a store expires").label = Some(("store", store));
    }
}

#[rustfmt::skip]
fn replication(view: &View<'_>, all: &mut Samples) {
    let (status, counts, syncs) = (view.status(), &view.status().counts, &view.status().sequencer.member.syncs);
    all.gauge("ready", f64::from(status.sequencer.hindrance.is_none()), "1 while writes can commit");
    // A whole zxid can have more digits than a sample holds.
    all.gauge("zxid_epoch", status.zxid.epoch().0.into(), "The high half of the last zxid applied");
    all.gauge("zxid_in_epoch", status.zxid.counter().into(), "The low half of the last zxid applied");
    all.counter("proposal_count", counts.proposals, "Txns that this member has proposed");
    all.counter("commit_count", counts.commits, "Txns that this member has committed as leader");
    all.counter("revalidate_count", counts.revalidations_served, "Sessions that learners have asked this member about");
    all.counter("looking_count", counts.elections, "Elections that this member has begun");
    all.counter("diff_count", syncs.diffs, "Learners synced by DIFF");
    all.counter("log_diff_count", syncs.log_diffs, "Those of them read from the log files");
    all.counter("trunc_count", syncs.truncs, "Learners synced by TRUNC");
    all.counter("snap_count", syncs.snaps, "Learners synced by SNAP");
    all.counter("handover_count", syncs.handovers, "Times that this member has yielded the lead");
    all.counter("holds_ridden", counts.holds_ridden, "Connections kept through an election");
    all.counter("holds_dropped", status.clients.holds_dropped, "Connections closed while they waited for a leader");
    all.counter("writes_resent", counts.writes_resent, "Writes sent again since a new history lacked them");
    let member = &status.sequencer.member;
    if status.sequencer.mode == Some(Mode::Observer) && let Some(id) = member.master.or(member.leader) {
        all.gauge("observer_master_id", id.0 as f64, "The member that sends this observer its txns");
    }
    if status.sequencer.mode == Some(Mode::Follower) && view.config.ensemble.as_ref().is_some_and(|it| it.observer_master_port.is_some()) {
        all.gauge("synced_observers", member.learners.iter().filter(|it| it.is_serving).count() as f64, "Observers that serve");
    }
    if view.config.ensemble.is_some() {
        all.gauge("quorum_size", status.sequencer.member.membership.voters().count() as f64, "Voters");
    }
}

#[rustfmt::skip]
fn leadership(view: &View<'_>, all: &mut Samples) {
    let (status, member) = (view.status(), &view.status().sequencer.member);
    let serving = || member.learners.iter().filter(|it| it.is_serving);
    let followers = || serving().filter(|it| !it.is_observer);
    let voteless = followers().filter(|it| !member.membership.is_voter(it.id));
    all.gauge("learners", member.learners.len() as f64, "Connected followers and observers");
    all.gauge("synced_followers", followers().count() as f64, "Followers that serve");
    all.gauge("synced_non_voting_followers", voteless.count() as f64, "Those of them that have no vote");
    all.gauge("synced_observers", serving().filter(|it| it.is_observer).count() as f64, "Observers that serve");
    all.gauge("pending_syncs", member.pending_syncs as f64, "Syncs that await a quorum");
    all.gauge("leader_uptime", status.sequencer.time_in_mode.as_millis() as f64, "Time as leader, in ms");
    let [last, min, max] = status.counts.traffic.proposal_bytes.sizes();
    all.gauge("last_proposal_size", last as f64, "Bytes in the last txn");
    all.gauge("min_proposal_size", min as f64, "Bytes in the smallest txn");
    all.gauge("max_proposal_size", max as f64, "Bytes in the largest txn");
    for learner in serving() {
        let sample = all.gauge("learner_queue_bytes", learner.queued_bytes as f64, "Not yet sent to a learner");
        sample.label = Some(("learner", learner.id.to_string()));
    }
    for follower in followers() {
        let acked = follower.zxid.max(Zxid::new(status.zxid.epoch(), 0));
        let lag = status.zxid.0.saturating_sub(acked.0);
        let sample = all.gauge("follower_lag_txns", lag as f64, "Committed txns that a follower has not logged");
        sample.label = Some(("follower", follower.id.to_string()));
    }
}

#[rustfmt::skip]
pub fn summaries(metrics: &Metrics) -> [Summary<'_>; 19] {
    let summary = |name, values, unit, help| Summary { name, help, values, unit };
    let [created, deleted, changed, children] = &metrics.watchers;
    [
        summary("fsynctime", &metrics.sync_micros, 1000, "Time of a durable log write, in ms"),
        summary("fsynctime_us", &metrics.sync_micros, 1, "Time of a durable log write, in microseconds"),
        summary("sync_processor_batch_size", &metrics.batch_txns, 1, "Txns in a log write"),
        summary("log_write_bytes", &metrics.batch_bytes, 1, "Bytes in a log write"),
        summary("readlatency", &metrics.read_micros, 1000, "Time from a read to its reply, in ms"),
        summary("updatelatency", &metrics.update_micros, 1000, "Time from a write to its reply, in ms"),
        summary("propagation_latency", &metrics.propagation_ms, 1, "Time from a proposal to its applying here, in ms"),
        summary("quorum_ack_latency", &metrics.quorum_ack_ms, 1, "Time from a proposal to its commit, in ms"),
        summary("snapshottime", &metrics.snapshot_ms, 1, "Time of a snapshot, in ms"),
        summary("election_time", &metrics.election_ms, 1, "Time of an election, in ms"),
        summary("follower_sync_time", &metrics.follower_sync_ms, 1, "Time from an election until a follower serves, in ms"),
        summary("observer_sync_time", &metrics.observer_sync_ms, 1, "Time from an election until an observer serves, in ms"),
        summary("inflight_diff_count", &metrics.catching_up[0], 1, "Learners that catch up from memory at once"),
        summary("inflight_snap_count", &metrics.catching_up[1], 1, "Learners that catch up by a SNAP or from the log files at once"),
        summary("unavailable_time", &metrics.unavailable_ms, 1, "Time between two spells of serving, in ms"),
        summary("node_created_watch_count", created, 1, "Watchers told of a create"),
        summary("node_deleted_watch_count", deleted, 1, "Watchers told of a delete"),
        summary("node_changed_watch_count", changed, 1, "Watchers told of new data"),
        summary("node_children_watch_count", children, 1, "Watchers told of changed children"),
    ]
}

pub fn mntr(view: &View<'_>, out: &mut String) -> fmt::Result {
    flat(view).iter().try_for_each(|(name, value)| match value {
        Value::String(text) => writeln!(out, "zk_{name}\t{text}"),
        number => writeln!(out, "zk_{name}\t{number}"),
    })
}

pub fn mntr_json(view: &View<'_>) -> Value {
    flat(view).into_iter().collect()
}

fn flat(view: &View<'_>) -> Vec<(String, Value)> {
    let (status, member) = (view.status(), &view.status().sequencer.member);
    let state = status.sequencer.mode.map_or(member.role, Mode::name);
    let mut all = vec![
        ("version".into(), VERSION.into()),
        ("server_state".into(), state.into()),
    ];
    if view.config.ensemble.is_some() {
        let text = format!("{} - {}", member.role, member.phase.name());
        all.push(("peer_state".into(), text.into()));
    }
    all.extend(samples(view).into_iter().map(
        |Sample {
             name, label, value, ..
         }| {
            let number = match name {
                "avg_latency" => value.into(),
                _ => (value as i64).into(),
            };
            (
                label.map_or(name.into(), |(_, which)| format!("{name}_{which}")),
                number,
            )
        },
    ));
    for Summary {
        name, values, unit, ..
    } in summaries(view.metrics())
    {
        let (histogram, sum) = values.read();
        let mean = sum as f64 / (histogram.len().max(1) * unit) as f64;
        all.push((format!("avg_{name}"), ((mean * 1e4).round() / 1e4).into()));
        all.push((format!("cnt_{name}"), histogram.len().into()));
        let quantiles = [("p50", 0.5), ("p95", 0.95), ("p99", 0.99), ("p999", 0.999)];
        let quantiles = quantiles.map(|(label, at)| (label, histogram.value_at_quantile(at)));
        let totals = [
            ("min", histogram.min()),
            ("max", histogram.max()),
            ("sum", sum),
        ];
        let figures = totals.into_iter().chain(quantiles);
        all.extend(
            figures.map(|(label, value)| (format!("{label}_{name}"), (value / unit).into())),
        );
    }
    all.extend(super::namespaces::flat(view));
    all
}

/// In the form of `mntr`, whose agents take every value for a number.
pub fn hist(view: &View<'_>, out: &mut String) -> fmt::Result {
    let (times, sizes) = (&view.metrics().sync_micros, &view.metrics().batch_txns);
    writeln!(out, "zk_buckets_fsynctime_us\t{}", buckets(times))?;
    writeln!(
        out,
        "zk_buckets_sync_processor_batch_size\t{}",
        buckets(sizes)
    )
}

/// `value:count` pairs. Unlike percentiles, two readings of them can be subtracted.
pub fn buckets(distribution: &Distribution) -> String {
    let (histogram, _) = distribution.read();
    let recorded = histogram.iter_recorded();
    let pairs = recorded.map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value()));
    // Tools split each line in two, so even an empty histogram needs a value.
    let pairs = std::iter::once((0, histogram.count_at(0))).chain(pairs.filter(|pair| pair.0 > 0));
    let pairs: Vec<_> = pairs
        .map(|(value, count)| format!("{value}:{count}"))
        .collect();
    pairs.join(",")
}
