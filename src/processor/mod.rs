//! The request processor: the state, the front end and the sequencer, and the order of a pass.
//!
//! It is told what happened and what time it is, and leaves [`Effect`]s for its caller to carry
//! out. It never waits. Only this file changes the state.

mod listing;
mod queries;

use std::collections::BTreeMap;
use std::time::Duration;

pub use self::queries::Outgoing;
use self::queries::Queries;
use crate::commands::{Query, Ticket};
use crate::config::Config;
pub use crate::frontend::Audit;
use crate::frontend::{self, FrontEnd};
use crate::id::{ConnId, Zxid};
use crate::metrics::Metrics;
use crate::sequencer::{self, Notice, Sequencer};
pub use crate::sequencer::{Effect, StoreEvent, undeletable_path_bytes};
use crate::state::{ApplyHooks, Divergence, State};
use crate::store::snapshot::schedule::Schedule;
use crate::time::Now;
use crate::transport::{Inbound, LinkEvent, Sockets};
use crate::tree::Foreseen;
use crate::txn::{self, Txn, Txns};
use crate::wire::codes::EventKind;
use crate::zab::Zab;
use crate::{path, sasl};

pub enum Input {
    Client(ConnId, Inbound),
    Link(ConnId, LinkEvent),
    Store(StoreEvent),
    Query(Ticket, Box<Query>),
    /// The text for a connection that sent a four-letter word.
    Answer(ConnId, Vec<u8>),
    /// The shard with this index has read all that its sockets had by this time.
    SocketsRead(u8, Duration),
    /// How much memory the process has.
    Resident(usize),
    /// Whether the file of `oraclePath` lets this member lead alone. It is repeated while it does.
    Oracle(bool),
    /// The hosts in this member's new server line do not resolve as its old ones do.
    Moved,
    /// Comes about ten times a second.
    Tick,
    /// The server hands over if it leads, seals its log, and exits.
    Stop,
}

pub struct Processor {
    shared: Shared,
    front_end: FrontEnd,
    sequencer: Sequencer,
    queries: Queries,
    last_tick: Duration,
    /// For each shard that has said so, the time up to which it has read its sockets.
    sockets_read: BTreeMap<u8, Duration>,
    effects: Vec<Effect>,
    /// Of the txn being applied. It is kept for its memory.
    foreseen: Vec<Foreseen>,
}

/// What the front end and the sequencer both use.
struct Shared {
    now: Now,
    config: Config,
    state: State,
    metrics: Metrics,
}

impl Shared {
    #[inline]
    fn for_sequencer(&mut self) -> sequencer::Context<'_> {
        sequencer::Context {
            now: self.now,
            config: &self.config,
            state: &self.state,
            metrics: &mut self.metrics,
        }
    }

    #[inline]
    fn for_front_end<'a>(&'a mut self, sequencer: &'a mut Sequencer) -> frontend::Context<'a> {
        frontend::Context::new(self.for_sequencer(), sequencer)
    }
}

impl Processor {
    /// `state` is all that the log holds, and `zab` starts from the same txn. `user` is the
    /// account that the server runs as.
    pub fn new(
        config: Config,
        state: State,
        zab: Zab,
        schedule: Schedule,
        user: &str,
        now: Now,
    ) -> Processor {
        Processor {
            front_end: FrontEnd::new(zab.id(), &config, user, now),
            sequencer: Sequencer::new(&config, &state, zab, schedule, now),
            shared: Shared {
                now,
                config,
                state,
                metrics: Metrics::default(),
            },
            queries: Queries::new(now),
            last_tick: now.elapsed,
            sockets_read: BTreeMap::new(),
            effects: Vec::new(),
            foreseen: Vec::new(),
        }
    }

    /// Without a server, SASL requests are answered and prove nothing.
    pub fn with_sasl(mut self, server: Option<sasl::Server>) -> Processor {
        self.front_end.use_sasl(server);
        self
    }

