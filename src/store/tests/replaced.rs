//! What a SNAP replaces is set aside, within bounds.

use std::path::Path;

use super::rig::{BLOCK, Rig, Run};
use super::shared::Shared;
use crate::id::{Epoch, Zxid};
use crate::processor::{Input, StoreEvent};
use crate::sim::SimDisk;
use crate::state::State;
use crate::store::maintenance::Rewrite;
use crate::store::manifest::Manifest;
use crate::store::offline::stored::Stored;
use crate::store::{Disk, Layout, Space, StoreError, recovery, replaced};

const DAY_MS: i64 = 24 * 3600 * 1000;

fn snap(run: &mut Run<'_>, zxid: Zxid) -> Result<(), StoreError> {
    run.state = State::empty_at(zxid);
    run.rewrite(Rewrite::Install(run.state.freeze(), Box::default()))
}

/// Replaces a history of one txn in each of these epochs.
fn replace_in(run: &mut Run<'_>, epochs: std::ops::RangeInclusive<u32>) {
    for epoch in epochs {
        snap(run, Zxid::new(Epoch(epoch), 0)).unwrap();
        run.write(1);
    }
    snap(run, Zxid::new(Epoch(99), 0)).unwrap();
    run.settle();
}

/// The last txn and the digest of each state that is set aside, in order. Each must be whole.
pub fn kept(disk: &SimDisk, layout: &Layout) -> Vec<(Zxid, u64)> {
    let slots = Layout::REPLACED_SLOTS.map(|slot| layout.replaced(slot));
    let held = slots.filter(|files| replaced::has_data(disk, files).unwrap());
    let mut kept = Vec::from_iter(held.map(|files| {
        let stored = Stored::open(disk, &files).unwrap();
        stored.verify_checksums().unwrap();
        let (state, _) = stored.state_at(Zxid::UNKNOWN).unwrap();
        (state.zxid, state.tree.digest())
    }));
    kept.sort();
    kept
}

fn epochs_kept(disk: &SimDisk, layout: &Layout) -> Vec<u32> {
    Vec::from_iter(kept(disk, layout).iter().map(|(zxid, _)| zxid.epoch().0))
}

#[test]
fn through_any_crash_the_old_history_is_in_place_or_set_aside_whole() {
    // The SNAP's zxid is that of an old snapshot.
    let zxid = Zxid(14);
    for (log_dir, force_sync) in [("/log", true), ("/data", true), ("/log", false)] {
        'steps: for steps in 1.. {
            let mut rig = Rig::new(steps);
            rig.layout = Layout::new(Path::new("/data"), Path::new(log_dir));
            rig.config.force_sync = force_sync;
            let mut run = rig.start();
            run.write_snapshots(4);
            run.write(3);
            run.rig.disk.fail_after(steps);
            let is_done = snap(&mut run, zxid).is_ok();
            let old = *rig.history.last().unwrap();
            for second in 0..12 {
                let disk = rig.disk.clone();
                match second {
                    0 => disk.kill(),
                    _ => disk.crash(&mut rig.rng),
                }
                // The start that finishes the install is cut short too.
                disk.fail_after(1 + 2 * second);
                _ = recovery::recover(&disk, &rig.layout, None);
                disk.crash(&mut rig.rng);
                let state = recovery::recover(&disk, &rig.layout, None).unwrap().state;
                let found = (state.zxid, state.tree.digest());
                if found == (zxid, State::default().tree.digest()) {
                    assert_eq!(kept(&disk, &rig.layout), [old], "at step {steps}");
                } else {
                    assert!(!is_done && kept(&disk, &rig.layout).is_empty());
                    assert!(found == old || !force_sync, "at step {steps}");
                }
            }
            if is_done {
                assert!(steps > 20);
                break 'steps;
            }
        }
    }
}

#[test]
fn the_newest_three_stay_and_an_empty_history_takes_no_slot() {
    let mut rig = Rig::new(1);
    let mut run = rig.start();
    replace_in(&mut run, 1..=5);
    for epoch in 100..104 {
        snap(&mut run, Zxid::new(Epoch(epoch), 0)).unwrap();
    }
    assert_eq!(epochs_kept(&rig.disk, &rig.layout), [3, 4, 5]);
}

#[test]
fn a_snap_with_no_txn_after_it_is_a_history() {
    let (mut rig, mut other) = (Rig::new(1), Rig::new(2));
    let mut source = other.start();
    source.write(1);
    let mut run = rig.start();
    (run.rewrite(Rewrite::Install(source.state.freeze(), Box::default()))).unwrap();
    snap(&mut run, Zxid(7)).unwrap();
    assert_eq!(kept(&rig.disk, &rig.layout), other.history);
}

#[test]
fn size_takes_all_but_the_newest_and_age_that_too() {
    let mut whole = Rig::new(1);
    replace_in(&mut whole.start(), 1..=3);
    let manifest = Manifest::load(&whole.disk, &whole.layout).unwrap().unwrap();
    // Each holds a segment of 8 blocks and a small snapshot.
    for (volume_blocks, days, is_pinned, left) in [
        (120, 7, false, &[1, 2, 3][..]),
        (80, 0, false, &[2, 3]),
        (20, 0, false, &[3]),
        (120, 8, false, &[]),
        (20, 8, true, &[1, 2, 3]),
    ] {
        let rig = whole.clone();
        let (mut disk, total) = (Shared::new(&rig.disk), volume_blocks * BLOCK);
        (disk.space, disk.is_pinned) = (Some(Space { total, free: total }), is_pinned);
        disk.written_ms = Some(0);
        replaced::expire(&disk, &rig.layout, manifest.store, days * DAY_MS).unwrap();
        assert_eq!(epochs_kept(&rig.disk, &rig.layout), left);
    }
}

#[test]
fn a_full_disk_takes_the_oldest_and_refuses_no_write() {
    let mut rig = Rig::new(1);
    let mut run = rig.start();
    replace_in(&mut run, 1..=3);
    run.rig.disk.set_capacity(Some(run.rig.disk.used()));
    run.write(1);
    assert_eq!(epochs_kept(&run.rig.disk, &run.rig.layout), [2, 3]);
    run.write(14);
    assert_eq!(epochs_kept(&run.rig.disk, &run.rig.layout), [0; 0]);
    let is_full = |it: &Input| matches!(it, Input::Store(StoreEvent::Space { is_full: true }));
    assert!(!run.inputs.iter().any(is_full));
}

#[test]
fn a_snap_that_only_just_fits_keeps_the_old_history() {
    let mut rig = Rig::new(1);
    let mut run = rig.start();
    run.write(3);
    for room in (0..2000).step_by(100) {
        let mut rig = rig.clone();
        let mut run = rig.start();
        let disk = &run.rig.disk;
        disk.write(&run.rig.layout.unfinished_segment(), 0, &[0; 500])
            .unwrap();
        disk.set_capacity(Some(disk.used() + room));
        snap(&mut run, Zxid(7)).unwrap();
        assert_eq!(kept(&rig.disk, &rig.layout), rig.history[2..], "{room}");
    }
}
