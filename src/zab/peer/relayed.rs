//! The observers behind one observer master, as the leader sees them.
//!
//! The master sends them the txns. The leader still tells them apart and pings each, so that sessions,
//! holds and passwords work as they do for its own learners.

use std::collections::BTreeMap;

use super::Fault;
use super::pings::{Pings, Round};
use crate::id::{ConnId, ServerId};
use crate::limits::RELAYED_OBSERVERS_MAX;

/// A learner, whether it has a link to the leader or to an observer master.
#[derive(Clone, Copy)]
pub struct Attendee {
    pub id: ServerId,
    pub is_zookeeper: bool,
    /// Whether it holds the history.
    pub is_synced: bool,
    pub answered: Round,
}

pub struct RelayedObserver {
    pub id: ServerId,
    pub is_zookeeper: bool,
    /// From when it is admitted.
    pub pings: Option<Pings>,
}

impl RelayedObserver {
    pub fn attendee(&self) -> Attendee {
        Attendee {
            id: self.id,
            is_zookeeper: self.is_zookeeper,
            is_synced: self.pings.is_some(),
            answered: self.pings.as_ref().map(Pings::answered).unwrap_or_default(),
        }
    }
}

#[derive(Default)]
pub struct Relayed {
    /// By the master's own number for each link, which it never uses twice.
    pub observers: BTreeMap<ConnId, RelayedObserver>,
    /// Whose the next packet is, if it is not the master's own.
    pub via: Option<ConnId>,
}

impl Relayed {
    pub fn add(&mut self, link: ConnId, observer: RelayedObserver) -> Result<(), Fault> {
        if self.observers.len() >= RELAYED_OBSERVERS_MAX {
            return Err(format!("it reports over {RELAYED_OBSERVERS_MAX} observers"));
        }
        self.observers.insert(link, observer);
        Ok(())
    }

    pub fn link_of(&self, id: ServerId) -> Option<ConnId> {
        let mut all = self.observers.iter();
        all.find_map(|(&link, it)| (it.id == id).then_some(link))
    }
}
