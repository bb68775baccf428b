//! `snapshot` and `restore`.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Answer, Http, ROOT, equip, start, with_root, zookeeper};
use crate::support::{
    Acl, Cluster, Program, Request, Seat, Server, Setup, Tree, digest_id, flag, perm, wait_until,
};

fn ringkeeper() -> Setup {
    with_root(super::ringkeeper())
}

/// Its txns are of a late epoch, and its snapshot takes several pieces.
fn source() -> (Server, Http) {
    let (server, admin) = start(ringkeeper().key("testingonly.initialZxid", u32::MAX - 2));
    let mut client = server.client();
    let create = |n| Request::create(&format!("/n{n}"), vec![n as u8; 30_000], flag::PERSISTENT);
    client.pipeline(&Vec::from_iter((0..100).map(create)));
    client.close();
    (server, admin)
}

#[track_caller]
fn download(server: &Server, admin: &Http) -> PathBuf {
    let (answer, file) = (
        admin.curl("/commands/snapshot", &["--header", ROOT]),
        server.directory().join("saved"),
    );
    assert!(
        answer
            .head
            .contains(&format!("snapshot_size: {}\r", answer.body.len())),
        "{}",
        answer.head
    );
    fs::write(&file, answer.body).unwrap();
    file
}

fn upload(admin: &Http, header: &str, file: &Path) -> Answer {
    let (kind, body) = (
        "Content-Type: application/octet-stream",
        format!("@{}", file.display()),
    );
    admin.curl(
        "/commands/restore",
        &["--header", header, "--header", kind, "--data-binary", &body],
    )
}

#[track_caller]
fn assert_holds(server: &Server, tree: &Tree) {
    let mut client = server.client();
    assert_eq!(tree.difference(&Tree::read(&mut client)), None);
    client.close();
}

#[test]
fn a_snapshot_is_stored_and_restores_durably_under_later_zxids() {
    let (source, source_admin) = source();
    let (tree, file) = (
        Tree::read(&mut source.client()),
        download(&source, &source_admin),
    );
    let stored = source_admin.command("last_snapshot")["zxid"].clone();
    assert_eq!(
        format!("0x{}", stored.as_str().unwrap()),
        source.srvr("Zxid")
    );

    let (mut server, admin) = start(ringkeeper());
    let mut before = server.client();
    before.create("/replaced");
    assert_eq!(
        upload(&admin, ROOT, &file).json()["error"],
        serde_json::Value::Null
    );
    assert!(before.try_call(Request::sync()).is_none());
    assert_holds(&server, &tree);
    assert_eq!(upload(&admin, ROOT, &file).status, 429);
    server.kill();
    server.restart();
    assert_holds(&server, &tree);
    let mut client = server.client();
    client.create("/new");
    assert!(client.stat("/new").unwrap().czxid > tree.0["/n99"].stat.czxid);
}

#[test]
fn snapshots_pass_between_zookeeper_and_ringkeeper() {
    let (source, source_admin) = source();
    let (tree, file) = (
        Tree::read(&mut source.client()),
        download(&source, &source_admin),
    );
    let (java_admin, (server, admin)) = (Http::new(), start(ringkeeper()));
    let mut java = java_admin.as_admin_of(Setup::new(zookeeper())).prepare();
    // Only 3.9 has the two commands, so the file goes where every release looks for it.
    let directory = java.data_dir().join("version-2");
    let name = source.srvr("Zxid").replace("0x", "snapshot.");
    fs::create_dir_all(&directory).unwrap();
    fs::copy(&file, directory.join(&name)).unwrap();
    java.restart();
    assert_holds(&java, &tree);
    let mut theirs = directory.join(name);
    if !java.is_zookeeper_3_8() {
        java_admin.wait_until_serving();
        assert_eq!(upload(&java_admin, ROOT, &file).status, 200);
        theirs = download(&java, &java_admin);
    }
    assert_ne!(
        fs::read(&theirs).unwrap(),
        fs::read(&file).unwrap(),
        "ZooKeeper has written its own"
    );
    assert_eq!(upload(&admin, ROOT, &theirs).status, 200);
    assert_holds(&server, &tree);
}

