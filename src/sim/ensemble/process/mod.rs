//! One run of a server: the real roles, joined as the runtime joins them, each at its own pace.

mod shard;
mod storage;

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use self::shard::Socket;
use super::agenda::{Agenda, Event, ms, us};
use super::inbox::{Inbox, Sender};
use super::network::{Host, SocketId};
use super::operator::STRAY;
use super::plan::{self, BLOCK, TICK};
use super::server::{Machine, Stop};
use super::tally::Path;
use super::world::Shared;
use crate::config::Membership;
use crate::hard_state::Secret;
use crate::id::{ConnId, StoreId};
use crate::limits::txn_bytes_max;
use crate::metrics::Metrics;
use crate::mode::Mode;
use crate::processor::{Effect, Input, Processor};
use crate::sim::WriteId;
use crate::store::StoreError;
use crate::store::keeper::{Job, Keeper, Request, Rewrite};
use crate::store::log::{Link, LogWriter, Segment, Ticket, WriterSettings, segment_bytes};
use crate::store::recovery::NewStore;
use crate::store::repair;
use crate::store::schedule::Schedule;
use crate::time::Now;
use crate::transport::LinkEvent;
use crate::txn::{self, Txns};
use crate::zab::{Start, Zab};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Tick,
    Processor,
    Log,
    Written(WriteId),
    Keeper,
}

enum ToLog {
    Append(Txns),
    MarkSnapshot,
    Roll,
    Tick,
    Stop,
    Spare(Segment),
    Rewrite(Rewrite),
    Resume(Link),
}

enum ToKeeper {
    Request(Request),
    SaveMembership(Membership, bool),
}

#[derive(PartialEq)]
enum LogPhase {
    Writing,
    Draining,
    Stopped,
}

pub struct Process {
    server: usize,
    run: u32,
    started_at: Duration,
    /// The tasks that are on the agenda.
    due: Vec<Task>,

    sockets: BTreeMap<ConnId, Socket>,
    conns: BTreeMap<SocketId, ConnId>,
    accepted: u64,
    frame_bytes_max: usize,

    pub processor: Processor,
    inputs: Inbox<Input>,
    /// How often it has lost the lead.
    terms: u32,

    writer: LogWriter,
    to_log: Inbox<ToLog>,
    log_phase: LogPhase,
    writes: BTreeMap<WriteId, Ticket>,

    keeper: Keeper,
    to_keeper: Inbox<ToKeeper>,
    /// What the disk is busy with.
    saving: Vec<(Membership, bool)>,
    job: Option<Job>,
    pub is_sealed: bool,
}

impl Process {
    pub fn start(machine: &Machine, agenda: &mut Agenda) -> Result<Process, StoreError> {
        let (config, layout) = (&machine.config, plan::layout());
        let new = NewStore {
            id: StoreId(agenda.rng.random()),
            start: machine.first_zxid(),
        };
        let recovered =
            repair::recover(&machine.disk, &layout, Some(new), config.ensemble.as_ref())?;
        let txn_bytes_max = txn_bytes_max(config.frame_bytes_max);
        let size = segment_bytes(config.segment_bytes, txn_bytes_max, BLOCK);
        let mut rng = || SmallRng::from_rng(&mut agenda.rng);
        let keeper = Keeper::new(
            &machine.disk,
            layout,
            recovered.inventory,
            config,
            size,
            rng(),
        )?;
        let schedule = Schedule::new(config, recovered.growth, recovered.snapshot_bytes, rng());
        let settings = WriterSettings {
            block: BLOCK,
            batch_txns_max: config.batch_txns_max,
            batch_bytes_max: txn_bytes_max,
            synced: true,
        };
        let (now, state) = (clock(agenda.now, agenda), recovered.state);
        tracing::info!("recovered {} with {:?}", state.zxid, recovered.hard_state);
        let start = Start {
            hard_state: recovered.hard_state,
            mismatch: recovered.mismatch,
            is_vouched_for: false,
            seed: agenda.rng.random(),
            fresh_secret: Secret(agenda.rng.random()),
        };
        let zab = Zab::new(config, &state, start, now);
        let mut process = Process {
            server: machine.index,
            run: machine.run,
            started_at: agenda.now,
            due: Vec::new(),
            sockets: BTreeMap::new(),
            conns: BTreeMap::new(),
            accepted: 0,
            frame_bytes_max: config.frame_bytes_max,
            processor: Processor::new(config.clone(), state, zab, schedule, "", now),
            inputs: Inbox::default(),
            terms: 0,
            writer: LogWriter::new(recovered.store, recovered.end, settings),
            to_log: Inbox::default(),
            log_phase: LogPhase::Writing,
            writes: BTreeMap::new(),
            keeper,
            to_keeper: Inbox::default(),
            saving: Vec::new(),
            job: None,
            is_sealed: false,
        };
        process.wake(Task::Tick, agenda);
        Ok(process)
    }

