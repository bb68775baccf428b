//! The packets in which members log in to each other, before a link carries anything else.

use super::jute::{DecodeError, Decoded, Reader, Writer};

/// Starts every packet, and nothing else that a member sends.
pub const MAGIC: [u8; 8] = 0x5f24_3501_3501_edcc_u64.to_be_bytes();
/// Windows bounds its Kerberos tickets at 48000 bytes.
const TOKEN_BYTES_MAX: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    InProgress = 0,
    Success = 1,
    Error = -1,
}

pub struct AuthPacket {
    pub status: Status,
    pub token: Vec<u8>,
}

impl AuthPacket {
    pub fn decode(input: &mut Reader<'_>) -> Decoded<AuthPacket> {
        if input.array()? != MAGIC {
            return Err(DecodeError::Invalid("authentication packet"));
        }
        let status = match input.int()? {
            0 => Status::InProgress,
            1 => Status::Success,
            _ => Status::Error,
        };
        let token = input.at_most(TOKEN_BYTES_MAX)?.to_vec();
        Ok(AuthPacket { status, token })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        out.int(self.status as i32).bytes(&self.token);
        out
    }
}
