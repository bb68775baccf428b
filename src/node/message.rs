//! What the roles send each other, and which role carries out each of the processor's effects.

use crate::config::{Address, Membership};
use crate::id::ConnId;
use crate::processor::{self, Input};
use crate::store::maintenance::{Request, Rewrite};
use crate::store::{LogEnd, Segment};
use crate::transport::{Outbound, Sockets};
use crate::txn::Txns;
use crate::zab::Effect;

/// A message with the role that it is for.
pub enum Message {
    /// For the network shard with this index.
    Shard(usize, ToShard),
    Processor(Input),
    Log(ToLog),
    Background(ToBackground),
}

pub enum ToShard {
    Socket(ConnId, Outbound),
    /// With the bytes to send before a login, if members log in.
    Dial(ConnId, Address, Box<[u8]>),
    /// This membership is now in force.
    Listen(Box<Membership>),
}

pub enum ToLog {
    Append(Txns),
    /// A snapshot falls after the txns appended so far.
    MarkSnapshot,
    /// Start a new segment.
    Roll,
    /// Suspend the log, so that the background role can cut or replace it.
    Rewrite(Rewrite),
    /// Finish the writes in flight, and have the background role seal the log.
    Stop,
    /// From the background role: a segment that is pre-written and listed in the manifest.
    Spare(Segment),
    /// From the background role: the rewrite is over, and the log goes on from here.
    Resume(LogEnd),
}

pub enum ToBackground {
    Maintenance(Request),
    SaveMembership {
        membership: Membership,
        committed: bool,
    },
}

/// Reaches the clients' sockets by messages alone, as for shards that run on other cores.
pub struct SendToShards<F>(pub F);

impl<F: FnMut(Message)> Sockets for SendToShards<F> {
    fn write_now(&mut self, _: ConnId, _: &[u8], _: usize) -> Option<usize> {
        None
    }

    #[inline]
    fn send(&mut self, conn: ConnId, outbound: Outbound) {
        self.0(Message::Shard(
            conn.shard(),
            ToShard::Socket(conn, outbound),
        ));
    }
}

impl From<processor::Effect> for Message {
    #[inline]
    fn from(effect: processor::Effect) -> Message {
        match effect {
            processor::Effect::Zab(effect) => effect.into(),
            processor::Effect::MarkSnapshot => Message::Log(ToLog::MarkSnapshot),
            processor::Effect::WriteSnapshot(state) => Request::Snapshot(state).into(),
        }
    }
}

impl From<Effect> for Message {
    #[inline]
    fn from(effect: Effect) -> Message {
        match effect {
            Effect::Socket(conn, outbound) => {
                Message::Shard(conn.shard(), ToShard::Socket(conn, outbound))
            }
            Effect::Dial(conn, address, opening) => {
                Message::Shard(conn.shard(), ToShard::Dial(conn, address, opening))
            }
            // The first shard has the listening sockets.
            Effect::Listen(membership) => Message::Shard(0, ToShard::Listen(Box::new(membership))),
            Effect::Append(txns, _) => Message::Log(ToLog::Append(txns)),
            Effect::Roll => Message::Log(ToLog::Roll),
            Effect::Stop => Message::Log(ToLog::Stop),
            Effect::Rewrite(rewrite) => Message::Log(ToLog::Rewrite(rewrite)),
            Effect::Maintenance(request) => request.into(),
            Effect::SaveMembership {
                membership,
                committed,
            } => Message::Background(ToBackground::SaveMembership {
                membership,
                committed,
            }),
        }
    }
}

impl From<Request> for Message {
    fn from(request: Request) -> Message {
        Message::Background(ToBackground::Maintenance(request))
    }
}
