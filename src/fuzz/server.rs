//! A real processor, whose sockets an input feeds and whose disk is instant.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use rand::SeedableRng;

use crate::config::Config;
use crate::connection::Connection;
use crate::hard_state::HardState;
use crate::id::ConnId;
use crate::processor::{Effect, Input, Processor};
use crate::state::State;
use crate::store::keeper::{Part, Request, Rewrite};
use crate::store::log::Durable;
use crate::store::schedule::Schedule;
use crate::store::snapshot::Encoder;
use crate::time::Now;
use crate::transport::{Inbound, LinkEvent, Outbound, Port};
use crate::txn::{self, Txns};
use crate::wire::jute::{Reader, Writer};
use crate::zab::{Start, Zab};

/// The low bits of a tag say which socket gets the piece. One is opened if there is none.
pub mod socket {
    pub const CLIENT: u8 = 0;
    pub const OTHER_CLIENT: u8 = 1;
    pub const ELECTION: u8 = 2;
    pub const OTHER_ELECTION: u8 = 3;
    pub const LEARNER: u8 = 4;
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

pub struct Server {
    processor: Processor,
    now: Now,
    frame_bytes_max: usize,
    inputs: Vec<Input>,
    sockets: BTreeMap<u8, (ConnId, Connection)>,
    accepted: u64,
    pub log: Vec<Txns>,
    /// Whether it has closed a socket, or answered a client with an error.
    pub has_refused: bool,
}

impl Server {
    pub fn new(config: Config) -> Server {
        Server::resume(config, State::default(), Default::default())
    }

    pub fn resume(config: Config, state: State, hard_state: HardState) -> Server {
        let zab = Zab::new(
            &config,
            &state,
            Start {
                hard_state,
                is_vouched_for: true,
                ..Start::default()
            },
            START,
        );
        let rng = SeedableRng::seed_from_u64(0);
        let schedule = Schedule::new(&config, Default::default(), 0, rng);
        let mut server = Server {
            frame_bytes_max: config.frame_bytes_max,
            processor: Processor::new(config, state, zab, schedule, "", START),
            now: START,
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
            && let Some((conn, _)) = self.sockets.remove(&socket)
        {
            self.inputs.push(match is_client(socket) {
                true => Input::Client(conn, Inbound::Closed),
                false => Input::Link(conn, LinkEvent::Closed),
            });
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

    /// Runs the processor until it has nothing to do.
    pub fn settle(&mut self) {
        let mut is_busy = true;
        while is_busy || !self.inputs.is_empty() {
            let (inputs, mut effects) = (std::mem::take(&mut self.inputs), Vec::new());
            let emit = |effect| effects.push(effect);
            is_busy = self.processor.step(self.now, inputs.into_iter(), emit);
            for effect in effects {
                let input = self.carry_out(effect);
                self.inputs.extend(input);
            }
        }
    }

    fn receive(&mut self, socket: u8, bytes: &[u8]) {
        if !self.sockets.contains_key(&socket) {
            self.accept(socket);
        }
        let open = self.sockets.get_mut(&socket);
        let Some((conn, connection)) = open.filter(|(_, connection)| connection.wants_read())
        else {
            return;
        };
        if is_client(socket) {
            let emit = |event| self.inputs.push(Input::Client(*conn, event));
            connection.received(bytes, self.frame_bytes_max, emit);
        } else {
            let event = LinkEvent::Received(connection.received_unframed(bytes));
            self.inputs.push(Input::Link(*conn, event));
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
            LEARNER | OTHER_LEARNER => Input::Link(conn, LinkEvent::Accepted(Port::Quorum)),
            _ => return,
        });
        self.sockets.insert(socket, (conn, Connection::default()));
    }

    /// Returns what the processor would hear back.
    fn carry_out(&mut self, effect: Effect) -> Option<Input> {
        Some(match effect {
            Effect::Socket(conn, outbound) => self.send(conn, outbound)?,
            Effect::Dial(conn, address, _) if address.port == QUORUM_PORT => {
                let link = (conn, Connection::default());
                self.sockets.insert(socket::LEADER, link);
                Input::Link(conn, LinkEvent::Connected)
            }
            Effect::Dial(conn, ..) => Input::Link(conn, LinkEvent::Closed),
            Effect::Append(txns, count) => {
                self.log.push(txns.clone());
                Input::Durable(Durable {
                    zxid: txn::framed(&txns.0).last()?.0,
                    txns: count,
                    bytes: txns.0.len(),
                    took: Duration::ZERO,
                    started: None,
                })
            }
            Effect::Rewrite(Rewrite::Truncate(_)) => Input::Truncated(None),
            Effect::Rewrite(Rewrite::Install(..))
            | Effect::Roll
            | Effect::Keeper(Request::Save(_))
            | Effect::SaveMembership { .. } => Input::Stored,
            Effect::Keeper(Request::Feed { link, state, .. }) => {
                let mut bytes = Vec::new();
                let is_last = Encoder::new(state).fill(&mut bytes, usize::MAX);
                Input::Fed(link, Part::Snapshot { bytes, is_last })
            }
            _ => return None,
        })
    }

    fn send(&mut self, conn: ConnId, outbound: Outbound) -> Option<Input> {
        let mut sockets = self.sockets.iter_mut();
        let (&socket, (_, connection)) = sockets.find(|(_, (open, _))| *open == conn)?;
        let Outbound::Send { bytes, credit } = outbound else {
            self.has_refused = true;
            self.sockets.remove(&socket);
            return None;
        };
        connection.queue(Bytes::new(), credit);
        self.has_refused |= is_client(socket) && has_error(&bytes);
        (!bytes.is_empty()).then(|| match is_client(socket) {
            true => Input::Client(conn, Inbound::Sent(bytes.len())),
            false => Input::Link(conn, LinkEvent::Sent(bytes.len())),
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
