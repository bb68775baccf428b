//! A `version-2/` that is a volume of its own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::releases::{fixture, on_fixture};
use super::{assert_has, assert_refused, copy_files, guard_in, ringkeeper, run};
use crate::support::{Inside, in_namespaces};

const OFF_VOLUME: &str = "would not be on that volume";

/// A bind mount, until it is dropped.
struct Mount(PathBuf);

impl Mount {
    fn new(_: &Inside, options: &str, from: &Path, at: &Path) -> Mount {
        fs::create_dir_all(from).unwrap();
        fs::create_dir_all(at).unwrap();
        let mut mount = Command::new("mount");
        mount.args(["-o", options]).args([from, at]);
        assert!(mount.status().unwrap().success());
        Mount(at.into())
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
fn a_linked_version_2_needs_a_linked_store() {
    for (dir, other) in [("data", "log"), ("log", "data")] {
        let mut server = ringkeeper().key("dataLogDir", "log").prepare();
        let home = server.directory().to_owned();
        let (dir, volume) = (home.join(dir), home.join("volume"));
        fs::create_dir(&dir).unwrap();
        fs::create_dir(home.join(other)).unwrap();
        symlink(volume.join("theirs"), dir.join("version-2")).unwrap();
        assert_refused(&mut server, "is a link to nothing");

        fs::create_dir_all(volume.join("theirs")).unwrap();
        assert_refused(&mut server, OFF_VOLUME);

        fs::create_dir(volume.join("ours")).unwrap();
        symlink(volume.join("ours"), dir.join("ringkeeper")).unwrap();
        server.restart();
    }
}

#[test]
fn a_mounted_version_2_needs_a_mounted_store_which_outlives_the_container() {
    in_namespaces(|inside| {
        let mut server = ringkeeper().prepare();
        let (data, volume) = (server.data_dir(), server.directory().join("volume"));
        let mount = |name| Mount::new(inside, "bind", &volume.join(name), &data.join(name));
        copy_files(
            &fixture("3.4.14").join("version-2"),
            &volume.join("version-2"),
        );
        let theirs = mount("version-2");
        assert_refused(&mut server, OFF_VOLUME);

        let ours = mount("ringkeeper");
        server.restart();
        server.client().create("/ours");
        server.kill();
        drop((theirs, ours));
        fs::remove_dir_all(&data).unwrap();
        let _both = ["version-2", "ringkeeper"].map(mount);
        server.restart();
        assert!(server.client().stat("/ours").is_some());

        // The way back, where the directory itself cannot be moved.
        server.stop();
        for file in fs::read_dir(data.join("version-2")).unwrap() {
            fs::remove_file(file.unwrap().path()).unwrap();
        }
        fs::create_dir(data.join("version-2/lost+found")).unwrap();
        run(&server, "export zoo.cfg --to data", 0);
    });
}

#[test]
fn a_version_2_that_cannot_be_guarded_stops_the_start() {
    in_namespaces(|inside| {
        let mut server = on_fixture("3.4.14", ringkeeper());
        let (data, volume) = (server.data_dir(), server.directory().join("volume"));
        let theirs = data.join("version-2");
        let read_only = || Mount::new(inside, "bind,ro", &theirs, &theirs);
        let _ours = Mount::new(inside, "bind", &volume, &data.join("ringkeeper"));
        for is_imported in [false, true] {
            let mount = read_only();
            assert_refused(&mut server, "make it writable");
            assert_eq!(volume.join("manifest.1").exists(), is_imported);
            drop(mount);
            server.restart();
            server.stop();

            let mount = read_only();
            server.restart();
            server.stop();
            drop(mount);
            fs::remove_file(guard_in(&data)).unwrap();
        }
        assert_has(&run(&server, "check zoo.cfg", 0), "the last state is");
    });
}
