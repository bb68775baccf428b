//! What goes wrong.

use super::agenda::{Event, ms, us};
use super::damage;
use super::network::Host;
use super::plan;
use super::server::{Server, Stop};
use super::tally::Path;
use super::world::Shared;
use crate::commands::{Need, Query};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Stop(Stop),
    Blackout,
    Isolate,
    Depose,
    Partition,
    OneWayCut,
    Delay,
    BrokenLink,
    /// One server loses the first of its two networks, for good.
    DeadInterface,
    Pause,
    SlowDisk,
    HungDisk,
    FullDisk,
    /// One of the next few changes to the disk fails, and the power stays on.
    IoError,
    /// To a file, while its server runs.
    Rot,
    /// To a file, while its server is down.
    Damage,
    HandOver,
    /// An operator has a member fetch a SNAP.
    Refetch,
    /// `crst`
    ResetStatistics,
}

impl Fault {
    pub const ALL: [Fault; 21] = [
        Fault::Stop(Stop::PowerCut),
        Fault::Stop(Stop::PowerCutInWrite),
        Fault::Stop(Stop::Kill),
        Fault::Stop(Stop::Terminate),
        Fault::Blackout,
        Fault::Isolate,
        Fault::Depose,
        Fault::Partition,
        Fault::OneWayCut,
        Fault::Delay,
        Fault::BrokenLink,
        Fault::Pause,
        Fault::SlowDisk,
        Fault::HungDisk,
        Fault::FullDisk,
        Fault::IoError,
        Fault::Rot,
        Fault::Damage,
        Fault::HandOver,
        Fault::Refetch,
        Fault::ResetStatistics,
    ];

    pub fn strike(self, servers: &mut [Server], world: &mut Shared) {
        let (agenda, network) = (&mut world.agenda, &mut world.network);
        let leads = |server: &Server| server.process.as_ref().is_some_and(|it| it.zab().leads());
        let leader = servers.iter().position(leads).filter(|_| agenda.one_in(2));
        let victim = leader.unwrap_or_else(|| agenda.below(servers.len()));
        let until = agenda.soon(ms(100)..ms(3000));
        tracing::info!(
            "{self:?}, aimed at server {}, until {until:?}",
            plan::id(victim)
        );
        world.settled_at = world.settled_at.max(Shared::settled_after(until));

        let members = (0..servers.len()).map(Host::Server);
        let hosts = Vec::from_iter(
            members
                .clone()
                .chain((0..world.plan.clients).map(Host::Client)),
        );
        match self {
            Fault::Stop(how) => servers[victim].machine.doom(how, us(1)..us(2), agenda),
            Fault::Blackout => {
                agenda.tally.note(Path::Blackout);
                for server in servers {
                    server.machine.doom(Stop::PowerCut, us(1)..us(2), agenda);
                }
            }
            // Its clients still reach it, and go on giving it work.
            Fault::Isolate => {
                for other in members {
                    network.cut(Host::Server(victim), other, until);
                    network.cut(other, Host::Server(victim), until);
                }
            }
            // The others know at once that it is gone, and it does not.
            Fault::Depose => {
                members.for_each(|other| network.cut(other, Host::Server(victim), until));
                network.sever(Host::Server(victim), agenda);
            }
            Fault::Partition => {
                let (left, right): (Vec<_>, Vec<_>) = hosts.iter().partition(|_| agenda.one_in(2));
                for (&one, &other) in left
                    .iter()
                    .flat_map(|one| right.iter().map(move |other| (one, other)))
                {
                    network.cut(one, other, until);
                    network.cut(other, one, until);
                }
            }
            Fault::OneWayCut => {
                let is_deaf = agenda.one_in(2);
                for other in hosts.into_iter().filter(|_| !agenda.one_in(3)) {
                    match is_deaf {
                        true => network.cut(other, Host::Server(victim), until),
                        false => network.cut(Host::Server(victim), other, until),
                    }
                }
            }
            Fault::Delay => network.slow_down(until),
            Fault::BrokenLink => (0..=agenda.below(4)).for_each(|_| network.break_one(agenda)),
            Fault::DeadInterface => {
                agenda.tally.note(Path::DeadInterface);
                network.dead_interface.get_or_insert(Host::Server(victim));
            }
            Fault::Pause => servers[victim].machine.paused_until = until,
            Fault::SlowDisk => servers[victim].machine.slow_disk_until = until,
            Fault::HungDisk => servers[victim].machine.hung_disk_until = until,
            Fault::FullDisk => {
                let disk = &servers[victim].machine.disk;
                disk.set_capacity(Some(disk.used() + agenda.pick(&[0, 500, 30_000])));
                agenda.at(until, Event::FreeSpace(victim));
            }
            Fault::IoError => {
                let machine = &mut servers[victim].machine;
                machine.disk.fail_after(1 + agenda.below(12) as u64);
                machine.has_io_error = true;
            }
            // With a member that has never had data, damage to another is a second fault.
            Fault::Rot | Fault::Damage
                if !world.plan.survives_damage()
                    || servers.iter().any(|it| !it.machine.has_served)
                    || servers
                        .iter()
                        .any(|it| damage::doubts_its_tail(&it.machine)) => {}
            Fault::Rot => damage::strike(&mut servers[victim], world),
            Fault::Damage => {
                let machine = &mut servers[victim].machine;
                machine.is_damage_due = true;
                machine.doom(
                    agenda.pick(&[Stop::PowerCut, Stop::Terminate]),
                    us(1)..us(2),
                    agenda,
                );
            }
            Fault::HandOver if agenda.speaks_keeper => {
                let successor = agenda.below(servers.len());
                servers[successor].ask(Query::Look(Need::Lead), agenda)
            }
            Fault::HandOver => servers[victim].ask(Query::Look(Need::HandOver), agenda),
            Fault::Refetch => servers[victim].ask(Query::Repair, agenda),
            Fault::ResetStatistics => {
                servers[victim].ask(Query::Look(Need::ResetConnections), agenda)
            }
        }
    }
}
