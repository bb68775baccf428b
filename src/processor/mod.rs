//! The request processor: prepare, replicate, apply, read.
//!
//! It is told what happened and what time it is, and leaves [`Effect`]s for its caller to carry
//! out. It never waits. Clients see committed state only.

mod apply;
mod client;
mod clients;
mod handshake;
mod pending;
mod prepare;
mod proposals;
mod read;
mod snapshots;
mod turn;
mod upkeep;

use std::collections::VecDeque;
use std::time::Duration;

use self::clients::Clients;
use self::prepare::Prepare;
use self::proposals::{Origin, Proposals};
use self::snapshots::Snapshots;
use self::upkeep::Reaper;
use crate::commands::{self, Status};
use crate::config::Config;
use crate::connection::{Inbound, Outbound};
use crate::id::{ConnId, Epoch, Zxid};
use crate::limits::{PASS_WORK_MAX, TURN_WORK_MAX};
use crate::metrics::{Gauges, Metrics};
use crate::session::{Expiry, SessionIds};
use crate::state::State;
use crate::store::keeper::Request;
use crate::store::log::Durable;
use crate::store::schedule::Schedule;
use crate::time::{Now, Throttle, warn_throttled};
use crate::txn::Txns;
use crate::watch::Watches;
use crate::wire::records::Stat;

/// The server id in the session ids of a standalone server.
const STANDALONE_ID: u8 = 1;

pub enum Input {
    Client(ConnId, Inbound),
    Durable(Durable),
    EpochSaved(Epoch),
    SnapshotEnded {
        bytes: Option<u64>,
    },
    /// Comes about ten times a second.
    Tick,
}

pub enum Effect {
    Client(ConnId, Outbound),
    Append(Txns),
    /// A snapshot falls after the txns appended so far.
    MarkSnapshot,
    Keeper(Request),
}

