//! `/health/ready` is true only while writes can commit.

use super::equip;
use crate::moving::{assert_has, run};
use crate::support::{Cluster, Program, Seat, wait_until};

#[test]
fn a_member_is_ready_only_while_it_hears_from_a_quorum() {
    // A leader outlasts its silent followers by syncLimit, and must not seem ready meanwhile.
    let seats = vec![Seat::voter(&Program::Ringkeeper); 3];
    let mut cluster = Cluster::new(seats, |setup| setup.key("syncLimit", 3000));
    let admins = equip(&mut cluster);
    cluster.start(&[3]);
    admins[2].wait_for("/health/live", 200);
    let why = cluster[3].wait_for_trouble("cannot reach");
    let address = cluster[1].election_address();
    assert_has(
        &why,
        &format!("it cannot reach member 1 at {address}, member 2 at"),
    );
    assert_eq!(
        admins[2].wait_for("/health/ready", 503),
        format!("not ready: {why}\n")
    );
    assert_has(&run(&cluster[3], "status --local zoo.cfg", 1), &why);
    wait_until("the log says the same", || cluster[3].log().contains(&why));
    assert_eq!(admins[2].command("zabstate")["zabstate"], "election");
    assert_eq!(admins[2].command("mntr")["server_state"], "looking");
    assert!(admins[2].command("ruok")["error"].is_string());
    assert_eq!(cluster[3].word("ruok"), "imok");

    cluster.start(&[2]);
    assert_eq!(cluster.leader(), 3);
    admins[1..]
        .iter()
        .for_each(|admin| _ = admin.wait_for("/health/ready", 200));
    for (frozen, other) in [(2, 3), (3, 2)] {
        cluster[frozen].freeze();
        assert!(
            admins[other - 1]
                .wait_for("/health/ready", 503)
                .contains("quorum")
        );
        assert!(cluster[other].mode().is_some());
        assert_eq!(admins[other - 1].get("/health/live").status, 200);
        cluster[frozen].thaw();
        admins[other - 1].wait_for("/health/ready", 200);
    }
}
