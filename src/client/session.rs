//! A client's side of the handshake.

use std::time::Duration;

use crate::id::{SessionId, Zxid};
use crate::wire::jute::{DecodeError, Decoded, Reader, Writer};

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
    pub fn encode_handshake(&self, timeout: Duration, out: &mut Vec<u8>) {
        out.sized(|out| {
            out.int(0)
                .u64(self.last_seen.0)
                .int(timeout.as_millis() as i32);
            out.u64(self.id.0).bytes(&self.password).bool(false);
        });
    }

    /// Takes in the reply. Returns the timeout that the server has chosen, unless the session has expired.
    pub fn accept(&mut self, reply: &[u8]) -> Decoded<Option<Duration>> {
        let mut reply = Reader::new(reply);
        let (_version, timeout_ms) = (reply.int()?, reply.int()?);
        if timeout_ms <= 0 {
            return Ok(None);
        }
        self.id = SessionId(reply.u64()?);
        self.password =
            (reply.bytes()?.try_into()).map_err(|_| DecodeError::Invalid("password"))?;
        Ok(Some(Duration::from_millis(timeout_ms as u64)))
    }
}
