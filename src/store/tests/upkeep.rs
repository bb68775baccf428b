//! Purge, spares and a full disk.

use std::time::Duration;

use super::rig::{BLOCK, Rig};
use crate::config::Purge;
use crate::id::Zxid;
use crate::store::keeper::Report;
use crate::store::{Disk, recovery};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn purge_after_each_snapshot_bounds_the_files() {
    let mut rig = Rig::new(1);
    rig.start().write_snapshots(20);
    assert_eq!(rig.snapshots(), [126, 133, 140]);
    // A manifest, two segments in use, two spares and one to recycle.
    assert_eq!(rig.disk.list(&rig.layout.log_dir).unwrap().len(), 6);
}

#[test]
fn purge_by_interval_runs_then_and_at_each_start() {
    let mut rig = Rig::new(1);
    (rig.config.purge, rig.config.snapshots_kept) = (Purge::Every(HOUR), 4);
    let mut run = rig.start();
    run.write_snapshots(6);
    assert_eq!(run.rig.snapshots().len(), 6);
    run.rig.now.elapsed += HOUR;
    run.settle();
    assert_eq!(run.rig.snapshots(), [21, 28, 35, 42]);
    run.write_snapshots(1);
    assert_eq!(rig.snapshots().len(), 5);
    rig.start();
    assert_eq!(rig.snapshots(), [28, 35, 42, 49]);
}

#[test]
fn a_full_disk_hurries_purge_unless_it_is_off() {
    for (purge, kept) in [(Purge::Every(HOUR), 3), (Purge::Never, 6)] {
        let mut rig = Rig::new(1);
        rig.config.purge = purge;
        let mut run = rig.start();
        run.write_snapshots(6);
        run.rig.disk.set_capacity(Some(run.rig.disk.used() + BLOCK));
        run.write(1);
        assert_eq!(rig.snapshots().len(), kept);
    }
}

#[test]
fn writes_wait_on_a_full_disk_and_then_go_on() {
    let mut rig = Rig::new(1);
    let mut run = rig.start();
    run.rig.disk.set_capacity(Some(run.rig.disk.used() + 500));
    run.write(14);
    run.mark_snapshot();
    run.write(3);
    assert_eq!(run.durable, Zxid(14));
    assert!(
        run.reports
            .iter()
            .any(|report| matches!(report, Report::SnapshotEnded { bytes: None }))
    );
    let files = run.rig.disk.files();
    assert!(!files.keys().any(|file| file.extension().unwrap() == "tmp"));

    run.rig.disk.set_capacity(None);
    run.rig.now.elapsed += Duration::from_secs(1);
    run.settle();
    assert_eq!(run.durable, Zxid(17));
    rig.start();
}

#[test]
fn files_kept_for_reuse_make_way_for_the_manifest() {
    let mut rig = Rig::new(1);
    let mut run = rig.start();
    run.write_snapshots(5);
    run.rig.disk.set_capacity(Some(run.rig.disk.used()));
    run.seal().unwrap();
    rig.start();
}

#[test]
fn an_unfinished_file_that_fills_the_disk_does_not_stop_the_start() {
    let mut rig = Rig::new(1);
    rig.start().write(3);
    let layout = rig.layout.clone();
    for file in [layout.unfinished_segment(), layout.unfinished_snapshot()] {
        rig.disk.set_capacity(None);
        rig.disk.write(&file, 0, &[0; 8192]).unwrap();
        rig.disk.set_capacity(Some(rig.disk.used()));
        rig.start();
    }
}

#[test]
fn a_log_that_outruns_its_spares_does_not_starve_snapshots() {
    let mut rig = Rig::new(1);
    let mut run = rig.start();
    for _ in 0..200 {
        (0..3).for_each(|_| run.propose(0));
        if run.marked.is_none() {
            run.mark_snapshot();
        }
        (0..24).for_each(|_| run.propose(0));
        run.submit().unwrap();
        while !run.in_flight.is_empty() {
            run.complete(0).unwrap();
            run.submit().unwrap();
        }
        run.keep().unwrap();
    }
    assert!((3..=4).contains(&rig.snapshots().len()));
    assert!(rig.disk.len(&rig.segment(1)).is_err(), "nothing was purged");
}

#[test]
fn segments_left_by_restarts_count_towards_a_snapshot() {
    let mut rig = Rig::new(1);
    (0..4).for_each(|_| rig.start().write(1));
    let growth = recovery::recover(&rig.disk, &rig.layout, None)
        .unwrap()
        .growth;
    assert!(growth.txns > rig.config.snap_count);
    assert_eq!(growth.bytes, 4 * rig.config.segment_bytes);
}

#[test]
fn files_of_several_steps_survive_a_crash_at_each() {
    let mut rig = Rig::new(1);
    rig.config.segment_bytes = 3 << 20;
    let mut run = rig.start();
    (0..300).for_each(|_| run.propose(8000));
    run.settle();
    run.seal().unwrap();
    // So that the next run has to make its spares.
    (2..=3).for_each(|number| rig.disk.lose(&rig.segment(number)));
    for calls in 1.. {
        let mut rig = rig.clone();
        let mut run = rig.try_start().unwrap();
        run.rig.disk.fail_after(calls);
        run.mark_snapshot();
        while let Ok(Some(_)) = run.keep() {}
        let has_failed = rig.disk.has_failed();
        rig.disk.crash(&mut rig.rng);
        let snapshot = rig.try_start().unwrap().summary.snapshot;
        assert_eq!(rig.snapshots().len(), snapshot.iter().len());
        if !has_failed {
            return assert_eq!(snapshot, Some(Zxid(300)));
        }
    }
}
