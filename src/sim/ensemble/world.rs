//! One seed's run: faults under load, then calm, until all is as it should be.

use std::collections::BTreeSet;
use std::time::Duration;

use super::agenda::{Agenda, Event, ms};
use super::client::Client;
use super::damage;
use super::history::History;
use super::network::{Host, Network};
use super::operator::Operator;
use super::oracle::Oracle;
use super::plan::{self, Plan, SYNC_LIMIT, TICK};
use super::server::Server;
use super::tally::Tally;
use crate::id::Zxid;
use crate::path;
use crate::state::State;
use crate::tree::NodeId;
use crate::wire::records::Stat;

/// From the last fault's start. It covers that fault, a dead link's timeout, an election, and the
/// expiry of the sessions that were left behind.
const RECOVERY_MAX: Duration = ms(15_000);
/// Far beyond any run that is not spinning.
const EVENTS_MAX: u64 = 2_000_000;

/// What every server and client reaches.
pub struct Shared {
    pub plan: Plan,
    pub agenda: Agenda,
    pub network: Network,
    pub history: History,
    pub oracle: Oracle,
    /// No new fault will come.
    pub is_calm: bool,
    /// From this time on, no fault so far still delays a message or hides a dead leader.
    pub settled_at: Duration,
    /// The member whose files have been damaged, until it is whole again.
    pub damaged: Option<usize>,
    /// The operator has made a mistake that is not wholly undone.
    pub is_mistaken: bool,
    /// The operator is in a step that no server can make safe through other faults.
    pub is_careful: bool,
    /// Servers that run outside the ensemble: no client goes there, and `history` is not theirs.
    pub away: BTreeSet<usize>,
}

impl Shared {
    pub fn may_have_faults(&self) -> bool {
        !self.is_careful && self.agenda.now < self.plan.faults_end && !self.is_calm
    }

    /// The odds of a crash at one of this server's writes.
    pub fn crash_odds(&self, server: usize) -> Option<u32> {
        (self.plan.crash_odds).filter(|_| self.may_have_faults() && !self.away.contains(&server))
    }

    pub fn settled_after(fault_end: Duration) -> Duration {
        fault_end + 2 * SYNC_LIMIT
    }
}

pub struct World {
    pub shared: Shared,
    pub servers: Vec<Server>,
    pub clients: Vec<Client>,
    pub operator: Operator,
}

#[derive(PartialEq)]
pub struct Outcome {
    pub tally: Tally,
    /// Tells any two runs apart.
    fingerprint: (u64, Zxid, u64),
}

impl World {
    pub fn new(seed: u64, draw: impl FnOnce(&mut Agenda) -> Plan) -> World {
        let mut agenda = Agenda::new(seed);
        let plan = draw(&mut agenda);
        tracing::info!("{plan:#?}");
        let servers =
            Vec::from_iter((0..plan.other_servers().end).map(|index| Server::new(index, &plan)));
        let clients = Vec::from_iter((0..plan.clients).map(Client::new));
        let boots = (0..plan.servers).map(Event::Boot);
        for event in boots.chain((0..plan.clients).map(Event::Client)) {
            agenda.within(ms(1)..ms(200), event);
        }
        agenda.within(ms(100)..ms(1000), Event::Fault);
        agenda.within(ms(100)..ms(1000), Event::Operator);
        agenda.at(plan.faults_end, Event::Calm);
        let shared = Shared {
            history: History::new(&plan, servers[0].machine.first_zxid()),
            away: plan.other_servers().collect(),
            plan,
            agenda,
            network: Network::default(),
            oracle: Oracle::default(),
            is_calm: false,
            settled_at: Duration::ZERO,
            damaged: None,
            is_mistaken: false,
            is_careful: false,
        };
        World {
            shared,
            servers,
            clients,
            operator: Operator::default(),
        }
    }

    pub fn run(mut self) -> Outcome {
        loop {
            let event = self.shared.agenda.pop();
            assert!(self.shared.agenda.serial < EVENTS_MAX, "something spins");
            if event != Event::Inspect {
                self.handle(event);
                continue;
            }
            let Err(lack) = self.check_recovered() else {
                break;
            };
            // Scrubbing reads one file at each timer, and may have just passed the one that is damaged.
            let damaged = self.shared.damaged.map(|it| &self.servers[it].machine.disk);
            let scrubbing = TICK * damaged.map_or(0, |disk| damage::targets(disk).len() as u32);
            let Shared { agenda, plan, .. } = &mut self.shared;
            if agenda.now > plan.faults_end + RECOVERY_MAX + scrubbing {
                self.servers.iter().for_each(Server::describe);
                panic!("no progress: {lack}");
            }
            agenda.at(agenda.now + ms(50), Event::Inspect);
        }
        let Shared {
            agenda, history, ..
        } = self.shared;
        Outcome {
            fingerprint: (agenda.serial, history.end(), history.state.tree.digest()),
            tally: agenda.tally,
        }
    }

    /// For a scene. Fails if `find` has nothing after `patience`.
    #[track_caller]
    pub fn run_until<T>(&mut self, patience: Duration, find: impl Fn(&World) -> Option<T>) -> T {
        let deadline = self.shared.agenda.now + patience;
        loop {
            if let Some(found) = find(self) {
                return found;
            }
            let event = self.shared.agenda.pop();
            assert!(self.shared.agenda.now < deadline, "not within {patience:?}");
            self.handle(event);
        }
    }

