//! Observers that a follower serves, through `observerMasterPort`.

use std::net::Ipv4Addr;

use super::load::Load;
use super::writes::fill;
use super::{Mix, in_mixes};
use crate::support::{
    Cluster, Handshake, Id, Port, Program, Request, Role, Seat, Setup, flag, op, wait_until,
};

const LEADER: Id = 3;

/// Members 1 and 2 follow, and the rest after the leader observe. Each has a host of its own, since
/// all use one port.
fn cluster(leader: &Program, masters: [&Program; 2], observers: &[&Program]) -> (Cluster, Port) {
    let voters = masters
        .into_iter()
        .chain([leader])
        .map(|it| (it, Role::Voter));
    let all = voters.chain(observers.iter().map(|&it| (it, Role::Observer)));
    let seats = (1..).zip(all).map(|(id, (program, role))| Seat {
        host: Ipv4Addr::new(127, 0, 0, id).into(),
        ..Seat::new(program, role)
    });
    let port = Port::reserve(Ipv4Addr::UNSPECIFIED.into());
    let tune = |setup: Setup| setup.key("observerMasterPort", port.address.port());
    (Cluster::new(seats, tune), port)
}

fn wait_for_observers(cluster: &Cluster, masters: &[Id], count: u64) {
    wait_until("followers serve the observers", || {
        masters
            .iter()
            .map(|&id| cluster[id].metric("zk_synced_observers"))
            .sum::<u64>()
            == count
    });
    assert_eq!(cluster[LEADER].metric("zk_synced_observers"), 0);
}

in_mixes!(observers_of_both_kinds_follow_our_followers: ringkeeper_only, ours_leading_java, java_leading_ours);

fn observers_of_both_kinds_follow_our_followers(mix: Mix) {
    let ours = &Program::Ringkeeper;
    let other = if mix.leader == *ours {
        &mix.learner
    } else {
        &mix.leader
    };
    let (mut cluster, _port) = cluster(&mix.leader, [ours, ours], &[ours, other]);
    cluster.form(&[1, 2, 3]);
    fill(&cluster[LEADER], "/before", 20);
    cluster.start(&[4, 5]);
    cluster.leader();
    wait_for_observers(&cluster, &[1, 2], 2);
    let load = Load::start(&cluster, &[4, 5]);
    load.progress(&[4, 5]);
    // ZooKeeper cannot tell one follower's observers apart, and our observers could share one.
    check_sessions(&cluster, [4, if mix.leader == *ours { 5 } else { LEADER }]);

    let master = cluster[4].metric("zk_observer_master_id") as Id;
    if mix.leader == *ours {
        check_sessions(&cluster, [4, master]);
    }
    cluster.kill(&[master]);
    let left = cluster.running()[0];
    wait_for_observers(&cluster, &[left], 2);
    load.progress(&[4, 5]);
    assert!(load.verify(&mut cluster).has("/before/19"));
}

mod our_observer_follows_a_java_follower {
    use super::*;

    #[test]
    fn ours_leading_java() {
        let (ours, java) = (&Program::Ringkeeper, &Program::zookeeper());
        let (mut cluster, _port) = cluster(ours, [ours, java], &[ours]);
        cluster.form(&[2, 3]);
        cluster.start(&[4]);
        cluster.leader();
        wait_for_observers(&cluster, &[2], 1);
        let load = Load::start(&cluster, &[4]);
        load.progress(&[4]);
        check_sessions(&cluster, [4, LEADER]);
        load.verify(&mut cluster);
    }
}

/// A session lives by its pings, moves with its ephemeral, and expires once it is silent.
fn check_sessions(cluster: &Cluster, [from, to]: [Id; 2]) {
    let open = |path: &str| {
        let mut client = cluster[from].session(&Handshake::with_timeout(2000));
        client.ok(Request::create(path, "", flag::EPHEMERAL));
        client
    };
    let (mut lively, _silent) = (open("/lively"), open("/silent"));
    wait_until("the silent session expires", || {
        lively.stat("/silent").is_none()
    });
    let mut moved = cluster[to].session(&Handshake::resume(&lively.session));
    moved.ok(Request::set_data("/lively", "moved"));
    wait_until("the old connection closes", || {
        lively
            .try_call(Request::set_data("/lively", "stale"))
            .is_none_or(|reply| reply.err != 0)
    });
    assert_eq!(moved.data("/lively"), b"moved");
    moved.close();
}

#[test]
fn an_observer_keeps_its_clients_when_its_follower_goes_and_takes_the_leader_if_none_is_left() {
    let ours = &Program::Ringkeeper;
    let (mut cluster, _port) = cluster(ours, [ours, ours], &[ours]);
    cluster.form(&[1, 2, 3, 4]);
    let mut client = cluster[4].synced_client();
    let master = cluster[4].metric("zk_observer_master_id") as Id;
    cluster.kill(&[master]);
    wait_for_observers(&cluster, &[3 - master], 1);
    client.ok(Request::Bare(op::PING));
    client.create("/on-the-same-connection");

    cluster.kill(&[4]);
    cluster.tune(4, |setup| setup.key("observerMasterPort", 1));
    cluster[4].configure(&cluster.lines(&cluster.ids()));
    cluster.start(&[4]);
    cluster.agreed_tree();
    assert_eq!(cluster[4].metric("zk_observer_master_id"), LEADER as u64);
}

#[test]
fn forty_observers_join() {
    let ours = &Program::Ringkeeper;
    let seats = [vec![Seat::voter(ours)], vec![Seat::observer(ours); 40]].concat();
    let mut cluster = Cluster::new(seats, |setup| {
        (setup
            .key("standaloneEnabled", false)
            .key("ringkeeper.io", "epoll"))
        .key("preAllocSize", 64)
        .property("jute.maxbuffer", 16384)
    });
    cluster.start(&cluster.ids());
    cluster.leader();
    assert_eq!(cluster[1].metric("zk_synced_observers"), 40);
    assert!(!cluster[1].log().contains("too many links"));
}
