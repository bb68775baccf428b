//! The audit log has ZooKeeper's lines.

use super::ringkeeper;
use crate::support::{Acl, Program, Request, Server, Setup, digest_id, flag, op, perm, wait_until};

fn lines_after_work(server: &Server) -> Vec<String> {
    let mut client = server.client();
    client.call(Request::digest_auth("ann:secret"));
    let multi = |requests| Request::Multi {
        op: op::MULTI,
        requests,
    };
    let acl = Some(vec![
        Acl::new(perm::ALL, "ip", "127.0.0.1"),
        Acl::new(perm::READ, "world", "anyone"),
    ]);
    for request in [
        Request::create("/a", "", flag::PERSISTENT),
        Request::create("/a", "", flag::PERSISTENT),
        Request::create("/a/e", "", flag::EPHEMERAL | flag::SEQUENTIAL),
        Request::read(op::GET_DATA, "/a"),
        Request::set_data("/a", "x"),
        Request::SetAcl {
            path: "/a".into(),
            acl,
            version: -1,
        },
        multi(vec![
            Request::create("/b", "", flag::PERSISTENT),
            Request::delete("/b"),
        ]),
        multi(vec![Request::delete("/none")]),
        Request::delete("/none"),
    ] {
        client.call(request);
    }
    client.close();
    wait_until("the ephemeral's end is logged", || {
        server.log().contains("OnSessionCloseOrExpire")
    });
    let log = server.log();
    let lines = log
        .lines()
        .filter_map(|line| Some(line.split_once("session=0x")?.1.split_once('\t')?.1));
    lines.map(sorted_users).collect()
}

/// ZooKeeper lists them in hash order, and knows its own account by another way.
fn sorted_users(line: &str) -> String {
    let (users, rest) = line
        .strip_prefix("user=")
        .unwrap()
        .split_once('\t')
        .unwrap();
    let mut users: Vec<_> = users
        .split(',')
        .filter(|_| rest.starts_with("ip="))
        .collect();
    users.sort_unstable();
    format!("{}\t{rest}", users.join(","))
}

#[test]
fn writes_are_logged_as_zookeeper_logs_them() {
    let java = crate::support::Seat::voter(&Program::zookeeper()).setup();
    let java = java.property(
        "org.slf4j.simpleLogger.log.org.apache.zookeeper.audit",
        "info",
    );
    let [ours, theirs] =
        [ringkeeper(), java].map(|setup: Setup| setup.key("audit.enable", true).start());
    let lines = lines_after_work(&ours);
    assert_eq!(lines, lines_after_work(&theirs));
    assert_eq!(lines.len(), 10);
}

#[test]
fn a_line_has_no_forged_field_and_no_password_hash() {
    let mut server = ringkeeper().key("audit.enable", true).start();
    let (mut client, id) = (server.client(), digest_id("ann:secret"));
    client.call(Request::digest_auth("x\tresult=success\n:p"));
    client.call(Request::digest_auth(&"\u{1}".repeat(10_000)));
    client.call(Request::delete("/a\tresult=success\n"));
    let acl = Some(vec![Acl::new(perm::ALL, "digest", &id)]);
    client.ok(Request::SetAcl {
        path: "/".into(),
        acl,
        version: -1,
    });
    server.stop();
    let log = server.log();
    let lines = log.lines().filter(|line| line.contains("\tresult="));
    let results: Vec<_> = lines
        .flat_map(|line| line.split("\tresult=").skip(1))
        .collect();
    assert_eq!(
        results,
        ["success", "failure", "success", "invoked"],
        "{log}"
    );
    assert!(log.lines().all(|line| line.len() < 1200));
    assert!(log.contains("acl=digest:ann:x:cdrwa") && !log.contains(&id[4..]));
}
