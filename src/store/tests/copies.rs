//! Backup, restore and the audit.

use std::path::Path;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::rig::{BLOCK, Rig};
use super::shared::Shared;
use crate::config::{Membership, Purge};
use crate::id::{Epoch, StoreId, Zxid};
use crate::sim::SimDisk;
use crate::state::State;
use crate::store::manifest::Manifest;
use crate::store::offline::Builder;
use crate::store::offline::audit::audit;
use crate::store::offline::backup::{self, Backup, Extent};
use crate::store::offline::restore::{self, Moment, Request, Restored};
use crate::store::offline::stored::Stored;
use crate::store::recovery::{self, NewStore};
use crate::store::{Disk, Layout, Origin, Space, StoreError};

const MARGIN: u32 = 100;

/// Snapshots at 7, 14 and 21, a log from the start to txn 24, and no clean stop. Txn N is at N seconds.
fn source() -> Rig {
    source_with(|txn| txn * 1000)
}

fn source_with(time_of: impl Fn(i64) -> i64) -> Rig {
    let mut rig = Rig::new(1);
    rig.config.purge = Purge::Never;
    let mut run = rig.start();
    for txn in 1..=24 {
        run.rig.now.wall_ms = time_of(txn);
        run.write(1);
        if txn % 7 == 0 {
            run.mark_snapshot();
            run.settle();
        }
    }
    rig
}

fn copy() -> Layout {
    Layout::new(Path::new("/backup"), Path::new("/backup"))
}

fn fresh() -> Layout {
    Layout::new(Path::new("/new-data"), Path::new("/new-log"))
}

fn back_up(disk: &dyn Disk, from: &Layout, extent: Extent) -> Result<Backup, StoreError> {
    backup::back_up(
        &Stored::open(disk, from)?,
        &copy(),
        extent,
        SmallRng::seed_from_u64(2),
    )
}

fn restore(disk: &SimDisk, from: &Layout, moment: Moment) -> Result<Restored, StoreError> {
    let request = Request {
        moment,
        epoch_margin: MARGIN,
        beside: None,
    };
    restore::restore(
        &Stored::open(disk, from)?,
        &fresh(),
        request,
        SmallRng::seed_from_u64(3),
    )
}

/// The txn that a restore on a copy of the disk reaches, having checked the tree that a start finds.
fn restored(rig: &Rig, disk: &SimDisk, from: &Layout, moment: Moment) -> Result<u64, StoreError> {
    let disk = disk.clone();
    let through = restore(&disk, from, moment)?.through;
    let recovered = recovery::recover(&disk, &fresh(), None).unwrap();
    assert!(
        rig.history
            .contains(&(through, recovered.state.tree.digest()))
    );
    assert_eq!(recovered.state.zxid.epoch(), Epoch(MARGIN));
    assert_eq!(
        recovered.hard_state.epochs(),
        (Epoch(MARGIN), Epoch(MARGIN))
    );
    Ok(through.0)
}

#[test]
fn a_store_and_its_backup_restore_to_every_txn_and_time() {
    let rig = source();
    let Backup { first, last, .. } = back_up(&rig.disk, &rig.layout, Extent::History).unwrap();
    assert_eq!((first, last), (Zxid(0), Zxid(24)));
    for from in [&rig.layout, &copy()] {
        let restored = |moment| restored(&rig, &rig.disk, from, moment);
        for txn in 1..=24 {
            assert_eq!(restored(Moment::Txn(Zxid(txn))).unwrap(), txn);
            for late_ms in [0, 999] {
                assert_eq!(
                    restored(Moment::Time(txn as i64 * 1000 + late_ms)).unwrap(),
                    txn
                );
            }
        }
        assert_eq!(restored(Moment::End).unwrap(), 24);
        assert!(matches!(
            restored(Moment::Txn(Zxid(25))),
            Err(StoreError::NotInHistory { .. })
        ));
        assert!(matches!(
            restored(Moment::Time(999)),
            Err(StoreError::BeforeHistory { .. })
        ));
    }
}

