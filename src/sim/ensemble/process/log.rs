//! Drives a process's log role, on a disk that opens files late and finishes writes in any order.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::inbox::{Inboxes, Sender};
use super::tasks::{Task, Tasks};
use crate::node::{LogFiles, LogRole, Message, ToBackground};
use crate::sim::WriteId;
use crate::sim::ensemble::agenda::Agenda;
use crate::sim::ensemble::plan;
use crate::sim::ensemble::server::Machine;
use crate::sim::ensemble::tally::Path;
use crate::store::log::{Ticket, Write};
use crate::store::maintenance::{Request, Rewrite};
use crate::store::{DiskError, Segment};

pub struct Log {
    role: LogRole,
    files: Files,
    in_flight: BTreeMap<WriteId, Ticket>,
}

/// What the role has asked of the disk.
#[derive(Default)]
struct Files {
    opening: VecDeque<Segment>,
    open: Vec<Segment>,
    unsubmitted: Vec<Write>,
}

impl Log {
    pub fn new(role: LogRole) -> Log {
        Log {
            role,
            files: Files::default(),
            in_flight: BTreeMap::new(),
        }
    }

    pub fn tick(&mut self, inboxes: &mut Inboxes) {
        self.role.tick(&mut |it| inboxes.send(Sender::Log, it));
    }

    /// A rewrite may have called the opening off.
    pub fn finish_opening(&mut self) {
        if let Some(segment) = self.files.opening.pop_front() {
            self.files.open.push(segment);
            self.role.note_opened(segment);
        }
    }

    pub fn finish_write(
        &mut self,
        write: WriteId,
        machine: &Machine,
        inboxes: &mut Inboxes,
    ) -> Result<(), DiskError> {
        machine.disk.complete(write)?;
        let ticket = self.in_flight.remove(&write).expect("it is in flight");
        let send = &mut |it| inboxes.send(Sender::Log, it);
        self.role.note_written(ticket, Duration::ZERO, send);
        Ok(())
    }

    /// Hands the role its messages, and starts what it asks of the disk.
    pub fn work(
        &mut self,
        machine: &Machine,
        inboxes: &mut Inboxes,
        tasks: &mut Tasks,
        agenda: &mut Agenda,
    ) -> Result<(), DiskError> {
        let messages = inboxes.take_for_log(agenda);
        let send = &mut |message| {
            if let Message::Background(ToBackground::Maintenance(request)) = &message
                && let Request::Rewrite(Rewrite::Install(..), _) = request
            {
                agenda.tally.note(Path::Snap);
            }
            inboxes.send(Sender::Log, message);
        };
        let was_opening = !self.files.opening.is_empty();
        for message in messages {
            self.role.handle(message, &mut self.files, send);
        }
        self.role.submit(&mut self.files, send)?;

        for write in self.files.unsubmitted.drain(..) {
            let mut bytes = vec![0; write.len];
            write.fill(&mut bytes);
            let file = plan::layout().segment(write.segment);
            let id = machine.disk.submit(&file, write.offset, bytes)?;
            self.in_flight.insert(id, write.ticket);
            tasks.schedule(Task::Written(id), machine.disk_done(agenda), agenda);
            if was_opening {
                agenda.tally.note(Path::LateSpare);
            }
        }
        if !self.files.opening.is_empty() && !tasks.is_due(Task::Opened) {
            tasks.schedule(Task::Opened, machine.disk_done(agenda), agenda);
        }
        Ok(())
    }
}

impl LogFiles for Files {
    type Error = DiskError;

    fn open(&mut self, segment: Segment) {
        self.opening.push_back(segment);
    }

    fn close_all(&mut self) {
        self.opening.clear();
        self.open.clear();
    }

    fn write(&mut self, write: Write) -> Result<(), DiskError> {
        self.open.retain(|open| open.number >= write.segment);
        let first = self.open.first().map(|open| open.number);
        assert_eq!(first, Some(write.segment), "a write is to an open segment");
        self.unsubmitted.push(write);
        Ok(())
    }
}
