//! The sessions of member 255, whose ids have the bits that mark a TTL node.

use std::fs;

use rustix::time::{ClockId, clock_gettime};

use super::{assert_has, steady};
use crate::support::{Cluster, Handshake, Program, Request, Seat, SyncKind, flag};

#[test]
fn an_ephemeral_made_through_member_255_ends_with_its_session() {
    let (ours, java) = (Program::Ringkeeper, Program::zookeeper());
    let seats = [&ours, &ours, &java].map(Seat::voter);
    let tune = |setup| {
        steady(setup)
            .key("extendedTypesEnabled", false)
            .key("snapCount", 10)
    };
    let mut cluster = Cluster::new(seats, tune);
    let lines = cluster.lines(&cluster.ids()).join("\n");
    for id in cluster.ids() {
        cluster[id].configure(&[lines.replace("server.3=", "server.255=")]);
    }
    fs::write(cluster[3].data_dir().join("myid"), "255").unwrap();
    // ZooKeeper's ids have those bits only in the first hours after a boot.
    let uptime = clock_gettime(ClockId::Monotonic).tv_sec;
    let booted = format!("unshare -r --time --monotonic=-{uptime} --fork --kill-child");
    cluster.tune(3, |setup| {
        let setup = setup.launcher(&Vec::from_iter(booted.split(' ')));
        setup.property("zookeeper.forceSnapshotSync", true)
    });
    cluster.start(&[2, 3]);
    assert_eq!(cluster.leader(), 3);

    let mut client = cluster[3].session(&Handshake::default());
    let session = client.session.id;
    assert_eq!(session as u64 >> 40, 0xff_0000);
    let assert_owned = |cluster: &mut Cluster| {
        let tree = cluster.agreed_tree();
        assert_eq!(tree.0["/lock"].stat.ephemeral_owner, session);
    };
    client.ok(Request::create("/lock", "", flag::EPHEMERAL));
    client.pipeline(&vec![Request::set_data("/", ""); 30]);
    let resume = client.disconnect();
    assert_owned(&mut cluster);

    cluster.start(&[1]);
    assert_owned(&mut cluster);
    assert_eq!(cluster[1].first_sync(), SyncKind::Snap);

    // Every member now reads it from a snapshot: its own, or ZooKeeper's.
    cluster.kill(&[1, 2, 3]);
    cluster.tune(3, |setup| setup.program(&ours).launcher(&[]));
    cluster.start(&[1, 2, 3]);
    assert_owned(&mut cluster);
    assert_has(&cluster[3].log(), "imported through txn");

    cluster[1].session(&resume).close();
    assert!(!cluster.agreed_tree().has("/lock"));
}
