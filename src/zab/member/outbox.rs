//! What a pass has produced, until the caller collects it.

use std::collections::VecDeque;

use crate::zab::messages::{Effect, Event};

#[derive(Default)]
pub struct Outbox {
    effects: Vec<Effect>,
    events: VecDeque<Event>,
}

impl Outbox {
    #[inline]
    pub fn send(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    #[inline]
    pub fn raise(&mut self, event: Event) {
        self.events.push_back(event);
    }

    pub fn drain_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.effects.drain(..)
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub fn pop_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }
}
