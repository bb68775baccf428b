//! The log role: it turns txns into writes, and tells the other roles what is durable.

use std::collections::VecDeque;
use std::time::Duration;

use super::message::{Message, ToLog};
use crate::processor::{Input, StoreEvent};
use crate::store::log::{Completion, LogWriter, Mark, Ticket, Write};
use crate::store::maintenance::Request;
use crate::store::{Segment, StoreChange};

/// The segment files, as a driver provides them. No call may wait for the disk.
pub trait LogFiles {
    type Error;

    /// Begins to open a segment. The driver calls [`LogRole::note_opened`] for each, in order.
    fn open(&mut self, segment: Segment);

    /// Closes every segment, and forgets those that are still being opened. No write is in flight.
    fn close_all(&mut self);

    /// Begins a write to an open segment. Once all of it is durable, the driver calls
    /// [`LogRole::note_written`]. Writes may finish in any order. One that fails ends the server.
    fn write(&mut self, write: Write) -> Result<(), Self::Error>;
}

/// A driver passes in messages and completions as they come, and then calls [`LogRole::submit`].
pub struct LogRole {
    writer: LogWriter,
    phase: Phase,
    /// Spares that the driver is opening, oldest first. Empty while the writer is suspended.
    opening: VecDeque<Segment>,
    /// The last mark that was sent to the background role.
    mark_sent: Mark,
}

#[derive(PartialEq)]
enum Phase {
    Writing,
    /// Writes in flight are finishing. Txns not yet submitted were never acknowledged, and are dropped.
    Draining,
    /// The background role has been asked to seal the log.
    Stopped,
}

impl LogRole {
    pub fn new(writer: LogWriter) -> LogRole {
        LogRole {
            writer,
            phase: Phase::Writing,
            opening: VecDeque::new(),
            mark_sent: Mark::default(),
        }
    }

    pub fn handle(
        &mut self,
        message: ToLog,
        files: &mut impl LogFiles,
        send: &mut impl FnMut(Message),
    ) {
        match message {
            ToLog::Append(txns) => self.writer.append(txns),
            ToLog::MarkSnapshot => self.writer.mark_snapshot(),
            ToLog::Roll => self.writer.roll(),
            ToLog::Rewrite(rewrite) if self.phase == Phase::Writing => {
                // A rewrite can take long, so the mark is saved before it.
                self.send_mark(send);
                let end = self.writer.suspend();
                self.opening.clear();
                files.close_all();
                send(Request::Rewrite(rewrite, end).into());
            }
            // The server is stopping, and its next start syncs with a leader again.
            ToLog::Rewrite(_) => {}
            ToLog::Resume(end) => self.writer.resume(end),
            // It was made for the log as it was, and the rewrite takes it off the manifest.
            ToLog::Spare(_) if self.writer.is_suspended() => {}
            ToLog::Spare(segment) => {
                self.opening.push_back(segment);
                files.open(segment);
            }
            ToLog::Stop if self.phase == Phase::Writing => self.phase = Phase::Draining,
            ToLog::Stop => {}
        }
    }

    pub fn note_opened(&mut self, segment: Segment) {
        let oldest = self.opening.pop_front();
        assert_eq!(oldest, Some(segment), "segments open in the order asked");
        self.writer.add_spare(segment);
    }

    pub fn note_written(&mut self, ticket: Ticket, took: Duration, send: &mut impl FnMut(Message)) {
        self.writer.complete(ticket, took);
        self.report_durable(send);
    }

    /// Starts the writes that are due.
    pub fn submit<F: LogFiles>(
        &mut self,
        files: &mut F,
        send: &mut impl FnMut(Message),
    ) -> Result<(), F::Error> {
        while self.phase == Phase::Writing
            && let Some(write) = self.writer.next_write()
        {
            if write.brings_zeros {
                send(Request::Zeros(write.segment).into());
            }
            files.write(write)?;
        }
        // A roll with no spare ends without a write.
        self.report_durable(send);
        if self.phase == Phase::Draining
            && let Some(end) = self.writer.end()
        {
            self.phase = Phase::Stopped;
            send(Request::Seal(end).into());
        }
        Ok(())
    }

    /// To be called about ten times a second.
    pub fn tick(&mut self, send: &mut impl FnMut(Message)) {
        self.send_mark(send);
    }

    #[cfg(test)]
    pub fn durable(&self) -> Mark {
        self.writer.durable()
    }

    /// The background role saves the mark, and scrubs the open segment no further than it.
    fn send_mark(&mut self, send: &mut impl FnMut(Message)) {
        let durable = self.writer.durable();
        if durable != self.mark_sent {
            self.mark_sent = durable;
            send(Request::Durable(durable).into());
        }
    }

    fn report_durable(&mut self, send: &mut impl FnMut(Message)) {
        while let Some(completion) = self.writer.pop_durable() {
            let (started, input) = match completion {
                Completion::Batch(batch) => {
                    (batch.started, Input::Store(StoreEvent::Durable(batch)))
                }
                Completion::Roll { started } => {
                    (started, Input::Store(StoreEvent::Stored(StoreChange::Roll)))
                }
            };
            if let Some((segment, follows)) = started {
                send(Request::Started { segment, follows }.into());
            }
            send(Message::Processor(input));
        }
    }
}
