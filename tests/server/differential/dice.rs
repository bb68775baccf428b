//! The run's only source of randomness.

use std::ops::Range;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub struct Dice(StdRng);

impl Dice {
    pub fn new(seed: u64) -> Dice {
        Dice(StdRng::seed_from_u64(seed))
    }

    pub fn roll(&mut self, range: Range<usize>) -> usize {
        self.0.random_range(range)
    }

    pub fn percent(&mut self, chance: usize) -> bool {
        self.roll(0..100) < chance
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.roll(0..items.len())].clone()
    }
}
