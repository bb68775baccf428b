//! What clients send, through framing, the handshake and every decoder into a standalone server.

use std::time::Duration;

use super::pieces::{self, Pieces};
use super::server::socket::{CLIENT, MASK, OTHER_CLIENT};
use super::server::{PIPELINED, START, Server, THEN_HANG_UP, THEN_WAIT, UNFRAMED};
use crate::config::Config;
use crate::config::security::Providers;
use crate::connection::blocks::compress;
use crate::hard_state::Secret;
use crate::id::{ServerId, SessionId};
use crate::session::{self, SessionIds};
use crate::state::State;
use crate::txn::{self, Txn};
use crate::wire::codes::op;
use crate::wire::jute::Writer;
use crate::wire::keeper::FLAGS_PATH;
use crate::wire::records::AclList;

pub fn run(input: &[u8]) -> bool {
    let server = serve(input);
    let mut state = State::default();
    for (_, txn) in server.log.iter().flat_map(|txns| txn::framed(&txns.0)) {
        let txn = Txn::decode(txn).expect("what is logged can be read");
        state.apply(&txn, &mut ()).expect("and replayed");
    }
    super::check_reloads(&state);
    !server.has_refused && !server.log.is_empty()
}

fn serve(input: &[u8]) -> Server {
    let mut config = Config::new("/data".into());
    // The least that is allowed, so that small inputs reach the limits.
    config.frame_bytes_max = 1024;
    config.reap_interval = Duration::from_secs(1);
    (config.ttl_nodes, config.enforce_quota) = (true, true);
    config.monitoring.audit = true;
    config.security.providers = Providers {
        sasl: true,
        x509: true,
        ..Providers::default()
    };
    config.super_digest = Some("super:D/InIHSb7yEEbrWz8b9l71RjZJU=".into());
    let mut server = Server::new(config);
    for (tag, body) in pieces::split(input) {
        server.play(tag & !MASK | tag & OTHER_CLIENT, body);
    }
    server.settle();
    server
}

pub fn seeds() -> Vec<Vec<u8>> {
    let scenes = [
        writes, reads, watches, multis, acls, quotas, resumption, keeper,
    ];
    let seed = |scene: fn(&mut Pieces)| {
        let mut seed = Pieces::default();
        scene(seed.add(CLIENT, handshake(SessionId::NONE, None)));
        seed.bytes()
    };
    scenes
        .map(seed)
        .into_iter()
        .chain([false, true].map(keeper_stream))
        .collect()
}

/// What each seed has a server log, for the seeds of other targets.
pub fn histories() -> Vec<Vec<Vec<u8>>> {
    let history = |seed: Vec<u8>| {
        let log = serve(&seed).log;
        let txns = log.iter().flat_map(|txns| txn::framed(&txns.0));
        txns.map(|(_, txn)| txn.to_vec()).collect()
    };
    seeds().into_iter().map(history).collect()
}

fn writes(seed: &mut Pieces) {
    seed.ask(op::CREATE, create("/a", "1", 0))
        .ask(op::CREATE2, create("/a/e", "", 3))
        .ask(op::CREATE_CONTAINER, create("/c", "", 4))
        .ask(op::CREATE_TTL, create("/t", "", 5).long(100))
        .ask(op::CREATE, create("/c/x", "", 0))
        .add(PIPELINED, request(op::SET_DATA, set("/a", "22")))
        .add(PIPELINED, request(op::GET_DATA, path("/a").bool(true)))
        .ask(op::DELETE, path("/c/x").int(0))
        .add(THEN_HANG_UP | THEN_WAIT, request(op::CLOSE_SESSION, []));
}

fn reads(seed: &mut Pieces) {
    seed.ask(op::CREATE, create("/a", "1", 1));
    for code in [
        op::EXISTS,
        op::GET_DATA,
        op::GET_CHILDREN,
        op::GET_CHILDREN2,
    ] {
        seed.ask(code, path("/a").bool(false));
    }
    for code in [op::GET_EPHEMERALS, op::GET_ALL_CHILDREN_NUMBER, op::SYNC] {
        seed.ask(code, path("/"));
    }
    let ping = Vec::new().bytes(&request(op::PING, [])).clone();
    seed.add(UNFRAMED, &ping[..6]).add(UNFRAMED, &ping[6..]);
}

fn watches(seed: &mut Pieces) {
    let lists = |count| {
        let list = Vec::new().count(1).bytes(b"/a").repeat(count);
        Vec::new().long(0).raw(&list).clone()
    };
    seed.ask(op::ADD_WATCH, path("/").int(1))
        .ask(op::SET_WATCHES, lists(3))
        .ask(op::CREATE, create("/a", "1", 0))
        .ask(op::SET_WATCHES2, lists(5))
        .ask(op::GET_DATA, path("/a").bool(true))
        .ask(op::CHECK_WATCHES, path("/a").int(3))
        .ask(op::REMOVE_WATCHES, path("/a").int(3))
        .ask(op::DELETE, path("/a").int(-1));
}

fn multis(seed: &mut Pieces) {
    let writes = multi(&[
        (op::CREATE, &create("/a", "1", 0)),
        (op::CREATE2, &create("/a/b", "", 1)),
        (op::CREATE_TTL, create("/a/t", "", 6).long(5)),
        (op::CHECK, path("/a").int(0)),
        (op::SET_DATA, &set("/a", "2")),
        (op::DELETE, path("/a/b").int(-1)),
    ]);
    let reads = multi(&[
        (op::GET_DATA, path("/a").bool(false)),
        (op::GET_CHILDREN, path("/a").bool(false)),
    ]);
    seed.ask(op::MULTI, writes).ask(op::MULTI_READ, reads);
}

