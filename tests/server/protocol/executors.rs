//! The protocol with each role on an executor of its own, and with several network shards.

use crate::support::{
    Body, Handshake, Program, Request, Setup, cores, event, flag, op, watch_mode,
};

const CLIENTS: usize = 6;
const ROUNDS: usize = 300;

#[test]
fn four_executors_serve_the_protocol() {
    check(4, 1);
}

#[test]
fn six_executors_serve_the_protocol() {
    check(6, 3);
}

fn check(executors: usize, shards: usize) {
    let mut server = Setup::new(Program::Ringkeeper)
        .key("ringkeeper.cores", cores(executors))
        .key("snapCount", 500)
        .start();
    let mut watcher = server.client();
    watcher.ok(Request::Watch {
        op: op::ADD_WATCH,
        path: "/".into(),
        kind: watch_mode::RECURSIVE,
    });
    // Consecutive connections fall on different shards.
    let clients: Vec<_> = (0..CLIENTS).map(|_| server.client()).collect();
    std::thread::scope(|scope| {
        for (index, mut client) in clients.into_iter().enumerate() {
            let server = &server;
            scope.spawn(move || {
                let path = format!("/{index}");
                client.ok(Request::create(&path, "", flag::EPHEMERAL));
                // Enough bytes that credit has to come back across executors.
                let value = |round: usize| format!("{round:04000}");
                let requests = (0..ROUNDS).flat_map(|round| {
                    let write = Request::set_data(&path, value(round));
                    [write, Request::read(op::GET_DATA, &path)]
                });
                let replies = client.pipeline(&requests.collect::<Vec<_>>());
                for (round, pair) in replies.chunks(2).enumerate() {
                    let Body::Stat(stat) = pair[0].body else {
                        panic!("{:?}", pair[0])
                    };
                    assert_eq!(pair[1].body, Body::Data(value(round).into(), stat));
                }
                let resumed = server.connect(&Handshake::resume(&client.session));
                client.connection.expect_closed();
                resumed.close();
            });
        }
    });
    let events = watcher.events();
    assert!(events.is_sorted_by(|a, b| a.zxid < b.zxid));
    let count = |kind| events.iter().filter(|event| event.kind == kind).count();
    assert_eq!(
        [event::CREATED, event::DATA_CHANGED, event::DELETED].map(count),
        [CLIENTS, CLIENTS * ROUNDS, CLIENTS]
    );

    watcher.create("/last");
    assert!(server.stop().success());
    assert_eq!(server.log().matches(": network").count(), shards);
    server.restart();
    assert_eq!(server.client().children("/"), ["last", "zookeeper"]);
}
