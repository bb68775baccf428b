//! The request processor: prepare, replicate, apply, read.
//!
//! It is told what happened and what time it is, and leaves [`Effect`]s for its caller to carry
//! out. It never waits. Clients see committed state only.

mod apply;
mod audit;
mod auth;
mod client;
mod clients;
mod disk;
mod handshake;
mod hold;
mod listing;
mod load;
mod pending;
mod prepare;
mod read;
mod reports;
mod service;
mod snapshots;
mod status;
mod turn;
mod upkeep;
mod writes;

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;

pub use self::audit::Audit;
use self::client::{Client, Phase};
use self::clients::{Clients, Queues};
use self::disk::Care;
use self::hold::Hold;
use self::load::Load;
use self::pending::Pending;
pub use self::reports::Outgoing;
use self::reports::Reports;
use self::snapshots::Snapshots;
pub use self::upkeep::undeletable_path_bytes;
use self::upkeep::{Closing, Reaper};
use crate::commands::{Query, Ticket};
use crate::config::Config;
use crate::id::{ConnId, SessionId, Zxid};
use crate::limits::{IN_FLIGHT_BYTES_MAX, PASS_WORK_MAX, TURN_WORK_MAX, WORK_BYTES};
use crate::metrics::{Metrics, Mode, Scrubbed};
use crate::session::{Expiry, PasswordCheck, SessionIds};
use crate::state::State;
use crate::store::keeper::{Part, Report};
use crate::store::log::Durable;
use crate::store::schedule::Schedule;
use crate::time::{Now, Throttle, warn_throttled};
use crate::transport::{Inbound, LinkEvent};
use crate::watch::Watches;
use crate::wire::records::Stat;
pub use crate::zab::Effect;
use crate::zab::{RequestKind, Zab};

pub enum Input {
    Client(ConnId, Inbound),
    Link(ConnId, LinkEvent),
    Durable(Durable),
    /// Epochs, a membership or a SNAP have been made durable.
    Stored,
    Truncated(Option<Box<State>>),
    Fed(ConnId, Part),
    SnapshotEnded {
        bytes: Option<u64>,
    },
    Space {
        is_full: bool,
    },
    Scrubbed(Scrubbed),
    Query(Ticket, Box<Query>),
    /// The text for a connection that sent a four-letter word.
    Answer(ConnId, Vec<u8>),
    /// Comes about ten times a second.
    Tick,
    /// Ends in [`Effect::Stop`].
    Stop,
}

impl Input {
    /// What the keeper has reported, unless that is for the log.
    pub fn from_report(report: Report) -> Result<Input, Report> {
        Ok(match report {
            Report::SnapshotEnded { bytes } => Input::SnapshotEnded { bytes },
            Report::Stored => Input::Stored,
            Report::Truncated(state) => Input::Truncated(state),
            Report::Fed(link, part) => Input::Fed(link, part),
            Report::Space { is_full } => Input::Space { is_full },
            Report::Scrubbed(scrubbed) => Input::Scrubbed(scrubbed),
            Report::Spare(_) | Report::Resume(_) | Report::Sealed => return Err(report),
        })
    }
}

pub struct Processor {
    core: Core,
    clients: Clients,
    /// Handshakes, each to be answered once its txn has applied.
    joining: VecDeque<(Zxid, ConnId)>,
    /// How many answers the leader still owes about each session that wants to resume.
    revalidations: HashMap<SessionId, u32>,
    snapshots: Snapshots,
    care: Care,
    effects: Vec<Effect>,
    /// Scratch space for the txn being applied.
    stats: Vec<Stat>,
    reports: Reports,
    ticked_at: Duration,
    size_warnings: Throttle,
    slow_syncs: Throttle,
}