    /// The first part of a pass: takes in `inputs`, does a bounded amount of work, and hands out its
    /// effects. Returns whether there is more to do without further input.
    pub fn step(
        &mut self,
        now: Now,
        inputs: impl Iterator<Item = Input>,
        emit: impl FnMut(Effect),
    ) -> bool {
        self.shared.now = now;
        (self.front_end).enforce_hold(&self.shared.for_front_end(&mut self.sequencer));
        self.handle_notices();
        inputs.for_each(|input| self.take_in(input));

        // Commits come before new requests, so that reads see them and pipelines have room.
        let sockets_read = self.sockets_read.values().min().copied();
        (self.sequencer).advance(sockets_read, &self.shared.for_sequencer());
        self.handle_notices();
        self.apply_committed();

        let more_for_learners = self
            .sequencer
            .serve_learners(&mut self.shared.for_sequencer());
        self.front_end
            .serve(&mut self.shared.for_front_end(&mut self.sequencer));

        // All the new txns of the pass go to the log together.
        let cx = &mut self.shared.for_sequencer();
        let more_to_order = self.sequencer.flush(cx, &mut self.effects);
        let more_to_list = self
            .queries
            .advance(&mut self.front_end, &mut self.sequencer, cx);
        self.handle_notices();
        self.effects.drain(..).for_each(emit);
        more_for_learners || more_to_order || more_to_list
    }

    /// The second part of a pass. It comes once the log has its batch, so that the device works while
    /// the replies are sent. Returns whether there is more to do without further input.
    pub fn send_replies(&mut self, sockets: &mut impl Sockets) -> bool {
        (self.front_end).flush(sockets, &mut self.shared.for_front_end(&mut self.sequencer))
    }

    /// What the last pass has left for the thread that serves operators.
    pub fn take_outgoing(&mut self) -> impl Iterator<Item = Outgoing> {
        self.queries.take_outgoing()
    }

    #[inline]
    fn take_in(&mut self, input: Input) {
        let (shared, sequencer) = (&mut self.shared, &mut self.sequencer);
        match input {
            Input::Client(conn, event) => {
                (self.front_end).hear(conn, event, &mut shared.for_front_end(sequencer))
            }
            Input::Link(conn, event) => sequencer.hear_link(conn, event),
            Input::Store(event) => sequencer.hear_store(event, &mut shared.for_sequencer()),
            Input::Query(ticket, query) => {
                let cx = &mut shared.for_sequencer();
                (self.queries).take(ticket, *query, &mut self.front_end, sequencer, cx)
            }
            Input::Answer(conn, text) => self.front_end.answer_word(conn, text),
            Input::SocketsRead(shard, through) => _ = self.sockets_read.insert(shard, through),
            Input::Resident(bytes) => sequencer.note_resident(bytes),
            Input::Oracle(is_granted) => sequencer.note_oracle(is_granted, shared.now),
            Input::Moved => sequencer.note_moved(),
            Input::Tick => self.tick(),
            Input::Stop => sequencer.stop(),
        }
    }

    fn tick(&mut self) {
        let last_tick = std::mem::replace(&mut self.last_tick, self.shared.now.elapsed);
        let read_through = self
            .sockets_read
            .values()
            .fold(last_tick, |min, &it| min.min(it));
        self.shared.state.tree.release_empty_pages();
        (self.front_end).tick(
            read_through,
            &mut self.shared.for_front_end(&mut self.sequencer),
        );
        if let Some(notice) =
            self.sequencer
                .tick(last_tick, read_through, &mut self.shared.for_sequencer())
        {
            self.handle(notice);
        }
    }

    fn handle_notices(&mut self) {
        while let Some(notice) = self.sequencer.next_notice(&mut self.shared.for_sequencer()) {
            self.handle(notice);
        }
    }

