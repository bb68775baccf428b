//! This member's txns in memory: those on their way to the log and the tree, and recent history.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

use crate::id::Zxid;
use crate::txn::{self, Txns};

pub struct Journal {
    /// The last txn received or proposed.
    pub last: Zxid,
    /// The local log is durable through this txn.
    pub durable: Zxid,
    /// Txns through this one may be applied.
    pub committed: Zxid,
    /// Not yet handed to the log.
    fresh: Vec<u8>,
    fresh_txns: usize,
    unapplied: VecDeque<Txns>,
    unapplied_bytes: usize,
    /// The last zxid and the size of each hand-over to the log that is not durable yet.
    undurable: VecDeque<(Zxid, usize)>,
    undurable_bytes: usize,
    /// Applied txns, with the last zxid of each run, for learners that are a little behind.
    history: VecDeque<(Zxid, Txns)>,
    history_start: Zxid,
    history_bytes: usize,
    history_bytes_max: usize,
}

impl Journal {
    /// A journal whose log and tree both end at `zxid`.
    pub fn new(zxid: Zxid, history_bytes_max: usize) -> Journal {
        Journal {
            last: zxid,
            durable: zxid,
            committed: zxid,
            fresh: Vec::new(),
            fresh_txns: 0,
            unapplied: VecDeque::new(),
            unapplied_bytes: 0,
            undurable: VecDeque::new(),
            undurable_bytes: 0,
            history: VecDeque::new(),
            history_start: zxid,
            history_bytes: 0,
            history_bytes_max,
        }
    }

    pub fn restart(&mut self, zxid: Zxid) {
        assert_eq!(
            self.durable, self.last,
            "the log is rewritten only while it is idle"
        );
        *self = Journal::new(zxid, self.history_bytes_max);
    }

    pub fn fresh_bytes(&self) -> usize {
        self.fresh.len()
    }

    pub fn unapplied_bytes(&self) -> usize {
        self.unapplied_bytes + self.fresh.len()
    }

    pub fn undurable_bytes(&self) -> usize {
        self.undurable_bytes + self.fresh.len()
    }

    /// Makes `zxid` the last txn. The caller appends its length and bytes to the buffer returned.
    #[inline]
    pub fn push(&mut self, zxid: Zxid) -> &mut Vec<u8> {
        self.last = zxid;
        self.fresh_txns += 1;
        &mut self.fresh
    }

    /// What has been pushed since the last call, and how many txns that is.
    pub fn take_fresh(&mut self) -> Option<(Txns, usize)> {
        let count = std::mem::take(&mut self.fresh_txns);
        (count > 0).then(|| {
            let (txns, len) = (Txns(Bytes::copy_from_slice(&self.fresh)), self.fresh.len());
            self.fresh.clear();
            self.unapplied.push_back(txns.clone());
            self.unapplied_bytes += len;
            self.undurable.push_back((self.last, len));
            self.undurable_bytes += len;
            (txns, count)
        })
    }

    pub fn note_durable(&mut self, zxid: Zxid) {
        assert!(
            self.durable < zxid && zxid <= self.last,
            "the log reports in order"
        );
        self.durable = zxid;
        while let Some((_, len)) = self.undurable.pop_front_if(|(last, _)| *last <= zxid) {
            self.undurable_bytes -= len;
        }
    }

    /// Txns that have gone to the log and are not committed.
    pub fn open(&self) -> impl Iterator<Item = (Zxid, &[u8])> {
        let unapplied = self.unapplied.iter().flat_map(|txns| txn::framed(&txns.0));
        unapplied.skip_while(|(zxid, _)| *zxid <= self.committed)
    }

    /// The next run of committed txns, which the caller must apply.
    pub fn pop_committed(&mut self) -> Option<Txns> {
        let Txns(front) = self.unapplied.front_mut()?;
        let committed = txn::framed(front).take_while(|(zxid, _)| *zxid <= self.committed);
        let (last, len) = committed.fold((None, 0), |(_, len), (zxid, txn)| {
            (Some(zxid), len + 4 + txn.len())
        });
        let (last, run) = (last?, Txns(front.slice(..len)));
        front.advance(len);
        self.unapplied.pop_front_if(|rest| rest.0.is_empty());
        self.unapplied_bytes -= len;
        self.history.push_back((last, run.clone()));
        self.history_bytes += len;
        while let Some((last, old)) = self
            .history
            .pop_front_if(|_| self.history_bytes > self.history_bytes_max)
        {
            self.history_start = last;
            self.history_bytes -= old.0.len();
        }
        Some(run)
    }

    /// The applied txns after `zxid`, if memory holds them all and `zxid` is in this history.
    pub fn history_after(&self, zxid: Zxid) -> Option<impl Iterator<Item = (Zxid, &[u8])>> {
        let first = self.history.partition_point(|(last, _)| *last < zxid);
        let mut txns = self
            .history
            .range(first..)
            .flat_map(|(_, txns)| txn::framed(&txns.0))
            .peekable();
        let mut before = self.history_start;
        while let Some((passed, _)) = txns.next_if(|(other, _)| *other <= zxid) {
            before = passed;
        }
        zxid.continues_at(before).then_some(txns)
    }
}