    fn handle(&mut self, event: Event) {
        let (world, servers) = (&mut self.shared, &mut self.servers);
        let now = world.agenda.now;
        if world.plan.has_oracle {
            world.oracle.review(servers);
        }
        let on =
            |server: usize| tracing::info_span!("", ?now, server = %plan::id(server)).entered();
        match event {
            Event::Arrive(socket) => {
                while let Some((host, packet)) = world.network.receive(socket, &mut world.agenda) {
                    match host {
                        Host::Server(server) => servers[server].hear(socket, packet, world),
                        Host::Client(client) => self.clients[client].hear(socket, packet, world),
                        Host::Visitor => self.operator.visitor.hear(packet, world),
                    }
                }
            }
            Event::DialTimeout(socket) => world.network.time_out(socket, &mut world.agenda),
            Event::Client(client) => self.clients[client].act(world),
            Event::Boot(server) => {
                let _span = on(server);
                servers[server].boot(world);
            }
            Event::Work { server, run, task } if run == servers[server].machine.run => {
                let _span = on(server);
                servers[server].work(task, world);
            }
            Event::Stop { server, run, how } if run == servers[server].machine.run => {
                let _span = on(server);
                servers[server].stop(how, world);
            }
            Event::Fault if !world.is_calm && !world.plan.faults.is_empty() => {
                let _span = tracing::info_span!("", ?now).entered();
                world.damaged.take_if(|server| servers[*server].is_healed());
                if world.may_have_faults() {
                    let fault = world.agenda.pick(&world.plan.faults);
                    fault.strike(&mut servers[..world.plan.servers], world);
                }
                let gap = world.plan.fault_gap;
                world.agenda.within(gap / 8..gap, Event::Fault);
            }
            Event::FreeSpace(server) => servers[server].machine.disk.set_capacity(None),
            Event::Operator if !world.is_calm => {
                let _span = tracing::info_span!("", ?now).entered();
                self.operator.act(servers, world);
                world.agenda.within(ms(10)..ms(80), Event::Operator);
            }
            Event::Calm if world.is_mistaken => {
                if now > world.plan.faults_end + 2 * RECOVERY_MAX {
                    servers.iter().for_each(Server::describe);
                    panic!("no progress: the operator's mistake is not undone");
                }
                world.agenda.at(now + ms(100), Event::Calm);
            }
            Event::Calm => {
                (world.is_calm, world.plan.faults_end) = (true, now);
                // A power cut that is still waiting for its write is called off.
                servers.iter().for_each(|server| server.machine.disk.kill());
                world.agenda.at(now, Event::Inspect);
            }
            Event::Work { .. }
            | Event::Stop { .. }
            | Event::Fault
            | Event::Operator
            | Event::Inspect => {}
        }
    }

    /// Whether clients write again, and every member holds all of history and nothing else.
    fn check_recovered(&self) -> Result<(), String> {
        let history = &self.shared.history;
        if let Some(client) = self
            .clients
            .iter()
            .position(|client| !client.has_progressed)
        {
            return Err(format!("client {client} cannot write"));
        }
        let is_held = |id| self.clients.iter().any(|client| client.session == id);
        if let Some(id) = history.state.sessions.keys().find(|&&id| !is_held(id)) {
            return Err(format!("session {id} has no client, and does not expire"));
        }
        let mut states = Vec::new();
        for (index, server) in self.servers[..self.shared.plan.servers].iter().enumerate() {
            let id = plan::id(index);
            if !history.membership.members.contains_key(&id) {
                continue;
            }
            let process = server
                .process
                .as_ref()
                .filter(|it| it.zab().mode().is_some());
            let (state, zab, _) = process
                .ok_or(format!("member {id} is not serving"))?
                .processor
                .inspect();
            if state.zxid != history.end() {
                return Err(format!("member {id} lacks txn {}", history.end()));
            }
            let (theirs, ours) = (&zab.ensemble().membership, &history.membership);
            if self.shared.plan.reconfig && theirs.members != ours.members {
                return Err(format!("member {id} has another membership"));
            }
            if self.shared.damaged == Some(index) && !damage::is_whole(&server.machine) {
                return Err(format!("member {id} still needs a damaged file"));
            }
            states.push(state);
        }
        for state in states {
            assert_eq!(nodes(state), nodes(&history.state), "trees differ");
            assert_eq!(state.sessions, history.state.sessions, "sessions differ");
        }
        Ok(())
    }
}

type Node<'a> = (Vec<u8>, Option<&'a [u8]>, Stat);

/// Each member writes `/zookeeper/config` for itself, with no txn.
fn nodes(State { tree, .. }: &State) -> Vec<Node<'_>> {
    let all = tree.subtree(NodeId::ROOT);
    let all = all.map(|id| (tree.path(id), tree[id].data(), tree[id].stat()));
    let mut nodes = Vec::from_iter(all.filter(|(path, ..)| path != path::CONFIG));
    nodes.sort_by(|one, other| one.0.cmp(&other.0));
    nodes
}
