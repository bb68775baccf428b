//! What members send, into member 1 of three as it looks, follows or leads.

use std::sync::LazyLock;
use std::time::Duration;

use super::clients::{create, handshake, histories, request};
use super::pieces::{self, Pieces};
use super::server::socket::{CLIENT, ELECTION, LEADER, LEARNER, MASK, OTHER_LEARNER};
use super::server::{Server, THEN_HANG_UP, THEN_PAUSE};
use crate::acl::Identities;
use crate::config::{Config, Ensemble, Membership};
use crate::hard_state::{Doubt, Lineage};
use crate::id::{ConnId, Epoch, ServerId, SessionId, Zxid};
use crate::state::State;
use crate::txn::{Change, Txn, TxnHeader};
use crate::wire::codes::{Code, op, xid};
use crate::wire::election::{Greeting, Notification, Sender, Standing, Vote};
use crate::wire::jute::{Reader, Writer};
use crate::wire::member_auth::{AuthPacket, Status};
use crate::wire::quorum::{self, Forwarded, Presence, SNAP_SIGNATURE, ToLeader, ToLearner};

/// The one socket number that names no socket. Its pieces go straight to the parsers.
const ALONE: u8 = MASK;
const MEMBERS: &str = "server.1=a:2888:3888\nserver.2=b:2888:3888\nserver.3=c:2888:3888\n";
const EPOCH: Epoch = Epoch(1);

pub static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let mut config = Config::new("/data".into());
    let membership = Membership::parse(MEMBERS.as_bytes()).expect("it is well formed");
    config.ensemble = Some(Ensemble {
        reconfig: true,
        multi_address: true,
        observer_master_port: Some(2191),
        ..Ensemble::new(ServerId(1), membership, config.tick)
    });
    (config.frame_bytes_max, config.ttl_nodes) = (1024, true);
    config.reap_interval = Duration::from_millis(100);
    config
});

pub fn run(input: &[u8]) -> bool {
    let (mut server, mut is_parsed) = (None, false);
    for (tag, body) in pieces::split(input) {
        if tag & MASK == ALONE {
            is_parsed = parse(body);
        } else {
            let server = server.get_or_insert_with(|| Server::new(CONFIG.clone()));
            server.play(tag, body);
        }
    }
    server.map_or(is_parsed, |mut server| {
        server.settle();
        !server.has_refused && !server.log.is_empty()
    })
}

fn parse(bytes: &[u8]) -> bool {
    let membership = Membership::parse(bytes).inspect(|membership| {
        let passed_on = Membership::parse(membership.text().as_bytes());
        assert_eq!(passed_on.as_ref(), Ok(membership));
    });
    membership.is_ok() || AuthPacket::decode(&mut Reader::new(bytes)).is_ok()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let login = AuthPacket {
        status: Status::InProgress,
        token: b"token".into(),
    };
    let weighted = "server.1=[fe80::1%eth0]:1:2:participant;[::]:3\nserver.2=b:1:2|c:1:2:observer;4\n\
                    group.1=1\nweight.1=2\nversion=100000002";
    let mut seeds = vec![
        Pieces::default().add(ALONE, login.encode()).bytes(),
        Pieces::default().add(ALONE, weighted).bytes(),
        leading(false),
        leading(true),
    ];
    for history in histories().iter().filter(|history| history.len() > 2) {
        seeds.extend([false, true].map(|by_snap| following(history, by_snap).bytes()));
        seeds.push(taking_over(history));
    }
    seeds
}

