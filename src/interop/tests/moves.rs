//! Moving in and out, whole or cut short.

use std::path::Path;

use super::{
    export, exported, import, imported, reached, start, store, their_log, their_snapshot, theirs,
};
use crate::id::{Epoch, SessionId, Zxid};
use crate::interop::{Dirs, InteropError, guard, log};
use crate::sim::SimDisk;
use crate::state::State;
use crate::store::offline::Builder;
use crate::store::offline::stored::Stored;
use crate::store::tests::rig::Rig;
use crate::store::{Disk, Origin, StoreError, recovery};
use crate::txn::{Change, CreateKind, Multi, Txn, TxnHeader};
use crate::wire::jute::Writer;
use crate::wire::records::AclList;

#[test]
fn an_import_that_is_cut_short_starts_again() {
    let rig = exported();
    rig.interrupt(import, |disk, has_finished| {
        match Stored::open(disk, &imported()) {
            Ok(_) => {}
            Err(StoreError::Unfinished { .. } | StoreError::NoStore(_)) => assert!(!has_finished),
            Err(error) => panic!("{error}"),
        }
        assert_eq!(reached(&rig, disk).unwrap(), Zxid(12));
    });
}

#[test]
fn a_guard_never_comes_before_the_store_and_stays_once_it_is_placed() {
    let rig = exported();
    let work = |disk: &SimDisk| import(disk).and_then(|()| guard::place(disk, &theirs()));
    rig.interrupt(work, |disk, has_finished| {
        assert_eq!(reached(&rig, disk).unwrap(), Zxid(12));
        if has_finished {
            for lost in theirs().both() {
                let disk = disk.clone();
                imported().dirs().iter().for_each(|dir| disk.lose(dir));
                disk.lose(lost);
                assert!(matches!(import(&disk), Err(InteropError::StoreLost { .. })));
            }
        }
    });
}

#[test]
fn an_export_that_is_cut_short_is_empty_or_marked_and_can_be_repeated() {
    let rig = store();
    let work = |disk: &SimDisk| export(disk, &rig.layout, &theirs()).map(drop);
    rig.interrupt(work, |disk, has_finished| {
        if let Err(error) = reached(&rig, disk) {
            use InteropError::{Damaged, Store, UnfinishedExport};
            // An epoch file may be torn, and is read first.
            assert!(
                matches!(
                    error,
                    UnfinishedExport(_) | Damaged { .. } | Store(StoreError::Absent(_))
                ),
                "{error}"
            );
            let is_marked = disk.len(&their_log(i64::MAX as u64)).is_ok();
            assert!(!has_finished && (is_marked || theirs().list(disk).unwrap().is_none()));
            work(disk).unwrap();
        }
        assert_eq!(reached(&rig, disk).unwrap(), Zxid(12));
        assert_eq!(
            theirs().list(disk).unwrap().unwrap().epochs,
            [Some(Epoch(0)); 2]
        );
    });
}

#[test]
fn an_export_overwrites_nothing_but_its_own_remains() {
    let rig = exported();
    let elsewhere = Dirs::new(Path::new("/other"), Path::new("/other-log"));
    rig.disk.fail_after(5);
    export(&rig.disk, &rig.layout, &elsewhere).unwrap_err();
    rig.disk.kill();
    let before = rig.disk.files();
    for (data, log) in [
        ("/zk-data", "/zk-log"),
        ("/new", "/zk-log"),
        ("/zk-data", "/other-log"),
    ] {
        let to = Dirs::new(Path::new(data), Path::new(log));
        assert!(matches!(
            export(&rig.disk, &rig.layout, &to),
            Err(InteropError::Occupied(_))
        ));
    }
    assert!(rig.disk.files() == before);
}

#[test]
fn epochs_and_the_open_end_of_the_log_survive_both_ways() {
    let mut rig = store();
    let mut run = rig.start();
    run.save_next_epoch();
    run.settle();
    run.write(2);
    let last = Zxid::new(Epoch(1), 2);
    export(&rig.disk, &rig.layout, &theirs()).unwrap();
    rig.disk
        .edit(&theirs().snapshot_dir.join("acceptedEpoch"), |text| {
            *text = b"3\n".into()
        });
    let recovered = start(&rig.disk).unwrap();
    assert_eq!(
        (recovered.state.zxid, recovered.hard_state.epochs()),
        (last, (Epoch(3), Epoch(1)))
    );

    let again = Dirs::new(Path::new("/again"), Path::new("/again"));
    let exported = export(&rig.disk, &imported(), &again).unwrap();
    assert_eq!((exported.snapshot, exported.last), (Zxid(7), last));
    assert_eq!(
        again.list(&rig.disk).unwrap().unwrap().epochs,
        [Some(Epoch(3)), Some(Epoch(1))]
    );
}

