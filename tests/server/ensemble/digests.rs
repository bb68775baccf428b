//! Trees that differ although their histories end at the same zxid.

use super::{Mix, in_mixes};
use crate::support::{Cluster, Seat, SyncKind};

// With Java learning, this shows that it checks our digests, so its silence elsewhere counts.
in_mixes!(a_mismatch_is_logged_and_counted);

fn a_mismatch_is_logged_and_counted(mix: Mix) {
    let seats = [&mix.learner, &mix.leader].map(Seat::voter);
    let mut cluster = Cluster::new(seats, |setup| setup.key("standaloneEnabled", false));
    diverge(&mut cluster);
    cluster[1].synced_client().create("/on-both");
    assert!(cluster[1].metric("zk_digest_mismatches_count") > 0);
    assert_eq!(cluster[2].metric("zk_digest_mismatches_count"), 0);
    if cluster[1].is_ringkeeper() {
        assert!(cluster[1].log().contains("the tree's digest after txn"));
    }
}

/// The first and the last member each get a znode of their own, and then the last leads all.
pub fn diverge(cluster: &mut Cluster) {
    let all = cluster.ids();
    let two = [1, all.len()];
    for id in two {
        cluster[id].configure(&cluster.lines(&[id]));
    }
    cluster.start(&two);
    for id in two {
        let mut client = cluster[id].synced_client();
        client.create(&format!("/only-on-{id}"));
        client.close();
    }
    cluster.assert_no_digest_mismatch();
    cluster.kill(&two);

    for &id in &all {
        cluster[id].configure(&cluster.lines(&all));
    }
    cluster.form(&all);
    assert_eq!(cluster[1].first_sync(), SyncKind::Diff);
}
