//! This member's vote. It outlives the election, since a member with a leader tells it to those who ask.

use crate::id::{Epoch, ServerId};
use crate::wire::election::{Notification, Standing, Vote};

pub struct Ballot {
    /// ZooKeeper's logical clock. A peer can raise it to any value.
    round: i64,
    vote: Vote,
}

impl Ballot {
    pub fn new() -> Ballot {
        Ballot {
            round: 0,
            vote: Vote::NONE,
        }
    }

    pub fn round(&self) -> i64 {
        self.round
    }

    pub fn vote(&self) -> Vote {
        self.vote
    }

    pub fn notification(&self, standing: Standing) -> Notification {
        Notification {
            standing,
            vote: self.vote,
            round: self.round,
        }
    }

    /// It wraps, as in Java.
    pub fn begin_next_round(&mut self) {
        self.round = self.round.wrapping_add(1);
    }

    pub fn join_round(&mut self, round: i64) {
        self.round = round;
    }

    pub fn cast(&mut self, vote: Vote) {
        self.vote = vote;
    }

    /// A reconfig can name a leader for which nobody has voted.
    pub fn name_leader(&mut self, leader: ServerId) {
        self.vote.leader = leader;
    }

    /// The leader is established. As in ZooKeeper, the vote names its epoch from now on.
    pub fn name_epoch(&mut self, epoch: Epoch) {
        self.vote.epoch = epoch.0.into();
    }
}
