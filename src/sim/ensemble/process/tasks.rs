//! What one process has on the agenda, and its clock.

use std::time::Duration;

use crate::id::ConnId;
use crate::sim::WriteId;
use crate::sim::ensemble::agenda::{Agenda, Event, us};
use crate::time::Now;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Tick,
    Shard(usize),
    /// A socket that was full has room again.
    Writable(ConnId),
    Processor,
    Log,
    /// The oldest segment that is being opened is open.
    Opened,
    Written(WriteId),
    Background,
}

pub struct Tasks {
    server: usize,
    run: u32,
    started_at: Duration,
    due: Vec<Task>,
}

impl Tasks {
    pub fn new(server: usize, run: u32, agenda: &Agenda) -> Tasks {
        Tasks {
            server,
            run,
            started_at: agenda.now,
            due: Vec::new(),
        }
    }

    pub fn now(&self, agenda: &Agenda) -> Now {
        Now {
            elapsed: agenda.now - self.started_at,
            wall_ms: 1_800_000_000_000 + agenda.now.as_millis() as i64,
        }
    }

    pub fn is_due(&self, task: Task) -> bool {
        self.due.contains(&task)
    }

    /// Runs a task soon, unless it is on the agenda already.
    pub fn wake(&mut self, task: Task, agenda: &mut Agenda) {
        if !self.is_due(task) {
            let time = agenda.soon(us(5)..us(300));
            self.schedule(task, time, agenda);
        }
    }

    pub fn schedule(&mut self, task: Task, time: Duration, agenda: &mut Agenda) {
        assert!(!self.is_due(task), "a task is on the agenda once");
        self.due.push(task);
        let (server, run) = (self.server, self.run);
        agenda.at(time, Event::Work { server, run, task });
    }

    pub fn note_begun(&mut self, task: Task) {
        self.due.retain(|&due| due != task);
    }
}