/// Member 2 votes for `leader`.
pub fn election(leader: ServerId, standing: Standing) -> Pieces {
    let (from, address) = (ServerId(2), &b"b:3888"[..]);
    let notification = Notification {
        standing,
        vote: Vote::new(leader, Epoch(0), Zxid::ZERO),
        round: 1,
    };
    // One that leads is ZooKeeper, which makes no claim.
    let mut claim = Vec::new();
    if standing == Standing::Looking {
        claim.raw(b"RKCL").sized(|out| {
            Lineage::default().encode(out.long(from.0));
            out.u64(Lineage::ALL.0).raw(&[0; 24]);
            Doubt::encode(Some(Doubt::Empty), out);
            out.raw(&[0; 7]);
        });
    }
    let mut seed = Pieces::default();
    seed.write(ELECTION | THEN_PAUSE, |out| {
        Greeting { from, address }.encode(out);
        let (membership, claim) = (MEMBERS.as_bytes(), &claim[..]);
        notification.encode(Sender { membership, claim }, out);
    });
    seed
}

fn leading(has_reconfig: bool) -> Vec<u8> {
    let mut seed = election(ServerId(1), Standing::Looking);
    lead(&mut seed, Zxid::ZERO, SessionId(2 << 56), has_reconfig);
    seed.bytes()
}

/// It writes to a tree that another leader gave it, and closes a session from there.
fn taking_over(history: &[Vec<u8>]) -> Vec<u8> {
    let (mut seed, last) = (following(history, true), Zxid::new(EPOCH, 1));
    let notification = Notification {
        standing: Standing::Looking,
        vote: Vote::new(ServerId(1), EPOCH, last),
        round: 2,
    };
    seed.add(LEADER | THEN_HANG_UP, [])
        .write(ELECTION | THEN_PAUSE, |out| {
            notification.encode(Sender::default(), out)
        });
    let session = Txn::decode(&history[0]).expect("logged").header.session;
    lead(&mut seed, last, session, false);
    seed.add(LEARNER | THEN_PAUSE, []).bytes()
}

/// Member 2, whose log ends at `last`, joins and forwards the life of `session`.
fn lead(seed: &mut Pieces, last: Zxid, session: SessionId, has_reconfig: bool) {
    let (before, timeout) = (last.epoch(), Duration::from_secs(6));
    let ack = |counter| ToLeader::Ack(Zxid::new(Epoch(before.0 + 1), counter));
    let identities = Vec::new().count(1).bytes(b"super").bytes(b"").clone();
    let forward = |op, body, identities| {
        ToLeader::Request(Forwarded {
            session,
            cxid: 1,
            op,
            body,
            identities,
        })
    };
    let (timeout_ms, node) = (6000_i32.to_be_bytes(), create("/a", "1", 1));
    let (mut touches, mut reconfig) = (Vec::new(), Vec::new());
    quorum::encode_touch(&mut touches, session, timeout);
    reconfig.bytes(b"server.4=d:2888:3888:observer;2181");
    reconfig.bytes(b"3").nullable(None).long(-1);
    for packet in [
        ToLeader::Info {
            id: ServerId(2),
            observer: false,
            accepted: before,
            membership_version: Zxid::ZERO,
            claim: b"",
        },
        ToLeader::AckEpoch {
            last,
            current: Some(before),
        },
        ack(0),
        forward(op::CREATE_SESSION, &timeout_ms, Identities::NONE_ENCODED),
        ack(1),
        match has_reconfig {
            true => forward(op::RECONFIG, &reconfig, &identities),
            false => forward(op::CREATE, &node, &identities),
        },
        ack(2),
        ToLeader::Revalidate { session, timeout },
        forward(op::SYNC, b"", &identities),
        // One for each round that the leader has begun.
        ToLeader::Ping(&touches),
        ToLeader::Ping(b""),
        ToLeader::Ping(b""),
        ToLeader::Observer {
            link: ConnId(9),
            id: ServerId(9),
            is_zookeeper: true,
            presence: Presence::Synced,
        },
        ToLeader::Via(ConnId(9)),
        ToLeader::Ping(&touches),
        forward(op::CLOSE_SESSION, b"", &identities),
        ack(3),
    ] {
        seed.write(LEARNER, |out| packet.encode(out));
    }
}

