//! Clients that read slowly or never, or that never stop sending. The bounds are ringkeeper's own.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use crate::support::{
    Body, Client, Connection, Frame, Handshake, PATIENCE, Program, Request, Server, Setup, Writer,
    err, flag, op, wait_until, watch_mode, xid,
};

pub const MEGABYTE: usize = 1_000_000;

#[test]
fn client_that_never_reads_replies_is_paused_then_closed() {
    let server = setup().start();
    let mut other = with_big_node(&server, MEGABYTE);
    let mut deaf = server.connect(&Handshake::with_timeout(2000));
    deaf.send(&vec![get_big(); 500]);
    deaf.send(&[Request::create("/never", "", flag::PERSISTENT)]);

    wait_until("the log names the client", || {
        other.ok(Request::set_data("/", ""));
        has_logged(&server, &deaf.connection, "it read nothing for 2000 ms")
    });
    assert_eq!(other.stat("/never"), None);
    assert!(std::iter::from_fn(|| deaf.next_reply()).count() < 100);
}

#[test]
fn client_that_pings_but_never_reads_events_is_closed() {
    let server = setup().start();
    let mut deaf = server.connect(&Handshake::with_timeout(2000));
    let (mut other, path) = watched_long_path(&server, &mut deaf);
    // More than the kernel holds, and less than the overdraft.
    for _ in 0..300 {
        deaf.send(&[Request::Bare(op::PING)]);
        other.ok(Request::set_data(&path, ""));
    }
    wait_until("the log names the client", || {
        deaf.send(&[Request::Bare(op::PING)]);
        other.ok(Request::Bare(op::PING));
        has_logged(&server, &deaf.connection, "it read nothing for 2000 ms")
    });
    assert!(std::iter::from_fn(|| deaf.next_frame()).count() < 600);
}

#[test]
fn client_far_behind_its_events_is_closed_before_its_timeout() {
    let server = setup().start();
    let mut deaf = server.client();
    let (mut other, path) = watched_long_path(&server, &mut deaf);
    other.pipeline(&vec![Request::set_data(&path, ""); 900]);
    wait_for_log(&server, &deaf.connection, "over 67108864 bytes");
    assert!(std::iter::from_fn(|| deaf.next_frame()).count() < 900);
    // Only the connection is lost.
    server.connect(&Handshake::resume(&deaf.session));
}

#[test]
fn slow_reader_gets_every_reply_and_event() {
    let server = setup().start();
    let (mut other, mut slow) = (with_big_node(&server, MEGABYTE), server.client());
    slow.ok(watch_for_good("/"));
    slow.send(&vec![get_big(); 150]);
    let mut events = 0;
    for _ in 0..150 {
        // A durable write between any two reads keeps this client behind.
        other.ok(Request::set_data("/", ""));
        loop {
            match slow.next_frame().expect("the connection stays open") {
                Frame::Event(_) => events += 1,
                Frame::Reply(reply) => break assert_eq!(data(&reply.body).len(), MEGABYTE),
            }
        }
    }
    assert_eq!(events + slow.events().len(), 150);
}

/// Its pings would be stuck behind the requests that the server has yet to take.
#[test]
fn slow_reader_keeps_its_session_while_its_requests_wait() {
    let server = setup().start();
    let mut other = with_big_node(&server, MEGABYTE);
    let mut slow = server.connect(&Handshake::with_timeout(3000));
    slow.send(&vec![get_big(); 3000]);
    // A later and silent session is the clock.
    server
        .connect(&Handshake::with_timeout(3500))
        .ok(Request::create("/clock", "", flag::EPHEMERAL));
    wait_until("the silent session expires", || {
        slow.next_reply().expect("the connection stays open");
        other.stat("/clock").is_none()
    });
    server.connect(&Handshake::resume(&slow.session));
}

#[test]
fn reads_between_writes_see_exactly_the_earlier_writes_while_paused() {
    check_reads_between_writes(&setup().start(), MEGABYTE / 2, 3);
}

#[test]
fn reads_between_writes_fit_the_overdraft_when_maxbuffer_is_raised() {
    let server = setup().property("jute.maxbuffer", 8 << 20).start();
    check_reads_between_writes(&server, 6 * MEGABYTE, 1);
}

/// Otherwise a client could leave any amount behind, by resuming its session again and again.
#[test]
fn displaced_connection_counts_until_its_replies_are_read() {
    let server = setup().start();
    let mut first = with_big_node(&server, MEGABYTE);
    let received = server.mntr("packets_received");
    first.send(&[multi_read(40)]);
    wait_until("the request is taken", || {
        server.mntr("packets_received") > received
    });
    let _second = server.connect(&Handshake::resume(&first.session));
    assert_eq!(server.mntr("num_alive_connections"), 3);

    assert_eq!(first.next_reply().unwrap().err, err::OK);
    first.connection.expect_closed();
    assert_eq!(server.mntr("num_alive_connections"), 2);
}

#[test]
fn oversized_multi_read_closes_its_connection_after_earlier_replies() {
    let server = setup().start();
    let mut client = with_big_node(&server, MEGABYTE);
    let Body::Multi(results) = client.ok(multi_read(60)) else {
        panic!("not a multi's reply")
    };
    assert_eq!(results.len(), 60);

    client.send(&[Request::set_data("/", "kept"), multi_read(50_000)]);
    assert_eq!(client.next_reply().unwrap().err, err::OK);
    client.connection.expect_closed();
    wait_for_log(&server, &client.connection, "would pass 67108864 bytes");
    let mut client = server.connect(&Handshake::resume(&client.session));
    assert_eq!(client.data("/"), b"kept");
}

