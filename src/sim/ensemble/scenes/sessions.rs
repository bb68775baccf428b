//! Sessions under a leader that stands still, and beside members that imitate ZooKeeper.

use std::ops::Range;

use super::{FOR_EVER, find, run_for, zab};
use crate::commands::{Need, Query};
use crate::mode::Mode;
use crate::sim::ensemble::agenda::ms;
use crate::sim::ensemble::client::Client;
use crate::sim::ensemble::network::Host;
use crate::sim::ensemble::plan::{Plan, SESSION_TIMEOUT};
use crate::sim::ensemble::request::Request;
use crate::sim::ensemble::server::Stop;
use crate::sim::ensemble::tally::Path;
use crate::sim::ensemble::world::World;

/// Runs until every client, which only pings, is connected. Returns the leader too.
fn idle_world(seed: u64, tune: impl FnOnce(&mut Plan)) -> (World, usize) {
    let mut world = World::new(seed, |agenda| {
        let mut plan = Plan::quiet(agenda);
        (plan.are_idle, plan.think, plan.clients) = (true, ms(600), 8);
        tune(&mut plan);
        plan
    });
    run_for(&mut world, ms(1500));
    until_connected(&mut world);
    let leader = find(&world, Mode::Leader, None).expect("a leader");
    (world, leader)
}

fn until_connected(world: &mut World) {
    let are_connected = |world: &World| world.clients.iter().all(|it| it.server().is_some());
    world.run_until(ms(5000), |world| are_connected(world).then_some(()));
}

fn connections_made(world: &World) -> Vec<usize> {
    Vec::from_iter(world.clients.iter().map(|it| it.connections_made))
}

#[test]
fn a_leader_that_stood_still_expires_no_session_whose_pings_were_answered() {
    for seed in 0..10 {
        let (mut world, leader) = idle_world(seed, |plan| plan.sync_limit = ms(10_000));
        let elsewhere = world
            .clients
            .iter()
            .filter(|it| it.server() != Some(leader));
        let sessions = Vec::from_iter(elsewhere.map(|it| it.session));
        world.servers[leader].machine.paused_until = world.shared.agenda.now + 2 * SESSION_TIMEOUT;
        run_for(&mut world, 3 * SESSION_TIMEOUT);
        let open = &world.shared.history.state.sessions;
        assert!(!sessions.is_empty() && sessions.iter().all(|it| open.contains_key(it)));
    }
}

#[test]
fn held_sessions_are_reported_again_whatever_the_statistics_say() {
    for seed in 0..10 {
        let (mut world, leader) = idle_world(seed, |_| {});
        let mut servers = world.clients.iter().filter_map(Client::server);
        let follower = servers
            .find(|&it| it != leader)
            .expect("a follower's client");
        run_for(&mut world, SESSION_TIMEOUT);
        let reset = Query::Look(Need::ResetConnections);
        world.servers[follower].ask(reset, &mut world.shared.agenda);
        run_for(&mut world, ms(1));
        world.servers[leader].stop(Stop::Kill, &mut world.shared);
        world.run_until(ms(100), |world| zab(world, follower).looking_since());
        for client in world
            .clients
            .iter()
            .filter(|it| it.server() == Some(follower))
        {
            assert!(zab(&world, follower).will_report(client.session));
        }
    }
}

#[test]
fn a_guessed_password_is_refused_and_does_not_disturb_the_owner() {
    for seed in 0..5 {
        let (mut world, _) = idle_world(seed, |_| {});
        let before = connections_made(&world);
        for client in &mut world.clients {
            client.guess_password(&mut world.shared);
        }
        run_for(&mut world, SESSION_TIMEOUT);
        assert_eq!(world.shared.agenda.tally.of(Path::WrongPassword), 8);
        assert_eq!(connections_made(&world), before);
    }
}