/// All that serving a request needs, apart from the connections.
struct Core {
    config: Config,
    now: Now,
    state: State,
    watches: Watches,
    zab: Zab,
    /// `None` while clients are not served.
    mode: Option<Mode>,
    hold: Option<Hold>,
    /// Whether the tree is not the one that the leader's txns were made for.
    has_diverged: bool,
    /// Whether this member's disk is full, and a learner's has been seen not to be.
    has_better_leader: bool,
    /// These two are a leader's.
    pending: Pending,
    expiry: Expiry,
    local_sessions: Expiry,
    /// A tick has passed since this time, so whatever clients had sent by then has been read.
    sockets_read_through: Duration,
    session_ids: SessionIds,
    passwords: PasswordCheck,
    passwords_followed_at: Duration,
    /// Of the leader under which this member last served.
    follows_zookeeper: bool,
    closing: VecDeque<Closing>,
    reaper: Reaper,
    sasl: Option<crate::sasl::Server>,
    metrics: Metrics,
    load: Load,
    audit: Option<Audit>,
    refusals: Throttle,
    mismatches: Throttle,
    quota_warnings: Throttle,
}

impl Core {
    /// Whether this member serves, with a leader.
    #[inline]
    fn is_connected(&self) -> bool {
        self.mode.is_some_and(|mode| mode != Mode::ReadOnly)
    }

    fn can_propose(&self) -> bool {
        self.is_connected() && self.zab.leads() && self.zab.has_room()
    }

    #[inline]
    fn has_room(&self, queues: &Queues) -> bool {
        self.zab.has_room() && queues.write_bytes < IN_FLIGHT_BYTES_MAX
    }

    /// The client has shown that it is alive.
    fn touch(&mut self, client: &mut Client) {
        if client.phase != Phase::Open {
            return;
        }
        client.heard_at = Some(self.now.elapsed);
        self.passwords.note_current(client.session);
        if client.is_local {
            self.local_sessions.touch(client.session, self.now)
        } else if self.zab.leads() {
            self.expiry.touch(client.session, self.now)
        } else {
            self.zab.touch(client.session, client.timeout)
        }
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
        let core = Core {
            now,
            watches: Watches::default(),
            session_ids: SessionIds::new(zab.id(), now),
            sockets_read_through: now.elapsed,
            passwords: PasswordCheck::default(),
            passwords_followed_at: now.elapsed,
            follows_zookeeper: false,
            zab,
            mode: None,
            hold: None,
            has_diverged: false,
            has_better_leader: false,
            pending: Pending::new(&state.tree),
            expiry: Expiry::new(config.tick),
            local_sessions: Expiry::new(config.tick),
            quota_warnings: Throttle::default(),
            closing: VecDeque::new(),
            reaper: Reaper::new(&config, now),
            sasl: None,
            metrics: Metrics::default(),
            load: Load::default(),
            audit: config.monitoring.audit.then(|| Audit::new(user)),
            refusals: Throttle::default(),
            mismatches: Throttle::default(),
            config,
            state,
        };
        Processor {
            core,
            clients: Clients::default(),
            joining: VecDeque::new(),
            revalidations: HashMap::default(),
            snapshots: Snapshots::new(schedule),
            care: Care::default(),
            effects: Vec::new(),
            stats: Vec::new(),
            reports: Reports::new(now.elapsed),
            ticked_at: now.elapsed,
            size_warnings: Throttle::default(),
            slow_syncs: Throttle::default(),
        }
    }

