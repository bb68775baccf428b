//! A state that a SNAP or a restore over HTTP has replaced can be salvaged.

use std::fs::File;
use std::net::Ipv4Addr;
use std::process::Command;
use std::time::{Duration, SystemTime};

use super::{names_in, small, store_dir};
use crate::moving::{assert_has, run};
use crate::support::{
    Cluster, Port, Program, Request, Seat, Server, SyncKind, digest_id, wait_until,
};

#[test]
fn a_restore_over_http_sets_the_old_state_aside_for_a_week() {
    let port = Port::reserve(Ipv4Addr::LOCALHOST.into());
    let mut server = small()
        .key("dataLogDir", "log")
        .key(
            "DigestAuthenticationProvider.superDigest",
            digest_id("root:secret"),
        )
        .key("admin.enableServer", true)
        .key("admin.serverAddress", port.address.ip())
        .key("admin.serverPort", port.address.port())
        .start();
    let curl = |command: &str, words: &[&str]| {
        let status = Command::new("curl")
            .args(["--silent", "--fail", "--noproxy", "*"])
            .args(["--header", "Authorization: digest root:secret"])
            .args(words)
            .arg(format!("http://{}/commands/{command}", port.address))
            .current_dir(server.directory())
            .status();
        assert!(status.unwrap().success(), "{command}");
    };
    curl("snapshot", &["--output", "saved"]);
    server.client().create("/replaced");
    curl(
        "restore",
        &["--output", "answer", "--data-binary", "@saved"],
    );
    assert_eq!(server.client().children("/"), ["zookeeper"]);

    let source = logged_source(&server);
    assert_has(&run(&server, &format!("inspect {source}"), 0), "/replaced");
    run(&server, &format!("backup {source} --to backup"), 0);
    let half = source.split(' ').next().unwrap();
    assert_has(
        &run(&server, &format!("salvage {half} --to half"), 0),
        "--log-dir",
    );
    assert_eq!(salvage(&server, &source), ["replaced", "zookeeper"]);

    server.stop();
    let slots = [
        store_dir(&server),
        server.directory().join("log/ringkeeper"),
    ];
    let slots = slots.map(|dir| dir.join("replaced.1"));
    let then = SystemTime::now() - Duration::from_secs(8 * 24 * 3600);
    for dir in &slots {
        for name in names_in(dir) {
            let file = File::open(dir.join(name)).unwrap();
            file.set_modified(then).unwrap();
        }
    }
    server.restart();
    wait_until("it is removed", || server.log().contains("a week old"));
    assert!(slots.iter().all(|dir| names_in(dir).is_empty()));
}

#[test]
fn a_snap_sets_the_old_state_aside() {
    let seats = vec![Seat::voter(&Program::Ringkeeper); 3];
    let mut cluster = Cluster::new(seats, |setup| setup).formed();
    cluster[1].synced_client().create("/old");
    cluster.agreed_tree();
    cluster.kill(&[1]);
    let mut client = cluster[3].synced_client();
    client.ok(Request::delete("/old"));
    // More than a leader reads from its log for a learner. A new one has none of it in memory.
    client.pipeline(&vec![Request::set_data("/", vec![1; 900_000]); 3]);
    cluster.restart(&[2, 3]);
    cluster.start(&[1]);
    assert_eq!(cluster[1].first_sync(), SyncKind::Snap);
    assert!(!cluster.agreed_tree().0.contains_key("/old"));
    let source = logged_source(&cluster[1]);
    assert_eq!(salvage(&cluster[1], &source), ["old", "zookeeper"]);
}

/// The words with which the server's log says to name the replaced state.
fn logged_source(server: &Server) -> String {
    let mut source = None;
    wait_until("the log says where", || {
        let log = server.log();
        let rest = log.split("`ringkeeper salvage ").nth(1);
        source = rest.and_then(|it| Some(it.split_once(" --to")?.0.replace('"', "")));
        source.is_some()
    });
    source.unwrap()
}

/// The top of the tree that a salvage builds, while the server runs.
fn salvage(server: &Server, source: &str) -> Vec<String> {
    let told = run(server, &format!("salvage {source} --to salvaged"), 0);
    assert_has(&told, "no txn that the files vouch for is lost");
    let salvaged = server.directory().join("salvaged");
    let other = small().key("dataDir", salvaged.display()).start();
    other.client().children("/")
}