#[test]
fn a_session_that_resumes_twice_at_once_keeps_one_connection() {
    for seed in 0..10 {
        let (mut world, _) = idle_world(seed, |_| {});
        for _ in 0..20 {
            for client in &mut world.clients {
                client.resume_twice(&mut world.shared);
            }
            until_connected(&mut world);
            run_for(&mut world, ms(300));
            assert!(!world.clients.iter().any(Client::has_two_connections));
        }
    }
}

/// The history's own checks fail if one of these writes applies.
fn old_connections_write_after_an_election(zookeepers: Range<usize>) {
    for seed in 0..20 {
        let (mut world, leader) = idle_world(seed, |plan| plan.zookeepers = zookeepers.clone());
        for client in &mut world.clients {
            client.move_on(&mut world.shared);
        }
        until_connected(&mut world);
        world.servers[leader].stop(Stop::Kill, &mut world.shared);
        world.run_until(ms(2000), |world| find(world, Mode::Leader, None));
        run_for(&mut world, ms(50));
        for client in &mut world.clients {
            client.write_on_abandoned(&mut world.shared);
        }
        run_for(&mut world, ms(500));
        assert_eq!(world.shared.history.state.tree.find(b"/a"), None);
    }
}

#[test]
fn nothing_from_an_old_connection_applies_after_an_election() {
    for zookeepers in [0..0, 0..1, 2..3, 1..3] {
        old_connections_write_after_an_election(zookeepers);
    }
}

#[test]
fn sessions_survive_a_member_that_becomes_zookeeper_and_then_ringkeeper_again() {
    for seed in 0..10 {
        let (mut world, leader) = idle_world(seed, |_| {});
        let member = (leader + 1) % 3;
        for is_zookeeper in [true, false] {
            world.shared.plan.zookeepers = member..member + 1;
            let mut config = world.shared.plan.config(member);
            config.public_passwords = is_zookeeper;
            config.ensemble.as_mut().unwrap().imitates_zookeeper = is_zookeeper;
            let server = &mut world.servers[member];
            server.stop(Stop::Kill, &mut world.shared);
            // With no files it has no secret, as ZooKeeper has none.
            (server.machine.disk, server.machine.config) = (Default::default(), config);
            server.boot(&mut world.shared);
            run_for(&mut world, 2 * SESSION_TIMEOUT);
            assert_eq!(zab(&world, member).mode(), Some(Mode::Follower));
            assert!(!zab(&world, leader).hard_state().passwords.are_changing());
            let is_as_due = |it: &Client| it.has_public_password() == is_zookeeper;
            assert!(world.clients.iter().all(is_as_due));
        }
        assert_eq!(world.shared.agenda.tally.of(Path::Expiry), 0);
    }
}

/// A client's own check fails if its sync misses a txn of the new leader.
#[test]
fn a_sync_under_a_zookeeper_that_has_been_replaced_is_not_stale() {
    for seed in 0..5 {
        let (mut world, old) = idle_world(seed, |plan| {
            plan.members = Vec::from_iter((0..5).map(|it| super::plan::line(it, false)));
            (plan.servers, plan.clients) = (5, 25);
            (plan.zookeepers, plan.sync_limit) = (0..5, ms(10_000));
        });
        let (follower, shared) = ((old + 1) % 5, &mut world.shared);
        for other in (0..5).filter(|&it| it != old && it != follower) {
            for cut_off in [old, follower].map(Host::Server) {
                shared.network.cut(Host::Server(other), cut_off, FOR_EVER);
            }
        }
        (shared.network).sever_but(
            Host::Server(old),
            Host::Server(follower),
            &mut shared.agenda,
        );
        shared.settled_at = FOR_EVER;
        let epoch = shared.history.end().epoch();
        let has_gone_on = |world: &World| world.shared.history.end().epoch() > epoch;
        world.run_until(ms(5000), |world| has_gone_on(world).then_some(()));
        assert_eq!(zab(&world, follower).mode(), Some(Mode::Follower));
        let mut clients = world.clients.iter_mut();
        let client = clients.find(|it| it.server() == Some(follower));
        client
            .expect("a client")
            .send(Request::Sync, &mut world.shared);
        run_for(&mut world, ms(500));
    }
}