#[test]
fn a_backup_of_the_latest_starts_at_the_newest_whole_snapshot() {
    let rig = source();
    rig.disk.flip_bit(&rig.snapshot(21), 100);
    assert_eq!(
        back_up(&rig.disk, &rig.layout, Extent::Latest)
            .unwrap()
            .first,
        Zxid(14)
    );
    let restored = |txn| restored(&rig, &rig.disk, &copy(), Moment::Txn(Zxid(txn)));
    assert_eq!([14, 24].map(|txn| restored(txn).unwrap()), [14, 24]);
    assert!(matches!(
        restored(13),
        Err(StoreError::BeforeHistory { first: Zxid(14) })
    ));
}

#[test]
fn old_damage_costs_only_the_history_that_needs_it() {
    let rig = source();
    // Txn 10.
    rig.disk.flip_bit(&rig.segment(2), 3 * BLOCK + 100);
    let Backup { first, last, .. } = back_up(&rig.disk, &rig.layout, Extent::History).unwrap();
    assert_eq!((first, last), (Zxid(14), Zxid(24)));
    assert_eq!(
        restored(&rig, &rig.disk, &copy(), Moment::Txn(Zxid(15))).unwrap(),
        15
    );
    let at = |seconds: i64| restored(&rig, &rig.disk, &rig.layout, Moment::Time(seconds * 1000));
    assert_eq!([8, 15].map(|seconds| at(seconds).unwrap()), [8, 15]);
    assert!(matches!(at(11), Err(StoreError::Corrupt { .. })));

    let spans = audit(&rig.disk, &rig.layout).unwrap().spans;
    let spans = Vec::from_iter(
        spans
            .iter()
            .map(|span| (span.first.0, span.last.0, span.damage.is_some())),
    );
    assert_eq!(spans, [(0, 9, true), (14, 24, false)]);
    for txn in 1..=24 {
        let restored = restored(&rig, &rig.disk, &rig.layout, Moment::Txn(Zxid(txn)));
        assert_eq!(
            restored.ok(),
            Some(txn).filter(|txn| !(10..14).contains(txn))
        );
    }
}

#[test]
fn a_backup_that_is_cut_short_is_never_taken_for_one() {
    let rig = source();
    let work = |disk: &SimDisk| back_up(disk, &rig.layout, Extent::History).map(drop);
    rig.interrupt(work, |disk, has_finished| {
        if let Some(error) = Stored::open(disk, &copy()).err() {
            assert!(!has_finished);
            assert!(
                matches!(
                    error,
                    StoreError::Unfinished { .. } | StoreError::NoStore(_)
                ),
                "{error}"
            );
            work(disk).unwrap();
        }
        for txn in [3, 24] {
            assert_eq!(
                restored(&rig, disk, &copy(), Moment::Txn(Zxid(txn))).unwrap(),
                txn
            );
        }
        let audit = audit(disk, &copy()).unwrap();
        assert_eq!(
            audit
                .snapshots
                .iter()
                .filter(|(_, bytes)| bytes.is_ok())
                .count(),
            3
        );
    });
}

#[test]
fn a_restore_that_is_cut_short_is_never_served() {
    let rig = source();
    let work = |disk: &SimDisk| restore(disk, &rig.layout, Moment::Txn(Zxid(17))).map(drop);
    rig.interrupt(work, |disk, has_finished| {
        let start = || recovery::recover(disk, &fresh(), None);
        let recovered = start().unwrap_or_else(|error| {
            assert!(!has_finished);
            assert!(
                matches!(error, StoreError::Unfinished { .. } | StoreError::Absent(_)),
                "{error}"
            );
            work(disk).unwrap();
            start().unwrap()
        });
        assert_eq!(recovered.state.tree.digest(), rig.history[16].1);
    });
}

