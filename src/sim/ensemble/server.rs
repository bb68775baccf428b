//! A server's machine, and the starts and stops of the process on it.

use std::ops::Range;
use std::time::Duration;

use super::agenda::{Agenda, Event, ms, us};
use super::damage;
use super::network::{Host, Packet, SocketId};
use super::plan::Plan;
use super::process::{Process, Task};
use super::tally::Path;
use super::world::Shared;
use crate::commands::{Query, Ticket};
use crate::config::Config;
use crate::id::Zxid;
use crate::node;
use crate::processor::Input;
use crate::sim::SimDisk;
use crate::store::StoreError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    PowerCut,
    /// In the middle of one of the next few changes to the disk.
    PowerCutInWrite,
    /// What was not synced stays visible, and at risk from the next power cut.
    Kill,
    Terminate,
}

/// What outlives the process.
pub struct Machine {
    pub index: usize,
    pub run: u32,
    pub disk: SimDisk,
    /// With the membership files, each of which is replaced atomically.
    pub config: Config,
    pub paused_until: Duration,
    pub slow_disk_until: Duration,
    pub hung_disk_until: Duration,
    /// The failure that the disk has in store leaves the power on.
    pub has_io_error: bool,
    pub is_damage_due: bool,
    /// The operator has stopped it, and will start it.
    pub is_held_down: bool,
    /// Since the operator last changed anything here.
    pub has_served: bool,
    /// The last txn in its tree when that was made wrong.
    pub wrong_at: Option<Zxid>,
    /// Its dials to the first server reach the second.
    pub misroute: Option<(usize, usize)>,
}

pub struct Server {
    pub machine: Machine,
    pub process: Option<Process>,
}

impl Machine {
    pub fn first_zxid(&self) -> Zxid {
        node::first_zxid(&self.config)
    }

    /// When a write that starts now will be done.
    pub fn disk_done(&self, agenda: &mut Agenda) -> Duration {
        let is_slow = agenda.now < self.slow_disk_until;
        let time = agenda.soon(if is_slow {
            ms(10)..ms(800)
        } else {
            us(100)..ms(4)
        });
        time.max(self.hung_disk_until)
    }

    pub fn doom(&self, how: Stop, delay: Range<Duration>, agenda: &mut Agenda) {
        let (server, run) = (self.index, self.run);
        agenda.within(delay, Event::Stop { server, run, how });
    }
}

impl Server {
    pub fn new(index: usize, plan: &Plan) -> Server {
        let machine = Machine {
            index,
            run: 0,
            disk: SimDisk::default(),
            config: plan.config(index),
            paused_until: Duration::ZERO,
            slow_disk_until: Duration::ZERO,
            hung_disk_until: Duration::ZERO,
            has_io_error: false,
            is_damage_due: false,
            is_held_down: index >= plan.servers,
            has_served: false,
            wrong_at: None,
            misroute: None,
        };
        Server {
            machine,
            process: None,
        }
    }

    pub fn boot(&mut self, world: &mut Shared) {
        if self.machine.is_held_down || self.process.is_some() {
            return;
        }
        let crash_odds = world.crash_odds(self.machine.index);
        if std::mem::take(&mut self.machine.is_damage_due) && !world.is_calm {
            damage::strike(self, world);
        }
        let (machine, agenda) = (&mut self.machine, &mut world.agenda);
        world.network.unpowered[machine.index] = false;
        if crash_odds.is_some_and(|odds| agenda.one_in(odds)) {
            machine.disk.fail_after(1 + agenda.below(12) as u64);
        }
        match Process::start(machine, agenda) {
            Ok(process) => self.process = Some(process),
            Err(error) => {
                agenda.tally.note(Path::CrashInRecovery);
                self.fail(error, world);
            }
        }
    }

    pub fn work(&mut self, task: Task, world: &mut Shared) {
        let (machine, agenda) = (&mut self.machine, &mut world.agenda);
        if agenda.now < machine.paused_until {
            let (server, run) = (machine.index, machine.run);
            return agenda.at(machine.paused_until, Event::Work { server, run, task });
        }
        let process = self.process.as_mut().expect("this run has not ended");
        match process.work(task, machine, world) {
            Err(error) => self.fail(error, world),
            Ok(()) if process.is_sealed() => {
                world.agenda.tally.note(Path::CleanStop);
                self.end(Stop::Terminate, world);
            }
            Ok(()) => {}
        }
    }

