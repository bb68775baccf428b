//! Every single fault, in every block of one member of three. Each must heal unaided.

use super::agenda::ms;
use super::damage;
use super::plan::Plan;
use super::server::Stop;
use super::tally::{Path, Tally};
use super::world::World;
use crate::sim::Harm;

/// Three members with a few snapshots and segments each, of which one has just stopped.
fn with_one_down(victim: usize, how: Stop) -> World {
    let mut world = World::new(7, |agenda| {
        let mut plan = Plan::quiet(agenda);
        (plan.clients, plan.think, plan.snap_count, plan.scrubs) = (2, ms(100), 10, true);
        (plan.faults_end, plan.segment_blocks) = (ms(900), 4);
        plan
    });
    world.run_until(ms(900), |it| (it.shared.agenda.now > ms(700)).then_some(()));
    world.servers[victim].stop(how, &mut world.shared);
    world.run_until(ms(900), |it| {
        it.servers[victim].process.is_none().then_some(())
    });
    world
}

#[test]
fn three_members_heal_from_any_single_fault() {
    let (mut tally, mut cases, mut undetectable) = (Tally::default(), 0, 0);
    for (victim, how) in [(0, Stop::Terminate), (2, Stop::PowerCut)] {
        let files = damage::targets(&with_one_down(victim, how).servers[victim].machine.disk);
        for ((file, blocks), harm) in files.iter().flat_map(|it| Harm::ALL.map(|harm| (it, harm))) {
            for block in 0..if harm.is_local() { *blocks } else { 1 } {
                let mut world = with_one_down(victim, how);
                let disk = &world.servers[victim].machine.disk;
                if !damage::is_in_the_model(disk, |disk| harm.strike(disk, file, block)) {
                    assert_eq!(how, Stop::PowerCut, "{harm:?} in {block} of {file:?}");
                    undetectable += 1;
                }
                harm.strike(disk, file, block);
                world.shared.damaged = Some(victim);
                tally.add(&world.run().tally);
                cases += 1;
            }
        }
    }
    let repairs = tally.of(Path::Repair);
    println!("{cases} faults healed: {repairs} by repair, and {undetectable} in the last batches");
    assert!(cases > 200 && repairs > 30 && undetectable < 20);
}
