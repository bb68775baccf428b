//! The last batches before a crash: the saved mark, and the signs of a log that was cut short.

use std::time::Duration;

use super::rig::{BLOCK, Rig, Run};
use crate::hard_state::Doubt;
use crate::id::Zxid;
use crate::sim::Harm;
use crate::store::maintenance::{Job, Rewrite};
use crate::store::manifest::Manifest;
use crate::store::offline::audit;
use crate::store::{StoreError, recovery};

const TICK: Duration = Duration::from_millis(100);

/// As the runtime's timer does. Returns whether the mark was saved.
fn tick(run: &mut Run<'_>) -> Result<bool, StoreError> {
    run.rig.now.elapsed += TICK;
    run.tell_durable();
    Ok(run.maintain()? == Some(Job::Mark))
}

fn idle(run: &mut Run<'_>) -> Result<(), StoreError> {
    (0..8).try_for_each(|_| tick(run).map(drop))
}

/// Where a start would end, and whether it would doubt that.
fn recovered(rig: &Rig) -> (u64, bool) {
    let disk = rig.disk.clone();
    disk.kill();
    let [first, second] = [(); 2].map(|()| {
        let found = recovery::recover(&disk, &rig.layout, None).unwrap();
        (
            found.state.zxid.0,
            found.hard_state.doubt == Some(Doubt::Tail),
        )
    });
    assert_eq!(first, second, "a second start must remember");
    first
}

#[test]
fn after_an_idle_second_no_single_fault_passes_for_a_torn_write() {
    // The last txn is the first of its segment, or one in the middle.
    for txns in [8, 10] {
        let mut whole = Rig::new(1);
        let mut run = whole.start();
        run.write(txns);
        idle(&mut run).unwrap();
        // The rig checks that a start finds every acknowledged txn.
        for (mut rig, file, case) in whole.each_harmed() {
            let audited = audit::audit(&rig.disk, &rig.layout).and_then(|it| it.start);
            if let Some(error) = rig.try_start().err() {
                assert!(error.is_damage() && audited.is_err(), "{case}: {error}");
                assert!(error.to_string().contains(&format!("{file:?}")), "{case}");
            }
        }
    }
}

#[test]
fn a_wiped_segment_that_is_still_listed_as_a_spare_is_named() {
    let mut rig = Rig::new(1);
    let mut run = rig.start();
    run.write(7);
    run.propose(10);
    run.submit().unwrap();
    run.complete(0).unwrap();
    assert!(tick(&mut run).unwrap());
    let file = rig.segment(2);
    rig.disk.edit(&file, |bytes| bytes.fill(0));
    assert!(matches!(rig.refusal(), StoreError::Corrupt { path, offset: 0, .. } if path == file));
}

#[test]
fn the_mark_is_saved_before_other_work_and_only_when_it_has_moved() {
    let mut rig = Rig::new(1);
    let mut run = rig.start();
    assert!(!tick(&mut run).unwrap());
    let saves = (0..12).map(|_| {
        run.propose(10);
        run.submit().unwrap();
        run.complete(0).unwrap();
        run.mark_snapshot();
        let is_saved = tick(&mut run).unwrap();
        run.settle();
        is_saved
    });
    assert_eq!(Vec::from_iter(saves), [true, false, false, false].repeat(3));
    idle(&mut run).unwrap();
    assert!((0..8).all(|_| !tick(&mut run).unwrap()));
}

#[test]
fn a_crash_in_a_save_leaves_the_mark_before_it() {
    for (steps, seed) in (1..5).flat_map(|steps| (0..20).map(move |seed| (steps, seed))) {
        let mut rig = Rig::new(seed);
        let mut run = rig.start();
        for _ in 0..2 + seed % 2 {
            run.write(1);
            idle(&mut run).unwrap();
        }
        let marked = run.durable.0;
        run.write(1);
        run.rig.disk.fail_after(steps);
        _ = idle(&mut run);
        rig.disk.crash(&mut rig.rng);
        rig.clone().start();
        let zeroed = (marked * BLOCK) as usize;
        (rig.disk).edit(&rig.segment(1), |bytes| bytes[zeroed..].fill(0));
        assert!(rig.refusal().is_damage());
    }
}

#[test]
fn the_mark_vouches_for_nothing_that_is_unsynced() {
    for seed in 0..20 {
        let mut rig = Rig::new(seed);
        rig.config.force_sync = false;
        let mut run = rig.start();
        run.write(5);
        assert!((0..8).all(|_| !tick(&mut run).unwrap()));
        rig.disk.crash(&mut rig.rng);
        rig.start();
    }
}