    pub fn hear(&mut self, socket: SocketId, packet: Packet, world: &mut Shared) {
        let is_refused = match (&packet, world.network.far_host(socket)) {
            // A standalone server has no member ports.
            (Packet::Dialed(Some(_)), _) => self.machine.config.ensemble.is_none(),
            (Packet::Dialed(None), Host::Client(_)) => world.away.contains(&self.machine.index),
            _ => false,
        };
        match &mut self.process {
            Some(process) if !is_refused => process.hear(socket, packet, world),
            _ => world.network.close(socket, &mut world.agenda),
        }
    }

    pub fn stop(&mut self, how: Stop, world: &mut Shared) {
        let agenda = &mut world.agenda;
        match (&mut self.process, how) {
            (None, _) => {}
            (Some(_), Stop::PowerCutInWrite) => {
                self.machine.disk.fail_after(1 + agenda.below(12) as u64)
            }
            (Some(process), Stop::Terminate) => process.tell(Input::Stop, agenda),
            (Some(_), Stop::PowerCut | Stop::Kill) => self.end(how, world),
        }
    }

    /// Whether no file of its store is damaged, so that another fault is a single one again.
    pub fn is_healed(&self) -> bool {
        let is_serving = self
            .process
            .as_ref()
            .is_some_and(|it| it.zab().mode().is_some());
        is_serving && damage::is_flawless(&self.machine)
    }

    pub fn ask(&mut self, query: Query, agenda: &mut Agenda) {
        if let Some(process) = &mut self.process {
            process.tell(Input::Query(Ticket(0), Box::new(query)), agenda);
        }
    }

    /// For the log of a replay.
    pub fn describe(&self) {
        let Some(zab) = self.process.as_ref().map(Process::zab) else {
            return;
        };
        let (id, epoch, last) = (zab.id(), zab.epoch().0, zab.txns().last());
        let (leads, is_looking) = (zab.leads(), zab.looking_since().is_some());
        tracing::info!(%id, epoch, %last, leads, is_looking, mode = ?zab.mode(), trouble = zab.trouble());
        for membership in [&zab.ensemble().membership]
            .into_iter()
            .chain(&zab.ensemble().next)
        {
            let voters = Vec::from_iter(membership.voters().map(|id| id.0));
            let all = Vec::from_iter(membership.members.keys().map(|id| id.0));
            tracing::info!(
                "    membership {}: {voters:?} of {all:?} vote",
                membership.version
            );
        }
    }

    fn fail(&mut self, error: StoreError, world: &mut Shared) {
        // With no room even for a manifest, a server can neither start nor seal its log.
        if matches!(&error, StoreError::Disk(error) if error.is_full()) {
            return self.end(Stop::Kill, world);
        }
        assert!(self.machine.disk.has_failed(), "the store failed: {error}");
        if std::mem::take(&mut self.machine.has_io_error) {
            world.agenda.tally.note(Path::IoError);
            return self.end(Stop::Kill, world);
        }
        let how = world
            .agenda
            .pick(&[Stop::PowerCut, Stop::PowerCut, Stop::Kill]);
        self.end(how, world);
    }

    fn end(&mut self, how: Stop, world: &mut Shared) {
        let (machine, network, agenda) = (&mut self.machine, &mut world.network, &mut world.agenda);
        tracing::info!("stopped by {how:?}");
        if let Some(process) = self.process.take() {
            let zab = process.zab();
            let (is_crash, is_syncing) = (
                how != Stop::Terminate,
                zab.mode().is_none() && zab.looking_since().is_none(),
            );
            for (path, is_taken) in [
                (Path::Crash, is_crash),
                (Path::CrashInSync, is_crash && is_syncing),
                (Path::LeaderLostInReconfig, process.has_open_reconfig()),
            ] {
                if is_taken {
                    agenda.tally.note(path);
                }
            }
            for socket in process.sockets() {
                match how {
                    Stop::PowerCut => network.vanish(socket, agenda),
                    _ => network.abort(socket, agenda),
                }
            }
        }
        if how == Stop::PowerCut {
            machine.disk.crash(&mut agenda.rng);
            network.unpowered[machine.index] = true;
        } else {
            machine.disk.kill();
        }
        (machine.run, machine.paused_until) = (machine.run + 1, Duration::ZERO);
        let back_at = agenda.soon(ms(5)..ms(2500));
        world.settled_at = world.settled_at.max(Shared::settled_after(agenda.now));
        agenda.at(back_at, Event::Boot(machine.index));
    }
}
