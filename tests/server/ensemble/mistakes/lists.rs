//! Stores that start under another server list, or under none.

use super::{CONFLICT, assert_holds, configure_all, copy_store, repair, ringkeepers, write};
use crate::moving::assert_has;
use crate::support::{Blob, Cluster, Id, Program, Request, Seat};

fn write_alone(cluster: &mut Cluster, id: Id) {
    cluster[id].configure(&[]);
    cluster.start(&[id]);
    write(&cluster[id], "/alone");
    cluster.kill(&[id]);
    cluster[id].configure(&cluster.lines(&cluster.ids()));
}

#[test]
fn a_follower_that_has_written_alone_stays_out_until_it_is_told_to_repair() {
    for others in [Program::Ringkeeper, Program::zookeeper()] {
        let seats = [&Program::Ringkeeper, &others, &others].map(Seat::voter);
        let mut cluster = Cluster::new(seats, |setup| setup).formed();
        write(&cluster[1], "/before");
        cluster.kill(&[1]);
        write_alone(&mut cluster, 1);
        write(&cluster[2], "/after");
        cluster.start(&[1]);
        assert_has(&cluster[1].wait_for_trouble(CONFLICT), "ringkeeper repair");

        // Nor does it win when the others need its vote.
        cluster.kill(&[3]);
        cluster[2].wait_until_not_serving();
        cluster.kill(&[1]);
        cluster.start(&[1]);
        cluster[1].wait_for_trouble("will not join member 2");
        cluster.start(&[3]);
        repair(&mut cluster, 1);
        assert_holds(&mut cluster, &["/before", "/after"], &["/alone"]);
    }
}

#[test]
fn a_member_that_has_only_been_started_alone_rejoins_a_java_leader_unaided() {
    let seats = [
        Program::Ringkeeper,
        Program::zookeeper(),
        Program::zookeeper(),
    ];
    let mut cluster = Cluster::new(seats.map(|it| Seat::voter(&it)), |setup| setup).formed();
    cluster.kill(&[1]);
    cluster[1].configure(&[]);
    cluster.start(&[1]);
    cluster[1].synced_client().close();
    cluster.kill(&[1]);
    write(&cluster[3], "/after");
    cluster[1].configure(&cluster.lines(&[1, 2, 3]));
    cluster.start(&[1]);
    assert_holds(&mut cluster, &["/after"], &[]);
}

#[test]
fn three_scale_to_one_and_back_unaided_whichever_starts_first() {
    for first in [&[1, 2][..], &[2, 3]] {
        let mut cluster = ringkeepers(3).formed();
        write(&cluster[1], "/before");
        cluster.agreed_tree();
        cluster.kill(&[1, 2, 3]);
        write_alone(&mut cluster, 1);
        cluster.start(first);
        cluster.leader();
        cluster.start(&[6 - first[0] - first[1]]);
        cluster[1].wait_for_mode("leader");
        assert_holds(&mut cluster, &["/before", "/alone"], &[]);
    }
}

/// Its data holds a reconfig.
fn reconfigured() -> Cluster {
    let seats = vec![Seat::voter(&Program::Ringkeeper); 3];
    let mut cluster = Cluster::new(seats, |setup| {
        let setup = setup.key("reconfigEnabled", true).key("skipACL", "yes");
        setup.key("standaloneEnabled", false)
    });
    cluster.form(&[1, 2, 3]);
    cluster[1].synced_client().ok(Request::Reconfig {
        joining: cluster[1].line().as_str().into(),
        leaving: Blob(None),
        members: Blob(None),
        from_config: -1,
    });
    write(&cluster[1], "/before");
    cluster.agreed_tree();
    cluster
}

#[test]
fn one_survivor_serves_under_a_list_of_its_own() {
    let mut cluster = reconfigured();
    cluster.kill(&[1, 2, 3]);
    configure_all(&cluster, &[2]);
    cluster.start(&[2]);
    assert_holds(&mut cluster, &["/before"], &[]);
}

#[test]
fn an_ensemble_serves_under_three_new_addresses() {
    let mut cluster = reconfigured();
    cluster.kill(&[1, 2, 3]);
    let _old = [1, 2, 3].map(|id| cluster[id].take_new_ports());
    configure_all(&cluster, &[1, 2, 3]);
    cluster.start(&[1, 2, 3]);
    assert_holds(&mut cluster, &["/before"], &[]);
    let config = cluster[1].synced_client().data("/zookeeper/config");
    assert_has(&String::from_utf8(config).unwrap(), &cluster[3].line());
}

#[test]
fn a_staging_copy_keeps_to_itself() {
    let mut live = reconfigured();
    let mut staging = Cluster::new(vec![Seat::voter(&Program::Ringkeeper); 3], |setup| {
        setup.key("reconfigEnabled", true)
    });
    live.kill(&[1, 2, 3]);
    (1..=3).for_each(|id| copy_store(&live[id], &staging[id]));
    live.start(&[1, 2, 3]);
    let leader = live.leader();
    let epoch = live[leader].epoch();
    staging.start(&[1, 2, 3]);
    staging.leader();
    write(&staging[1], "/staged");
    assert_holds(&mut staging, &["/before", "/staged"], &[]);
    assert_holds(&mut live, &["/before"], &["/staged"]);
    assert_eq!(live[leader].epoch(), epoch);
}
