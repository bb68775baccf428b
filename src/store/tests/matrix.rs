//! Every single fault, in every block of one server's store. None may be silently wrong.

use super::rig::Rig;
use crate::id::Zxid;
use crate::store::Disk;

#[test]
fn one_server_starts_with_everything_or_names_the_file() {
    for is_sealed in [true, false] {
        let (mut whole, mut refused, mut warned) = (0, 0, 0);
        for (mut rig, file, case) in Rig::lived_in(is_sealed).each_harmed() {
            // The rig checks that whatever starts is a prefix of history.
            let (before, last) = (rig.disk.files(), std::mem::take(&mut rig.promised));
            let started = rig
                .try_start()
                .map(|run| (run.state.zxid, run.summary.unsealed_end));
            match started {
                Ok((zxid, _)) if zxid == last => whole += 1,
                // The documented limit: it cannot be told from a write that never finished.
                Ok((zxid, end)) => {
                    assert!(!is_sealed && zxid == Zxid(last.0 - 1), "{case}");
                    assert_eq!(end.unwrap().0, file, "{case}");
                    warned += 1;
                }
                Err(error) => {
                    assert!(error.is_damage(), "{case}: {error}");
                    assert!(
                        error.to_string().contains(&format!("{file:?}")),
                        "{case}: {error}"
                    );
                    assert!(rig.disk.files() == before, "{case} changed the store");
                    refused += 1;
                }
            }
        }
        println!(
            "sealed {is_sealed}: {whole} whole, {refused} refused, {warned} in the last batch"
        );
        assert!(whole > 100 && refused > 50 && warned <= 4);
    }
}

#[test]
fn a_newest_segment_that_a_crash_left_without_a_header_costs_nothing() {
    let mut rig = Rig::new(1);
    let mut run = rig.start();
    run.write(7);
    run.propose(10);
    assert_eq!(run.take_writes()[0].offset, 0);
    // And the crash also came just as a further file was made.
    rig.disk.write(&rig.segment(9), 0, &[]).unwrap();
    let mut run = rig.start();
    assert_eq!(run.state.zxid, Zxid(7));
    run.write(10);
    assert_eq!(rig.start().state.zxid, Zxid(17));
}
