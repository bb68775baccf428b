//! Sessions that move, expire and outlive a leader.

use std::collections::BTreeSet;
use std::thread;

use super::{Mix, in_mixes};
use crate::support::{
    Client, Cluster, Connection, Handshake, Member, Program, Request, Seat, Session, Setup, err,
    flag, op, wait_until,
};

const TIMEOUT_MS: i32 = 4000;

in_mixes!(a_session_moves_with_its_ephemeral);
in_mixes!(the_leader_expires_only_silent_sessions);
in_mixes!(a_second_close_holds_up_no_other_session: ours_leading_java);
in_mixes!(megabytes_of_ephemeral_paths_go_with_their_session: ours_only, ours_leading_java);

fn a_session_moves_with_its_ephemeral(mix: Mix) {
    let seats = [&mix.learner, &mix.leader, &mix.leader].map(Seat::voter);
    let mut cluster = Cluster::new(seats, |setup| setup).formed();
    let mut client = cluster[1].synced_client();
    client.ok(Request::create("/mine", "", flag::EPHEMERAL));
    let session = client.session.clone();

    for id in [2, 1, 3, 1] {
        let mut old = client;
        client = cluster[id].session(&Handshake {
            last_zxid_seen: old.zxid_seen,
            ..Handshake::resume(&session)
        });
        assert_eq!(client.session, session);
        let reply = old.try_call(Request::create("/stale", "", flag::PERSISTENT));
        assert!(
            reply
                .as_ref()
                .is_none_or(|reply| reply.err == err::SESSION_MOVED),
            "after a move to {id}, the old connection got {reply:?}"
        );
        client.ok(Request::set_data("/mine", id.to_string()));
        assert_eq!(client.stat("/mine").unwrap().ephemeral_owner, session.id);
    }
    client.close();
    let tree = cluster.agreed_tree();
    assert!(!tree.has("/mine") && !tree.has("/stale"));
}

fn the_leader_expires_only_silent_sessions(mix: Mix) {
    let seats = mix.two_voters_and_an_observer();
    let mut cluster = Cluster::new(seats, |setup| setup).formed();
    // These come first, so they would expire first if the leader did not hear of their pings.
    let mut lively = [1, 3].map(|id| owner(&cluster[id], &format!("/lively-{id}"), TIMEOUT_MS));
    let silent = [1, 3].map(|id| owner(&cluster[id], &format!("/silent-{id}"), TIMEOUT_MS + 1000));
    let mut witness = cluster[2].synced_client();
    wait_until("the silent sessions expire", || {
        for client in &mut lively {
            client.ok(Request::Bare(op::PING));
        }
        !witness
            .children("/")
            .iter()
            .any(|name| name.starts_with("silent"))
    });
    assert_eq!(witness.children("/"), ["lively-1", "lively-3", "zookeeper"]);
    for mut client in silent {
        client.connection.expect_closed();
        assert_expired(&cluster[1], &client.session);
    }
    lively.into_iter().for_each(Client::close);
    cluster.agreed_tree();
}

/// A ZooKeeper leader makes this close one txn, which no member can read.
fn megabytes_of_ephemeral_paths_go_with_their_session(mix: Mix) {
    let seats = [&mix.learner, &mix.leader].map(Seat::voter);
    let mut cluster = Cluster::new(seats, |setup| setup).formed();
    let mut client = cluster[1].synced_client();
    let prefix = format!("/{}", "e".repeat(10_000));
    let create = Request::create(&prefix, "", flag::EPHEMERAL_SEQUENTIAL);
    let replies = client.pipeline(&vec![create; 300]);
    assert!(replies.iter().all(|reply| reply.err == err::OK));
    // Other writes through the same follower must not overtake the close.
    let mut other = cluster[1].synced_client();
    let writes = vec![Request::set_data("/", ""); 200];
    other.send(&writes[..10]);
    thread::scope(|scope| {
        scope.spawn(|| client.close());
        writes[10..].iter().for_each(|write| {
            assert_eq!(other.try_call(write.clone()).unwrap().err, err::OK);
        });
    });
    assert_eq!(cluster[1].synced_client().children("/"), ["zookeeper"]);
    let before = cluster.agreed_tree();
    cluster.restart(&[1, 2]);
    assert_eq!(before.difference(&cluster.agreed_tree()), None);
}

/// A ZooKeeper follower answers no write again once one that it forwarded has gone without a txn.
fn a_second_close_holds_up_no_other_session(mix: Mix) {
    let seats = [&mix.learner, &mix.leader].map(Seat::voter);
    let mut cluster = Cluster::new(seats, |setup| setup).formed();
    let mut other = cluster[1].synced_client();
    for n in 0..5 {
        let mut client = cluster[1].synced_client();
        client.send(&vec![Request::Bare(op::CLOSE_SESSION); 2]);
        while client.next_reply().is_some() {}
        other.create(&format!("/{n}"));
    }
    cluster.agreed_tree();
}

