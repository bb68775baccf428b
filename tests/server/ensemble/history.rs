//! Orders of events in which implementations have lost or forked their history.

use super::writes::{fill, strand};
use crate::support::{Cluster, Handshake, Request, SyncKind, err, event, flag, op};

#[test]
fn a_member_that_just_caught_up_can_lead_another_that_lags() {
    let mut cluster = Cluster::of_subjects(5, |setup| setup).formed();
    fill(&cluster[5], "/all", 10);
    cluster.agreed_tree();
    cluster.kill(&[4, 5]);
    let leader = cluster.leader();
    fill(&cluster[leader], "/missed-by-both", 100);

    cluster.start(&[5]);
    cluster.leader();
    fill(&cluster[5], "/missed-by-one", 100);
    cluster.agreed_tree();
    cluster.kill(&[leader]);
    cluster[5].wait_for_mode("leader");
    fill(&cluster[5], "/new-epoch", 10);

    cluster.start(&[4, leader]);
    let tree = cluster.agreed_tree();
    assert!(tree.has("/missed-by-both/0") && tree.has("/missed-by-one/99"));
}

#[test]
fn a_write_read_just_after_a_diff_survives_a_power_cut() {
    let mut cluster = Cluster::of_subjects(3, |setup| setup).formed();
    // A new session would be a txn, and logging that could flush the DIFF by luck.
    let reader = cluster[1].synced_client().disconnect();
    strand(&mut cluster, 3, "/only-by-diff");
    cluster.start(&[1, 3]);
    assert!(cluster[1].session(&reader).stat("/only-by-diff").is_some());
    cluster.kill(&[1, 3]);
    assert_eq!(cluster[1].first_sync(), SyncKind::Diff);

    cluster.start(&[1, 2]);
    assert!(cluster.agreed_tree().has("/only-by-diff"));
}

#[test]
fn sessions_closed_during_snapshots_leave_the_same_pzxid_everywhere() {
    // With so few txns between them, one snapshot or another is always being written.
    let mut cluster = Cluster::of_subjects(3, |setup| setup.key("snapCount", 10)).formed();
    let mut client = cluster[3].synced_client();
    for parent in ["/a", "/z"] {
        let creates =
            (0..2000).map(|_| Request::create(&format!("{parent}-"), [0; 200], flag::SEQUENTIAL));
        client.ok(Request::Multi {
            op: op::MULTI,
            requests: creates.collect(),
        });
    }
    let parents: Vec<_> = (0..60).map(|n| format!("/parent-{n}")).collect();
    let mut owners = Vec::new();
    for (n, parent) in parents.iter().enumerate() {
        let mut owner = cluster[n % 3 + 1].synced_client();
        owner.create(parent);
        owner.ok(Request::create(
            &format!("{parent}/member"),
            "",
            flag::EPHEMERAL,
        ));
        owners.push(owner);
    }
    let relative_zxid = owners.last().unwrap().zxid_seen;
    owners.into_iter().for_each(|owner| owner.close());
    let before = cluster.agreed_tree();

    cluster.restart(&cluster.ids());
    assert_eq!(before.difference(&cluster.agreed_tree()), None);
    for id in cluster.ids() {
        let mut watcher = cluster[id].synced_client();
        let children = parents.iter().map(Into::into).collect();
        watcher.ok(Request::SetWatches {
            relative_zxid,
            lists: vec![Some(vec![]), Some(vec![]), Some(children)],
        });
        let events = watcher.events();
        assert!(
            events
                .iter()
                .all(|event| event.kind == event::CHILDREN_CHANGED)
        );
        let fired: Vec<_> = events.into_iter().map(|event| event.path).collect();
        assert_eq!(fired, parents, "on member {id}");
    }
}

#[test]
fn writes_and_sessions_cross_the_end_of_the_zxid_counter() {
    let mut cluster = Cluster::of_subjects(3, |setup| setup);
    cluster.tune(3, |setup| {
        setup.property("zookeeper.testingonly.initialZxid", u32::MAX - 50)
    });
    let mut cluster = cluster.formed();
    let mut client = cluster[1].synced_client();
    client.ok(Request::create("/mine", "", flag::EPHEMERAL));
    let (session, zxid_first) = (client.session.clone(), client.zxid_seen);
    assert!(
        zxid_first as u32 > u32::MAX - 50,
        "began at {zxid_first:#x}"
    );

    let mut acknowledged = Vec::new();
    let mut zxid = zxid_first;
    for path in (0..100).map(|n| format!("/{n}")) {
        match client.try_call(Request::create(&path, "", flag::PERSISTENT)) {
            Some(reply) if reply.err != err::CONNECTION_LOSS => {
                assert_eq!(reply.err, err::OK);
                assert!(reply.zxid > zxid, "{:#x} came after {zxid:#x}", reply.zxid);
                zxid = reply.zxid;
                acknowledged.push(path);
            }
            _ => client = cluster[1].session(&Handshake::resume(&session)),
        }
        if zxid >> 32 > zxid_first >> 32 {
            break;
        }
    }
    assert!(zxid >> 32 > zxid_first >> 32, "no new epoch by {zxid:#x}");

    // Member 3 would start each of its epochs near the end again.
    cluster.kill(&[3]);
    cluster.leader();
    cluster.start(&[3]);
    let tree = cluster.agreed_tree();
    assert_eq!(tree.0["/mine"].stat.ephemeral_owner, session.id);
    assert!(acknowledged.iter().all(|path| tree.has(path)));
}
