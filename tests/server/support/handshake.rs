//! The first frame in each direction.

use super::jute::{Blob, Reader, Writer};

#[derive(Clone, Debug)]
pub struct Handshake {
    pub last_zxid_seen: i64,
    pub timeout_ms: i32,
    pub session_id: i64,
    pub password: Blob,
    /// `None` is the older form, which ends before this byte.
    pub read_only: Option<bool>,
}

impl Default for Handshake {
    /// A new session with the longest timeout that the server allows.
    fn default() -> Handshake {
        Handshake {
            last_zxid_seen: 0,
            timeout_ms: i32::MAX,
            session_id: 0,
            password: [0; 16].into(),
            read_only: Some(false),
        }
    }
}

impl Handshake {
    pub fn with_timeout(timeout_ms: i32) -> Handshake {
        Handshake {
            timeout_ms,
            ..Handshake::default()
        }
    }

    pub fn resume(session: &Session) -> Handshake {
        Handshake {
            session_id: session.id,
            password: session.password.clone(),
            ..Handshake::with_timeout(session.timeout_ms)
        }
    }

    /// With the password that ZooKeeper derives from the id, as anyone can.
    pub fn guess(session_id: i64) -> Handshake {
        const MULTIPLIER: u64 = 0x5_DEEC_E66D;
        let (mut state, mut password) = (session_id as u64 ^ 0xB341_5C00 ^ MULTIPLIER, Vec::new());
        for _ in 0..4 {
            state = state.wrapping_mul(MULTIPLIER).wrapping_add(11);
            password.extend(((state >> 16) as u32).to_le_bytes());
        }
        Handshake {
            session_id,
            password: password.into(),
            ..Handshake::default()
        }
    }

    /// The whole frame, with its length.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::default();
        out.frame(|out| {
            out.int(0).long(self.last_zxid_seen).int(self.timeout_ms);
            out.long(self.session_id).blob(&self.password);
            if let Some(read_only) = self.read_only {
                out.bool(read_only);
            }
        });
        out.0
    }
}

/// The server's answer to a handshake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Session {
    pub timeout_ms: i32,
    pub id: i64,
    pub password: Blob,
    pub read_only: Option<bool>,
}

impl Session {
    /// The answer to a dead session or a wrong password.
    pub fn expired() -> Session {
        Session {
            timeout_ms: 0,
            id: 0,
            password: [0; 16].into(),
            read_only: Some(false),
        }
    }

    pub fn decode(frame: &[u8]) -> Session {
        let mut input = Reader(frame);
        assert_eq!(input.int(), 0, "protocol version");
        let session = Session {
            timeout_ms: input.int(),
            id: input.long(),
            password: input.blob(),
            read_only: (!input.0.is_empty()).then(|| input.bool()),
        };
        input.finish();
        session
    }
}
