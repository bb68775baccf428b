//! A Java ensemble becomes ringkeeper one member at a time, under load, and members go back.

use std::fs;

use super::load::Load;
use super::{assert_has, run, steady};
use crate::support::{Cluster, Handshake, Id, Program, Request, Seat, SyncKind, flag, wait_until};

#[test]
fn an_ensemble_migrates_under_load_and_a_member_rolls_back() {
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