    pub fn zab(&self) -> &Zab {
        self.processor.inspect().1
    }

    pub fn sockets(&self) -> impl Iterator<Item = SocketId> {
        self.conns.keys().copied()
    }

    /// As from a signal or an operator.
    pub fn tell(&mut self, input: Input, agenda: &mut Agenda) {
        self.inputs.push(Sender::Processor, input);
        self.wake(Task::Processor, agenda);
    }

    /// Whether it leads with a reconfig proposed and not committed.
    pub fn has_open_reconfig(&self) -> bool {
        let zab = self.zab();
        zab.mode() == Some(Mode::Leader) && zab.ensemble().next.is_some()
    }

    fn wake(&mut self, task: Task, agenda: &mut Agenda) {
        if !self.due.contains(&task) {
            let time = agenda.soon(us(5)..us(300));
            self.schedule(task, time, agenda);
        }
    }

    fn schedule(&mut self, task: Task, time: Duration, agenda: &mut Agenda) {
        self.due.push(task);
        let (server, run) = (self.server, self.run);
        agenda.at(time, Event::Work { server, run, task });
    }

    pub fn work(
        &mut self,
        task: Task,
        machine: &mut Machine,
        world: &mut Shared,
    ) -> Result<(), StoreError> {
        self.due.retain(|&due| due != task);
        let agenda = &mut world.agenda;
        match task {
            Task::Tick => {
                self.schedule(Task::Tick, agenda.now + TICK / 2, agenda);
                self.inputs.push(Sender::Processor, Input::Tick);
                self.to_log.push(Sender::Log, ToLog::Tick);
                let now = clock(self.started_at, agenda);
                if self.keeper.next_job(now).is_some() {
                    self.wake(Task::Keeper, agenda);
                }
                self.process(machine, world);
            }
            Task::Processor => self.process(machine, world),
            Task::Written(write) => {
                machine.disk.complete(write)?;
                let ticket = self.writes.remove(&write).expect("it is in flight");
                self.writer.complete(ticket, Duration::ZERO);
                self.log(machine, agenda)?;
            }
            Task::Log => self.log(machine, agenda)?,
            Task::Keeper => self.keep(machine, agenda)?,
        }
        self.wake_readers(&mut world.agenda);
        Ok(())
    }

    fn wake_readers(&mut self, agenda: &mut Agenda) {
        for (task, is_idle) in [
            (Task::Processor, self.inputs.is_empty()),
            (Task::Log, self.to_log.is_empty()),
            (Task::Keeper, self.to_keeper.is_empty()),
        ] {
            if !is_idle {
                self.wake(task, agenda);
            }
        }
    }

