//! ZooKeeper's throttles, and an operator's caps on a client's rate.

use super::pressure::{MEGABYTE, setup, with_big_node};
use crate::support::{Client, Handshake, Request, Setup, digest_id, err, flag, op, wait_until};

fn read() -> Request {
    Request::read(op::GET_DATA, "/")
}

#[test]
fn handshakes_beyond_the_tokens_are_refused() {
    let setup = Setup::subject().property("zookeeper.connection_throttle_tokens", 3);
    let server = setup
        .property("zookeeper.connection_throttle_fill_time", 3_600_000)
        .start();
    let connect = |_| Client::try_connect(server.address(), &Handshake::default()).is_some();
    assert_eq!([(); 5].map(connect), [true, true, true, false, false]);
}

#[test]
fn a_large_request_beyond_the_total_closes_its_connection() {
    let setup = Setup::subject().property("zookeeper.largeRequestThreshold", 1000);
    let server = setup
        .property("zookeeper.largeRequestMaxBytes", 5000)
        .start();
    let mut client = server.client();
    (0..3).for_each(|_| _ = client.ok(Request::set_data("/", vec![0; 4000])));
    assert_eq!(client.try_call(Request::set_data("/", vec![0; 6000])), None);
    assert_eq!(server.client().data("/").len(), 4000);
}

#[test]
fn no_more_writes_are_in_progress_than_the_request_throttle_allows() {
    let server = setup().key("request_throttle_max_requests", 2).start();
    let replies = server
        .client()
        .pipeline(&vec![Request::set_data("/", ""); 100]);
    assert!(replies.iter().all(|reply| reply.err == err::OK));
    assert!(server.mntr("max_sync_processor_batch_size") <= 2);
}

#[test]
fn a_request_that_has_waited_too_long_is_answered_with_an_error_and_not_run() {
    let server = setup().key("throttled_op_wait_time", 1000).start();
    let mut client = with_big_node(&server, MEGABYTE);
    let mut requests = vec![Request::read(op::GET_DATA, "/big"); 50];
    requests.push(Request::create("/late", "", flag::PERSISTENT));
    client.send(&requests);
    // A silent session is the clock.
    let mut silent = server.connect(&Handshake::with_timeout(1500));
    silent.connection.expect_closed();
    let last = requests.iter().map(|_| client.next_reply().unwrap()).last();
    assert_eq!(last.unwrap().err, -127);
    assert_eq!(client.stat("/late"), None);
}

#[test]
fn a_rate_limit_holds_back_only_those_that_it_names_and_keeps_their_sessions() {
    let limit = format!("2 digest:{}", digest_id("batch:secret"));
    let server = setup().key("ringkeeper.rateLimit.nightly", limit).start();
    let mut capped = server.connect(&Handshake::with_timeout(1000));
    capped.ok(Request::create("/alive", "", flag::EPHEMERAL));
    capped.ok(Request::digest_auth("batch:secret"));
    let mut requests = vec![read(); 1000];
    requests.push(Request::create("/after", "", flag::PERSISTENT));
    capped.send(&requests);

    let mut other = server.client();
    other.ok(Request::digest_auth("batch:wrong"));
    assert_eq!(other.pipeline(&vec![read(); 1000]).len(), 1000);
    wait_until("top names it", || {
        server.word("busy").contains("rate limit nightly")
    });
    (0..5).for_each(|_| assert_eq!(capped.next_reply().unwrap().err, err::OK));
    assert!(other.stat("/alive").is_some() && other.stat("/after").is_none());
}

#[test]
fn a_refused_handshake_is_logged_with_its_key() {
    let setup = setup().key("connection_throttle_tokens", 1);
    let server = setup
        .key("connection_throttle_fill_time", 3_600_000)
        .start();
    let _first = server.client();
    assert!(Client::try_connect(server.address(), &Handshake::default()).is_none());
    wait_until("the log says why", || {
        server.log().contains("connection_throttle_tokens")
    });
}

#[test]
fn a_silent_session_expires_though_a_rate_limit_still_holds_its_requests() {
    let setup = setup().key("tickTime", 100);
    let server = setup
        .key("ringkeeper.rateLimit.all", "20 world:anyone")
        .start();
    let mut owner = server.connect(&Handshake::with_timeout(500));
    owner.ok(Request::create("/lock", "", flag::EPHEMERAL));
    // They would last for five minutes.
    owner.send(&vec![read(); 6000]);
    wait_until("the session expires", || {
        server.mntr("ephemerals_count") == 0
    });
}
