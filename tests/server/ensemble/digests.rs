//! Trees that differ although their histories end at the same zxid.

use std::fs;

use super::mistakes::{copy_store, forget_history_id, ringkeepers};
use crate::moving::assert_has;
use crate::storage::refusal;
use crate::support::{Acl, Client, Cluster, Id, Program, Request, Seat, err, perm, wait_until};

const DIVERGED: &str = "has a tree that is not its leader's";

/// Each of `ids` gets a znode of its own, under the same zxid. No history id tells of that, since
/// the data goes through ZooKeeper's format.
fn diverge(cluster: &mut Cluster, ids: &[Id]) {
    for &id in ids {
        cluster[id].configure(&[cluster[id].line(), "standaloneEnabled=false".into()]);
    }
    cluster.start(ids);
    for &id in ids {
        let mut client = cluster[id].synced_client();
        client.create(&format!("/only-on-{id}"));
        client.close();
    }
    cluster.kill(ids);
    for &id in ids {
        let member = &cluster[id];
        if member.is_ringkeeper() {
            forget_history_id(member);
        }
        member.configure(&cluster.lines(&cluster.ids()));
    }
}

fn wait_for_log(cluster: &Cluster, id: Id, part: &str) {
    wait_until(&format!("member {id} logs {part:?}"), || {
        cluster[id].log().contains(part)
    });
}

/// So its silence in other tests counts.
#[test]
fn zookeeper_checks_our_digests() {
    let seats = [Program::zookeeper(), Program::subject()].map(|it| Seat::voter(&it));
    let mut cluster = Cluster::new(seats, |setup| setup);
    diverge(&mut cluster, &[1, 2]);
    cluster.form(&[1, 2]);
    cluster[1].synced_client().create("/on-both");
    assert!(cluster[1].metric("zk_digest_mismatches_count") > 0);
    assert_eq!(cluster[2].metric("zk_digest_mismatches_count"), 0);
}

#[test]
fn a_follower_whose_tree_differs_stays_out_through_a_restart_and_repairs_itself() {
    let mut cluster = ringkeepers(3);
    diverge(&mut cluster, &[1, 3]);
    copy_store(&cluster[3], &cluster[2]);
    cluster.form(&[1, 2, 3]);
    cluster.kill(&[2]);
    assert!(Client::try_connect(cluster[1].address(), &Default::default()).is_none());
    cluster[1].wait_for_trouble(DIVERGED);

    cluster.kill(&[1, 3]);
    assert_has(
        &refusal(&mut cluster[1].server, 3),
        "not that of its ensemble",
    );
    cluster[1].configure(&cluster.lines(&[1, 2, 3]));
    cluster.start(&[1, 3]);
    cluster[1].wait_for_trouble(DIVERGED);
    cluster.start(&[2]);
    assert_ne!(cluster.leader(), 1);
    let tree = cluster.agreed_tree();
    assert!(tree.has("/only-on-3") && !tree.has("/only-on-1"));
    assert_eq!(cluster[1].metric("zk_diverged"), 0);
}

#[test]
fn a_leader_whose_tree_is_the_odd_one_yields_and_takes_that_of_the_others() {
    let mut cluster = ringkeepers(3);
    diverge(&mut cluster, &[1, 3]);
    copy_store(&cluster[1], &cluster[2]);
    cluster.form(&[1, 2, 3]);
    Client::try_connect(cluster[3].address(), &Default::default());
    wait_for_log(&cluster, 3, " by SNAP");
    assert_ne!(cluster.leader(), 3);
    for id in cluster.ids() {
        let mut client = cluster[id].synced_client();
        assert!(client.stat("/only-on-1").is_some() && client.stat("/only-on-3").is_none());
        assert_eq!(cluster[id].metric("zk_diverged"), 0);
    }
}

#[test]
fn a_repair_that_does_not_cure_is_not_repeated_for_ever() {
    let seats = [
        Program::Ringkeeper,
        Program::zookeeper(),
        Program::zookeeper(),
    ];
    let mut cluster = Cluster::new(seats.map(|it| Seat::voter(&it)), |setup| setup);
    // ZooKeeper's digests then differ from ours for as long as a path is not ASCII.
    for id in [2, 3] {
        cluster.tune(id, |setup| setup.property("file.encoding", "ISO-8859-1"));
    }
    cluster.form(&[1, 2, 3]);
    let (mut client, mut count) = (cluster[3].synced_client(), 0);
    wait_until("member 1 gives up", || {
        count += 1;
        client.create(&format!("/é{count}"));
        cluster[1]
            .word("srvr")
            .contains("repairs have not cured that")
    });
    assert!(cluster[1].log().matches("serves nobody").count() <= 4);

    cluster.kill(&[1]);
    cluster.tune(1, |setup| setup.key("digest.enabled", false));
    cluster[1].configure(&cluster.lines(&[1, 2, 3]));
    fs::write(cluster[1].data_dir().join("initialize"), "").unwrap();
    cluster.start(&[1]);
    cluster[1].synced_client().create("/after");
}

/// Java before 18 takes its default charset from the locale, and `LANG=C` gives it this one.
#[test]
fn a_jvm_without_utf_8_is_followed_and_imported_and_its_owners_log_in() {
    const LOGIN: &str = "ann:s\u{e9}same";
    let seats = [Program::Ringkeeper, Program::zookeeper()].map(|it| Seat::voter(&it));
    let mut cluster = Cluster::new(seats, |setup| setup);
    cluster.tune(2, |setup| setup.property("file.encoding", "ANSI_X3.4-1968"));
    cluster.form(&[1, 2]);
    let as_user = |cluster: &Cluster, id: Id, login| {
        let mut client = cluster[id].synced_client();
        client.ok(Request::digest_auth(login));
        client
    };
    let own = |path| Request::create_with_acl(path, Acl::new(perm::ALL, "auth", ""));
    as_user(&cluster, 2, LOGIN).ok(own("/caf\u{e9}"));
    let mut client = as_user(&cluster, 1, LOGIN);
    client.ok(own("/caf\u{e9}/\u{4e2d}"));
    client.ok(Request::set_data("/caf\u{e9}", "1"));
    client.ok(own("/new"));
    as_user(&cluster, 2, LOGIN).ok(Request::delete("/caf\u{e9}/\u{4e2d}"));
    // That JVM takes this password for the other, but no new ACL does.
    let alike = as_user(&cluster, 1, "ann:s\u{e8}same").call(Request::set_data("/new", ""));
    assert_eq!(alike.err, err::NO_AUTH);
    assert_eq!(cluster[1].metric("zk_digest_mismatches_count"), 0);

    cluster.kill(&[2]);
    cluster[2].server.setup = Seat::voter(&Program::Ringkeeper).setup();
    cluster[2].configure(&cluster.lines(&[1, 2]));
    cluster.start(&[2]);
    for id in [1, 2] {
        as_user(&cluster, id, LOGIN).ok(Request::set_data("/caf\u{e9}", "2"));
        let stranger =
            as_user(&cluster, id, "ann:sesame").call(Request::set_data("/caf\u{e9}", ""));
        assert_eq!(stranger.err, err::NO_AUTH);
    }
    cluster.assert_no_digest_mismatch();
}
