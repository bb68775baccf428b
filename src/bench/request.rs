//! The few requests that the load generator sends, and their bytes.

use super::args::Auth;
use crate::id::{SessionId, Zxid};
use crate::wire::codes::op;
use crate::wire::jute::Writer;
use crate::wire::records::AclList;

const ANY_VERSION: i32 = -1;
/// Servers lower this to their own maximum.
const SESSION_TIMEOUT_MS: i32 = 60_000;

#[derive(Clone, Copy, Debug)]
pub enum Request<'a> {
    Create(NewNode<'a>),
    Set {
        path: &'a [u8],
        value: &'a [u8],
    },
    Get {
        path: &'a [u8],
        watch: bool,
    },
    Exists {
        path: &'a [u8],
        watch: bool,
    },
    List {
        path: &'a [u8],
        watch: bool,
    },
    /// Sets each of `paths`, which lie end to end and are `path_bytes` long.
    Multi {
        paths: &'a [u8],
        path_bytes: usize,
        value: &'a [u8],
    },
    /// A multi of these operations, in this order.
    Transaction {
        check: &'a [u8],
        create: NewNode<'a>,
        set: (&'a [u8], &'a [u8]),
        delete: Option<&'a [u8]>,
    },
    Delete {
        path: &'a [u8],
    },
    Auth(&'a Auth),
    Sync,
    Ping,
    Close,
}

#[derive(Clone, Copy, Debug)]
pub struct NewNode<'a> {
    pub path: &'a [u8],
    pub value: &'a [u8],
    pub acl: AclList<'a>,
    pub is_ephemeral: bool,
    pub is_sequential: bool,
}

impl<'a> NewNode<'a> {
    pub fn persistent(path: &'a [u8], value: &'a [u8], acl: AclList<'a>) -> NewNode<'a> {
        NewNode {
            path,
            value,
            acl,
            is_ephemeral: false,
            is_sequential: false,
        }
    }

    #[inline]
    fn encode(self, out: &mut Vec<u8>) -> &mut Vec<u8> {
        let flags = i32::from(self.is_ephemeral) | i32::from(self.is_sequential) << 1;
        out.bytes(self.path)
            .bytes(self.value)
            .raw(self.acl.0)
            .int(flags)
    }
}

impl Request<'_> {
    #[inline]
    pub fn encode(self, xid: i32, out: &mut Vec<u8>) {
        out.sized(|out| {
            out.int(xid);
            match self {
                Request::Create(node) => node.encode(out.int(op::CREATE)),
                Request::Set { path, value } => out
                    .int(op::SET_DATA)
                    .bytes(path)
                    .bytes(value)
                    .int(ANY_VERSION),
                Request::Get { path, watch } => out.int(op::GET_DATA).bytes(path).bool(watch),
                Request::Exists { path, watch } => out.int(op::EXISTS).bytes(path).bool(watch),
                Request::List { path, watch } => out.int(op::GET_CHILDREN).bytes(path).bool(watch),
                Request::Multi {
                    paths,
                    path_bytes,
                    value,
                } => {
                    out.int(op::MULTI);
                    for path in paths.chunks(path_bytes) {
                        entry(out, op::SET_DATA)
                            .bytes(path)
                            .bytes(value)
                            .int(ANY_VERSION);
                    }
                    end_multi(out)
                }
                Request::Transaction {
                    check,
                    create,
                    set: (path, value),
                    delete,
                } => {
                    entry(out.int(op::MULTI), op::CHECK)
                        .bytes(check)
                        .int(ANY_VERSION);
                    create.encode(entry(out, op::CREATE));
                    entry(out, op::SET_DATA)
                        .bytes(path)
                        .bytes(value)
                        .int(ANY_VERSION);
                    if let Some(path) = delete {
                        entry(out, op::DELETE).bytes(path).int(ANY_VERSION);
                    }
                    end_multi(out)
                }
                Request::Sync => out.int(op::SYNC).bytes(b"/"),
                Request::Delete { path } => out.int(op::DELETE).bytes(path).int(ANY_VERSION),
                Request::Auth(Auth {
                    scheme,
                    credentials,
                }) => out
                    .int(op::AUTH)
                    .int(0)
                    .bytes(scheme.as_bytes())
                    .bytes(credentials.as_bytes()),
                Request::Ping => out.int(op::PING),
                Request::Close => out.int(op::CLOSE_SESSION),
            };
        });
    }
}

#[inline]
fn entry(out: &mut Vec<u8>, op: i32) -> &mut Vec<u8> {
    out.int(op).bool(false).int(-1)
}

#[inline]
fn end_multi(out: &mut Vec<u8>) -> &mut Vec<u8> {
    out.int(-1).bool(true).int(-1)
}

/// What a handshake shows to resume a session.
#[derive(Clone, Copy)]
pub struct Session {
    pub id: SessionId,
    pub password: [u8; 16],
    pub last_seen: Zxid,
}

impl Session {
    /// It asks for a new one.
    pub const NONE: Session = Session {
        id: SessionId::NONE,
        password: [0; 16],
        last_seen: Zxid::ZERO,
    };

    /// No protocol version, and not read-only.
    pub fn encode_handshake(&self, out: &mut Vec<u8>) {
        out.sized(|out| {
            out.int(0).u64(self.last_seen.0).int(SESSION_TIMEOUT_MS);
            out.u64(self.id.0).bytes(&self.password).bool(false);
        });
    }
}
