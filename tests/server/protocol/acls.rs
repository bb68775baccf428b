//! ACL behaviour that needs a setting or an address of its own.

use std::net::Ipv6Addr;

use crate::support::{Acl, Body, Request, Setup, digest_id, err, op, perm};

#[test]
fn skip_acl_passes_every_check_but_still_validates() {
    let server = Setup::subject().key("skipACL", "yes").start();
    let mut client = server.client();
    let acl = Acl::new(perm::READ, "digest", &digest_id("ann:secret"));
    client.ok(Request::create_with_acl("/locked", acl.clone()));

    client.ok(Request::set_data("/locked", "value"));
    assert_eq!(client.data("/locked"), b"value");
    client.create("/locked/child");
    client.ok(Request::delete("/locked/child"));
    let stat = client.stat("/locked").unwrap();
    let shown = client.ok(Request::Path {
        op: op::GET_ACL,
        path: "/locked".into(),
    });
    assert_eq!(shown, Body::Acl(vec![acl], stat));

    let invalid = Request::create_with_acl("/invalid", Acl::new(perm::ALL, "world", "nobody"));
    assert_eq!(client.call(invalid).err, err::INVALID_ACL);
}

#[test]
fn ip_acl_matches_an_ipv6_client() {
    let server = Setup::subject().host(Ipv6Addr::LOCALHOST).start();
    let mut client = server.client();
    let create = |path: &str, id| Request::create_with_acl(path, Acl::new(perm::ALL, "ip", id));
    if server.is_zookeeper_3_8() {
        return assert_eq!(client.call(create("/a", "::1")).err, err::INVALID_ACL);
    }

    let identities = vec![("ip".into(), "0:0:0:0:0:0:0:1".into())];
    assert_eq!(
        client.ok(Request::Bare(op::WHO_AM_I)),
        Body::Identities(identities)
    );
    let cases = [
        ("::1", err::OK),
        ("0:0:0:0:0:0:0:1/128", err::OK),
        ("::/127", err::OK),
        ("::/0", err::OK),
        ("::2/127", err::NO_AUTH),
        ("2001:db8::/32", err::NO_AUTH),
        ("127.0.0.1", err::NO_AUTH),
        ("0.0.0.0/0", err::NO_AUTH),
    ];
    for (index, (id, expected)) in cases.into_iter().enumerate() {
        let path = format!("/{index}");
        client.ok(create(&path, id));
        assert_eq!(
            client.call(Request::read(op::GET_DATA, &path)).err,
            expected,
            "{id}"
        );
    }
}
