//! `ringkeeper check` and `ringkeeper purge`.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::{assert_has, assert_same, contents, ringkeeper, run, tree_of};
use crate::support::{Request, Server, wait_until};

fn snapshots(server: &Server) -> Vec<PathBuf> {
    let files = fs::read_dir(server.data_dir().join("ringkeeper"))
        .unwrap()
        .map(|file| file.unwrap().path());
    files
        .filter(|file| {
            file.file_stem().unwrap() == "snapshot" && file.extension().unwrap() != "tmp"
        })
        .collect()
}

fn write_snapshots(server: &Server, count: usize) {
    let mut client = server.client();
    wait_until("there are enough snapshots", || {
        client.pipeline(&vec![Request::set_data("/", [7; 2000]); 50]);
        snapshots(server).len() >= count
    });
}

#[test]
fn check_names_every_refused_and_ignored_key_and_changes_nothing() {
    let server = ringkeeper().prepare();
    let config = "dataDir=data\nclientPort=1\nelectionAlg=1\nssl.authProvider=mine\nflushDelay=5\nsnapcount=9\n";
    fs::write(server.directory().join("zoo.cfg"), config).unwrap();
    let report = run(&server, "check zoo.cfg", 2);
    let has_line = |verdict, part| {
        report
            .lines()
            .any(|line| line.starts_with(verdict) && line.contains(part))
    };
    for (verdict, part) in [
        ("FAILED", "electionAlg"),
        ("FAILED", "ssl.authProvider"),
        ("ignored", "flushDelay"),
        ("warning", "did you mean snapCount"),
        ("ok", "io_uring"),
        ("ok", ": network"),
        ("", "O_DIRECT"),
        ("", "open files"),
        ("", "free"),
        ("warning", "an empty tree"),
    ] {
        assert!(has_line(verdict, part), "no {verdict} {part} in {report}");
    }
    assert!(!server.data_dir().exists());
}

#[test]
fn check_finds_damage_that_a_start_would_not_read() {
    let mut server = ringkeeper().start();
    write_snapshots(&server, 4);
    server.stop();
    assert_has(
        &run(&server, "check zoo.cfg", 0),
        "restores to any txn, from 0x0",
    );
    let segment = server.data_dir().join("ringkeeper/log.1");
    let mut bytes = fs::read(&segment).unwrap();
    bytes[4096 + 80] ^= 1;
    fs::write(&segment, bytes).unwrap();
    let before = contents(&server.data_dir());
    let report = run(&server, "check zoo.cfg", 3);
    assert_has(&report, "log.1\" is damaged at byte 4096");
    assert_has(&report, "the last state is txn");
    assert_eq!(contents(&server.data_dir()), before);
}

#[test]
fn purge_works_on_a_running_server_and_on_a_stopped_one() {
    let mut server = ringkeeper()
        .key("autopurge.purgeInterval", 0)
        .key("ringkeeper.history.hours", 0)
        .key("tickTime", 200)
        .start();
    write_snapshots(&server, 8);
    let tree = tree_of(&server);
    // No snapshot is under way after this.
    server.stop();
    server.setup = server.setup.clone().key("snapCount", 1_000_000);
    server.restart();
    let count = snapshots(&server).len();
    assert_has(&run(&server, "purge zoo.cfg --dry-run", 0), "would purge");
    assert_eq!(snapshots(&server).len(), count);
    assert_has(&run(&server, "purge zoo.cfg --keep 5", 0), "log.1\"");
    assert_eq!(snapshots(&server).len(), 5);

    server.stop();
    let listed = run(&server, "purge zoo.cfg --dry-run", 0).replace("would purge", "purged");
    assert_eq!(run(&server, "purge zoo.cfg", 0), listed);
    assert_eq!(snapshots(&server).len(), 3);
    run(&server, "check zoo.cfg", 0);
    server.restart();
    assert_same(&tree, &tree_of(&server));
}

#[test]
fn a_reader_holds_purge_off() {
    let server = ringkeeper()
        .key("ringkeeper.history.hours", 0)
        .key("tickTime", 200)
        .start();
    let pin = File::open(server.data_dir().join("ringkeeper")).unwrap();
    pin.lock_shared().unwrap();
    write_snapshots(&server, 8);
    drop(pin);
    wait_until("purge has caught up", || snapshots(&server).len() == 3);
}

#[test]
fn history_goes_once_it_is_a_day_old() {
    let mut server = ringkeeper().key("tickTime", 200).start();
    write_snapshots(&server, 4);
    for (hours, is_kept) in [(23, true), (25, false)] {
        server.stop();
        for snapshot in snapshots(&server) {
            let then = SystemTime::now() - Duration::from_secs(hours * 3600);
            File::open(snapshot).unwrap().set_modified(then).unwrap();
        }
        server.restart();
        // It returns once the server has purged as zoo.cfg says.
        run(&server, "purge zoo.cfg", 0);
        let report = run(&server, "check zoo.cfg", 0);
        assert_eq!(report.contains("from 0x0 to"), is_kept, "{report}");
    }
}
