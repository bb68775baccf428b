//! Every word and command has the shape that a real ZooKeeper gives it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Http, equip, ringkeeper, start, zookeeper};
use crate::support::{Cluster, Program, Request, Seat, Server, Setup, flag, op};

const WORDS: &str = "conf cons dirs dump gtmk hash isro ruok srvr stat wchc wchp wchs crst srst";
const GUARDED: [&str; 5] = [
    "snapshot",
    "restore",
    "handover",
    "repair",
    "shed_connections",
];
/// The keys of these are the JVM's, or are compared as `mntr`.
const FREE_FORM: [&str; 3] = ["environment", "system_properties", "monitor"];
/// What docs/monitoring.md lists as absent.
const ABSENT_KEYS: [&str; 2] = ["non_mtlsremote_conn_count", "non_mtlslocal_conn_count"];
/// Parts of the names that are ringkeeper's alone.
const OWN_METRICS: &str = "fsynctime_us log_write_bytes core_busy_ms _free_bytes \
    _queue_bytes unsent_bytes waiting_connections ready snapshots_written snapshot_age_ms \
    process_resident log_diff_count trunc_count fsync_threshold_exceed_count snapshot_error_count \
    diverged repairing disk_full writes_ scrub_ damage handover_count holds_ history_ zxid_ follower_lag \
    buffer_bytes connections_evicted memory_ state_bytes state_limit_bytes";
/// What the common dashboards and exporters read, wherever ZooKeeper has it.
const WANTED_METRICS: &str = "version server_state peer_state avg_latency min_latency max_latency \
    packets_received packets_sent num_alive_connections outstanding_requests znode_count watch_count \
    ephemerals_count approximate_data_size global_sessions local_sessions open_file_descriptor_count \
    max_file_descriptor_count uptime quorum_size learners synced_followers synced_observers \
    pending_syncs leader_uptime last_proposal_size min_proposal_size max_proposal_size looking_count \
    proposal_count commit_count diff_count snap_count connection_drop_count stale_sessions_expired \
    digest_mismatches_count unrecoverable_error_count avg_fsynctime max_snapshottime sum_election_time \
    p99_readlatency p99_updatelatency p50_propagation_latency cnt_quorum_ack_latency";

struct Shapes {
    words: BTreeMap<&'static str, Vec<String>>,
    /// By command: the path of each value, with its type.
    commands: BTreeMap<String, BTreeSet<String>>,
    metrics: BTreeSet<String>,
}

#[test]
fn a_standalone_server_answers_as_zookeeper_does() {
    let [ours, theirs] = [ringkeeper(), Setup::new(zookeeper())].map(start);
    compare(&shapes(&ours.0, &ours.1), &shapes(&theirs.0, &theirs.1));
}

#[test]
fn a_leader_and_a_follower_answer_as_zookeepers_do() {
    let (ours, theirs) = (Program::Ringkeeper, zookeeper());
    let [java_leads, ours_leads] = [[&ours, &theirs], [&theirs, &ours]].map(|programs| {
        let mut cluster = Cluster::new(programs.map(Seat::voter), |setup| setup);
        let admins = equip(&mut cluster);
        let cluster = cluster.formed();
        [1, 2].map(|id| shapes(&cluster[id], &admins[id - 1]))
    });
    compare(&java_leads[0], &ours_leads[0]);
    compare(&ours_leads[1], &java_leads[1]);
}

