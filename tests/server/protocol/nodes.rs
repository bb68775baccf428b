//! Stats and multis, where other servers have differed from ZooKeeper.

use crate::support::{Body, Outcome, Request, Setup, err, flag, op};

#[test]
fn child_creates_and_deletes_move_the_parent_but_sets_do_not() {
    let server = Setup::subject().start();
    let mut client = server.client();
    client.create("/p");
    let mut parent_after = |request| {
        let zxid = client.call(request).zxid;
        let stat = client.stat("/p").unwrap();
        assert_eq!((stat.version, stat.mzxid), (0, 2));
        (zxid, stat.pzxid, stat.cversion, stat.num_children)
    };
    assert_eq!(
        parent_after(Request::create("/p/c", "", flag::PERSISTENT)),
        (3, 3, 1, 1)
    );
    assert_eq!(parent_after(Request::set_data("/p/c", "new")), (4, 3, 1, 1));
    assert_eq!(parent_after(Request::delete("/p/c")), (5, 5, 2, 0));
}

#[test]
fn multi_read_fails_each_op_on_its_own() {
    let server = Setup::subject().start();
    let mut client = server.client();
    client.ok(Request::create("/present", "value", flag::PERSISTENT));
    let body = Body::Data("value".into(), client.stat("/present").unwrap());

    let requests = ["/present", "/missing"]
        .map(|path| Request::read(op::GET_DATA, path))
        .into();
    assert_eq!(
        client.ok(Request::Multi {
            op: op::MULTI_READ,
            requests
        }),
        Body::Multi(vec![
            Outcome {
                op: op::GET_DATA,
                err: err::OK,
                body
            },
            Outcome {
                op: -1,
                err: -101,
                body: Body::Number(-101)
            },
        ])
    );
}

#[test]
fn failed_multi_reports_each_op_and_applies_none() {
    let server = Setup::subject().start();
    let mut client = server.client();
    client.ok(Request::read_and_watch(op::GET_CHILDREN, "/"));
    let requests = vec![
        Request::create("/first", "", flag::PERSISTENT),
        Request::delete("/missing"),
        Request::create("/third", "", flag::PERSISTENT),
    ];
    assert_eq!(
        client.ok(Request::Multi {
            op: op::MULTI,
            requests
        }),
        Body::Multi([0, -101, -2].map(Outcome::error).into())
    );
    assert_eq!(client.children("/"), ["zookeeper"]);
    assert_eq!(client.events(), []);
}
