//! Replies and watch events, written straight into a connection's outgoing bytes.

use super::codes::{Code, EventKind, op, xid};
use super::jute::Writer;
use crate::id::Zxid;

/// The state that every event reports: SyncConnected.
const CONNECTED: i32 = 3;

/// A reply with what `body` writes, or with only its error.
#[inline]
pub fn reply(
    out: &mut Vec<u8>,
    xid: i32,
    zxid: Zxid,
    body: impl FnOnce(&mut Vec<u8>) -> Result<(), Code>,
) {
    out.sized(|out| {
        let code_at = out.int(xid).u64(zxid.0).len();
        if let Err(code) = body(out.int(Code::OK.0)) {
            out.truncate(code_at);
            out.int(code.0);
        }
    });
}

pub fn event(out: &mut Vec<u8>, zxid: Zxid, kind: EventKind, path: &[u8]) {
    reply(out, xid::EVENT, zxid, |out| {
        out.int(kind as i32).int(CONNECTED).bytes(path);
        Ok(())
    });
}

/// Starts the result of one operation of a multi.
pub fn multi_result(out: &mut Vec<u8>, code: i32) -> &mut Vec<u8> {
    out.int(code).bool(false).int(Code::OK.0)
}

pub fn multi_error(out: &mut Vec<u8>, code: Code) {
    out.int(op::ERROR).bool(false).int(code.0).int(code.0);
}

/// In a multiRead, for a client that speaks Keeper's dialect.
pub fn keeper_multi_error(out: &mut Vec<u8>, opcode: i32, code: Code) {
    out.int(opcode).bool(false).int(code.0);
}

pub fn multi_end(out: &mut Vec<u8>) {
    out.int(-1).bool(true).int(-1);
}
