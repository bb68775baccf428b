//! What the server sends after the handshake, decoded strictly: no byte goes unread.

use super::jute::Reader;
use super::{Acl, Blob, err, op};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    Reply(Reply),
    Event(Event),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub xid: i32,
    pub zxid: i64,
    pub err: i32,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub zxid: i64,
    pub kind: i32,
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    Empty,
    Path(Blob, Option<Stat>),
    Stat(Stat),
    Data(Blob, Stat),
    Acl(Vec<Acl>, Stat),
    /// Children or ephemerals.
    Names(Vec<String>, Option<Stat>),
    Number(i32),
    Token(Blob),
    /// Scheme and user.
    Identities(Vec<(String, String)>),
    Multi(Vec<Outcome>),
}

/// One op's result in a multi.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub op: i32,
    pub err: i32,
    pub body: Body,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub czxid: i64,
    pub mzxid: i64,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    pub cversion: i32,
    pub aversion: i32,
    pub ephemeral_owner: i64,
    pub data_length: i32,
    pub num_children: i32,
    pub pzxid: i64,
}

impl Reply {
    pub(super) fn decode(op: i32, frame: &[u8]) -> Reply {
        let mut input = Reader(frame);
        let (xid, zxid, err) = (input.int(), input.long(), input.int());
        // A failed SASL step is the one error that has a body.
        let has_body = err == err::OK || (op == op::SASL && !input.0.is_empty());
        let body = if has_body {
            Body::read(op, &mut input)
        } else {
            Body::Empty
        };
        // ZooKeeper leaves the results so far behind a multiRead that throws; no client reads them.
        if (op, err) != (op::MULTI_READ, err::MARSHALLING) {
            input.finish();
        }
        Reply {
            xid,
            zxid,
            err,
            body,
        }
    }
}

impl Event {
    pub(super) fn decode(frame: &[u8]) -> Event {
        const SYNC_CONNECTED: i32 = 3;
        let mut input = Reader(frame);
        let (_xid, zxid, err) = (input.int(), input.long(), input.int());
        let (kind, state, path) = (input.int(), input.int(), input.string());
        assert_eq!((err, state), (err::OK, SYNC_CONNECTED), "event for {path}");
        input.finish();
        Event { zxid, kind, path }
    }
}

impl Body {
    fn read(op: i32, input: &mut Reader) -> Body {
        match op {
            op::CREATE | op::SYNC => Body::Path(input.blob(), None),
            op::CREATE2 | op::CREATE_CONTAINER | op::CREATE_TTL => {
                Body::Path(input.blob(), Some(Stat::read(input)))
            }
            op::EXISTS | op::SET_DATA | op::SET_ACL => Body::Stat(Stat::read(input)),
            op::GET_DATA | op::RECONFIG => Body::Data(input.blob(), Stat::read(input)),
            op::GET_ACL => {
                let acl = input.list(|input| Acl {
                    perms: input.int(),
                    scheme: input.blob(),
                    id: input.blob(),
                });
                Body::Acl(acl, Stat::read(input))
            }
            op::GET_CHILDREN | op::GET_EPHEMERALS => Body::Names(input.list(Reader::string), None),
            op::GET_CHILDREN2 => Body::Names(input.list(Reader::string), Some(Stat::read(input))),
            op::GET_ALL_CHILDREN_NUMBER | op::ADD_WATCH | op::ERROR => Body::Number(input.int()),
            op::SASL => Body::Token(input.blob()),
            op::WHO_AM_I => Body::Identities(input.list(|input| (input.string(), input.string()))),
            op::MULTI | op::MULTI_READ => {
                Body::Multi(std::iter::from_fn(|| Outcome::read(input)).collect())
            }
            _ => Body::Empty,
        }
    }
}

impl Outcome {
    pub fn error(err: i32) -> Outcome {
        Outcome {
            op: op::ERROR,
            err,
            body: Body::Number(err),
        }
    }

    fn read(input: &mut Reader) -> Option<Outcome> {
        let (op, done, err) = (input.int(), input.bool(), input.int());
        if done {
            assert_eq!((op, err), (-1, -1), "the end of a multi");
            return None;
        }
        Some(Outcome {
            op,
            err,
            body: Body::read(op, input),
        })
    }
}

impl Stat {
    fn read(input: &mut Reader) -> Stat {
        Stat {
            czxid: input.long(),
            mzxid: input.long(),
            ctime: input.long(),
            mtime: input.long(),
            version: input.int(),
            cversion: input.int(),
            aversion: input.int(),
            ephemeral_owner: input.long(),
            data_length: input.int(),
            num_children: input.int(),
            pzxid: input.long(),
        }
    }
}
