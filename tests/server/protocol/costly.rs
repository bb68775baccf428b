//! Small requests that would multiply into much work, or into a txn too large to read back.

use crate::support::{
    Acl, Body, Client, Create, Outcome, Program, Request, Setup, err, flag, op, perm,
};

#[test]
fn auth_acl_that_would_pass_the_txn_limit_is_refused() {
    let mut server = Setup::new(Program::Ringkeeper).start();
    let mut client = server.client();
    for user in 0..100 {
        client.ok(Request::digest_auth(&format!("{user:0100}:secret")));
    }
    // Each entry becomes 100, of 147 bytes each.
    let acl = |entries| (1..=entries).map(|perms| Acl::new(perms, "auth", ""));
    let create = |path, entries| create(path, acl(entries).collect());
    let set_acl = Request::SetAcl {
        path: "/".into(),
        acl: Some(acl(150).collect()),
        version: -1,
    };
    assert_eq!(client.call(create("/over", 150)).err, err::BAD_ARGUMENTS);
    assert_eq!(client.call(set_acl).err, err::BAD_ARGUMENTS);
    let halves = multi(op::MULTI, vec![create("/a", 75), create("/b", 75)]);
    let errors = [err::OK, err::BAD_ARGUMENTS].map(Outcome::error);
    assert_eq!(client.ok(halves), Body::Multi(errors.into()));
    client.ok(create("/fits", 140));

    server.kill();
    server.restart();
    assert_eq!(server.client().children("/"), ["fits", "zookeeper"]);
}

#[test]
fn multi_may_not_search_a_huge_acl_without_end() {
    let server = Setup::new(Program::Ringkeeper).start();
    let mut client = server.client();
    create_with_huge_acl(&mut client);
    let check = Request::Check {
        path: "/a".into(),
        version: -1,
    };
    let mut errors = |count| match client.ok(multi(op::MULTI, vec![check.clone(); count])) {
        Body::Multi(results) => Vec::from_iter(results.iter().map(|result| result.err)),
        other => panic!("{other:?}"),
    };
    assert!(errors(200).contains(&err::BAD_ARGUMENTS));
    assert_eq!(errors(10), [err::OK; 10], "each multi has its own budget");
}

#[test]
fn multi_read_may_not_search_a_huge_acl_without_end() {
    let server = Setup::new(Program::Ringkeeper).start();
    let mut client = server.client();
    create_with_huge_acl(&mut client);
    let reads = |count| {
        multi(
            op::MULTI_READ,
            vec![Request::read(op::GET_DATA, "/a"); count],
        )
    };
    client.ok(reads(50));
    client.ok(reads(50));
    assert!(client.try_call(reads(200)).is_none());
    server.client().create("/after");
}

/// Every write under a quota reads its limits.
#[test]
fn overlong_quota_text_sets_no_limit() {
    let server = Setup::new(Program::Ringkeeper)
        .key("enforceQuota", true)
        .start();
    let mut client = server.client();
    let (limits, text) = ("/zookeeper/quota/a/zookeeper_limits", "countHardLimit=1");
    client.create("/a");
    client.create("/zookeeper/quota/a");
    client.ok(Request::create(limits, text, flag::PERSISTENT));
    client.create("/zookeeper/quota/a/zookeeper_stats");
    let create = Request::create("/a/b", "", flag::PERSISTENT);
    assert_eq!(client.call(create.clone()).err, err::QUOTA_EXCEEDED);
    client.ok(Request::set_data(
        limits,
        text.to_owned() + &",".repeat(2000),
    ));
    client.ok(create);
}

/// A megabyte, of which only the last entry lets anyone in.
fn create_with_huge_acl(client: &mut Client) {
    let stranger = |user| Acl::new(perm::ALL, "digest", &format!("{user:080}:x"));
    let acl = (0..10_000).map(stranger).chain([Acl::open()]);
    client.ok(create("/a", acl.collect()));
}

fn create(path: &str, acl: Vec<Acl>) -> Request {
    Request::Create(Create {
        acl: Some(acl),
        ..Create::new(path, "", flag::PERSISTENT)
    })
}

fn multi(op: i32, requests: Vec<Request>) -> Request {
    Request::Multi { op, requests }
}
