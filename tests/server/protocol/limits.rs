//! Frame sizes, bad frames, connection counts and back-pressure.

use crate::support::{
    Body, Client, Connection, Handshake, Program, Request, Server, Setup, Writer, err, flag, op,
    wait_until,
};

const MAXBUFFER_DEFAULT: usize = 1_048_575;

#[test]
fn frame_may_reach_the_default_maxbuffer_but_not_pass_it() {
    check_maxbuffer(&Setup::subject().start(), MAXBUFFER_DEFAULT);
}

#[test]
fn maxbuffer_can_be_lowered_and_raised() {
    for (text, limit) in [("4096", 4096), ("0x400000", 0x40_0000)] {
        check_maxbuffer(
            &Setup::subject().property("jute.maxbuffer", text).start(),
            limit,
        );
    }
}

#[test]
fn reply_may_be_far_larger_than_maxbuffer() {
    let server = Setup::subject().start();
    let mut client = server.client();
    client.create("/wide");
    let names: Vec<_> = (0..200)
        .map(|index| format!("{index:03}{}", "n".repeat(100_000)))
        .collect();
    let create = |name| Request::create(&format!("/wide/{name}"), "", flag::PERSISTENT);
    client.pipeline(&names.iter().map(create).collect::<Vec<_>>());
    assert!(
        client.children("/wide") == names,
        "the 20 MB of names differ"
    );
}

#[test]
fn bad_frame_closes_only_its_connection_and_loses_nothing() {
    let mut server = Setup::subject().start();
    let mut bystander = server.client();
    let frames: [(&str, &[u8]); 5] = [
        ("empty", &[0, 0, 0, 0]),
        ("huge", &i32::MAX.to_be_bytes()),
        ("negative", &(-1i32).to_be_bytes()),
        ("short", &[0, 0, 0, 5, 0, 0, 0, 1, 0]),
        ("word", b"ruok"),
    ];
    for (name, bytes) in frames {
        let mut client = server.client();
        client.ok(Request::create(&format!("/{name}"), "", flag::EPHEMERAL));
        client.connection.write(bytes);
        client.connection.expect_closed();
        assert!(bystander.stat(&format!("/{name}")).is_some());
        server.connect(&Handshake::resume(&client.session));
    }
    server.kill();
    server.restart();
    assert_eq!(
        server.client().children("/"),
        ["empty", "huge", "negative", "short", "word", "zookeeper"]
    );
}

#[test]
fn bad_handshake_is_closed_without_a_reply() {
    let server = Setup::subject().start();
    let frames: [&[u8]; 3] = [&(-2i32).to_be_bytes(), &[0, 0, 0, 4, 0, 0, 0, 0], b"GET "];
    for bytes in frames {
        let mut connection = Connection::open(server.address());
        connection.write(bytes);
        connection.expect_closed();
    }
    server.client().create("/after");
}

#[test]
fn unknown_opcode_gets_unimplemented_and_a_close() {
    let server = Setup::subject().start();
    let (mut bystander, mut client) = (server.client(), server.client());
    client.ok(Request::create("/mine", "", flag::EPHEMERAL));
    let reply = client.call(Request::Bare(999));
    assert_eq!((reply.zxid, reply.err), (-1, err::UNIMPLEMENTED));
    client.connection.expect_closed();
    assert!(bystander.stat("/mine").is_some());
    server.connect(&Handshake::resume(&client.session));
}

/// ZooKeeper obeys the internal ops, and lets auth and the refusal overtake earlier replies.
#[test]
fn internal_opcodes_are_refused_after_all_earlier_replies() {
    if Program::subject() != Program::Ringkeeper {
        return;
    }
    let server = Setup::subject().start();
    let mut bodies = [Writer::default(), Writer::default()];
    bodies[0].blob(&"/kept".into());
    bodies[1].int(30_000);
    server
        .client()
        .ok(Request::create("/kept", "", flag::CONTAINER));
    for (op, Writer(body)) in [op::DELETE_CONTAINER, op::CREATE_SESSION]
        .into_iter()
        .zip(bodies)
    {
        let mut client = server.client();
        let write = Request::set_data("/kept", "value");
        let replies = client.pipeline(&[
            write.clone(),
            Request::digest_auth("ann:secret"),
            write,
            Request::Raw { op, body },
        ]);
        let errors: Vec<_> = replies.iter().map(|reply| reply.err).collect();
        assert_eq!(errors, [err::OK, err::OK, err::OK, err::UNIMPLEMENTED]);
        client.connection.expect_closed();
    }
    assert_eq!(server.client().stat("/kept").unwrap().version, 4);
}

#[test]
fn max_client_cnxns_refuses_until_one_leaves() {
    check_connection_limit("maxClientCnxns");
}

#[test]
fn max_cnxns_refuses_until_one_leaves() {
    check_connection_limit("maxCnxns");
}

#[test]
fn deep_pipelines_stay_in_order_under_a_small_outstanding_limit() {
    const WRITES: usize = 1000;
    let server = Setup::subject().key("globalOutstandingLimit", 10).start();
    std::thread::scope(|scope| {
        for path in ["/a", "/b", "/c"] {
            let mut client = server.client();
            scope.spawn(move || {
                client.create(path);
                let write_then_read = |count: usize| {
                    [
                        Request::set_data(path, count.to_string()),
                        Request::read(op::GET_DATA, path),
                    ]
                };
                let replies =
                    client.pipeline(&(1..=WRITES).flat_map(write_then_read).collect::<Vec<_>>());
                assert!(replies.is_sorted_by_key(|reply| reply.zxid));
                for (count, pair) in (1..).zip(replies.chunks(2)) {
                    let Body::Stat(stat) = pair[0].body else {
                        panic!("{:?}", pair[0])
                    };
                    assert_eq!(stat.version, count);
                    assert_eq!(pair[1].body, Body::Data(count.to_string().into(), stat));
                }
            });
        }
    });
}

fn check_maxbuffer(server: &Server, limit: usize) {
    const HEADER: usize = 8;
    let fitting = vec![b'x'; limit - HEADER - Request::set_data("/big", "").body().len()];
    let mut client = server.client();
    client.create("/big");
    client.ok(Request::set_data("/big", &fitting));

    let too_long = vec![b'y'; fitting.len() + 1];
    assert_eq!(client.try_call(Request::set_data("/big", too_long)), None);
    let mut client = server.connect(&Handshake::resume(&client.session));
    assert!(client.data("/big") == fitting, "the stored value differs");
}

fn check_connection_limit(key: &str) {
    let server = Setup::subject().key(key, 3).start();
    let try_connect = || Client::try_connect(server.address(), &Handshake::default());
    // A connection that has just closed, such as the launcher's own, may still be counted.
    let connect = || {
        let mut client = None;
        wait_until("a connection is accepted", || {
            client = try_connect();
            client.is_some()
        });
        client.unwrap()
    };
    let mut clients = vec![connect(), connect(), connect()];
    assert!(try_connect().is_none());
    for client in &mut clients {
        client.ok(Request::Bare(op::PING));
    }

    clients.pop().unwrap().close();
    clients.push(connect());
    assert!(try_connect().is_none());
}
