//! What both drivers share: a pass, the routing of messages between roles, and the log's files.
//! A driver adds the threads, the way to wait, and the channels between them.

pub mod arrivals;
mod buffer;
pub mod log;
mod opener;
pub mod pass;
pub mod probe;
mod ring;
pub mod router;
pub mod spin;
mod writers;

use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use self::log::Log;
use super::admin;
use super::error::ServeError;
use super::files::membership::Keeper;
use super::host::Busy;
use super::host::clock::Clock;
use super::host::placement::Placement;
use super::net::shard;
use crate::config::Config;
use crate::node::BackgroundRole;
use crate::processor::Processor;

/// How late a timer may be. Ticks are all that an idle server wakes for.
const TICK_MAX: Duration = Duration::from_millis(100);

/// The roles that one executor is to run.
#[derive(Default)]
pub struct Assignment {
    pub shard: Option<shard::Setup>,
    pub processor: Option<(Processor, admin::Line)>,
    /// With the processor. Readable once the server is to stop.
    pub stop: Option<UnixStream>,
    pub log: Option<Log>,
    pub background: Option<(BackgroundRole, Keeper)>,
    pub busy: Arc<Busy>,
}

/// What a driver's thread tells the main thread.
pub enum Event {
    /// It has all that it needs, and is about to run its roles.
    Running,
    /// The first of these ends the server.
    Ended(Result<(), ServeError>),
}

/// What all of a driver's threads have in common.
#[derive(Clone)]
pub struct Shared {
    pub placement: Placement,
    pub clock: Clock,
    pub tick: Duration,
    /// `ringkeeper.spinMicros`
    pub spin: Option<Duration>,
    pub events: mpsc::Sender<Event>,
}

pub fn tick_of(config: &Config) -> Duration {
    TICK_MAX.min(config.tick / 2).max(Duration::from_millis(1))
}

impl Assignment {
    pub fn has_passes(&self) -> bool {
        self.shard.is_some() || self.processor.is_some() || self.log.is_some()
    }
}

impl Shared {
    pub fn spin_policy(&self, executor: usize, roles: &Assignment) -> spin::Policy {
        let placement = &self.placement;
        match self.spin {
            _ if !roles.has_passes() => spin::Policy::Fixed(Duration::ZERO),
            Some(window) if placement.has_own_cpu(executor) => spin::Policy::Fixed(window),
            None if placement.has_time_to_spare(executor) => spin::Policy::Adaptive,
            _ => spin::Policy::Fixed(Duration::ZERO),
        }
    }

    pub fn tell(&self, event: Event) {
        // The main thread listens for as long as the process lasts.
        _ = self.events.send(event);
    }
}