#[test]
fn a_session_resumes_on_an_observer_only_after_its_writes_in_flight() {
    let seats = Mix::ringkeeper_only().two_voters_and_an_observer();
    let cluster = Cluster::new(seats, |setup| setup).formed();
    let mut old = cluster[2].synced_client();
    cluster[1].freeze();
    old.send(&[Request::create("/in-flight", "", flag::PERSISTENT)]);
    wait_until("the leader logs the write", || {
        cluster[2].has_on_disk("/in-flight")
    });

    let observer = &cluster[3];
    let mut new = Connection::open(observer.address());
    let resume = Handshake::resume(&old.session);
    new.write(&resume.encode());
    let before = observer.zxid();
    // The follower answers the leader's ping at once, and acknowledges the write only once it is durable.
    cluster[1].thaw();
    let session = Session::decode(&new.read_frame().unwrap());
    assert_eq!(session.id, resume.session_id);
    assert!(observer.zxid() > before);
    // Its reply goes out if the commit comes before the leader hears of the move.
    old.connection.read_frame();
    old.connection.expect_closed();
}

/// A client that is told of an expiry gives up for good.
#[test]
fn a_new_client_is_not_told_of_a_session_that_expired_before_it_was_handed_out() {
    let seats = Mix::ringkeeper_only().two_voters_and_an_observer();
    let cluster = Cluster::new(seats, |setup| setup).formed();
    let (leader, observer) = (&cluster[2], &cluster[3]);
    let proposals = || leader.metric("zk_proposal_count");
    let before = proposals();
    cluster[1].freeze();
    let mut new = Connection::open(observer.address());
    new.write(&Handshake::with_timeout(1).encode());
    wait_until("the session is proposed", || proposals() > before);
    observer.freeze();
    cluster[1].thaw();
    wait_until("the session has come and gone", || {
        leader.zxid().is_some_and(|zxid| zxid as u32 >= 2)
    });

    observer.thaw();
    let answer = new.read_frame().map(|frame| Session::decode(&frame));
    assert_ne!(answer, Some(Session::expired()));
}

#[test]
fn a_new_leader_adopts_sessions_and_expires_the_abandoned() {
    let mut cluster = Cluster::of_subjects(3, |setup| setup).formed();
    let kept = owner(&cluster[3], "/kept", TIMEOUT_MS).session;
    let abandoned = owner(&cluster[3], "/abandoned", TIMEOUT_MS + 1000).session;
    cluster.kill(&[3]);

    let mut client = cluster[1].session(&Handshake::resume(&kept));
    assert!(client.stat("/abandoned").is_some());
    wait_until("the abandoned session expires", || {
        client.stat("/abandoned").is_none()
    });
    assert_eq!(client.stat("/kept").unwrap().ephemeral_owner, kept.id);
    assert_expired(&cluster[2], &abandoned);
}

#[test]
fn members_whose_ids_share_a_byte_never_give_the_same_session_id() {
    let seats = [10, 266, 522].map(|id| (id, Seat::voter(&Program::Ringkeeper)));
    let mut cluster = Cluster::with_ids(seats, |setup| setup).formed();
    let mut given = BTreeSet::new();
    for _ in 0..3 {
        for id in cluster.ids() {
            let session = cluster[id].session(&Handshake::default()).session;
            assert!(given.insert(session.id) && session.id >> 56 == 10);
        }
        let leader = cluster.leader();
        cluster.restart(&[leader]);
    }
}

#[test]
fn a_leader_that_stood_still_expires_no_session_whose_pings_were_answered() {
    let seats = vec![Seat::voter(&Program::Ringkeeper); 3];
    let cluster = Cluster::new(seats, |setup| setup.key("syncLimit", 150)).formed();
    let mut client = owner(&cluster[1], "/lock", TIMEOUT_MS);
    // Its expiry on a lone server measures out a longer time than the other's timeout.
    let clock = Setup::new(Program::Ringkeeper).key("tickTime", 500).start();
    clock.connect(&Handshake::with_timeout(TIMEOUT_MS + 1500));
    cluster[3].freeze();
    wait_until("the timeout has passed", || {
        client.ok(Request::Bare(op::PING));
        clock.mntr("global_sessions") == 0
    });
    cluster[3].thaw();
    client.ok(Request::set_data("/lock", "still mine"));
}

fn owner(member: &Member, path: &str, timeout_ms: i32) -> Client {
    let mut client = member.session(&Handshake::with_timeout(timeout_ms));
    client.ok(Request::create(path, "", flag::EPHEMERAL));
    client
}

#[track_caller]
pub fn assert_expired(member: &Member, session: &Session) {
    let answer = Connection::open(member.address()).handshake(&Handshake::resume(session));
    assert_eq!(answer, Some(Session::expired()));
}
