//! `handover` and `repair`.

use super::{ROOT, equip, with_root};
use crate::moving::{assert_has, run};
use crate::support::{Acl, Cluster, Program, Request, Seat, digest_id, op, perm};

const AS_ROOT: [&str; 4] = ["-X", "POST", "-H", ROOT];

fn seats(count: usize) -> Vec<Seat> {
    vec![Seat::voter(&Program::Ringkeeper); count]
}

#[test]
fn only_an_authorized_caller_has_the_leader_hand_over_and_no_client_notices() {
    let mut cluster = Cluster::new(seats(3), |setup| setup);
    let admins = equip(&mut cluster);
    cluster.form(&[1, 2, 3]);
    let mut clients = [1, 2, 3].map(|id| cluster[id].synced_client());
    clients[0].create("/watched");
    clients[0].ok(Request::SetAcl {
        path: "/".into(),
        acl: Some(vec![Acl::new(
            perm::ALL,
            "digest",
            &digest_id("root:secret"),
        )]),
        version: -1,
    });
    for client in &mut clients {
        client.ok(Request::sync());
        client.ok(Request::read_and_watch(op::GET_DATA, "/watched"));
    }

    let as_guest = ["-X", "POST", "-H", "Authorization: digest guest:guess"];
    for command in ["/commands/handover", "/commands/repair"] {
        assert_eq!(admins[2].curl(command, &["-H", ROOT]).status, 405);
        assert_eq!(admins[2].curl(command, &["-X", "POST"]).status, 401);
        assert_eq!(admins[2].curl(command, &as_guest).status, 403);
    }
    assert_eq!(admins[0].curl("/commands/handover", &AS_ROOT).status, 409);
    assert_eq!(admins[2].curl("/commands/repair", &AS_ROOT).status, 409);
    assert_eq!((cluster.leader(), cluster[3].epoch()), (3, 1));

    let answer = admins[2].curl("/commands/handover", &AS_ROOT).json();
    assert_eq!(answer["leader_id"], cluster.leader());
    assert_ne!(answer["leader_id"], 3);
    assert_eq!(cluster[3].metric("zk_handover_count"), 1);
    for _ in 0..2 {
        clients[2].ok(Request::set_data("/watched", "changed"));
    }
    for client in &mut clients {
        client.ok(Request::sync());
        assert_eq!(client.events().len(), 1);
    }

    let leader = cluster.leader();
    assert_has(&run(&cluster[3], "handover zoo.cfg", 1), "ask the leader");
    assert_has(&run(&cluster[leader], "handover zoo.cfg", 0), "leader_id");
    assert_ne!(cluster.leader(), leader);
}

#[test]
fn a_follower_takes_its_leaders_tree_on_request() {
    let mut cluster = Cluster::new(seats(3), with_root);
    let admins = equip(&mut cluster);
    cluster.form(&[1, 2, 3]);
    cluster[1].synced_client().create("/kept");

    // The leader loses its quorum as the member leaves.
    cluster.kill(&[2]);
    assert_eq!(admins[0].curl("/commands/repair", &AS_ROOT).status, 409);
    cluster.start(&[2]);
    assert_eq!(cluster.leader(), 3);
    let snaps = || cluster[1].log().matches(" by SNAP").count();
    let before = snaps();
    assert_eq!(admins[0].curl("/commands/repair", &AS_ROOT).status, 200);
    crate::support::wait_until("it logs the SNAP", || snaps() > before);
    assert!(cluster.agreed_tree().has("/kept"));
}
