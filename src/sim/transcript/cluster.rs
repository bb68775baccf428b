//! The members and clients of one case, and the commands that act on them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::client::{Client, Credentials};
use super::network::{Host, Network, Packet};
use super::output::{Output, Topic};
use super::packets::voters;
use super::process::{Machine, Process, Stall};
use crate::commands::{Need, Query, Ticket};
use crate::config::{Address, Config, Ensemble, Membership};
use crate::id::ServerId;
use crate::mode::Mode;
use crate::processor::Input;
use crate::sim::SimDisk;
use crate::time::Now;
use crate::transport::Port;

pub const BLOCK: u64 = 4096;
/// As in the runtime.
const TICK_GAP: Duration = Duration::from_millis(100);
const QUORUM_PORT: u16 = 2888;

#[derive(Default)]
pub struct Cluster {
    elapsed: Duration,
    members: BTreeMap<ServerId, (Machine, Option<Process>)>,
    clients: BTreeMap<String, Client>,
    network: Network,
    output: Output,
}

impl Cluster {
    /// Returns what came of the command.
    pub fn obey(&mut self, command: &str) -> String {
        let words = Vec::from_iter(command.split_whitespace());
        match words[..] {
            ["ensemble", voters, ref options @ ..] => {
                self.configure(voters.parse().unwrap(), options)
            }
            ["show", ref topics @ ..] => self.output.show(topics),
            ["cut", one, other] => self.network.cut(id(one), id(other)),
            ["cut", from, "to", to] => self.network.cut_one_way(id(from), id(to)),
            ["reset", one, other] => self.network.reset(id(one), id(other)),
            ["heal"] => self.network.heal(),
            ["wait", ms, "ms"] => self.wait(Duration::from_millis(ms.parse().unwrap())),
            ["status"] => self.report_status(),
            ["connect", name, member] => self.connect(name, id(member), Credentials::NONE),
            ["connect", name, member, "as", other] => {
                self.connect(name, id(member), self.clients[other].credentials())
            }
            [name, ref request @ ..] if name.ends_with(':') => {
                let client = self.clients.get_mut(name.trim_end_matches(':')).unwrap();
                self.network.send(client.end(), client.request(request));
            }
            [verb, ref members @ ..] => members.iter().for_each(|it| self.act_on(id(it), verb)),
            [] => panic!("a command is missing"),
        }
        self.settle();
        self.output.take()
    }

    fn configure(&mut self, voters: i64, options: &[&str]) {
        let members = voters + options.iter().filter(|it| **it == "observer").count() as i64;
        let lines = Vec::from_iter((1..=members).map(|id| server_line(id, id > voters)));
        let membership = Membership::parse(lines.join("\n").as_bytes()).unwrap();
        for &id in membership.members.keys() {
            let mut config = Config::new("/data".into());
            config.tick = Duration::from_secs(2);
            config.ensemble = Some(Ensemble {
                init_limit: 10 * config.tick,
                sync_limit: 5 * config.tick,
                reconfig: options.contains(&"reconfig"),
                oracle: options.contains(&"oracle").then(|| "/oracle".into()),
                ..Ensemble::new(id, membership.clone(), config.tick)
            });
            // Small, so that a few ephemerals fill a txn.
            config.frame_bytes_max = 256;
            config.segment_bytes = 64 * BLOCK;
            config.skip_acl = true;
            if options.contains(&"one-sync") {
                (
                    config.throttles.snap_syncs_max,
                    config.throttles.diff_syncs_max,
                ) = (1, 1);
            }
            let machine = Machine {
                id,
                config,
                disk: SimDisk::default(),
                stall: None,
                has_grant: false,
            };
            self.members.insert(id, (machine, None));
        }
    }

