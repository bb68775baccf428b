//! Writes that set a scene.

use crate::support::{Cluster, Id, Member, Request, err, flag, wait_until};

/// Makes `parent` with `count` children, one txn each.
#[track_caller]
pub fn fill(member: &Member, parent: &str, count: usize) {
    let mut client = member.synced_client();
    client.create(parent);
    let creates = (0..count)
        .map(|n| Request::create(&format!("{parent}/{n}"), [n as u8; 100], flag::PERSISTENT));
    for reply in client.pipeline(&creates.collect::<Vec<_>>()) {
        assert_eq!(reply.err, err::OK, "a create under {parent}");
    }
    client.close();
}

/// Kills every member, leaving a create of `path` in the leader's log and in no other.
#[track_caller]
pub fn strand(cluster: &mut Cluster, leader: Id, path: &str) {
    let mut client = cluster[leader].synced_client();
    cluster.agreed_tree();
    let all = cluster.running();
    for &id in all.iter().filter(|&&id| id != leader) {
        cluster[id].freeze();
    }
    client.send(&[Request::create(path, "", flag::PERSISTENT)]);
    wait_until("the leader logs the proposal", || {
        cluster[leader].has_on_disk(path)
    });
    cluster.kill(&all);
    assert_eq!(client.next_reply(), None, "acknowledged without a quorum");
}
