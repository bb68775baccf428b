//! The figures are true, users' text stays text, and secrets stay secret.

use std::collections::BTreeMap;

use serde_json::json;

use super::{ringkeeper, start};
use crate::support::{Connection, Program, Request, Setup, flag, op, wait_until};

#[test]
fn counts_follow_what_clients_do_until_they_are_reset() {
    let (server, admin) = start(ringkeeper());
    let mut client = server.client();
    client.ok(Request::create("/e", "12345", flag::EPHEMERAL));
    client.pipeline(&vec![Request::read_and_watch(op::GET_DATA, "/e"); 3]);
    client.ok(Request::set_data("/e", "1"));
    let expected = [
        ("packets_received", 6),
        ("packets_sent", 7),
        ("cnt_readlatency", 3),
        ("cnt_updatelatency", 2),
        ("proposal_count", 3),
        ("commit_count", 3),
        ("cnt_fsynctime", 3),
        ("ephemerals_count", 1),
        ("global_sessions", 1),
        ("sum_node_changed_watch_count", 1),
        ("max_client_response_size", 16 + 4 + 5 + 68),
        ("ready", 1),
    ];
    assert_eq!(
        expected.map(|(name, _)| (name, server.mntr(name))),
        expected
    );
    let connection = &admin.command("cons")["connections"][0];
    let shown = [
        "packets_received",
        "packets_sent",
        "last_operation",
        "last_zxid",
    ];
    assert_eq!(
        json!(shown.map(|key| &connection[key])),
        json!([6, 7, "SETD", 3])
    );
    assert!(server.mntr("log_dir_free_bytes") > 0 && server.mntr("open_file_descriptor_count") > 5);

    server.word("crst");
    assert_eq!(admin.command("cons")["connections"][0]["packets_sent"], 0);
    assert_eq!(server.mntr("packets_sent"), 7);
    server.word("srst");
    assert_eq!(server.mntr("packets_sent"), 0);
    drop(client);
    wait_until("the drop is counted", || {
        server.mntr("connection_drop_count") == 1
    });
}

#[test]
fn the_trace_mask_is_kept() {
    let (server, admin) = start(ringkeeper());
    let mut connection = Connection::open(server.address());
    connection.write(b"stmk\0\0\0");
    assert_eq!(server.word("gtmk"), "306");
    connection.write(b"\0\0\0\x01\x01");
    wait_until("the mask is set", || server.word("gtmk") == "257");
    assert_eq!(admin.command("stmk?traceMask=9")["tracemask"], 9);
    assert!(admin.command("stmk?traceMask=x")["error"].is_string());
    assert_eq!(server.word("gtmk"), "9");
}

#[test]
fn a_listing_of_many_steps_has_everything_once() {
    let (server, admin) = start(ringkeeper());
    let mut clients = [server.client(), server.client()];
    for (client, name) in clients.iter_mut().zip(["a", "b"]) {
        let each = |n| {
            let watch = Request::read_and_watch(op::EXISTS, &format!("/w{n}"));
            [
                watch,
                Request::create(&format!("/{name}{n}"), "", flag::EPHEMERAL),
            ]
        };
        client.pipeline(&Vec::from_iter((0..1500).flat_map(each)));
    }
    assert_eq!(
        server.word("wchs"),
        "2 connections watching 1500 paths\nTotal watches:3000\n"
    );
    assert_eq!(server.word("wchp").lines().count(), 3 * 1500 + 1);
    let owned = &admin.command("dump")["session_id_to_ephemeral_paths"];
    let counts = owned
        .as_object()
        .unwrap()
        .values()
        .map(|it| it.as_array().unwrap().len());
    assert_eq!(Vec::from_iter(counts), [1500, 1500]);
}

#[test]
fn a_watched_path_cannot_forge_a_line() {
    let (server, admin) = start(ringkeeper());
    let (mut client, path) = (
        server.client(),
        "/a\n0x1\n\t/\u{1b}[2J\"\u{9b}\u{7f}\u{202e}",
    );
    client.call(Request::read_and_watch(op::EXISTS, path));
    let listing = server.word("wchc");
    assert!(
        listing.lines().count() == 3 && !listing.contains('\u{1b}'),
        "{listing:?}"
    );
    assert!(admin.command("wchp")["path_to_session_ids"][path].is_array());

    wait_until("the path is among the busiest", || {
        client.call(Request::read(op::EXISTS, path));
        admin.command("top")["paths"][0]["path"] == path
    });
    client.ok(Request::create("/\u{202e}", "", flag::EPHEMERAL));
    for word in ["busy", "wchc", "wchp", "dump"] {
        let text = server.word(word) + &admin.get(&format!("/commands/{word}")).text();
        assert!(text.bytes().all(|byte| byte < 0x7f), "{text:?}");
    }
}

#[test]
fn no_word_or_route_shows_a_secret() {
    let setup = ringkeeper()
        .key("DigestAuthenticationProvider.superDigest", "su:hunter2")
        .key("misspelt.pasword", "hunter2")
        .key("kerberos.pwd", "hunter2")
        .key("snapCount", 4321);
    let (server, admin) = start(setup);
    let index = admin.get("/commands/").text();
    let paths = index.split('"').filter(|part| part.starts_with('/'));
    let mut all: String = paths.map(|path| admin.get(path).text()).collect();
    all.extend(["conf", "envi", "mntr"].map(|word| server.word(word)));
    assert!(
        all.contains("\"zookeeper.snapCount\" : \"4321\"") && all.contains("superDigest=<hidden>")
    );
    assert!(!(all + &server.log()).contains("hunter2"));
}

#[test]
fn namespaces_and_quotas_are_counted_as_in_zookeeper() {
    let [ours, theirs] = [Program::Ringkeeper, Program::zookeeper()].map(|program| {
        let server = Setup::new(program).key("enforceQuota", true).start();
        let mut client = server.client();
        let create = |path: &str, data: &str| Request::create(path, data, flag::PERSISTENT);
        client.pipeline(&[
            create("/app", "12"),
            create("/zookeeper/quota/app", ""),
            create(
                "/zookeeper/quota/app/zookeeper_limits",
                "count=-1,bytes=99=;countHardLimit=2",
            ),
            create("/zookeeper/quota/app/zookeeper_stats", "count=0,bytes=0"),
        ]);
        for request in [
            create("/app/one", "345"),
            create("/app/two", ""),
            Request::set_data("/app/one", "3456"),
            Request::read(op::GET_DATA, "/app/one"),
            Request::read(op::EXISTS, "/app"),
            Request::read(op::GET_CHILDREN, "/app"),
            create("/other", ""),
            Request::delete("/other"),
        ] {
            client.call(request);
        }
        let is_compared =
            |line: &&str| line.contains("_per_namespace") && !line.contains("_zookeeper_");
        let number = |line: &str| {
            line.split_once('\t')
                .map(|(name, value)| (name.to_owned(), value.parse::<f64>().unwrap()))
        };
        BTreeMap::from_iter(
            server
                .word("mntr")
                .lines()
                .filter(is_compared)
                .filter_map(number),
        )
    });
    assert_eq!(ours, theirs);
    assert_eq!(ours["zk_app_quota_exceeded_error_per_namespace"], 1.0);
}
