//! One socket. Replies are made at once, and leave in order when the writes before them are durable.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::fd::OwnedFd;

use crate::log::Log;

const CREATE: u32 = 1;
const DELETE: u32 = 2;
const GET_DATA: u32 = 4;
const SET_DATA: u32 = 5;
const PING: u32 = 11;
const CLOSE_SESSION: u32 = -11i32 as u32;
const UNIMPLEMENTED: i32 = -6;
const STAT: [u8; 68] = [0; 68];
const SESSION_TIMEOUT_MS: u32 = 60_000;
/// A four-letter word, read as a length, is above it too.
const FRAME_BYTES_MAX: usize = 2 << 20;

pub struct Shared {
    pub log: Log,
    /// What every get returns: the value last created, with its length before it.
    value: Vec<u8>,
}

impl Shared {
    pub fn new(log: Log) -> Shared {
        Shared {
            log,
            value: vec![0; 4],
        }
    }
}

pub struct Client {
    socket: TcpStream,
    key: u64,
    input: Vec<u8>,
    input_len: usize,
    output: Vec<u8>,
    /// Each is a batch, and the place in `output` from which replies wait for it.
    gates: VecDeque<(u64, usize)>,
    is_greeted: bool,
    is_closing: bool,
    awaits_writable: bool,
}

impl Client {
    pub fn new(socket: TcpStream, epoll: &OwnedFd, key: u64) -> io::Result<Client> {
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        epoll::add(epoll, &socket, EventData::new_u64(key), EventFlags::IN)?;
        Ok(Client {
            socket,
            key,
            input: vec![0; 64 << 10],
            input_len: 0,
            output: Vec::new(),
            gates: VecDeque::new(),
            is_greeted: false,
            is_closing: false,
            awaits_writable: false,
        })
    }

    pub fn is_waiting(&self) -> bool {
        !self.gates.is_empty()
    }

    /// Reads once, and answers every whole request. An error ends the connection.
    pub fn receive(&mut self, shared: &mut Shared) -> io::Result<()> {
        match self.socket.read(&mut self.input[self.input_len..]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => self.input_len += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            Err(error) => return Err(error),
        }
        let mut input = std::mem::take(&mut self.input);
        let mut unread = &input[..self.input_len];
        while let Some(frame) = sized(unread) {
            self.answer(frame, shared).ok_or(ErrorKind::InvalidData)?;
            unread = &unread[frame.len()..];
        }
        if number(unread).is_some_and(|len| len as usize > FRAME_BYTES_MAX) {
            return Err(ErrorKind::InvalidData.into());
        }
        let rest = unread.len();
        input.copy_within(self.input_len - rest..self.input_len, 0);
        if rest == input.len() {
            input.resize(2 * rest, 0);
        }
        (self.input, self.input_len) = (input, rest);
        Ok(())
    }

    #[inline]
    fn answer(&mut self, frame: &[u8], shared: &mut Shared) -> Option<()> {
        if !std::mem::replace(&mut self.is_greeted, true) {
            // The length, the protocol version, the timeout, a session id and a password.
            let welcome = [36, 0, SESSION_TIMEOUT_MS, 0, 1, 16, 0, 0, 0, 0];
            self.output
                .extend(welcome.map(u32::to_be_bytes).as_flattened());
            return Some(());
        }
        let (xid, op, body) = (
            number(frame.get(4..)?)?,
            number(frame.get(8..)?)?,
            &frame[12..],
        );
        if matches!(op, CREATE | DELETE | SET_DATA) {
            let batch = shared.log.append(frame);
            if self.gates.back().is_none_or(|&(last, _)| last != batch) {
                self.gates.push_back((batch, self.output.len()));
            }
        }
        match op {
            GET_DATA => self.reply(xid, 0, &shared.value, &STAT),
            SET_DATA => self.reply(xid, 0, &[], &STAT),
            CREATE => {
                let path = sized(body)?;
                sized(&body[path.len()..])?.clone_into(&mut shared.value);
                self.reply(xid, 0, path, &[]);
            }
            DELETE | PING | CLOSE_SESSION => {
                self.is_closing |= op == CLOSE_SESSION;
                self.reply(xid, 0, &[], &[]);
            }
            _ => self.reply(xid, UNIMPLEMENTED, &[], &[]),
        }
        Some(())
    }

    #[inline]
    fn reply(&mut self, xid: u32, code: i32, body: &[u8], stat: &[u8]) {
        let header = [
            (16 + body.len() + stat.len()) as u32,
            xid,
            0,
            0,
            code as u32,
        ];
        self.output
            .extend_from_slice(header.map(u32::to_be_bytes).as_flattened());
        self.output.extend_from_slice(body);
        self.output.extend_from_slice(stat);
    }

    /// The batches below `durable` are on the device.
    pub fn release(&mut self, durable: u64) {
        while self
            .gates
            .pop_front_if(|(batch, _)| *batch < durable)
            .is_some()
        {}
    }

    /// Sends what waits for no write. An error ends the connection.
    pub fn send(&mut self, epoll: &OwnedFd) -> io::Result<()> {
        let ready = self.gates.front().map_or(self.output.len(), |&(_, at)| at);
        if ready == 0 {
            return Ok(());
        }
        let sent = match self.socket.write(&self.output[..ready]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            result => result?,
        };
        self.output.drain(..sent);
        self.gates.iter_mut().for_each(|(_, at)| *at -= sent);
        if self.is_closing && self.output.is_empty() {
            return Err(ErrorKind::ConnectionAborted.into());
        }
        if (sent < ready) != self.awaits_writable {
            self.awaits_writable = sent < ready;
            let mut interest = EventFlags::IN;
            interest.set(EventFlags::OUT, self.awaits_writable);
            epoll::modify(epoll, &self.socket, EventData::new_u64(self.key), interest)?;
        }
        Ok(())
    }
}

#[inline]
fn number(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_be_bytes)
}

/// A length, with the bytes that it announces.
#[inline]
fn sized(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(..4 + number(bytes)? as usize)
}
