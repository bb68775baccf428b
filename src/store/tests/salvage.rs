//! A salvage keeps all that it can, and accounts for the rest.

use std::collections::BTreeSet;
use std::path::Path;

use super::rig::{BLOCK, Rig};
use crate::sim::Harm;
use crate::store::offline::restore::{Moment, Request};
use crate::store::offline::salvage::{Loss, salvage};
use crate::store::{Layout, recovery};

/// The last txn kept, those that are told as lost, and whether more may be.
pub fn salvaged(rig: &Rig) -> (u64, BTreeSet<u64>, bool) {
    let target = Layout::new(Path::new("/new"), Path::new("/new"));
    let request = Request {
        moment: Moment::End,
        epoch_margin: 10,
        beside: None,
    };
    let (before, mut lost, mut is_open) = (rig.disk.files(), BTreeSet::new(), false);
    let tell = |loss: Loss<'_>| match loss {
        Loss::Unreadable(after, through) => lost.extend(after.0 + 1..=through.0),
        Loss::Stranded(txn) => assert!(lost.insert(txn.header.zxid.0)),
        Loss::Unknown(_) => is_open = true,
    };
    let layouts = (&rig.layout, &target);
    let through = salvage(&rig.disk, layouts, request, rig.rng.clone(), tell)
        .unwrap()
        .through;
    let state = recovery::recover(&rig.disk, &target, None).unwrap().state;
    assert!(rig.history.contains(&(through, state.tree.digest())));
    let after = rig.disk.files();
    assert!(before.iter().all(|(path, bytes)| after[path] == *bytes));
    (through.0, lost, is_open)
}

#[test]
fn after_any_single_fault_each_txn_is_kept_or_told_as_lost() {
    for (rig, _, case) in Rig::lived_in(true).each_harmed() {
        let (through, lost, is_open) = salvaged(&rig);
        assert_eq!(
            (lost, is_open),
            ((through + 1..=45).collect(), false),
            "{case}"
        );
    }
}

#[test]
fn a_damaged_batch_costs_what_follows_and_a_damaged_header_nothing() {
    let rig = Rig::lived_in(false);
    rig.disk.flip_bit(&rig.segment(6), 20);
    assert_eq!(salvaged(&rig.clone()), (45, [].into(), false));
    rig.disk.flip_bit(&rig.segment(7), 2 * BLOCK + 100);
    assert_eq!(salvaged(&rig.clone()), (43, [44, 45].into(), false));
    rig.disk.lose(&rig.segment(7));
    assert_eq!(salvaged(&rig), (42, [].into(), true));
}

#[test]
fn without_a_manifest_the_headers_give_the_order() {
    let rig = Rig::lived_in(false);
    rig.manifests().iter().for_each(|file| rig.disk.lose(file));
    assert_eq!(salvaged(&rig), (45, [].into(), true));
}

#[test]
fn an_unreadable_block_costs_nothing_before_it() {
    for (block, kept) in [(3, 44), (4, 45)] {
        let rig = Rig::lived_in(false);
        Harm::BadSector.strike(&rig.disk, &rig.segment(7), block);
        assert_eq!(salvaged(&rig), (kept, [].into(), true));
    }
}

#[test]
fn a_snapshot_of_another_store_is_no_base() {
    let (rig, mut other) = (Rig::lived_in(true), Rig::new(77));
    other.start().write_snapshots(5);
    let bytes = &other.disk.files()[&other.snapshot(35)];
    rig.disk.edit(&rig.snapshot(35), |it| it.clone_from(bytes));
    assert_eq!(salvaged(&rig), (45, [].into(), false));
}
