//! Members killed under load.

use super::load::Load;
use super::{Mix, in_mixes};
use crate::support::{Cluster, Seat};

in_mixes!(kills_under_load_lose_nothing);

fn kills_under_load_lose_nothing(mix: Mix) {
    let seats = [
        Seat::voter(&mix.learner),
        Seat::voter(&mix.learner),
        Seat::voter(&mix.leader),
        Seat::observer(&mix.learner),
    ];
    // Often enough that recovery starts from a snapshot taken under load.
    let mut cluster = Cluster::new(seats, |setup| setup.key("snapCount", 2000)).formed();
    for (id, state) in [(1, "follower"), (3, "leader"), (4, "observer")] {
        let line = format!("zk_server_state\t{state}\n");
        assert!(
            cluster[id].word("mntr").contains(&line),
            "no {line:?} on {id}"
        );
    }
    let all = cluster.ids();
    let load = Load::start(&cluster, &all);
    let crash = |cluster: &mut Cluster, victims: &[usize]| {
        cluster.assert_no_digest_mismatch();
        cluster.kill(victims);
        load.progress(&cluster.running());
        cluster.start(victims);
        let leader = cluster.leader();
        load.progress(&all);
        leader
    };

    let leader = crash(&mut cluster, &[1, 4]);
    let leader = crash(&mut cluster, &[leader]);
    crash(&mut cluster, &[leader]);
    crash(&mut cluster, &all);
    load.verify(&mut cluster);
}
