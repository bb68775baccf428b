//! Files whose checksums are right, and whose contents no server would write.

use super::rig::Rig;
use crate::id::{ConnId, Epoch, Zxid};
use crate::processor::{Input, StoreEvent};
use crate::store::log::WholeSegments;
use crate::store::maintenance::{Job, Part, Request};
use crate::store::manifest::Manifest;
use crate::store::{Disk, SegmentNumber, StoreError};

fn manifest(rig: &Rig) -> Manifest {
    Manifest::load(&rig.disk, &rig.layout).unwrap().unwrap()
}

#[test]
fn a_manifest_with_impossible_numbers_is_refused() {
    let forgeries: [fn(&mut Manifest); 5] = [
        |it| it.generation = u64::MAX - 1,
        |it| it.next_segment = SegmentNumber(u64::MAX),
        |it| it.segments[0].segment.size = u64::MAX,
        |it| it.segments.last_mut().unwrap().segment.number = SegmentNumber(0),
        |it| it.segments.swap(0, 1),
    ];
    for forge in forgeries {
        let mut rig = Rig::new(1);
        rig.start().write(3);
        let mut manifest = manifest(&rig);
        forge(&mut manifest);
        manifest.save(&rig.disk, &rig.layout).unwrap();
        assert!(matches!(rig.refusal(), StoreError::NoManifest(_)));
    }
}

#[test]
fn a_stray_file_cannot_use_up_the_segment_numbers() {
    let mut rig = Rig::new(1);
    rig.start().write(3);
    rig.disk.write(&rig.segment(u64::MAX - 1), 0, b"").unwrap();
    rig.start().write(3);
    assert_eq!(rig.start().state.zxid, Zxid(6));
}

#[test]
fn a_learner_gets_a_snap_if_an_old_batch_holds_no_txn() {
    let mut rig = Rig::new(1);
    let mut run = rig.start();
    run.write_snapshots(1);
    run.write(2);
    run.seal().unwrap();

    let mut manifest = manifest(&rig);
    let mut log = WholeSegments::after(manifest.store, Zxid::ZERO);
    let first = &mut manifest.segments[0].segment;
    log.push(Zxid(7), b"no txn", || (first.number, 0));
    let (segment, bytes) = log.take().unwrap();
    *first = segment;
    rig.disk.write(&rig.segment(1), 0, &bytes).unwrap();
    manifest.save(&rig.disk, &rig.layout).unwrap();

    let (mut run, link) = (rig.start(), ConnId(1));
    run.request(Request::Feed {
        link,
        after: Zxid(1),
        state: run.state.freeze(),
        log_bytes_max: usize::MAX,
    });
    run.inputs.clear();
    assert_eq!(run.maintain().unwrap(), Some(Job::Feed(link)));
    assert!(matches!(
        run.inputs[..],
        [Input::Store(StoreEvent::Fed(_, Part::Snapshot { .. }))]
    ));
}

#[test]
fn an_epoch_beyond_zookeepers_range_is_refused() {
    let forgeries: [fn(&mut Manifest); 3] = [
        |it| it.hard_state.accepted_epoch = Epoch(u32::MAX),
        |it| it.hard_state.current_epoch = Epoch(u32::MAX),
        |it| (it.log_start, it.segments) = (Zxid::UNKNOWN, Vec::new()),
    ];
    for forge in forgeries {
        let mut rig = Rig::new(1);
        rig.start().write(3);
        let mut manifest = manifest(&rig);
        forge(&mut manifest);
        manifest.save(&rig.disk, &rig.layout).unwrap();
        assert!(matches!(rig.refusal(), StoreError::EpochOutOfRange(_)));
    }
}
