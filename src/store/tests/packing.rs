//! Sparse segments are packed, and every reader finds the same history afterwards.

use std::time::Duration;

use super::replaced::kept;
use super::rig::{BLOCK, Rig, Run};
use super::salvage::salvaged;
use crate::config::Purge;
use crate::id::{Epoch, Zxid};
use crate::state::State;
use crate::store::maintenance::{Job, Rewrite};
use crate::store::manifest::Manifest;
use crate::store::offline::stored::Stored;
use crate::store::{Disk, Layout, recovery};

fn rig() -> Rig {
    let mut rig = Rig::new(1);
    (rig.packed_percent_max, rig.config.purge) = (50, Purge::Never);
    rig
}

/// Txns 1 to 42 are packed, and 43 to 45 are in the open segment.
fn packed(is_sealed: bool) -> Rig {
    let mut rig = rig();
    let mut run = rig.start();
    run.write(45);
    (0..10).for_each(|_| run.rest());
    if is_sealed {
        run.seal().unwrap();
    }
    rig
}

/// The segments that hold txns, with a `p` for each that is packed.
fn used(rig: &Rig) -> Vec<String> {
    let manifest = Manifest::load(&rig.disk, &rig.layout).unwrap().unwrap();
    let used = manifest.segments.iter().filter(|it| it.follows().is_some());
    let mark = |is_packed| if is_packed { "p" } else { "" };
    Vec::from_iter(used.map(|it| format!("{}{}", it.segment.number.0, mark(it.segment.is_packed))))
}

/// Runs maintenance until it has made so many steps of packing.
fn pack_steps(run: &mut Run<'_>, mut steps: usize) {
    while steps > 0 {
        run.rig.now.elapsed += Duration::from_millis(200);
        match run.maintain().unwrap() {
            Some(Job::Pack) => steps -= 1,
            None => return,
            Some(_) => {}
        }
    }
}

#[test]
fn segments_that_the_log_has_left_become_one_small_file() {
    let mut rig = packed(false);
    assert_eq!(used(&rig), ["6p", "7"]);
    let names = rig.disk.list(&rig.layout.log_dir).unwrap();
    let packed = Vec::from_iter(names.iter().filter(|it| it.contains("packed")));
    assert_eq!(packed, ["log.6.packed"]);
    let len = rig.disk.len(&rig.layout.log_dir.join(packed[0]));
    assert_eq!(len.unwrap(), 2 * BLOCK);
    assert_eq!(rig.start().state.zxid, Zxid(45));
}

#[test]
fn restarts_take_no_further_space() {
    let mut rig = rig();
    let used_after = |rig: &mut Rig, starts| {
        for _ in 0..starts {
            let mut run = rig.start();
            run.write(1);
            run.rest();
            run.seal().unwrap();
        }
        rig.disk.used()
    };
    assert_eq!(used_after(&mut rig, 5), used_after(&mut rig, 20));
}

#[test]
fn a_well_filled_segment_is_left_alone() {
    let mut rig = rig();
    let mut run = rig.start();
    for _ in 0..15 {
        run.propose(3800);
        run.rest();
    }
    assert_eq!(used(&rig), ["1", "2", "3"]);
}

#[test]
fn nothing_is_packed_while_a_command_reads_the_store() {
    let mut rig = rig();
    rig.is_pinned = true;
    let mut run = rig.start();
    run.write(10);
    run.rest();
    assert_eq!(used(run.rig), ["1", "2"]);
    run.rig.is_pinned = false;
    (0..2).for_each(|_| run.rest());
    assert_eq!(used(&rig), ["1p", "2"]);
}

#[test]
fn a_damaged_segment_is_not_packed_and_holds_up_no_other() {
    let mut rig = rig();
    rig.is_pinned = true;
    let mut run = rig.start();
    run.write(22);
    run.rig.disk.flip_bit(&run.rig.segment(2), 3 * BLOCK + 100);
    run.rig.is_pinned = false;
    (0..5).for_each(|_| run.rest());
    assert_eq!(used(run.rig), ["1p", "2", "3p", "4"]);

    let third = run.rig.layout.log_dir.join("log.3.packed");
    run.rig.disk.flip_bit(&third, BLOCK + 100);
    run.write(7);
    (0..5).for_each(|_| run.rest());
    assert_eq!(used(&rig), ["1p", "2", "3p", "4p", "5"]);
}

#[test]
fn a_full_disk_puts_packing_off_and_leaves_no_file_behind() {
    let mut rig = rig();
    rig.is_pinned = true;
    let mut run = rig.start();
    run.write(8);
    let before = run.rig.disk.used();
    run.rig.disk.set_capacity(Some(before + BLOCK));
    run.rig.is_pinned = false;
    (0..2).for_each(|_| run.rest());
    assert_eq!(
        (used(run.rig), run.rig.disk.used()),
        (vec!["1".into(), "2".into()], before)
    );
    run.rig.disk.set_capacity(None);
    (0..2).for_each(|_| run.rest());
    assert_eq!(used(&rig), ["1p", "2"]);
}

