//! DIFF, TRUNC and SNAP between the two programs: each is forced, and shown to have happened.

use super::load::Load;
use super::writes::{fill, strand};
use super::{Mix, in_mixes};
use crate::support::{Cluster, Id, Seat, Setup, SyncKind, wait_until};

/// More than the 500 txns that ZooKeeper keeps in memory.
const BEYOND_MEMORY: usize = 700;

in_mixes!(diff_from_memory);
in_mixes!(diff_from_log_files);
in_mixes!(trunc);
in_mixes!(a_tail_from_an_older_epoch_is_discarded);
in_mixes!(snap_under_load);

fn diff_from_memory(mix: Mix) {
    let mut cluster = learner_first(&mix, |setup| setup).formed();
    fall_behind(&mut cluster, 100);
    let from_files = log_diffs(&cluster, 3);
    join(&mut cluster, 1, SyncKind::Diff);
    assert_eq!(log_diffs(&cluster, 3), from_files);
    assert_lasts(&mut cluster, 1, "/missed/99");
}

fn diff_from_log_files(mix: Mix) {
    // Zero lifts ZooKeeper's limit on how much of its log files it will read.
    let mut cluster = learner_first(&mix, |setup| setup.key("snapshotSizeFactor", 0)).formed();
    fall_behind(&mut cluster, BEYOND_MEMORY);
    let leader = cluster.restart(&[2, 3]);
    fill(&cluster[leader], "/later", 10);
    let from_files = log_diffs(&cluster, leader);
    join(&mut cluster, 1, SyncKind::Diff);
    assert_eq!(
        log_diffs(&cluster, leader),
        from_files.map(|count| count + 1)
    );
    assert_lasts(&mut cluster, 1, "/missed/0");
}

fn trunc(mix: Mix) {
    let mut cluster = with_deposed_leader(&mix);
    join(&mut cluster, 3, SyncKind::Trunc);
    assert_tail_is_gone(&mut cluster);
}

fn a_tail_from_an_older_epoch_is_discarded(mix: Mix) {
    let mut cluster = with_deposed_leader(&mix);
    fill(&cluster[1], "/new-epoch", 10);
    // ZooKeeper will not truncate when the next txn is of another epoch either.
    join(&mut cluster, 3, SyncKind::Snap);
    assert_tail_is_gone(&mut cluster);
}

/// The tree is large enough that writes land while ZooKeeper streams it, which makes it fuzzy.
fn snap_under_load(mix: Mix) {
    // Keeps ZooKeeper from serving an empty learner out of its log files.
    let mut cluster = learner_first(&mix, |setup| setup.key("snapshotSizeFactor", -1));
    cluster.start(&[2, 3]);
    cluster.leader();
    // ZooKeeper walks in hash order, so put bulk on both sides of the load's nodes.
    for parent in ["/a", "/b", "/y", "/z"] {
        fill(&cluster[3], parent, 2000);
    }
    let load = Load::start(&cluster, &[2, 3]);
    join(&mut cluster, 1, SyncKind::Snap);
    load.progress(&[2, 3]);
    load.verify(&mut cluster);
    cluster.restart(&[1]);
    cluster.agreed_tree();
}

fn learner_first(mix: &Mix, tune: fn(Setup) -> Setup) -> Cluster {
    Cluster::new(
        [&mix.learner, &mix.leader, &mix.leader].map(Seat::voter),
        tune,
    )
}

fn fall_behind(cluster: &mut Cluster, count: usize) {
    fill(&cluster[3], "/seen", 10);
    wait_until("member 1 logs the writes", || {
        cluster[1].has_on_disk("/seen/9")
    });
    cluster.kill(&[1]);
    fill(&cluster[3], "/missed", count);
}

/// Member 3 is down with a proposal that nobody else has; the others have committed nothing since.
fn with_deposed_leader(mix: &Mix) -> Cluster {
    let seats = [&mix.leader, &mix.leader, &mix.learner].map(Seat::voter);
    let mut cluster = Cluster::new(seats, |setup| setup).formed();
    fill(&cluster[3], "/kept", 10);
    strand(&mut cluster, 3, "/stranded");
    cluster.start(&[1, 2]);
    cluster.leader();
    cluster
}

#[track_caller]
fn join(cluster: &mut Cluster, learner: Id, kind: SyncKind) {
    let leader = cluster.leader();
    let counter = match kind {
        SyncKind::Diff => "zk_diff_count",
        SyncKind::Snap => "zk_snap_count",
        SyncKind::Trunc if cluster[leader].is_ringkeeper() => "zk_trunc_count",
        SyncKind::Trunc => "zk_diff_count",
    };
    let count = cluster[leader].metric(counter);
    cluster.start(&[learner]);
    assert_eq!(cluster.leader(), leader);
    assert_eq!(cluster[learner].first_sync(), kind);
    assert_eq!(cluster[leader].metric(counter), count + 1, "{counter}");
}

/// ZooKeeper does not count these.
fn log_diffs(cluster: &Cluster, leader: Id) -> Option<u64> {
    let leader = &cluster[leader];
    leader
        .is_ringkeeper()
        .then(|| leader.metric("zk_log_diff_count"))
}

/// What a learner caught up on must be on its disk too.
#[track_caller]
fn assert_lasts(cluster: &mut Cluster, learner: Id, path: &str) {
    assert!(cluster.agreed_tree().has(path));
    cluster.restart(&[learner]);
    assert!(cluster.agreed_tree().has(path));
}

#[track_caller]
fn assert_tail_is_gone(cluster: &mut Cluster) {
    assert_lasts(cluster, 3, "/kept/9");
    assert_eq!(cluster[3].synced_client().stat("/stranded"), None);
}
