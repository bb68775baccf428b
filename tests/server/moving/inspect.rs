//! `ringkeeper inspect`, on our files and on the same history as ZooKeeper's.

use serde_json::json;

use super::{assert_has, inspect, ringkeeper, run};
use crate::support::{Request, flag, op, wait_until};

const HOSTILE: &str = "\u{1b}[2J\u{9b}\u{202e}\n\"";

#[test]
fn txns_are_filtered_and_escaped() {
    let mut server = ringkeeper().start();
    let (mut first, mut second) = (server.client(), server.client());
    first.create("/a");
    first.create("/ab");
    let ms = first.stat("/ab").unwrap().ctime;
    wait_until("the clock has moved on", || {
        jiff::Timestamp::now().as_millisecond() > ms
    });
    second.ok(Request::create("/a/\u{202e}", HOSTILE, flag::EPHEMERAL));
    let requests = vec![Request::delete("/ab"), Request::set_data("/a", [0xff, 0])];
    first.ok(Request::Multi {
        op: op::MULTI,
        requests,
    });
    let session = second.session.id;
    second.close();
    server.stop();
    run(&server, "export zoo.cfg --to theirs", 0);

    let time = |ms| jiff::Timestamp::from_millisecond(ms).unwrap();
    for file in [
        "zoo.cfg",
        "data",
        "data/ringkeeper/log.1",
        "theirs",
        "theirs/version-2/log.1",
    ] {
        let ops = |filter: &str| {
            let txns = inspect(&server, &format!("{file} {filter}"));
            Vec::from_iter(txns.iter().map(|txn| txn["op"].as_str().unwrap())).join(" ")
        };
        assert_eq!(ops("--path /a"), "create create multi closeSession");
        assert_eq!(
            ops(&format!("--session {session:#x}")),
            "createSession create closeSession"
        );
        assert_eq!(ops("--from-zxid 0x5 --to-zxid 6"), "create multi");
        assert_eq!(
            ops(&format!("--from-time {}", time(ms + 1))),
            "create multi closeSession"
        );
        assert_eq!(ops(&format!("--path /ab --to-time {}", time(ms))), "create");

        let txns = inspect(&server, file);
        assert_eq!(
            (&txns[4]["path"], &txns[4]["data"]),
            (&json!("/a/\u{202e}"), &json!(HOSTILE))
        );
        assert_eq!(txns[5]["ops"][1]["data_base64"], "/wA=");
        for format in ["", " --json"] {
            let text = run(&server, &format!("inspect {file}{format}"), 0);
            assert_eq!(text.lines().count(), 7);
            assert!(
                text.chars().all(|c| matches!(c, '\n' | ' '..='~')),
                "{text:?}"
            );
        }
    }
    assert_has(
        &run(&server, "inspect server.log", 3),
        "is not a log or a snapshot",
    );
    assert_has(
        &run(&server, "inspect zoo.cfg --to-time yesterday", 2),
        "with its zone",
    );
}

#[test]
fn a_snapshot_shows_its_nodes_and_largest_subtrees() {
    let mut server = ringkeeper().start();
    let mut client = server.client();
    for (path, len) in [("/a", 0), ("/a/x", 3000), ("/a/y", 1000), ("/b", 2000)] {
        client.ok(Request::create(path, vec![b'd'; len], flag::PERSISTENT));
    }
    server.stop();
    run(&server, "restore zoo.cfg --to ours --epoch-margin 1", 0);
    run(&server, "export ours --to theirs", 0);
    for file in [
        "ours/ringkeeper/snapshot.100000006",
        "theirs/version-2/snapshot.100000006",
    ] {
        let largest = inspect(&server, &format!("{file} --largest 4"));
        assert_eq!(
            (&largest[0]["znodes"], &largest[0]["bytes"]),
            (&largest[1]["znodes"], &largest[1]["bytes"])
        );
        let expected = [("/a", 3, 4010), ("/a/x", 1, 3004), ("/b", 1, 2002)];
        let expected = expected
            .map(|(path, nodes, bytes)| json!({"subtree": path, "znodes": nodes, "bytes": bytes}));
        assert_eq!(largest[2..], expected);
        let nodes = inspect(&server, &format!("{file} --path /a/y"));
        assert_eq!(nodes.len(), 2);
        assert_eq!(
            (&nodes[1]["czxid"], &nodes[1]["acl"]),
            (&json!("0x4"), &json!(["world:anyone:rwcda"]))
        );
        assert_eq!(nodes[1]["data"], "d".repeat(1000));
    }
}