#[test]
fn a_store_with_no_snapshot_exports_one_of_a_new_tree() {
    let mut rig = Rig::new(1);
    rig.start().write(3);
    assert_eq!(
        export(&rig.disk, &rig.layout, &theirs()).unwrap().snapshot,
        Zxid::ZERO
    );
    assert_eq!(reached(&rig, &rig.disk).unwrap(), Zxid(3));
}

#[test]
fn the_history_starts_where_a_fuzzy_snapshot_becomes_exact() {
    let header = |zxid| TxnHeader {
        session: SessionId(1),
        cxid: 0,
        zxid: Zxid(zxid),
        time: 0,
    };
    let create = |path, parent_cversion| Change::Create {
        path,
        data: None,
        acl: AclList::OPEN,
        kind: CreateKind::Container,
        parent_cversion,
    };
    let set_acl = Change::SetAcl {
        path: b"/a",
        acl: AclList::READ_ONLY,
        version: 1,
    };
    let delete = Change::Delete {
        path: b"/b",
        reaped: false,
    };
    let changes = [
        create(b"/a", 1),
        create(b"/b", 2),
        set_acl,
        delete,
        create(b"/c", 3),
    ];
    for shown in 0..=changes.len() {
        let (rig, mut state, mut file) = (Rig::new(1), State::default(), log::HEADER.to_vec());
        let mut frozen = state.freeze();
        for (zxid, change) in (1..).zip(changes) {
            let (mut txn, mut bytes) = (
                Txn {
                    header: header(zxid),
                    change,
                    digest: None,
                },
                Vec::new(),
            );
            state.apply(&txn, &mut ()).unwrap();
            txn.digest = Some(state.tree.digest());
            txn.encode(&mut bytes);
            log::encode(&bytes, &mut file);
            if zxid == shown as u64 {
                frozen = state.freeze();
            }
        }
        // Named for txn 0, as if the others had applied while it was written.
        frozen.zxid = Zxid::ZERO;
        let mut builder =
            Builder::begin(&rig.disk, &rig.layout, Origin::Own, rig.rng.clone()).unwrap();
        builder.start_from(frozen, 0).unwrap();
        builder.finish(Epoch(0), Epoch(0)).unwrap();
        export(&rig.disk, &rig.layout, &theirs()).unwrap();
        rig.disk.write(&their_log(1), 0, &file).unwrap();

        let recovered = start(&rig.disk).unwrap();
        assert_eq!(recovered.summary.snapshot, Some(Zxid(shown as u64)));
        assert_eq!(recovered.state.tree.digest(), state.tree.digest());
    }
}

#[test]
fn a_create2_in_a_multi_is_exported_as_a_create() {
    let rig = Rig::new(1);
    let multi = |with_stat| {
        let (mut entries, mut bytes) = (Vec::new(), Vec::new());
        let kind = CreateKind::Plain {
            ephemeral: false,
            with_stat,
        };
        let create = Change::Create {
            path: b"/a",
            data: None,
            acl: AclList::OPEN,
            kind,
            parent_cversion: 1,
        };
        Multi::encode_entry(&create, entries.count(1));
        let header = TxnHeader {
            session: SessionId(1),
            cxid: 2,
            zxid: Zxid(1),
            time: 3,
        };
        Txn {
            header,
            change: Change::Multi(Multi(&entries)),
            digest: Some(4),
        }
        .encode(&mut bytes);
        bytes
    };
    let mut builder = Builder::begin(&rig.disk, &rig.layout, Origin::Own, rig.rng.clone()).unwrap();
    builder.start_from(State::default().freeze(), 0).unwrap();
    builder.append(Zxid(1), &multi(true)).unwrap();
    builder.finish(Epoch(0), Epoch(0)).unwrap();
    export(&rig.disk, &rig.layout, &theirs()).unwrap();
    let mut expected = log::HEADER.to_vec();
    log::encode(&multi(false), &mut expected);
    assert_eq!(*rig.disk.files()[&their_log(1)], expected);
}

