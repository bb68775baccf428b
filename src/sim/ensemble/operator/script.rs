//! The steps that mistakes are made of.

use std::collections::VecDeque;
use std::ops::Range;

use super::visitor::Visitor;
use crate::id::{StoreId, Zxid};
use crate::sim::SimDisk;
use crate::sim::ensemble::agenda::{Event, ms, us};
use crate::sim::ensemble::plan;
use crate::sim::ensemble::server::{Machine, Server, Stop};
use crate::sim::ensemble::tally::Path;
use crate::sim::ensemble::world::Shared;
use crate::store::Origin;
use crate::store::recovery::{self, Recovered, repair};
use crate::zab::Zab;

/// What the operator can reach.
pub struct Site<'a> {
    pub servers: &'a mut [Server],
    pub world: &'a mut Shared,
    pub visitor: &'a mut Visitor,
    pub shelf: &'a mut Option<SimDisk>,
}

/// It is called again and again until it returns true.
type Step = Box<dyn FnMut(&mut Site<'_>) -> bool>;

#[derive(Default)]
pub struct Script(VecDeque<Step>);

impl Site<'_> {
    pub fn members(&self) -> Range<usize> {
        0..self.world.plan.servers
    }

    pub fn machine(&mut self, server: usize) -> &mut Machine {
        &mut self.servers[server].machine
    }

    pub fn zab(&self, server: usize) -> Option<&Zab> {
        Some(self.servers[server].process.as_ref()?.zab())
    }

    pub fn have_served(&self, mut servers: Range<usize>) -> bool {
        servers.all(|server| self.servers[server].machine.has_served)
    }

    /// Whether the faults ended so long ago that waiting will change nothing.
    pub fn is_late(&self) -> bool {
        self.world.agenda.now > self.world.plan.faults_end.saturating_add(ms(5000))
    }

    pub fn is_serving(&self, server: usize) -> bool {
        self.zab(server).is_some_and(|zab| zab.mode().is_some())
    }

    /// A copy of a server's disk, as a volume snapshot would be.
    pub fn image(&mut self, server: usize) -> SimDisk {
        let image = self.servers[server].machine.disk.clone();
        image.kill();
        image.crash(&mut self.world.agenda.rng);
        image.set_capacity(None);
        image
    }

    /// For a disk that has been out of its machine, where a full one would have got its room back.
    pub fn put_back(&mut self, server: usize, disk: SimDisk) {
        disk.set_capacity(None);
        self.machine(server).disk = disk;
    }

    /// Returns whether it is down.
    pub fn stop(&mut self, server: usize) -> bool {
        let machine = self.machine(server);
        (machine.is_held_down, machine.has_served) = (true, false);
        let how = (self.world.agenda).pick(&[
            Stop::Terminate,
            Stop::Terminate,
            Stop::Kill,
            Stop::PowerCut,
        ]);
        self.servers[server].stop(how, self.world);
        self.servers[server].process.is_none()
    }

    pub fn start(&mut self, server: usize) {
        let machine = self.machine(server);
        (machine.is_held_down, machine.has_served) = (false, false);
        (self.world.agenda).within(us(10)..ms(5), Event::Boot(server));
    }
}

/// What a start would find on a disk.
pub fn contents(disk: &SimDisk) -> Recovered {
    let disk = disk.clone();
    disk.kill();
    disk.set_capacity(None);
    recovery::recover(&disk, &plan::layout(), None).expect("it has served")
}

impl Script {
    /// Returns whether it has ended.
    pub fn advance(&mut self, site: &mut Site<'_>) -> bool {
        while self.0.pop_front_if(|step| step(site)).is_some() {}
        self.0.is_empty()
    }

    pub fn until(mut self, step: impl FnMut(&mut Site<'_>) -> bool + 'static) -> Script {
        self.0.push_back(Box::new(step));
        self
    }

    pub fn then(self, act: impl FnOnce(&mut Site<'_>) + 'static) -> Script {
        let mut act = Some(act);
        self.until(move |site| act.take().map(|act| act(site)).is_some())
    }

    /// For steps that depend on what the earlier ones have left.
    pub fn then_as(self, plan: impl FnOnce(&mut Site<'_>) -> Script + 'static) -> Script {
        let (mut plan, mut script) = (Some(plan), Script::default());
        self.until(move |site| {
            if let Some(plan) = plan.take() {
                script = plan(site);
            }
            script.advance(site)
        })
    }

    pub fn note(self, path: Path) -> Script {
        self.then(move |site| site.world.agenda.tally.note(path))
    }

    pub fn stop_all(self, servers: Range<usize>) -> Script {
        self.until(move |site| servers.clone().filter(|&it| !site.stop(it)).count() == 0)
    }

    pub fn stop(self, server: usize) -> Script {
        self.stop_all(server..server + 1)
    }

    pub fn start(self, server: usize) -> Script {
        self.then(move |site| site.start(server))
    }

    /// Stops a server, changes something, and starts it.
    pub fn restart_with(
        self,
        server: usize,
        change: impl FnOnce(&mut Site<'_>) + 'static,
    ) -> Script {
        self.stop(server).then(change).start(server)
    }

    pub fn pause(self) -> Script {
        let mut end = None;
        self.until(move |site| {
            let agenda = &mut site.world.agenda;
            *end.get_or_insert_with(|| agenda.soon(ms(100)..ms(2500))) <= agenda.now
        })
    }

    /// Until a client's write after `zxid` is committed.
    pub fn until_written_after(self, zxid: Zxid) -> Script {
        self.until(move |site| site.world.history.state.last_write() > zxid)
    }

    /// Until a write to one of these servers is acknowledged.
    pub fn visit(self, servers: Range<usize>) -> Script {
        self.until(move |site| site.visitor.write(servers.clone(), site.world))
    }

    /// Holds back new faults, and waits out the old ones.
    pub fn take_care(self) -> Script {
        self.until(|site| {
            site.world.is_careful = true;
            for server in site.members() {
                site.machine(server).disk.kill();
            }
            site.world.agenda.now >= site.world.settled_at
        })
    }

    pub fn relax(self) -> Script {
        self.then(|site| site.world.is_careful = false)
    }

    /// Until a member serves. It is repaired if it says that it must be.
    pub fn follow_advice(self, server: usize) -> Script {
        let asks = move |site: &mut Site<'_>| {
            let trouble = site.zab(server).and_then(Zab::trouble);
            trouble.is_some_and(|it| it.contains("`ringkeeper repair`"))
        };
        let repair = move |site: &mut Site<'_>| {
            let disk = &site.machine(server).disk;
            disk.kill();
            disk.set_capacity(None);
            repair::request(disk, &plan::layout(), StoreId(1), Origin::Own).unwrap();
        };
        self.until(move |site| asks(site) || site.machine(server).has_served)
            .then_as(move |site| match site.machine(server).has_served {
                true => Script::default(),
                false => Script::default()
                    .restart_with(server, repair)
                    .note(Path::ToldToRepair),
            })
    }
}