fn multi(operations: &[(i32, &[u8])]) -> Vec<u8> {
    let mut out = Vec::new();
    for (code, body) in operations {
        out.int(*code).bool(false).int(-1).raw(body);
    }
    out.int(-1).bool(true).int(-1).clone()
}

fn keeper(seed: &mut Pieces) {
    let writes = multi(&[
        (op::CREATE_IF_NOT_EXISTS, &create("/a/b", "", 1)),
        (op::CHECK_NOT_EXISTS, path("/b").int(-1)),
        (op::CHECK_STAT, path("/a").int(0).raw(&[0xff; 68])),
        (op::TRY_REMOVE, path("/a").int(0)),
        (op::REMOVE_RECURSIVE, path("/a").int(9)),
    ]);
    let reads = multi(&[
        (op::EXISTS, path("/b").bool(true)),
        (op::FILTERED_LIST, path("/").raw(&[1, 2])),
        (op::LIST_WITH_STATS_AND_DATA, path("/").raw(&[0, 1, 1, 1])),
        (op::LIST_RECURSIVE, path("/").int(9)),
    ]);
    seed.ask(op::GET_DATA, path(FLAGS_PATH).bool(false))
        .ask(op::CREATE_IF_NOT_EXISTS, create("/a", "1", 0))
        .ask(op::CHECK, path("/a").int(0))
        .ask(op::DESCRIBE, path("/a"))
        .ask(op::MULTI_READ, reads)
        .ask(op::MULTI, writes)
        .ask(op::REMOVE_RECURSIVE, path("/a").int(1))
        .ask(op::WORD, "srvr");
}

/// With 64-bit xids and a tracing context.
fn keeper_stream(is_compressed: bool) -> Vec<u8> {
    let fields = &handshake(SessionId::NONE, None)[size_of::<i32>()..];
    let hello = Vec::new()
        .int(45)
        .int(12)
        .bool(true)
        .bool(is_compressed)
        .raw(fields)
        .clone();
    let (mut plain, mut blocks, mut seed) = (Vec::new(), Vec::new(), Pieces::default());
    plain.sized(|out| _ = out.long(1 << 40).int(op::CREATE).raw(&create("/a", "1", 0)));
    compress(plain.bool(true).raw(b"trace\n1\n\n1\n"), &mut blocks);
    seed.add(UNFRAMED, hello)
        .add(UNFRAMED, if is_compressed { blocks } else { plain });
    seed.bytes()
}

fn acls(seed: &mut Pieces) {
    let mut acl = Vec::new().count(6).clone();
    for (scheme, id) in [
        ("auth", ""),
        ("ip", "10.0.0.0/8"),
        ("ip", "fe80::1/64"),
        ("digest", "u:x"),
        ("sasl", "u/h@R"),
        ("x509", "CN=u,O=o"),
    ] {
        acl.int(31).raw(&path(scheme)).raw(&path(id));
    }
    let login = |secret| Vec::new().int(0).bytes(b"digest").bytes(secret).clone();
    seed.ask(op::AUTH, login(b"u:p"))
        .ask(op::SASL, path(""))
        .ask(op::CREATE, create("/a", "", 0))
        .ask(op::SET_ACL, path("/a").raw(&acl).int(0))
        .ask(op::GET_ACL, path("/a"))
        .ask(op::AUTH, login(b"super:test"))
        .ask(op::SET_DATA, set("/a", "1"))
        .ask(op::WHO_AM_I, []);
}

fn quotas(seed: &mut Pieces) {
    let limits = "count=2,bytes=-1=;byteHardLimit=9";
    for (path, data) in [
        ("/q", ""),
        ("/zookeeper/quota/q", ""),
        ("/zookeeper/quota/q/zookeeper_limits", limits),
        ("/zookeeper/quota/q/zookeeper_stats", ""),
        ("/q/a", "1234"),
    ] {
        seed.ask(op::CREATE, create(path, data, 0));
    }
    seed.ask(op::SET_DATA, set("/q/a", "12345678"));
}

fn resumption(seed: &mut Pieces) {
    let session = SessionIds::new(ServerId(1), START).next(|_| false);
    seed.add(THEN_HANG_UP, request(op::CREATE, create("/e", "", 1)))
        .add(OTHER_CLIENT, handshake(session, Some(&Secret::default())))
        .add(OTHER_CLIENT | THEN_HANG_UP, request(op::PING, []))
        .add(UNFRAMED | THEN_HANG_UP | THEN_WAIT, "srvr");
}

impl Pieces {
    fn ask(&mut self, code: i32, body: impl AsRef<[u8]>) -> &mut Pieces {
        self.add(CLIENT, request(code, body))
    }
}

pub fn handshake(session: SessionId, secret: Option<&Secret>) -> Vec<u8> {
    let mut out = Vec::new();
    out.int(0).long(0).int(6000).u64(session.0);
    out.bytes(&session::password(secret, session)).bool(false);
    out
}

pub fn request(code: i32, body: impl AsRef<[u8]>) -> Vec<u8> {
    Vec::new().int(1).int(code).raw(body.as_ref()).clone()
}

pub fn create(at: &str, data: &str, flags: i32) -> Vec<u8> {
    let mut out = path(at);
    out.bytes(data.as_bytes()).raw(AclList::OPEN.0).int(flags);
    out
}

fn set(at: &str, data: &str) -> Vec<u8> {
    path(at).bytes(data.as_bytes()).int(-1).clone()
}

fn path(path: &str) -> Vec<u8> {
    Vec::new().bytes(path.as_bytes()).clone()
}
