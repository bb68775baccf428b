//! Damage that no crash explains.

use std::path::Path;

use super::rig::{BLOCK, Rig};
use crate::id::Zxid;
use crate::store::{Disk, StoreError, preamble};

/// Inside a batch's header, and inside its txn.
const IN_BATCH: [u64; 2] = [30, 100];

/// Txns 1 to 7 in segment 1, 8 to 14 in 2, and 15 to 17 in 3. Segments 4 and 5 are spares.
fn unsealed() -> Rig {
    let mut rig = Rig::new(1);
    rig.start().write(17);
    rig
}

fn sealed() -> Rig {
    let mut rig = Rig::new(1);
    let mut run = rig.start();
    run.write(17);
    run.seal().unwrap();
    rig
}

/// Snapshots 21, 28 and 35, with the log from 22 to 37.
fn purged() -> Rig {
    let mut rig = Rig::new(1);
    let mut run = rig.start();
    run.write_snapshots(5);
    run.write(2);
    assert_eq!(rig.snapshots(), [21, 28, 35]);
    rig
}

#[track_caller]
fn assert_corrupt(mut rig: Rig, segment: u64, at: u64) {
    match rig.refusal() {
        StoreError::Corrupt { path, offset, .. } => {
            assert_eq!((path, offset), (rig.segment(segment), at))
        }
        other => panic!("{other}"),
    }
}

fn flipped(rig: &Rig, file: &Path, offset: u64) -> Rig {
    let rig = rig.clone();
    rig.disk.flip_bit(file, offset);
    rig
}

#[test]
fn a_damaged_batch_below_a_mark_is_named() {
    for (rig, batches) in [(unsealed(), 16), (sealed(), 17)] {
        for (segment, at) in (0..batches).map(|batch| (1 + batch / 7, (1 + batch % 7) * BLOCK)) {
            for inside in IN_BATCH {
                let rig = flipped(&rig, &rig.segment(segment), at + inside);
                assert_corrupt(rig, segment, at);
            }
        }
    }
}

#[test]
fn damage_to_the_last_batch_after_a_crash_ends_the_log_there() {
    let mut rig = unsealed();
    let newest = rig.segment(3);
    rig.disk.flip_bit(&newest, 3 * BLOCK + 100);
    rig.promised = Zxid(16);
    let run = rig.start();
    assert_eq!(run.state.zxid, Zxid(16));
    assert_eq!(run.summary.unsealed_end, Some((newest, 3 * BLOCK)));
}

#[test]
fn recovery_seals_what_it_found() {
    let mut rig = unsealed();
    rig.start();
    rig.disk.flip_bit(&rig.segment(3), 3 * BLOCK + 100);
    assert_corrupt(rig, 3, 3 * BLOCK);
}

#[test]
fn only_an_unclean_stop_is_reported() {
    let mut rig = sealed();
    assert_eq!(rig.start().summary.unsealed_end, None);
    // That run may have acknowledged a first batch that is now damaged, header and all.
    let end = Some((rig.segment(3), 4 * BLOCK));
    assert_eq!(rig.start().summary.unsealed_end, end);
}

#[test]
fn a_damaged_segment_header_is_named() {
    for rig in [unsealed(), sealed()] {
        for segment in 1..=3 {
            for offset in [0, 20, 60, 91] {
                assert_corrupt(flipped(&rig, &rig.segment(segment), offset), segment, 0);
            }
            let wiped = rig.clone();
            let file = rig.segment(segment);
            wiped.disk.edit(&file, |bytes| bytes.fill(0));
            assert_corrupt(wiped, segment, 0);
        }
    }
}

#[test]
fn batches_vouch_for_a_segment_that_the_manifest_lists_as_a_spare() {
    let mut rig = Rig::new(1);
    let mut run = rig.start();
    run.write(7);
    for _ in 0..2 {
        run.propose(10);
        run.submit().unwrap();
        run.complete(0).unwrap();
    }
    assert_corrupt(flipped(&rig, &rig.segment(2), 20), 2, 0);
    assert_corrupt(flipped(&rig, &rig.segment(2), BLOCK + 100), 2, BLOCK);
    let last = 7 * BLOCK;
    assert_corrupt(flipped(&rig, &rig.segment(1), last + 100), 1, last);
}

#[test]
fn a_batch_from_another_place_does_not_pass() {
    let (rig, block) = (unsealed(), BLOCK as usize);
    let copy = |bytes: &mut Vec<u8>| bytes.copy_within(2 * block..3 * block, 3 * block);
    rig.disk.edit(&rig.segment(2), copy);
    assert_corrupt(rig, 2, 3 * BLOCK);
}

#[test]
fn a_missing_or_shortened_segment_is_named() {
    for (whole, listed) in [(unsealed(), 5), (sealed(), 3)] {
        for file in (1..=listed).map(|number| whole.segment(number)) {
            let mut rig = whole.clone();
            rig.disk.lose(&file);
            assert!(matches!(rig.refusal(), StoreError::Missing(path) if path == file));

            let mut rig = whole.clone();
            rig.disk.edit(&file, |bytes| bytes.truncate(8192));
            let error = rig.refusal();
            assert!(matches!(error, StoreError::Shortened { path, len: 8192, .. } if path == file));
        }
    }
}

