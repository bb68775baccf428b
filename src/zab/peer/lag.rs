//! How far a learner is behind, and whether writers must wait for it.
//!
//! They wait only for one that makes progress, so that it can catch up. One that has stopped falls
//! further behind, and is dropped.

use std::collections::VecDeque;
use std::time::Duration;

use crate::id::Zxid;

/// How long a learner may go without progress, once it has shown some.
const PATIENCE: Duration = Duration::from_secs(1);
/// Large writes get one pass so often, or small ones could keep them waiting for ever.
const LARGE_WRITES_GAP: Duration = Duration::from_millis(250);

/// Which writes a leader takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Admission {
    #[default]
    All,
    Small,
    None,
}

#[derive(Default)]
pub struct Lag {
    /// The last zxid and the size of each batch that it has been sent, and has not acknowledged.
    unacked: VecDeque<(Zxid, usize)>,
    unacked_bytes: usize,
    progressed_at: Duration,
    /// How far behind it was then.
    bytes_at_progress: usize,
    has_progressed: bool,
    admitted_all_at: Duration,
    /// How much further behind it may be for a SNAP. Writers share the link with the SNAP, and then
    /// get half of what the learner takes in until this is used up.
    allowance: usize,
}

impl Lag {
    #[inline]
    pub fn note_sent(&mut self, last: Zxid, bytes: usize) {
        self.unacked.push_back((last, bytes));
        self.unacked_bytes += bytes;
    }

    #[inline]
    pub fn note_ack(&mut self, acked: Zxid) {
        while let Some((_, bytes)) = self.unacked.pop_front_if(|(last, _)| *last <= acked) {
            self.unacked_bytes -= bytes;
            self.allowance = self.allowance.saturating_sub(bytes / 2);
        }
        self.note_progress();
    }

    #[inline]
    pub fn note_progress(&mut self) {
        self.has_progressed = true;
    }

    pub fn note_snap_part(&mut self, bytes: usize) {
        self.allowance += bytes;
    }

    /// For a learner that acknowledges nothing, once it has caught up.
    #[inline]
    pub fn end_allowance(&mut self) {
        self.allowance = 0;
    }

    /// `queued` is what its socket has not taken. At `queued_max` it is dropped.
    #[inline]
    pub fn review(&mut self, queued: usize, queued_max: usize, now: Duration) -> Admission {
        let (bytes, window) = (queued.max(self.unacked_bytes), queued_max / 4);
        if std::mem::take(&mut self.has_progressed) || bytes == 0 {
            (self.progressed_at, self.bytes_at_progress) = (now, bytes);
        }
        // The second test finds a learner that has stopped before any writer has had to wait for it.
        let has_stopped =
            now > self.progressed_at + PATIENCE || bytes > self.bytes_at_progress + window / 2;
        let behind = bytes.saturating_sub(self.allowance);
        if !has_stopped && behind >= queued_max / 8 * 7 {
            Admission::None
        } else if has_stopped || behind < window || now >= self.admitted_all_at + LARGE_WRITES_GAP {
            self.admitted_all_at = now;
            Admission::All
        } else {
            Admission::Small
        }
    }
}

#[test]
fn writers_wait_only_for_a_learner_that_makes_progress() {
    let (mut lag, start) = (Lag::default(), Duration::ZERO);
    (1..=30).for_each(|zxid| lag.note_sent(Zxid(zxid), 10));
    assert_eq!(lag.review(0, 1000, start), Admission::All);
    lag.note_ack(Zxid(1));
    assert_eq!(lag.review(0, 1000, start), Admission::Small);
    let later = [(); 2].map(|()| lag.review(0, 1000, start + LARGE_WRITES_GAP));
    assert_eq!(later, [Admission::All, Admission::Small]);
    assert_eq!(lag.review(0, 1000, start + 2 * PATIENCE), Admission::All);
    lag.note_ack(Zxid(10));
    assert_eq!(lag.review(0, 1000, start + 2 * PATIENCE), Admission::All);
}
