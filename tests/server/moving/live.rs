//! A Java ensemble becomes ringkeeper one member at a time, under load, and members go back.

use std::fs;

use super::load::Load;
use super::{assert_has, run, steady};
use crate::support::{Cluster, Handshake, Id, Program, Request, Seat, SyncKind, flag, wait_until};

#[test]
fn an_ensemble_migrates_under_load_and_members_roll_back() {
    let java = Program::zookeeper();
    let tune = |setup| steady(setup).key("snapCount", 1000);
    let mut cluster = Cluster::new(vec![Seat::voter(&java); 3], tune).formed();
    let all = cluster.ids();
    let load = Load::start(
        "load",
        &all.iter()
            .map(|&id| cluster[id].address())
            .collect::<Vec<_>>(),
    );
    load.progress(30);

    // Followers first, and the leader last.
    for id in all {
        assert_has(
            &run(&cluster[id], "check zoo.cfg", 0),
            "a start would import",
        );
        cluster.kill(&[id]);
        load.progress(5);
        start_as(&mut cluster, id, &Program::Ringkeeper);
        assert_has(&cluster[id].log(), "imported through txn");
        load.progress(20);
    }

    let leader = cluster.leader();
    cluster.kill(&[leader]);
    load.progress(5);
    roll_back(&mut cluster, leader);
    load.progress(20);

    // A member that has lost its store repairs itself, and goes back with no data.
    let other = cluster.ids().into_iter().find(|&id| id != leader).unwrap();
    let data = cluster[other].data_dir();
    cluster.kill(&[other]);
    fs::remove_dir_all(data.join("ringkeeper")).unwrap();
    assert_has(
        &run(&cluster[other], "check zoo.cfg", 3),
        "`ringkeeper repair`",
    );
    run(&cluster[other], "repair zoo.cfg", 0);
    start_as(&mut cluster, other, &Program::Ringkeeper);
    load.progress(5);
    cluster.kill(&[other]);
    for dir in ["version-2", "ringkeeper"] {
        fs::remove_dir_all(data.join(dir)).unwrap();
    }
    start_as(&mut cluster, other, &java);
    load.progress(5);

    let written = load.stop();
    let tree = cluster.agreed_tree();
    for written in written {
        written.check(&tree);
        assert_eq!(
            cluster[leader].session(&written.session).session.id,
            written.session.session_id
        );
    }
}

#[test]
fn a_txn_that_never_committed_is_cut_off_after_an_export() {
    let mut cluster = Cluster::new(vec![Seat::voter(&Program::Ringkeeper); 3], steady).formed();
    let mut client = cluster[3].session(&Handshake::default());
    client.create("/committed");
    cluster.agreed_tree();
    [1, 2].iter().for_each(|&id| cluster[id].freeze());
    client.send(&[Request::create("/orphan", "", flag::PERSISTENT)]);
    wait_until("the leader has logged it", || {
        cluster[3].has_on_disk("/orphan")
    });
    cluster.kill(&[1, 2, 3]);
    cluster.start(&[1, 2]);
    cluster.leader();

    roll_back(&mut cluster, 3);
    assert_eq!(cluster[3].first_sync(), SyncKind::Trunc);
    let tree = cluster.agreed_tree();
    assert!(tree.has("/committed") && !tree.has("/orphan"));
}

#[test]
fn a_snapshot_that_no_txn_confirms_is_exported_only_after_a_write() {
    let mut cluster = Cluster::new(vec![Seat::voter(&Program::Ringkeeper); 3], steady).formed();
    cluster[3].session(&Handshake::default()).create("/a");
    cluster.agreed_tree();
    cluster.kill(&[1, 2, 3]);
    run(&cluster[1], "repair zoo.cfg", 0);
    cluster.start(&[1, 2, 3]);
    cluster.leader();
    cluster.kill(&[1]);
    let export = "export zoo.cfg --to data";
    assert_has(&run(&cluster[1], export, 3), "txns that never committed");

    cluster.start(&[1]);
    cluster.leader();
    cluster[1].synced_client().close();
    cluster[1].server.stop();
    run(&cluster[1], export, 0);
}

fn roll_back(cluster: &mut Cluster, id: Id) {
    let stale = cluster[id].data_dir().join("version-2");
    if stale.exists() {
        fs::rename(&stale, stale.with_extension("old")).unwrap();
    }
    run(&cluster[id], "export zoo.cfg --to data", 0);
    cluster.tune(id, |setup| {
        setup.property(
            "org.slf4j.simpleLogger.log.org.apache.zookeeper.server.quorum.Learner",
            "info",
        )
    });
    start_as(cluster, id, &Program::zookeeper());
}

fn start_as(cluster: &mut Cluster, id: Id, program: &Program) {
    let program = match program {
        // A release may come with no logging back end.
        Program::ZooKeeper { classpath } => Program::ZooKeeper {
            classpath: format!(
                "/usr/share/java/slf4j-api.jar:/usr/share/java/slf4j-simple.jar:{classpath}"
            ),
        },
        Program::Ringkeeper => Program::Ringkeeper,
    };
    cluster.tune(id, |setup| setup.program(&program));
    cluster.start(&[id]);
    cluster.leader();
}
