//! `handover` and `repair`.

use super::equip;
use crate::ensemble::digests::diverge;
use crate::support::{Acl, Cluster, Program, Request, Seat, digest_id, op, perm};

const AS_ROOT: [&str; 4] = ["-X", "POST", "-H", "Authorization: digest root:secret"];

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

    let as_guest = ["-H", "Authorization: digest guest:guess"];
    for command in ["/commands/handover", "/commands/repair"] {
        assert_eq!(admins[2].get(command).status, 401);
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
}

#[test]
fn a_member_whose_tree_differs_raises_an_alarm_and_is_repaired_on_request() {
    let mut cluster = Cluster::new(seats(3), |setup| setup.key("standaloneEnabled", false));
    let admins = equip(&mut cluster);
    diverge(&mut cluster);
    let mut client = cluster[1].synced_client();
    assert_eq!(cluster[1].metric("zk_diverged"), 1);
    assert!(client.stat("/only-on-1").is_some());

    // The leader loses its quorum as the member leaves.
    cluster.kill(&[2]);
    assert_eq!(admins[0].curl("/commands/repair", &AS_ROOT).status, 409);
    cluster.start(&[2]);
    assert_eq!(cluster.leader(), 3);
    assert_eq!(admins[0].curl("/commands/repair", &AS_ROOT).status, 200);
    let mut client = cluster[1].synced_client();
    client.create("/later");
    assert_eq!(cluster[1].metric("zk_diverged"), 0);
    assert!(client.stat("/only-on-1").is_none() && client.stat("/only-on-3").is_some());
}
