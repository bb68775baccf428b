//! Files that the installed ZooKeeper cannot write. `tests/fixtures/zookeeper/make` made them.

use std::fs;
use std::path::{Path, PathBuf};

use super::{assert_has, copy_files, inspect, ringkeeper, run, tree_of};
use crate::storage::refusal;
use crate::support::{Server, Setup};

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures/zookeeper")
        .join(name)
}

pub fn on_fixture(name: &str, setup: Setup) -> Server {
    let server = setup.prepare();
    copy_files(
        &fixture(name).join("version-2"),
        &server.data_dir().join("version-2"),
    );
    server
}

/// Compares with what the server that wrote the files showed a client.
#[track_caller]
fn assert_imports(name: &str, mut server: Server) {
    server.restart();
    let tree = tree_of(&server);
    let nodes = tree
        .0
        .iter()
        .filter(|(path, _)| !path.starts_with("/zookeeper"));
    let lines = nodes.map(|(path, node)| {
        let (stat, data) = (&node.stat, node.data.0.as_deref().unwrap_or(b"null"));
        let perms = Vec::from_iter(node.acl.iter().map(|acl| acl.perms));
        let longs = [
            stat.czxid,
            stat.mzxid,
            stat.pzxid,
            stat.ctime,
            stat.mtime,
            stat.ephemeral_owner,
        ];
        let ints = [
            stat.version,
            stat.cversion,
            stat.aversion,
            stat.num_children,
        ];
        format!(
            "{path} {} {longs:?} {ints:?} {perms:?}\n",
            String::from_utf8_lossy(data)
        )
    });
    assert_eq!(
        String::from_iter(lines),
        fs::read_to_string(fixture(name).join("tree.txt")).unwrap()
    );
    assert_eq!(server.mntr("global_sessions"), 1);
    assert!(server.client().stat("/zookeeper/config").is_some());
}

#[test]
fn the_files_of_3_4_and_snappy_snapshots_are_imported() {
    for name in ["3.4.14", "3.9.5-snappy"] {
        let server = on_fixture(name, ringkeeper());
        assert!(!inspect(&server, "data --path /node-1").is_empty());
        assert_imports(name, server);
    }
}

#[test]
fn a_3_4_log_with_no_snapshot_needs_snapshot_trust_empty() {
    let mut server = on_fixture("3.4.14", ringkeeper());
    for file in fs::read_dir(server.data_dir().join("version-2"))
        .unwrap()
        .map(Result::unwrap)
    {
        if file.file_name().to_str().unwrap().starts_with("snapshot.") {
            fs::remove_file(file.path()).unwrap();
        }
    }
    assert_has(&refusal(&mut server, 3), "set snapshot.trust.empty=true");
    server.setup = server.setup.clone().key("snapshot.trust.empty", true);
    assert_imports("3.4.14", server);
}

#[test]
fn a_missing_log_directory_or_log_file_stops_the_import() {
    let mut server = on_fixture("3.4.14", ringkeeper().key("dataLogDir", "unmounted"));
    let (theirs, logs) = (
        server.data_dir().join("version-2"),
        server.directory().join("logs/version-2"),
    );
    assert_has(&refusal(&mut server, 3), "is in the wrong directory");
    fs::create_dir_all(&logs).unwrap();
    let mut snapshots = Vec::new();
    for file in fs::read_dir(&theirs).unwrap().map(Result::unwrap) {
        match file.file_name().to_str().unwrap().strip_prefix("snapshot.") {
            Some(hex) => snapshots.push((u64::from_str_radix(hex, 16).unwrap(), file.path())),
            None => fs::rename(file.path(), logs.join(file.file_name())).unwrap(),
        }
    }
    assert_has(&refusal(&mut server, 3), "mount its volume");

    // With only the oldest snapshot, a later log file is needed.
    snapshots.sort();
    snapshots[1..]
        .iter()
        .for_each(|(_, path)| fs::remove_file(path).unwrap());
    let names = fs::read_dir(&logs)
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut firsts = Vec::from_iter(names.map(|name| u64::from_str_radix(&name[4..], 16).unwrap()));
    firsts.sort();
    fs::remove_file(logs.join(format!("log.{:x}", firsts[firsts.len() - 2]))).unwrap();
    server.setup = server.setup.clone().key("dataLogDir", "logs");
    let gap = format!(
        "at byte 16 of \"logs/version-2/log.{:x}\"",
        firsts[firsts.len() - 1]
    );
    assert_has(&refusal(&mut server, 3), &gap);
    assert_has(&run(&server, "check zoo.cfg", 3), &gap);
}
