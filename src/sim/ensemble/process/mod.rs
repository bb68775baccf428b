//! One run of a server: the real roles, each at its own pace, and the checks on every pass.

mod background;
mod inbox;
mod log;
mod shard;
mod tasks;

use rand::RngExt;

use self::background::Background;
use self::inbox::{Inboxes, Sender};
use self::log::Log;
use self::shard::{OwnShard, Shards};
pub use self::tasks::Task;
use self::tasks::Tasks;
use super::agenda::{Agenda, ms, us};
use super::network::{Packet, SocketId};
use super::operator::STRAY;
use super::plan::{self, BLOCK, TICK};
use super::server::{Machine, Stop};
use super::tally::Path;
use super::world::Shared;
use crate::hard_state::Secret;
use crate::metrics::Metrics;
use crate::mode::Mode;
use crate::node::{self, Host, Message, Roles, SendToShards};
use crate::processor::{Effect, Input, Processor};
use crate::store::StoreError;
use crate::store::maintenance::Request;
use crate::store::recovery::repair;
use crate::txn;
use crate::zab::{self, Zab};

pub struct Process {
    server: usize,
    run: u32,
    tasks: Tasks,
    inboxes: Inboxes,
    shards: Shards,
    pub processor: Processor,
    log: Log,
    background: Background,
    /// How often it has lost the lead.
    terms: u32,
}

impl Process {
    pub fn start(machine: &Machine, agenda: &mut Agenda) -> Result<Process, StoreError> {
        let config = &machine.config;
        let host = Host {
            disk: &machine.disk,
            layout: &plan::layout(),
            block: BLOCK,
            user: "",
            is_vouched_for: false,
            fresh_secret: Secret(agenda.rng.random()),
        };
        let new = Some(node::new_store(config, &mut agenda.rng));
        let recovered = repair::recover(host.disk, host.layout, new, config.ensemble.as_ref())?;
        let (zxid, hard_state) = (recovered.state.zxid, &recovered.hard_state);
        tracing::info!("recovered {zxid} with {hard_state:?}");

        let mut tasks = Tasks::new(machine.index, machine.run, agenda);
        let now = tasks.now(agenda);
        let roles = Roles::assemble(config, recovered, &host, &mut agenda.rng, || now)?;
        tasks.wake(Task::Tick, agenda);
        tasks.wake(Task::Background, agenda);
        Ok(Process {
            server: machine.index,
            run: machine.run,
            tasks,
            inboxes: Inboxes::default(),
            shards: Shards::new(config.frame_bytes_max, agenda),
            processor: roles.processor,
            log: Log::new(roles.log),
            background: Background::new(roles.background),
            terms: 0,
        })
    }

    pub fn zab(&self) -> &Zab {
        self.processor.inspect().1
    }

    pub fn sockets(&self) -> impl Iterator<Item = SocketId> {
        self.shards.sockets()
    }

    pub fn is_sealed(&self) -> bool {
        self.background.is_sealed()
    }

    pub fn hear(&mut self, socket: SocketId, packet: Packet, world: &mut Shared) {
        self.shards.hear(socket, packet, &mut self.inboxes, world);
        self.inboxes
            .wake_readers(&mut self.tasks, &mut world.agenda);
    }

    /// As from a signal or an operator.
    pub fn tell(&mut self, input: Input, agenda: &mut Agenda) {
        self.inboxes
            .send(Sender::Processor, Message::Processor(input));
        self.tasks.wake(Task::Processor, agenda);
    }

    /// Whether it leads with a reconfig proposed and not committed.
    pub fn has_open_reconfig(&self) -> bool {
        let zab = self.zab();
        zab.mode() == Some(Mode::Leader) && zab.ensemble().next.is_some()
    }

