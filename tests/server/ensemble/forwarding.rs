//! Requests that a follower or observer of one program hands to a leader of the other.

use super::{Mix, in_mixes};
use crate::support::{
    Acl, Body, Client, Cluster, Create, Member, Outcome, Request, Seat, digest_id, err, flag, op,
    perm, wait_until,
};

in_mixes!(every_write_is_forwarded);

fn every_write_is_forwarded(mix: Mix) {
    let seats = [
        Seat::voter(&mix.learner),
        Seat::voter(&mix.leader),
        Seat::observer(&mix.learner),
    ];
    let mut cluster = Cluster::new(seats, |setup| {
        setup
            .key("extendedTypesEnabled", true)
            .property("znode.container.checkIntervalMs", 100)
    })
    .formed();
    for id in [1, 3] {
        let member = &cluster[id];
        let mut client = member.synced_client();
        let root = format!("/via-{id}");
        client.create(&root);
        creates(&mut client, &root);
        changes(&mut client, &root);
        multis(member, &mut client, &root);
        identities(member, &root);
        reaping(&mut client, &root);
        syncs_among_writes(&mut client, &root);
        // A ZooKeeper 3.9.5 leader reuses a zxid for this error, and its followers exit.
        if member.is_ringkeeper() && cluster[2].is_ringkeeper() {
            let malformed = Request::Raw {
                op: op::SET_DATA,
                body: vec![0; 3],
            };
            assert_eq!(client.call(malformed).err, err::MARSHALLING);
        }
        client.close();
        assert_eq!(
            member.synced_client().stat(&format!("{root}/ephemeral")),
            None
        );
    }
    cluster.agreed_tree();
}

fn creates(client: &mut Client, root: &str) {
    let cases = [
        ("plain", op::CREATE, flag::PERSISTENT, ""),
        ("sequential", op::CREATE, flag::SEQUENTIAL, "0000000001"),
        ("ephemeral", op::CREATE2, flag::EPHEMERAL, ""),
        (
            "both",
            op::CREATE2,
            flag::EPHEMERAL_SEQUENTIAL,
            "0000000003",
        ),
        ("container", op::CREATE_CONTAINER, flag::CONTAINER, ""),
        ("ttl", op::CREATE_TTL, flag::TTL_SEQUENTIAL, "0000000005"),
    ];
    for (name, op, flags, suffix) in cases {
        let path = format!("{root}/{name}");
        let create = Create {
            op,
            ttl_ms: 3_600_000,
            ..Create::new(&path, name, flags)
        };
        let body = client.ok(Request::Create(create));
        let path = path + suffix;
        let stat = client.stat(&path).unwrap();
        assert_eq!(
            body,
            Body::Path((&path).into(), (op != op::CREATE).then_some(stat))
        );
        assert_eq!(client.data(&path), name.as_bytes());
        let is_ephemeral = matches!(flags, flag::EPHEMERAL | flag::EPHEMERAL_SEQUENTIAL);
        assert_eq!(
            stat.ephemeral_owner,
            if is_ephemeral { client.session.id } else { 0 }
        );
    }
}

fn changes(client: &mut Client, root: &str) {
    let path = &format!("{root}/changed");
    client.create(path);
    let acl = Some(vec![Acl::open(), Acl::new(perm::READ, "ip", "127.0.0.1")]);
    let set_acl = Request::SetAcl {
        path: path.into(),
        acl,
        version: 0,
    };
    for request in [Request::set_data(path, "set"), set_acl.clone()] {
        assert_eq!(client.ok(request), Body::Stat(client.stat(path).unwrap()));
    }
    let stat = client.stat(path).unwrap();
    assert_eq!((stat.version, stat.aversion), (1, 1));

    for (request, code) in [
        (set_acl, err::BAD_VERSION),
        (
            Request::create(path, "", flag::PERSISTENT),
            err::NODE_EXISTS,
        ),
        (Request::delete(root), err::NOT_EMPTY),
        (Request::delete(path), err::OK),
        (Request::set_data(path, ""), err::NO_NODE),
    ] {
        assert_eq!(client.call(request.clone()).err, code, "{request:?}");
    }
}

