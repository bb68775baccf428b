//! Handshakes, expiry, resumption and restarts.

use std::time::{Duration, Instant};

use crate::support::{
    Connection, Handshake, Program, Request, Server, Session, Setup, err, event, flag, op,
    wait_until,
};

/// Long enough that a client which keeps talking survives a stalled machine.
const BRIEF_MS: i32 = 3000;

#[test]
fn handshake_reply_has_the_read_only_byte_only_if_asked() {
    let server = Setup::subject().start();
    for (read_only, length) in [(Some(false), 37), (Some(true), 37), (None, 36)] {
        let mut connection = Connection::open(server.address());
        connection.write(
            &Handshake {
                read_only,
                ..Handshake::default()
            }
            .encode(),
        );
        let frame = connection.read_frame().unwrap();
        assert_eq!(frame.len(), length);
        assert_ne!(Session::decode(&frame).read_only, Some(true));
    }
}

#[test]
fn timeout_is_clamped_to_between_2_and_20_ticks() {
    let server = Setup::subject().key("tickTime", 2000).start();
    for (asked, given) in [(-1, 4000), (3999, 4000), (12_345, 12_345), (40_001, 40_000)] {
        assert_eq!(
            server
                .connect(&Handshake::with_timeout(asked))
                .session
                .timeout_ms,
            given
        );
    }
    let resume = Handshake {
        timeout_ms: 1,
        ..server.client().disconnect()
    };
    assert_eq!(server.connect(&resume).session.timeout_ms, 4000);
}

#[test]
fn a_password_cannot_be_computed_from_the_id_or_learned_from_another_server() {
    let [mut server, other] = [(); 2].map(|()| Setup::new(Program::Ringkeeper).start());
    let mut owner = server.client();
    owner.ok(Request::create("/mine", "", flag::EPHEMERAL));
    let id = owner.session.id;
    assert_eq!((id >> 56, server.client().session.id), (1, id + 1));

    assert_told_expired(&server, &Handshake::guess(id));
    let password = other.client().session.password;
    assert_told_expired(
        &server,
        &Handshake {
            password,
            ..Handshake::guess(id)
        },
    );
    assert_eq!(owner.stat("/mine").unwrap().ephemeral_owner, id);

    server.stop();
    server.restart();
    assert_told_expired(&server, &Handshake::guess(id));
    assert!(
        server
            .connect(&Handshake::resume(&owner.session))
            .stat("/mine")
            .is_some()
    );
}

#[test]
fn a_public_password_is_good_until_its_client_has_the_secret_one() {
    let key = "ringkeeper.publicSessionPasswords";
    let mut server = Setup::new(Program::Ringkeeper).property(key, true).start();
    let [back, away] = [(); 2].map(|()| server.client().session);
    assert_eq!(back.password, Handshake::guess(back.id).password);
    server.setup = server.setup.clone().property(key, false);
    server.stop();
    server.restart();

    assert_told_expired(&server, &Handshake::guess(server.client().session.id));
    let mut client = server.connect(&Handshake::resume(&back));
    assert_ne!(client.session.password, back.password);
    client.ok(Request::Bare(op::PING));
    assert_told_expired(&server, &Handshake::resume(&back));
    server.connect(&Handshake::resume(&away)).close();
    wait_until("the change has ended", || {
        server.log().contains("every session has a secret password")
    });
}

#[test]
fn closed_or_unknown_session_is_told_expired() {
    let server = Setup::subject().start();
    let client = server.client();
    let resume = Handshake::resume(&client.session);
    client.close();
    assert_told_expired(&server, &resume);
    assert_told_expired(
        &server,
        &Handshake {
            session_id: 42,
            ..resume
        },
    );
}

#[test]
fn client_that_has_seen_a_later_zxid_gets_no_reply() {
    let server = Setup::subject().start();
    let mut client = server.client();
    client.create("/a");
    let resume = client.disconnect();
    for handshake in [Handshake::default(), resume.clone()] {
        let ahead = Handshake {
            last_zxid_seen: resume.last_zxid_seen + 1,
            ..handshake
        };
        assert_eq!(Connection::open(server.address()).handshake(&ahead), None);
    }
    assert_eq!(server.connect(&resume).session.id, resume.session_id);
}

#[test]
fn second_connection_closes_the_first_and_inherits_no_watches() {
    let server = Setup::subject().start();
    let mut first = server.client();
    first.ok(Request::create("/mine", "", flag::EPHEMERAL));
    first.ok(Request::read_and_watch(op::GET_DATA, "/mine"));

    let mut second = server.connect(&Handshake::resume(&first.session));
    assert_eq!(second.session, first.session);
    first.connection.expect_closed();
    second.ok(Request::set_data("/mine", "new"));
    assert_eq!(second.events(), []);
}

