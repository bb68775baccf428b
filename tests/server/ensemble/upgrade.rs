//! An ensemble goes from the last release to this one, a member at a time.

use super::load::Load;
use super::mistakes::ringkeepers;

#[test]
#[ignore = "it needs the last release's program in RINGKEEPER_RELEASED; scripts/check-upgrade builds that"]
fn an_ensemble_upgrades_under_load() {
    let released = std::env::var("RINGKEEPER_RELEASED").expect("RINGKEEPER_RELEASED is set");
    let script = format!("exec '{released}' \"$@\"");
    for order in [[1, 2, 3], [3, 2, 1]] {
        let mut cluster = ringkeepers(3);
        for id in order {
            cluster.tune(id, |setup| setup.launcher(&["sh", "-c", &script]));
        }
        cluster.form(&[1, 2, 3]);
        let load = Load::start(&cluster, &order);
        for id in order {
            cluster.tune(id, |setup| setup.launcher(&[]));
            // Each mix of the two programs then has elections of its own.
            for _ in 0..2 {
                cluster.restart(&[id]);
                load.progress(&order);
                let leader = cluster.leader();
                cluster.restart(&[leader]);
                load.progress(&order);
            }
        }
        load.verify(&mut cluster);

        cluster.kill(&[1]);
        cluster[1].empty_disk();
        cluster.start(&[1]);
        assert!(cluster.agreed_tree().has("/load"));
    }
}
