//! Messages between the roles of one server: in order from each sender, and no more than that.

use super::agenda::Agenda;

#[derive(Clone, Copy)]
pub enum Sender {
    Shard,
    Processor,
    Log,
    Keeper,
}

pub struct Inbox<T>([Vec<T>; 4]);

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Inbox(Default::default())
    }
}

impl<T> Inbox<T> {
    pub fn push(&mut self, sender: Sender, message: T) {
        self.0[sender as usize].push(message);
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Vec::is_empty)
    }

    /// Now and then one sender's messages are late, and stay for the next call.
    pub fn take(&mut self, agenda: &mut Agenda) -> Vec<T> {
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
