//! Group commit: which bytes go where, and when they count as durable.
//!
//! A write is cut at once when the device is idle. Otherwise txns gather until it is, or until
//! they are worth a write of their own. Writes may finish in any order; only their unbroken prefix is durable.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::Mark;
use super::filler::{self, FILLER};
use super::format::{self, BatchHeader, SegmentHeader};
use crate::id::{StoreId, Zxid};
use crate::limits::{GATHER_BYTES, LOG_WRITES_MAX};
use crate::store::{LogEnd, LogPosition, Segment, SegmentNumber};
use crate::txn::{self, Txns};

#[derive(Clone, Copy, Debug)]
pub struct WriterSettings {
    pub block: u64,
    pub batch_txns_max: usize,
    /// A batch of this size, and one of the largest txn, must fit in an empty segment.
    pub batch_bytes_max: usize,
    /// Whether a finished write is durable. If not, no batch may claim that anything is.
    pub synced: bool,
}

pub struct LogWriter {
    store: StoreId,
    settings: WriterSettings,
    /// The segment being filled. There is none after a start or a roll.
    segment: Option<Segment>,
    spares: VecDeque<Segment>,
    /// The end of what has been submitted.
    tip: LogEnd,
    durable: Mark,
    /// The last segment that a [`Write`] has said may hold a block of zeros.
    zeros_in: SegmentNumber,
    /// All but the last are full.
    drafts: VecDeque<Draft>,
    in_flight: VecDeque<InFlight>,
    /// While maintenance rewrites the log.
    is_suspended: bool,
    /// Of the first write in flight.
    first_ticket: u64,
}

#[derive(Default)]
struct Draft {
    parts: Vec<Bytes>,
    txns: usize,
    bytes: usize,
    last_zxid: Zxid,
    /// A snapshot falls just before this batch.
    after_snapshot: bool,
    /// It has no txns, and only starts a segment.
    is_roll: bool,
    has_zeros: bool,
}

struct InFlight {
    end: LogPosition,
    report: Durable,
    is_roll: bool,
    done: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(u64);

/// One block-aligned write for the device.
pub struct Write {
    pub ticket: Ticket,
    pub segment: SegmentNumber,
    pub offset: u64,
    pub len: usize,
    /// It is its segment's first that may hold a block of zeros, which maintenance must be told.
    pub brings_zeros: bool,
    headers: Vec<u8>,
    parts: Vec<Bytes>,
}

impl Write {
    /// Sets all `len` bytes of `buffer`, padding included: it may hold someone else's old data.
    pub fn fill(&self, mut buffer: &mut [u8]) {
        for part in [&self.headers[..]]
            .into_iter()
            .chain(self.parts.iter().map(|part| &part[..]))
        {
            buffer
                .split_off_mut(..part.len())
                .expect("len covers every part")
                .copy_from_slice(part);
        }
        buffer.fill(FILLER);
    }
}

/// A write that is durable, with everything before it.
#[derive(Clone, Copy, Debug)]
pub enum Completion {
    Batch(Durable),
    /// `started` is as in [`Durable`], and absent if there was no spare to roll to.
    Roll {
        started: Option<(SegmentNumber, Zxid)>,
    },
}

/// A batch of at least one txn that is durable.
#[derive(Clone, Copy, Debug)]
pub struct Durable {
    pub zxid: Zxid,
    pub txns: usize,
    pub bytes: usize,
    pub took: Duration,
    /// The segment that this batch began, and the txn before it.
    pub started: Option<(SegmentNumber, Zxid)>,
}

impl LogWriter {
    /// Continues a log that is sealed at `end`.
    pub fn new(store: StoreId, end: LogEnd, settings: WriterSettings) -> LogWriter {
        LogWriter {
            store,
            settings,
            segment: None,
            spares: VecDeque::new(),
            tip: end,
            durable: end.into(),
            zeros_in: SegmentNumber::default(),
            drafts: VecDeque::from([Draft::default()]),
            in_flight: VecDeque::new(),
            is_suspended: false,
            first_ticket: 0,
        }
    }

    /// The segment must be listed in the manifest already.
    pub fn add_spare(&mut self, segment: Segment) {
        self.spares.push_back(segment);
    }

    /// Gives up every segment for a rewrite, and returns where the log ends. It must be idle.
    pub fn suspend(&mut self) -> LogEnd {
        assert!(
            self.drafts.iter().all(|draft| draft.txns == 0),
            "a rewrite waits for the log"
        );
        let end = self.end().expect("a rewrite waits for the log");
        (self.is_suspended, self.segment) = (true, None);
        self.spares.clear();
        end
    }

    /// Spares that are reported while this holds belong to the old log.
    pub fn is_suspended(&self) -> bool {
        self.is_suspended
    }

    pub fn resume(&mut self, end: LogEnd) {
        (self.is_suspended, self.tip, self.durable) = (false, end, end.into());
    }

    pub fn append(&mut self, Txns(bytes): Txns) {
        let WriterSettings {
            batch_txns_max,
            batch_bytes_max,
            ..
        } = self.settings;
        let mut draft = self.drafts.pop_back().expect("one draft is always open");
        let (mut start, mut end) = (0, 0);
        for (zxid, txn) in txn::framed(&bytes) {
            let len = 4 + txn.len();
            if draft.txns > 0
                && (draft.txns >= batch_txns_max || draft.bytes + len > batch_bytes_max)
            {
                draft.parts.push(bytes.slice(start..end));
                self.drafts.push_back(std::mem::take(&mut draft));
                start = end;
            }
            (draft.txns, draft.bytes, draft.last_zxid) = (draft.txns + 1, draft.bytes + len, zxid);
            draft.has_zeros |= filler::may_hold_zero_block(txn);
            end += len;
        }
        draft.parts.push(bytes.slice(start..));
        self.drafts.push_back(draft);
    }

