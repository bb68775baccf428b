//! One run of a server: the real roles, joined as the runtime joins them, each at its own pace.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::agenda::{Agenda, Event, ms, us};
use super::inbox::{Inbox, Sender};
use super::network::{Host, Packet, SocketId};
use super::plan::{self, BLOCK, TICK};
use super::server::{Machine, Stop};
use super::tally::Path;
use super::world::Shared;
use crate::config::Membership;
use crate::connection::Connection;
use crate::id::{ConnId, StoreId};
use crate::limits::txn_bytes_max;
use crate::metrics::Mode;
use crate::processor::{Effect, Input, Processor};
use crate::sim::WriteId;
use crate::store::StoreError;
use crate::store::keeper::{Job, Keeper, Part, Report, Request, Rewrite};
use crate::store::log::{Link, LogWriter, Segment, Ticket, WriterSettings, segment_bytes};
use crate::store::recovery::{self, NewStore};
use crate::store::schedule::Schedule;
use crate::time::Now;
use crate::transport::{Inbound, LinkEvent, Outbound};
use crate::txn::{self, Txns};
use crate::zab::Zab;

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

struct Socket {
    id: SocketId,
    is_link: bool,
    connection: Connection,
    /// What has arrived while the processor gives no credit.
    unread: VecDeque<Packet>,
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
        let recovered = recovery::recover(&machine.disk, &layout, Some(new))?;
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
        tracing::info!("recovered {} in epochs {:?}", state.zxid, recovered.epochs);
        let zab = Zab::new(config, state.zxid, recovered.epochs, now);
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

