//! Where the files go, and which directories are refused.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use super::{has_snapshot, names_in, refusal, small, store_dir};
use crate::moving::assert_refused;
use crate::support::{Request, wait_until};

#[test]
fn a_separate_log_directory_holds_the_log_and_is_missed_when_absent() {
    let mut server = small()
        .key("dataLogDir", "txns")
        .key("snapCount", 2)
        .start();
    server.client().create("/a");
    let (snapshots, log) = (store_dir(&server), server.directory().join("txns"));
    wait_until("there is a snapshot", || has_snapshot(&snapshots));
    server.stop();
    assert_eq!(
        names_in(&snapshots),
        [
            "admin.token",
            "lock",
            "manifest.2",
            "mark",
            "reserve",
            "snapshot.2"
        ]
    );
    assert!(log.join("ringkeeper/log.1").exists());

    let unmounted = log.with_file_name("unmounted");
    fs::rename(&log, &unmounted).unwrap();
    assert!(refusal(&mut server, 3).contains("mount the missing volume"));
    fs::remove_dir_all(&log).unwrap();
    fs::rename(&unmounted, &log).unwrap();
    server.restart();
    assert!(server.client().stat("/a").is_some());
}

#[test]
fn without_autocreate_an_empty_mount_point_is_refused() {
    let setup = small().key("dataLogDir", "log");
    // As zkServer-initialize.sh prepares them, and as the message says to.
    for made in ["version-2", "ringkeeper"] {
        let mut server = setup.clone().key("datadir.autocreate", false).prepare();
        for dir in ["data", "log"].map(|dir| server.directory().join(dir)) {
            fs::create_dir(&dir).unwrap();
            assert_refused(&mut server, "datadir.autocreate is false");
            assert!(names_in(&dir).is_empty());
            fs::create_dir(dir.join(made)).unwrap();
        }
        server.restart();
        server.client().create("/a");
        server.stop();
        _ = fs::remove_dir(server.data_dir().join("version-2"));
        server.restart();
        assert!(server.client().stat("/a").is_some());
    }

    let mut server = (setup.launcher(&["env", "ZOO_DATADIR_AUTOCREATE_DISABLE=1"])).prepare();
    fs::create_dir(server.data_dir()).unwrap();
    assert!(refusal(&mut server, 3).contains("datadir.autocreate is false"));
}

#[test]
fn a_second_server_is_kept_out_of_either_directory() {
    let first = small().start();
    let shared = first.data_dir().display().to_string();
    let setups = [
        small().key("dataDir", &shared).key("dataLogDir", "own"),
        small().key("dataLogDir", &shared),
    ];
    for mut second in setups.map(|setup| setup.spawn()) {
        assert_eq!(second.wait_for_exit().code(), Some(3));
        let expected = format!("{:?} is in use by another server", store_dir(&first));
        assert!(second.log().contains(&expected));
    }
    first.client().create("/a");
}

#[test]
fn tmpfs_warns_and_serves() {
    let dir = TempDir::new_in("/dev/shm").unwrap();
    let mut server = small().key("dataLogDir", dir.path().display()).start();
    wait_until("the start warns", || {
        server.log().contains("(tmpfs) has no O_DIRECT")
    });
    let writes = vec![Request::set_data("/", [7; 1000]); 300];
    server.client().pipeline(&writes);
    server.kill();
    server.restart();
    assert_eq!(server.client().stat("/").unwrap().version, 300);
}

#[test]
fn files_are_for_the_servers_user_alone() {
    let mut server = small().key("snapCount", 2).start();
    server.client().create("/secret");
    let dir = store_dir(&server);
    wait_until("there is a snapshot", || has_snapshot(&dir));
    server.stop();
    for name in names_in(&dir).iter().chain([&".".into()]) {
        let mode = fs::metadata(dir.join(name)).unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{name} has mode {mode:o}");
    }
}
