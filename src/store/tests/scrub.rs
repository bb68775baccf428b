//! Damage that comes while a server runs.

use std::time::Duration;

use super::rig::{BLOCK, Rig, Run};
use crate::metrics::Scrubbed;
use crate::processor::{Input, StoreEvent};
use crate::sim::Harm;
use crate::store::StoreChange;

fn scrubbing() -> Rig {
    let mut rig = Rig::new(1);
    rig.config.scrub_interval = Some(Duration::from_secs(60));
    rig
}

/// Lets time pass until a pass has ended.
fn scrub(run: &mut Run<'_>) -> Scrubbed {
    let last = |run: &Run<'_>| {
        let found = run.inputs.iter().rev().find_map(|report| match report {
            Input::Store(StoreEvent::Scrubbed(scrubbed)) => Some(*scrubbed),
            _ => None,
        });
        found.unwrap_or_default()
    };
    let passes = last(run).passes;
    run.tell_durable();
    while last(run).passes == passes {
        run.rig.now.elapsed += Duration::from_secs(1);
        run.settle();
    }
    last(run)
}

#[test]
fn whole_files_raise_no_alarm() {
    let mut rig = scrubbing();
    for _ in 0..3 {
        let mut run = rig.start();
        for txns in 0..9 {
            run.write(txns);
            run.roll();
            run.write_snapshots(txns % 2);
            assert_eq!(scrub(&mut run).finds, 0);
        }
    }
}

#[test]
fn damage_is_found_and_cured_before_a_start_needs_the_file() {
    let files = Rig::lived_in(false);
    let [manifest, _] = files.manifests();
    let cases = [
        (manifest, Harm::Zero, 0, false),
        (files.snapshot(21), Harm::FlipBit(100), 0, false),
        (files.snapshot(35), Harm::Remove, 0, true),
        (files.segment(4), Harm::BadSector, 0, false),
        (files.segment(6), Harm::FlipBit(30), 7, true),
        (files.segment(7), Harm::Misplace, 3, true),
        (files.segment(7), Harm::Zero, 0, true),
        (files.segment(7), Harm::BadSector, 6, true),
    ];
    for (file, harm, block, is_needed) in cases {
        let mut rig = scrubbing();
        let mut run = rig.start();
        run.write_snapshots(5);
        run.write(10);
        harm.strike(&run.rig.disk, &file, block);
        let found = scrub(&mut run);
        assert_eq!((found.finds, found.needs_cure), (1, is_needed), "{file:?}");
        if is_needed {
            run.roll();
            run.mark_snapshot();
            run.settle();
        }
        let found = scrub(&mut run);
        assert_eq!((found.finds, found.needs_cure), (1, false), "{file:?}");
        rig.start();
    }
}

#[test]
fn a_roll_with_no_spare_holds_no_write_back() {
    let mut rig = Rig::new(1);
    let mut run = rig.start();
    run.rig.disk.set_capacity(Some(run.rig.disk.used() + BLOCK));
    run.write(8);
    run.roll();
    run.propose(10);
    let write = run.take_writes().remove(0);
    assert_eq!((write.segment.0, write.offset), (2, 2 * BLOCK));
    assert!(matches!(
        run.inputs.last(),
        Some(Input::Store(StoreEvent::Stored(StoreChange::Roll)))
    ));
}

#[test]
fn a_stop_finishes_the_cure() {
    let mut rig = scrubbing();
    let mut run = rig.start();
    run.write(10);
    Harm::Zero.strike(&run.rig.disk, &run.rig.segment(1), 3);
    assert!(scrub(&mut run).needs_cure);
    run.roll();
    run.settle();
    run.mark_snapshot();
    run.seal().unwrap();
    rig.start();
}