    /// Lets later txns start a new segment, if this one is at least half used by then.
    pub fn mark_snapshot(&mut self) {
        if self.drafts.back().is_some_and(|draft| draft.txns > 0) {
            self.drafts.push_back(Draft::default());
        }
        self.drafts
            .back_mut()
            .expect("one draft is always open")
            .after_snapshot = true;
    }

    /// Starts a new segment after the txns so far, with or without more, if there is a spare.
    pub fn roll(&mut self) {
        self.drafts.pop_back_if(|draft| draft.txns == 0);
        let roll = Draft {
            is_roll: true,
            ..Draft::default()
        };
        self.drafts.extend([roll, Draft::default()]);
    }

    /// The next write to submit, if one is due. Look for durable batches afterwards, too.
    pub fn next_write(&mut self) -> Option<Write> {
        while let Some(roll) = self.drafts.pop_front_if(|draft| draft.is_roll) {
            match self.spares.pop_front() {
                Some(spare) => return Some(self.cut(roll, spare)),
                None => self.track(&roll, 0, None).done = true,
            }
        }
        let draft = self.drafts.front().filter(|draft| draft.txns > 0)?;
        let is_due = self.drafts.len() > 1
            || draft.txns >= self.settings.batch_txns_max
            || draft.bytes >= GATHER_BYTES;
        let on_device = self.in_flight.iter().filter(|it| it.report.bytes > 0);
        if on_device.count() >= if is_due { LOG_WRITES_MAX } else { 1 } {
            return None;
        }
        let block = self.settings.block;
        let used = self.tip.position.offset;
        let current = self.segment.filter(|segment| {
            let roll = draft.after_snapshot && used >= segment.size / 2 && !self.spares.is_empty();
            !roll && used + format::padded_len(draft.bytes, block) <= segment.size
        });
        let segment = current.or_else(|| self.spares.pop_front())?;
        let draft = self.drafts.pop_front()?;
        if self.drafts.is_empty() {
            self.drafts.push_back(Draft::default());
        }
        Some(self.cut(draft, segment))
    }

    fn cut(&mut self, draft: Draft, segment: Segment) -> Write {
        let (block, previous, durable) = (self.settings.block, self.tip, self.durable.position);
        let starts = self.segment.replace(segment) != Some(segment);
        let mut headers = Vec::new();
        if starts {
            headers = SegmentHeader {
                block,
                previous,
                durable,
            }
            .encode(self.store, segment);
            headers.resize(block as usize, FILLER);
        }
        let offset = if starts { 0 } else { previous.position.offset };
        let at = LogPosition {
            segment: segment.number,
            offset: offset + headers.len() as u64,
        };
        self.tip.position = at;
        if !draft.is_roll {
            let parts = draft.parts.iter().map(|part| &part[..]);
            let header = BatchHeader {
                body_len: draft.bytes as u32,
                body_crc: format::body_crc(segment, at.offset, parts),
                previous_crc: previous.crc,
                previous_zxid: previous.zxid,
                last_zxid: draft.last_zxid,
                durable,
            };
            headers.extend(header.encode(segment, at.offset));
            self.tip = header.link(&headers, at, block);
        }
        assert!(
            self.tip.position.offset <= segment.size,
            "a batch fits in an empty segment"
        );

        let len = (self.tip.position.offset - offset) as usize;
        let ticket = Ticket(self.first_ticket + self.in_flight.len() as u64);
        self.track(
            &draft,
            len,
            starts.then_some((segment.number, previous.zxid)),
        );
        let brings_zeros = draft.has_zeros
            && std::mem::replace(&mut self.zeros_in, segment.number) != segment.number;
        Write {
            brings_zeros,
            ticket,
            segment: segment.number,
            offset,
            len,
            headers,
            parts: draft.parts,
        }
    }

    fn track(
        &mut self,
        draft: &Draft,
        bytes: usize,
        started: Option<(SegmentNumber, Zxid)>,
    ) -> &mut InFlight {
        let report = Durable {
            zxid: self.tip.zxid,
            txns: draft.txns,
            bytes,
            took: Duration::ZERO,
            started,
        };
        self.in_flight.push_back_mut(InFlight {
            end: self.tip.position,
            report,
            is_roll: draft.is_roll,
            done: false,
        })
    }

    /// The device has finished a write, whole.
    pub fn complete(&mut self, ticket: Ticket, took: Duration) {
        let write = &mut self.in_flight[(ticket.0 - self.first_ticket) as usize];
        (write.done, write.report.took) = (true, took);
    }

    pub fn pop_durable(&mut self) -> Option<Completion> {
        let write = self.in_flight.pop_front_if(|write| write.done)?;
        self.first_ticket += 1;
        if self.settings.synced {
            (self.durable.position, self.durable.zxid) = (write.end, write.report.zxid);
        }
        let started = write.report.started;
        Some(match write.is_roll {
            true => Completion::Roll { started },
            false => Completion::Batch(write.report),
        })
    }

    /// With `forceSync=no` it stays where the log was last sealed.
    pub fn durable(&self) -> Mark {
        self.durable
    }

    /// Where the log ends, while no write is in flight.
    pub fn end(&self) -> Option<LogEnd> {
        (self.in_flight.is_empty() && !self.is_suspended).then_some(self.tip)
    }
}