#[test]
fn connection_without_a_whole_handshake_is_dropped() {
    let server = Setup::subject()
        .key("nio.sessionlessCnxnTimeout", 1000)
        .start();
    let mut client = server.client();
    let mut silent = Connection::open(server.address());
    let mut stalled = Connection::open(server.address());
    stalled.write(&Handshake::default().encode()[..20]);
    silent.expect_closed();
    stalled.expect_closed();
    client.ok(Request::Bare(op::PING));
}

#[test]
fn cut_session_resumes_before_its_timeout_and_not_after() {
    let server = with_short_ticks().start();
    let mut observer = server.client();
    let mut client = server.connect(&Handshake::with_timeout(BRIEF_MS));
    client.ok(Request::create("/mine", "", flag::EPHEMERAL));
    let session = client.session.clone();

    let mut client = server.connect(&client.disconnect());
    assert_eq!(client.session, session);
    let last_spoke = Instant::now();
    assert_eq!(client.stat("/mine").unwrap().ephemeral_owner, session.id);
    let resume = client.disconnect();

    wait_until("the session expires", || observer.stat("/mine").is_none());
    assert_not_early(last_spoke);
    assert_told_expired(&server, &resume);
}

#[test]
fn silent_session_expires_while_a_pinging_one_lives() {
    let server = with_short_ticks().start();
    let mut pinging = server.connect(&Handshake::with_timeout(BRIEF_MS));
    pinging.ok(Request::create("/pinging", "", flag::EPHEMERAL));
    // The later deadline: without its pings, the other session would go first.
    let mut silent = server.connect(&Handshake::with_timeout(BRIEF_MS + 500));
    silent.ok(Request::create("/silent", "", flag::EPHEMERAL));
    pinging.ok(Request::read_and_watch(op::EXISTS, "/silent"));

    let mut events = Vec::new();
    wait_until("the silent session expires", || {
        events = pinging.events();
        !events.is_empty()
    });
    assert_eq!(
        (events[0].kind, events[0].path.as_str()),
        (event::DELETED, "/silent")
    );
    assert_eq!(pinging.children("/"), ["pinging", "zookeeper"]);
    silent.connection.expect_closed();
}

#[test]
fn sessions_and_ephemerals_outlive_a_stop_and_a_crash() {
    let mut server = Setup::subject().start();
    let mut client = server.client();
    let session = client.session.clone();
    client.ok(Request::create("/mine", "value", flag::EPHEMERAL));
    let stat = client.stat("/mine");

    for crash in [false, true] {
        if crash {
            server.kill();
        } else {
            server.stop();
        }
        server.restart();
        client = server.connect(&Handshake {
            last_zxid_seen: client.zxid_seen,
            ..Handshake::resume(&session)
        });
        assert_eq!(client.session, session);
        assert_eq!(client.stat("/mine"), stat);
    }
    client.close();
    assert_eq!(server.client().stat("/mine"), None);
}

#[test]
fn restart_gives_an_absent_session_its_whole_timeout() {
    let mut server = with_short_ticks().start();
    let mut client = server.connect(&Handshake::with_timeout(BRIEF_MS));
    client.ok(Request::create("/mine", "", flag::EPHEMERAL));
    server.kill();
    let restarted = Instant::now();
    server.restart();

    let mut observer = server.client();
    wait_until("the session expires", || observer.stat("/mine").is_none());
    assert_not_early(restarted);
    assert_told_expired(&server, &Handshake::resume(&client.session));
}

/// ZooKeeper logs this close as one txn that it cannot read back, so only ringkeeper can pass.
#[test]
fn closing_a_session_with_megabytes_of_ephemeral_paths_survives_a_restart() {
    if Program::subject() != Program::Ringkeeper {
        return;
    }
    let mut server = Setup::subject().start();
    let mut client = server.client();
    let prefix = format!("/{}", "e".repeat(1000));
    let replies = client.pipeline(&vec![
        Request::create(
            &prefix,
            "",
            flag::EPHEMERAL_SEQUENTIAL
        );
        3000
    ]);
    assert!(replies.iter().all(|reply| reply.err == err::OK));
    client.close();
    server.client().create("/after");
    assert_eq!(server.client().children("/"), ["after", "zookeeper"]);

    server.kill();
    server.restart();
    assert_eq!(server.client().children("/"), ["after", "zookeeper"]);
}

fn with_short_ticks() -> Setup {
    Setup::subject()
        .key("tickTime", 100)
        .key("maxSessionTimeout", 120_000)
}

#[track_caller]
fn assert_not_early(since: Instant) {
    let elapsed = since.elapsed();
    assert!(
        elapsed >= Duration::from_millis(BRIEF_MS as u64),
        "expired after only {elapsed:?}"
    );
}

#[track_caller]
fn assert_told_expired(server: &Server, handshake: &Handshake) {
    let mut connection = Connection::open(server.address());
    assert_eq!(connection.handshake(handshake), Some(Session::expired()));
    connection.expect_closed();
}
