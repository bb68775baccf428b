//! Torn files are imported as far as they go. Damaged ones are refused.

use super::{
    export, exported, import, import_with, reached, store, their_log, their_snapshot, theirs,
};
use crate::config::Config;
use crate::id::{Epoch, Zxid};
use crate::interop::{InteropError, log, rehearse};
use crate::store::tests::rig::Rig;
use crate::store::tests::shared::Shared;
use crate::store::{Disk, StoreError};
use crate::txn::Txn;

/// The offset, the end and the zxid of each record in the log.
fn records(rig: &Rig) -> Vec<(usize, usize, Zxid)> {
    let mut records = Vec::new();
    let read = log::each_txn(&rig.disk, &their_log(7), |record| {
        records.push((
            record.offset as usize,
            record.end() as usize,
            record.txn.header.zxid,
        ));
        Ok::<_, InteropError>(())
    });
    assert_eq!((read.unwrap(), records.len()), (None, 6));
    records
}

#[test]
fn a_log_that_is_torn_at_any_byte_gives_its_whole_txns() {
    let rig = exported();
    let records = records(&rig);
    for len in 0..=records[5].1 {
        let whole = records.iter().rfind(|record| record.1 <= len);
        for padded in [len, 2000] {
            let disk = rig.disk.clone();
            disk.edit(&their_log(7), |log| {
                log.truncate(len);
                log.resize(padded, 0);
            });
            assert_eq!(
                reached(&rig, &disk).unwrap(),
                whole.map_or(Zxid(7), |record| record.2)
            );
        }
    }
}

#[test]
fn any_flipped_bit_in_a_log_is_refused_with_its_record() {
    let rig = exported();
    let records = records(&rig);
    rig.disk.edit(&their_log(7), |log| log.resize(5000, 0));
    for (start, end, _) in records {
        for (at, bit) in (start..end).flat_map(|at| (0..8).map(move |bit| (at, bit))) {
            let disk = rig.disk.clone();
            disk.edit(&their_log(7), |log| log[at] ^= 1 << bit);
            match import(&disk) {
                Err(InteropError::Damaged { path, offset, .. }) => {
                    assert_eq!((path, offset), (their_log(7), start as u64))
                }
                other => panic!("bit {bit} of byte {at}: {other:?}"),
            }
        }
    }
}

#[test]
fn a_hole_or_a_missing_txn_is_refused() {
    let rig = exported();
    let (start, end, _) = records(&rig)[3];
    let disk = rig.disk.clone();
    disk.edit(&their_log(7), |log| log[start..end].fill(0));
    assert!(
        matches!(reached(&rig, &disk), Err(InteropError::Damaged { offset, .. }) if offset == start as u64)
    );
    rig.disk
        .edit(&their_log(7), |log| drop(log.drain(start..end)));
    assert!(matches!(
        reached(&rig, &rig.disk),
        Err(InteropError::Gap { offset, zxid: Zxid(11), previous: Zxid(9), .. }) if offset == start as u64
    ));
}

#[test]
fn any_damage_to_the_only_snapshot_is_refused() {
    let rig = exported();
    for at in 0..rig.disk.len(&their_snapshot(7)).unwrap() {
        let (flipped, short) = (rig.disk.clone(), rig.disk.clone());
        flipped.flip_bit(&their_snapshot(7), at);
        short.edit(&their_snapshot(7), |file| file.truncate(at as usize));
        for disk in [flipped, short] {
            assert!(
                matches!(import(&disk), Err(InteropError::Damaged { path, .. }) if path == their_snapshot(7))
            );
        }
    }
}

#[test]
fn an_unfinished_snapshot_is_passed_over_only_if_the_log_reaches_it() {
    let rig = exported();
    rig.disk.write(&their_snapshot(12), 0, b"ZKSN").unwrap();
    assert_eq!(reached(&rig, &rig.disk).unwrap(), Zxid(12));
    rig.disk.write(&their_snapshot(13), 0, b"").unwrap();
    assert!(
        matches!(reached(&rig, &rig.disk), Err(InteropError::Damaged { path, .. }) if path == their_snapshot(13))
    );
}

#[test]
fn a_snapshot_that_shows_more_than_the_log_holds_is_refused() {
    let rig = exported();
    rig.disk
        .rename(&their_snapshot(7), &their_snapshot(5))
        .unwrap();
    rig.disk.lose(&their_log(7));
    assert!(matches!(
        reached(&rig, &rig.disk),
        Err(InteropError::LogBehind { shown: Zxid(7), .. })
    ));
}

#[test]
fn files_in_the_wrong_directory_or_with_no_snapshot_are_refused() {
    let rig = exported();
    let disk = rig.disk.clone();
    disk.write(&theirs().snapshot_dir.join("log.d"), 0, log::HEADER)
        .unwrap();
    assert!(matches!(
        reached(&rig, &disk),
        Err(InteropError::Misplaced(_))
    ));
    rig.disk.lose(&their_snapshot(7));
    assert!(matches!(
        reached(&rig, &rig.disk),
        Err(InteropError::NoSnapshot(_))
    ));
}

