//! Sends the same seeded requests to the subject and to ZooKeeper, and compares every frame.
//!
//! Only one session writes at a time, because two servers need not interleave sessions alike.
//! Within that, requests are pipelined as deeply as ZooKeeper stays repeatable (`steering`).

mod coverage;
mod dice;
mod generator;
mod normalise;
mod pair;
mod releases;
mod scenario;
mod steering;
mod values;

use std::env;

use crate::support::{Client, Cluster, Program, Role, Seat, Server, Setup, digest_id};

const SEED_DEFAULT: u64 = 1;
const REQUESTS_DEFAULT: u64 = 60_000;
const SUPER_CREDENTIALS: &str = "super:secret";

/// How writes reach the server that orders them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Direct,
    /// ZooKeeper 3.9.5 proposes the error for a malformed write, or for a null ACL in a multi,
    /// under the previous zxid, and its followers then exit. Neither is sent.
    Forwarded,
}

#[test]
fn every_reply_and_event_matches_zookeeper() {
    let mut subject = spawn(Program::subject());
    let mut oracle = spawn(Program::zookeeper());
    subject.wait_until_serving();
    oracle.wait_until_serving();
    compare(&subject, &oracle, None);
}

#[test]
fn a_follower_matches_a_zookeeper_follower() {
    compare_learners(&[Role::Voter; 2]);
}

#[test]
fn an_observer_matches_a_zookeeper_observer() {
    compare_learners(&[Role::Observer, Role::Voter, Role::Voter]);
}

/// Compares member 1 of two new ensembles, whose epochs and so whose zxids are alike.
fn compare_learners(roles: &[Role]) {
    let [subject, oracle] = [Program::subject(), Program::zookeeper()].map(|program| {
        let seats = roles.iter().map(|&role| Seat::new(&program, role));
        // No member fails here, so none should be dropped for being slow.
        Cluster::new(seats, |setup| tune(setup).key("syncLimit", 300)).formed()
    });
    let leaders = [&subject, &oracle].map(|cluster| cluster[roles.len()].synced_client());
    compare(&subject[1], &oracle[1], Some(leaders));
    // ZooKeeper disagrees with its own digests after some of these requests.
    if subject[1].is_ringkeeper() {
        subject.assert_no_digest_mismatch();
    }
}

fn compare(subject: &Server, oracle: &Server, leaders: Option<[Client; 2]>) {
    let seed = number_from_env("DIFFERENTIAL_SEED").unwrap_or(SEED_DEFAULT);
    let requests = number_from_env("DIFFERENTIAL_REQUESTS").unwrap_or(REQUESTS_DEFAULT);
    println!(
        "seed {seed}, against ZooKeeper {}",
        oracle.srvr("Zookeeper version")
    );

    let release = releases::Release::of(subject, oracle);
    let route = if leaders.is_some() {
        Route::Forwarded
    } else {
        Route::Direct
    };
    let mut pair = pair::Pair::new(subject, oracle, release, seed, requests);
    pair.leaders = leaders;
    let coverage = scenario::Scenario::new(pair, release, route, seed).run(requests);
    println!("{coverage}");
    let unreached = coverage.unreached(release);
    assert!(
        unreached.is_empty(),
        "seed {seed} never reached {unreached:?}"
    );
}

fn spawn(program: Program) -> Server {
    let setup = match program {
        Program::Ringkeeper => Setup::new(program),
        Program::ZooKeeper { .. } => Setup::new(program).key("forceSync", "no"),
    };
    tune(setup).spawn()
}

fn tune(setup: Setup) -> Setup {
    // Expiry and reaping follow the clock, so neither may happen during a run.
    const DAY_MS: i32 = 86_400_000;
    setup
        .key("minSessionTimeout", DAY_MS)
        .key("maxSessionTimeout", 2 * DAY_MS)
        .property("znode.container.checkIntervalMs", DAY_MS)
        .key("extendedTypesEnabled", true)
        .key("enforceQuota", true)
        .key(
            "DigestAuthenticationProvider.superDigest",
            digest_id(SUPER_CREDENTIALS),
        )
}

fn number_from_env(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} is {text:?}, not a number")),
    )
}
