//! Members whose store comes from a backup, or from another member.

use super::{assert_holds, copy_store, initialize, ringkeepers, write};
use crate::moving::run;
use crate::support::{Cluster, Id, Program, Seat};

/// With a backup in member 1's directory, which lacks `/after`.
fn backed_up(mut cluster: Cluster) -> Cluster {
    cluster.form(&[1, 2, 3]);
    write(&cluster[1], "/before");
    cluster.agreed_tree();
    run(&cluster[1], "backup zoo.cfg --to backup", 0);
    write(&cluster[1], "/after");
    cluster
}

fn rebuild(cluster: &Cluster, id: Id, command: &str) {
    cluster[id].empty_disk();
    let to = cluster[id].data_dir();
    run(
        &cluster[1],
        &format!("{command} backup --to {}", to.display()),
        0,
    );
}

#[test]
fn one_restored_or_salvaged_member_catches_up_and_deposes_nobody() {
    for others in [Program::Ringkeeper, Program::zookeeper()] {
        let seats = [&Program::Ringkeeper, &others, &others].map(Seat::voter);
        let mut cluster = backed_up(Cluster::new(seats, |setup| setup));
        let epoch = cluster[3].epoch();
        for command in ["restore", "salvage"] {
            cluster.kill(&[1]);
            rebuild(&cluster, 1, command);
            cluster.start(&[1]);
            assert_holds(&mut cluster, &["/before", "/after"], &[]);
            assert_eq!(cluster[3].epoch(), epoch);
        }
    }
}

#[test]
fn two_restored_members_do_not_outvote_the_third() {
    let mut cluster = backed_up(ringkeepers(3));
    cluster.agreed_tree();
    cluster.kill(&[1, 2, 3]);
    [2, 3]
        .iter()
        .for_each(|&id| rebuild(&cluster, id, "restore"));
    cluster.start(&[2, 3]);
    cluster[3].wait_for_trouble("member 2 was restored");
    cluster.start(&[1]);
    assert_holds(&mut cluster, &["/before", "/after"], &[]);
}

#[test]
fn restoring_every_member_goes_back_and_so_does_restoring_those_that_are_left() {
    let mut cluster = backed_up(ringkeepers(3));
    cluster.kill(&[1, 2, 3]);
    [1, 2, 3]
        .iter()
        .for_each(|&id| rebuild(&cluster, id, "restore"));
    cluster.start(&[1, 2, 3]);
    assert_holds(&mut cluster, &["/before"], &["/after"]);

    write(&cluster[1], "/later");
    cluster.kill(&[1, 2, 3]);
    for id in [1, 2] {
        rebuild(&cluster, id, "restore");
        initialize(&cluster[id]);
    }
    cluster.start(&[1, 2]);
    assert_holds(&mut cluster, &["/before"], &["/after", "/later"]);
}

#[test]
fn a_copy_of_the_laggards_files_does_not_vote_in_a_holders_name() {
    let mut cluster = ringkeepers(3).formed();
    cluster.kill(&[1]);
    write(&cluster[3], "/held");
    cluster.kill(&[2, 3]);
    copy_store(&cluster[1], &cluster[2]);
    cluster.start(&[1, 2]);
    cluster[2].wait_for_trouble("has another member's files");
    cluster.start(&[3]);
    assert_holds(&mut cluster, &["/held"], &[]);
}
