//! A connection's requests that have been taken in and not yet answered, in order.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::backlog::{Backlog, Frames};
use crate::wire::request::Header;

/// Invariants: the counters equal their recount. Syncs and writes finish by separate paths, so it
/// never holds both.
#[derive(Default)]
pub struct Pipeline {
    slots: VecDeque<Slot>,
    reads: usize,
    syncs: usize,
    write_bytes: usize,
}

enum Slot {
    Write(PendingWrite),
    /// Answered once the leader has confirmed that it still leads.
    Sync(Waiting),
    /// Answered without a txn, once the requests before it are.
    Read(Waiting),
}

pub struct PendingWrite {
    pub header: Header,
    /// With its length, to be taken in again if an election loses it.
    pub framed: Bytes,
    /// The opcodes of a multi's creates, which shape their results.
    pub multi_ops: Vec<i32>,
    pub arrived: Duration,
}

pub struct Waiting {
    /// Without its length.
    pub frame: Box<[u8]>,
    pub arrived: Duration,
    pub is_prefetched: bool,
}

impl Waiting {
    #[inline]
    fn new(frame: &[u8], arrived: Duration) -> Waiting {
        Waiting {
            frame: frame.into(),
            arrived,
            is_prefetched: false,
        }
    }
}

impl Pipeline {
    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    #[inline]
    pub fn reads(&self) -> usize {
        self.reads
    }

    #[inline]
    pub fn syncs(&self) -> usize {
        self.syncs
    }

    #[inline]
    pub fn writes(&self) -> usize {
        self.slots.len() - self.reads - self.syncs
    }

    #[inline]
    pub fn write_bytes(&self) -> usize {
        self.write_bytes
    }

    #[inline]
    pub fn push_write(&mut self, write: PendingWrite) {
        assert_eq!(self.syncs, 0, "a write waits for the syncs before it");
        self.write_bytes += write.framed.len();
        self.slots.push_back(Slot::Write(write));
    }

    pub fn push_sync(&mut self, frame: &[u8], arrived: Duration) {
        assert_eq!(self.writes(), 0, "a sync waits for the writes before it");
        self.syncs += 1;
        self.slots
            .push_back(Slot::Sync(Waiting::new(frame, arrived)));
    }

    #[inline]
    pub fn push_read(&mut self, frame: &[u8], arrived: Duration) {
        assert!(
            !self.is_empty(),
            "a read with nothing before it is answered at once"
        );
        self.reads += 1;
        self.slots
            .push_back(Slot::Read(Waiting::new(frame, arrived)));
    }

    /// Whether the oldest request is a write with this xid.
    #[inline]
    pub fn awaits_write(&self, xid: i32) -> bool {
        matches!(self.slots.front(), Some(Slot::Write(write)) if write.header.xid == xid)
    }

    #[inline]
    pub fn pop_write(&mut self) -> PendingWrite {
        let Some(Slot::Write(write)) = self.slots.pop_front() else {
            panic!("the caller has seen that the oldest request is a write");
        };
        self.write_bytes -= write.framed.len();
        write
    }

    pub fn pop_sync(&mut self) -> Waiting {
        let Some(Slot::Sync(sync)) = self.slots.pop_front() else {
            panic!("a connection's syncs finish in order, each after the reads before it");
        };
        self.syncs -= 1;
        sync
    }

    /// The oldest request, if it is a read.
    #[inline]
    pub fn pop_read(&mut self) -> Option<Waiting> {
        let Slot::Read(read) = self.slots.pop_front_if(|it| matches!(it, Slot::Read(_)))? else {
            unreachable!("only a read is taken");
        };
        self.reads -= 1;
        Some(read)
    }

    /// The frames of the reads among its oldest `count` requests.
    pub fn mark_prefetched(&mut self, count: usize) -> impl Iterator<Item = &[u8]> {
        self.slots.iter_mut().take(count).filter_map(|slot| {
            let Slot::Read(read) = slot else { return None };
            read.is_prefetched = true;
            Some(&read.frame[..])
        })
    }

    /// Moves every request to the front of the backlog, to be taken in again.
    pub fn rewind(&mut self, backlog: &mut Backlog) {
        debug_assert!(self.matches_recount());
        for slot in std::mem::take(self).slots.into_iter().rev() {
            match slot {
                Slot::Write(write) => backlog.retry(Frames {
                    bytes: write.framed,
                    arrived: write.arrived,
                }),
                Slot::Sync(waiting) | Slot::Read(waiting) => {
                    let Waiting { frame, arrived, .. } = waiting;
                    let length = (frame.len() as u32).to_be_bytes();
                    let bytes = [&length, &frame[..]].concat().into();
                    backlog.put_back(Frames { bytes, arrived });
                }
            }
        }
    }

    /// Gives back the memory of an idle connection.
    pub fn shrink(&mut self) {
        self.slots.shrink_to_fit();
    }

    pub fn matches_recount(&self) -> bool {
        let (mut reads, mut syncs, mut write_bytes) = (0, 0, 0);
        for slot in &self.slots {
            match slot {
                Slot::Write(write) => write_bytes += write.framed.len(),
                Slot::Sync(_) => syncs += 1,
                Slot::Read(_) => reads += 1,
            }
        }
        (reads, syncs, write_bytes) == (self.reads, self.syncs, self.write_bytes)
    }
}