    fn act_on(&mut self, member: ServerId, verb: &str) {
        let now = self.now();
        let (machine, process) = self.members.get_mut(&member).unwrap();
        match (verb, process.as_mut()) {
            ("start", None) => *process = Some(Process::start(machine, now)),
            ("wipe", None) => machine.disk = SimDisk::default(),
            ("stall", _) => machine.stall = Some(Stall::Disk),
            ("stall-log", _) => machine.stall = Some(Stall::Log),
            ("unstall", _) => machine.stall = None,
            ("grant", _) => machine.has_grant = true,
            ("withdraw", _) => machine.has_grant = false,
            ("stop", Some(process)) => process.tell(Input::Stop),
            ("handover", Some(process)) => process.tell(Input::Query(
                Ticket(0),
                Box::new(Query::Look(Need::HandOver)),
            )),
            ("kill", Some(_)) => {
                process.take().unwrap().end(&mut self.network);
                machine.disk.kill();
                machine.stall = None;
            }
            _ => panic!("cannot {verb} member {member}"),
        }
    }

    fn connect(&mut self, name: &str, member: ServerId, credentials: Credentials) {
        let end = self.network.dial(Host::Client, member, None);
        let (client, handshake) = Client::new(end, credentials);
        self.network.send(end, handshake);
        self.clients.insert(name.into(), client);
    }

    fn wait(&mut self, time: Duration) {
        let start = self.elapsed;
        while self.elapsed < start + time {
            self.elapsed += TICK_GAP;
            let waited = (self.elapsed - start).as_millis();
            self.output.set_heading(format!("after {waited} ms"));
            for (machine, process) in self.members.values_mut() {
                let Some(process) = process else { continue };
                process.tell(Input::Oracle(machine.has_grant));
                process.tell(Input::Tick);
            }
            self.settle();
        }
    }

    fn report_status(&mut self) {
        for (id, (_, process)) in &self.members {
            let Some(process) = process else { continue };
            let (state, zab, _) = process.processor().inspect();
            let mode = zab.mode().map_or("not serving", Mode::name);
            let (epoch, voters) = (zab.epoch().0, voters(&zab.ensemble().membership));
            let line = format_args!("{id}: {mode}, epoch {epoch}, txn {}, {voters}", state.zxid);
            self.output.say(Topic::Service, line);
            if let Some(trouble) = zab.trouble() {
                self.output
                    .say(Topic::Service, format_args!("   {trouble}"));
            }
        }
    }

    /// Lets the members take turns, and delivers what they send, until nothing more is sent.
    fn settle(&mut self) {
        let now = self.now();
        loop {
            for (machine, slot) in self.members.values_mut() {
                let Some(process) = slot else { continue };
                process.run(machine, now, &mut self.network, &mut self.output);
                if let Some(process) = slot.take_if(|it| it.has_stopped()) {
                    process.end(&mut self.network);
                    self.output
                        .say(Topic::Service, format_args!("{} has exited", machine.id));
                }
            }
            let arrivals = self.network.take_arrivals();
            if arrivals.is_empty() {
                return;
            }
            for (host, end, packet) in arrivals {
                let Host::Member(id) = host else {
                    let (name, client) = self
                        .clients
                        .iter_mut()
                        .find(|it| it.1.end() == end)
                        .unwrap();
                    for line in client.hear(packet) {
                        self.output
                            .say(Topic::Service, format_args!("{name}: {line}"));
                    }
                    continue;
                };
                match (self.members.get_mut(&id).unwrap(), packet) {
                    ((machine, Some(process)), packet) => {
                        process.hear(end, packet, &machine.config, &mut self.network)
                    }
                    ((_, None), Packet::Dialed(_)) => self.network.send(end, Packet::Ended),
                    ((_, None), _) => {}
                }
            }
        }
    }

    fn now(&self) -> Now {
        Now {
            elapsed: self.elapsed,
            wall_ms: 1_800_000_000_000 + self.elapsed.as_millis() as i64,
        }
    }
}

fn id(text: &str) -> ServerId {
    ServerId(text.parse().expect("a member's id"))
}

pub fn server_line(id: i64, is_observer: bool) -> String {
    let kind = if is_observer {
        "observer"
    } else {
        "participant"
    };
    format!("server.{id}=s{id}:{QUORUM_PORT}:3888:{kind};2181")
}

/// The inverse of the addresses in [`server_line`].
pub fn resolve(address: &Address) -> (ServerId, Port) {
    let port = match address.port {
        QUORUM_PORT => Port::Quorum,
        _ => Port::Election,
    };
    (id(&address.host[1..]), port)
}
