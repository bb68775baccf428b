//! Messages between the roles of one server: in order from each sender, and no more than that.

use super::tasks::{Task, Tasks};
use crate::node::{Message, ToBackground, ToLog, ToShard};
use crate::processor::Input;
use crate::sim::ensemble::agenda::Agenda;

pub const SHARDS_MAX: usize = 3;

#[derive(Clone, Copy)]
pub enum Sender {
    Processor,
    Log,
    Background,
    Shard(usize),
}

#[derive(Default)]
pub struct Inboxes {
    shards: [Inbox<ToShard>; SHARDS_MAX],
    processor: Inbox<Input>,
    log: Inbox<ToLog>,
    background: Inbox<ToBackground>,
}

impl Inboxes {
    pub fn send(&mut self, sender: Sender, message: Message) {
        match message {
            Message::Shard(index, message) => self.shards[index].push(sender, message),
            Message::Processor(input) => self.processor.push(sender, input),
            Message::Log(message) => self.log.push(sender, message),
            Message::Background(message) => self.background.push(sender, message),
        }
    }

    pub fn take_for_shard(&mut self, index: usize, agenda: &mut Agenda) -> Vec<ToShard> {
        self.shards[index].take(agenda)
    }

    pub fn take_for_processor(&mut self, agenda: &mut Agenda) -> Vec<Input> {
        self.processor.take(agenda)
    }

    pub fn take_for_log(&mut self, agenda: &mut Agenda) -> Vec<ToLog> {
        self.log.take(agenda)
    }

    pub fn take_for_background(&mut self, agenda: &mut Agenda) -> Vec<ToBackground> {
        self.background.take(agenda)
    }

    /// Wakes each role that has messages waiting.
    pub fn wake_readers(&self, tasks: &mut Tasks, agenda: &mut Agenda) {
        let shards = self.shards.iter().enumerate();
        let shards = shards.map(|(index, inbox)| (Task::Shard(index), inbox.is_empty()));
        for (task, is_idle) in shards.chain([
            (Task::Processor, self.processor.is_empty()),
            (Task::Log, self.log.is_empty()),
            (Task::Background, self.background.is_empty()),
        ]) {
            if !is_idle {
                tasks.wake(task, agenda);
            }
        }
    }
}

/// A queue for each sender.
struct Inbox<T>([Vec<T>; 3 + SHARDS_MAX]);

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Inbox(Default::default())
    }
}

impl<T> Inbox<T> {
    fn push(&mut self, sender: Sender, message: T) {
        let lane = match sender {
            Sender::Processor => 0,
            Sender::Log => 1,
            Sender::Background => 2,
            Sender::Shard(index) => 3 + index,
        };
        self.0[lane].push(message);
    }

    fn is_empty(&self) -> bool {
        self.0.iter().all(Vec::is_empty)
    }

    /// Now and then one sender's messages are late, and stay for the next call.
    fn take(&mut self, agenda: &mut Agenda) -> Vec<T> {
        let (first, mut taken) = (agenda.below(self.0.len()), Vec::new());
        let (back, front) = self.0.split_at_mut(first);
        for lane in front.iter_mut().chain(back) {
            if !lane.is_empty() && !agenda.one_in(16) {
                taken.append(lane);
            }
        }
        taken
    }
}