/// Half of `history` comes in the sync. The rest is broadcast, then a session's move and a reconfig.
fn following(history: &[Vec<u8>], by_snap: bool) -> Pieces {
    let txns = history.iter().map(|txn| Txn::decode(txn).expect("logged"));
    let txns = Vec::from_iter(txns);
    let (synced, broadcast) = txns.split_at(txns.len() / 2);
    let (last, leader, session) = (txns[txns.len() - 1].header, ServerId(2), SessionId(3 << 56));
    let reconfig_zxid = Zxid::new(EPOCH, 1);
    let txn_at = |zxid, cxid, change| Txn {
        header: TxnHeader {
            session,
            cxid,
            zxid,
            ..last
        },
        change,
        digest: None,
    };
    let next = format!("{MEMBERS}version={:x}", reconfig_zxid.0);
    let tell = |seed: &mut Pieces, packet: ToLearner<'_>| {
        seed.write(LEADER, |out| packet.encode(out));
    };
    let commit = |seed: &mut Pieces, txn: &Txn<'_>| {
        let (zxid, mut bytes) = (txn.header.zxid, Vec::new());
        let leader = (zxid == reconfig_zxid).then_some(leader);
        txn.encode(&mut bytes);
        tell(seed, ToLearner::Proposal(zxid, &bytes));
        tell(seed, ToLearner::Commit { zxid, leader });
    };

    let seed = &mut election(leader, Standing::Leading);
    tell(seed, ToLearner::LeaderInfo(EPOCH, b""));
    if by_snap {
        let mut state = State::default();
        synced.iter().for_each(|txn| _ = state.apply(txn, &mut ()));
        // As from Java, the snapshot shows more than its zxid says.
        tell(seed, ToLearner::Snap(synced[0].header.zxid));
        seed.add(LEADER, super::records(&state).raw(SNAP_SIGNATURE));
    } else {
        tell(seed, ToLearner::Diff(Zxid::ZERO));
    }
    synced.iter().for_each(|txn| commit(seed, txn));
    let (epoch, membership) = (EPOCH, MEMBERS.as_bytes());
    tell(seed, ToLearner::NewLeader { epoch, membership });
    tell(seed, ToLearner::UpToDate);
    broadcast.iter().for_each(|txn| commit(seed, txn));
    let opened = Change::CreateSession { timeout_ms: 30_000 };
    commit(seed, &txn_at(Zxid(last.zxid.0 + 1), 0, opened));
    seed.add(CLIENT, handshake(session, None));
    let verdict = ToLearner::Revalidated {
        session,
        valid: true,
    };
    tell(seed, verdict);
    let moved = Change::Error(Code::NO_NODE);
    commit(seed, &txn_at(Zxid(last.zxid.0 + 2), xid::NO_OP, moved));
    // A verdict that nobody has asked for must not end the handshake before its sync.
    tell(seed, verdict);
    tell(seed, ToLearner::Sync);
    seed.add(CLIENT, request(op::SYNC, b"\0\0\0\x01/"));
    tell(seed, ToLearner::Sync);
    tell(seed, ToLearner::Ping(Zxid::ZERO));
    seed.add(CLIENT | THEN_HANG_UP, request(op::PING, []));
    for packet in [
        ToLeader::Info {
            id: ServerId(9),
            observer: true,
            accepted: EPOCH,
            membership_version: Zxid::ZERO,
            claim: b"",
        },
        ToLeader::AckEpoch {
            last: last.zxid,
            current: None,
        },
        ToLeader::Ack(Zxid::new(EPOCH, 0)),
        ToLeader::Request(Forwarded::sync()),
    ] {
        seed.write(OTHER_LEARNER, |out| packet.encode(out));
    }
    tell(seed, ToLearner::Sync);
    seed.add(OTHER_LEARNER | THEN_HANG_UP, []);
    let membership = next.as_bytes();
    commit(
        seed,
        &txn_at(reconfig_zxid, 0, Change::Reconfig { membership }),
    );
    std::mem::take(seed)
}
