//! Seeded lives of one store, each with many crashes. `Rig::try_start` judges every image.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use rand::RngExt;

use super::rig::{BLOCK, Rig, Run};
use crate::processor::{Input, StoreEvent};
use crate::store::maintenance::Job;
use crate::store::{Disk, Layout, StoreChange, StoreError};

const SEEDS: u64 = 800;
const RUNS: usize = 25;

/// Each must be reached, or the test has stopped testing it.
const RARE: [&str; 22] = [
    "clean stop",
    "completion out of order",
    "epoch saved",
    "failure in a log write",
    "failure in a manifest save",
    "failure in a mark",
    "failure in a pack",
    "failure in a purge",
    "failure in a seal",
    "failure in a snapshot",
    "failure in a spare",
    "failure in recovery",
    "failure while the store is made",
    "finished write behind an unfinished one",
    "kill with writes in flight",
    "recovery from a snapshot",
    "recovery with a packed segment",
    "segments of two sizes",
    "spare with stale batches",
    "txns discarded",
    "unacknowledged txns recovered",
    "writes in flight in two segments",
];

#[derive(Default)]
struct Reached(BTreeMap<&'static str, u64>);

impl Reached {
    fn note(&mut self, path: &'static str, reached: bool) {
        assert!(RARE.contains(&path), "{path}");
        *self.0.entry(path).or_default() += u64::from(reached);
    }
}

/// `CRASH_SEED` replays one life.
#[test]
fn every_crash_image_recovers_to_a_prefix_with_every_acknowledged_txn() {
    let mut reached = Reached::default();
    if let Ok(seed) = std::env::var("CRASH_SEED") {
        return live(seed.parse().unwrap(), &mut reached);
    }
    for seed in 0..SEEDS {
        let life = catch_unwind(AssertUnwindSafe(|| live(seed, &mut reached)));
        assert!(life.is_ok(), "replay with CRASH_SEED={seed}");
    }
    println!("{:#?}", reached.0);
    for path in RARE {
        assert!(reached.0.get(path) >= Some(&20), "too few of: {path}");
    }
}

fn live(seed: u64, reached: &mut Reached) {
    let mut rig = Rig::new(seed);
    if rig.rng.random() {
        rig.layout = Layout::new("/data".as_ref(), "/data".as_ref());
    }
    for index in 0..RUNS {
        // An operator may change any of these between two runs.
        if rig.rng.random_ratio(1, 4) {
            rig.config.force_sync = rig.rng.random_ratio(3, 4);
            rig.config.batch_txns_max = rig.rng.random_range(1..5);
            rig.config.segment_bytes = [6, 8, 8, 12][rig.rng.random_range(0..4)] * BLOCK;
            rig.segment_bytes_min = rig.rng.random_bool(0.5).then_some(6 * BLOCK);
            rig.packed_percent_max = [0, 50, 100][rig.rng.random_range(0..3)];
            rig.block = [1, 1, 2][rig.rng.random_range(0..3)] * BLOCK;
        }
        let calls_max = [12, 60, 400, 400][rig.rng.random_range(0..4)];
        rig.disk.fail_after(rig.rng.random_range(1..calls_max));
        let promised = rig.promised;
        let is_killed = rig.rng.random_ratio(1, 3);
        match rig.try_start() {
            Ok(mut run) => {
                assert!(run.summary.snapshot >= run.rig.published, "lost a snapshot");
                reached.note("txns discarded", run.discarded > 0);
                reached.note("unacknowledged txns recovered", run.durable > promised);
                reached.note("recovery from a snapshot", run.summary.snapshot.is_some());
                let names = run.rig.disk.files().into_keys();
                let mut packed = names.filter(|it| it.extension() == Some("packed".as_ref()));
                reached.note("recovery with a packed segment", packed.next().is_some());
                if let Err((path, error)) = serve(&mut run, reached) {
                    assert!(run.rig.disk.has_failed(), "{error}");
                    reached.note(path, true);
                }
                let is_busy = !run.in_flight.is_empty();
                reached.note("kill with writes in flight", is_killed && is_busy);
            }
            Err(error) => {
                let is_outage = matches!(error, StoreError::Disk(_)) && rig.disk.has_failed();
                assert!(is_outage, "a good store was refused: {error}");
                reached.note("failure in recovery", index > 0);
                reached.note("failure while the store is made", index == 0);
            }
        }
        match is_killed {
            true => rig.disk.kill(),
            false => rig.disk.crash(&mut rig.rng),
        }
    }
    rig.start().write(1);
    rig.start();
}

fn serve(run: &mut Run<'_>, reached: &mut Reached) -> Result<(), (&'static str, StoreError)> {
    let in_log = |error| ("failure in a log write", StoreError::Disk(error));
    // Some runs have a slow device, and some a slow background role.
    let [device, maintenance] = [(); 2].map(|()| run.rig.rng.random_range(2..12));
    let mut is_saving_epoch = false;
    for _ in 0..run.rig.rng.random_range(0..150) {
        let rng = &mut run.rig.rng;
        let (step, chance) = (
            rng.random_range(0..4 + device + maintenance),
            rng.random::<u8>(),
        );
        if step < 4 {
            let len_max = if chance < 24 { 9000 } else { 100 };
            let len = rng.random_range(0..len_max);
            run.propose(len);
            if chance % 8 == 0 && run.marked.is_none() {
                run.mark_snapshot();
            }
            if chance == 255 && !std::mem::replace(&mut is_saving_epoch, true) {
                run.save_next_epoch();
            }
        } else if step < 4 + device {
            if !run.in_flight.is_empty() {
                let at = rng.random_range(0..run.in_flight.len());
                reached.note("completion out of order", at > 0);
                run.complete(at).map_err(in_log)?;
            }
        } else {
            if chance < 48 {
                run.rig.now.elapsed += Duration::from_millis(200);
                run.tell_durable();
            }
            maintain(run, reached)?;
        }
        run.submit().map_err(in_log)?;
    }
    if run.rig.rng.random_ratio(1, 3) {
        run.seal().map_err(|error| ("failure in a seal", error))?;
        reached.note("clean stop", true);
    }
    let writes = run.unacknowledged.iter();
    let is_split = writes.clone().min() != writes.max();
    reached.note("writes in flight in two segments", is_split);
    let has_gap = run.unacknowledged.len() > run.in_flight.len();
    reached.note("finished write behind an unfinished one", has_gap);
    Ok(())
}

fn maintain(run: &mut Run<'_>, reached: &mut Reached) -> Result<(), (&'static str, StoreError)> {
    if let Err(error) = run.maintain() {
        let path = match run.job.expect("a job failed") {
            Job::SaveManifest => "failure in a manifest save",
            Job::Mark => "failure in a mark",
            Job::Spare => "failure in a spare",
            Job::Pack => "failure in a pack",
            Job::Purge => "failure in a purge",
            Job::Snapshot => "failure in a snapshot",
            Job::Scrub => panic!("scrubbing is off"),
            Job::Rewrite | Job::Feed(_) | Job::Expire => panic!("only an ensemble asks for these"),
        };
        return Err((path, error));
    }
    for input in run.inputs.drain(..) {
        reached.note(
            "epoch saved",
            matches!(
                input,
                Input::Store(StoreEvent::Stored(StoreChange::HardState))
            ),
        );
    }
    for segment in run.spares.drain(..) {
        let least = run.rig.segment_bytes_min;
        reached.note(
            "segments of two sizes",
            least.is_some_and(|it| it < segment.size),
        );
        let file = run.rig.layout.segment(segment.number);
        let magic = run.rig.disk.read(&file, 2 * BLOCK, 4).unwrap();
        reached.note("spare with stale batches", magic == b"RKBT");
    }
    Ok(())
}
