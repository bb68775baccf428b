//! A standalone ZooKeeper becomes ringkeeper in place, and then ZooKeeper again.

use std::fs;

use super::load::{Load, Written};
use super::{
    assert_has, assert_refused, assert_same, contents, copy_files, guard_in, inspect,
    java_releases, ringkeeper, run, steady, switch_to, their_files, tree_of,
};
use crate::support::{Program, Request, Server, Setup, flag};

#[test]
fn a_tree_written_under_load_and_killed_moves_in_and_out_whole() {
    let readers = java_releases();
    for (writer, compression) in readers.iter().zip(["gz", ""]) {
        let setup = steady(Setup::new(writer.clone()))
            .key("dataLogDir", "log")
            .key("snapCount", 500)
            .key("preAllocSize", 256)
            .key("snapshot.compression.method", compression);
        round_trip(setup, &readers);
    }
}

fn round_trip(setup: Setup, readers: &[Program]) {
    let mut server = setup.clone().start();
    let quota = "/zookeeper/quota/java0";
    server.client().pipeline(&[
        Request::create(quota, "", flag::PERSISTENT),
        Request::create(
            &format!("{quota}/zookeeper_limits"),
            "count=1000000,bytes=-1",
            flag::PERSISTENT,
        ),
        Request::create(
            &format!("{quota}/zookeeper_stats"),
            "count=0,bytes=0",
            flag::PERSISTENT,
        ),
    ]);
    let load = Load::start("java", &[server.address(); 3]);
    load.progress(100);
    assert_has(&run(&server, "check zoo.cfg", 0), "a start would import");
    server.kill();
    let mut written = load.stop();

    // What ZooKeeper makes of the whole log: 3.8.0 may fail on its own fuzzy snapshots (ZOOKEEPER-4846).
    let theirs = ["data", "log"].map(|dir| server.directory().join(dir));
    let mut oracle = setup.prepare();
    for dir in ["data/version-2", "log/version-2"] {
        copy_files(&server.directory().join(dir), &oracle.directory().join(dir));
    }
    let snapshots = contents(&oracle.data_dir()).into_keys();
    let fuzzy =
        Vec::from_iter(snapshots.filter(|path| !path.to_str().unwrap().contains("/snapshot.0")));
    assert!(fuzzy.len() > 1);
    fuzzy.iter().for_each(|path| fs::remove_file(path).unwrap());
    oracle.restart();
    let before = theirs.each_ref().map(|dir| their_files(dir));
    switch_to(&mut server, &Program::Ringkeeper);
    server.restart();
    assert_equal(&oracle, &server, &written);
    drop(oracle);

    let load = Load::start("ours", &[server.address(); 2]);
    load.progress(40);
    assert_has(
        &run(&server, "export zoo.cfg --to early", 3),
        "a server is running",
    );
    server.kill();
    written.extend(load.stop());
    assert_eq!(theirs.each_ref().map(|dir| their_files(dir)), before);

    let export = "export zoo.cfg --to data --log-to log";
    assert_has(&run(&server, export, 3), "is never overwritten");
    let key = "ringkeeper.publicSessionPasswords";
    server.setup = server.setup.clone().property(key, true);
    server.restart();
    for written in &mut written {
        written.session.password = server.connect(&written.session).session.password;
    }
    // A snapshot of its own, so that the export is not only ZooKeeper's log again.
    server
        .client()
        .pipeline(&vec![Request::set_data("/", "ours"); 600]);
    for reader in readers {
        server.stop();
        let mut java = server.setup.clone().program(reader).prepare();
        let to = java.directory().display();
        run(
            &server,
            &format!("export zoo.cfg --to {to}/data --log-to {to}/log"),
            0,
        );
        server.restart();
        java.restart();
        assert_equal(&server, &java, &written);
        assert_eq!(java.mntr("digest_mismatches_count"), 0);
        assert_has(&run(&java, "check zoo.cfg", 0), "a start would import");
    }
}

#[track_caller]
fn assert_equal(expected: &Server, found: &Server, written: &[Written]) {
    assert_eq!(found.srvr("Zxid"), expected.srvr("Zxid"));
    assert_eq!(
        found.mntr("global_sessions"),
        expected.mntr("global_sessions")
    );
    let tree = tree_of(found);
    assert_same(&tree_of(expected), &tree);
    for written in written {
        written.check(&tree);
        assert_eq!(
            found.connect(&written.session).session.id,
            written.session.session_id
        );
    }
}

#[test]
fn a_zookeeper_that_ran_again_stops_the_start_until_one_history_is_chosen() {
    let mut server = steady(Setup::new(Program::zookeeper())).start();
    server.client().create("/first");
    for (program, path) in [
        (Program::Ringkeeper, "/ours"),
        (Program::zookeeper(), "/theirs"),
    ] {
        server.stop();
        _ = fs::remove_file(guard_in(&server.data_dir()));
        switch_to(&mut server, &program);
        server.restart();
        server.client().create(path);
    }
    server.stop();
    switch_to(&mut server, &Program::Ringkeeper);
    assert_refused(&mut server, "there are two histories");
    assert_eq!(inspect(&server, "data/version-2 --path /theirs").len(), 1);

    for (aside, kept) in [("version-2", "ours"), ("ringkeeper", "theirs")] {
        let (dir, moved) = (
            server.data_dir().join(aside),
            server.directory().join(aside),
        );
        fs::rename(&dir, &moved).unwrap();
        server.restart();
        assert_eq!(server.client().children("/"), ["first", kept, "zookeeper"]);
        server.stop();
        _ = fs::remove_dir_all(&dir);
        fs::rename(&moved, &dir).unwrap();
    }
}

#[test]
fn zookeeper_does_not_start_from_an_export_that_was_cut_short() {
    let mut server = ringkeeper().key("snapCount", 100_000).start();
    server.client().create("/needle");
    server.stop();
    let segment = server.data_dir().join("ringkeeper/log.1");
    let mut bytes = fs::read(&segment).unwrap();
    let at = memchr::memmem::find(&bytes, b"needle").unwrap();
    bytes[at] ^= 1;
    fs::write(&segment, bytes).unwrap();
    assert_has(
        &run(&server, "export zoo.cfg --to data", 3),
        "is damaged at byte",
    );
    assert!(server.data_dir().join("version-2/snapshot.0").exists());

    switch_to(&mut server, &Program::zookeeper());
    server.spawn();
    assert!(!server.wait_for_exit().success());
}