    fn process(&mut self, machine: &mut Machine, world: &mut Shared) {
        let (is_away, agenda) = (world.away.contains(&self.server), &mut world.agenda);
        let (mut logged, led) = (self.zab().journal().last, self.zab().leads());
        let had_open_reconfig = self.has_open_reconfig();
        let (before, was_repairing) = (self.rarities(), self.zab().is_repairing());
        let (inputs, mut effects) = (self.inputs.take(agenda).into_iter(), Vec::new());
        let now = clock(self.started_at, agenda);
        if self
            .processor
            .step(now, inputs, |effect| effects.push(effect))
        {
            self.wake(Task::Processor, agenda);
        }
        // Connections are served in hash order, which differs from one process to the next.
        effects.sort_by_key(|effect| match effect {
            Effect::Socket(conn, _) | Effect::Dial(conn, ..) => Some(*conn),
            _ => None,
        });
        for effect in effects {
            if let (Effect::Append(txns, _), false) = (&effect, is_away) {
                for (zxid, txn) in txn::framed(&txns.0) {
                    let follows = std::mem::replace(&mut logged, zxid);
                    world
                        .history
                        .note_logged(zxid, txn, follows, &mut world.agenda);
                }
            }
            self.carry_out(effect, machine, world);
        }

        // Nobody waits for the answers to an operator.
        self.processor.take_outgoing().for_each(drop);

        machine.has_served |= self.zab().mode().is_some();
        if is_away {
            return;
        }
        let (history, agenda) = (&mut world.history, &mut world.agenda);
        for ((path, was), (_, is)) in before.into_iter().zip(self.rarities()) {
            (was..is).for_each(|_| agenda.tally.note(path));
        }
        // What its own network or clock has held up is late in ZooKeeper too.
        for session in self
            .processor
            .held_sessions()
            .filter(|_| world.plan.reaches_clients())
        {
            history.note_held(session, agenda.now);
        }
        if was_repairing && !self.zab().is_repairing() {
            agenda.tally.note(Path::Repair);
        }
        let (state, zab, metrics) = self.processor.inspect();
        assert!(
            metrics.counts.digest_mismatches == 0 || history.distrusts_digests,
            "a txn does not fit the tree"
        );
        // A follower finds out by its next write, and a leader from its followers.
        machine
            .wrong_at
            .take_if(|_| zab.is_diverged() || state.tree.find(STRAY).is_none());
        let is_excused = machine
            .wrong_at
            .is_some_and(|at| at >= state.last_write() || zab.leads());
        if zab.mode() == Some(Mode::Leader) {
            history.note_leader(zab.epoch(), (self.server, self.run, self.terms), agenda);
        }
        // A member that a reconfig sends away has applied that txn as it left.
        let has_handed_over = zab.ensemble().membership.version == state.zxid && had_open_reconfig;
        if is_excused && zab.mode().is_some() {
            history.note_shown(state.zxid, agenda);
        } else if zab.mode().is_some() || has_handed_over {
            history.note_applied(state, agenda);
        }
        if zab.mode() == Some(Mode::Leader) {
            history.note_membership(zab.epoch(), zab.ensemble());
        }
        if led && !zab.leads() {
            self.terms += 1;
            if had_open_reconfig && !has_handed_over {
                agenda.tally.note(Path::LeaderLostInReconfig);
            }
        }
    }

    fn rarities(&self) -> [(Path, u64); 4] {
        let (_, zab, Metrics { counts, .. }) = self.processor.inspect();
        [
            (Path::Held, counts.holds_ridden),
            (Path::Resent, counts.writes_resent),
            (Path::Refused, counts.writes_refused),
            (Path::Handover, zab.counts().handovers),
        ]
    }

    fn carry_out(&mut self, effect: Effect, machine: &Machine, world: &mut Shared) {
        let rarity = match effect {
            Effect::Rewrite(_) | Effect::SaveMembership { .. } => Some(1),
            Effect::Keeper(Request::Save(_)) => Some(2),
            Effect::Append(..) => Some(10),
            _ => None,
        };
        let odds = world.ambush(self.server);
        let (agenda, from) = (&mut world.agenda, Sender::Processor);
        if let (Some(odds), Some(rarity)) = (odds, rarity)
            && agenda.one_in(odds * rarity)
        {
            let how = agenda.pick(&[Stop::PowerCut, Stop::PowerCutInWrite, Stop::Kill]);
            machine.doom(how, us(20)..ms(10), agenda);
        }
        match effect {
            Effect::Socket(conn, outbound) => self.obey(conn, outbound, world),
            Effect::Dial(conn, address, _) => match world.plan.resolve(&address) {
                Some((server, port)) => {
                    let host = Host::Server(self.server);
                    let misroute = machine.misroute.filter(|&(from, _)| from == server);
                    let server = misroute.map_or(server, |(_, to)| to);
                    self.adopt(
                        conn,
                        world.network.dial(host, server, Some(port), agenda),
                        true,
                    );
                }
                None => self
                    .inputs
                    .push(Sender::Shard, Input::Link(conn, LinkEvent::Closed)),
            },
            // Addresses never change here.
            Effect::Listen(_) => {}
            Effect::Append(txns, _) => self.to_log.push(from, ToLog::Append(txns)),
            Effect::MarkSnapshot => self.to_log.push(from, ToLog::MarkSnapshot),
            Effect::Roll => self.to_log.push(from, ToLog::Roll),
            Effect::Stop => self.to_log.push(from, ToLog::Stop),
            Effect::Rewrite(rewrite) => self.to_log.push(from, ToLog::Rewrite(rewrite)),
            Effect::Keeper(request) => self.to_keeper.push(from, ToKeeper::Request(request)),
            Effect::SaveMembership {
                membership,
                committed,
            } => self
                .to_keeper
                .push(from, ToKeeper::SaveMembership(membership, committed)),
        }
    }
}

fn clock(started_at: Duration, agenda: &Agenda) -> Now {
    Now {
        elapsed: agenda.now - started_at,
        wall_ms: 1_800_000_000_000 + agenda.now.as_millis() as i64,
    }
}