/// Writes 16 txns, and then takes so many steps of packing.
fn partly_packed(rig: &mut Rig, steps: usize) -> Run<'_> {
    rig.is_pinned = true;
    let mut run = rig.start();
    run.write(16);
    run.rig.is_pinned = false;
    run.rig.now.elapsed += Duration::from_secs(2);
    pack_steps(&mut run, steps);
    run
}

#[test]
fn a_leader_cuts_the_log_anywhere_at_any_step_of_packing() {
    for (last, steps) in (1..=16).flat_map(|last| (0..9).map(move |steps| (last, steps))) {
        let mut rig = rig();
        let mut run = partly_packed(&mut rig, steps);
        run.rewrite(Rewrite::Truncate(Zxid(last))).unwrap();
        run.rig.history.truncate(last as usize);
        run.rig.promised = Zxid(last);
        let stored = Stored::open(&run.rig.disk, &run.rig.layout).unwrap();
        run.state = stored.state_at(Zxid::UNKNOWN).unwrap().0;
        assert_eq!(run.state.zxid, Zxid(last));
        run.write(8);
        (0..5).for_each(|_| run.rest());

        let is_packed = Vec::from_iter(used(&rig).into_iter().map(|it| it.ends_with('p')));
        assert_eq!(is_packed, [true, false], "{last} {steps}");
        let lost = rig.clone();
        lost.manifests().iter().for_each(|it| lost.disk.lose(it));
        assert_eq!(salvaged(&lost).0, last + 8);
        assert_eq!(rig.start().state.zxid, Zxid(last + 8));
    }
}

#[test]
fn a_snap_sets_a_packed_history_aside_whole_at_any_step() {
    for steps in 0..9 {
        let mut rig = rig();
        let mut run = partly_packed(&mut rig, steps);
        let (old, zxid) = (run.rig.history[15], Zxid::new(Epoch(5), 0));
        let state = State::empty_at(zxid).freeze();
        (run.rewrite(Rewrite::Install(state, Box::default()))).unwrap();
        run.rest();
        assert_eq!(kept(&rig.disk, &rig.layout), [old]);
        let names = rig.disk.list(&rig.layout.log_dir).unwrap();
        assert!(!names.iter().any(|it| it.contains("packed")), "{names:?}");
        let recovered = recovery::recover(&rig.disk, &rig.layout, None).unwrap();
        assert_eq!(recovered.state.zxid, zxid);
    }
}

#[test]
fn after_any_single_fault_a_start_has_everything_or_names_the_file() {
    let mut refused = 0;
    for (mut rig, file, case) in packed(true).each_harmed() {
        let (through, lost) = salvaged_or_none(&rig);
        assert_eq!(lost, 45 - through, "{case}");
        if let Some(error) = rig.try_start().err() {
            assert!(
                error.to_string().contains(&format!("{file:?}")),
                "{case}: {error}"
            );
            refused += usize::from(file.extension() == Some("packed".as_ref()));
        }
    }
    assert!(refused > 5);
}

/// The last txn kept, which may be none, and how many are told as lost.
fn salvaged_or_none(rig: &Rig) -> (u64, u64) {
    let mut rig = rig.clone();
    rig.history
        .push((Zxid::ZERO, State::default().tree.digest()));
    let (through, lost, _) = salvaged(&rig);
    (through, lost.len() as u64)
}

#[test]
fn purge_removes_packed_segments() {
    let mut rig = packed(true);
    rig.config.purge = Purge::AfterSnapshot;
    let mut run = rig.start();
    run.rig.is_pinned = true;
    run.write_snapshots(4);
    run.rig.is_pinned = false;
    (0..2).for_each(|_| run.rest());
    let names = rig.disk.list(&rig.layout.log_dir).unwrap();
    assert!(!names.contains(&"log.6.packed".into()), "{names:?}");
    assert!(names.iter().any(|it| Layout::is_data(it)));
    rig.start();
}

#[test]
fn a_log_with_no_spare_gets_a_smaller_one_sooner() {
    let mut rig = Rig::new(1);
    (rig.config.segment_bytes, rig.segment_bytes_min) = (16 << 20, Some(1 << 20));
    (rig.config.batch_txns_max, rig.config.purge) = (1, Purge::Never);
    let mut run = rig.start();
    let fill_one = |run: &mut Run<'_>| {
        let size = run.spares[run.spares.len() - 2].size;
        (0..size / (64 << 10)).for_each(|_| run.propose(60 << 10));
    };
    while run.spares.last().unwrap().size < 8 << 20 {
        fill_one(&mut run);
        run.settle();
    }
    // The log uses every spare, and then the device takes a second for each step.
    (0..3).for_each(|_| fill_one(&mut run));
    run.submit().unwrap();
    while !run.in_flight.is_empty() {
        run.complete(0).unwrap();
        run.submit().unwrap();
    }
    let made = run.spares.len();
    while run.spares.len() == made {
        run.rig.now.elapsed += Duration::from_secs(1);
        run.maintain().unwrap();
    }
    assert_eq!(run.spares[made].size, 2 << 20);
}
