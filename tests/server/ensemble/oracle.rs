//! Two voters, and the file of `oraclePath`.

use std::fs;
use std::process::Command;

use super::reconfig::{SUPER, allow_reconfig};
use super::writes::strand;
use super::{Mix, in_mixes};
use crate::support::{Blob, Cluster, Id, Request, Role, Seat};

fn pair(mix: &Mix) -> Cluster {
    let seats = [&mix.learner, &mix.leader].map(Seat::voter);
    let cluster = Cluster::new(seats, |setup| {
        setup.key("oraclePath", "oracle").key("syncLimit", 10)
    });
    grant(&cluster, &[]);
    cluster.formed()
}

fn grant(cluster: &Cluster, holders: &[Id]) {
    for id in cluster.ids() {
        let text = if holders.contains(&id) { "1\n" } else { "0\n" };
        fs::write(cluster[id].directory().join("oracle"), text).unwrap();
    }
}

in_mixes!(either_voter_goes_on_alone: ringkeeper_only, ours_leading_java);

fn either_voter_goes_on_alone(mix: Mix) {
    let mut cluster = pair(&mix);
    for (survivor, lost) in [(2, 1), (1, 2)] {
        cluster.kill(&[lost]);
        cluster[survivor].wait_until_not_serving();
        grant(&cluster, &[survivor]);
        assert_eq!(cluster.leader(), survivor);
        let path = format!("/alone-on-{survivor}");
        cluster[survivor].synced_client().create(&path);
        cluster.start(&[lost]);
        assert!(cluster.agreed_tree().has(&path));
        grant(&cluster, &[]);
    }
}

#[test]
fn a_leader_comes_back_unaided_with_a_write_that_it_never_committed() {
    let mut cluster = pair(&Mix::ringkeeper_only());
    strand(&mut cluster, 2, "/stranded");
    grant(&cluster, &[1]);
    cluster.start(&[1]);
    cluster[1].synced_client().create("/alone");
    cluster.start(&[2]);
    let tree = cluster.agreed_tree();
    assert!(tree.has("/alone") && !tree.has("/stranded"));
}

#[test]
fn an_oracle_that_lets_both_write_alone_loses_neithers_writes() {
    let mut cluster = pair(&Mix::ringkeeper_only());
    cluster.agreed_tree();
    cluster.kill(&[1, 2]);
    for id in [1, 2] {
        grant(&cluster, &[id]);
        cluster.start(&[id]);
        cluster[id]
            .synced_client()
            .create(&format!("/only-on-{id}"));
        cluster.kill(&[id]);
    }
    cluster.start(&[1, 2]);
    for (holder, other) in [(2, 1), (1, 2)] {
        grant(&cluster, &[holder]);
        cluster[other].wait_for_trouble("each has writes that the other lacks");
        let mut client = cluster[holder].synced_client();
        assert!(client.stat(&format!("/only-on-{holder}")).is_some());
    }
}

#[test]
fn a_voter_that_leads_from_an_old_copy_of_its_files_does_not_replace_the_others_writes() {
    let mut cluster = pair(&Mix::ringkeeper_only());
    cluster.agreed_tree();
    cluster.kill(&[1]);
    let (data, old) = (cluster[1].data_dir(), cluster[1].directory().join("old"));
    assert!(
        Command::new("cp")
            .arg("-a")
            .args([&data, &old])
            .status()
            .unwrap()
            .success()
    );
    cluster.start(&[1]);
    cluster.leader();
    cluster[2].synced_client().create("/acknowledged");
    cluster.kill(&[1, 2]);
    fs::remove_dir_all(&data).unwrap();
    fs::rename(old, data).unwrap();
    grant(&cluster, &[1]);
    cluster.start(&[1]);
    cluster[1].synced_client().create("/alone");
    cluster.start(&[2]);
    cluster[2].wait_for_trouble("each has writes that the other lacks");
}

#[test]
fn an_observer_follows_a_lone_leader_and_takes_the_lost_voters_place() {
    let seats = Mix::ringkeeper_only().two_voters_and_an_observer();
    let cluster = Cluster::new(seats, |setup| {
        allow_reconfig(setup).key("oraclePath", "oracle")
    });
    grant(&cluster, &[]);
    let mut cluster = cluster.formed();
    cluster.kill(&[2]);
    grant(&cluster, &[1]);
    assert_eq!(cluster.leader(), 1);
    cluster[3].synced_client().create("/alone");
    let mut client = cluster[1].synced_client();
    client.ok(Request::digest_auth(SUPER));
    let mut reconfig = |joining, leaving: &str| {
        client.ok(Request::Reconfig {
            joining,
            leaving: leaving.into(),
            members: Blob::NULL,
            from_config: -1,
        })
    };
    // As in ZooKeeper, an observer does not count towards the new quorum, but a member without a line does.
    reconfig(Blob::NULL, "3");
    cluster[3].role = Role::Voter;
    cluster.leader();
    reconfig(cluster[3].line().into(), "2");
    grant(&cluster, &[]);
    cluster.restart(&[1]);
    assert!(cluster.agreed_tree().has("/alone"));
}
