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

use crate::support::{Program, Server, Setup, digest_id};

const REQUESTS_DEFAULT: u64 = 60_000;
const SUPER_CREDENTIALS: &str = "super:secret";

#[test]
fn every_reply_and_event_matches_zookeeper() {
    let seed = number_from_env("DIFFERENTIAL_SEED").unwrap_or_else(|| rand::random::<u32>().into());
    let requests = number_from_env("DIFFERENTIAL_REQUESTS").unwrap_or(REQUESTS_DEFAULT);
    let mut subject = spawn(Program::subject());
    let mut oracle = spawn(Program::zookeeper());
    subject.wait_until_serving();
    oracle.wait_until_serving();
    println!(
        "seed {seed}, against ZooKeeper {}",
        oracle.srvr("Zookeeper version")
    );

    let release = releases::Release::of(&subject, &oracle);
    let pair = pair::Pair::new(&subject, &oracle, release, seed, requests);
    let coverage = scenario::Scenario::new(pair, release, seed).run(requests);
    println!("{coverage}");
    let unreached = coverage.unreached(release);
    assert!(
        unreached.is_empty(),
        "seed {seed} never reached {unreached:?}"
    );
}

fn spawn(program: Program) -> Server {
    // Expiry and reaping follow the clock, so neither may happen during a run.
    const DAY_MS: i32 = 86_400_000;
    let setup = match program {
        Program::Ringkeeper => Setup::new(program),
        Program::ZooKeeper { .. } => Setup::new(program).key("forceSync", "no"),
    };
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
        .spawn()
}

fn number_from_env(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} is {text:?}, not a number")),
    )
}
