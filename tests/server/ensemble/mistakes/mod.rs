//! What operators do by mistake, or in an emergency. No acknowledged write may be lost by it.

mod empty;
mod lists;
mod restores;
mod strangers;

use std::process::Command;

use crate::moving::run;
use crate::support::{Cluster, Id, Member, Program, Request, Seat, flag};

const CONFLICT: &str = "each has writes that the other lacks";
const WRITES: usize = 100;

pub fn ringkeepers(count: usize) -> Cluster {
    Cluster::new(vec![Seat::voter(&Program::Ringkeeper); count], |setup| {
        setup
    })
}

/// Replaces a stopped member's files by those of another.
pub fn copy_store(from: &Member, to: &Member) {
    to.empty_disk();
    let mut copy = Command::new("cp");
    copy.arg("-an")
        .arg(from.data_dir().join("."))
        .arg(to.data_dir());
    copy.status().expect("cp is installed");
    assert!(to.data_dir().read_dir().unwrap().count() > 1);
}

/// Moves a member's data out to ZooKeeper's format, from which its next start moves it in.
pub fn forget_history_id(member: &Member) {
    run(member, "export zoo.cfg --to exported", 0);
    member.empty_disk();
    let exported = member.directory().join("exported/version-2");
    std::fs::rename(exported, member.data_dir().join("version-2")).unwrap();
}

/// Makes `parent`, with [`WRITES`] children.
fn write(member: &Member, parent: &str) {
    let mut client = member.synced_client();
    client.create(parent);
    let create = |n| Request::create(&format!("{parent}/{n}"), "", flag::PERSISTENT);
    let replies = client.pipeline(&Vec::from_iter((0..WRITES).map(create)));
    assert!(replies.iter().all(|reply| reply.err == 0));
    client.close();
}

/// Requires all the writes under `kept`, and nothing of `absent`, on every running member.
#[track_caller]
fn assert_holds(cluster: &mut Cluster, kept: &[&str], absent: &[&str]) {
    let tree = cluster.agreed_tree();
    for parent in kept {
        assert!(
            (0..WRITES).all(|n| tree.has(&format!("{parent}/{n}"))),
            "{parent} is not whole"
        );
    }
    assert!(
        !absent.iter().any(|path| tree.has(path)),
        "one of {absent:?} is there"
    );
}

fn configure_all(cluster: &Cluster, ids: &[Id]) {
    ids.iter()
        .for_each(|&id| cluster[id].configure(&cluster.lines(ids)));
}

fn repair(cluster: &mut Cluster, id: Id) {
    cluster.kill(&[id]);
    run(&cluster[id], "repair zoo.cfg", 0);
    cluster.start(&[id]);
}

fn initialize(member: &Member) -> std::path::PathBuf {
    let file = member.data_dir().join("initialize");
    std::fs::write(&file, "").unwrap();
    file
}