/// ZooKeeper 3.8.0 skips a create2 in a multi txn and all that follows, so its tree would differ.
fn multis(member: &Member, client: &mut Client, root: &str) {
    let [first, second, gone] = ["first", "second", "gone"].map(|name| format!("{root}/{name}"));
    let multi = |requests| Request::Multi {
        op: op::MULTI,
        requests,
    };
    let body = client.ok(multi(vec![
        Request::Create(Create {
            op: op::CREATE2,
            ..Create::new(&first, "1", flag::PERSISTENT)
        }),
        Request::create(&second, "", flag::PERSISTENT),
        Request::set_data(&second, "2"),
        Request::Check {
            path: (&second).into(),
            version: 1,
        },
        Request::create(&gone, "", flag::PERSISTENT),
        Request::delete(&gone),
    ]));
    let Body::Multi(outcomes) = body else {
        panic!("{body:?}")
    };
    let ops: Vec<_> = outcomes.iter().map(|outcome| outcome.op).collect();
    assert_eq!(
        ops[1..],
        [op::CREATE, op::SET_DATA, op::CHECK, op::CREATE, op::DELETE]
    );
    // ZooKeeper shapes the reply from the txn, which may be a plain create.
    let has_stat = member.is_ringkeeper() || ops[0] == op::CREATE2;
    let stat = client.stat(&first).filter(|_| has_stat);
    assert_eq!(outcomes[0].body, Body::Path((&first).into(), stat));
    assert_eq!(outcomes[2].body, Body::Stat(client.stat(&second).unwrap()));

    let body = client.ok(multi(vec![
        Request::delete(&first),
        Request::delete(&gone),
        Request::delete(&second),
    ]));
    let errors = [err::OK, err::NO_NODE, err::RUNTIME_INCONSISTENCY];
    assert_eq!(body, Body::Multi(errors.map(Outcome::error).into()));
    assert_eq!(client.data(&first), b"1");
}

/// The leader checks ACLs, so a connection's identities must travel with each write.
fn identities(member: &Member, root: &str) {
    let path = &format!("{root}/guarded");
    let (mut owner, mut stranger) = (member.synced_client(), member.synced_client());
    owner.ok(Request::digest_auth("ann:secret"));
    owner.ok(Request::create_with_acl(
        path,
        Acl::new(perm::ALL, "auth", ""),
    ));
    let body = owner.ok(Request::Path {
        op: op::GET_ACL,
        path: path.into(),
    });
    let acl = vec![Acl::new(perm::ALL, "digest", &digest_id("ann:secret"))];
    assert_eq!(body, Body::Acl(acl, owner.stat(path).unwrap()));
    assert_eq!(stranger.call(Request::set_data(path, "")).err, err::NO_AUTH);

    let acl = Some(vec![Acl::new(perm::ALL, "ip", "127.0.0.1")]);
    owner.ok(Request::SetAcl {
        path: path.into(),
        acl,
        version: -1,
    });
    stranger.ok(Request::set_data(path, "by address"));
}

/// The leader makes these deletes itself.
fn reaping(client: &mut Client, root: &str) {
    let [container, child, brief] =
        ["container", "container/child", "brief"].map(|name| format!("{root}/{name}"));
    client.create(&child);
    client.ok(Request::delete(&child));
    client.ok(Request::create_with_ttl(&brief, 1));
    wait_until("both nodes are reaped", || {
        client.stat(&container).is_none() && client.stat(&brief).is_none()
    });
}

fn syncs_among_writes(client: &mut Client, root: &str) {
    let round = |n: i32| {
        [
            Request::set_data(root, n.to_string()),
            Request::sync(),
            Request::read(op::GET_DATA, root),
            Request::sync(),
        ]
    };
    let replies = client.pipeline(&(0..200).flat_map(round).collect::<Vec<_>>());
    for (n, replies) in replies.chunks(4).enumerate() {
        let Body::Stat(stat) = replies[0].body else {
            panic!("{replies:?}")
        };
        assert_eq!(replies[1].body, Body::Path("/".into(), None));
        assert_eq!(replies[2].body, Body::Data(n.to_string().into(), stat));
        assert_eq!(replies[3].body, replies[1].body);
    }
    assert!(replies.is_sorted_by_key(|reply| reply.zxid));
}
