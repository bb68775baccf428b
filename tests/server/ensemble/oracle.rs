//! Two voters, and the file of `oraclePath`.

use std::fs;

use super::writes::strand;
use super::{Mix, in_mixes};
use crate::support::{Cluster, Id, Seat};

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