    fn handle(&mut self, notice: Notice) {
        if matches!(
            notice,
            Notice::CaughtUp | Notice::Synced(_) | Notice::PasswordsChanged
        ) {
            self.apply_committed();
        }
        let (front_end, shared, sequencer) =
            (&mut self.front_end, &mut self.shared, &mut self.sequencer);
        match notice {
            Notice::CaughtUp => self.start_serving(),
            Notice::Stopped { had_leader } => {
                front_end.note_stopped(had_leader, &mut shared.for_front_end(sequencer))
            }
            Notice::ReadOnly => front_end.let_clients_go(),
            Notice::StateReplaced { state, is_restore } => {
                let old = std::mem::replace(&mut shared.state, *state);
                front_end.note_state_replaced(&old, &shared.state, is_restore);
            }
            Notice::Synced(conn) => {
                front_end.note_synced(conn, &mut shared.for_front_end(sequencer))
            }
            Notice::Revalidated { session, valid } => {
                front_end.note_revalidated(session, valid, &shared.for_front_end(sequencer))
            }
            Notice::PasswordsChanged => {
                let passwords = sequencer.follow_passwords(&shared.for_sequencer());
                front_end.note_passwords(passwords, &shared.for_front_end(sequencer));
            }
        }
    }

    fn start_serving(&mut self) {
        // The role may have ended in the pass in which it began to serve.
        let Some(mode) = self.sequencer.zab().mode() else {
            return;
        };
        if self.shared.config.ensemble.is_some() {
            self.show_membership();
        }
        let term = self
            .sequencer
            .start_serving(mode, &mut self.shared.for_sequencer());
        (self.front_end).note_serving(&term, &mut self.shared.for_front_end(&mut self.sequencer));
    }

    /// Has `/zookeeper/config` show the membership in force, which no txn may have done.
    fn show_membership(&mut self) {
        let Shared {
            now,
            state,
            metrics,
            ..
        } = &mut self.shared;
        let membership = &self.sequencer.zab().ensemble().membership;
        let is_news = state.membership().map(|it| it.version) != Some(membership.version);
        state.show_membership(membership, now.wall_ms);
        if is_news && let Some(id) = state.tree.find(path::CONFIG) {
            let mut notifier = self.front_end.notifier(Zxid::UNKNOWN, metrics);
            notifier.event(
                EventKind::DataChanged,
                path::CONFIG,
                state.tree.shared_acl(&state.tree[id]),
            );
            drop(notifier);
            self.front_end.queue_events(metrics);
        }
    }

    fn apply_committed(&mut self) {
        while let Some(Txns(bytes)) = self.sequencer.pop_committed() {
            for (_, txn) in txn::framed(&bytes) {
                self.apply(&Txn::decode(txn).expect("it was made here, or checked on arrival"));
            }
        }
        self.front_end.queue_events(&mut self.shared.metrics);
    }

    /// A committed txn changes the tree, which fires watches, and then answers its client.
    #[inline]
    fn apply(&mut self, txn: &Txn<'_>) {
        let (shared, sequencer) = (&mut self.shared, &mut self.sequencer);
        assert!(
            txn.header.zxid > shared.state.zxid,
            "ZAB hands out each txn once, in order"
        );
        sequencer.before_apply(txn, &mut self.foreseen);
        self.front_end.note_applying(txn, &shared.state);
        let result = {
            let notifier = &mut self
                .front_end
                .notifier(txn.header.zxid, &mut shared.metrics);
            shared.state.apply_foreseen(txn, &self.foreseen, notifier)
        };
        if let Some(notice) = sequencer.after_apply(txn, &result, &mut shared.for_sequencer()) {
            self.front_end.queue_events(&mut shared.metrics);
            return self.handle(notice);
        }
        let did_fit = !matches!(result, Err(Divergence::Rejected(..)));
        (self.front_end).note_applied(txn, did_fit, &mut shared.for_front_end(sequencer));
    }
}

/// What the simulator checks, and breaks.
#[cfg(test)]
impl Processor {
    pub fn inspect(&self) -> (&State, &Zab, &Metrics) {
        (
            &self.shared.state,
            self.sequencer.zab(),
            &self.shared.metrics,
        )
    }

    /// Makes the tree wrong, as bad memory would.
    pub fn tamper(&mut self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.state);
        self.sequencer.note_tampered(&self.shared.state);
    }

    pub fn held_sessions(&self) -> impl Iterator<Item = crate::id::SessionId> {
        self.front_end.held_sessions()
    }
}
