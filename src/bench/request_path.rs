//! Runs a workload through the request path alone: framing, the processor and the log's batches.
//!
//! It has no sockets, no disk and no threads, so its instructions and cache misses can be counted,
//! and come out the same on a noisy machine. `perf/count` does that.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::args::Args;
use super::connection::{Body, Heard};
use super::load::Chooser;
use super::nodes::{self, Nodes};
use super::request::{NewNode, Request};
use super::share::Share;
use crate::client::Session;
use crate::config::Config;
use crate::id::{ConnId, StoreId};
use crate::limits::BATCH_BYTES_MAX;
use crate::node::{Message, SocketState, ToLog};
use crate::processor::{Effect, Input, Processor, StoreEvent};
use crate::state::State;
use crate::store::log::{Completion, LogWriter, WriterSettings};
use crate::store::snapshot::schedule::Schedule;
use crate::store::{LogEnd, Segment, SegmentNumber, StoreChange};
use crate::time::Now;
use crate::transport::{Inbound, Outbound, Sockets};
use crate::wire::codes::{Code, xid};
use crate::wire::jute::Reader;
use crate::zab::{Start, Zab};

const ROOT: &str = "/ringkeeper-bench-00000000";
const NOW: Now = Now {
    elapsed: Duration::ZERO,
    wall_ms: 1_800_000_000_000,
};

/// `flags` are those of `ringkeeper bench`, with `--requests`. Returns the server's time for each.
pub fn run(flags: &str) -> Duration {
    let args = Args::of(flags);
    let (mut server, acl) = (Server::new(&args), args.node_acl());
    let shape = nodes::shape_of(&args, ROOT);
    let value = vec![1; args.value_size as usize];
    let directories = shape.iter().flat_map(|shape| shape.levels()).flatten();
    let mut nodes = Nodes::under(
        ROOT,
        shape.clone(),
        Share {
            first: 0,
            stride: 1,
        },
    );
    for path in [ROOT.into()].into_iter().chain(directories) {
        server.set_up(Request::Create(NewNode::persistent(&path, b"", acl)));
    }
    for _ in 0..args.nodes_needed() {
        server.set_up(Request::Create(NewNode::persistent(
            nodes.new_path(),
            &value,
            acl,
        )));
    }
    server.settle();

    let mut chooser = Chooser::new(&args, &mut nodes, &value);
    let requests = args.requests.expect("--requests is given");
    let (mut sent, mut took) = (0, Duration::ZERO);
    while sent < requests || server.clients.have_pending() {
        for client in &mut server.clients.0 {
            while sent < requests && client.pending.len() < args.depth as usize {
                client.queue(chooser.choose());
                sent += 1;
            }
        }
        let started = Instant::now();
        measured_pass(&mut server);
        took += started.elapsed();
        server
            .clients
            .read_replies(|path| chooser.note_created(path));
    }
    took.div_f64(requests as f64)
}

/// `perf/count` counts inside this function alone, and finds it by its name.
#[inline(never)]
fn measured_pass(server: &mut Server) {
    server.pass();
    // Not a tail call, which would leave no frame.
    std::hint::black_box(server);
}

struct Server {
    processor: Processor,
    writer: LogWriter,
    /// Stands in for the memory that the device reads.
    block: Vec<u8>,
    inputs: Vec<Input>,
    clients: Clients,
}

struct Clients(Vec<Client>);

struct Client {
    socket: SocketState,
    requests: Vec<u8>,
    replies: Vec<u8>,
    pending: VecDeque<Body>,
    last_xid: i32,
}

