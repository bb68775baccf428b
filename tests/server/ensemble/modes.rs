//! Settings that change what a member does for its clients.

use super::sessions::assert_expired;
use super::{Mix, in_mixes};
use crate::support::{Client, Cluster, Handshake, Request, Seat, err, flag, op, wait_until};

in_mixes!(an_ephemeral_upgrades_a_local_session);

#[test]
fn a_local_session_makes_no_txn_and_owns_no_ephemeral() {
    let mut cluster =
        Cluster::of_subjects(3, |setup| setup.key("localSessionsEnabled", true)).formed();
    for id in [1, 3] {
        let zxid = cluster[3].zxid();
        let mut client = cluster[id].synced_client();
        assert_eq!(cluster[3].zxid(), zxid);
        client.create(&format!("/via-{id}"));
        let reply = client.call(Request::create("/ephemeral", "", flag::EPHEMERAL));
        assert_eq!(reply.err, err::EPHEMERAL_ON_LOCAL_SESSION);
        assert_expired(&cluster[2], &client.session);
        client.ok(Request::set_data(&format!("/via-{id}"), "still here"));
    }
    assert!(cluster.agreed_tree().has("/via-1"));
}

fn an_ephemeral_upgrades_a_local_session(mix: Mix) {
    let seats = [&mix.learner, &mix.leader, &mix.leader].map(Seat::voter);
    let mut cluster = Cluster::new(seats, |setup| {
        setup
            .key("localSessionsEnabled", true)
            .key("localSessionsUpgradingEnabled", true)
    })
    .formed();
    let create = Request::create("/mine", "", flag::EPHEMERAL);
    let multi = Request::Multi {
        op: op::MULTI,
        requests: vec![create.clone()],
    };
    for (id, request) in [(1, &create), (1, &multi), (3, &create), (3, &multi)] {
        let mut client = cluster[id].synced_client();
        client.ok(request.clone());
        let session = client.session.id;
        let mut client = cluster[2].session(&client.disconnect());
        assert_eq!(client.stat("/mine").unwrap().ephemeral_owner, session);
        client.close();
    }
    assert!(!cluster.agreed_tree().has("/mine"));
}

#[test]
fn a_member_without_a_quorum_serves_reads_to_clients_that_allow_it() {
    let mut cluster = Cluster::of_subjects(2, |setup| {
        setup
            .property("readonlymode.enabled", true)
            .key("localSessionsEnabled", true)
    })
    .formed();
    cluster[1].synced_client().create("/known");
    assert_eq!(cluster[1].word("isro"), "rw");
    cluster.kill(&[2]);
    cluster[1].wait_for_mode("read-only");
    assert_eq!(cluster[1].word("isro"), "ro");

    assert!(Client::try_connect(cluster[1].address(), &Handshake::default()).is_none());
    let mut client = cluster[1].session(&Handshake {
        read_only: Some(true),
        ..Handshake::default()
    });
    assert_eq!(client.session.read_only, Some(true));
    assert!(client.stat("/known").is_some());
    let multi = Request::Multi {
        op: op::MULTI,
        requests: vec![Request::delete("/known")],
    };
    for request in [Request::delete("/known"), multi, Request::sync()] {
        assert_eq!(client.call(request).err, err::NOT_READ_ONLY);
    }

    cluster.start(&[2]);
    cluster.leader();
    client.connection.expect_closed();
    cluster[1].synced_client().create("/writable");
    assert!(cluster.agreed_tree().has("/known"));
}

#[test]
fn a_leader_that_does_not_serve_still_commits() {
    let mut cluster = Cluster::of_subjects(2, |setup| setup.key("leaderServes", "no"));
    cluster.start(&[1, 2]);
    cluster[1].wait_for_mode("follower");
    cluster[1].synced_client().create("/through-the-follower");
    assert!(Client::try_connect(cluster[2].address(), &Handshake::default()).is_none());
}

#[test]
fn an_observer_told_not_to_log_warns_and_serves() {
    let seats = Mix::ringkeeper_only().two_voters_and_an_observer();
    let cluster = Cluster::new(seats, |setup| setup.key("syncEnabled", false)).formed();
    assert!(cluster[3].log().contains("observer always logs"));
    cluster[3].synced_client().create("/logged");
    wait_until("the observer logs it", || cluster[3].has_on_disk("/logged"));
}
