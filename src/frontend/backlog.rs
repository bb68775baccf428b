//! A connection's requests that have come and have not been taken in.
//!
//! The shard stops reading a socket when too many of its bytes are unaccounted for. A request's bytes
//! go back to the shard as *credit* once the request is answered or has gone to the sequencer.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use crate::limits::BACKLOG_BYTES_MAX;
use crate::wire::codes::op;
use crate::wire::jute::Reader;
use crate::wire::request::Header;

/// Whole frames, each after its length.
pub struct Frames {
    pub bytes: Bytes,
    pub arrived: Duration,
}

/// Invariant: no entry is empty.
#[derive(Default)]
pub struct Backlog {
    /// While the connection is held: the oldest frames, from which the pings have been taken.
    searched: VecDeque<Frames>,
    frames: VecDeque<Frames>,
    /// The shard has met a length that it cannot accept, and reads no more.
    has_ended: bool,
    /// Of the requests that have come, and are neither answered nor submitted.
    bytes: usize,
    /// What the shard holds of a frame that has not come whole.
    unfinished_bytes: usize,
    credit: usize,
    /// Bytes that were credited and will be again, since their requests are taken in a second time.
    debt: usize,
}

impl Backlog {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Whether the client's silence may be the server's doing: its socket may not be being read, or it
    /// has sent a request after `since` that still waits.
    #[inline]
    pub fn excuses_silence(&self, since: Duration) -> bool {
        let is_full = self.bytes + self.unfinished_bytes >= BACKLOG_BYTES_MAX / 2;
        (self.frames.back()).is_some_and(|it| is_full || it.arrived >= since)
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn unfinished_bytes(&self) -> usize {
        self.unfinished_bytes
    }

    pub fn note_unfinished(&mut self, bytes: usize) {
        self.unfinished_bytes = bytes;
    }

    /// Gives back the memory of an idle connection.
    pub fn shrink(&mut self) {
        self.searched.shrink_to_fit();
        self.frames.shrink_to_fit();
    }

    pub fn end(&mut self) {
        self.has_ended = true;
    }

    #[inline]
    pub fn push(&mut self, frames: Frames) {
        assert!(!frames.bytes.is_empty(), "a shard passes whole frames");
        self.bytes += frames.bytes.len();
        self.frames.push_back(frames);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Frames> {
        self.frames.pop_front()
    }

    /// For frames that have not been credited.
    #[inline]
    pub fn put_back(&mut self, frames: Frames) {
        if !frames.bytes.is_empty() {
            self.frames.push_front(frames);
        }
    }

    /// For frames that have been credited.
    pub fn retry(&mut self, frames: Frames) {
        self.bytes += frames.bytes.len();
        self.debt += frames.bytes.len();
        self.put_back(frames);
    }

    /// `frame` is without its length.
    #[inline]
    pub fn credit(&mut self, frame: &[u8]) {
        self.bytes -= size_of::<u32>() + frame.len();
        self.credit += size_of::<u32>() + frame.len();
    }

    /// Whether the credit is worth a message of its own.
    #[inline]
    pub fn is_credit_due(&self) -> bool {
        self.credit >= self.debt + BACKLOG_BYTES_MAX / 4
    }

    pub fn take_credit(&mut self) -> usize {
        let repaid = self.debt.min(self.credit);
        self.debt -= repaid;
        std::mem::take(&mut self.credit) - repaid
    }

    /// Takes out the pings, and leaves the other requests until [`Backlog::end_search`]. Returns how
    /// many pings it found, and how many frames it looked at.
    pub fn take_pings(&mut self) -> (usize, usize) {
        let (mut pings, mut seen) = (0, 0);
        while let Some(Frames { bytes, arrived }) = self.frames.pop_front() {
            let (mut input, mut kept_from) = (Reader::new(&bytes), 0);
            let mut keep = |bytes: Bytes| {
                (self.searched).extend((!bytes.is_empty()).then_some(Frames { bytes, arrived }))
            };
            while let Ok(frame) = input.bytes() {
                seen += 1;
                if Header::decode(frame).is_ok_and(|(header, _)| header.op == op::PING) {
                    let framed_len = size_of::<u32>() + frame.len();
                    let end = bytes.len() - input.rest().len();
                    keep(bytes.slice(kept_from..end - framed_len));
                    kept_from = end;
                    pings += 1;
                    self.bytes -= framed_len;
                    self.credit += framed_len;
                }
            }
            keep(bytes.slice(kept_from..));
        }
        (pings, seen)
    }

    pub fn end_search(&mut self) {
        self.searched.append(&mut self.frames);
        std::mem::swap(&mut self.searched, &mut self.frames);
    }
}