#[test]
fn nothing_is_overwritten_and_no_server_runs_on_a_backup_or_a_failed_restore() {
    let rig = source();
    let (disk, new) = (&rig.disk, || {
        Some(NewStore {
            id: StoreId(1),
            start: Zxid::ZERO,
        })
    });
    restore(disk, &rig.layout, Moment::Txn(Zxid(99))).unwrap_err();
    assert!(matches!(
        recovery::recover(disk, &fresh(), new()).err(),
        Some(StoreError::Unfinished { .. })
    ));
    restore(disk, &rig.layout, Moment::End).unwrap();
    back_up(disk, &rig.layout, Extent::Latest).unwrap();

    let before = disk.files();
    assert!(matches!(
        restore(disk, &rig.layout, Moment::End),
        Err(StoreError::Occupied(_))
    ));
    assert!(matches!(
        back_up(disk, &rig.layout, Extent::Latest),
        Err(StoreError::Occupied(_))
    ));
    assert!(matches!(
        recovery::recover(disk, &copy(), new()).err(),
        Some(StoreError::IsBackup(_))
    ));
    let half = Layout::new(Path::new("/elsewhere"), Path::new("/log"));
    let begun = Builder::begin(disk, &half, Origin::Own, SmallRng::seed_from_u64(1));
    assert!(matches!(begun.err(), Some(StoreError::Occupied(_))));
    assert!(disk.files() == before);
}

#[test]
fn a_restore_forgets_the_old_members_and_must_pass_their_epoch() {
    let rig = Rig::new(1);
    let mut state = State::empty_at(Zxid::new(Epoch(5), 9));
    state.show_membership(
        &Membership::parse(b"server.1=old:1:2\nversion=500000003").unwrap(),
        0,
    );
    for accepted in [5 + MARGIN, 4 + MARGIN] {
        let disk = rig.disk.clone();
        let mut builder = Builder::begin(&disk, &rig.layout, Origin::Own, rig.rng.clone()).unwrap();
        builder.start_from(state.freeze(), 0).unwrap();
        builder.finish(Epoch(accepted), Epoch(5)).unwrap();
        let outcome = restore(&disk, &rig.layout, Moment::End);
        if accepted == 5 + MARGIN {
            assert!(matches!(
                outcome,
                Err(StoreError::Margin { least: 101, .. })
            ));
        } else {
            let state = recovery::recover(&disk, &fresh(), None).unwrap().state;
            assert!(
                state
                    .membership()
                    .is_none_or(|membership| membership.members.is_empty())
            );
        }
    }
}

fn data_in(disk: &SimDisk, dir: &Path) -> Vec<String> {
    let names = disk.list(dir).unwrap().into_iter();
    names
        .filter(|name| !name.starts_with("manifest."))
        .collect()
}

#[test]
fn damage_after_the_newest_snapshot_stops_a_backup() {
    let rig = source();
    // Txn 22.
    rig.disk.flip_bit(&rig.segment(4), BLOCK + 100);
    let refused = back_up(&rig.disk, &rig.layout, Extent::History);
    assert!(matches!(refused, Err(StoreError::Corrupt { .. })));
    assert!(matches!(
        Stored::open(&rig.disk, &copy()).err(),
        Some(StoreError::Unfinished { .. })
    ));
}

#[test]
fn a_backup_leaves_its_server_room_and_gives_back_what_it_cannot_use() {
    let rig = source();
    let bytes = back_up(&rig.disk.clone(), &rig.layout, Extent::History)
        .unwrap()
        .bytes;
    let with_free = |free| {
        let disk = rig.disk.clone();
        let mut shared = Shared::new(&disk);
        shared.space = Some(Space {
            total: 1 << 30,
            free,
        });
        back_up(&shared, &rig.layout, Extent::History)
    };
    assert!(matches!(with_free(bytes), Err(StoreError::NoRoom { .. })));
    with_free(bytes + 3 * rig.config.segment_bytes).unwrap();

    for free in [1000, 3000, bytes - 1] {
        rig.disk.lose(&copy().snapshot_dir);
        rig.disk.set_capacity(Some(rig.disk.used() + free));
        let failed = back_up(&rig.disk, &rig.layout, Extent::History);
        assert!(matches!(failed, Err(StoreError::Disk(error)) if error.is_full()));
        assert_eq!(data_in(&rig.disk, &copy().snapshot_dir), [""; 0]);
    }
}