impl Server {
    fn new(args: &Args) -> Server {
        let mut config = Config::new("/data".into());
        config.connections_per_address_max = None;
        // Snapshots are the background core's work.
        config.snap_count = u64::MAX / 4;
        config.snap_log_bytes = None;
        let state = State::default();
        let zab = Zab::new(&config, &state, Start::default(), NOW);
        let schedule = Schedule::new(&config, Default::default(), 0, SmallRng::seed_from_u64(0));
        let settings = WriterSettings {
            block: 4096,
            batch_txns_max: config.batch_txns_max,
            batch_bytes_max: BATCH_BYTES_MAX,
            synced: true,
        };
        let mut writer = LogWriter::new(StoreId(1), LogEnd::default(), settings);
        writer.add_spare(Segment::new(SegmentNumber(1), 1, 1 << 60));
        let (mut inputs, mut clients) = (Vec::new(), Vec::new());
        for number in 0..args.connections {
            let conn = ConnId::new(0, number.into());
            inputs.push(Input::Client(
                conn,
                Inbound::Opened(SocketAddr::from(([10, 0, 0, 1], 1))),
            ));
            let mut requests = Vec::new();
            Session::NONE.encode_handshake(super::connection::SESSION_TIMEOUT, &mut requests);
            if let Some(auth) = &args.auth {
                Request::Auth(auth).encode(xid::AUTH, &mut requests);
            }
            clients.push(Client {
                socket: SocketState::for_client(conn, config.frame_bytes_max),
                requests,
                replies: Vec::new(),
                pending: VecDeque::new(),
                last_xid: 0,
            });
        }
        let mut server = Server {
            processor: Processor::new(config, state, zab, schedule, "", NOW),
            writer,
            block: Vec::new(),
            inputs,
            clients: Clients(clients),
        };
        // The hard state is saved, the sessions are proposed, and then the handshakes are answered.
        (0..5).for_each(|_| server.pass());
        assert!(server.clients.0.iter().all(|it| !it.replies.is_empty()));
        server
            .clients
            .0
            .iter_mut()
            .for_each(|it| it.replies.clear());
        server
    }

    fn set_up(&mut self, request: Request<'_>) {
        let client = &mut self.clients.0[0];
        client.queue(request);
        if client.pending.len() >= 256 {
            self.settle();
        }
    }

    fn settle(&mut self) {
        while self.clients.have_pending() {
            self.pass();
            self.clients.read_replies(|_| {});
        }
    }

    /// Each write is durable by the next pass.
    fn pass(&mut self) {
        for client in self
            .clients
            .0
            .iter_mut()
            .filter(|it| !it.requests.is_empty())
        {
            client
                .socket
                .received(&client.requests, |input| self.inputs.push(input));
            client.requests.clear();
        }
        let mut stored = Vec::new();
        let carry_out = |effect: Effect| match effect.into() {
            Message::Log(ToLog::Append(txns)) => self.writer.append(txns),
            Message::Background(_) => stored.push(StoreEvent::Stored(StoreChange::HardState)),
            _ => {}
        };
        self.processor.step(NOW, self.inputs.drain(..), carry_out);
        self.inputs.extend(stored.into_iter().map(Input::Store));
        while let Some(write) = self.writer.next_write() {
            self.block.resize(self.block.len().max(write.len), 0);
            write.fill(&mut self.block[..write.len]);
            self.writer.complete(write.ticket, Duration::ZERO);
        }
        while let Some(Completion::Batch(batch)) = self.writer.pop_durable() {
            self.inputs.push(Input::Store(StoreEvent::Durable(batch)));
        }
        self.processor.send_replies(&mut self.clients);
    }
}

impl Client {
    fn queue(&mut self, request: Request<'_>) {
        self.last_xid += 1;
        request.encode(self.last_xid, &mut self.requests);
        self.pending.push_back(Body::of(&request));
    }
}

impl Clients {
    fn have_pending(&self) -> bool {
        self.0.iter().any(|client| !client.pending.is_empty())
    }

    fn read_replies(&mut self, mut note_created: impl FnMut(&[u8])) {
        for client in &mut self.0 {
            let mut replies = Reader::new(&client.replies);
            while let Ok(mut reply) = replies.bytes().map(Reader::new) {
                let (xid, _, code) = (reply.int(), reply.long(), reply.int().map(Code));
                if xid == Ok(xid::EVENT) {
                    continue;
                }
                let body = client.pending.pop_front().expect("a reply has a request");
                let result = body.read(reply, &mut |heard| {
                    if let Heard::Created(path) = heard {
                        note_created(path);
                    }
                });
                assert_eq!([code, result], [Ok(Code::OK); 2], "every request succeeds");
            }
            client.replies.clear();
        }
    }
}

impl Sockets for Clients {
    fn write_now(&mut self, conn: ConnId, bytes: &[u8], credit: usize) -> Option<usize> {
        let client = &mut self.0[(conn.0 >> u8::BITS) as usize];
        client.socket.note_direct_write(credit);
        client.replies.extend_from_slice(bytes);
        Some(bytes.len())
    }

    fn send(&mut self, _: ConnId, outbound: Outbound) {
        panic!("every socket takes all at once, and stays open: {outbound:?}");
    }
}

#[test]
fn every_request_of_a_short_run_is_answered() {
    run("--workload=set --requests=2000");
}
