//! Mutations that keep an input's shape. libFuzzer's own seldom move a whole request, or change a
//! string together with its length.

use std::ops::Range;

use libfuzzer_sys::fuzzer_mutate;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use ringkeeper::internals::Pieces;

/// The most that one mutation adds to a piece or a string.
const GROWTH_BYTES: usize = 256;

pub fn mutate(input: &[u8], rng: &mut SmallRng) -> Vec<u8> {
    let mut pieces = Pieces::of(input);
    let list = &mut pieces.0;
    if list.is_empty() {
        list.push((0, Vec::new()));
    }
    let [at, other] = [(); 2].map(|()| rng.random_range(0..list.len()));
    match rng.random_range(0..16) {
        0 => _ = list.remove(at),
        1 => list.swap(at, other),
        2 => list.insert(at, list[other].clone()),
        3 => list[at].0 ^= 1 << rng.random_range(0..8),
        4..8 => _ = replace_string(&mut list[at].1, input, rng),
        8..11 => _ = put_extreme(&mut list[at].1, rng),
        _ => list[at].1 = mutated(&list[at].1),
    }
    pieces.bytes()
}

/// `input`, with a run of pieces from `donor` put into it.
pub fn cross(input: &[u8], donor: &[u8], rng: &mut SmallRng) -> Vec<u8> {
    let (mut pieces, donor) = (Pieces::of(input), Pieces::of(donor).0);
    let (at, from) = (
        rng.random_range(0..=pieces.0.len()),
        rng.random_range(0..=donor.len()),
    );
    let run = donor.into_iter().skip(from).take(rng.random_range(1..5));
    pieces.0.splice(at..at, run);
    pieces.bytes()
}

fn mutated(bytes: &[u8]) -> Vec<u8> {
    let mut out = [bytes, &[0; GROWTH_BYTES]].concat();
    let len = fuzzer_mutate(&mut out, bytes.len(), bytes.len() + GROWTH_BYTES);
    out.truncate(len);
    out
}

/// Overwrites an int or a long with a value at or beside an end of its range.
fn put_extreme(piece: &mut [u8], rng: &mut SmallRng) -> Option<()> {
    let len = *[4, 8].choose(rng)?;
    let at = rng.random_range(0..=piece.len().checked_sub(len)?);
    let end = *[0, 1_u64 << (8 * len - 1)].choose(rng)?;
    let value = end.wrapping_add_signed(rng.random_range(-2..=1));
    piece[at..][..len].copy_from_slice(&value.to_be_bytes()[8 - len..]);
    Some(())
}

/// Mutates a string, or puts one from `input` in its place, and mends the lengths around it.
fn replace_string(piece: &mut Vec<u8>, input: &[u8], rng: &mut SmallRng) -> Option<()> {
    let all = strings(piece);
    let old = all.choose(rng)?.clone();
    let new = match rng.random() {
        true => mutated(&piece[old.clone()]),
        false => input[strings(input).choose(rng)?.clone()].to_vec(),
    };
    let holds_it = |outer: &&Range<usize>| outer.start <= old.start && old.end <= outer.end;
    for outer in all.iter().filter(holds_it) {
        let len = (outer.len() - old.len() + new.len()) as u32;
        piece[outer.start - 4..outer.start].copy_from_slice(&len.to_be_bytes());
    }
    piece.splice(old, new);
    Some(())
}

/// Whatever follows four bytes that could be its length.
fn strings(bytes: &[u8]) -> Vec<Range<usize>> {
    let lengths = bytes.array_windows().map(|&it| u32::from_be_bytes(it));
    let spans = (4..).zip(lengths).map(|(at, len)| at..at + len as usize);
    let fits = |span: &Range<usize>| !span.is_empty() && span.end <= bytes.len();
    spans.filter(fits).collect()
}