    /// One pass: takes in `inputs`, does a bounded amount of work, and hands out its effects.
    /// Returns whether there is more to do without further input.
    pub fn step(
        &mut self,
        now: Now,
        inputs: impl Iterator<Item = Input>,
        emit: impl FnMut(Effect),
    ) -> bool {
        self.core.now = now;
        self.enforce_hold();
        self.handle_events();
        inputs.for_each(|input| self.take_in(input));
        self.core.zab.advance(now, self.core.state.zxid);
        self.handle_events();
        self.apply_committed();

        let more_forwarded = self.take_forwarded();
        if (self.core.has_room(&self.clients.queues) || !self.core.is_connected())
            && !self.clients.are_congested()
        {
            self.clients.wake_waiting();
        }
        let mut work = 0;
        self.finish_joins();
        while work < PASS_WORK_MAX
            && let Some(conn) = self.clients.queues.ready.pop_front()
        {
            work += self.take_turn(conn);
            self.finish_joins();
        }
        let more_to_close = self.core.close_due_sessions();

        let more_to_report = self.advance_reports();
        let more_to_replicate = self.replicate();
        self.handle_events();
        self.clients.flush(now, &mut self.effects);
        self.forget_departed();
        self.effects.drain(..).for_each(emit);
        let more_for_clients =
            !self.clients.queues.ready.is_empty() || !self.clients.departed.is_empty();
        more_forwarded || more_to_close || more_to_report || more_to_replicate || more_for_clients
    }

    /// What the last pass has left for the thread that serves operators.
    pub fn take_outgoing(&mut self) -> impl Iterator<Item = Outgoing> {
        self.reports.outgoing.drain(..)
    }

    /// What this member has applied, for the simulator to check.
    #[cfg(test)]
    pub fn inspect(&self) -> (&State, &Zab, &Metrics) {
        (&self.core.state, &self.core.zab, &self.core.metrics)
    }

    /// For the simulator to make the tree wrong, as bad memory would.
    #[cfg(test)]
    pub fn tamper(&mut self, change: impl FnOnce(&mut State)) {
        change(&mut self.core.state);
        self.core.pending = Pending::new(&self.core.state.tree);
    }

    /// The sessions whose connections are held, for the simulator to check.
    #[cfg(test)]
    pub fn held_sessions(&self) -> impl Iterator<Item = SessionId> {
        let held = self.clients.all.values().filter(|it| it.held.is_some());
        held.map(|client| client.session)
    }

    /// Returns whether it stopped only to let this member's own clients have a turn.
    fn take_forwarded(&mut self) -> bool {
        let mut work = 0;
        while work < PASS_WORK_MAX
            && !self.core.holds_back_learners()
            && let Some(request) = self.core.zab.next_request()
        {
            let (core, learner, is_zookeeper) =
                (&mut self.core, request.learner, request.is_zookeeper);
            work += 1;
            match request.kind {
                RequestKind::Write(write) => {
                    core.propose_forwarded(learner, is_zookeeper, &write);
                    work += write.body.len() / WORK_BYTES;
                }
                RequestKind::Resume {
                    link,
                    session,
                    timeout,
                } => {
                    let valid = core.resume_on(learner, is_zookeeper, session, timeout);
                    core.zab.revalidated(link, session, valid);
                    if valid {
                        self.clients.close_session(session);
                    }
                }
            }
        }
        work >= PASS_WORK_MAX
    }

    fn take_in(&mut self, input: Input) {
        let (now, core) = (self.core.now, &mut self.core);
        match input {
            Input::Client(conn, event) => self.hear(conn, event),
            Input::Durable(Durable { txns: 0, .. }) => core.zab.note_stored(),
            Input::Durable(batch) => {
                core.zab.note_durable(batch.zxid);
                core.metrics
                    .sync_micros
                    .record(batch.took.as_micros() as u64);
                core.metrics.batch_txns.record(batch.txns as u64);
                core.metrics.batch_bytes.record(batch.bytes as u64);
                if batch.took > core.config.slow_sync {
                    core.metrics.counts.slow_syncs += 1;
                    let (ms, bytes) = (batch.took.as_millis(), batch.bytes);
                    warn_throttled!(
                        self.slow_syncs,
                        now,
                        "syncing {bytes} bytes of log took {ms} ms, over fsync.warningthresholdms; give dataLogDir a device of its own"
                    );
                }
            }
            Input::Link(conn, event) => core.zab.hear(conn, event),
            Input::Stored => core.zab.note_stored(),
            Input::Truncated(state) => core.zab.note_truncated(state),
            Input::Fed(link, part) => core.zab.note_fed(link, part),
            Input::SnapshotEnded { bytes } => {
                self.snapshots.note_ended(bytes, now, &mut core.metrics)
            }
            Input::Space { is_full } => core.zab.note_space(is_full),
            Input::Scrubbed(scrubbed) => self.note_scrubbed(scrubbed),
            Input::Stop => core.zab.retire(),
            Input::Query(ticket, query) => self.take_query(ticket, *query),
            Input::Answer(conn, text) => self.answer_word(conn, text),
            Input::Tick => {
                let last_tick = std::mem::replace(&mut self.ticked_at, now.elapsed);
                core.sockets_read_through = last_tick;
                core.reap(now.elapsed - last_tick);
                core.settle_passwords();
                while let Some(session) = core.local_sessions.pop_expired(now, |_| last_tick) {
                    core.metrics.counts.sessions_expired += 1;
                    self.clients.close_session(session);
                }
                core.load.tick(now.elapsed);
                self.clients.evict_stalled(now, &mut self.effects);
                self.consider_read_only();
                self.care_for_disk();
            }
        }
    }

