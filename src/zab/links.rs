//! The bytes on each connection to another member.

use std::collections::BTreeMap;

use bytes::{Bytes, BytesMut};

use super::Effect;
use crate::config::Address;
use crate::id::ConnId;
use crate::transport::{Outbound, Port};

/// Sets the links that are dialed here apart from those that a shard numbers as it accepts them.
const DIALED: u64 = 1 << 55;

#[derive(Default)]
pub struct Links {
    all: BTreeMap<ConnId, Link>,
    dialed: u64,
    effects: Vec<Effect>,
}

pub struct Link {
    pub port: Port,
    /// Whether the connection is made.
    pub is_open: bool,
    /// Set once the other end has gone. What it sent before may still be in `input`.
    pub has_ended: bool,
    pub input: BytesMut,
    /// While set, no credit goes back, so the socket soon stops being read.
    pub is_paused: bool,
    pub output: Vec<u8>,
    /// How many bytes the socket has taken.
    pub sent: u64,
    at_shard: usize,
    credit: usize,
}

impl Link {
    fn new(port: Port) -> Link {
        let (input, output) = Default::default();
        Link {
            port,
            is_open: false,
            has_ended: false,
            input,
            is_paused: false,
            output,
            sent: 0,
            at_shard: 0,
            credit: 0,
        }
    }

    pub fn unsent(&self) -> usize {
        self.output.len() + self.at_shard
    }

    pub fn received(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
        self.credit += bytes.len();
    }

    pub fn note_sent(&mut self, len: usize) {
        self.at_shard -= len;
        self.sent += len as u64;
    }

    fn take_send(&mut self) -> Option<Outbound> {
        let credit = if self.is_paused { 0 } else { self.credit };
        (self.is_open
            && (credit >= crate::limits::BACKLOG_BYTES_MAX / 4 || !self.output.is_empty()))
        .then(|| {
            let bytes = Bytes::from(std::mem::take(&mut self.output));
            self.at_shard += bytes.len();
            self.credit -= credit;
            Outbound::Send { bytes, credit }
        })
    }
}

impl Links {
    pub fn dial(&mut self, port: Port, address: Address, opening: Vec<u8>) -> ConnId {
        self.dialed += 1;
        let conn = ConnId::new(0, DIALED | self.dialed);
        self.all.insert(conn, Link::new(port));
        self.effects
            .push(Effect::Dial(conn, address, opening.into()));
        conn
    }

    pub fn accept(&mut self, conn: ConnId, port: Port) {
        self.all.insert(
            conn,
            Link {
                is_open: true,
                is_paused: true,
                ..Link::new(port)
            },
        );
    }

    pub fn find(&mut self, conn: ConnId) -> Option<&mut Link> {
        self.all.get_mut(&conn)
    }

    /// For a link that its owner has not closed.
    #[inline]
    pub fn get(&mut self, conn: ConnId) -> &mut Link {
        self.find(conn)
            .expect("a link lives until its owner closes it")
    }

    pub fn on(&self, port: Port) -> Vec<ConnId> {
        self.all
            .iter()
            .filter(|(_, link)| link.port == port)
            .map(|(&conn, _)| conn)
            .collect()
    }

    /// Closes a link once what has been written to it is sent.
    pub fn close(&mut self, conn: ConnId) {
        if let Some(mut link) = self.all.remove(&conn) {
            let last = link.take_send().into_iter().chain([Outbound::Close]);
            self.effects
                .extend(last.map(|outbound| Effect::Socket(conn, outbound)));
        }
    }

    pub fn abort(&mut self, conn: ConnId) {
        self.all.remove(&conn);
        self.effects.push(Effect::Socket(conn, Outbound::Abort));
    }

    pub fn flush(&mut self, effects: &mut Vec<Effect>) {
        effects.append(&mut self.effects);
        effects.extend(
            self.all
                .iter_mut()
                .filter_map(|(&conn, link)| Some(Effect::Socket(conn, link.take_send()?))),
        );
    }
}
