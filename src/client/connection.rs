//! One socket with a session on it: bytes out, and whole frames in.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{ClientError, Options, Session};
use crate::config::ClientAddress;
use crate::tls::{Context, Stream};
use crate::wire::jute::Reader;

const READ_BYTES: usize = 256 << 10;
/// No server sends a reply this long, so the peer speaks another protocol.
const FRAME_BYTES_MAX: usize = 1 << 30;

pub struct Connection {
    pub server: ClientAddress,
    pub session_timeout: Duration,
    stream: Stream,
    pub unsent: Vec<u8>,
    received: Vec<u8>,
    /// Where the next frame starts in `received`.
    taken: usize,
    chunk: Box<[u8]>,
    is_lost: Cell<bool>,
}

/// Connects, and shakes hands if there is `tls`. Each of those may take `patience`.
pub fn dial(
    address: &ClientAddress,
    tls: Option<&Context>,
    patience: Duration,
) -> io::Result<Stream> {
    let socket = connect(address.to_string().to_socket_addrs()?, patience)?;
    secure(
        socket,
        address.host.as_deref().unwrap_or_default(),
        tls,
        patience,
    )
}

/// To the first of a name's addresses that answers.
pub fn connect(
    addresses: impl IntoIterator<Item = SocketAddr>,
    patience: Duration,
) -> io::Result<TcpStream> {
    let none = Err(io::Error::other("the name has no address"));
    let try_next = |socket: io::Result<_>, address| {
        socket.or_else(|_| TcpStream::connect_timeout(&address, patience))
    };
    addresses.into_iter().fold(none, try_next)
}

pub fn secure(
    socket: TcpStream,
    host: &str,
    tls: Option<&Context>,
    patience: Duration,
) -> io::Result<Stream> {
    socket.set_nodelay(true)?;
    match tls {
        Some(tls) => tls.connect(socket, host, Instant::now() + patience),
        None => Ok(Stream::from(socket)),
    }
}

impl Connection {
    /// To the first server that gives a session.
    pub fn open(options: &Options) -> Result<Connection, ClientError> {
        let mut causes = Vec::new();
        for server in &options.servers {
            match Connection::open_to(server, options) {
                Ok(connection) => return Ok(connection),
                Err(ClientError::Lost { cause, .. }) => causes.push(format!("{server}: {cause}")),
                Err(error) => causes.push(format!("{server}: {error}")),
            }
        }
        Err(ClientError::Unreachable(causes.join("; ")))
    }

    fn open_to(server: &ClientAddress, options: &Options) -> Result<Connection, ClientError> {
        let patience = options.timeout / options.servers.len() as u32;
        let stream = dial(server, options.tls.as_ref(), patience);
        let stream = stream.and_then(|it| it.socket().set_nonblocking(true).map(|()| it));
        let mut connection = Connection {
            stream: stream.map_err(|error| ClientError::Lost {
                server: server.to_string(),
                cause: error.to_string(),
            })?,
            server: server.clone(),
            session_timeout: options.timeout,
            unsent: Vec::new(),
            received: Vec::new(),
            taken: 0,
            chunk: vec![0; READ_BYTES].into(),
            is_lost: Cell::new(false),
        };
        let mut session = Session::NONE;
        session.encode_handshake(options.timeout, &mut connection.unsent);
        let frame = connection.next_frame(Instant::now() + patience)?;
        let frame = frame.ok_or_else(|| connection.lost("it did not answer in time"))?;
        connection.session_timeout =
            (session.accept(&frame)?).ok_or_else(|| connection.lost("it gave no session"))?;
        Ok(connection)
    }

    /// Notes that it is of no further use.
    pub fn lost(&self, cause: impl ToString) -> ClientError {
        self.is_lost.set(true);
        ClientError::Lost {
            server: self.server.to_string(),
            cause: cause.to_string(),
        }
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.get()
    }

    /// Sends what it can meanwhile. `None` once the deadline has passed.
    pub fn next_frame(&mut self, deadline: Instant) -> Result<Option<Vec<u8>>, ClientError> {
        if self.is_lost() {
            return Err(self.lost("it was lost earlier"));
        }
        loop {
            let mut rest = Reader::new(&self.received[self.taken..]);
            if { rest }
                .u32()
                .is_ok_and(|len| len as usize > FRAME_BYTES_MAX)
            {
                return Err(self.lost("it does not speak ZooKeeper's protocol on this port"));
            }
            if let Ok(frame) = rest.bytes() {
                self.taken += size_of::<u32>() + frame.len();
                return Ok(Some(frame.into()));
            }
            self.received.drain(..std::mem::take(&mut self.taken));
            match self.exchange(deadline) {
                Ok(true) => {}
                Ok(false) => return Ok(None),
                Err(error) => return Err(self.lost(error)),
            }
        }
    }

    /// Writes and reads at once, since a server stops reading from a client that does not read.
    /// Returns whether bytes have come before the deadline.
    fn exchange(&mut self, deadline: Instant) -> io::Result<bool> {
        let unless_blocked = |result: io::Result<usize>| match result {
            Err(it) if matches!(it.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                Ok(None)
            }
            result => result.map(Some),
        };
        loop {
            if !self.unsent.is_empty() || self.stream.has_unsent() {
                let written = unless_blocked(self.stream.write(&self.unsent))?;
                self.unsent.drain(..written.unwrap_or(0));
            }
            match unless_blocked(self.stream.read(&mut self.chunk))? {
                Some(0) => return Err(io::Error::other("it closed the connection")),
                Some(len) => {
                    self.received.extend_from_slice(&self.chunk[..len]);
                    return Ok(true);
                }
                None => {}
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Ok(false);
            };
            let mut interest = PollFlags::IN;
            interest.set(
                PollFlags::OUT,
                !self.unsent.is_empty() || self.stream.has_unsent(),
            );
            let watched = &mut [PollFd::new(self.stream.socket(), interest)];
            rustix::io::retry_on_intr(|| poll(watched, Timespec::try_from(left).ok().as_ref()))?;
        }
    }
}