#[test]
fn any_write_by_zookeeper_after_the_import_stops_the_start() {
    let rig = exported();
    rig.disk.edit(&their_log(7), |log| log.extend([0; 4096]));
    rig.disk.write(&their_snapshot(2), 0, b"old").unwrap();
    start(&rig.disk).unwrap();
    let writes: [fn(&SimDisk); 4] = [
        |disk| {
            disk.edit(&their_log(7), |log| {
                *log.iter_mut().nth_back(4096 - 8).unwrap() = 1
            })
        },
        |disk| disk.write(&their_log(13), 0, log::HEADER).unwrap(),
        |disk| disk.write(&their_snapshot(12), 0, b"ZKSN").unwrap(),
        |disk| {
            disk.write(&theirs().snapshot_dir.join("acceptedEpoch"), 0, b"1")
                .unwrap()
        },
    ];
    for write in writes {
        let disk = rig.disk.clone();
        write(&disk);
        assert!(matches!(
            reached(&rig, &disk),
            Err(InteropError::TwoHistories { .. })
        ));
    }

    // ZooKeeper's purge is no write, and nor is removing all of its files.
    rig.disk.lose(&their_snapshot(2));
    start(&rig.disk).unwrap();
    [theirs().snapshot_dir, theirs().log_dir]
        .iter()
        .for_each(|dir| rig.disk.lose(dir));
    assert_eq!(reached(&rig, &rig.disk).unwrap(), Zxid(12));
}

#[test]
fn zookeepers_files_beside_a_store_that_began_empty_stop_the_start() {
    let rig = exported();
    let new = recovery::NewStore {
        id: crate::id::StoreId(1),
        start: Zxid::ZERO,
    };
    recovery::recover(&rig.disk, &imported(), Some(new)).unwrap();
    assert!(matches!(
        reached(&rig, &rig.disk),
        Err(InteropError::TwoHistories { .. })
    ));
}

#[test]
fn a_retry_of_an_export_removes_nothing_that_has_been_put_there_since() {
    let rig = store();
    rig.disk.fail_after(12);
    export(&rig.disk, &rig.layout, &theirs()).unwrap_err();
    rig.disk.kill();
    assert!(rig.disk.len(&their_snapshot(7)).is_ok());
    let changes: [fn(&SimDisk); 3] = [
        |disk| {
            disk.write(&theirs().log_dir.join("notes"), 0, b"mine")
                .unwrap()
        },
        |disk| disk.write(&their_snapshot(3), 0, b"ZKSN").unwrap(),
        // The old version-2/ is moved back, in one of the two directories.
        |disk| {
            disk.lose(&theirs().snapshot_dir);
            disk.write(&their_snapshot(3), 0, b"ZKSN").unwrap();
        },
    ];
    for change in changes {
        let disk = rig.disk.clone();
        change(&disk);
        let before = disk.files();
        assert!(matches!(
            export(&disk, &rig.layout, &theirs()),
            Err(InteropError::Occupied(_))
        ));
        assert!(disk.files() == before);
    }
    export(&rig.disk, &rig.layout, &theirs()).unwrap();
}

#[test]
fn an_export_refuses_a_snapshot_that_nothing_vouches_for() {
    let cases = [
        (3, 5, 0, true),
        (3, 5, 1, false),
        (3, 0, 0, false),
        (4, 5, 0, false),
        (0, 5, 0, false),
    ];
    for (epoch, counter, txns, is_refused) in cases {
        let (mut rig, zxid) = (Rig::new(1), Zxid::new(Epoch(epoch), counter));
        let (state, rng) = (State::empty_at(zxid), rig.rng.clone());
        let mut builder = Builder::begin(&rig.disk, &rig.layout, Origin::Own, rng).unwrap();
        builder.start_from(state.freeze(), 0).unwrap();
        builder.finish(Epoch(4), zxid.epoch()).unwrap();
        rig.history.push((zxid, state.tree.digest()));
        rig.start().write(txns);
        match export(&rig.disk, &rig.layout, &theirs()) {
            Err(InteropError::Unconfirmed(_)) => assert!(is_refused),
            other => assert!(other.is_ok() && !is_refused, "{other:?}"),
        }
        assert_eq!(theirs().list(&rig.disk).unwrap().is_none(), is_refused);
    }
}