    pub fn work(
        &mut self,
        task: Task,
        machine: &mut Machine,
        world: &mut Shared,
    ) -> Result<(), StoreError> {
        let (inboxes, tasks, agenda) = (&mut self.inboxes, &mut self.tasks, &mut world.agenda);
        tasks.note_begun(task);
        match task {
            Task::Tick => {
                tasks.schedule(Task::Tick, agenda.now + TICK / 2, agenda);
                inboxes.send(Sender::Processor, Message::Processor(Input::Tick));
                if let Some(is_granted) = world.oracle.reading(self.server) {
                    inboxes.send(
                        Sender::Processor,
                        Message::Processor(Input::Oracle(is_granted)),
                    );
                }
                self.log.tick(inboxes);
                self.background.tick(tasks, agenda);
                self.process(machine, world);
            }
            Task::Shard(index) => {
                for message in inboxes.take_for_shard(index, agenda) {
                    self.shards.handle(message, machine, inboxes, tasks, world);
                }
            }
            Task::Writable(conn) => self.shards.write(conn, inboxes, tasks, world),
            Task::Processor => self.process(machine, world),
            Task::Log => self.log.work(machine, inboxes, tasks, agenda)?,
            Task::Opened => {
                self.log.finish_opening();
                self.log.work(machine, inboxes, tasks, agenda)?;
            }
            Task::Written(write) => {
                self.log.finish_write(write, machine, inboxes)?;
                self.log.work(machine, inboxes, tasks, agenda)?;
            }
            Task::Background => self.background.work(machine, inboxes, tasks, world)?,
        }
        self.inboxes
            .wake_readers(&mut self.tasks, &mut world.agenda);
        Ok(())
    }

    fn process(&mut self, machine: &mut Machine, world: &mut Shared) {
        let (is_away, agenda) = (world.away.contains(&self.server), &mut world.agenda);
        let (mut logged, led) = (self.zab().txns().last(), self.zab().leads());
        let had_open_reconfig = self.has_open_reconfig();
        let served_as_leader = self.zab().mode() == Some(Mode::Leader);
        let was_serving = self.zab().mode().is_some();
        let (before, was_repairing) = (self.rarities(), self.zab().is_repairing());
        let inputs = self.inboxes.take_for_processor(agenda).into_iter();
        let (now, mut effects) = (self.tasks.now(agenda), Vec::new());
        let mut is_busy = (self.processor).step(now, inputs, |effect| effects.push(effect));
        for effect in effects {
            if let (Effect::Zab(zab::Effect::Append(txns, _)), false) = (&effect, is_away) {
                for (zxid, txn) in txn::framed(&txns.0) {
                    let follows = std::mem::replace(&mut logged, zxid);
                    world
                        .history
                        .note_logged(zxid, txn, follows, &mut world.agenda);
                }
            }
            self.carry_out(effect, machine, world);
        }
        let (inboxes, tasks) = (&mut self.inboxes, &mut self.tasks);
        is_busy |= match self.shards.is_with_processor() {
            true => self.processor.send_replies(&mut OwnShard {
                shards: &mut self.shards,
                machine,
                inboxes,
                tasks,
                world,
            }),
            false => (self.processor)
                .send_replies(&mut SendToShards(|it| inboxes.send(Sender::Processor, it))),
        };
        if is_busy {
            self.tasks.wake(Task::Processor, &mut world.agenda);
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
        if !was_serving && self.zab().mode().is_some() {
            let rare = [
                (Path::Relayed, self.zab().status().master.is_some()),
                (Path::LedAlone, self.zab().leads_alone()),
            ];
            (rare.into_iter().filter(|it| it.1)).for_each(|(path, _)| agenda.tally.note(path));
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
        } else if served_as_leader && state.zxid > history.end() {
            // Its last pass may have fired a restored watch, whose event carries no zxid.
            history.note_shown(state.zxid, agenda);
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
            Effect::Zab(zab::Effect::Rewrite(_) | zab::Effect::SaveMembership { .. }) => Some(1),
            Effect::Zab(zab::Effect::Maintenance(Request::Save(_))) => Some(2),
            Effect::Zab(zab::Effect::Append(..)) => Some(10),
            _ => None,
        };
        let odds = world.crash_odds(self.server);
        let agenda = &mut world.agenda;
        if let (Some(odds), Some(rarity)) = (odds, rarity)
            && agenda.one_in(odds * rarity)
        {
            let how = agenda.pick(&[Stop::PowerCut, Stop::PowerCutInWrite, Stop::Kill]);
            machine.doom(how, us(20)..ms(10), agenda);
        }
        match Message::from(effect) {
            Message::Shard(_, message) if self.shards.is_with_processor() => {
                let (inboxes, tasks) = (&mut self.inboxes, &mut self.tasks);
                self.shards.handle(message, machine, inboxes, tasks, world);
            }
            message => self.inboxes.send(Sender::Processor, message),
        }
    }
}
