//! Records `tests/fixtures/zookeeper-3.9.5-txns`, which the tree's unit tests replay:
//!
//! ```text
//! ZOOKEEPER_CLASSPATH=$(scripts/zookeeper-classpath) cargo test --test server fixture -- --ignored
//! ```

use std::fs;

use crate::support::{Acl, Blob, Create, Program, Request, Setup, flag, op, perm, wait_until};

#[test]
#[ignore = "a tool: it rewrites the fixture"]
fn record_a_log_with_every_txn_type() {
    let mut server = Setup::new(Program::zookeeper())
        .key("extendedTypesEnabled", true)
        .property("znode.container.checkIntervalMs", 100)
        .start();
    assert!(server.srvr("Zookeeper version").starts_with("3.9.5"));
    let create2 = |path| {
        Request::Create(Create {
            op: op::CREATE2,
            ..Create::new(path, "two", flag::PERSISTENT)
        })
    };
    let check = |version| Request::Check {
        path: "/a".into(),
        version,
    };
    let multi = |requests| Request::Multi {
        op: op::MULTI,
        requests,
    };
    let mut client = server.client();
    for request in [
        Request::digest_auth("ann:secret"),
        Request::create("/a", "one", flag::PERSISTENT),
        Request::create("/a/null", Blob::NULL, flag::PERSISTENT),
        create2("/a/é世"),
        Request::create("/a/seq-", "", flag::SEQUENTIAL),
        Request::create("/a/mine", "e", flag::EPHEMERAL),
        Request::create("/mine-", "e", flag::EPHEMERAL_SEQUENTIAL),
        Request::create("/box", "c", flag::CONTAINER),
        Request::create_with_ttl("/ttl", 86_400_000),
        Request::create_with_acl("/locked", Acl::new(perm::ALL, "auth", "")),
        Request::set_data("/a", "changed"),
        Request::set_data("/", "root"),
        Request::set_data("/zookeeper", "in the digest"),
        Request::create("/zookeeper/below", "not in the digest", flag::PERSISTENT),
        Request::SetAcl {
            path: "/locked".into(),
            acl: Some(vec![Acl::new(perm::READ, "ip", "10.0.0.0/8")]),
            version: 0,
        },
        Request::delete("/a/null"),
        Request::delete("/missing"),
        multi(vec![
            check(1),
            Request::create("/box/in", "m", flag::PERSISTENT),
            create2("/a/multi"),
            Request::create("/a/box", "", flag::CONTAINER),
            Request::create_with_ttl("/a/ttl", 86_400_000),
            Request::set_data("/a/multi", Blob::NULL),
            Request::delete("/a/é世"),
        ]),
        multi(vec![create2("/undone"), check(99), Request::delete("/ttl")]),
        multi(vec![]),
        Request::delete("/box/in"),
    ] {
        client.call(request);
    }
    wait_until("the container is reaped", || client.stat("/box").is_none());
    client.close();
    server.stop();

    let mut log = fs::read(server.data_dir().join("version-2/log.1")).unwrap();
    // Each record ends in a byte that is not zero.
    log.truncate(log.iter().rposition(|&byte| byte != 0).unwrap() + 1);
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
    fs::create_dir_all(fixtures).unwrap();
    fs::write(format!("{fixtures}/zookeeper-3.9.5-txns"), log).unwrap();
}
