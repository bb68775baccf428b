//! kill -9 under load: ten times on each of five core layouts.

use std::thread::sleep;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::{has_snapshot, small, store_dir};
use crate::support::{Body, Request, Server, cores, err, flag, op};

const KILLS: usize = 10;
const IN_FLIGHT: usize = 24;

#[test]
fn one_executor_loses_no_acknowledged_write() {
    survive_kills(1);
}

#[test]
fn two_executors_lose_no_acknowledged_write() {
    survive_kills(2);
}

#[test]
fn three_executors_lose_no_acknowledged_write() {
    survive_kills(3);
}

#[test]
fn four_executors_lose_no_acknowledged_write() {
    survive_kills(4);
}

#[test]
fn five_executors_lose_no_acknowledged_write() {
    survive_kills(5);
}

fn survive_kills(executors: usize) {
    let mut rng = SmallRng::seed_from_u64(executors as u64);
    let mut server = small()
        .key("snapCount", 40)
        .key("ringkeeper.cores", cores(executors))
        .start();
    let mut recovered = 0;
    for _ in 0..KILLS {
        let acknowledged = write_until_killed(&mut server, recovered, &mut rng);
        if rng.random_ratio(1, 3) {
            // Once more, during the start.
            server.spawn();
            pause_at_random(&mut rng, 30_000);
            server.kill();
        }
        server.restart();
        recovered = count_nodes(&server);
        assert!(recovered >= acknowledged, "{recovered} of {acknowledged}");
    }
    let dir = store_dir(&server);
    assert!(has_snapshot(&dir));
    assert!(!dir.join("log.1").exists(), "nothing was purged");
    assert!(!server.log().contains("ERROR") && !server.log().contains("passing over"));
    assert!(!server.log().contains("cut short"), "a kill left a doubt");
}

/// Creates the nodes from `first` on. Returns how many exist for certain.
fn write_until_killed(server: &mut Server, first: usize, rng: &mut SmallRng) -> usize {
    let create = |index| Request::create(&path(index), data(index), flag::PERSISTENT);
    let mut client = server.client();
    let mut acknowledged = first;
    client.send(&Vec::from_iter((first..first + IN_FLIGHT).map(create)));
    for _ in 0..rng.random_range(0..600) {
        assert_eq!(client.next_reply().unwrap().err, err::OK);
        client.send(&[create(acknowledged + IN_FLIGHT)]);
        acknowledged += 1;
    }
    pause_at_random(rng, 500);
    server.kill();
    while let Some(reply) = client.next_reply() {
        assert_eq!(reply.err, err::OK);
        acknowledged += 1;
    }
    acknowledged
}

/// The nodes must be an unbroken prefix of those sent, each with its own data.
fn count_nodes(server: &Server) -> usize {
    let mut client = server.client();
    let count = client.stat("/").unwrap().num_children as usize - 1;
    let reads = (0..count).map(|index| Request::read(op::GET_DATA, &path(index)));
    for (index, reply) in client.pipeline(&Vec::from_iter(reads)).iter().enumerate() {
        let is_right = matches!(&reply.body, Body::Data(found, _) if *found == data(index).into());
        assert!(is_right, "node {index}: {reply:?}");
    }
    count
}

fn path(index: usize) -> String {
    format!("/{index}")
}

fn data(index: usize) -> String {
    path(index).repeat(index * 37 % 60)
}

/// Picks the moment of a kill; nothing is waited for.
fn pause_at_random(rng: &mut SmallRng, micros_max: u64) {
    sleep(Duration::from_micros(rng.random_range(0..micros_max)));
}