#[test]
fn a_restore_on_the_leader_reaches_every_member() {
    let (source, source_admin) = source();
    let (tree, file) = (
        Tree::read(&mut source.client()),
        download(&source, &source_admin),
    );
    let programs = [
        Program::zookeeper(),
        Program::Ringkeeper,
        Program::Ringkeeper,
    ];
    let mut cluster = Cluster::new(programs.iter().map(Seat::voter), with_root);
    let admins = equip(&mut cluster);
    let mut cluster = cluster.formed();
    cluster[1].synced_client().create("/replaced");
    let refused = upload(&admins[1], ROOT, &file);
    assert!(refused.status == 409 && refused.text().contains("send the snapshot to the leader"));
    cluster.kill(&[2]);
    wait_until("the leader misses it", || {
        cluster[3].metric("zk_learners") == 1
    });
    assert!(
        upload(&admins[2], ROOT, &file)
            .text()
            .contains("a member is missing")
    );
    cluster.start(&[2]);
    assert_eq!(cluster.leader(), 3);
    let answer = upload(&admins[2], ROOT, &file);
    assert_eq!(answer.status, 200, "{}", answer.text());
    assert_eq!(cluster.agreed_tree().difference(&tree), None);
    assert!(cluster[3].epoch() > 1);
    cluster.restart(&[1, 2, 3]);
    assert_eq!(cluster.agreed_tree().difference(&tree), None);
}

#[test]
fn nothing_moves_without_every_permission_on_the_root_or_from_a_damaged_file() {
    let (server, admin) = start(super::ringkeeper().key("admin.rateLimiterIntervalInMS", 0));
    let mut client = server.client();
    client.create("/kept");
    let acl = vec![
        Acl::new(perm::ALL, "digest", &digest_id("root:secret")),
        Acl::new(
            perm::ALL & !perm::DELETE,
            "digest",
            &digest_id("almost:secret"),
        ),
        Acl::new(perm::ALL, "ip", "10.1.2.3"),
    ];
    client.ok(Request::SetAcl {
        path: "/".into(),
        acl: Some(acl),
        version: -1,
    });
    let file = download(&server, &admin);
    for (header, status) in [
        ("Accept: */*", 401),
        ("Authorization: digest", 401),
        ("Authorization: Basic cm9vdA==", 401),
        ("Authorization: digest root:wrong", 403),
        ("Authorization: digest almost:secret", 403),
        ("Authorization: ip 10.1.2.3", 403),
    ] {
        let forwarded = "X-Forwarded-For: 10.1.2.3";
        let answer = admin.curl(
            "/commands/snapshot",
            &["--header", header, "--header", forwarded],
        );
        assert_eq!(
            [answer.status, upload(&admin, header, &file).status],
            [status; 2],
            "{header}"
        );
    }
    let whole = fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[60] ^= 1;
    for bytes in [&whole[..whole.len() - 1], &flipped, b""] {
        fs::write(&file, bytes).unwrap();
        let answer = upload(&admin, ROOT, &file);
        assert!(
            answer.status == 500 && answer.text().contains("not a whole"),
            "{}",
            answer.text()
        );
    }
    assert!(client.stat("/kept").is_some());
    assert_eq!(
        admin
            .curl("/commands/snapshot?streaming=false", &["--header", ROOT])
            .json()["command"],
        "snapshot"
    );
}

#[test]
fn a_huge_znode_is_refused_by_its_length() {
    let (_server, admin) = start(ringkeeper().key("admin.idleTimeout", 3_600_000));
    let head = format!(
        "POST /commands/restore HTTP/1.1\r\n{ROOT}\r\nContent-Length: 300000000\r\n\r\nZKSN"
    );
    // The rest of the header, no sessions, no ACLs, the root's path and the length of its data.
    let fields = [2, -1, -1, 0, 0, 0, 200 << 20].map(i32::to_be_bytes);
    let answer = admin.exchange(&[head.as_bytes(), fields.as_flattened()]);
    assert!(answer.contains("jute.maxbuffer"), "{answer}");
}

/// Many HTTP clients read nothing until they have sent all, and give up if a write fails.
#[test]
fn a_refusal_reaches_a_client_that_is_still_sending() {
    let (_server, admin) = start(ringkeeper());
    // More than the kernel's buffers hold.
    let body = vec![0; 64 << 20];
    let long_header = format!("Cookie: {}", "x".repeat(20_000));
    for (path, header, status) in [
        ("/commands/restore", "Accept: */*", 401),
        ("/commands/restore", ROOT, 500),
        ("/commands/restore", ROOT, 429),
        ("/commands/restore", &long_header, 431),
        ("/restore", ROOT, 404),
    ] {
        let length = body.len();
        let head = format!("POST {path} HTTP/1.1\r\n{header}\r\nContent-Length: {length}\r\n\r\n");
        let answer = admin.exchange(&[head.as_bytes(), &body]);
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status} ")),
            "{answer}"
        );
    }
}
