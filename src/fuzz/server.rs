//! A whole server, whose sockets an input feeds and whose disk is memory.

use std::collections::{BTreeMap, VecDeque};
use std::io::IoSlice;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::disk::Memory;
use crate::config::Config;
use crate::hard_state::{HardState, Secret};
use crate::id::ConnId;
use crate::node::{
    self, Disposal, Host, LogFiles, Message, Roles, SendToShards, SocketState, ToLog, ToShard,
};
use crate::processor::Input;
use crate::state::State;
use crate::store::log::{BLOCK_BYTES_MIN, Ticket, Write};
use crate::store::{DiskError, Layout, Segment, StoreError, recovery};
use crate::time::Now;
use crate::transport::{Inbound, LinkEvent, Outbound, Port};
use crate::txn::Txns;
use crate::wire::jute::{Reader, Writer};

/// The low bits of a tag say which socket gets the piece. One is opened if there is none.
pub mod socket {
    pub const CLIENT: u8 = 0;
    pub const OTHER_CLIENT: u8 = 1;
    pub const ELECTION: u8 = 2;
    pub const OTHER_ELECTION: u8 = 3;
    pub const LEARNER: u8 = 4;
    /// On a server that has a leader, it is an observer's.
    pub const OTHER_LEARNER: u8 = 5;
    /// Only the server opens this one.
    pub const LEADER: u8 = 6;
    pub const MASK: u8 = 7;
}

/// A client's piece gets no length put before it.
pub const UNFRAMED: u8 = 1 << 3;
/// The processor gets this piece along with the next.
pub const PIPELINED: u8 = 1 << 4;
pub const THEN_HANG_UP: u8 = 1 << 5;
/// Long enough for an election to be decided.
pub const THEN_PAUSE: u8 = 1 << 6;
/// Long enough for the shortest session to expire.
pub const THEN_WAIT: u8 = 1 << 7;

/// A dial to any other port is refused.
pub const QUORUM_PORT: u16 = 2888;
pub const START: Now = Now {
    elapsed: Duration::ZERO,
    wall_ms: 1_800_000_000_000,
};

const INFALLIBLE: &str = "memory does not fail";

pub struct Server {
    roles: Roles,
    files: Files,
    now: Now,
    frame_bytes_max: usize,
    inputs: Vec<Input>,
    sockets: BTreeMap<u8, (ConnId, SocketState)>,
    accepted: u64,
    /// All that the processor has appended.
    pub log: Vec<Txns>,
    /// Whether it has closed a socket, or answered a client with an error.
    pub has_refused: bool,
}

impl Server {
    pub fn new(config: Config) -> Server {
        Server::resume(config, State::default(), Default::default())
    }

    /// Starts as if recovery had found `state`, though the store is a new one.
    pub fn resume(mut config: Config, state: State, hard_state: HardState) -> Server {
        // As small as the largest txn allows, since each run makes its own.
        config.segment_bytes = 0;
        let files = Files {
            disk: Memory::default(),
            layout: Layout::new(Path::new("/data"), Path::new("/data")),
            opened: Vec::new(),
            written: Vec::new(),
        };
        let host = Host {
            disk: &files.disk,
            layout: &files.layout,
            block: BLOCK_BYTES_MIN,
            user: "",
            is_vouched_for: true,
            fresh_secret: Secret::default(),
        };
        let rng = &mut SmallRng::seed_from_u64(0);
        let new = Some(node::new_store(&config, rng));
        let mut recovered = recovery::recover(host.disk, host.layout, new).expect(INFALLIBLE);
        recovered.end.zxid = state.zxid;
        recovered.state = state;
        recovered.hard_state = hard_state;
        let mut server = Server {
            roles: Roles::assemble(&config, recovered, &host, rng, || START).expect(INFALLIBLE),
            files,
            now: START,
            frame_bytes_max: config.frame_bytes_max,
            inputs: Vec::new(),
            sockets: BTreeMap::new(),
            accepted: 0,
            log: Vec::new(),
            has_refused: false,
        };
        server.settle();
        server
    }

    pub fn play(&mut self, tag: u8, body: &[u8]) {
        let socket = tag & socket::MASK;
        match is_client(socket) && tag & UNFRAMED == 0 {
            true => self.receive(socket, Vec::new().bytes(body)),
            false => self.receive(socket, body),
        }
        if tag & THEN_HANG_UP != 0
            && let Some((_, state)) = self.sockets.remove(&socket)
        {
            self.inputs.push(state.closed());
        }
        if tag & PIPELINED == 0 {
            self.settle();
        }
        for (flag, ms) in [(THEN_PAUSE, 250), (THEN_WAIT, 10_000)] {
            if tag & flag != 0 {
                self.now.elapsed += Duration::from_millis(ms);
                self.now.wall_ms += ms as i64;
                self.inputs.push(Input::Tick);
                self.settle();
            }
        }
    }

