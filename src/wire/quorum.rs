//! The quorum port. A packet is a type, a zxid, data and identities, with no length before it.

use std::time::Duration;

use super::codes::{op, xid};
use super::jute::{DecodeError, Decoded, Reader, Writer};
use crate::id::{ConnId, Epoch, ServerId, SessionId, Zxid};

const PROTOCOL_VERSION: i32 = 0x10000;
/// Follows the raw snapshot that comes after [`ToLearner::Snap`].
pub const SNAP_SIGNATURE: &[u8] = b"\0\0\0\x0aBenWasHere";

mod kind {
    pub const REQUEST: i32 = 1;
    pub const PROPOSAL: i32 = 2;
    pub const ACK: i32 = 3;
    pub const COMMIT: i32 = 4;
    pub const PING: i32 = 5;
    pub const REVALIDATE: i32 = 6;
    pub const SYNC: i32 = 7;
    pub const INFORM: i32 = 8;
    pub const COMMIT_AND_ACTIVATE: i32 = 9;
    pub const NEW_LEADER: i32 = 10;
    pub const FOLLOWER_INFO: i32 = 11;
    pub const UP_TO_DATE: i32 = 12;
    pub const DIFF: i32 = 13;
    pub const TRUNC: i32 = 14;
    pub const SNAP: i32 = 15;
    pub const OBSERVER_INFO: i32 = 16;
    pub const LEADER_INFO: i32 = 17;
    pub const ACK_EPOCH: i32 = 18;
    pub const INFORM_AND_ACTIVATE: i32 = 19;
    /// These are ringkeeper's own, and go only to a peer that has made a claim.
    pub const CLAIM: i32 = 0x524b;
    pub const STAND_ASIDE: i32 = 0x524c;
    pub const ASK_TO_LEAD: i32 = 0x524d;
    pub const OBSERVER: i32 = 0x524e;
    pub const VIA: i32 = 0x524f;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToLearner<'a> {
    /// With the leader's claim, in trailing bytes that ZooKeeper neither sends nor reads.
    LeaderInfo(Epoch, &'a [u8]),
    /// The leader's claim again, and then the passwords: before a sync, and whenever either changes.
    Claim(&'a [u8]),
    Diff(Zxid),
    Trunc(Zxid),
    Snap(Zxid),
    NewLeader {
        epoch: Epoch,
        membership: &'a [u8],
    },
    UpToDate,
    Proposal(Zxid, &'a [u8]),
    /// `leader` is set when the txn is a reconfig, and names who leads from then on.
    Commit {
        zxid: Zxid,
        leader: Option<ServerId>,
    },
    /// A proposal and its commit in one, for observers.
    Inform {
        zxid: Zxid,
        txn: &'a [u8],
        leader: Option<ServerId>,
    },
    Ping(Zxid),
    Revalidated {
        session: SessionId,
        valid: bool,
    },
    Sync,
    /// A handover follows, in which another member is to be elected.
    StandAside,
    /// To an observer master: the observer on this link of its own may serve, or else must be dropped.
    Admit {
        link: ConnId,
        is_admitted: bool,
    },
    /// To an observer master: a ping to pass on.
    PingObserver {
        link: ConnId,
        zxid: Zxid,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToLeader<'a> {
    Info {
        id: ServerId,
        observer: bool,
        accepted: Epoch,
        membership_version: Zxid,
        /// Trailing bytes, as in [`ToLearner::LeaderInfo`].
        claim: &'a [u8],
    },
    /// `current` is absent if the learner had accepted this epoch before, and so promises nothing new.
    AckEpoch {
        last: Zxid,
        current: Option<Epoch>,
    },
    /// Of a proposal or, with counter 0, of NEWLEADER.
    Ack(Zxid),
    /// The sessions heard from, encoded; see [`touches`].
    Ping(&'a [u8]),
    Revalidate {
        session: SessionId,
        timeout: Duration,
    },
    Request(Forwarded<&'a [u8]>),
    /// An operator wants the sender to lead.
    AskToLead,
    /// From an observer master: how the observer on this link of its own stands.
    Observer {
        link: ConnId,
        id: ServerId,
        is_zookeeper: bool,
        presence: Presence,
    },
    /// From an observer master: the next packet is that of the observer on this link.
    Via(ConnId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// It waits for its history.
    Waiting = 0,
    /// It holds that, and waits to be admitted.
    Synced = 1,
    Gone = 2,
}

/// A client's request, on its way from a learner to the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Forwarded<B> {
    pub session: SessionId,
    pub cxid: i32,
    pub op: i32,
    pub body: B,
    /// An encoded list of scheme and id.
    pub identities: B,
}

impl Forwarded<&'static [u8]> {
    /// A write that every leader, ZooKeeper included, turns into an error txn: it deletes `/./.`,
    /// whose parent cannot exist.
    pub fn no_op(session: SessionId) -> Self {
        Forwarded {
            session,
            cxid: xid::NO_OP,
            op: op::DELETE,
            body: b"\0\0\0\x04/./.\xff\xff\xff\xff",
            identities: &[0xff; 4],
        }
    }

    /// A sync that the server asks for itself.
    pub fn sync() -> Self {
        Forwarded {
            op: op::SYNC,
            body: b"\0\0\0\x01/",
            ..Forwarded::no_op(SessionId::NONE)
        }
    }
}

struct Packet<'a> {
    kind: i32,
    zxid: Zxid,
    data: Reader<'a>,
    identities: &'a [u8],
}

impl<'a> Packet<'a> {
    /// `Truncated` from here means only that more bytes are needed.
    #[inline]
    fn decode(input: &mut Reader<'a>, data_bytes_max: usize) -> Decoded<Packet<'a>> {
        let kind = input.int()?;
        if !(kind::REQUEST..=kind::INFORM_AND_ACTIVATE).contains(&kind)
            && !(kind::CLAIM..=kind::VIA).contains(&kind)
        {
            return Err(DecodeError::Invalid("packet type"));
        }
        let (zxid, data) = (
            Zxid(input.u64()?),
            Reader::new(input.at_most(data_bytes_max)?),
        );
        let available = input.rest().len();
        match input.list(identity) {
            Err(DecodeError::Truncated) if available > data_bytes_max => {
                Err(DecodeError::Invalid("list of identities"))
            }
            identities => Ok(Packet {
                kind,
                zxid,
                data,
                identities: identities?,
            }),
        }
    }
}

/// One scheme and id of a forwarded request.
pub fn identity<'a>(input: &mut Reader<'a>) -> Decoded<(&'a [u8], &'a [u8])> {
    Ok((input.bytes()?, input.bytes()?))
}

/// A whole packet whose data is cut short is wrong, not early.
fn complete<T>(decoded: Decoded<T>) -> Decoded<T> {
    decoded.map_err(|error| {
        if error == DecodeError::Truncated {
            DecodeError::Invalid("packet length")
        } else {
            error
        }
    })
}

#[inline]
fn bare(out: &mut Vec<u8>, kind: i32, zxid: Zxid) {
    out.int(kind).u64(zxid.0).int(-1).int(-1);
}

#[inline]
fn with_data(
    out: &mut Vec<u8>,
    kind: i32,
    zxid: Zxid,
    data: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>,
) {
    out.int(kind).u64(zxid.0).sized(|out| _ = data(out));
    out.int(-1);
}

impl<'a> ToLearner<'a> {
    #[inline]
    pub fn decode(input: &mut Reader<'a>, data_bytes_max: usize) -> Decoded<Self> {
        complete(Self::of(Packet::decode(input, data_bytes_max)?))
    }

    #[inline]
    fn of(
        Packet {
            kind,
            zxid,
            mut data,
            ..
        }: Packet<'a>,
    ) -> Decoded<Self> {
        let activates = matches!(kind, kind::COMMIT_AND_ACTIVATE | kind::INFORM_AND_ACTIVATE);
        let leader = activates.then(|| data.long().map(ServerId)).transpose()?;
        Ok(match kind {
            kind::LEADER_INFO => {
                ToLearner::LeaderInfo(zxid.epoch(), data.rest().get(4..).unwrap_or_default())
            }
            kind::CLAIM => ToLearner::Claim(data.rest()),
            kind::DIFF => ToLearner::Diff(zxid),
            kind::TRUNC => ToLearner::Trunc(zxid),
            kind::SNAP => ToLearner::Snap(zxid),
            kind::NEW_LEADER => ToLearner::NewLeader {
                epoch: zxid.epoch(),
                membership: data.rest(),
            },
            kind::UP_TO_DATE => ToLearner::UpToDate,
            kind::PROPOSAL => ToLearner::Proposal(zxid, data.rest()),
            kind::COMMIT | kind::COMMIT_AND_ACTIVATE => ToLearner::Commit { zxid, leader },
            kind::INFORM | kind::INFORM_AND_ACTIVATE => ToLearner::Inform {
                zxid,
                txn: data.rest(),
                leader,
            },
            kind::PING => ToLearner::Ping(zxid),
            kind::REVALIDATE => ToLearner::Revalidated {
                session: SessionId(data.u64()?),
                valid: data.bool()?,
            },
            kind::SYNC => ToLearner::Sync,
            kind::STAND_ASIDE => ToLearner::StandAside,
            kind::OBSERVER => ToLearner::Admit {
                link: ConnId(data.u64()?),
                is_admitted: data.bool()?,
            },
            kind::VIA => ToLearner::PingObserver {
                link: ConnId(data.u64()?),
                zxid,
            },
            _ => return Err(DecodeError::Invalid("packet type")),
        })
    }

    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::Claim(claim) => with_data(out, kind::CLAIM, Zxid::ZERO, |out| out.raw(claim)),
            Self::LeaderInfo(epoch, claim) => {
                with_data(out, kind::LEADER_INFO, Zxid::new(epoch, 0), |out| {
                    out.int(PROTOCOL_VERSION).raw(claim)
                })
            }
            Self::Diff(zxid) => bare(out, kind::DIFF, zxid),
            Self::Trunc(zxid) => bare(out, kind::TRUNC, zxid),
            Self::Snap(zxid) => bare(out, kind::SNAP, zxid),
            Self::NewLeader { epoch, membership } => {
                with_data(out, kind::NEW_LEADER, Zxid::new(epoch, 0), |out| {
                    out.raw(membership)
                })
            }
            Self::UpToDate => bare(out, kind::UP_TO_DATE, Zxid::UNKNOWN),
            Self::Proposal(zxid, txn) => with_data(out, kind::PROPOSAL, zxid, |out| out.raw(txn)),
            Self::Commit { zxid, leader: None } => bare(out, kind::COMMIT, zxid),
            Self::Commit {
                zxid,
                leader: Some(leader),
            } => with_data(out, kind::COMMIT_AND_ACTIVATE, zxid, |out| {
                out.long(leader.0)
            }),
            Self::Inform {
                zxid,
                txn,
                leader: None,
            } => with_data(out, kind::INFORM, zxid, |out| out.raw(txn)),
            Self::Inform {
                zxid,
                txn,
                leader: Some(leader),
            } => {
                with_data(out, kind::INFORM_AND_ACTIVATE, zxid, |out| {
                    out.long(leader.0).raw(txn)
                });
            }
            Self::Ping(zxid) => bare(out, kind::PING, zxid),
            Self::Revalidated { session, valid } => {
                with_data(out, kind::REVALIDATE, Zxid::UNKNOWN, |out| {
                    out.u64(session.0).bool(valid)
                })
            }
            Self::StandAside => bare(out, kind::STAND_ASIDE, Zxid::ZERO),
            Self::Admit { link, is_admitted } => {
                with_data(out, kind::OBSERVER, Zxid::ZERO, |out| {
                    out.u64(link.0).bool(is_admitted)
                })
            }
            Self::PingObserver { link, zxid } => {
                with_data(out, kind::VIA, zxid, |out| out.u64(link.0))
            }
            Self::Sync => bare(out, kind::SYNC, Zxid::ZERO),
        }
    }
}

impl<'a> ToLeader<'a> {
    #[inline]
    pub fn decode(input: &mut Reader<'a>, data_bytes_max: usize) -> Decoded<Self> {
        complete(Self::of(Packet::decode(input, data_bytes_max)?))
    }

    #[inline]
    fn of(
        Packet {
            kind,
            zxid,
            mut data,
            identities,
        }: Packet<'a>,
    ) -> Decoded<Self> {
        // An empty Java member with `db.autocreate=false` gives -1 for all, and promises nothing.
        let known = |zxid: Zxid| (zxid.0 as i64 >= 0).then_some(zxid);
        Ok(match kind {
            kind::FOLLOWER_INFO | kind::OBSERVER_INFO => {
                let (id, protocol) = (ServerId(data.long()?), data.int()?);
                if protocol < PROTOCOL_VERSION {
                    return Err(DecodeError::Invalid("protocol version"));
                }
                let observer = kind == kind::OBSERVER_INFO;
                ToLeader::Info {
                    id,
                    observer,
                    accepted: known(zxid).unwrap_or_default().epoch(),
                    membership_version: Zxid(data.u64()?),
                    claim: data.rest(),
                }
            }
            kind::ACK_EPOCH => ToLeader::AckEpoch {
                last: known(zxid).unwrap_or_default(),
                current: known(zxid).and(u32::try_from(data.int()?).ok()).map(Epoch),
            },
            kind::ASK_TO_LEAD => ToLeader::AskToLead,
            kind::OBSERVER => ToLeader::Observer {
                link: ConnId(data.u64()?),
                id: ServerId(data.long()?),
                is_zookeeper: data.bool()?,
                presence: *[Presence::Waiting, Presence::Synced, Presence::Gone]
                    .get(data.u32()? as usize)
                    .ok_or(DecodeError::Invalid("state of an observer"))?,
            },
            kind::VIA => ToLeader::Via(ConnId(data.u64()?)),
            kind::ACK => ToLeader::Ack(zxid),
            kind::PING => ToLeader::Ping(data.rest()),
            kind::REVALIDATE => {
                let (session, timeout) = touch(&mut data)?;
                ToLeader::Revalidate { session, timeout }
            }
            kind::REQUEST => {
                let (session, cxid, op) = (SessionId(data.u64()?), data.int()?, data.int()?);
                ToLeader::Request(Forwarded {
                    session,
                    cxid,
                    op,
                    body: data.rest(),
                    identities,
                })
            }
            _ => return Err(DecodeError::Invalid("packet type")),
        })
    }

    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::Info {
                id,
                observer,
                accepted,
                membership_version,
                claim,
            } => {
                let kind = if observer {
                    kind::OBSERVER_INFO
                } else {
                    kind::FOLLOWER_INFO
                };
                with_data(out, kind, Zxid::new(accepted, 0), |out| {
                    out.long(id.0)
                        .int(PROTOCOL_VERSION)
                        .u64(membership_version.0)
                        .raw(claim)
                });
            }
            Self::AckEpoch { last, current } => {
                with_data(out, kind::ACK_EPOCH, last, |out| {
                    out.int(current.map_or(-1, |epoch| epoch.0 as i32))
                });
            }
            Self::AskToLead => bare(out, kind::ASK_TO_LEAD, Zxid::ZERO),
            Self::Observer {
                link,
                id,
                is_zookeeper,
                presence,
            } => with_data(out, kind::OBSERVER, Zxid::ZERO, |out| {
                out.u64(link.0)
                    .long(id.0)
                    .bool(is_zookeeper)
                    .u32(presence as u32)
            }),
            Self::Via(link) => with_data(out, kind::VIA, Zxid::ZERO, |out| out.u64(link.0)),
            Self::Ack(zxid) => bare(out, kind::ACK, zxid),
            // Java needs empty data here, not null.
            Self::Ping(touches) => with_data(out, kind::PING, Zxid::ZERO, |out| out.raw(touches)),
            Self::Revalidate { session, timeout } => {
                with_data(out, kind::REVALIDATE, Zxid::UNKNOWN, |out| {
                    encode_touch(out, session, timeout)
                })
            }
            Self::Request(Forwarded {
                session,
                cxid,
                op,
                body,
                identities,
            }) => {
                out.int(kind::REQUEST)
                    .u64(Zxid::UNKNOWN.0)
                    .sized(|out| _ = out.u64(session.0).int(cxid).int(op).raw(body));
                out.raw(identities);
            }
        }
    }
}

fn touch(input: &mut Reader<'_>) -> Decoded<(SessionId, Duration)> {
    Ok((
        SessionId(input.u64()?),
        Duration::from_millis(input.int()?.max(0) as u64),
    ))
}

pub fn encode_touch(out: &mut Vec<u8>, session: SessionId, timeout: Duration) -> &mut Vec<u8> {
    out.u64(session.0).int(timeout.as_millis() as i32)
}

/// The sessions in a ping's reply, each with its timeout.
pub fn touches(data: &[u8]) -> impl Iterator<Item = (SessionId, Duration)> {
    let mut input = Reader::new(data);
    std::iter::from_fn(move || touch(&mut input).ok())
}
