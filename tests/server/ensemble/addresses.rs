//! The forms that server lines take in real deployments.

use std::fs;
use std::net::{Ipv6Addr, TcpStream};

use super::load::Load;
use super::writes::fill;
use super::{Mix, in_mixes};
use crate::support::{Cluster, Hosts, Network, Program, Request, Seat, flag, in_namespaces};

#[test]
fn members_that_list_themselves_as_the_wildcard_address_rejoin() {
    // On one host, a peer that dialled the wildcard address would get through by luck.
    in_namespaces(|inside| {
        let cluster = Network::new(inside, 3).cluster(|setup| setup);
        for id in cluster.ids() {
            let mut lines = cluster.lines(&cluster.ids());
            lines[id - 1] = cluster[id].line_with_host("0.0.0.0");
            cluster[id].configure(&lines);
        }
        let mut cluster = cluster.formed();
        let epoch = cluster[3].epoch();
        cluster.restart(&[1]);
        fill(&cluster[1], "/rejoined", 1);
        cluster.agreed_tree();
        assert_eq!(cluster[3].epoch(), epoch, "there was an election");
    });
}

#[test]
fn names_are_resolved_until_they_exist_and_again_when_they_change() {
    in_namespaces(|inside| {
        let hosts = Hosts::new(inside);
        let mut cluster = Cluster::of_subjects(3, |setup| setup);
        let lines = [(1, "one"), (2, "two"), (3, "three")]
            .map(|(id, name)| cluster[id].line_with_host(name));
        for id in cluster.ids() {
            cluster[id].configure(&lines);
            // A JVM caches names, and ZooKeeper gives up on its own after three tries.
            if !cluster[id].is_ringkeeper() {
                cluster.tune(id, |setup| {
                    setup
                        .property("sun.net.inetaddr.ttl", 0)
                        .property("sun.net.inetaddr.negative.ttl", 0)
                        .property("zookeeper.electionPortBindRetry", 0)
                });
            }
        }
        let two = ("two", "127.0.0.2");
        hosts.set(&[two, ("three", "127.0.0.3")]);
        cluster.start(&[1]);
        cluster[1].wait_until_not_serving();
        cluster.start(&[2, 3]);
        cluster.leader_among(&[2, 3]);
        fill(&cluster[3], "/early", 10);

        let one = ("one", "127.0.0.11");
        hosts.set(&[one, two, ("three", "127.0.0.3")]);
        cluster.agreed_tree();

        // The others must dial the lowest id's election port, and a leader's quorum port.
        cluster.kill(&[1]);
        let one = ("one", "127.0.0.21");
        hosts.set(&[one, two, ("three", "127.0.0.3")]);
        cluster.start(&[1]);
        cluster.agreed_tree();
        cluster.kill(&[3]);
        hosts.set(&[one, two, ("three", "127.0.0.23")]);
        cluster[2].wait_for_mode("leader");
        cluster.start(&[3]);
        cluster.agreed_tree();
        cluster.kill(&[2]);
        cluster[3].wait_for_mode("leader");
        assert!(cluster.agreed_tree().has("/early/9"));
    });
}

#[test]
fn ipv6_members_replicate_up_to_a_hexadecimal_jute_maxbuffer() {
    // The machine's own loopback may have no IPv6 address.
    in_namespaces(|_| {
        let seat = Seat {
            host: Ipv6Addr::LOCALHOST.into(),
            ..Seat::voter(&Program::subject())
        };
        let mut cluster = Cluster::new(vec![seat; 3], |setup| {
            setup.property("jute.maxbuffer", "0x400000")
        })
        .formed();
        let data = vec![7; 0x3f_0000];
        cluster[1]
            .synced_client()
            .ok(Request::create("/large", &data, flag::PERSISTENT));
        cluster.restart(&[2]);
        assert!(cluster.agreed_tree().0["/large"].data.bytes() == data);
    });
}

#[test]
fn a_member_with_no_client_port_warns_and_votes() {
    let mut cluster = Cluster::of_subjects(2, |setup| setup);
    let mut lines = cluster.lines(&[1, 2]);
    lines[0] = lines[0].split(';').next().unwrap().into();
    cluster[1].configure(&lines);
    cluster[2].configure(&lines);
    let file = cluster[1].directory().join("zoo.cfg");
    let text = fs::read_to_string(&file).unwrap();
    let kept = text
        .split_inclusive('\n')
        .filter(|line| !line.starts_with("clientPort"));
    fs::write(&file, kept.collect::<String>()).unwrap();

    cluster.start(&[1, 2]);
    cluster.leader_among(&[2]);
    fill(&cluster[2], "/needs-both-votes", 1);
    assert!(TcpStream::connect(cluster[1].address()).is_err());
    if cluster[1].is_ringkeeper() {
        assert!(cluster[1].log().contains("no client port is set"));
    }
}

in_mixes!(members_with_two_addresses_outlive_either_network: ringkeeper_only, ours_leading_java);

fn members_with_two_addresses_outlive_either_network(mix: Mix) {
    in_namespaces(|inside| {
        let seats = [&mix.learner, &mix.leader].map(Seat::voter);
        let mut cluster = Cluster::new(seats, |setup| {
            (setup.property("zookeeper.multiAddress.enabled", true)).key("syncLimit", 5)
        });
        let lines = [1, 2].map(|id| {
            let (quorum, election) = (cluster[id].quorum_address(), cluster[id].election_address());
            let (quorum, election) = (quorum.port(), election.port());
            cluster[id].line_with_host(&format!("127.0.2.{id}:{quorum}:{election}|127.0.1.{id}"))
        });
        (1..=2).for_each(|id| cluster[id].configure(&lines));
        cluster.form(&[1, 2]);
        let configs = [1, 2].map(|id| cluster[id].synced_client().data("/zookeeper/config"));
        assert_eq!(configs[0], configs[1]);
        let load = Load::start(&cluster, &[1, 2]);
        for network in ["127.0.1.0/24", "127.0.2.0/24"] {
            inside.without_network(network, || load.progress(&[1, 2]));
        }
        load.verify(&mut cluster);
    });
}