    /// Runs the roles until none has anything to do.
    pub fn settle(&mut self) {
        let mut is_busy = true;
        while is_busy || !self.inputs.is_empty() {
            let (inputs, mut messages) = (std::mem::take(&mut self.inputs), VecDeque::new());
            let emit = |effect| messages.push_back(Message::from(effect));
            is_busy = self
                .roles
                .processor
                .step(self.now, inputs.into_iter(), emit);
            let sockets = &mut SendToShards(|message| messages.push_back(message));
            is_busy |= self.roles.processor.send_replies(sockets);
            loop {
                while let Some(message) = messages.pop_front() {
                    self.deliver(message, &mut |it| messages.push_back(it));
                }
                self.write_files(&mut |it| messages.push_back(it))
                    .expect(INFALLIBLE);
                if messages.is_empty() {
                    break;
                }
            }
        }
    }

    fn deliver(&mut self, message: Message, send: &mut impl FnMut(Message)) {
        match message {
            Message::Processor(input) => self.inputs.push(input),
            Message::Log(message) => {
                if let ToLog::Append(txns) = &message {
                    self.log.push(txns.clone());
                }
                self.roles.log.handle(message, &mut self.files, send);
            }
            Message::Background(message) => self.roles.background.handle(message),
            Message::Shard(_, ToShard::Socket(conn, outbound)) => self.obey(conn, outbound),
            Message::Shard(_, ToShard::Dial(conn, address, _)) if address.port == QUORUM_PORT => {
                let link = (conn, SocketState::for_member(conn));
                self.sockets.insert(socket::LEADER, link);
                self.inputs.push(Input::Link(conn, LinkEvent::Connected));
            }
            Message::Shard(_, ToShard::Dial(conn, ..)) => {
                self.inputs.push(Input::Link(conn, LinkEvent::Closed));
            }
            Message::Shard(_, ToShard::Listen(_)) => {}
        }
    }

    /// Lets the log and the background role do all that is due.
    fn write_files(&mut self, send: &mut impl FnMut(Message)) -> Result<(), StoreError> {
        let Roles {
            log, background, ..
        } = &mut self.roles;
        for segment in self.files.opened.drain(..) {
            log.note_opened(segment);
        }
        log.submit(&mut self.files, send)?;
        for ticket in self.files.written.drain(..) {
            log.note_written(ticket, Duration::ZERO, send);
        }
        while let Some(step) = background.next_step(self.now) {
            background.run(step, &self.files.disk, |_, _| Ok(()), self.now)?;
        }
        background.flush(send);
        Ok(())
    }

    fn receive(&mut self, socket: u8, bytes: &[u8]) {
        if !self.sockets.contains_key(&socket) {
            self.accept(socket);
        }
        if let Some((_, state)) = self.sockets.get_mut(&socket)
            && state.wants_read()
        {
            state.received(bytes, |input| self.inputs.push(input));
        }
    }

    fn accept(&mut self, socket: u8) {
        use socket::*;
        self.accepted += 1;
        let conn = ConnId::new(0, self.accepted);
        let peer = SocketAddr::from(([10, 0, 0, 1], 1));
        self.inputs.push(match socket {
            CLIENT | OTHER_CLIENT => Input::Client(conn, Inbound::Opened(peer)),
            ELECTION | OTHER_ELECTION => Input::Link(conn, LinkEvent::Accepted(Port::Election)),
            OTHER_LEARNER if self.sockets.contains_key(&LEADER) => {
                Input::Link(conn, LinkEvent::Accepted(Port::Observers))
            }
            LEARNER | OTHER_LEARNER => Input::Link(conn, LinkEvent::Accepted(Port::Quorum)),
            _ => return,
        });
        let state = match is_client(socket) {
            true => SocketState::for_client(conn, self.frame_bytes_max),
            false => SocketState::for_member(conn),
        };
        self.sockets.insert(socket, (conn, state));
    }

    /// Every socket takes all of its bytes at once.
    fn obey(&mut self, conn: ConnId, outbound: Outbound) {
        let mut sockets = self.sockets.iter_mut();
        let Some((&socket, (_, state))) = sockets.find(|(_, (open, _))| *open == conn) else {
            return;
        };
        if state.obey(outbound, false, self.now) != Disposal::Keep {
            self.has_refused = true;
            self.sockets.remove(&socket);
        } else if let [bytes] = state.unsent(&mut [IoSlice::new(&[])]) {
            let len = bytes.len();
            self.has_refused |= is_client(socket) && has_error(bytes);
            self.inputs.push(state.sent(len, self.now));
        }
    }
}

/// A disk on which all is done as soon as it is asked for.
struct Files {
    disk: Memory,
    layout: Layout,
    /// These two are what the log role has still to be told.
    opened: Vec<Segment>,
    written: Vec<Ticket>,
}

impl LogFiles for Files {
    type Error = DiskError;

    fn open(&mut self, segment: Segment) {
        self.opened.push(segment);
    }

    fn close_all(&mut self) {
        self.opened.clear();
    }

    fn write(&mut self, write: Write) -> Result<(), DiskError> {
        self.written.push(write.ticket);
        let file = self.layout.segment(write.segment);
        self.disk.edit(&file, |bytes| {
            write.fill(&mut bytes[write.offset as usize..][..write.len])
        })
    }
}

fn is_client(socket: u8) -> bool {
    socket <= socket::OTHER_CLIENT
}

fn has_error(replies: &[u8]) -> bool {
    let mut replies = Reader::new(replies);
    std::iter::from_fn(|| replies.bytes().ok())
        .any(|reply| matches!(reply.get(12..), Some([0xff, 0xff, 0xff, ..])))
}