#[test]
fn refusal_names_client_size_and_limit_at_most_once_a_second() {
    let server = setup().property("jute.maxbuffer", 4096).start();
    let refuse = |len: i32| {
        let mut connection = Connection::open(server.address());
        connection.write(&len.to_be_bytes());
        connection.expect_closed();
        connection
    };
    let started = Instant::now();
    let line = "a frame of 5000 bytes, and jute.maxbuffer allows 0 to 4096";
    wait_for_log(&server, &refuse(5000), line);
    (0..300).for_each(|_| drop(refuse(6000)));
    wait_until("a later line counts those held back", || {
        refuse(7000);
        server.log().contains("similar_not_logged")
    });
    let lines = server.log().matches("jute.maxbuffer allows").count() as u64;
    assert!(lines <= started.elapsed().as_secs() + 2, "{lines} lines");
}

/// The flood ends only once the other client is done, so starving that client is a hang.
#[test]
fn busy_connection_does_not_starve_another() {
    let server = setup().start();
    let (mut busy, mut other) = (server.client(), server.client());
    let mut burst = Writer::default();
    for request in [Request::read(op::GET_DATA, "/"), Request::set_data("/", "")] {
        for _ in 0..5000 {
            burst.frame(|out| _ = out.int(1).int(request.op()).raw(&request.body()));
        }
    }
    let (done, started) = (AtomicBool::new(false), Instant::now());
    let mut writer = busy.connection.writer();
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                assert!(started.elapsed() < PATIENCE, "the other client starved");
                writer.write(&burst.0);
            }
            writer.write(&Writer::default().int(8).int(xid::PING).int(op::PING).0);
        });
        scope.spawn(|| {
            let mut next = || busy.connection.read_frame().expect("it stays open");
            while !next().starts_with(&xid::PING.to_be_bytes()) {}
        });
        wait_until("the flood is under way", || {
            other.stat("/").unwrap().version > 5000
        });
        for round in 0..20 {
            let mut newcomer = server.client();
            newcomer.create(&format!("/{round}"));
            assert!(other.stat(&format!("/{round}")).is_some());
        }
        done.store(true, Ordering::Relaxed);
    });
}

/// Each round is a write, 30 reads of the large value, and a read of what was written.
fn check_reads_between_writes(server: &Server, value_bytes: usize, rounds: usize) {
    let (mut other, mut client) = (with_big_node(server, value_bytes), server.client());
    let mut requests = Vec::new();
    for round in 0..rounds {
        requests.push(Request::set_data("/", round.to_string()));
        requests.extend(vec![get_big(); 30]);
        requests.push(Request::read(op::GET_DATA, "/"));
    }
    requests.push(Request::set_data("/", "last"));
    client.send(&requests);
    // By then the reads behind that write have paused the connection.
    wait_until("the first write applies", || !other.data("/").is_empty());
    for round in 0..rounds {
        let mut next = || client.next_reply().expect("the connection stays open");
        assert_eq!(next().err, err::OK);
        (0..30).for_each(|_| assert_eq!(data(&next().body).len(), value_bytes));
        assert_eq!(data(&next().body), round.to_string().as_bytes());
    }
    assert_eq!(client.next_reply().unwrap().err, err::OK);
}

pub fn setup() -> Setup {
    Setup::new(Program::Ringkeeper)
        .key("tickTime", 100)
        .key("maxSessionTimeout", 600_000)
}

pub fn with_big_node(server: &Server, bytes: usize) -> Client {
    let mut client = server.client();
    client.ok(Request::create("/big", vec![b'x'; bytes], flag::PERSISTENT));
    client
}

/// A writer, and a path each change to which sends `watcher` 100 kB.
fn watched_long_path(server: &Server, watcher: &mut Client) -> (Client, String) {
    let (mut writer, path) = (server.client(), format!("/{}", "n".repeat(100_000)));
    writer.create(&path);
    watcher.ok(watch_for_good(&path));
    (writer, path)
}

fn watch_for_good(path: &str) -> Request {
    Request::Watch {
        op: op::ADD_WATCH,
        path: path.into(),
        kind: watch_mode::PERSISTENT,
    }
}

fn get_big() -> Request {
    Request::read(op::GET_DATA, "/big")
}

pub fn multi_read(count: usize) -> Request {
    Request::Multi {
        op: op::MULTI_READ,
        requests: vec![get_big(); count],
    }
}

fn data(body: &Body) -> &[u8] {
    match body {
        Body::Data(data, _) => data.bytes(),
        other => panic!("{other:?}"),
    }
}

fn has_logged(server: &Server, connection: &Connection, text: &str) -> bool {
    let client = connection.local_address().to_string();
    let tells = |line: &str| line.contains(&client) && line.contains(text);
    server.log().lines().any(tells)
}

#[track_caller]
pub fn wait_for_log(server: &Server, connection: &Connection, text: &str) {
    wait_until(&format!("the log names the client and {text:?}"), || {
        has_logged(server, connection, text)
    });
}