    /// As on SIGTERM.
    pub fn drain(&mut self, agenda: &mut Agenda) {
        if self.log_phase == LogPhase::Writing {
            self.log_phase = LogPhase::Draining;
        }
        self.wake(Task::Log, agenda);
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

    /// The shard's part.
    pub fn hear(&mut self, id: SocketId, packet: Packet, world: &mut Shared) {
        if let Packet::Dialed(port) = packet {
            self.accepted += 1;
            self.adopt(ConnId::new(0, self.accepted), id, port.is_some());
            world.network.send(id, Packet::Answered, &mut world.agenda);
        }
        let conn = self.conns[&id];
        let socket = self.sockets.get_mut(&conn).expect("it is open");
        socket.unread.push_back(packet);
        self.read(conn, &mut world.agenda);
    }

    fn read(&mut self, conn: ConnId, agenda: &mut Agenda) {
        while let Some(socket) = self.sockets.get_mut(&conn)
            && let Some(packet) = socket
                .unread
                .pop_front_if(|_| socket.connection.wants_read())
        {
            self.take_in(conn, packet);
            self.wake(Task::Processor, agenda);
        }
    }

    fn take_in(&mut self, conn: ConnId, packet: Packet) {
        let socket = self.sockets.get_mut(&conn).expect("it is open");
        let frame_max = self.frame_bytes_max;
        let mut tell = |input| self.inputs.push(Sender::Shard, input);
        let (client, link) = (
            |event| Input::Client(conn, event),
            |event| Input::Link(conn, event),
        );
        match (packet, socket.is_link) {
            (Packet::Dialed(Some(port)), _) => tell(link(LinkEvent::Accepted(port))),
            (Packet::Dialed(None), _) => tell(client(Inbound::Opened(SocketAddr::from((
                [10, 0, 0, 1],
                1,
            ))))),
            (Packet::Answered, _) => tell(link(LinkEvent::Connected)),
            (Packet::Data(bytes), is_link) => {
                let connection = &mut socket.connection;

                match is_link {
                    true => tell(link(LinkEvent::Received(
                        connection.received_unframed(&bytes),
                    ))),
                    false => connection.received(&bytes, frame_max, |event| tell(client(event))),
                }
            }
            (Packet::Ended, is_link) => {
                tell(if is_link {
                    link(LinkEvent::Closed)
                } else {
                    client(Inbound::Closed)
                });
                self.forget(conn);
            }
        }
    }

    fn adopt(&mut self, conn: ConnId, id: SocketId, is_link: bool) {
        let connection = Connection::default();
        self.sockets.insert(
            conn,
            Socket {
                id,
                is_link,
                connection,
                unread: VecDeque::new(),
            },
        );
        self.conns.insert(id, conn);
    }

    fn forget(&mut self, conn: ConnId) {
        let socket = self.sockets.remove(&conn).expect("it is open");
        self.conns.remove(&socket.id);
    }

    fn obey(&mut self, conn: ConnId, outbound: Outbound, world: &mut Shared) {
        let Some(socket) = self.sockets.get_mut(&conn) else {
            return;
        };
        let (network, agenda) = (&mut world.network, &mut world.agenda);
        match outbound {
            Outbound::Send { bytes, credit } => {
                socket.connection.queue(Bytes::new(), credit);
                if !bytes.is_empty() {
                    let sent = match socket.is_link {
                        true => Input::Link(conn, LinkEvent::Sent(bytes.len())),
                        false => Input::Client(conn, Inbound::Sent(bytes.len())),
                    };
                    self.inputs.push(Sender::Shard, sent);
                    network.send(socket.id, Packet::Data(bytes), agenda);
                }
                return self.read(conn, agenda);
            }
            Outbound::Close => network.close(socket.id, agenda),
            Outbound::Abort => network.abort(socket.id, agenda),
        }
        self.forget(conn);
    }

    fn process(&mut self, machine: &Machine, world: &mut Shared) {
        let agenda = &mut world.agenda;
        let (mut logged, led) = (self.zab().journal().last, self.zab().leads());
        let had_open_reconfig = self.has_open_reconfig();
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
            if let Effect::Append(txns, _) = &effect {
                for (zxid, txn) in txn::framed(&txns.0) {
                    let follows = std::mem::replace(&mut logged, zxid);
                    world
                        .history
                        .note_logged(zxid, txn, follows, &mut world.agenda);
                }
            }
            self.carry_out(effect, machine, world);
        }

        let (history, agenda) = (&mut world.history, &mut world.agenda);
        let (state, zab, metrics) = self.processor.inspect();
        assert_eq!(
            metrics.counts.digest_mismatches, 0,
            "a txn does not fit the tree"
        );
        if zab.mode() == Some(Mode::Leader) {
            history.note_leader(zab.epoch(), (self.server, self.run, self.terms), agenda);
        }
        // A member that a reconfig sends away has applied that txn as it left.
        let has_handed_over = zab.ensemble().membership.version == state.zxid && had_open_reconfig;
        if zab.mode().is_some() || has_handed_over {
            history.note_applied(state, agenda);
        }
        if zab.mode() == Some(Mode::Leader) {
            history.note_membership(zab.epoch(), &zab.ensemble().membership);
        }
        if led && !zab.leads() {
            self.terms += 1;
            if had_open_reconfig && !has_handed_over {
                agenda.tally.note(Path::LeaderLostInReconfig);
            }
        }
    }

