//! A session moves while its old socket stays open.

use super::{Mix, in_mixes};
use crate::support::{Client, Cluster, Handshake, Id, Program, Request, Seat, err, flag};

in_mixes!(nothing_from_the_old_connection_applies_after_an_election);

fn move_to(cluster: &Cluster, id: Id, old: &Client) -> Client {
    cluster[id].session(&Handshake {
        last_zxid_seen: old.zxid_seen,
        ..Handshake::resume(&old.session)
    })
}

/// The old socket is on ringkeeper, which holds it through the election. The new one is on the
/// program that learns, or else on the one that leads.
fn nothing_from_the_old_connection_applies_after_an_election(mix: Mix) {
    let ours = Mix::ringkeeper_only().leader;
    for other in [&mix.learner, &mix.leader] {
        let seats = [&ours, other, &mix.leader].map(Seat::voter);
        let mut cluster = Cluster::new(seats, |setup| setup).formed();
        let mut old = cluster[1].synced_client();
        let mut new = move_to(&cluster, 2, &old);
        new.ok(Request::sync());
        assert_eq!(new.stat("/lock"), None);

        cluster.kill(&[3]);
        cluster.leader();
        assert_eq!(
            old.try_call(Request::create("/lock", "", flag::EPHEMERAL)),
            None
        );
        assert!(!cluster.agreed_tree().has("/lock"));
        if mix.learner == mix.leader {
            break;
        }
    }
}

/// Each of these writes has a result that needs no look at its session.
#[test]
fn an_old_connections_write_in_flight_answers_nothing_and_closes_nothing() {
    let seats = Mix::ringkeeper_only().two_voters_and_an_observer();
    let cluster = Cluster::new(seats, |setup| setup).formed();
    let close = Request::Bare(crate::support::op::CLOSE_SESSION);
    for (round, stale) in [Request::create("/x", "", 99), close]
        .into_iter()
        .enumerate()
    {
        let mut old = cluster[3].session(&Handshake::default());
        cluster[3].freeze();
        old.send(&[stale]);
        let mut new = move_to(&cluster, 1, &old);
        // With the same xid as the stale write, which the leader then takes first or second.
        cluster[2].freeze();
        cluster[3].thaw();
        cluster[3].mode();
        new.send(&[Request::create(&format!("/{round}"), "", flag::EPHEMERAL)]);
        cluster[2].thaw();
        assert!(new.next_reply().is_none_or(|reply| reply.err == err::OK));
        assert_eq!(old.next_reply(), None);
        move_to(&cluster, 2, &new).close();
    }
}

/// The Java member must still know the session afterwards, since it may lead one day.
#[test]
fn a_close_from_an_old_connection_on_a_java_member_closes_nothing() {
    let (ours, java) = (Mix::ringkeeper_only().leader, Program::zookeeper());
    let seats = [&ours, &java, &ours].map(Seat::voter);
    let mut cluster = Cluster::new(seats, |setup| setup).formed();
    let mut old = cluster[2].session(&Handshake::default());
    old.ok(Request::create("/lock", "", flag::EPHEMERAL));
    let mut new = move_to(&cluster, 1, &old);
    let answer = old.try_call(Request::Bare(crate::support::op::CLOSE_SESSION));
    assert!(answer.is_none_or(|reply| reply.err != err::OK));
    new.ok(Request::create("/after", "", flag::EPHEMERAL));
    assert!(cluster.agreed_tree().has("/lock"));

    cluster.kill(&[3]);
    assert_eq!(cluster.leader(), 2);
    let mut last = move_to(&cluster, 2, &new);
    assert!(last.stat("/lock").is_some());
    last.close();
    assert!(!cluster.agreed_tree().has("/lock"));
}
