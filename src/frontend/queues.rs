//! The queues in which connections wait for the front end.

use std::collections::VecDeque;

use crate::id::ConnId;

#[derive(Clone, Copy)]
pub enum Queue {
    /// For a turn.
    Light,
    /// For a turn, after one that cost much.
    Heavy,
    /// For room that all connections share. All of them get a turn once there is some.
    Room,
    /// To submit large writes, one connection after another.
    Line,
    /// To have replies sent, in this pass.
    Replies,
    /// To have events and long replies sent, under a budget.
    Bulk,
    /// For the timer, which looks only at connections that hold something or have not shaken hands.
    Timer,
}

/// The queues that one connection is in.
#[derive(Clone, Copy, Default)]
pub struct Places(u8);

/// Invariant: a connection is in a queue once if its [`Places`] say so, and otherwise not at all.
/// One that has gone stays until it is popped.
#[derive(Default)]
pub struct Queues([VecDeque<ConnId>; Queue::Timer as usize + 1]);

impl Places {
    #[inline]
    pub fn has(self, queue: Queue) -> bool {
        self.0 & 1 << queue as u8 != 0
    }

    /// It has been popped.
    #[inline]
    pub fn leave(&mut self, queue: Queue) {
        self.0 &= !(1 << queue as u8);
    }
}

impl Queues {
    #[inline]
    pub fn join(&mut self, queue: Queue, conn: ConnId, places: &mut Places) {
        if !places.has(queue) {
            places.0 |= 1 << queue as u8;
            self.0[queue as usize].push_back(conn);
        }
    }

    #[inline]
    pub fn pop(&mut self, queue: Queue) -> Option<ConnId> {
        self.0[queue as usize].pop_front()
    }

    #[inline]
    pub fn len(&self, queue: Queue) -> usize {
        self.0[queue as usize].len()
    }

    pub fn iter(&self, queue: Queue) -> impl Iterator<Item = ConnId> {
        self.0[queue as usize].iter().copied()
    }
}
