//! Puts the packets between members into words, with ZooKeeper's names.

use crate::config::Membership;
use crate::id::{ServerId, Zxid};
use crate::store::snapshot::Decoder;
use crate::transport::Port;
use crate::txn::{Change, Txn};
use crate::wire::codes::{op, xid};
use crate::wire::election::{Greeting, Notification, Vote};
use crate::wire::jute::{DecodeError, Decoded, Reader};
use crate::wire::quorum::{SNAP_SIGNATURE, ToLeader, ToLearner};

const PACKET_BYTES_MAX: usize = 1 << 20;

/// One direction of a link.
pub struct Stream {
    next: Next,
    unread: Vec<u8>,
    /// A notification that repeats this one is left out.
    last: Option<Notification>,
}

enum Next {
    Greeting,
    Notification,
    ToLeader,
    ToLearner,
    Snapshot(Box<Decoder>),
    Signature,
}

impl Stream {
    pub fn from_dialer(port: Port) -> Stream {
        Stream::new(match port {
            Port::Election => Next::Greeting,
            Port::Quorum | Port::Observers => Next::ToLeader,
        })
    }

    pub fn to_dialer(port: Port) -> Stream {
        Stream::new(match port {
            Port::Election => Next::Notification,
            Port::Quorum | Port::Observers => Next::ToLearner,
        })
    }

    fn new(next: Next) -> Stream {
        Stream {
            next,
            unread: Vec::new(),
            last: None,
        }
    }

    pub fn has_votes(&self) -> bool {
        matches!(self.next, Next::Greeting | Next::Notification)
    }

    /// The packets that `bytes` complete.
    pub fn describe(&mut self, bytes: &[u8]) -> Vec<String> {
        let bytes = [&self.unread, bytes].concat();
        let (mut input, mut lines) = (Reader::new(&bytes), Vec::new());
        while !input.rest().is_empty() {
            let mut rest = input;
            match self.read(&mut rest) {
                Ok(line) => lines.extend(line),
                Err(DecodeError::Truncated) => break,
                Err(error) => panic!("a member has sent {error}"),
            }
            input = rest;
        }
        self.unread = input.rest().into();
        lines
    }

    fn read(&mut self, input: &mut Reader<'_>) -> Decoded<Option<String>> {
        self.next = match &mut self.next {
            Next::Notification => {
                let (sent, _) = Notification::decode(input)?;
                return Ok((self.last.replace(sent) != Some(sent)).then(|| notification(sent)));
            }
            Next::ToLeader => return Ok(to_leader(ToLeader::decode(input, PACKET_BYTES_MAX)?)),
            Next::ToLearner => {
                let packet = ToLearner::decode(input, PACKET_BYTES_MAX)?;
                if let ToLearner::Snap(_) = packet {
                    self.next = Next::Snapshot(Box::new(Decoder::fuzzy()));
                }
                return Ok(to_learner(packet));
            }
            Next::Greeting => Greeting::decode(input).map(|_| Next::Notification)?,
            Next::Snapshot(decoder) => {
                *input = Reader::new(decoder.feed(input.rest())?);
                assert!(
                    decoder.is_complete(),
                    "a small snapshot is sent in one piece"
                );
                Next::Signature
            }
            Next::Signature => input.take(SNAP_SIGNATURE.len()).map(|_| Next::ToLearner)?,
        };
        Ok(None)
    }
}

fn notification(
    Notification {
        standing,
        vote,
        round,
    }: Notification,
) -> String {
    let standing = format!("{standing:?}").to_uppercase();
    let (leader, epoch, zxid) = (vote.leader, vote.epoch, Zxid(vote.zxid as u64));
    match vote == Vote::NONE {
        true => format!("{standing} round {round}, no vote"),
        false => format!("{standing} round {round}, for {leader} (epoch {epoch}, txn {zxid})"),
    }
}

