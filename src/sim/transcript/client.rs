//! A client's connection. It sends what the script says, and reports all that it is told.

use std::collections::BTreeMap;

use super::cluster::server_line;
use super::network::{End, Packet};
use crate::id::{SessionId, Zxid};
use crate::wire::codes::{Code, op, xid};
use crate::wire::jute::{Decoded, Reader, Writer};
use crate::wire::records::AclList;

const SESSION_TIMEOUT_MS: i32 = 30_000;

pub struct Client {
    end: End,
    credentials: Credentials,
    is_open: bool,
    /// The words of each request that has no reply yet, by its xid.
    pending: BTreeMap<i32, String>,
    last_xid: i32,
}

#[derive(Clone, Copy)]
pub struct Credentials {
    session: SessionId,
    password: [u8; 16],
}

impl Credentials {
    /// They ask for a new session.
    pub const NONE: Credentials = Credentials {
        session: SessionId::NONE,
        password: [0; 16],
    };
}

impl Client {
    /// Returns its handshake too.
    pub fn new(end: End, credentials: Credentials) -> (Client, Packet) {
        let mut frame = Vec::new();
        frame.sized(|out| {
            out.int(0)
                .u64(0)
                .int(SESSION_TIMEOUT_MS)
                .u64(credentials.session.0);
            out.bytes(&credentials.password).bool(false);
        });
        let client = Client {
            end,
            credentials,
            is_open: false,
            pending: BTreeMap::new(),
            last_xid: 0,
        };
        (client, Packet::Data(frame))
    }

    pub fn end(&self) -> End {
        self.end
    }

    pub fn credentials(&self) -> Credentials {
        self.credentials
    }

    pub fn request(&mut self, words: &[&str]) -> Packet {
        self.last_xid += 1;
        let xid = if words == ["ping"] {
            xid::PING
        } else {
            self.last_xid
        };
        self.pending.insert(xid, words.join(" "));
        let mut frame = Vec::new();
        frame.sized(|out| encode(words, out.int(xid)));
        Packet::Data(frame)
    }

    pub fn hear(&mut self, packet: Packet) -> Vec<String> {
        let bytes = match packet {
            Packet::Dialed(_) | Packet::Answered => return Vec::new(),
            Packet::Ended => return vec!["disconnected".into()],
            Packet::Data(bytes) => bytes,
        };
        let (mut input, mut lines) = (Reader::new(&bytes), Vec::new());
        while !input.rest().is_empty() {
            let frame = Reader::new(input.bytes().expect("frames arrive whole"));
            let line = match self.is_open {
                true => self.read_reply(frame),
                false => self.read_handshake(frame),
            };
            lines.push(line.unwrap());
        }
        lines
    }

    fn read_handshake(&mut self, mut frame: Reader<'_>) -> Decoded<String> {
        frame.take(8)?;
        let session = SessionId(frame.u64()?);
        let line = match session {
            SessionId::NONE => "session expired",
            _ if session == self.credentials.session => "session resumed",
            _ => "new session",
        };
        let password = frame.bytes()?.try_into().unwrap();
        self.credentials = Credentials { session, password };
        self.is_open = true;
        Ok(line.into())
    }

    fn read_reply(&mut self, mut frame: Reader<'_>) -> Decoded<String> {
        let (xid, zxid, code) = (frame.int()?, Zxid(frame.u64()?), Code(frame.int()?));
        if xid == xid::EVENT {
            let kind = ["created", "deleted", "changed"][frame.u32()? as usize - 1];
            frame.int()?;
            return Ok(format!("event: {} {kind}", frame.bytes()?.escape_ascii()));
        }
        let request = self.pending.remove(&xid).expect("a reply has a request");
        let result = match code {
            Code::OK if request.starts_with("get") => {
                format!("\"{}\"", frame.bytes()?.escape_ascii())
            }
            Code::OK => "ok".into(),
            Code::NO_NODE => "NoNode".into(),
            Code::NEW_CONFIG_NO_QUORUM => "NewConfigNoQuorum".into(),
            Code(other) => format!("error {other}"),
        };
        Ok(format!("{request}: {result} at {zxid}"))
    }
}

/// All that follows the xid.
fn encode(words: &[&str], out: &mut Vec<u8>) {
    match *words {
        ["create", path] | ["create", path, "ephemeral"] => {
            out.int(op::CREATE).bytes(path.as_bytes()).bytes(b"");
            out.raw(AclList::OPEN.0).int((words.len() == 3).into())
        }
        ["set", path, value] => {
            out.int(op::SET_DATA).bytes(path.as_bytes());
            out.bytes(value.as_bytes()).int(-1)
        }
        ["get", path] | ["get", path, "watch"] => out
            .int(op::GET_DATA)
            .bytes(path.as_bytes())
            .bool(words.len() == 3),
        ["sync"] => out.int(op::SYNC).bytes(b"/"),
        ["close"] => out.int(op::CLOSE_SESSION),
        ["ping"] => out.int(op::PING),
        ["reconfig", "add", id] => {
            let line = server_line(id.parse().unwrap(), false);
            out.int(op::RECONFIG).bytes(line.as_bytes());
            out.nullable(None).nullable(None).long(-1)
        }
        ["reconfig", "remove", id] => {
            out.int(op::RECONFIG).nullable(None);
            out.bytes(id.as_bytes()).nullable(None).long(-1)
        }
        _ => panic!("{words:?} is no request"),
    };
}