    fn carry_out(&mut self, effect: Effect, machine: &Machine, world: &mut Shared) {
        let rarity = match effect {
            Effect::Rewrite(_) | Effect::SaveMembership { .. } => Some(1),
            Effect::Keeper(Request::SaveEpochs { .. }) => Some(2),
            Effect::Append(..) => Some(10),
            _ => None,
        };
        let (agenda, from) = (&mut world.agenda, Sender::Processor);
        if let (Some(odds), Some(rarity), false) = (world.plan.ambush, rarity, world.is_calm)
            && agenda.one_in(odds * rarity)
        {
            let how = agenda.pick(&[Stop::PowerCut, Stop::PowerCutInWrite, Stop::Kill]);
            machine.doom(how, us(20)..ms(10), agenda);
        }
        match effect {
            Effect::Socket(conn, outbound) => self.obey(conn, outbound, world),
            Effect::Dial(conn, address, _) => match plan::resolve(&address) {
                Some((server, port)) => {
                    let host = Host::Server(self.server);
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

    fn log(&mut self, machine: &Machine, agenda: &mut Agenda) -> Result<(), StoreError> {
        let (writer, is_writing) = (&mut self.writer, self.log_phase == LogPhase::Writing);
        let mut ask = |request| self.to_keeper.push(Sender::Log, ToKeeper::Request(request));
        while let Some(durable) = writer.pop_durable() {
            if let Some((segment, follows)) = durable.started {
                ask(Request::Started { segment, follows });
            }
            self.inputs.push(Sender::Log, Input::Durable(durable));
        }
        for message in self.to_log.take(agenda) {
            match message {
                ToLog::Append(txns) => writer.append(txns),
                ToLog::MarkSnapshot => writer.mark_snapshot(),
                ToLog::Rewrite(rewrite) if is_writing => {
                    if let Rewrite::Install(_) = rewrite {
                        agenda.tally.note(Path::Snap);
                    }
                    ask(Request::Rewrite(rewrite, writer.suspend()))
                }
                ToLog::Rewrite(_) => {}
                ToLog::Resume(end) => writer.resume(end),
                ToLog::Spare(_) if writer.is_suspended() => {}
                ToLog::Spare(segment) => writer.add_spare(segment),
            }
        }
        if let (LogPhase::Draining, Some(end)) = (&self.log_phase, writer.end()) {
            self.log_phase = LogPhase::Stopped;
            ask(Request::Seal(end));
        }
        while is_writing && let Some(write) = self.writer.next_write() {
            let mut bytes = vec![0; write.len];
            write.fill(&mut bytes);
            let file = plan::layout().segment(write.segment);
            let id = machine.disk.submit(&file, write.offset, bytes)?;
            self.writes.insert(id, write.ticket);
            self.schedule(Task::Written(id), machine.disk_done(agenda), agenda);
        }
        Ok(())
    }

    /// Finishes the step that the disk was busy with, and starts the next.
    fn keep(&mut self, machine: &mut Machine, agenda: &mut Agenda) -> Result<(), StoreError> {
        let now = clock(self.started_at, agenda);
        if !self.saving.is_empty() {
            let (membership, committed) = self.saving.remove(0);
            machine.save_membership(membership, committed);
            self.inputs.push(Sender::Keeper, Input::Stored);
        } else if let Some(job) = self.job.take() {
            self.keeper.run(job, &machine.disk, now)?;
            for report in self.keeper.take_reports() {
                self.pass_on(report, agenda);
            }
        }
        if self.saving.is_empty() && self.job.is_none() {
            for message in self.to_keeper.take(agenda) {
                match message {
                    ToKeeper::Request(request) => self.keeper.request(request),
                    ToKeeper::SaveMembership(membership, committed) => {
                        self.saving.push((membership, committed))
                    }
                }
            }
            self.job = self.keeper.next_job(now);
        }
        if !self.saving.is_empty() || self.job.is_some() {
            self.schedule(Task::Keeper, machine.disk_done(agenda), agenda);
        }
        Ok(())
    }

    fn pass_on(&mut self, report: Report, agenda: &mut Agenda) {
        let (input, path) = match report {
            Report::Spare(spare) => return self.to_log.push(Sender::Keeper, ToLog::Spare(spare)),
            Report::Resume(end) => return self.to_log.push(Sender::Keeper, ToLog::Resume(end)),
            Report::Sealed => return self.is_sealed = true,
            Report::SnapshotEnded { bytes } => (
                Input::SnapshotEnded { bytes },
                bytes.map(|_| Path::Snapshot),
            ),
            Report::Stored => (Input::Stored, None),
            Report::Truncated(None) => (Input::Truncated(None), Some(Path::TruncRefused)),
            Report::Truncated(state) => (Input::Truncated(state), Some(Path::Trunc)),
            Report::Fed(link, part @ Part::Diff(_)) => {
                (Input::Fed(link, part), Some(Path::LogDiff))
            }
            Report::Fed(link, part) => (Input::Fed(link, part), None),
        };
        path.into_iter().for_each(|path| agenda.tally.note(path));
        self.inputs.push(Sender::Keeper, input);
    }
}

fn clock(started_at: Duration, agenda: &Agenda) -> Now {
    Now {
        elapsed: agenda.now - started_at,
        wall_ms: 1_800_000_000_000 + agenda.now.as_millis() as i64,
    }
}