#[test]
fn a_retry_removes_no_files_of_a_store_that_lacks_its_manifest() {
    let harms: [fn(&SimDisk, &Path); 2] = [SimDisk::lose, |disk, file| disk.flip_bit(file, 20)];
    for (harm, half) in harms.into_iter().flat_map(|harm| [(harm, 0), (harm, 1)]) {
        let rig = source();
        restore(&rig.disk, &rig.layout, Moment::Txn(Zxid(99))).unwrap_err();
        harm(&rig.disk, &rig.manifests()[half]);
        let mixed = [
            Layout::new(Path::new("/new-data"), Path::new("/log")),
            Layout::new(Path::new("/data"), Path::new("/new-log")),
        ];
        let before = rig.disk.files();
        let begun = Builder::begin(&rig.disk, &mixed[half], Origin::Own, rig.rng.clone());
        assert!(matches!(begun.err(), Some(StoreError::Occupied(_))));
        assert!(rig.disk.files() == before);
    }
}

#[test]
fn a_time_that_came_twice_is_refused_with_both_txns() {
    // The clock steps back by ten seconds at txn 16.
    let rig = source_with(|txn| (if txn < 16 { txn } else { txn - 10 }) * 1000);
    let at = |seconds: i64| restored(&rig, &rig.disk, &rig.layout, Moment::Time(seconds * 1000));
    assert_eq!([5, 15].map(|seconds| at(seconds).unwrap()), [5, 24]);
    for seconds in 6..=14 {
        let expected = (Zxid(seconds as u64), Zxid(seconds as u64 + 10));
        assert!(
            matches!(at(seconds), Err(StoreError::TimeRepeats { first, last }) if (first, last) == expected)
        );
    }
}

#[test]
fn an_audit_takes_no_purge_for_damage() {
    // One with a new manifest, and one that only thins the snapshots out.
    let purges: [fn(&Rig); 2] = [
        |rig| {
            let mut manifest = Manifest::load(&rig.disk, &rig.layout).unwrap().unwrap();
            manifest.unlist_through(Zxid(7));
            manifest.save(&rig.disk, &rig.layout).unwrap();
            rig.disk.lose(&rig.segment(1));
        },
        |rig| rig.disk.lose(&rig.snapshot(14)),
    ];
    for purge in purges {
        let rig = source();
        let shared = Shared::new(&rig.disk).at_stage(0, || purge(&rig));
        let audit = audit(&shared, &rig.layout).unwrap();
        assert!(audit.snapshots.iter().all(|(_, bytes)| bytes.is_ok()));
        assert!(matches!(&audit.spans[..], [span] if span.damage.is_none()));
    }
}

#[test]
fn no_remedy_is_a_command_that_meets_the_same_error() {
    let harms: [fn(&mut Rig); 2] = [
        |rig| rig.manifests().iter().for_each(|copy| rig.disk.lose(copy)),
        |rig| {
            let old = rig.disk.files();
            rig.start().write(1);
            for copy in rig.manifests() {
                rig.disk.write(&copy, 0, &old[&copy]).unwrap();
            }
        },
    ];
    for harm in harms {
        let mut rig = source();
        harm(&mut rig);
        let refusal = rig.refusal().to_string();
        assert_eq!(
            audit(&rig.disk, &rig.layout).err().unwrap().to_string(),
            refusal
        );
        assert!(
            !refusal.contains("ringkeeper check") && refusal.contains("ringkeeper salvage"),
            "{refusal}"
        );
    }
}
