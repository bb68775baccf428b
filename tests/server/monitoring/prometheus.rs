//! `/metrics`, and the rules and the dashboard that read it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::Http;
use crate::support::{Cluster, Program, Seat, wait_until};

const PROVIDER: &str = "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider";
/// Advice on naming, which ZooKeeper's names go against.
const LINTS: [&str; 3] = ["_total", "abbreviated units", "\"_count\" suffix"];
/// What a query has beside the names of metrics.
const QUERY_WORDS: &str = "or rate increase max min sum by and on unless up job instance quantile m h __rate_interval \
    group count absent changes last_over_time d ringkeeper seen leader standalone version";
/// It takes TLS, so the tests of that read it.
const CERTIFICATES: &str = "certificate_expiry_days";

fn promtool(arguments: &str) -> Command {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new(root.join("target/prometheus/usr/bin/promtool"));
    command.args(arguments.split(' ')).current_dir(root);
    command
}

#[test]
fn the_alert_rules_fire_when_they_should() {
    for arguments in [
        "check rules conf/monitoring/alerts.yml",
        "test rules tests/fixtures/alerts.yml",
    ] {
        let output = promtool(arguments)
            .output()
            .expect("scripts/install-test-tools has run");
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
    }
}

#[test]
fn the_output_is_valid_and_has_all_that_the_rules_and_the_dashboard_read() {
    let (seats, port) = (vec![Seat::voter(&Program::Ringkeeper); 2], Http::new());
    let mut cluster = Cluster::new(seats, |setup| setup.key("snapCount", 2));
    cluster.tune(2, |setup| {
        setup
            .key("metricsProvider.className", PROVIDER)
            .key("metricsProvider.httpHost", "127.0.0.1")
            .key("metricsProvider.httpPort", port.address().port())
    });
    cluster[2].configure(&cluster.lines(&[1, 2]));
    let cluster = cluster.formed();
    let mut client = cluster[2].client();
    ["/a", "/b", "/c"]
        .into_iter()
        .for_each(|path| client.create(path));
    let mut text = String::new();
    wait_until("a snapshot has an age", || {
        text = port.get("/metrics").text();
        text.contains("\nsnapshot_age_ms ")
    });
    assert!(
        text.contains("\nznode_count 8\n") && text.contains("\nupdatelatency_count 3\n"),
        "{text}"
    );
    for start in [
        "role{role=\"leader\"} 1\n",
        "build_info{version=\"3.9.5-ringkeeper-",
        "zxid_epoch 1\n",
        "zxid_in_epoch 4\n",
        "follower_lag_txns{follower=\"1\"} 0\n",
        "history_wanted_ms 86400000\n",
    ] {
        assert!(text.contains(&format!("\n{start}")), "{start}: {text}");
    }
    assert!(cluster[2].mntr("history_span_ms") < 600_000);

    let file = cluster[2].directory().join("metrics");
    fs::write(&file, &text).unwrap();
    let output = promtool("check metrics")
        .stdin(File::open(file).unwrap())
        .output()
        .unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    let is_lint = |line: &str| LINTS.iter().any(|lint| line.contains(lint));
    assert!(
        matches!(output.status.code(), Some(0 | 3)) && complaints.lines().all(is_lint),
        "{complaints}"
    );

    let read = |name| {
        fs::read_to_string(format!(
            "{}/conf/monitoring/{name}",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap()
    };
    let (rules, dashboard) = (
        read("alerts.yml"),
        serde_json::from_str::<Value>(&read("grafana.json")).unwrap(),
    );
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["targets"].as_array().unwrap());
    let queries = targets.map(|it| it["expr"].as_str().unwrap());
    let queries: Vec<_> = queries
        .chain(
            rules
                .lines()
                .filter_map(|line| Some(line.split_once("expr: ")?.1)),
        )
        .collect();
    let words = queries
        .iter()
        .flat_map(|query| query.split(|c: char| !c.is_ascii_lowercase() && c != '_'));
    let known: BTreeSet<_> = text
        .lines()
        .filter_map(|line| line.split([' ', '{']).next())
        .chain(QUERY_WORDS.split(' '))
        // A server that has never been backed up lacks the second.
        .chain([CERTIFICATES, "last_backup_age_ms"])
        .collect();
    let unknown: Vec<_> = words
        .filter(|word| !word.is_empty() && !known.contains(word))
        .collect();
    assert!(queries.len() > 30 && unknown.is_empty(), "{unknown:?}");

    // As rules, the dashboard's queries get parsed too.
    let rules = queries.iter().enumerate().map(|(at, query)| {
        serde_json::json!({ "record": format!("q{at}"), "expr": query.replace("$__rate_interval", "1m") })
    });
    let file = cluster[2].directory().join("queries.json");
    fs::write(
        &file,
        serde_json::json!({ "groups": [{ "name": "all", "rules": rules.collect::<Value>() }] })
            .to_string(),
    )
    .unwrap();
    let output = promtool("check rules").arg(file).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
