//! One run of a member: its roles, its sockets and its writes.

use std::collections::{BTreeMap, VecDeque};
use std::io::IoSlice;
use std::net::SocketAddr;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::cluster::{BLOCK, resolve};
use super::network::{End, Host, Network, Packet};
use super::output::{Output, Topic};
use super::packets::voters;
use crate::config::{Config, Membership};
use crate::hard_state::Secret;
use crate::id::{ConnId, ServerId};
use crate::mode::Mode;
use crate::node::{
    self, Disposal, Message, Roles, SendToShards, SocketState, ToBackground, ToShard,
};
use crate::processor::{Input, Processor, StoreEvent};
use crate::sim::{LogRequests, SimDisk};
use crate::store::maintenance::{Part, Request};
use crate::store::recovery::repair;
use crate::store::{Layout, StoreChange};
use crate::time::Now;
use crate::transport::{Inbound, LinkEvent};

/// What outlives the process.
pub struct Machine {
    pub id: ServerId,
    pub config: Config,
    pub disk: SimDisk,
    pub stall: Option<Stall>,
    /// What its file of `oraclePath` says.
    pub has_grant: bool,
}

/// Which writes do not finish.
#[derive(Clone, Copy, PartialEq)]
pub enum Stall {
    Disk,
    Log,
}

pub struct Process {
    roles: Roles,
    inputs: Vec<Input>,
    sockets: BTreeMap<ConnId, (End, SocketState)>,
    accepted: u64,
    files: LogRequests,
    /// The words for each hard state that is on its way to the disk.
    saves: VecDeque<String>,
    mode: Option<Mode>,
}

impl Process {
    pub fn start(machine: &Machine, now: Now) -> Process {
        let config = &machine.config;
        let host = node::Host {
            disk: &machine.disk,
            layout: &layout(config),
            block: BLOCK,
            user: "",
            is_vouched_for: false,
            fresh_secret: Secret(Default::default()),
        };
        // It gives only ids, which no transcript shows.
        let rng = &mut SmallRng::seed_from_u64(now.wall_ms as u64 ^ (machine.id.0 as u64) << 48);
        let new = Some(node::new_store(config, rng));
        let recovered = repair::recover(host.disk, host.layout, new, config.ensemble.as_ref());
        Process {
            roles: Roles::assemble(config, recovered.unwrap(), &host, rng, || now).unwrap(),
            inputs: vec![Input::Tick],
            sockets: BTreeMap::new(),
            accepted: 0,
            files: LogRequests::default(),
            saves: VecDeque::new(),
            mode: None,
        }
    }

    pub fn processor(&self) -> &Processor {
        &self.roles.processor
    }

    pub fn has_stopped(&self) -> bool {
        self.roles.background.is_sealed()
    }

    pub fn tell(&mut self, input: Input) {
        self.inputs.push(input);
    }

    pub fn end(self, network: &mut Network) {
        self.sockets
            .values()
            .for_each(|(end, _)| network.abort(*end));
    }

    pub fn hear(&mut self, end: End, packet: Packet, config: &Config, network: &mut Network) {
        if let Packet::Dialed(port) = packet {
            self.accepted += 1;
            let conn = ConnId::new(0, self.accepted);
            let (state, input) = match port {
                Some(port) => (
                    SocketState::for_member(conn),
                    Input::Link(conn, LinkEvent::Accepted(port)),
                ),
                None => (
                    SocketState::for_client(conn, config.frame_bytes_max),
                    Input::Client(conn, Inbound::Opened(SocketAddr::from(([10, 0, 0, 1], 1)))),
                ),
            };
            self.sockets.insert(conn, (end, state));
            self.inputs.push(input);
            return network.send(end, Packet::Answered);
        }
        let Some((&conn, (_, state))) = self.sockets.iter_mut().find(|(_, it)| it.0 == end) else {
            return;
        };
        match packet {
            Packet::Dialed(_) => unreachable!(),
            Packet::Answered => self.inputs.push(Input::Link(conn, LinkEvent::Connected)),
            Packet::Data(bytes) => state.received(&bytes, |input| self.inputs.push(input)),
            Packet::Ended => {
                self.inputs.push(state.closed());
                self.sockets.remove(&conn);
            }
        }
    }

