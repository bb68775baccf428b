//! Damaged files: scrubbing, `salvage` and `repair`.

use std::fs;
use std::os::unix::fs::FileExt;

use super::{assert_has, assert_same, contents, ringkeeper, run, tree_of};
use crate::storage::refusal;
use crate::support::{Cluster, Program, Seat, Server, wait_until};

fn create_three(server: &Server) {
    let mut client = server.client();
    ["/first", "/second", "/third"]
        .iter()
        .for_each(|path| client.create(path));
    client.close();
}

fn damage_second(server: &Server) {
    let files = fs::read_dir(server.data_dir().join("ringkeeper")).unwrap();
    let found = files.map(|file| file.unwrap().path()).find_map(|path| {
        let at = memchr::memmem::find(&fs::read(&path).ok()?, b"/second")?;
        Some((path, at as u64))
    });
    let (path, at) = found.unwrap();
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(b"?", at).unwrap();
    file.sync_all().unwrap();
}

#[test]
fn scrubbing_cures_damage_before_a_start_meets_it() {
    let mut server = ringkeeper().key("ringkeeper.scrubIntervalMs", 50).start();
    create_three(&server);
    let before = tree_of(&server);
    damage_second(&server);
    wait_until("it is found", || server.mntr("scrub_damage_found") > 0);
    wait_until("it is cured", || server.mntr("damage_uncured") == 0);
    assert_has(&server.log(), "a new snapshot will do without this file");
    server.kill();
    server.restart();
    assert_same(&before, &tree_of(&server));
}

#[test]
fn salvage_says_what_is_lost_and_keeps_the_originals() {
    let mut server = ringkeeper().start();
    create_three(&server);
    server.stop();
    damage_second(&server);
    assert_has(&refusal(&mut server, 3), "`ringkeeper salvage`");
    assert_has(&run(&server, "repair zoo.cfg", 2), "`ringkeeper salvage`");

    let (originals, mut copy) = (contents(&server.data_dir()), ringkeeper().prepare());
    let words = format!("salvage zoo.cfg --to {}", copy.data_dir().display());
    let report = run(&server, &words, 0);
    assert_has(&report, "lost: the txns after 0x2, through 0x3");
    assert_has(&report, "/third");
    assert_eq!(contents(&server.data_dir()), originals);
    copy.restart();
    let tree = tree_of(&copy);
    assert!(tree.has("/first") && !tree.has("/second") && !tree.has("/third"));
}

#[test]
fn a_member_with_a_new_disk_votes_only_once_it_has_the_data() {
    let seats = vec![Seat::voter(&Program::Ringkeeper); 3];
    let mut cluster = Cluster::new(seats, |setup| setup).formed();
    create_three(&cluster[1]);
    let before = cluster.agreed_tree();
    assert_has(&run(&cluster[1], "repair zoo.cfg", 3), "in use");
    cluster.kill(&[1, 2, 3]);
    fs::remove_dir_all(cluster[1].data_dir().join("ringkeeper")).unwrap();
    run(&cluster[1], "repair zoo.cfg", 0);

    cluster.start(&[1, 2]);
    wait_until("it says why it waits", || {
        let status = super::command(&cluster[1], "status zoo.cfg").output();
        String::from_utf8_lossy(&status.unwrap().stdout).contains("waits to repair itself")
    });
    cluster.start(&[3]);
    assert_same(&before, &cluster.agreed_tree());
    assert_eq!(cluster[1].metric("zk_repairing"), 0);
}