#[test]
fn a_lost_segment_that_a_snapshot_covers_does_not_matter() {
    let mut rig = purged();
    rig.disk.lose(&rig.segment(4));
    rig.start().write_snapshots(3);
    rig.start();
}

#[test]
fn damaged_snapshots_fall_back_until_none_is_left() {
    let mut rig = purged();
    for (newest, next) in [(35, 28), (28, 21)] {
        let file = rig.snapshot(newest);
        let len = rig.disk.len(&file).unwrap();
        for offset in [0, 10, 20, 30, 38, 42, len / 2, len - 5, len - 1] {
            let mut damaged = flipped(&rig, &file, offset);
            assert_eq!(damaged.start().summary.snapshot, Some(Zxid(next)));
        }
        let cut_end = |bytes: &mut Vec<u8>| bytes.truncate(len as usize - 8);
        rig.disk.edit(&file, cut_end);
        assert_eq!(rig.clone().start().summary.snapshot, Some(Zxid(next)));
    }
    rig.disk.flip_bit(&rig.snapshot(21), 50);
    assert!(matches!(rig.refusal(), StoreError::NoSnapshot { .. }));
}

#[test]
fn an_unpurged_log_needs_no_snapshot() {
    let mut rig = Rig::new(1);
    rig.start().write_snapshots(1);
    rig.disk.flip_bit(&rig.snapshot(7), 50);
    assert_eq!(rig.start().summary.txns, 7);
}

#[test]
fn purge_counts_only_whole_snapshots() {
    let mut rig = purged();
    // Recovery does not read this one, so it is purge that must find it out.
    rig.disk.flip_bit(&rig.snapshot(28), 50);
    rig.start().write_snapshots(1);
    assert_eq!(rig.snapshots(), [21, 28, 35, 44]);
    for zxid in [35, 44] {
        rig.disk.flip_bit(&rig.snapshot(zxid), 50);
    }
    assert_eq!(rig.start().summary.snapshot, Some(Zxid(21)));
}

#[test]
fn a_snapshot_vouches_for_the_last_batch() {
    let mut rig = Rig::new(1);
    rig.start().write_snapshots(1);
    rig.disk.flip_bit(&rig.segment(1), 7 * BLOCK + 100);
    let error = rig.refusal();
    assert!(matches!(error, StoreError::LogBehind { path, .. } if path == rig.snapshot(7)));
}

#[test]
fn either_manifest_copy_is_enough_and_the_other_is_repaired() {
    let mut rig = purged();
    let [first, second] = rig.manifests();
    for file in [&first, &second, &first] {
        rig.disk.flip_bit(file, 40);
        rig.start();
    }
    for file in [&second, &first] {
        rig.disk.lose(file);
        rig.start();
    }
    for file in [&second, &first] {
        rig.disk.make_unreadable(file, 0);
        rig.start();
    }
    let mut unreadable = rig.clone();
    for file in [&first, &second] {
        unreadable.disk.make_unreadable(file, 0);
        rig.disk.flip_bit(file, 40);
    }
    assert!(matches!(unreadable.refusal(), StoreError::Disk(_)));
    assert!(matches!(rig.refusal(), StoreError::NoManifest(_)));
}

#[test]
fn a_manifest_older_than_the_log_is_refused() {
    let mut rig = sealed();
    let old = rig.disk.files();
    rig.start().write(3);
    for file in rig.manifests() {
        rig.disk.edit(&file, |bytes| bytes.clone_from(&old[&file]));
    }
    assert!(matches!(rig.refusal(), StoreError::Unlisted(path) if path == rig.segment(6)));
}

#[test]
fn half_a_store_is_refused() {
    let whole = unsealed();
    for dir in [&whole.layout.log_dir, &whole.layout.snapshot_dir] {
        let mut rig = whole.clone();
        rig.disk.lose(dir);
        assert!(matches!(rig.refusal(), StoreError::HalfMissing { empty, .. } if empty == *dir));
    }
}

#[test]
fn files_of_another_store_are_refused() {
    let (ours, mut other) = (unsealed(), Rig::new(2));
    other.start().write(17);
    let theirs = other.disk.files();
    let with_their = |file: &Path| {
        let rig = ours.clone();
        rig.disk.edit(file, |bytes| bytes.clone_from(&theirs[file]));
        rig
    };
    for file in ours.manifests() {
        let error = with_their(&file).refusal();
        assert!(matches!(error, StoreError::Foreign(_)));
    }
    assert_corrupt(with_their(&ours.segment(3)), 3, 0);
}

#[test]
fn a_later_format_is_refused() {
    for file in sealed().manifests() {
        let mut rig = sealed();
        rig.disk.edit(&file, |bytes| {
            bytes[7] = 3;
            *bytes = preamble::close(bytes[..bytes.len() - 4].to_vec());
        });
        assert!(matches!(rig.refusal(), StoreError::Version { path, version: 3 } if path == file));
    }
}

#[test]
fn no_store_is_made_unless_that_is_allowed() {
    let mut rig = Rig::new(1);
    rig.config.create_store = false;
    assert!(matches!(rig.refusal(), StoreError::Absent(_)));
}