fn compare(ours: &Shapes, theirs: &Shapes) {
    for (word, lines) in &theirs.words {
        assert_eq!(&ours.words[word], lines, "{word}");
    }
    for (name, values) in &theirs.commands {
        let own = ours
            .commands
            .get(name)
            .unwrap_or_else(|| panic!("no {name}"));
        let is_excused = |value: &&String| ABSENT_KEYS.iter().any(|key| value.contains(key));
        let missing: Vec<_> = values
            .difference(own)
            .filter(|it| !is_excused(it))
            .collect();
        assert!(
            missing.is_empty(),
            "{name} lacks {missing:?}; it has {own:?}"
        );
    }
    let is_own = |name: &&String| {
        OWN_METRICS
            .split_whitespace()
            .any(|part| name.contains(part))
    };
    // ZooKeeper has percentiles for only some of its summaries.
    let is_percentile = |name: &&String| name.starts_with("p5") || name.starts_with("p9");
    let strange = ours
        .metrics
        .difference(&theirs.metrics)
        .filter(|it| !is_own(it) && !is_percentile(it));
    assert_eq!(
        Vec::from_iter(strange),
        [""; 0],
        "ZooKeeper has no such metrics"
    );
    let wanted = WANTED_METRICS
        .split_whitespace()
        .filter(|name| theirs.metrics.contains(*name));
    let (present, missing): (Vec<_>, Vec<_>) =
        wanted.partition(|name| ours.metrics.contains(*name));
    assert!(missing.is_empty() && present.len() > 30, "{missing:?}");
}

fn shapes(server: &Server, admin: &Http) -> Shapes {
    admin.wait_until_serving();
    let mut client = server.client();
    client.ok(Request::create("/x", "", flag::EPHEMERAL));
    client.pipeline(&vec![Request::set_data("/x", "y"); 130]);
    client.ok(Request::read_and_watch(op::GET_CHILDREN, "/"));
    client.ok(Request::read_and_watch(op::GET_DATA, "/x"));

    let index = admin.get("/commands").text();
    let names = index
        .split("href=\"/commands/")
        .skip(1)
        .filter_map(|rest| rest.split('"').next());
    let names = names.filter(|name| !GUARDED.contains(name) && !name.ends_with("reset"));
    let commands = names.chain(["nope"]).map(|name| {
        let (mut answer, mut values) = (admin.command(name), BTreeSet::new());
        assert_eq!(answer["command"], name);
        if FREE_FORM.contains(&name) {
            answer = answer["error"].take();
        }
        // ZooKeeper's members have a null here.
        if name != "initial_configuration" {
            leaves(&answer, String::new(), &mut values);
        }
        (name.to_owned(), values)
    });
    let commands: BTreeMap<_, _> = commands.collect();
    assert!(commands.len() > 20, "{index}");
    let mntr = server.word("mntr");
    let metrics = mntr
        .lines()
        .map(|line| line.split_once('\t').unwrap().0[3..].to_owned());
    let words = WORDS
        .split(' ')
        .map(|word| (word, outline(&server.word(word))))
        .collect();
    for name in [
        "connection_stat_reset",
        "stat_reset",
        "observer_connection_stat_reset",
    ] {
        assert_eq!(
            admin.command(name),
            serde_json::json!({ "command": name, "error": null })
        );
    }
    client.close();
    Shapes {
        words,
        commands,
        metrics: metrics.collect(),
    }
}

fn leaves(value: &Value, path: String, found: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Object(fields) => {
            fields
                .iter()
                .for_each(|(key, it)| leaves(it, format!("{path}/{}", blur(key)), found));
            "object"
        }
        Value::Array(items) => {
            items
                .iter()
                .for_each(|it| leaves(it, format!("{path}/*"), found));
            "array"
        }
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    found.insert(format!("{path}: {kind}"));
}

/// The kinds of line, in their order of first appearance. Connections come in no order.
fn outline(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for line in text.split('\n') {
        let free = ["version: ", "dataDir=", "dataLogDir=", "expire at "];
        let cut = free
            .iter()
            .find_map(|start| Some(line.find(start)? + start.len()));
        let line = blur(&line[..cut.unwrap_or(line.len())]);
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines
        .chunk_by_mut(|a, b| a.starts_with(" /") && b.starts_with(" /"))
        .for_each(<[_]>::sort);
    lines
}

/// With `#` for each number.
fn blur(text: &str) -> String {
    let (mut blurred, mut rest) = (String::new(), text);
    while let Some(at) = rest.find(|c: char| c.is_ascii_digit()) {
        blurred.extend([rest[..at].trim_end_matches('-'), "#"]);
        rest =
            rest[at..].trim_start_matches(|c: char| c.is_ascii_hexdigit() || c == 'x' || c == '.');
    }
    blurred + rest
}
