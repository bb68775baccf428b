//! Hands libFuzzer the target that `FUZZ_TARGET` names, after writing its seeds to `FUZZ_CORPUS`.

#![no_main]

mod allocator;
mod mutator;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzz_target};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use ringkeeper::internals::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("scripts/fuzz sets FUZZ_TARGET");
    let target = TARGETS.iter().find(|target| target.name == name);
    target.expect("FUZZ_TARGET names a target")
});

fn write_seeds() {
    let Some(corpus) = env::var_os("FUZZ_CORPUS").map(PathBuf::from) else {
        return;
    };
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus is writable");
        if !(TARGET.run)(seed) {
            eprintln!("warning: seed {number} is turned away");
        }
    }
}

/// Returns how much of `input` has fitted.
fn copy(input: &[u8], out: &mut [u8]) -> usize {
    let len = input.len().min(out.len());
    out[..len].copy_from_slice(&input[..len]);
    len
}

fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});

fuzz_mutator!(|buffer: &mut [u8], len: usize, len_max: usize, seed: u32| {
    let rng = &mut SmallRng::seed_from_u64(seed.into());
    copy(
        &mutator::mutate(&buffer[..len], rng),
        &mut buffer[..len_max],
    )
});

fuzz_crossover!(|input: &[u8], donor: &[u8], out: &mut [u8], seed: u32| {
    let rng = &mut SmallRng::seed_from_u64(seed.into());
    copy(&mutator::cross(input, donor, rng), out)
});
