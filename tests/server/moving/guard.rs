//! After a move, nothing starts on the files that ZooKeeper left.

use std::fs;

use super::releases::on_fixture;
use super::{
    assert_has, assert_refused, guard_in, java_releases, ringkeeper, run, steady, switch_to,
};
use crate::support::{Program, Server, Setup};

#[track_caller]
fn assert_stops(server: &mut Server, zookeeper: &Program) {
    switch_to(server, zookeeper);
    server.spawn();
    assert!(!server.wait_for_exit().success());
    switch_to(server, &Program::Ringkeeper);
}

#[test]
fn zookeeper_does_not_start_again_until_an_export() {
    for (zookeeper, log) in java_releases().iter().zip(["log", "data"]) {
        let setup = steady(Setup::new(zookeeper.clone()));
        let mut server = setup.key("dataDir", "data").key("dataLogDir", log).start();
        let home = server.directory().to_owned();
        server.client().create("/theirs");
        server.kill();
        switch_to(&mut server, &Program::Ringkeeper);
        server.restart();
        server.client().create("/ours");
        server.kill();
        assert_stops(&mut server, zookeeper);

        fs::rename(home.join(log).join("version-2"), home.join("old")).unwrap();
        if log != "data" {
            // Its snapshots alone would be enough for it.
            assert_stops(&mut server, zookeeper);
            fs::remove_dir_all(home.join("data/version-2")).unwrap();
        }
        // With its files gone, it would serve an empty tree.
        server.restart();
        server.stop();
        assert_stops(&mut server, zookeeper);

        for dir in ["data", "log"] {
            _ = fs::remove_dir_all(home.join(dir).join("version-2"));
        }
        let misled = run(&server, "export zoo.cfg --to data --log-to other", 2);
        assert_has(&misled, "leave out --log-to");
        run(&server, "export zoo.cfg --to data", 0);
        switch_to(&mut server, zookeeper);
        server.restart();
        let children = server.client().children("/");
        assert_eq!(children, ["ours", "theirs", "zookeeper"]);
    }
}

#[test]
fn a_lost_store_is_not_imported_again() {
    let mut server = on_fixture("3.4.14", ringkeeper());
    let (ours, guard) = (
        server.data_dir().join("ringkeeper"),
        guard_in(&server.data_dir()),
    );
    server.restart();
    server.client().create("/ours");
    server.stop();
    run(&server, "backup zoo.cfg --to backup", 0);
    // As a store that was imported before there were guards.
    fs::remove_file(&guard).unwrap();
    server.restart();
    server.stop();

    fs::remove_dir_all(&ours).unwrap();
    assert_refused(&mut server, "this server has moved to ringkeeper");
    run(&server, "restore backup --to data", 0);
    server.restart();
    assert!(server.client().stat("/ours").is_some());
    server.stop();

    fs::remove_dir_all(&ours).unwrap();
    fs::remove_file(&guard).unwrap();
    server.restart();
    assert!(server.client().stat("/ours").is_none());
}
