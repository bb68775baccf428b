//! The first frame in each direction.

use std::time::Duration;

use super::jute::{Decoded, Reader, Writer};
use crate::id::SessionId;

#[derive(Debug, PartialEq, Eq)]
pub struct ConnectRequest<'a> {
    /// Signed, as Java compares it.
    pub last_zxid_seen: i64,
    pub timeout: Duration,
    pub session: SessionId,
    pub password: Option<&'a [u8]>,
    /// Absent from the oldest clients, which must then get no such byte back.
    pub read_only: Option<bool>,
}

impl<'a> ConnectRequest<'a> {
    pub fn decode(frame: &'a [u8]) -> Decoded<Self> {
        let mut input = Reader::new(frame);
        let _protocol_version = input.int()?;
        Ok(ConnectRequest {
            last_zxid_seen: input.long()?,
            timeout: Duration::from_millis(input.int()?.max(0) as u64),
            session: SessionId(input.u64()?),
            password: input.nullable()?,
            read_only: input.bool().ok(),
        })
    }
}

pub struct ConnectReply {
    pub timeout: Duration,
    pub session: SessionId,
    pub password: [u8; 16],
}

impl ConnectReply {
    /// Tells a client that its session is gone.
    pub const EXPIRED: ConnectReply = ConnectReply {
        timeout: Duration::ZERO,
        session: SessionId::NONE,
        password: [0; 16],
    };

    pub fn encode(&self, read_only: Option<bool>, out: &mut Vec<u8>) {
        out.sized(|out| {
            out.int(0).int(self.timeout.as_millis() as i32);
            out.u64(self.session.0).bytes(&self.password);
            if let Some(read_only) = read_only {
                out.bool(read_only);
            }
        });
    }
}