pub struct Processor {
    core: Core,
    clients: Clients,
    /// Handshakes, each to be answered once its txn has applied.
    joining: VecDeque<(Zxid, ConnId)>,
    snapshots: Snapshots,
    effects: Vec<Effect>,
    /// Scratch space for the txn being applied.
    stats: Vec<Stat>,
    environment: Vec<(&'static str, String)>,
    started_at: Duration,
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
    proposals: Proposals,
    expiry: Expiry,
    session_ids: SessionIds,
    /// Sessions whose close takes several txns, each to go on once its last has applied.
    closing: VecDeque<(Zxid, Origin)>,
    reaper: Reaper,
    metrics: Metrics,
    refusals: Throttle,
    mismatches: Throttle,
}

impl Core {
    #[inline]
    fn propose(&mut self, origin: Origin, make: impl FnOnce(&mut Prepare<'_>)) {
        self.proposals
            .propose(&self.state, &self.config, self.now, origin, make);
    }
}

impl Processor {
    /// Recovered sessions get their whole timeout from `now`.
    pub fn new(
        config: Config,
        state: State,
        epoch: Epoch,
        schedule: Schedule,
        environment: Vec<(&'static str, String)>,
        now: Now,
    ) -> Processor {
        let mut expiry = Expiry::new(config.tick);
        state
            .sessions
            .iter()
            .for_each(|(&session, &timeout)| expiry.track(session, timeout, now));
        let core = Core {
            now,
            watches: Watches::default(),
            proposals: Proposals::new(&state, epoch),
            expiry,
            session_ids: SessionIds::new(STANDALONE_ID, now, state.sessions.keys().copied()),
            closing: VecDeque::new(),
            reaper: Reaper::new(&config, now),
            metrics: Metrics::default(),
            refusals: Throttle::default(),
            mismatches: Throttle::default(),
            config,
            state,
        };
        Processor {
            core,
            clients: Clients::default(),
            joining: VecDeque::new(),
            snapshots: Snapshots::new(schedule),
            effects: Vec::new(),
            stats: Vec::new(),
            environment,
            started_at: now.elapsed,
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
        inputs.for_each(|input| self.take_in(input));
        self.apply_committed();
        if self.core.proposals.has_room() && !self.clients.are_congested() {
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
        self.log_proposals();
        self.clients.flush(now, &mut self.effects);
        self.forget_departed();
        self.effects.drain(..).for_each(emit);
        more_to_close || !self.clients.queues.ready.is_empty() || !self.clients.departed.is_empty()
    }

    fn take_in(&mut self, input: Input) {
        let (now, core) = (self.core.now, &mut self.core);
        match input {
            Input::Client(conn, event) => self.hear(conn, event),
            Input::Durable(batch) => {
                core.proposals.broadcast.ack(batch.zxid);
                core.metrics
                    .sync_micros
                    .record(batch.took.as_micros() as u64);
                core.metrics.batch_txns.record(batch.txns as u64);
                core.metrics.batch_bytes.record(batch.bytes as u64);
                if batch.took > core.config.slow_sync {
                    core.metrics.slow_syncs += 1;
                    let (ms, bytes) = (batch.took.as_millis(), batch.bytes);
                    warn_throttled!(
                        self.slow_syncs,
                        now,
                        "syncing {bytes} bytes of log took {ms} ms, over fsync.warningthresholdms; give dataLogDir a device of its own"
                    );
                }
            }
            Input::EpochSaved(epoch) => {
                tracing::info!("the zxid counter was spent; going on in epoch {}", epoch.0);
                core.proposals.broadcast.epoch_saved(epoch);
            }
            Input::SnapshotEnded { bytes } => {
                core.metrics.snapshots += u64::from(bytes.is_some());
                self.snapshots.note_ended(bytes);
            }
            Input::Tick => {
                core.reap(now.elapsed - std::mem::replace(&mut self.ticked_at, now.elapsed));
                self.clients.evict_stalled(now, &mut self.effects);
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
            (Inbound::Frames(frames), Some(client)) => {
                core.expiry.touch(client.session, now);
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
                self.answer_word(conn, &String::from_utf8_lossy(&word))
            }
            (Inbound::Sent(len), Some(client)) => {
                // A slow reader's pings are stuck behind its other requests.
                if !client.backlog.is_empty() {
                    core.expiry.touch(client.session, now);
                }
                self.clients.note_sent(conn, len, now)
            }
            (Inbound::Closed, Some(_)) => {
                // A client may send its last request, often a close, and hang up at once.
                self.take_turn(conn);
                self.clients.remove(conn);
            }
        }
    }

    fn answer_word(&mut self, conn: ConnId, word: &str) {
        let (core, tree) = (&self.core, &self.core.state.tree);
        let gauges = Gauges {
            zxid: core.state.zxid,
            uptime: core.now.elapsed - self.started_at,
            connections: self.clients.all.len(),
            outstanding: self.clients.outstanding,
            sessions: core.state.sessions.len(),
            // ZooKeeper counts the root under both its names.
            nodes: tree.len() + 1,
            ephemerals: tree.ephemeral_count(),
            watches: core.watches.count(),
            data_bytes: tree.data_bytes(),
        };
        let status = Status {
            gauges,
            metrics: &core.metrics,
            environment: &self.environment,
        };
        let answer = commands::answer(word, &core.config.words, &status);
        let client = self.clients.all.get_mut(&conn).expect("it was just heard");
        match answer {
            Some(answer) => {
                client.outbox.push(|out| out.extend(answer.bytes()));
                self.clients.queues.close(client);
            }
            None => self.core.refuse(
                client,
                &mut self.clients.queues,
                format_args!("{word:?} is not a four-letter word"),
            ),
        }
    }

    fn log_proposals(&mut self) {
        let Core {
            proposals,
            state,
            now,
            ..
        } = &mut self.core;
        if let Some((txns, count)) = proposals.take_fresh() {
            self.snapshots.schedule.grow(count, txns.0.len());
            self.effects.push(Effect::Append(txns));
        }
        self.snapshots
            .start_if_due(proposals.last, state, *now, &mut self.effects);
        if let Some(epoch) = proposals.broadcast.take_epoch_to_save() {
            self.effects.push(Effect::Keeper(Request::SaveEpoch(epoch)));
        }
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