fn to_leader(packet: ToLeader<'_>) -> Option<String> {
    Some(match packet {
        ToLeader::AskToLead => "ASKTOLEAD".into(),
        ToLeader::Info {
            observer, accepted, ..
        } => {
            let kind = if observer { "OBSERVER" } else { "FOLLOWER" };
            format!("{kind}INFO accepted epoch {}", accepted.0)
        }
        ToLeader::AckEpoch {
            last,
            current: None,
        } => format!("ACKEPOCH txn {last}, no promise"),
        ToLeader::AckEpoch {
            last,
            current: Some(epoch),
        } => format!("ACKEPOCH txn {last}, current epoch {}", epoch.0),
        ToLeader::Ack(zxid) => format!("ACK {zxid}"),
        ToLeader::Observer { id, presence, .. } => format!("OBSERVER {id} {presence:?}"),
        ToLeader::Ping(_) | ToLeader::Via(_) => return None,
        ToLeader::Revalidate { .. } => "REVALIDATE".into(),
        ToLeader::Request(request) => {
            let name = match request.op {
                op::DELETE if request.cxid == xid::NO_OP => "no-op",
                op::CREATE_SESSION => "createSession",
                op::CLOSE_SESSION => "closeSession",
                op::CREATE => "create",
                op::SET_DATA => "setData",
                op::RECONFIG => "reconfig",
                op::SYNC => "sync",
                other => panic!("no command sends operation {other}"),
            };
            format!("REQUEST {name}")
        }
    })
}

fn to_learner(packet: ToLearner<'_>) -> Option<String> {
    let activation = |leader: Option<ServerId>| {
        leader.map_or(String::new(), |id| {
            format!(" and activate, under leader {id}")
        })
    };
    Some(match packet {
        ToLearner::LeaderInfo(epoch, _) => format!("LEADERINFO epoch {}", epoch.0),
        ToLearner::StandAside => "STANDASIDE".into(),
        ToLearner::Claim(_) => "CLAIM".into(),
        ToLearner::Diff(zxid) => format!("DIFF through {zxid}"),
        ToLearner::Trunc(zxid) => format!("TRUNC to {zxid}"),
        ToLearner::Snap(zxid) => format!("SNAP of {zxid}"),
        ToLearner::NewLeader { epoch, .. } => format!("NEWLEADER epoch {}", epoch.0),
        ToLearner::UpToDate => "UPTODATE".into(),
        ToLearner::Proposal(zxid, txn) => format!("PROPOSAL {zxid} {}", change(txn)),
        ToLearner::Commit { zxid, leader } => format!("COMMIT {zxid}{}", activation(leader)),
        ToLearner::Inform { zxid, txn, leader } => {
            format!("INFORM {zxid} {}{}", change(txn), activation(leader))
        }
        ToLearner::Admit { is_admitted, .. } => format!("ADMIT {is_admitted}"),
        ToLearner::Ping(_) | ToLearner::PingObserver { .. } => return None,
        ToLearner::Revalidated { valid, .. } => format!("REVALIDATE {valid}"),
        ToLearner::Sync => "SYNC".into(),
    })
}

fn change(txn: &[u8]) -> String {
    let txn = Txn::decode(txn).unwrap();
    match txn.change {
        Change::Create { path, .. } => format!("create {}", path.escape_ascii()),
        Change::SetData { path, .. } => format!("setData {}", path.escape_ascii()),
        Change::Reconfig { membership } => format!(
            "reconfig to {}",
            voters(&Membership::parse(membership).unwrap())
        ),
        Change::Multi(multi) => format!("multi of {}", multi.changes().count()),
        Change::CreateSession { timeout_ms: 0 } => "createSession with no timeout".into(),
        Change::CreateSession { .. } => "createSession".into(),
        Change::CloseSession { .. } => "closeSession".into(),
        Change::Error(_) if txn.header.cxid == xid::NO_OP => "no-op".into(),
        Change::Error(code) => format!("error {}", code.0),
        other => panic!("no command makes {other:?}"),
    }
}

pub fn voters(membership: &Membership) -> String {
    format!(
        "voters {:?}",
        Vec::from_iter(membership.voters().map(|id| id.0))
    )
}
