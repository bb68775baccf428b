//! Backups of running servers, and restores.

use std::fs;

use super::load::Load;
use super::{assert_has, assert_same, copy_files, inspect, ringkeeper, run, steady, tree_of};
use crate::support::{Cluster, Handshake, Program, Request, Seat, flag, wait_until};

#[test]
fn a_deleted_subtree_is_restored_into_an_ensemble() {
    let tune = |setup| {
        steady(setup)
            .key("snapCount", 100)
            .key("reconfigEnabled", true)
    };
    let mut cluster = Cluster::new(vec![Seat::voter(&Program::Ringkeeper); 3], tune).formed();
    let mut client = cluster[1].synced_client();
    let paths = Vec::from_iter(
        ["/app".into()]
            .into_iter()
            .chain((0..500).map(|child| format!("/app/{child}"))),
    );
    client.pipeline(&Vec::from_iter(
        paths
            .iter()
            .map(|path| Request::create(path, path.as_str(), flag::PERSISTENT)),
    ));
    client.ok(Request::create("/lock", "", flag::EPHEMERAL));
    let before = cluster.agreed_tree();
    for path in paths.iter().rev() {
        client.ok(Request::delete(path));
    }
    cluster.restart(&[3]);
    client = cluster[1].session(&Handshake::resume(&client.session));
    client.create("/later");
    let session = client.disconnect();

    let txns = inspect(&cluster[1], "zoo.cfg --path /app");
    let first_delete = txns.iter().find(|txn| txn["op"] == "delete").unwrap()["zxid"]
        .as_str()
        .unwrap();
    let just_before = u64::from_str_radix(&first_delete[2..], 16).unwrap() - 1;
    run(&cluster[1], "backup zoo.cfg --to backup", 0);
    let backup = cluster[1].directory().join("backup");
    let all = cluster.ids();
    cluster.kill(&all);
    for &id in &all {
        let restore = format!(
            "restore {} --to data --to-zxid {just_before:#x}",
            backup.display()
        );
        assert_has(&run(&cluster[id], &restore, 3), "never overwritten");
        fs::rename(
            cluster[id].data_dir().join("ringkeeper"),
            cluster[id].directory().join("aside"),
        )
        .unwrap();
        run(&cluster[id], &restore, 0);
    }
    cluster.start(&all);
    assert_same(&before, &cluster.agreed_tree());
    // It has seen txns that no longer exist.
    cluster[2].session(&session).create("/app/new");
    assert!(cluster.agreed_tree().has("/app/new"));
}

#[test]
fn backups_taken_under_load_and_purge_hold_every_acknowledged_write() {
    let server = ringkeeper()
        .key("ringkeeper.history.hours", 0)
        .key("dataLogDir", "log")
        .start();
    let load = Load::start("load", &[server.address(); 2]);
    let mut client = server.client();
    for round in 0..8 {
        load.progress(10);
        client.create(&format!("/before-{round}"));
        let latest = if round % 2 == 0 { "" } else { " --latest" };
        run(
            &server,
            &format!("backup zoo.cfg --to backup-{round}{latest}"),
            0,
        );
        run(&server, &format!("check backup-{round}"), 0);
        run(&server, "check zoo.cfg", 0);

        let mut copy = ringkeeper().prepare();
        run(
            &server,
            &format!("restore backup-{round} --to {}", copy.data_dir().display()),
            0,
        );
        copy.restart();
        assert!(copy.client().stat(&format!("/before-{round}")).is_some());
    }
    assert!(
        !server.directory().join("log/ringkeeper/log.1").exists(),
        "nothing was purged"
    );
    assert_has(
        &run(&server, "backup zoo.cfg --to backup-0", 3),
        "never overwritten",
    );
}

#[test]
fn retained_files_restore_to_a_time_beside_the_version_2_that_they_came_from() {
    let mut server = ringkeeper().key("dataLogDir", "log").prepare();
    let fixture = super::releases::fixture("3.9.5-snappy").join("version-2");
    for (dir, stray) in [("data", "log."), ("log", "snapshot.")] {
        let dir = server.directory().join(dir).join("version-2");
        copy_files(&fixture, &dir);
        let files = fs::read_dir(&dir).unwrap().map(Result::unwrap);
        let strays = files.filter(|file| file.file_name().to_str().unwrap().starts_with(stray));
        strays.for_each(|file| fs::remove_file(file.path()).unwrap());
    }
    server.restart();
    let mut client = server.client();
    client.create("/kept");
    let (before, ms) = (tree_of(&server), client.stat("/kept").unwrap().ctime);
    wait_until("the clock has moved on", || {
        jiff::Timestamp::now().as_millisecond() > ms
    });
    client.ok(Request::delete("/kept"));
    server.stop();

    for dir in ["data", "log"] {
        fs::rename(
            server.directory().join(dir).join("ringkeeper"),
            server.directory().join(format!("old-{dir}")),
        )
        .unwrap();
    }
    let restore =
        "restore old-data --log-dir old-log --to data --log-to log --epoch-margin 7 --to-time";
    assert_has(
        &run(&server, &format!("{restore} 2001-01-01T00:00:00Z"), 3),
        "starts later",
    );
    assert_has(
        &crate::storage::refusal(&mut server, 3),
        "a restore that was not finished",
    );
    run(
        &server,
        &format!(
            "{restore} {}",
            jiff::Timestamp::from_millisecond(ms).unwrap()
        ),
        0,
    );
    server.restart();
    assert_same(&before, &tree_of(&server));
    assert!(server.srvr("Zxid").starts_with("0x7000000"));
}
