//! Who the members are, and who counts towards a quorum, as set in static files.

use super::load::Load;
use super::reconfig::listed_members;
use super::writes::fill;
use crate::support::{Cluster, Program, Request, Seat, flag};

#[test]
fn a_hierarchical_quorum_counts_groups_and_weights() {
    let mut cluster = Cluster::of_subjects(5, |setup| {
        let groups = setup
            .key("group.1", "1:2:3")
            .key("group.2", 4)
            .key("group.3", 5);
        groups.key("weight.1", 3)
    });
    // Two of five, but two groups of three.
    cluster.start(&[4, 5]);
    fill(&cluster[4], "/two-groups", 1);

    // Member 1 outweighs the rest of its group.
    cluster.start(&[1]);
    cluster.agreed_tree();
    cluster.kill(&[5]);
    cluster[4].wait_for_mode("leader");
    fill(&cluster[1], "/by-weight", 1);

    cluster.start(&[2, 3]);
    let tree = cluster.agreed_tree();
    assert!(tree.has("/two-groups/0") && tree.has("/by-weight/0"));
    // Three of five, but one whole group.
    cluster.kill(&[1]);
    for id in [4, 2, 3] {
        cluster[id].wait_until_not_serving();
    }
}

#[test]
fn an_ensemble_grows_by_rolling_restart_with_reconfig_off() {
    let mut cluster = Cluster::of_subjects(4, |setup| setup);
    let (three, four) = (cluster.lines(&[1, 2, 3]), cluster.lines(&[1, 2, 3, 4]));
    (1..=3).for_each(|id| cluster[id].configure(&three));
    cluster.form(&[1, 2, 3]);
    let load = Load::start(&cluster, &[1, 2, 3]);

    // It follows with no vote at first, and the next member needs it to see three of four agree.
    cluster.start(&[4]);
    cluster[4].wait_for_mode("follower");
    for id in 1..=3 {
        cluster.kill(&[id]);
        cluster[id].configure(&four);
        cluster.start(&[id]);
        load.progress(&[1, 2, 3]);
    }
    load.verify(&mut cluster);
    for id in cluster.ids() {
        assert_eq!(listed_members(&cluster[id]), Some(four.clone()), "on {id}");
    }
    cluster.kill(&[1]);
    cluster.leader();
    fill(&cluster[4], "/three-of-four", 1);
}

#[test]
fn an_ensemble_moves_from_java_to_ours_and_back_one_member_at_a_time() {
    let (java, ours) = (Program::zookeeper(), Program::subject());
    let mut cluster = Cluster::new(vec![Seat::voter(&java); 3], |setup| setup).formed();
    let all = cluster.ids();
    let mut client = cluster[1].synced_client();
    client.ok(Request::create("/mine", "", flag::EPHEMERAL));
    let session = client.disconnect();
    let load = Load::start(&cluster, &all);
    for program in [&ours, &java] {
        for &id in &all {
            cluster.kill(&[id]);
            cluster.leader();
            cluster[id].replace_with(program);
            cluster[id].configure(&cluster.lines(&all));
            cluster.start(&[id]);
            load.progress(&all);
            cluster[id]
                .session(&session)
                .ok(Request::set_data("/mine", ""));
        }
    }
    assert_eq!(load.verify(&mut cluster).0["/mine"].stat.version, 6);
}
