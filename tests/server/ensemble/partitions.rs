//! Packets dropped between members, each in a network namespace of its own.

use super::load::Load;
use super::sessions::assert_expired;
use crate::support::{Handshake, Network, Request, flag, in_namespaces, op, wait_until};

#[test]
fn partitions_under_load_lose_nothing() {
    in_namespaces(|inside| {
        let mut network = Network::new(inside, 3);
        let mut cluster = network.cluster(|setup| setup).formed();
        let all = cluster.ids();
        let load = Load::start(&cluster, &all);

        let mut client = cluster[3].synced_client();
        network.isolate(3);
        let write = Request::create("/minority", "", flag::PERSISTENT);
        assert_eq!(client.try_call(write), None);
        cluster[3].wait_until_not_serving();
        cluster.leader_among(&[1, 2]);
        load.progress(&[1, 2]);
        network.heal();
        let leader = cluster.leader();
        load.progress(&all);

        // One way only: the leader's proposals arrive, and no acknowledgement returns.
        let others: Vec<_> = all.iter().copied().filter(|&id| id != leader).collect();
        others.iter().for_each(|&id| network.cut(id, leader));
        cluster[leader].wait_until_not_serving();
        cluster.leader_among(&others);
        load.progress(&others);
        network.heal();
        load.progress(&all);

        assert!(!load.verify(&mut cluster).has("/minority"));
    });
}

#[test]
fn a_client_of_an_isolated_member_learns_that_its_session_expired() {
    in_namespaces(|inside| {
        let mut network = Network::new(inside, 3);
        let mut cluster = network.cluster(|setup| setup).formed();
        let mut witness = cluster[3].synced_client();
        let mut client = cluster[1].session(&Handshake::with_timeout(3000));
        client.ok(Request::create("/mine", "", flag::EPHEMERAL));
        witness.ok(Request::sync());
        assert!(witness.stat("/mine").is_some());

        network.isolate(1);
        // The client does its part for as long as its member lets it.
        wait_until("the member drops its client", || {
            client.try_call(Request::Bare(op::PING)).is_none()
        });
        wait_until("the session expires", || witness.stat("/mine").is_none());
        network.heal();
        cluster.leader();

        assert_expired(&cluster[1], &client.session);
        cluster[1].synced_client().create("/mine");
        cluster.agreed_tree();
    });
}

#[test]
fn dials_that_hang_delay_no_election() {
    in_namespaces(|inside| {
        let mut network = Network::new(inside, 3);
        // Far longer than this test waits for a leader.
        let mut cluster = network.cluster(|setup| setup.key("cnxTimeout", 600_000));
        network.isolate(1);
        cluster.start(&[1, 2, 3]);
        assert_eq!(cluster.leader_among(&[2, 3]), 3);
        cluster[2].synced_client().create("/without-one");
        network.heal();
        assert!(cluster.agreed_tree().has("/without-one"));
    });
}
