//! The history that purge keeps for restores, and purging by hand.

use std::time::Duration;

use super::rig::{BLOCK, Rig};
use crate::config::{Config, Purge};
use crate::id::Zxid;
use crate::sim::SimDisk;
use crate::store::maintenance::purge_request;
use crate::store::maintenance::retention::Policy;
use crate::store::manifest::{Base, Manifest};
use crate::store::offline::audit::audit;
use crate::store::offline::purge;
use crate::store::offline::stored::Stored;
use crate::store::{Disk, StoreError, reserve};

const SEGMENT: u64 = 8 * BLOCK;
const THREE: Policy = Policy {
    keep: 3,
    history: None,
};

fn with_history() -> Rig {
    let mut rig = Rig::new(1);
    rig.config.history = Config::new("/data".into()).history;
    rig
}

/// The first txn that can be restored to. All after it must be whole.
fn first_moment(rig: &Rig) -> u64 {
    let spans = audit(&rig.disk, &rig.layout).unwrap().spans;
    assert!(matches!(&spans[..], [span] if span.damage.is_none() && span.last == rig.promised));
    spans[0].first.0
}

#[test]
fn by_default_the_log_stays_and_snapshots_are_thinned_out() {
    let mut rig = with_history();
    rig.start().write_snapshots(20);
    assert_eq!(rig.snapshots(), [7, 126, 133, 140]);
    assert_eq!(first_moment(&rig), 0);
}

#[test]
fn history_keeps_within_its_bound_and_uses_most_of_it() {
    let mut rig = with_history();
    rig.config.history.bytes_max = 32 * SEGMENT;
    let mut run = rig.start();
    run.write_snapshots(40);
    for _ in 0..20 {
        run.write_snapshots(1);
        // Beyond history: the log of three snapshots, two spares, four to reuse, and the snapshots.
        assert!(run.rig.disk.used() <= (32 + 12) * SEGMENT + 2 * reserve::BYTES as u64);
        assert!(first_moment(run.rig) <= run.durable.0 - 20 * 7);
    }
}

#[test]
fn a_full_disk_gives_history_up_a_piece_at_a_time() {
    let mut rig = with_history();
    rig.config.history.bytes_max = 64 * SEGMENT;
    let mut run = rig.start();
    run.write_snapshots(30);
    let mut moments = vec![first_moment(run.rig)];
    for _ in 0..5 {
        // Room for a manifest or so, and not for this snapshot.
        run.rig
            .disk
            .set_capacity(Some(run.rig.disk.used() + 2 * BLOCK));
        run.mark_snapshot();
        run.settle();
        moments.push(first_moment(run.rig));
    }
    assert_eq!(moments, [0, 63, 119, 175, 196, 196]);
}

#[test]
fn writes_go_on_in_the_space_of_history_once_no_reader_needs_it() {
    let mut rig = with_history();
    let mut run = rig.start();
    run.write_snapshots(10);
    run.rig.is_pinned = true;
    run.rig.disk.set_capacity(Some(run.rig.disk.used() + BLOCK));
    run.write(30);
    assert!(run.durable < Zxid(100));
    assert_eq!(first_moment(run.rig), 0);
    run.rig.is_pinned = false;
    for _ in 0..4 {
        run.rig.now.elapsed += Duration::from_secs(1);
        run.settle();
    }
    assert_eq!(run.durable, Zxid(100));
    assert_eq!(first_moment(&rig), 56);
}

#[test]
fn history_stays_if_the_reader_that_filled_the_disk_gives_the_space_back() {
    let mut rig = with_history();
    let mut run = rig.start();
    run.write_snapshots(10);
    run.rig.is_pinned = true;
    run.rig.disk.set_capacity(Some(run.rig.disk.used() + BLOCK));
    run.write(8);
    run.rig.is_pinned = false;
    run.rig.disk.set_capacity(None);
    run.rig.now.elapsed += Duration::from_secs(1);
    run.settle();
    assert_eq!(first_moment(&rig), 0);
}

/// A segment that has to be made is written twice, so history must not keep a busy log from
/// reusing them.
#[test]
fn a_busy_new_store_soon_makes_no_more_segments() {
    let mut rig = with_history();
    rig.block = 256 << 10;
    rig.config.segment_bytes = 8 * rig.block;
    let mut run = rig.start();
    let mut used_after = |snapshots, seconds| {
        run.rig.now.elapsed += Duration::from_secs(seconds);
        run.write_snapshots(snapshots);
        run.rig.disk.used() >> 20
    };
    let full = used_after(75, 0);
    assert!((120..150).contains(&full), "{full} MiB");
    assert!(used_after(20, 0) <= full + 2);
    assert!(used_after(25, 40) >= full + 30, "history grows with time");
}

#[test]
fn a_running_server_purges_when_asked_though_purging_is_off() {
    let mut rig = Rig::new(1);
    rig.config.purge = Purge::Never;
    let mut run = rig.start();
    run.write_snapshots(6);
    purge_request::write(&run.rig.disk, &run.rig.layout, THREE).unwrap();
    run.rig.now.elapsed += Duration::from_secs(2);
    run.settle();
    assert!(run.rig.disk.len(&run.rig.layout.purge_request()).is_err());
    run.write_snapshots(1);
    assert_eq!(rig.snapshots(), [28, 35, 42, 49]);
    assert_eq!(first_moment(&rig), 28);
}

#[test]
fn a_purge_by_hand_counts_whole_snapshots_and_survives_a_crash_at_each_step() {
    let mut rig = Rig::new(1);
    rig.config.purge = Purge::Never;
    rig.start().write_snapshots(6);
    rig.disk.flip_bit(&rig.snapshot(42), 100);
    let work = |disk: &SimDisk| -> Result<(), StoreError> {
        let stored = Stored::open(disk, &rig.layout)?;
        let surplus = purge::survey(&stored, THREE, 0)?;
        purge::remove(stored, &surplus)
    };
    for steps in 1.. {
        let mut rig = rig.clone();
        rig.disk.fail_after(steps);
        if work(&rig.disk).is_ok() {
            assert_eq!(rig.snapshots(), [21, 28, 35, 42]);
            return assert_eq!(first_moment(&rig), 21);
        }
        rig.disk.crash(&mut rig.rng);
        assert!(first_moment(&rig) <= 21);
        rig.start();
    }
}

#[test]
fn a_new_tree_stays_the_base_when_only_an_empty_segment_goes() {
    let mut rig = Rig::new(1);
    rig.start().write(1);
    let mut manifest = Manifest::load(&rig.disk, &rig.layout).unwrap().unwrap();
    let mut next = manifest.segments[0];
    next.segment.number.0 += 1;
    manifest.segments[1] = next;
    assert_eq!(manifest.unlist_through(Zxid::ZERO).len(), 1);
    assert_eq!(manifest.base, Base::Empty);
}
