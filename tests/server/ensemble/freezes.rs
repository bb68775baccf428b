//! Members that stop without closing their links.

use super::load::Load;
use super::{Mix, in_mixes};
use crate::support::{Client, Cluster, Program, Request, Seat, flag, wait_until};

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

/// It may have been replaced, and then knows nothing of newer sessions.
#[test]
fn a_leader_with_frozen_followers_answers_for_no_session() {
    let seats = vec![Seat::voter(&Program::Ringkeeper); 2];
    let cluster = Cluster::new(seats, |setup| setup.key("syncLimit", 10)).formed();
    let resume = cluster[2].synced_client().disconnect();
    cluster[1].freeze();
    assert!(Client::try_connect(cluster[2].address(), &resume).is_none());
}

in_mixes!(a_sync_through_a_learner_needs_a_live_quorum: ours_only, java_leading_ours);

/// The leader and its learner could be a minority that a newer leader has left behind.
fn a_sync_through_a_learner_needs_a_live_quorum(mix: Mix) {
    let ours = Program::Ringkeeper;
    let mut seats = vec![Seat::voter(&ours); 3];
    seats.extend([Seat::voter(&mix.leader), Seat::observer(&ours)]);
    let mut cluster = Cluster::new(seats, |setup| setup.key("syncLimit", 10)).formed();
    let mut clients = [1, 5].map(|id| cluster[id].synced_client());
    cluster[2].freeze();
    for client in &mut clients {
        client.ok(Request::sync());
    }
    cluster[3].freeze();
    for client in &mut clients {
        client.send(&[Request::sync()]);
    }
    assert_eq!(clients.each_mut().map(Client::next_reply), [None, None]);

    cluster[2].thaw();
    cluster[3].thaw();
    cluster.agreed_tree();
}

#[test]
fn a_learner_that_takes_nothing_is_dropped_before_its_queue_fills_the_memory() {
    const MIB: usize = 1 << 20;
    let ours = Program::Ringkeeper;
    let mut cluster = Cluster::new([Seat::voter(&ours), Seat::observer(&ours)], |setup| {
        setup
            .key("standaloneEnabled", false)
            .key("syncLimit", 3000)
            .key("forceSync", "no")
    })
    .formed();
    let mut client = cluster[1].synced_client();
    let mut write = |mibs: usize| {
        for _ in 0..2 * mibs {
            client.ok(Request::set_data("/", vec![1; MIB / 2]));
        }
    };
    cluster[2].freeze();
    write(240);
    assert_eq!(cluster[1].metric("zk_synced_observers"), 1);
    write(60);
    assert_eq!(cluster[1].metric("zk_synced_observers"), 0);
    assert!(cluster[1].log().contains("bytes are queued for it"));

    cluster[2].thaw();
    wait_until("the observer is back", || {
        cluster[1].metric("zk_synced_observers") == 1
    });
    assert_eq!(cluster.agreed_tree().0["/"].stat.version, 600);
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