    fn hear(&mut self, conn: ConnId, event: Inbound) {
        let (now, core) = (self.core.now, &mut self.core);
        match (event, self.clients.all.get_mut(&conn)) {
            (Inbound::Opened(peer), _) => {
                self.clients
                    .admit(conn, peer, &core.config, now, &mut self.effects)
            }
            (_, None) => {}
            (Inbound::Secured(subject), Some(client)) => core.certify(client, subject),
            (Inbound::Frames(frames), Some(client)) => {
                core.touch(client);
                core.metrics.counts.bytes_received += frames.len() as u64;
                client.backlog.push_back((frames, now.elapsed));
                self.clients.queues.schedule(client);
            }
            (Inbound::BadLength(len), Some(client)) => {
                let (peer, max) = (client.peer, core.config.frame_bytes_max);
                warn_throttled!(
                    self.size_warnings,
                    now,
                    "closing {peer}: it announced a frame of {len} bytes, and jute.maxbuffer allows 0 to {max}"
                );
                client.input_ended = true;
                self.clients.queues.schedule(client);
            }
            (Inbound::Word(word), Some(_)) => {
                self.take_word(conn, &String::from_utf8_lossy(&word), None)
            }
            (Inbound::TraceMask(mask), Some(_)) => self.take_word(conn, "stmk", Some(mask)),
            (Inbound::Sent(len), Some(client)) => {
                core.metrics.counts.bytes_sent += len as u64;
                // A slow reader's pings are stuck behind its other requests.
                if !client.backlog.is_empty() {
                    core.touch(client);
                }
                self.clients.note_sent(conn, len, now)
            }
            (Inbound::Closed, Some(client)) => {
                core.metrics.counts.hang_ups += u64::from(client.phase == Phase::Open);
                // A client may send its last request, often a close, and hang up at once.
                self.take_turn(conn);
                self.clients.remove(conn);
            }
        }
    }

    fn replicate(&mut self) -> bool {
        let Processor {
            core,
            snapshots,
            effects,
            ..
        } = self;
        let again = core.zab.flush(&core.state, |effect| {
            if let Effect::Append(txns, count) = &effect {
                snapshots.schedule.grow(*count, txns.0.len());
            }
            effects.push(effect);
        });
        let journal = core.zab.journal();
        if core.is_connected() && core.zab.mode().is_some() && !core.zab.is_restoring() {
            snapshots.start_if_due(journal.last, &core.state, core.now, effects);
        }
        snapshots.write_if_durable(journal.durable, effects);
        again
    }

    /// In steps, since one connection may have held millions of watches.
    fn forget_departed(&mut self) {
        let mut budget = TURN_WORK_MAX;
        while self
            .clients
            .departed
            .pop_front_if(|conn| self.core.watches.forget(*conn, &mut budget))
            .is_some()
        {}
    }
}
