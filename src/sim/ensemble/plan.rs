//! What a seed draws before it starts. Runs differ in kind, not only in luck: a rare path shows
//! when the faults that would hide it are left out.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use super::agenda::{Agenda, ms};
use super::faults::Fault;
use super::operator::Mistake;
use crate::config::{Address, Config, Ensemble, History, Membership};
use crate::id::ServerId;
use crate::memory::MemoryLimit;
use crate::store::Layout;
use crate::transport::Port;

pub const SERVERS_MAX: usize = 5;
/// Of a second ensemble. They come after the first one's servers, and run only for the operator.
pub const OTHER_SERVERS: usize = 3;
pub const TICK: Duration = ms(200);
pub const SYNC_LIMIT: Duration = ms(600);
pub const SESSION_TIMEOUT: Duration = ms(2000);
pub const MEMORY: MemoryLimit = MemoryLimit(256 << 20);
pub const BLOCK: u64 = 4096;
const QUORUM_PORT: u16 = 2888;
const ELECTION_PORT: u16 = 3888;
const OBSERVER_MASTER_PORT: u16 = 2191;

#[derive(Debug)]
pub struct Plan {
    /// One is a standalone server.
    pub servers: usize,
    /// The first membership. Servers beyond it wait, as observers, for a reconfig to add them.
    pub members: Vec<String>,
    pub reconfig: bool,
    /// Whether clients ask for reconfigs.
    pub reconfigures: bool,
    pub has_observer_masters: bool,
    /// Whether each member is on a second network too, where its host starts with `u`.
    pub has_two_networks: bool,
    pub has_oracle: bool,
    /// Those that the operator may make.
    pub mistakes: Vec<Mistake>,
    /// Whether each reconfig lists a whole membership of three voters or more.
    pub keeps_three_voters: bool,
    pub clients: usize,
    /// Those of the clients that write nothing until the faults end.
    pub readers: usize,
    /// Whether clients only ping until the faults end, and stay where they are.
    pub are_idle: bool,
    /// Servers that imitate ZooKeeper.
    pub zookeepers: Range<usize>,
    /// The longest that a client rests between bursts.
    pub think: Duration,
    pub faults: Vec<Fault>,
    pub fault_gap: Duration,
    pub faults_end: Duration,
    /// One in so many rewrites of history or membership draws a crash. Other writes draw fewer.
    pub crash_odds: Option<u32>,
    pub sync_limit: Duration,
    /// The sizes of values.
    pub paddings: &'static [usize],
    hold_time: Duration,
    pub scrubs: bool,
    pub snap_count: u64,
    /// Without it purge soon removes the log that a DIFF or a TRUNC would use.
    keeps_history: bool,
    pub segment_blocks: u64,
    batch_txns_max: usize,
    initial_counter: u32,
}

impl Plan {
    pub fn draw(agenda: &mut Agenda) -> Plan {
        let kind = agenda.below(20);
        let (voters, observers) = match kind {
            0 => (1, 0),
            1 => (2, 1),
            2 => (4, 0),
            3..=6 => (5, 0),
            7..=10 => (3, 1),
            11..=12 => (3, 2),
            13..=14 => (2, agenda.below(2)),
            _ => (3, 0),
        };
        let reconfig = voters > 1 && agenda.one_in(3);
        let has_operator = voters > 2 && !agenda.one_in(3);
        let has_oracle = matches!(kind, 13..=14);
        let reconfigures = reconfig && !has_oracle && (!has_operator || agenda.one_in(2));
        let has_two_networks = voters > 1 && !has_operator && !reconfigures && agenda.one_in(2);
        let mistakes = (0..2 * usize::from(has_operator)).map(|_| agenda.pick(&Mistake::ALL));
        let mistakes = Vec::from_iter(mistakes);
        let listed = voters + observers;
        let mut members = Vec::from_iter((0..listed).map(|server| line(server, server >= voters)));
        if has_two_networks {
            for (server, line) in members.iter_mut().enumerate() {
                *line = line.replace(
                    '=',
                    &format!("=u{}:{QUORUM_PORT}:{ELECTION_PORT}|", id(server)),
                );
            }
        }
        if voters == 5 && agenda.one_in(4) {
            let groups = [
                "group.1=1:257:513",
                "group.2=769",
                "group.3=1025",
                "weight.1=2",
            ];
            members.extend(groups.map(String::from));
        }
        let mut faults = Vec::from_iter(Fault::ALL.into_iter().filter(|_| agenda.one_in(2)));
        faults.push(agenda.pick(&Fault::ALL));
        faults.extend(has_two_networks.then_some(Fault::DeadInterface));
        let readers = agenda.below(3);
        Plan {
            servers: if reconfigures { SERVERS_MAX } else { listed },
            members,
            reconfig,
            reconfigures,
            has_observer_masters: observers == 2 || agenda.one_in(2),
            has_two_networks,
            has_oracle,
            mistakes,
            keeps_three_voters: has_operator || agenda.one_in(3),
            clients: readers + 1 + agenda.below(3),
            readers,
            are_idle: false,
            zookeepers: 0..0,
            think: ms(agenda.pick(&[30, 100, 300, 600])),
            hold_time: ms(agenda.pick(&[0, 3000, 3000, 3000])),
            scrubs: faults
                .iter()
                .any(|it| matches!(it, Fault::Rot | Fault::Damage)),
            faults,
            fault_gap: ms(agenda.pick(&[300, 1000, 1000, 5000])),
            faults_end: ms(2000 + agenda.below(5000) as u64),
            crash_odds: agenda.pick(&[None, None, Some(4), Some(16)]),
            sync_limit: SYNC_LIMIT,
            paddings: &[0, 0, 50, 400],
            snap_count: agenda.pick(&[6, 20, 100, 100_000]),
            keeps_history: agenda.one_in(4),
            segment_blocks: agenda.pick(&[4, 8, 16]),
            batch_txns_max: agenda.pick(&[1, 3, 1000]),
            initial_counter: match agenda.one_in(10) {
                true => u32::MAX - 20 - agenda.below(60) as u32,
                false => 0,
            },
        }
    }

