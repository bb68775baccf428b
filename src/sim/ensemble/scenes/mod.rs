//! Faults that random plans are too small or too short to show.

mod sessions;

use std::ops::Range;
use std::time::Duration;

use super::agenda::{ms, us};
use super::network::Host;
use super::plan::{self, Plan, SESSION_TIMEOUT, SYNC_LIMIT, TICK};
use super::server::Stop;
use super::tally::Path;
use super::world::{Shared, World};
use crate::config::Membership;
use crate::id::{Epoch, Zxid};
use crate::mode::Mode;
use crate::zab::Zab;

const FOR_EVER: Duration = Duration::from_secs(3600);

fn zab(world: &World, server: usize) -> &Zab {
    world.servers[server].process.as_ref().unwrap().zab()
}

fn those_up(world: &World, servers: Range<usize>) -> impl Iterator<Item = usize> {
    servers.filter(|&server| world.servers[server].process.is_some())
}

fn find(world: &World, mode: Mode, except: Option<usize>) -> Option<usize> {
    let mut others = those_up(world, 0..world.servers.len()).filter(|&it| Some(it) != except);
    others.find(|&server| zab(world, server).mode() == Some(mode))
}

fn run_for(world: &mut World, time: Duration) {
    let end = world.shared.agenda.now + time;
    world.run_until(time + 2 * TICK, |it| {
        (it.shared.agenda.now > end).then_some(())
    });
}

#[test]
fn a_leader_whose_disk_hangs_gives_way() {
    for seed in 0..5 {
        let mut world = World::new(seed, Plan::quiet);
        let old = world.run_until(ms(2000), |world| find(world, Mode::Leader, None));
        world.servers[old].machine.hung_disk_until = FOR_EVER;
        let patience = 2 * SYNC_LIMIT + ms(500);
        world.run_until(patience, |world| find(world, Mode::Leader, Some(old)));
    }
}

#[test]
fn an_election_does_not_wait_for_the_vote_of_a_leader_that_is_stopping() {
    for seed in 0..40 {
        let mut world = World::new(seed, Plan::quiet);
        run_for(&mut world, ms(1500));
        let old = find(&world, Mode::Leader, None).expect("a leader");
        let (machine, agenda) = (&mut world.servers[old].machine, &mut world.shared.agenda);
        machine.doom(Stop::Terminate, us(1)..us(2), agenda);
        let leads = |world: &World, server: usize| {
            (world.servers[server].process.as_ref()).is_some_and(|it| it.zab().leads())
        };
        world.run_until(ms(1000), |world| (!leads(world, old)).then_some(()));
        world.run_until(ms(150), |world| (0..3).find(|&it| leads(world, it)));
    }
}

#[test]
fn a_follower_that_has_not_noticed_its_leaders_new_disk_is_not_outvoted() {
    for seed in 0..5 {
        let mut world = World::new(seed, Plan::quiet);
        run_for(&mut world, ms(1000));
        let leader = find(&world, Mode::Leader, None).expect("a leader");
        let [holder, laggard] = [1, 2].map(|step| (leader + step) % 3);
        world.servers[laggard].machine.is_held_down = true;
        world.servers[laggard].stop(Stop::Kill, &mut world.shared);
        run_for(&mut world, ms(300));
        world.servers[leader].stop(Stop::PowerCut, &mut world.shared);
        world.servers[leader].machine.disk = world.servers[laggard].machine.disk.clone();
        for server in [leader, laggard] {
            world.servers[server].machine.is_held_down = false;
            world.servers[server].boot(&mut world.shared);
        }
        let new = world.run_until(ms(5000), |world| find(world, Mode::Leader, None));
        assert_eq!(new, holder);
    }
}

#[test]
fn a_reconfig_outlives_a_leader_with_which_only_the_newcomer_has_synced() {
    const NEWCOMER: usize = 3;
    let mut world = World::new(0, |agenda| {
        let mut plan = Plan::quiet(agenda);
        (plan.servers, plan.clients, plan.reconfig) = (4, 0, true);
        plan
    });
    run_for(&mut world, ms(1500));
    let lines = Vec::from_iter((0..4).map(|server| plan::line(server, false)));
    let mut next = Membership::parse(lines.join("\n").as_bytes()).unwrap();
    next.version = Zxid::new(Epoch(1), 1);
    for server in &mut world.servers[..4] {
        server.stop(Stop::Kill, &mut world.shared);
        crate::sim::save_membership(&mut server.machine.config, next.clone(), false);
    }
    let first_in = |epoch, servers: Range<usize>| {
        move |world: &World| {
            those_up(world, servers.clone()).find(|&it| zab(world, it).epoch() >= Epoch(epoch))
        }
    };
    let cut = |world: &mut World, from, to| {
        (world.shared.network).cut(Host::Server(from), Host::Server(to), FOR_EVER)
    };
    let leader = world.run_until(ms(10_000), first_in(2, 0..NEWCOMER));
    (0..NEWCOMER).for_each(|voter| cut(&mut world, leader, voter));
    world.run_until(ms(5000), first_in(2, NEWCOMER..4));
    cut(&mut world, leader, NEWCOMER);
    world.run_until(ms(10_000), first_in(3, 0..NEWCOMER));
}

#[test]
fn a_member_that_is_cut_off_lets_its_clients_go_before_they_expire() {
    let mut held_pings = 0;
    for seed in 0..10 {
        let mut world = World::new(seed, |agenda| {
            let mut plan = Plan::quiet(agenda);
            plan.think = ms(300);
            plan
        });
        run_for(&mut world, 2 * SESSION_TIMEOUT);
        let victim = Host::Server(seed as usize % 3);
        let Shared {
            network, agenda, ..
        } = &mut world.shared;
        (0..3).for_each(|other| network.cut(Host::Server(other), victim, FOR_EVER));
        (0..3).for_each(|other| network.cut(victim, Host::Server(other), FOR_EVER));
        let before = agenda.tally.of(Path::HeldPing);
        run_for(&mut world, 2 * SESSION_TIMEOUT);
        held_pings += world.shared.agenda.tally.of(Path::HeldPing) - before;
    }
    assert!(held_pings > 0, "nobody was held");
}

#[test]
fn a_follower_whose_disk_blocks_its_link_lets_its_clients_go() {
    let mut world = World::new(0, |agenda| {
        let mut plan = Plan::quiet(agenda);
        (plan.paddings, plan.sync_limit) = (&[200_000], ms(30_000));
        plan
    });
    let follower = world.run_until(ms(2000), |world| find(world, Mode::Follower, None));
    world.servers[follower].machine.hung_disk_until = FOR_EVER;
    world.run_until(ms(20_000), |world| {
        let waiting = zab(world, follower).txns().undurable_bytes();
        (waiting > plan::MEMORY.learner_queue_bytes_max(1 << 20) / 4 * 3).then_some(())
    });
    world.run_until(2 * TICK, |world| {
        zab(world, follower).mode().is_none().then_some(())
    });
}
