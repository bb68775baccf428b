//! Members that start with no data: on a new disk, at a first boot, or to grow an ensemble.

use super::{CONFLICT, assert_holds, configure_all, initialize, repair, ringkeepers, write};
use crate::moving::assert_has;
use crate::storage::refusal;
use crate::support::{Cluster, Program, Seat, Setup, wait_until};

#[test]
fn an_emptied_holder_does_not_elect_the_laggard_and_rejoins_unaided() {
    for others in [Program::Ringkeeper, Program::zookeeper()] {
        let seats = [&others, &Program::Ringkeeper, &others].map(Seat::voter);
        let mut cluster = Cluster::new(seats, |setup| setup).formed();
        write(&cluster[3], "/early");
        cluster.agreed_tree();
        cluster.kill(&[1]);
        write(&cluster[3], "/held");
        cluster.kill(&[2, 3]);
        cluster[2].empty_disk();
        cluster.start(&[1, 2]);
        let holder = cluster[3].election_address();
        let why = cluster[2].wait_for_trouble(&format!("it cannot reach member 3 at {holder};"));
        assert_has(&why, "this member started with no data");
        cluster.start(&[3]);
        assert_holds(&mut cluster, &["/early", "/held"], &[]);
    }
}

#[test]
fn initialize_lets_an_empty_member_vote_when_a_holder_is_gone_for_good() {
    let mut cluster = ringkeepers(3).formed();
    write(&cluster[3], "/held");
    cluster.agreed_tree();
    cluster.kill(&[1, 2, 3]);
    cluster[2].empty_disk();
    let file = initialize(&cluster[2]);
    cluster.start(&[1, 2]);
    assert_holds(&mut cluster, &["/held"], &[]);
    assert!(!file.exists());
}

/// Member 1 has written as a standalone server, and is stopped.
fn about_to_grow() -> Cluster {
    let mut cluster = ringkeepers(3);
    cluster[1].configure(&[]);
    cluster.start(&[1]);
    write(&cluster[1], "/held");
    cluster.kill(&[1]);
    configure_all(&cluster, &[1, 2, 3]);
    cluster
}

#[test]
fn a_server_grows_with_one_new_member_or_after_both_have_started() {
    for first in [&[][..], &[2, 3]] {
        let mut cluster = about_to_grow();
        if first.is_empty() {
            cluster.start(&[1, 2]);
        } else {
            cluster.form(first);
            cluster[2].synced_client().close();
            cluster.start(&[1]);
        }
        cluster[1].wait_for_mode("leader");
        assert_holds(&mut cluster, &["/held"], &[]);
    }
}

#[test]
fn a_history_that_began_empty_never_overwrites_the_server_that_was_to_grow() {
    let mut cluster = about_to_grow();
    cluster.form(&[2, 3]);
    write(&cluster[2], "/hasty");
    cluster.start(&[1]);
    assert_has(&cluster[1].wait_for_trouble(CONFLICT), "ringkeeper repair");
    assert!(cluster[2].synced_client().stat("/held").is_none());

    cluster.kill(&[2]);
    repair(&mut cluster, 3);
    cluster[1].wait_for_mode("leader");
    cluster.start(&[2]);
    cluster[2].wait_for_trouble(CONFLICT);
    repair(&mut cluster, 2);
    assert_holds(&mut cluster, &["/held"], &["/hasty"]);
}

#[test]
fn empty_members_tell_a_standalone_zookeeper_nothing_that_would_make_it_follow() {
    let seats = [
        Program::zookeeper(),
        Program::Ringkeeper,
        Program::Ringkeeper,
    ];
    let mut cluster = Cluster::new(seats.map(|it| Seat::voter(&it)), |setup| setup);
    cluster[1].configure(&[]);
    cluster.start(&[1]);
    write(&cluster[1], "/held");
    cluster.kill(&[1]);
    configure_all(&cluster, &[1, 2, 3]);
    cluster.form(&[2, 3]);
    cluster.start(&[1]);
    wait_until("it is turned away", || {
        cluster[3]
            .log()
            .contains("has data that this history never had")
    });
    cluster.kill(&[2]);
    repair(&mut cluster, 3);
    assert_holds(&mut cluster, &["/held"], &[]);
}

#[test]
fn without_db_autocreate_an_ensemble_begins_on_initialize_and_a_new_disk_needs_nothing() {
    let seats = vec![Seat::voter(&Program::Ringkeeper); 3];
    let mut cluster = Cluster::new(seats, |setup| setup.key("db.autocreate", false));
    cluster.start(&[1, 2, 3]);
    cluster[3].wait_for_trouble("member 1 started with no data; member 2 started with no data");
    cluster.kill(&[1]);
    initialize(&cluster[1]);
    cluster.start(&[1]);
    cluster.leader();
    write(&cluster[1], "/held");
    cluster.kill(&[2]);
    cluster[2].empty_disk();
    cluster.start(&[2]);
    assert_holds(&mut cluster, &["/held"], &[]);
}

#[test]
fn without_db_autocreate_a_standalone_server_begins_only_on_initialize() {
    let setup = Setup::new(Program::Ringkeeper).key("dataLogDir", "log");
    let mut server = setup.key("db.autocreate", false).prepare();
    assert_has(&refusal(&mut server, 3), "create the file `initialize`");
    let file = server.directory().join("log/initialize");
    std::fs::write(&file, "").unwrap();
    server.restart();
    assert!(!file.exists());
    server.stop();
    server.restart();
}
