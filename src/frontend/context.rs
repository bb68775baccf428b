//! What the front end may use during a pass, and all that it may ask of the sequencer.

use std::time::Duration;

use crate::config::{Config, Ensemble};
use crate::id::{Epoch, SessionId, Zxid};
use crate::metrics::Metrics;
use crate::mode::Mode;
use crate::sequencer::{self, Request, Sequencer};
use crate::state::State;
use crate::time::Now;
use crate::wire::keeper::Offer;

pub struct Context<'a> {
    pub now: Now,
    pub config: &'a Config,
    /// Committed txns only.
    pub state: &'a State,
    pub metrics: &'a mut Metrics,
    sequencer: &'a mut Sequencer,
}

impl<'a> Context<'a> {
    #[inline]
    pub fn new(shared: sequencer::Context<'a>, sequencer: &'a mut Sequencer) -> Context<'a> {
        Context {
            now: shared.now,
            config: shared.config,
            state: shared.state,
            metrics: shared.metrics,
            sequencer,
        }
    }

    /// The sequencer runs on the same core, so this is a call, and the request is not copied.
    #[inline]
    pub fn send(&mut self, request: Request<'_>) {
        let shared = &mut sequencer::Context {
            now: self.now,
            config: self.config,
            state: self.state,
            metrics: self.metrics,
        };
        self.sequencer.handle(request, shared);
    }

    #[inline]
    pub fn mode(&self) -> Option<Mode> {
        self.sequencer.mode()
    }

    #[inline]
    pub fn has_leader(&self) -> bool {
        self.sequencer.has_leader()
    }

    /// Whether a txn may be asked for now.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.sequencer.has_room()
    }

    /// Whether large writes may be submitted too.
    #[inline]
    pub fn has_room_to_spare(&self) -> bool {
        self.sequencer.zab().has_room_to_spare()
    }

    /// Whether this member is short of memory, and its leader does not know.
    #[inline]
    pub fn must_refuse_data(&self) -> bool {
        self.sequencer.must_refuse_data()
    }

    pub fn is_memory_critical(&self) -> bool {
        self.sequencer.is_memory_critical()
    }

    /// Whether a global session has expired, and only the txn that says so is awaited.
    #[inline]
    pub fn is_closing(&self, session: SessionId) -> bool {
        self.sequencer.is_closing(session)
    }

    #[inline]
    pub fn is_disk_full(&self) -> bool {
        self.sequencer.zab().is_disk_full()
    }

    pub fn keeper_offer(&self) -> Offer {
        self.sequencer.keeper_offer(self.config)
    }

    pub fn ensemble(&self) -> &Ensemble {
        self.sequencer.zab().ensemble()
    }

    pub fn epoch(&self) -> Epoch {
        self.sequencer.zab().epoch()
    }

    /// The last txn that is known to be in flight. With no leader, none will apply.
    pub fn last_in_flight(&self) -> Zxid {
        match self.has_leader() {
            true => self.sequencer.zab().txns().last(),
            false => Zxid::ZERO,
        }
    }

    /// When a leader last heard of this member's clients, unless they may not be held.
    pub fn contact(&self) -> Option<Duration> {
        self.sequencer.zab().contact()
    }
}