#[test]
fn a_wrong_digest_is_refused_unless_digests_are_off() {
    let rig = exported();
    let (start, end, _) = records(&rig)[5];
    rig.disk.edit(&their_log(7), |log| {
        let (last, mut bytes) = (log.split_off(start), Vec::new());
        let txn = Txn::decode(&last[12..end - start - 1]).unwrap();
        Txn {
            digest: Some(1),
            ..txn
        }
        .encode(&mut bytes);
        log::encode(&bytes, log);
    });
    assert!(matches!(
        reached(&rig, &rig.disk),
        Err(InteropError::Digest { zxid: Zxid(12), offset, .. }) if offset == start as u64
    ));
    let config = Config {
        txn_digests: false,
        ..rig.config.clone()
    };
    import_with(&rig.disk, &config).unwrap();
    assert_eq!(reached(&rig, &rig.disk).unwrap(), Zxid(12));
}

/// The export of a history whose first epoch ends at txn 12, without the txns from `from` to 12.
fn without_the_end_of_an_epoch(from: u64) -> Rig {
    let mut rig = store();
    let mut run = rig.start();
    run.save_next_epoch();
    run.settle();
    run.write(2);
    export(&rig.disk, &rig.layout, &theirs()).unwrap();
    let mut kept = log::HEADER.to_vec();
    let read = log::each_txn(&rig.disk, &their_log(7), |record| {
        if !(from..=12).contains(&record.txn.header.zxid.0) {
            log::encode(record.bytes, &mut kept);
        }
        Ok::<_, InteropError>(())
    });
    read.unwrap();
    rig.disk.write(&their_log(7), 0, &kept).unwrap();
    rig
}

#[test]
fn a_gap_at_the_end_of_an_epoch_is_refused_if_a_snapshot_shows_it() {
    let skipped = |rig: &Rig| match reached(rig, &rig.disk) {
        Err(InteropError::Skipped {
            shown, previous, ..
        }) => (previous.0, shown.0),
        other => panic!("{other:?}"),
    };
    let fuzzy = without_the_end_of_an_epoch(6);
    fuzzy
        .disk
        .rename(&their_snapshot(7), &their_snapshot(5))
        .unwrap();
    assert_eq!(skipped(&fuzzy), (5, 7));

    // Not only the newest that is passed over counts, and one at an epoch's start is no txn.
    let (start, last) = (Zxid::new(Epoch(1), 0), Zxid::new(Epoch(1), 2));
    let (lacking, whole) = (
        without_the_end_of_an_epoch(10),
        without_the_end_of_an_epoch(13),
    );
    for zxid in [11, start.0, last.0] {
        for rig in [&lacking, &whole] {
            rig.disk.write(&their_snapshot(zxid), 0, b"ZKSN").unwrap();
        }
    }
    assert_eq!(skipped(&lacking), (9, 11));
    assert_eq!(reached(&whole, &whole.disk).unwrap(), last);
}

#[test]
fn a_rehearsal_takes_no_purge_by_zookeeper_for_damage() {
    let rig = exported();
    let purge = || rig.disk.rename(&their_log(7), &their_log(8)).unwrap();
    let shared = Shared::new(&rig.disk).at_stage(1, purge);
    let replayed = rehearse(&shared, &theirs(), &rig.config).unwrap();
    assert_eq!(replayed.state.zxid, Zxid(12));
}

#[test]
fn a_manifest_may_place_the_end_of_their_log_anywhere() {
    let rig = exported();
    let listing = theirs().list(&rig.disk).unwrap().unwrap();
    assert!(listing.fingerprint_at(&rig.disk, u64::MAX).is_ok());
}

#[test]
fn an_epoch_beyond_zookeepers_range_is_not_imported() {
    let rig = exported();
    let (start, end, _) = records(&rig)[5];
    rig.disk.edit(&their_log(7), |file| {
        let (record, mut bytes) = (file.split_off(start), Vec::new());
        let mut txn = Txn::decode(&record[12..end - start - 1]).unwrap();
        txn.header.zxid = Zxid::new(Epoch(u32::MAX), 1);
        txn.encode(&mut bytes);
        log::encode(&bytes, file);
    });
    assert!(matches!(
        reached(&rig, &rig.disk),
        Err(InteropError::Store(StoreError::EpochOutOfRange(_)))
    ));
}

#[test]
fn a_create_from_before_3_4_is_refused_for_its_age() {
    use crate::wire::jute::Writer;
    let (rig, mut txn) = (exported(), Vec::new());
    txn.raw(&[0; 28]).int(1).bytes(b"/a").bytes(b"");
    txn.raw(crate::wire::records::AclList::OPEN.0).bool(false);
    let mut file = rig.disk.read(&their_log(7), 0, 16).unwrap();
    log::encode(&txn, &mut file);
    rig.disk.write(&their_log(99), 0, &file).unwrap();
    let result = log::each_txn::<InteropError>(&rig.disk, &their_log(99), |_| Ok(()));
    assert!(matches!(result, Err(InteropError::TooOld(_))), "{result:?}");
}
