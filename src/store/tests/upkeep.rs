//! Purge, spares and a full disk.

use std::time::Duration;

use super::rig::{BLOCK, Rig, Run};
use crate::config::Purge;
use crate::id::Zxid;
use crate::processor::{Input, StoreEvent};
use crate::store::maintenance::Rewrite;
use crate::store::{Disk, recovery};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn purge_after_each_snapshot_bounds_the_files() {
    let mut rig = Rig::new(1);
    rig.start().write_snapshots(20);
    assert_eq!(rig.snapshots(), [126, 133, 140]);
    // A manifest, the reserve, two segments in use, two spares and one to recycle.
    assert_eq!(rig.disk.list(&rig.layout.log_dir).unwrap().len(), 7);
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
    assert!(run.inputs.iter().any(|report| matches!(
        report,
        Input::Store(StoreEvent::SnapshotEnded { bytes: None })
    )));
    let files = run.rig.disk.files();
    assert!(
        !files
            .keys()
            .any(|file| file.extension() == Some("tmp".as_ref()))
    );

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
        run.maintain().unwrap();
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
        while let Ok(Some(_)) = run.maintain() {}
        let has_failed = rig.disk.has_failed();
        rig.disk.crash(&mut rig.rng);
        let snapshot = rig.try_start().unwrap().summary.snapshot;
        assert_eq!(rig.snapshots().len(), snapshot.iter().len());
        if !has_failed {
            return assert_eq!(snapshot, Some(Zxid(300)));
        }
    }
}

fn space_reports(reports: &[Input]) -> Vec<bool> {
    let each = reports.iter().filter_map(|report| match report {
        Input::Store(StoreEvent::Space { is_full }) => Some(*is_full),
        _ => None,
    });
    each.collect()
}

#[test]
fn a_full_disk_is_reported_while_the_log_has_room_and_only_if_purge_does_not_help() {
    for (purge, told) in [(Purge::Every(HOUR), &[][..]), (Purge::Never, &[true])] {
        let mut rig = Rig::new(1);
        rig.config.purge = purge;
        let mut run = rig.start();
        run.write_snapshots(6);
        run.rig.disk.set_capacity(Some(run.rig.disk.used()));
        run.write(1);
        assert_eq!(space_reports(&run.inputs), told);
        run.write(13);
        assert_eq!(run.durable, Zxid(56));

        run.rig.disk.set_capacity(None);
        run.rig.now.elapsed += Duration::from_millis(200);
        run.settle();
        assert_ne!(space_reports(&run.inputs).last(), Some(&true));
    }
}

#[test]
fn a_server_starts_and_saves_its_epochs_with_no_byte_free() {
    let mut rig = Rig::new(1);
    rig.start().write(3);
    rig.disk.set_capacity(Some(rig.disk.used()));
    let mut run = rig.start();
    run.save_next_epoch();
    run.write(1);
    assert_eq!((run.durable.counter(), run.rig.promised_epoch.0), (4, 1));
}

#[test]
fn a_cut_on_a_full_disk_waits_for_room_and_is_not_reported_before() {
    let mut rig = Rig::new(1);
    let mut run = rig.start();
    run.write(10);
    run.rig.disk.set_capacity(Some(0));
    run.begin_rewrite(Rewrite::Truncate(Zxid(5)));
    let is_cut_at = |run: &mut Run<'_>, elapsed| {
        run.rig.now.elapsed = elapsed;
        run.settle();
        run.inputs
            .iter()
            .any(|it| matches!(it, Input::Store(StoreEvent::Truncated(Some(_)))))
    };
    assert!(!is_cut_at(&mut run, Duration::ZERO));
    run.rig.disk.set_capacity(None);
    assert!(is_cut_at(&mut run, Duration::from_secs(1)));
    let state = recovery::recover(&rig.disk, &rig.layout, None)
        .unwrap()
        .state;
    assert_eq!(state.zxid, Zxid(5));
}

#[test]
fn purge_keeps_a_whole_snapshot_though_the_newest_three_are_damaged() {
    let mut rig = Rig::new(1);
    rig.config.purge = Purge::Never;
    rig.start().write_snapshots(5);
    for zxid in [21, 28, 35] {
        rig.disk.flip_bit(&rig.snapshot(zxid), 50);
    }
    rig.config.purge = Purge::AfterSnapshot;
    rig.start();
    assert_eq!(rig.start().summary.snapshot, Some(Zxid(14)));
}
