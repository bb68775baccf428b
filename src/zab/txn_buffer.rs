//! This member's txns in memory: those on their way to the log and the tree, and the latest applied.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

use crate::id::Zxid;
use crate::txn::{self, Txns};

/// A txn starts in `fresh`. [`TxnBuffer::take_fresh`] moves it to `unapplied` as it goes to the log,
/// and [`TxnBuffer::pop_committed`] moves it to `applied` as it goes to the tree.
///
/// Invariants: `committed <= last` and `durable <= last`, and each count of bytes is the sum of its
/// queue. `committed` may pass `durable`, since a quorum can have a txn before this member's disk does.
pub struct TxnBuffer {
    last: Zxid,
    durable: Zxid,
    committed: Zxid,
    /// Not yet handed to the log.
    fresh: Vec<u8>,
    fresh_txns: usize,
    unapplied: VecDeque<Txns>,
    unapplied_bytes: usize,
    /// The last zxid and the size of each batch that the log has, and has not made durable.
    undurable: VecDeque<(Zxid, usize)>,
    undurable_bytes: usize,
    /// Runs of applied txns, each with its last zxid, for learners that are a little behind.
    applied: VecDeque<(Zxid, Txns)>,
    /// The txn just before the first in `applied`.
    applied_start: Zxid,
    applied_bytes: usize,
    applied_bytes_max: usize,
}

impl TxnBuffer {
    /// For a log and a tree that both end at `zxid`.
    pub(super) fn new(zxid: Zxid, applied_bytes_max: usize) -> TxnBuffer {
        TxnBuffer {
            last: zxid,
            durable: zxid,
            committed: zxid,
            fresh: Vec::new(),
            fresh_txns: 0,
            unapplied: VecDeque::new(),
            unapplied_bytes: 0,
            undurable: VecDeque::new(),
            undurable_bytes: 0,
            applied: VecDeque::new(),
            applied_start: zxid,
            applied_bytes: 0,
            applied_bytes_max,
        }
    }

    /// The last txn received or proposed.
    #[inline]
    pub fn last(&self) -> Zxid {
        self.last
    }

    /// The local log is durable through this txn.
    #[inline]
    pub fn durable(&self) -> Zxid {
        self.durable
    }

    /// Txns through this one may be applied.
    #[inline]
    pub fn committed(&self) -> Zxid {
        self.committed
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

    /// Txns that have gone to the log and are not committed.
    pub fn open(&self) -> impl Iterator<Item = (Zxid, &[u8])> {
        let unapplied = self.unapplied.iter().flat_map(|txns| txn::framed(&txns.0));
        unapplied.skip_while(|(zxid, _)| *zxid <= self.committed)
    }

    /// Txns that have gone to the log and are committed, but not applied.
    pub(super) fn committed_after(&self, after: Zxid) -> impl Iterator<Item = (Zxid, &[u8])> {
        let unapplied = self.unapplied.iter().flat_map(|txns| txn::framed(&txns.0));
        (unapplied.skip_while(move |(zxid, _)| *zxid <= after))
            .take_while(|(zxid, _)| *zxid <= self.committed)
    }

    /// The applied txns after `zxid`, if memory holds them all and `zxid` is in this history.
    pub(super) fn applied_after(&self, zxid: Zxid) -> Option<impl Iterator<Item = (Zxid, &[u8])>> {
        let first = self.applied.partition_point(|(last, _)| *last < zxid);
        let runs = self.applied.range(first..);
        let mut txns = runs.flat_map(|(_, txns)| txn::framed(&txns.0)).peekable();
        let mut before = self.applied_start;
        while let Some((passed, _)) = txns.next_if(|(other, _)| *other <= zxid) {
            before = passed;
        }
        zxid.continues_at(before).then_some(txns)
    }

    /// The log and the tree have been replaced by ones that end at `zxid`.
    pub(super) fn restart(&mut self, zxid: Zxid) {
        assert_eq!(
            self.durable, self.last,
            "the log is rewritten only while it is idle"
        );
        *self = TxnBuffer::new(zxid, self.applied_bytes_max);
    }

    /// Makes `zxid` the last txn. The caller appends its length and bytes to the buffer returned.
    #[inline]
    pub(super) fn push(&mut self, zxid: Zxid) -> &mut Vec<u8> {
        debug_assert!(zxid > self.last, "zxids rise");
        self.last = zxid;
        self.fresh_txns += 1;
        &mut self.fresh
    }

    /// What has been pushed since the last call, and how many txns that is.
    pub(super) fn take_fresh(&mut self) -> Option<(Txns, usize)> {
        let count = std::mem::take(&mut self.fresh_txns);
        if count == 0 {
            return None;
        }
        let txns = Txns(Bytes::copy_from_slice(&self.fresh));
        debug_assert_eq!(txn::framed(&txns.0).count(), count);
        let len = self.fresh.len();
        self.fresh.clear();
        self.unapplied.push_back(txns.clone());
        self.unapplied_bytes += len;
        self.undurable.push_back((self.last, len));
        self.undurable_bytes += len;
        Some((txns, count))
    }

    pub(super) fn note_durable(&mut self, zxid: Zxid) {
        assert!(
            self.durable < zxid && zxid <= self.last,
            "the log reports in order"
        );
        self.durable = zxid;
        while let Some((_, len)) = self.undurable.pop_front_if(|(last, _)| *last <= zxid) {
            self.undurable_bytes -= len;
        }
        debug_assert_eq!(
            self.undurable_bytes,
            self.undurable.iter().map(|(_, len)| len).sum::<usize>()
        );
    }

    /// Txns through this one are committed. Later ones that were stay so.
    #[inline]
    pub(super) fn commit(&mut self, through: Zxid) {
        self.set_committed(through.max(self.committed));
    }

    /// As [`TxnBuffer::commit`], but it can go back. A start takes the whole log for committed, and a
    /// sync may then show that the leader has not committed the end of it.
    #[inline]
    pub(super) fn set_committed(&mut self, through: Zxid) {
        assert!(
            through <= self.last,
            "the caller checks a leader's COMMIT against `last`"
        );
        self.committed = through;
    }

    /// The next run of committed txns, which the caller must apply.
    pub(super) fn pop_committed(&mut self) -> Option<Txns> {
        let Txns(front) = self.unapplied.front_mut()?;
        let mut last = None;
        let mut len = 0;
        for (zxid, txn) in txn::framed(front).take_while(|(zxid, _)| *zxid <= self.committed) {
            last = Some(zxid);
            len += size_of::<u32>() + txn.len();
        }
        let last = last?;
        let run = Txns(front.slice(..len));
        front.advance(len);
        self.unapplied.pop_front_if(|rest| rest.0.is_empty());
        self.unapplied_bytes -= len;
        debug_assert_eq!(
            self.unapplied_bytes,
            self.unapplied
                .iter()
                .map(|txns| txns.0.len())
                .sum::<usize>()
        );
        self.keep_applied(last, run.clone());
        Some(run)
    }

    fn keep_applied(&mut self, last: Zxid, run: Txns) {
        self.applied_bytes += run.0.len();
        self.applied.push_back((last, run));
        while self.applied_bytes > self.applied_bytes_max {
            let (last, oldest) = self.applied.pop_front().expect("the bytes are its runs'");
            self.applied_start = last;
            self.applied_bytes -= oldest.0.len();
        }
    }
}
