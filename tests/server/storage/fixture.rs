//! Stores of each format version, which every later release must open. They are never rewritten.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use super::{names_in, small, store_dir};
use crate::moving::{assert_has, run};
use crate::support::{
    Acl, Body, Cluster, Handshake, Program, Request, Seat, Server, Setup, Stat, digest_id, err,
    flag, op, perm, wait_until,
};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");
/// What `ringkeeper backup` made of that store, in the same format.
const BACKUP: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/fixtures/format-1-backup"
);
const FORMAT_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-2");
const LOGIN: &str = "ada:secret";
/// The sessions that own `/early/ephemeral` and `/late/ephemeral`.
const SESSIONS: [i64; 2] = [0x01a2_af37_00c8_0001, 0x01a2_af37_013e_0001];

#[test]
fn format_1_opens_from_its_snapshot() {
    check(&[], "from snapshot 0x2 and 5 logged txns");
}

#[test]
fn format_1_opens_from_its_log_alone() {
    check(&["snapshot.2"], "from 7 logged txns");
}

#[test]
fn a_format_1_backup_restores() {
    let mut server = reaping().prepare();
    copy(BACKUP.as_ref(), &server.directory().join("backup"), &[]);
    let early = run(&server, "restore backup --to early --to-zxid 2", 0);
    assert_has(&early, "after txn 0x2,");
    assert_has(
        &run(&server, "restore backup --to data", 0),
        "after txn 0x7,",
    );
    server.restart();
    check_tree(&server);
}

#[test]
fn format_2_opens_with_its_hard_state() {
    let mut server = setup().prepare();
    fs::create_dir(server.data_dir()).unwrap();
    copy(FORMAT_2.as_ref(), &store_dir(&server), &[]);
    server.restart();
    wait_until("it knows that the store was a member's", || {
        server
            .log()
            .contains("its history forks after txn 0x100000002")
    });
    assert_eq!(
        server.client().children("/late"),
        ["container", "ephemeral", "private", "ttl"]
    );
}

fn reaping() -> Setup {
    setup().property("znode.container.checkIntervalMs", 50)
}

fn check(left_out: &[&str], summary: &str) {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    copy(FIXTURE.as_ref(), &dir.path().join("ringkeeper"), left_out);
    let server = reaping().key("dataDir", dir.path().display()).start();
    wait_until("the start is logged", || server.log().contains(summary));
    assert_eq!(server.srvr("Zxid"), "0x7");
    // The fixture's last run was killed, and its segments are filled with zeros.
    assert!(!server.log().contains("cut short"));
    check_tree(&server);
}

fn check_tree(server: &Server) {
    let mut client = server.client();
    assert_eq!(client.children("/"), ["early", "late", "zookeeper"]);
    let early = Stat {
        czxid: 2,
        mzxid: 3,
        ctime: 1_798_235_947_254,
        mtime: 1_798_235_947_265,
        version: 1,
        cversion: 6,
        aversion: 0,
        ephemeral_owner: 0,
        data_length: 7,
        num_children: 4,
        pzxid: 2,
    };
    assert_eq!(client.stat("/early"), Some(early));
    assert_eq!(client.data("/early"), b"changed");
    assert_eq!(client.data("/late"), b"first");
    let refused = client.call(Request::read(op::GET_DATA, "/early/private"));
    assert_eq!(refused.err, err::NO_AUTH);
    client.ok(Request::digest_auth(LOGIN));

    for (top, session) in ["/early", "/late"].into_iter().zip(SESSIONS) {
        let at = |name| format!("{top}/{name}");
        assert_eq!(
            client.children(top),
            ["container", "ephemeral", "private", "ttl"]
        );
        assert_eq!(
            client.stat(&at("ephemeral")).unwrap().ephemeral_owner,
            session
        );
        let get_acl = Request::Path {
            op: op::GET_ACL,
            path: at("private").into(),
        };
        let acl = Acl::new(perm::ALL, "digest", "ada:VTFFY3p38X0IKhZgzUit6nGpbgY=");
        assert!(matches!(client.ok(get_acl), Body::Acl(found, _) if found == [acl]));
        client.ok(Request::delete(&at("container/child")));
        client.ok(Request::delete(&at("ttl/child")));
        wait_until("both are reaped", || {
            client.children(top) == ["ephemeral", "private"]
        });
    }
    let resume = Handshake {
        session_id: SESSIONS[0],
        password: 0x5d7d_4f9c_af44_ef92_2d94_cc05_44b6_72d6_u128
            .to_be_bytes()
            .into(),
        ..Handshake::default()
    };
    server.connect(&resume).close();
    assert_eq!(client.children("/early"), ["private"]);
}

/// The only member of an ensemble takes a write, and is killed.
#[test]
#[ignore = "writes the fixture of a new format version"]
fn write_fixture() {
    let mut cluster = Cluster::new([Seat::voter(&Program::Ringkeeper)], |setup| {
        let setup = setup
            .key("preAllocSize", 16)
            .key("extendedTypesEnabled", true);
        setup
            .key("standaloneEnabled", false)
            .property("jute.maxbuffer", 4096)
    })
    .formed();
    let mut client = cluster[1].synced_client();
    client.ok(every_kind_of_node("/late"));
    let store = store_dir(&cluster[1]);
    wait_until("there is a mark", || store.join("mark").exists());
    cluster.kill(&[1]);
    copy(
        &store,
        FORMAT_2.as_ref(),
        &["lock", "log.tmp", "reserve", "admin.token"],
    );
}

fn every_kind_of_node(top: &str) -> Request {
    let at = |name| format!("{top}/{name}");
    let owner = Acl::new(perm::ALL, "digest", &digest_id(LOGIN));
    let requests = vec![
        Request::create(top, "first", flag::PERSISTENT),
        Request::create(&at("ephemeral"), "", flag::EPHEMERAL),
        Request::create_with_acl(&at("private"), owner),
        Request::create(&at("container"), "", flag::CONTAINER),
        Request::create(&at("container/child"), "", flag::PERSISTENT),
        Request::create_with_ttl(&at("ttl"), 1),
        Request::create(&at("ttl/child"), "", flag::PERSISTENT),
        Request::create(&at("deleted"), "", flag::PERSISTENT),
        Request::delete(&at("deleted")),
    ];
    Request::Multi {
        op: op::MULTI,
        requests,
    }
}

fn setup() -> Setup {
    small()
        .key("preAllocSize", 16)
        .key("extendedTypesEnabled", true)
}

/// `to` must not exist.
fn copy(from: &Path, to: &Path, left_out: &[&str]) {
    fs::create_dir(to).unwrap();
    for name in names_in(from) {
        if !left_out.contains(&name.as_str()) {
            fs::copy(from.join(&name), to.join(&name)).unwrap();
        }
    }
}
