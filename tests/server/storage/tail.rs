//! Damage to the last writes before a crash.

use std::fs;
use std::path::PathBuf;

use super::{names_in, refusal, store_dir};
use crate::moving::{assert_has, run};
use crate::support::{Cluster, Program, Seat, Server, Setup, SyncKind, wait_until};

const LAST: &str = "/the-last-write";
const BLOCK: usize = 4096;
const DOUBT: &str = "may have been cut short";

fn flip_a_bit(bytes: &mut [u8], last: usize) {
    bytes[last] ^= 1;
}

fn zero_256_kib(bytes: &mut [u8], last: usize) {
    let end = last.next_multiple_of(BLOCK);
    bytes[end - (256 << 10)..end].fill(0);
}

#[test]
fn a_lone_server_refuses_a_tail_that_was_damaged_after_a_kill() {
    // The mark does not wait for so long a tick.
    let setup = Setup::new(Program::Ringkeeper).key("tickTime", 100_000);
    let mut server = setup.start();
    let mut client = server.client();
    (0..199).for_each(|n| client.create(&format!("/{n}")));
    client.create(LAST);
    wait_for_mark(&server);
    server.kill();
    let (file, whole, last) = last_write(&server);
    let harms = [flip_a_bit, zero_256_kib];
    for (harm, kept) in harms.into_iter().zip([200, 137]) {
        let mut bytes = whole.clone();
        harm(&mut bytes, last);
        fs::write(&file, bytes).unwrap();
        let message = refusal(&mut server, 3);
        assert_has(&message, &format!("{file:?} is damaged at byte"));
        assert_has(&message, "ringkeeper salvage");
        run(&server, "backup zoo.cfg --to backup", 3);
        assert_has(
            &run(&server, &format!("salvage zoo.cfg --to {kept}"), 0),
            &format!("lost: the txns after {kept:#x}, through 0xc9,"),
        );
    }
    fs::write(&file, whole).unwrap();
    server.restart();
    assert!(server.client().stat(LAST).is_some());
    assert!(!server.log().contains(DOUBT));
}

#[test]
fn a_member_repairs_such_a_tail() {
    let seats = vec![Seat::voter(&Program::Ringkeeper); 3];
    let mut cluster = Cluster::new(seats, |setup| setup).formed();
    let mut client = cluster[1].synced_client();
    client.create(LAST);
    wait_for_mark(&cluster[1]);
    cluster.kill(&[1]);
    let (file, mut bytes, last) = last_write(&cluster[1]);
    flip_a_bit(&mut bytes, last);
    fs::write(file, bytes).unwrap();
    cluster.start(&[1]);
    assert_eq!(cluster[1].first_sync(), SyncKind::Snap);
    assert_has(&cluster[1].log(), "setting the files aside");
    assert!(cluster.agreed_tree().0.contains_key(LAST));
}

/// Removing the mark stands for a crash within a second of the write.
#[test]
fn damage_that_no_mark_covers_is_told_and_a_plain_kill_is_not() {
    let mut server = Setup::new(Program::Ringkeeper).start();
    server.client().create("/first");
    server.kill();
    server.restart();
    let mut client = server.client();
    client.create(LAST);
    server.kill();
    assert!(!server.log().contains(DOUBT));
    let (file, mut bytes, last) = last_write(&server);
    bytes[last - last % BLOCK..].fill(0);
    fs::write(file, bytes).unwrap();
    fs::remove_file(store_dir(&server).join("mark")).unwrap();
    server.restart();
    wait_until("the start warns", || server.log().contains(DOUBT));
}

#[test]
fn a_member_whose_tail_may_be_cut_short_does_not_elect_the_laggard() {
    let seats = vec![Seat::voter(&Program::Ringkeeper); 3];
    let mut cluster = Cluster::new(seats, |setup| setup).formed();
    let mut client = cluster[2].synced_client();
    cluster.kill(&[1]);
    client.create(LAST);
    cluster.kill(&[2, 3]);
    let (file, mut bytes, last) = last_write(&cluster[2]);
    flip_a_bit(&mut bytes, last);
    fs::write(file, bytes).unwrap();
    fs::remove_file(store_dir(&cluster[2]).join("mark")).unwrap();
    cluster.start(&[1, 2]);
    cluster[2].wait_for_trouble("may have lost the end of its log");
    cluster.start(&[3]);
    assert!(cluster.agreed_tree().has(LAST));
}

/// Until a slot holds the zxid of the server's last txn.
fn wait_for_mark(server: &Server) {
    let zxid = u64::from_str_radix(&server.srvr("Zxid")[2..], 16).unwrap();
    wait_until("the mark is saved", || {
        let mark = fs::read(store_dir(server).join("mark")).unwrap();
        (mark.chunks(BLOCK)).any(|slot| slot[40..48] == zxid.to_be_bytes())
    });
}

/// Its segment, that file's bytes, and its place among them.
fn last_write(server: &Server) -> (PathBuf, Vec<u8>, usize) {
    let dir = store_dir(server);
    let mut names = names_in(&dir).into_iter();
    let found = names.find_map(|name| {
        let bytes = fs::read(dir.join(&name)).ok()?;
        let at = memchr::memmem::find(&bytes, LAST.as_bytes())?;
        name.starts_with("log.")
            .then(|| (dir.join(name), bytes, at))
    });
    found.expect("the write is in the log")
}
