//! The few requests that the load generator sends, and their bytes.

use crate::wire::codes::op;
use crate::wire::jute::Writer;

const ANY_VERSION: i32 = -1;
const ALL_PERMISSIONS: i32 = 31;
const PERSISTENT: i32 = 0;
/// Servers lower this to their own maximum.
const SESSION_TIMEOUT_MS: i32 = 60_000;

#[derive(Clone, Copy, Debug)]
pub enum Request<'a> {
    Create {
        path: &'a [u8],
        value: &'a [u8],
    },
    Set {
        path: &'a [u8],
        value: &'a [u8],
    },
    Get {
        path: &'a [u8],
    },
    /// A get that leaves a watch.
    Watch {
        path: &'a [u8],
    },
    List {
        path: &'a [u8],
    },
    /// Sets each of `paths`, which lie end to end and are `path_bytes` long.
    Multi {
        paths: &'a [u8],
        path_bytes: usize,
        value: &'a [u8],
    },
    Delete {
        path: &'a [u8],
    },
    Sync,
    Ping,
    Close,
}

impl Request<'_> {
    #[inline]
    pub fn encode(self, xid: i32, out: &mut Vec<u8>) {
        out.sized(|out| {
            out.int(xid);
            match self {
                Request::Create { path, value } => {
                    out.int(op::CREATE).bytes(path).bytes(value);
                    out.count(1)
                        .int(ALL_PERMISSIONS)
                        .bytes(b"world")
                        .bytes(b"anyone");
                    out.int(PERSISTENT)
                }
                Request::Set { path, value } => out
                    .int(op::SET_DATA)
                    .bytes(path)
                    .bytes(value)
                    .int(ANY_VERSION),
                Request::Get { path } => out.int(op::GET_DATA).bytes(path).bool(false),
                Request::Watch { path } => out.int(op::GET_DATA).bytes(path).bool(true),
                Request::List { path } => out.int(op::GET_CHILDREN).bytes(path).bool(false),
                Request::Multi {
                    paths,
                    path_bytes,
                    value,
                } => {
                    out.int(op::MULTI);
                    for path in paths.chunks(path_bytes) {
                        out.int(op::SET_DATA).bool(false).int(-1);
                        out.bytes(path).bytes(value).int(ANY_VERSION);
                    }
                    out.int(-1).bool(true).int(-1)
                }
                Request::Sync => out.int(op::SYNC).bytes(b"/"),
                Request::Delete { path } => out.int(op::DELETE).bytes(path).int(ANY_VERSION),
                Request::Ping => out.int(op::PING),
                Request::Close => out.int(op::CLOSE_SESSION),
            };
        });
    }
}

/// Asks for a new session: no protocol version, zxid, id or password yet, and not read-only.
pub fn encode_handshake(out: &mut Vec<u8>) {
    out.sized(|out| {
        out.int(0)
            .long(0)
            .int(SESSION_TIMEOUT_MS)
            .long(0)
            .bytes(&[0; 16])
            .bool(false);
    });
}