#[test]
fn a_mark_beyond_a_cut_does_no_harm() {
    let mut whole = Rig::new(1);
    for steps in 1.. {
        let mut rig = whole.clone();
        let mut run = rig.start();
        run.write(10);
        idle(&mut run).unwrap();
        run.rig.disk.fail_after(steps);
        let is_done = run.rewrite(Rewrite::Truncate(Zxid(5))).is_ok();
        rig.disk.crash(&mut whole.rng);
        let (last, is_in_doubt) = recovered(&rig);
        assert!((last == 5 || (last == 10 && !is_done)) && !is_in_doubt);
        if is_done {
            return;
        }
    }
}

#[test]
fn a_mark_with_no_room_stops_nothing_and_is_saved_later() {
    let mut rig = Rig::new(1);
    let mut run = rig.start();
    run.write(3);
    run.rig.disk.lose(&run.rig.layout.mark());
    run.rig.disk.set_capacity(Some(run.rig.disk.used()));
    idle(&mut run).unwrap();
    run.rig.disk.set_capacity(None);
    idle(&mut run).unwrap();
    rig.disk.flip_bit(&rig.segment(1), 3 * BLOCK + 100);
    assert!(rig.refusal().is_damage());
}

#[test]
fn damage_that_no_mark_covers_leaves_a_doubt() {
    let in_identity = [0, 8, 15, 25].map(Harm::FlipBit);
    let elsewhere = [Harm::FlipBit(100), Harm::Zero, Harm::Misplace];
    // In a new segment, and in one that is reused.
    for (snapshots, txns) in [(0, 3), (8, 3)] {
        let mut whole = Rig::new(1);
        let mut run = whole.start();
        run.write_snapshots(snapshots);
        run.write(txns);
        let end = run.mark();
        let file = whole.layout.segment(end.position.segment);
        assert_eq!(recovered(&whole), (end.zxid.0, false));
        for harm in in_identity.into_iter().chain(elsewhere) {
            let rig = whole.clone();
            harm.strike(&rig.disk, &file, (end.position.offset / BLOCK - 1) as usize);
            assert_eq!(recovered(&rig), (end.zxid.0 - 1, true), "{harm:?}");
        }
    }
}

#[test]
fn so_does_damage_to_the_first_write_of_a_segment() {
    for zeroed in [0..BLOCK, BLOCK..2 * BLOCK, 0..8 * BLOCK] {
        let mut rig = Rig::new(1);
        rig.start().write(2);
        let mut run = rig.start();
        run.propose(10);
        run.submit().unwrap();
        run.complete(0).unwrap();
        let segment = run.mark().position.segment;
        rig.disk.edit(&rig.layout.segment(segment), |bytes| {
            bytes[zeroed.start as usize..zeroed.end as usize].fill(0)
        });
        assert_eq!(recovered(&rig), (2, true));
    }
}

#[test]
fn a_kill_leaves_no_doubt_whatever_a_reused_segment_held() {
    for block in [BLOCK, 2 * BLOCK] {
        let mut rig = Rig::new(1);
        (rig.block, rig.config.segment_bytes) = (block, 8 * block);
        for _ in 0..2 {
            let mut run = rig.start();
            for txn in 0..100 {
                run.propose_data(&vec![0; [9000, 10, 10][txn % 3]]);
                if txn % 5 == 0 {
                    run.mark_snapshot();
                }
                run.settle();
                assert_eq!(recovered(run.rig), (run.durable.0, false));
            }
        }
    }
}

#[test]
fn a_write_that_overtook_one_that_never_began_leaves_no_doubt() {
    let mut rig = Rig::new(1);
    let mut run = rig.start();
    run.write(2);
    (0..4).for_each(|_| run.propose(10));
    assert_eq!(run.take_writes().len(), 1);
    (0..2).for_each(|_| run.propose(10));
    run.submit().unwrap();
    run.complete(0).unwrap();
    assert_eq!(recovered(&rig), (2, false));
}

#[test]
fn the_zeros_of_a_format_1_segment_leave_no_doubt_and_are_not_reused() {
    let mut rig = Rig::new(1);
    rig.start().write(3);
    let mut manifest = Manifest::load(&rig.disk, &rig.layout).unwrap().unwrap();
    manifest.filled_from = manifest.next_segment;
    manifest.save(&rig.disk, &rig.layout).unwrap();
    for (segment, used) in [(1, 4 * BLOCK as usize), (2, 0), (3, 0)] {
        (rig.disk).edit(&rig.segment(segment), |bytes| bytes[used..].fill(0));
    }
    assert_eq!(recovered(&rig), (3, false));
    rig.start().write(1);
    assert_eq!(recovered(&rig), (4, false));
}