    /// Runs passes until it has nothing left to do.
    pub fn run(
        &mut self,
        machine: &mut Machine,
        now: Now,
        network: &mut Network,
        output: &mut Output,
    ) {
        let mut is_busy = true;
        while is_busy && !self.has_stopped() {
            let (mut messages, processor) = (VecDeque::new(), &mut self.roles.processor);
            is_busy = processor.step(now, self.inputs.drain(..), |it| {
                messages.push_back(it.into())
            });
            is_busy |= processor.send_replies(&mut SendToShards(|it| messages.push_back(it)));
            processor.take_outgoing().for_each(drop);
            self.report_mode(machine.id, output);
            loop {
                while let Some(message) = messages.pop_front() {
                    match message {
                        Message::Shard(_, message) => {
                            self.use_socket(message, machine.id, now, network, output)
                        }
                        Message::Processor(input) => self.take_in(input, machine.id, output),
                        Message::Log(message) => {
                            (self.roles.log)
                                .handle(message, &mut self.files, &mut |it| messages.push_back(it))
                        }
                        Message::Background(message) => self.ask_background(message),
                    }
                }
                if machine.stall != Some(Stall::Disk) {
                    self.use_disk(machine, now, output, &mut |it| messages.push_back(it));
                }
                if messages.is_empty() {
                    break;
                }
            }
            is_busy |= !self.inputs.is_empty();
        }
    }

    fn report_mode(&mut self, id: ServerId, output: &mut Output) {
        let mode = self.processor().inspect().1.mode();
        if std::mem::replace(&mut self.mode, mode) != mode {
            match mode {
                Some(mode) => output.say(
                    Topic::Service,
                    format_args!("{id} serves as {}", mode.name()),
                ),
                None => output.say(Topic::Service, format_args!("{id} stops serving")),
            }
        }
    }

    fn use_socket(
        &mut self,
        message: ToShard,
        id: ServerId,
        now: Now,
        network: &mut Network,
        output: &mut Output,
    ) {
        match message {
            ToShard::Socket(conn, outbound) => {
                let Some((end, state)) = self.sockets.get_mut(&conn) else {
                    return;
                };
                if state.obey(outbound, false, now) != Disposal::Keep {
                    network.send(*end, Packet::Ended);
                    self.sockets.remove(&conn);
                } else if state.wants_write() {
                    let slices = &mut [IoSlice::new(&[])];
                    let bytes = state.unsent(slices)[0].to_vec();
                    self.inputs.push(state.sent(bytes.len(), now));
                    network.write(*end, bytes, output);
                }
            }
            ToShard::Dial(conn, address, _) => {
                let (to, port) = resolve(&address);
                let end = network.dial(Host::Member(id), to, Some(port));
                self.sockets
                    .insert(conn, (end, SocketState::for_member(conn)));
            }
            // Addresses never change here.
            ToShard::Listen(_) => {}
        }
    }

    fn ask_background(&mut self, message: ToBackground) {
        if let ToBackground::Maintenance(Request::Save(hard)) = &message {
            let (accepted, current) = (hard.accepted_epoch.0, hard.current_epoch.0);
            self.saves.push_back(format!(
                "accepted epoch {accepted}, current epoch {current}"
            ));
        }
        self.roles.background.handle(message);
    }

    fn take_in(&mut self, input: Input, id: ServerId, output: &mut Output) {
        let Input::Store(event) = &input else {
            unreachable!("only the log and the background role send to the processor")
        };
        let done = match event {
            StoreEvent::Durable(batch) => Some(format!("log through {}", batch.zxid)),
            StoreEvent::Stored(StoreChange::HardState) => self.saves.pop_front(),
            StoreEvent::Stored(StoreChange::Install) => Some("snapshot installed".into()),
            StoreEvent::Truncated(Some(state)) => Some(format!("log cut to {}", state.zxid)),
            StoreEvent::Fed(_, Part::Diff(_)) => Some("txns read from the log".into()),
            _ => None,
        };
        if let Some(done) = done {
            output.say(Topic::Disk, format_args!("{id} disk: {done}"));
        }
        self.inputs.push(input);
    }

    fn use_disk(
        &mut self,
        machine: &mut Machine,
        now: Now,
        output: &mut Output,
        send: &mut impl FnMut(Message),
    ) {
        let Roles {
            log, background, ..
        } = &mut self.roles;
        self.files
            .opening
            .drain(..)
            .for_each(|it| log.note_opened(it));
        if machine.stall.is_none() {
            let Ok(()) = log.submit(&mut self.files, send);
        }
        for write in self.files.writes.drain(..) {
            let mut bytes = vec![0; write.len];
            write.fill(&mut bytes);
            let file = layout(&machine.config).segment(write.segment);
            let submitted = machine.disk.submit(&file, write.offset, bytes);
            machine.disk.complete(submitted.unwrap()).unwrap();
            log.note_written(write.ticket, Duration::ZERO, send);
        }
        log.tick(send);
        while let Some(step) = background.next_step(now) {
            let save = |membership: &Membership, committed| {
                let (id, kind) = (machine.id, if committed { "in force" } else { "proposed" });
                output.say(
                    Topic::Disk,
                    format_args!("{id} disk: {} {kind}", voters(membership)),
                );
                crate::sim::save_membership(&mut machine.config, membership.clone(), committed);
                Ok(())
            };
            background.run(step, &machine.disk, save, now).unwrap();
        }
        background.flush(send);
    }
}

fn layout(config: &Config) -> Layout {
    Layout::new(&config.data_dir, &config.data_log_dir)
}
