//! The bytes on each connection to another member.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes, BytesMut};

use super::dials::Dials;
use super::messages::Effect;
use crate::config::Addresses;
use crate::id::ConnId;
use crate::limits::BACKLOG_BYTES_MAX;
use crate::transport::{LinkEvent, Outbound, Port};

/// Sets the links that are dialed here apart from those that a shard numbers as it accepts them.
const DIALED: u64 = 1 << 55;
/// Less credit than this waits for a packet that it can travel with.
const CREDIT_BYTES_MIN: usize = BACKLOG_BYTES_MAX / 4;

/// A link stays here, even after its other end has gone, until the role that uses it closes it.
#[derive(Default)]
pub struct Links {
    all: BTreeMap<ConnId, Link>,
    dialed: u64,
    dials: Dials,
    /// These two let a role skip its links in a pass that has no news for it.
    accepted: u64,
    election_events: u64,
    /// Dials and closes, in order, until the next flush.
    effects: Vec<Effect>,
}

impl Links {
    pub fn dial(&mut self, port: Port, addresses: Addresses, opening: Vec<u8>) -> ConnId {
        self.dialed += 1;
        let conn = ConnId::new(0, DIALED | self.dialed);
        self.all.insert(conn, Link::new(port));
        self.effects
            .push(self.dials.begin(conn, addresses, opening.into()));
        conn
    }

    pub fn hear(&mut self, conn: ConnId, event: LinkEvent) {
        if let LinkEvent::Accepted(port) = event {
            self.all.insert(conn, Link::accepted(port));
            self.accepted += 1;
        }
        let link = self.all.get_mut(&conn);
        self.election_events +=
            u64::from(link.as_ref().is_some_and(|it| it.port == Port::Election));
        match (event, link) {
            (LinkEvent::Accepted(_), _) => {}
            // It was closed here while the dial was under way.
            (LinkEvent::Connected, None) => self.abort(conn),
            (_, None) => {}
            (LinkEvent::Connected, Some(link)) => {
                link.is_open = true;
                self.dials.note_connected(conn);
            }
            (LinkEvent::Received(bytes), Some(link)) => {
                link.note_received(&bytes);
                self.dials.note_received(conn);
            }
            (LinkEvent::Sent(len), Some(link)) => link.note_sent(len),
            (LinkEvent::Closed, Some(link)) => match self.dials.try_next(conn) {
                Some(dial) => self.effects.push(dial),
                None => link.has_ended = true,
            },
        }
    }

    #[inline]
    pub fn accepted(&self) -> u64 {
        self.accepted
    }

    #[inline]
    pub fn election_events(&self) -> u64 {
        self.election_events
    }

    #[inline]
    pub fn get(&self, conn: ConnId) -> &Link {
        self.all
            .get(&conn)
            .expect("a link lives until its user closes it")
    }

    #[inline]
    pub fn get_mut(&mut self, conn: ConnId) -> &mut Link {
        self.all
            .get_mut(&conn)
            .expect("a link lives until its user closes it")
    }

    /// Where the next packet for `conn` is encoded.
    #[inline]
    pub fn output(&mut self, conn: ConnId) -> &mut Vec<u8> {
        &mut self.get_mut(conn).output
    }

    pub fn on(&self, port: Port) -> Vec<ConnId> {
        let links = self.all.iter().filter(|(_, link)| link.port == port);
        links.map(|(&conn, _)| conn).collect()
    }

    /// Closes a link once what has been written to it is sent.
    pub fn close(&mut self, conn: ConnId) {
        // On the election port, a member greets and hangs up without waiting for a word.
        if self
            .all
            .get(&conn)
            .is_some_and(|it| it.port == Port::Quorum)
        {
            self.dials.note_failed(conn);
        }
        self.dials.cancel(conn);
        let Some(mut link) = self.all.remove(&conn) else {
            return;
        };
        if let Some(send) = link.take_send() {
            self.effects.push(Effect::Socket(conn, send));
        }
        self.effects.push(Effect::Socket(conn, Outbound::Close));
    }

    pub fn abort(&mut self, conn: ConnId) {
        self.dials.note_failed(conn);
        self.dials.cancel(conn);
        self.all.remove(&conn);
        self.effects.push(Effect::Socket(conn, Outbound::Abort));
    }

    pub fn abort_ended(&mut self, port: Port) {
        for conn in self.on(port) {
            if self.get(conn).has_ended {
                self.abort(conn);
            }
        }
    }

    pub fn flush(&mut self, mut emit: impl FnMut(Effect)) {
        self.effects.drain(..).for_each(&mut emit);
        for (&conn, link) in &mut self.all {
            if let Some(send) = link.take_send() {
                emit(Effect::Socket(conn, send));
            }
        }
    }
}

/// A network shard reads a socket only while it has credit, and gets credit back for the bytes that
/// it has delivered. So pausing a link soon stops the peer's sending.
pub struct Link {
    port: Port,
    is_open: bool,
    has_ended: bool,
    input: BytesMut,
    /// Bytes received for which no credit has gone back.
    credit_owed: usize,
    is_paused: bool,
    /// Bytes to send go from `output` to the shard, and from there to the socket.
    output: Vec<u8>,
    bytes_at_shard: usize,
    bytes_sent: u64,
}

impl Link {
    fn new(port: Port) -> Link {
        Link {
            port,
            is_open: false,
            has_ended: false,
            input: BytesMut::new(),
            credit_owed: 0,
            is_paused: false,
            output: Vec::new(),
            bytes_at_shard: 0,
            bytes_sent: 0,
        }
    }

    /// It is paused until a role takes it up.
    fn accepted(port: Port) -> Link {
        Link {
            is_open: true,
            is_paused: true,
            ..Link::new(port)
        }
    }

    /// Whether the connection has been made.
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Whether the other end has gone. What it sent before may still be unread.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// How many bytes the socket has taken.
    pub fn sent(&self) -> u64 {
        self.bytes_sent
    }

    pub fn unsent(&self) -> usize {
        self.output.len() + self.bytes_at_shard
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    pub fn input(&self) -> &[u8] {
        &self.input
    }

    /// Drops all of the input but its last `unread` bytes.
    pub fn keep_unread(&mut self, unread: usize) {
        self.input.advance(self.input.len() - unread);
    }

    /// Lends the input to a reader that also writes to links. It ends with [`Link::return_input`].
    pub fn take_input(&mut self) -> BytesMut {
        std::mem::take(&mut self.input)
    }

    pub fn return_input(&mut self, input: BytesMut, unread: usize) {
        assert!(self.input.is_empty(), "nothing arrives during a pass");
        self.input = input;
        self.keep_unread(unread);
    }

    fn note_received(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
        self.credit_owed += bytes.len();
    }

    fn note_sent(&mut self, len: usize) {
        assert!(
            len <= self.bytes_at_shard,
            "a shard sends only what it was given"
        );
        self.bytes_at_shard -= len;
        self.bytes_sent += len as u64;
    }

    fn take_send(&mut self) -> Option<Outbound> {
        let credit = if self.is_paused { 0 } else { self.credit_owed };
        if !self.is_open || (self.output.is_empty() && credit < CREDIT_BYTES_MIN) {
            return None;
        }
        let bytes = Bytes::from(std::mem::take(&mut self.output));
        self.bytes_at_shard += bytes.len();
        self.credit_owed -= credit;
        Some(Outbound::Send { bytes, credit })
    }
}