    /// Three busy voters, and no faults but those that a scene brings.
    pub fn quiet(agenda: &mut Agenda) -> Plan {
        Plan {
            servers: 3,
            members: Vec::from_iter((0..3).map(|server| line(server, false))),
            reconfig: false,
            reconfigures: false,
            has_observer_masters: false,
            has_two_networks: false,
            has_oracle: false,
            mistakes: Vec::new(),
            clients: 5,
            readers: 0,
            think: ms(30),
            faults: Vec::new(),
            faults_end: Duration::MAX,
            crash_odds: None,
            hold_time: ms(3000),
            scrubs: false,
            snap_count: 100_000,
            initial_counter: 0,
            ..Plan::draw(agenda)
        }
    }

    pub fn is_standalone(&self) -> bool {
        self.servers == 1
    }

    /// Whether the others are a quorum without any one member, and stay one.
    pub fn survives_damage(&self) -> bool {
        let all = self.membership();
        let is_spare = |lost| all.is_quorum(|id| id != lost);
        (!self.reconfigures || self.keeps_three_voters) && all.voters().all(is_spare)
    }

    /// Whether what a client sends always gets to its server soon.
    pub fn reaches_clients(&self) -> bool {
        let delays = |it: &Fault| {
            matches!(
                it,
                Fault::Partition | Fault::OneWayCut | Fault::Delay | Fault::BrokenLink
            )
        };
        !self.faults.iter().any(delays)
    }

    pub fn membership(&self) -> Membership {
        parse(&self.members)
    }

    pub fn other_servers(&self) -> Range<usize> {
        self.servers..self.servers + OTHER_SERVERS
    }

    /// The inverse of the addresses in [`line`], with `t` as a second name for each host, and of
    /// those in [`other_lines`].
    pub fn resolve(&self, address: &Address) -> Option<(usize, Port)> {
        let (name, id) = address.host.split_at(1);
        let first = if name == "o" { self.servers } else { 0 };
        let server = first + id.parse::<usize>().ok()? / 256;
        match address.port {
            QUORUM_PORT => Some((server, Port::Quorum)),
            OBSERVER_MASTER_PORT => Some((server, Port::Observers)),
            _ => Some((server, Port::Election)),
        }
    }

    pub fn config(&self, server: usize) -> Config {
        if let Some(place) = server.checked_sub(self.servers) {
            // A spent zxid counter would pass for a disturbance.
            return Config {
                initial_counter: 0,
                ..self.config_with(place, parse(&other_lines()))
            };
        }
        let mut membership = self.membership();
        let joiner = || line(server, true);
        if !membership.members.contains_key(&id(server)) {
            membership = parse(&[self.members.join("\n"), joiner()]);
        }
        self.config_with(server, membership)
    }

    pub fn config_with(&self, server: usize, membership: Membership) -> Config {
        let ensemble = Ensemble {
            init_limit: 2 * self.sync_limit,
            sync_limit: self.sync_limit,
            reconfig: self.reconfig,
            hold_time: self.hold_time,
            observer_master_port: self.has_observer_masters.then_some(OBSERVER_MASTER_PORT),
            multi_address: self.has_two_networks,
            imitates_zookeeper: self.zookeepers.contains(&server),
            ..Ensemble::new(id(server), membership, TICK)
        };
        let defaults = Config::new("/data".into());
        Config {
            data_log_dir: "/log".into(),
            ensemble: (!self.is_standalone()).then_some(ensemble),
            tick: TICK,
            session_timeout_min: SESSION_TIMEOUT,
            frame_bytes_max: 224 + 2 * self.paddings.iter().max().unwrap(),
            public_passwords: self.zookeepers.contains(&server),
            memory_limit: Some(MEMORY),
            skip_acl: true,
            snap_count: self.snap_count,
            history: History {
                window: defaults.history.window * u32::from(self.keeps_history),
                ..defaults.history
            },
            scrub_interval: self.scrubs.then_some(ms(1000)),
            segment_bytes: self.segment_blocks * BLOCK,
            batch_txns_max: self.batch_txns_max,
            initial_counter: self.initial_counter,
            ..defaults
        }
    }
}

pub fn layout() -> Layout {
    Layout::new(Path::new("/data"), Path::new("/log"))
}

/// 1, 257, 513 and so on, which all have the same byte in their session ids.
pub fn id(server: usize) -> ServerId {
    ServerId(256 * server as i64 + 1)
}

pub fn line(server: usize, is_observer: bool) -> String {
    let (id, kind) = (
        id(server),
        ["participant", "observer"][usize::from(is_observer)],
    );
    format!("server.{id}=s{id}:{QUORUM_PORT}:{ELECTION_PORT}:{kind};2181")
}

pub fn other_lines() -> Vec<String> {
    Vec::from_iter((0..OTHER_SERVERS).map(|server| line(server, false).replace("=s", "=o")))
}

pub fn parse(lines: &[String]) -> Membership {
    Membership::parse(lines.join("\n").as_bytes()).unwrap()
}
