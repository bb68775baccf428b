//! The mark, and the setting aside of files.

use std::time::Duration;

use super::replaced::kept;
use super::rig::{BLOCK, Rig};
use crate::config::{Ensemble, Membership};
use crate::id::{Epoch, ServerId, StoreId, Zxid};
use crate::sim::SimDisk;
use crate::store::manifest::Manifest;
use crate::store::offline::stored::{self, Stored};
use crate::store::recovery::{Recovered, repair};
use crate::store::{Disk, Layout, Origin, StoreError};

fn ensemble(voters: usize) -> Ensemble {
    let lines = String::from_iter((1..=voters).map(|id| format!("server.{id}=s{id}:1:2\n")));
    let membership = Membership::parse(lines.as_bytes()).unwrap();
    Ensemble::new(ServerId(1), membership, Duration::ZERO)
}

/// In epoch 1, with a batch damaged that a start needs.
fn damaged() -> Rig {
    let mut rig = Rig::lived_in(false);
    let mut run = rig.start();
    run.save_next_epoch();
    run.settle();
    rig.disk.flip_bit(&rig.segment(6), 2 * BLOCK + 100);
    rig
}

fn start(rig: &Rig, disk: &SimDisk, voters: usize) -> Result<Recovered, StoreError> {
    repair::recover(disk, &rig.layout, None, Some(&ensemble(voters)))
}

fn data(disk: &SimDisk, layout: &Layout) -> Vec<String> {
    let names = layout.dirs().map(|dir| disk.list(dir).unwrap()).concat();
    names
        .into_iter()
        .filter(|name| Layout::is_data(name))
        .collect()
}

#[test]
fn through_any_crash_the_mark_and_the_epochs_stay_and_the_files_are_kept() {
    let rig = damaged();
    let files = data(&rig.disk, &rig.layout);
    for (steps, seed) in (1..).flat_map(|steps| (0..8).map(move |seed| (steps, seed))) {
        let (disk, mut rng) = (rig.disk.clone(), Rig::new(steps * 8 + seed).rng);
        disk.fail_after(steps);
        let is_done = start(&rig, &disk, 3).is_ok();
        disk.crash(&mut rng);
        let recovered = start(&rig, &disk, 3).unwrap();
        assert!(recovered.hard_state.is_damaged());
        assert_eq!(
            (recovered.state.zxid, recovered.hard_state.epochs()),
            (Zxid::ZERO, (Epoch(1), Epoch(1)))
        );
        assert_eq!(data(&disk, &rig.layout.damaged()), files, "at step {steps}");
        if is_done {
            return assert!(steps > 20);
        }
    }
}

#[test]
fn a_member_that_the_others_need_refuses_and_changes_nothing() {
    let rig = damaged();
    let before = rig.disk.files();
    assert!(matches!(
        start(&rig, &rig.disk, 2),
        Err(StoreError::Corrupt { .. })
    ));
    assert!(rig.disk.files() == before);
}

#[test]
fn a_marked_store_passes_for_no_history_and_is_not_imported_again() {
    let rig = damaged();
    start(&rig, &rig.disk, 3).unwrap();
    let alone = repair::recover(&rig.disk, &rig.layout, None, None);
    assert!(matches!(alone, Err(StoreError::Repairing(_))));
    assert!(matches!(
        Stored::open(&rig.disk, &rig.layout),
        Err(StoreError::Repairing(_))
    ));
    assert_eq!(
        stored::origin(&rig.disk, &rig.layout).unwrap(),
        Some((Origin::Own, true))
    );
    assert!(Stored::open(&rig.disk, &rig.layout.damaged()).is_ok());
}

#[test]
fn an_operator_can_mark_whatever_is_left() {
    let whole = damaged();
    let [log, snapshots] = whole.layout.dirs();
    for (lost, epoch) in [
        (vec![log], 1),
        (vec![snapshots], 1),
        (vec![log, snapshots], 0),
    ] {
        let rig = whole.clone();
        lost.iter().for_each(|dir| rig.disk.lose(dir));
        repair::request(&rig.disk, &rig.layout, StoreId(5), Origin::Own).unwrap();
        let recovered = start(&rig, &rig.disk, 3).unwrap();
        assert!(recovered.hard_state.is_damaged());
        assert_eq!(recovered.hard_state.accepted_epoch, Epoch(epoch));
    }
}

/// Ends a repair with a history of one txn, or of none.
fn live_again(rig: &mut Rig, is_empty: bool) {
    let mut manifest = Manifest::load(&rig.disk, &rig.layout).unwrap().unwrap();
    manifest.hard_state.doubt = None;
    manifest.save(&rig.disk, &rig.layout).unwrap();
    (rig.history, rig.promised) = (Vec::new(), Zxid::ZERO);
    rig.start().write(usize::from(!is_empty));
}

#[test]
fn through_any_crash_a_second_repair_keeps_what_the_first_set_aside() {
    let mut rig = Rig::lived_in(true);
    let first = *rig.history.last().unwrap();
    let repair = |rig: &Rig| repair::request(&rig.disk, &rig.layout, StoreId(5), Origin::Own);
    repair(&rig).unwrap();
    live_again(&mut rig, false);
    for (steps, seed) in (1..).flat_map(|steps| (0..4).map(move |seed| (steps, seed))) {
        let rig = rig.clone();
        rig.disk.fail_after(steps);
        let is_done = repair(&rig).is_ok();
        rig.disk.crash(&mut Rig::new(steps * 4 + seed).rng);
        repair(&rig).unwrap();
        assert_eq!(kept(&rig.disk, &rig.layout), [first], "at step {steps}");
        let second = rig.layout.damaged();
        let stored = Stored::open(&rig.disk, &second).unwrap();
        let (state, _) = stored.state_at(Zxid::UNKNOWN).unwrap();
        assert_eq!(rig.history, [(state.zxid, state.tree.digest())]);
        if is_done {
            return;
        }
    }
}

#[test]
fn repairs_of_an_empty_store_push_no_history_out() {
    let mut rig = Rig::lived_in(true);
    let first = *rig.history.last().unwrap();
    for _ in 0..6 {
        repair::request(&rig.disk, &rig.layout, StoreId(5), Origin::Own).unwrap();
        live_again(&mut rig, true);
    }
    assert_eq!(kept(&rig.disk, &rig.layout), [first]);
}

#[test]
fn a_repair_on_a_full_disk_keeps_the_files_and_their_manifest() {
    let rig = damaged();
    let files = data(&rig.disk, &rig.layout);
    rig.disk.set_capacity(Some(rig.disk.used()));
    start(&rig, &rig.disk, 3).unwrap();
    assert_eq!(data(&rig.disk, &rig.layout.damaged()), files);
    assert!(Stored::open(&rig.disk, &rig.layout.damaged()).is_ok());
}
