//! The clock, the dice, and what is due to happen.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::network::SocketId;
use super::process::Task;
use super::server::Stop;
use super::tally::Tally;

/// Servers and clients are named by their place in the world's lists.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Arrive(SocketId),
    DialTimeout(SocketId),
    Boot(usize),
    /// `run` counts the server's starts: what was due in an earlier one is void.
    Work {
        server: usize,
        run: u32,
        task: Task,
    },
    Stop {
        server: usize,
        run: u32,
        how: Stop,
    },
    Client(usize),
    Fault,
    Operator,
    FreeSpace(usize),
    Calm,
    Inspect,
}

pub struct Agenda {
    pub now: Duration,
    /// Whether clients and operators also use what Keeper adds.
    pub speaks_keeper: bool,
    pub rng: SmallRng,
    pub tally: Tally,
    due: BinaryHeap<Reverse<(Duration, u64, Event)>>,
    pub serial: u64,
}

impl Agenda {
    pub fn new(seed: u64) -> Agenda {
        Agenda {
            now: Duration::ZERO,
            speaks_keeper: seed % 4 == 3,
            rng: SmallRng::seed_from_u64(seed),
            tally: Tally::default(),
            due: BinaryHeap::new(),
            serial: 0,
        }
    }

    pub fn at(&mut self, time: Duration, event: Event) {
        self.serial += 1;
        self.due.push(Reverse((time, self.serial, event)));
    }

    pub fn within(&mut self, delay: Range<Duration>, event: Event) {
        let time = self.soon(delay);
        self.at(time, event);
    }

    /// A time after a delay whose every order of magnitude is as likely as the next.
    pub fn soon(&mut self, delay: Range<Duration>) -> Duration {
        let [least, most] = [delay.start, delay.end].map(|delay| delay.as_micros() as u64);
        let top = most >> self.rng.random_range(0..=(most / least).ilog2());
        self.now + Duration::from_micros(self.rng.random_range(least.max(top / 2)..=top))
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.rng.random_ratio(1, count)
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.rng.random_range(0..count)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn pop(&mut self) -> Event {
        let Reverse((time, _, event)) = self.due.pop().expect("something is always due");
        self.now = time;
        event
    }
}

pub const fn us(count: u64) -> Duration {
    Duration::from_micros(count)
}

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}
