//! Two ensembles, of which one has an address or a store of the other.

use super::{CONFLICT, assert_holds, copy_store, forget_history_id, repair, ringkeepers, write};
use crate::support::{Cluster, Program, Seat, wait_until};

#[test]
fn an_address_that_leads_to_another_ensembles_leader_mixes_nothing() {
    for program in [Program::Ringkeeper, Program::zookeeper()] {
        let mut theirs = Cluster::new(vec![Seat::voter(&program); 3], |setup| setup);
        let mut ours = ringkeepers(3).formed();
        // Member 2 leads, since only a lower id answers a dial on the dialer's own link.
        theirs.form(&[1, 2]);
        theirs.start(&[3]);
        write(&ours[1], "/ours");
        write(&theirs[1], "/theirs");
        write(&theirs[1], "/more");
        ours.agreed_tree();
        let epoch = theirs[2].epoch();
        let mut held = theirs[3].synced_client();

        ours.kill(&[1, 3]);
        ours[3].configure(&[ours[1].line(), theirs[2].line(), ours[3].line()]);
        ours.start(&[3]);
        ours[3].wait_for_trouble("it will not join member 2");
        ours.kill(&[3]);
        ours[3].configure(&ours.lines(&[1, 2, 3]));
        ours.start(&[1, 3]);
        assert_holds(&mut ours, &["/ours"], &["/theirs"]);

        held.create("/undisturbed");
        assert_holds(&mut theirs, &["/theirs"], &["/ours"]);
        assert_eq!(theirs[2].epoch(), epoch);
    }
}

#[test]
fn an_ensemble_that_has_moved_in_gets_an_id_and_then_takes_no_data_without_one() {
    let (mut ours, mut theirs) = (ringkeepers(3).formed(), ringkeepers(3).formed());
    theirs.restart(&[1, 2, 3]);
    theirs.restart(&[1, 2, 3]);
    write(&theirs[3], "/theirs");
    theirs.kill(&[1, 2, 3]);
    write(&ours[1], "/ours");
    ours.agreed_tree();
    ours.kill(&[1, 2, 3]);
    (1..=3).for_each(|id| forget_history_id(&ours[id]));
    ours.form(&[1, 2, 3]);
    wait_until("every member holds the id", || {
        ours[3].log().contains("every member holds")
    });
    ours.agreed_tree();

    ours.kill(&[1]);
    copy_store(&theirs[3], &ours[1]);
    forget_history_id(&ours[1]);
    ours.start(&[1]);
    ours[1].wait_for_trouble(CONFLICT);
    repair(&mut ours, 1);
    assert_holds(&mut ours, &["/ours"], &["/theirs"]);
}

#[test]
fn a_store_from_another_ensemble_stays_out() {
    let (mut ours, mut theirs) = (ringkeepers(3).formed(), ringkeepers(3).formed());
    write(&ours[1], "/ours");
    write(&theirs[3], "/theirs");
    write(&theirs[3], "/more");
    theirs.kill(&[1, 2, 3]);
    ours.agreed_tree();
    ours.kill(&[1, 2, 3]);
    copy_store(&theirs[3], &ours[3]);
    ours.start(&[1, 2, 3]);
    ours[3].wait_for_trouble(CONFLICT);
    repair(&mut ours, 3);
    assert_holds(&mut ours, &["/ours"], &["/theirs"]);
}
