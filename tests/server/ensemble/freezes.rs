//! Members that stop without closing their links.

use super::load::Load;
use crate::support::{Cluster, Program, Request, Seat, flag, wait_until};

#[test]
fn a_leader_with_frozen_followers_acknowledges_nothing() {
    let mut cluster = Cluster::of_subjects(3, |setup| setup).formed();
    let (mut writer, mut syncer) = (cluster[3].synced_client(), cluster[3].synced_client());
    writer.create("/before");
    cluster[1].freeze();
    cluster[2].freeze();

    // The sync goes first, so that no open proposal is what holds it back.
    syncer.send(&[Request::sync()]);
    writer.send(&[Request::create("/during", "", flag::PERSISTENT)]);
    assert_eq!(writer.next_reply(), None);
    // ZooKeeper's leader answers without asking anyone.
    if cluster[3].is_ringkeeper() {
        assert_eq!(syncer.next_reply(), None);
    }
    cluster[3].wait_until_not_serving();

    cluster[1].thaw();
    cluster[2].thaw();
    assert!(cluster.agreed_tree().has("/before"));
}

#[test]
fn frozen_learners_are_dropped_while_the_leader_goes_on() {
    let ours = Program::subject();
    let seats = [
        Seat::voter(&ours),
        Seat::voter(&ours),
        Seat::voter(&ours),
        Seat::observer(&ours),
    ];
    let mut cluster = Cluster::new(seats, |setup| setup).formed();
    let epoch = cluster[3].epoch();
    let wait_for_learners = |counts: [u64; 2]| {
        wait_until(
            &format!("followers and observers number {counts:?}"),
            || {
                ["zk_synced_followers", "zk_synced_observers"].map(|name| cluster[3].metric(name))
                    == counts
            },
        );
    };
    wait_for_learners([2, 1]);
    let load = Load::start(&cluster, &[2, 3]);

    cluster[1].freeze();
    cluster[4].freeze();
    wait_for_learners([1, 0]);
    load.progress(&[2, 3]);

    cluster[1].thaw();
    cluster[4].thaw();
    wait_for_learners([2, 1]);
    load.verify(&mut cluster);
    assert_eq!(cluster[3].epoch(), epoch, "there was an election");
}
