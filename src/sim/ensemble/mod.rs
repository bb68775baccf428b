//! Whole ensembles on a simulated network, disks and clock. `docs/simulator.md` describes it.
//!
//! It drives the real roles of [`crate::node`], and the real recovery. It stands in for
//! `runtime` alone. A broken promise is a panic.

mod agenda;
mod client;
mod damage;
mod faults;
mod history;
mod matrix;
mod model;
mod network;
mod operator;
mod oracle;
mod plan;
mod process;
mod request;
mod scenes;
mod server;
mod tally;
mod watches;
mod world;

use std::ops::Range;

use self::plan::Plan;
use self::tally::{Path, Tally};
use self::world::World;

const SEEDS_IN_CI: Range<u64> = 0..400;
/// So many seeds must take every rare path but one, and then that one too.
const SEEDS_FOR_COVERAGE: u64 = 400;
const SEEDS_FOR_RAREST: u64 = 20_000;
const FAILURES_MAX: usize = 10;

/// `scripts/simulate` sets these.
fn seeds() -> Range<u64> {
    let number = |name| {
        let text = std::env::var(name).ok()?;
        Some(text.parse::<u64>().expect(name))
    };
    let first = number("SIMULATE_FIRST").unwrap_or(SEEDS_IN_CI.start);
    first..first + number("SIMULATE_COUNT").unwrap_or(SEEDS_IN_CI.end)
}

#[test]
fn every_seed_keeps_every_promise() {
    let seeds = seeds();
    let count = seeds.end - seeds.start;
    let _replay = (count == 1).then(|| {
        let log = tracing_subscriber::fmt().without_time().with_target(false);
        let log = log.with_ansi(false).with_max_level(tracing::Level::DEBUG);
        tracing::subscriber::set_default(log.with_test_writer().finish())
    });
    let (mut tally, mut failed) = (Tally::default(), Vec::new());
    for seed in seeds.clone() {
        match std::panic::catch_unwind(|| World::new(seed, Plan::draw).run()) {
            Ok(outcome) => tally.add(&outcome.tally),
            Err(_) => {
                println!("seed {seed} failed; replay it with: scripts/simulate --seed {seed}");
                failed.push(seed);
            }
        }
        if failed.len() == FAILURES_MAX {
            break;
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?} failed");
    println!("seeds {seeds:?} passed\n{tally}");
    if count >= SEEDS_FOR_COVERAGE {
        let is_due =
            |path: &&Path| count >= SEEDS_FOR_RAREST || !matches!(path, Path::TruncRefused);
        let missed = Vec::from_iter(
            Path::ALL
                .iter()
                .filter(is_due)
                .filter(|&&path| tally.of(path) == 0),
        );
        assert!(missed.is_empty(), "no seed took {missed:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        let run = || World::new(seed, Plan::draw).run();
        assert!(run() == run(), "{seed}");
    }
}
