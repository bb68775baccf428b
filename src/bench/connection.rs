//! One session's socket: frames requests, and matches each reply with the oldest of them.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use super::args::Auth;
use super::error::Error;
use super::request::Request;
use crate::client::Session;
use crate::client::request::multi_code;
use crate::id::Zxid;
use crate::tls::{Scratch, Stream};
use crate::wire::codes::{Code, xid};
use crate::wire::jute::{DecodeError, Reader};

/// Nanoseconds on the run's clock. Plain integers keep the work per request small.
pub type Nanos = u64;

pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos() as Nanos
}

/// One origin for all threads.
#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Clock {
        Clock(Instant::now())
    }

    #[inline]
    pub fn now(self) -> Nanos {
        nanos(self.0.elapsed())
    }
}

/// What a server sent.
#[derive(Debug, PartialEq, Eq)]
pub enum Heard<'a> {
    /// `since` is the time that its request was queued with.
    Reply {
        code: Code,
        since: Nanos,
    },
    /// These two come just before a reply that is a success.
    Created(&'a [u8]),
    Children(&'a [u8]),
    Event,
}

/// What there is to read in a reply's body.
#[derive(Clone, Copy, PartialEq)]
pub enum Body {
    Nothing,
    Multi,
    Transaction,
    Children,
}

impl Body {
    #[inline]
    pub fn of(request: &Request<'_>) -> Body {
        match request {
            Request::Multi { .. } => Body::Multi,
            Request::Transaction { .. } => Body::Transaction,
            Request::List { .. } => Body::Children,
            _ => Body::Nothing,
        }
    }

    /// For a reply whose header has no error. Returns the request's result.
    #[inline]
    pub fn read<'a>(
        self,
        mut body: Reader<'a>,
        hear: &mut impl FnMut(Heard<'a>),
    ) -> Result<Code, DecodeError> {
        let code = match self {
            Body::Multi | Body::Transaction => multi_code(body)?,
            Body::Nothing | Body::Children => Code::OK,
        };
        if self == Body::Children {
            hear(Heard::Children(body.rest()));
        } else if self == Body::Transaction && code == Code::OK {
            // The headers of the check's result and of the create's.
            body.take(2 * MULTI_HEADER_BYTES)?;
            hear(Heard::Created(body.bytes()?));
        }
        Ok(code)
    }
}

/// How every connection of a run is opened.
pub struct Settings {
    /// The longest value or listing that a reply should hold.
    pub body_bytes: usize,
    pub timeout: Duration,
    pub auth: Option<Auth>,
}

struct Pending {
    xid: i32,
    body: Body,
    since: Nanos,
}

/// Servers lower this to their own maximum.
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(60);
/// The default `jute.maxbuffer`. A server answers a longer frame only by closing.
const USUAL_FRAME_BYTES_MAX: usize = 0xf_ffff;
/// Room for all of a reply but its value.
const REPLY_OVERHEAD_BYTES: usize = 1024;
const MULTI_HEADER_BYTES: usize = 9;
/// The input buffer grows to this while reads keep filling it, and beyond only for one frame.
const READ_BYTES_MAX: usize = 256 * 1024;

pub struct Connection {
    stream: Stream,
    session: Session,
    /// Only with TLS. Plain bytes are read straight into `input`.
    scratch: Option<Scratch>,
    output: Vec<u8>,
    output_sent: usize,
    input: Vec<u8>,
    input_len: usize,
    reply_bytes_max: usize,
    request_bytes_largest: usize,
    pending: VecDeque<Pending>,
    xid_last: i32,
    ping_interval: Nanos,
    sent_at: Nanos,
    /// The server last spoke, or was given work when it had none.
    progress_at: Nanos,
}

impl Connection {
    /// Opens or resumes a session, waiting for it. From then on the socket never blocks.
    pub fn open(
        mut stream: Stream,
        mut session: Session,
        settings: &Settings,
        now: Nanos,
    ) -> Result<Self, Error> {
        let Settings {
            body_bytes,
            timeout,
            ref auth,
        } = *settings;
        stream.socket().set_nodelay(true)?;
        stream.socket().set_read_timeout(Some(timeout))?;
        let session_timeout =
            handshake(&mut stream, &mut session, auth.as_ref()).map_err(|error| match error {
                Error::Io(error) if error.kind() == ErrorKind::WouldBlock => Error::Silent(timeout),
                Error::Io(error) if is_hang_up(&error) => Error::Closed,
                other => other,
            })?;
        stream.socket().set_nonblocking(true)?;
        Ok(Connection {
            scratch: stream.is_secure().then(Scratch::default),
            stream,
            session,
            output: Vec::new(),
            output_sent: 0,
            input: vec![0; 4096],
            input_len: 0,
            reply_bytes_max: body_bytes.max(USUAL_FRAME_BYTES_MAX) + REPLY_OVERHEAD_BYTES,
            request_bytes_largest: 0,
            pending: VecDeque::new(),
            xid_last: 0,
            ping_interval: nanos(session_timeout / 3),
            sent_at: now,
            progress_at: now,
        })
    }

    pub fn socket(&self) -> &TcpStream {
        self.stream.socket()
    }

    pub fn session(&self) -> Session {
        self.session
    }

    /// When the server last spoke, or was given work when it had none.
    pub fn progress_at(&self) -> Nanos {
        self.progress_at
    }

    /// For a connection that has ended: the time of each request that it will never answer.
    pub fn take_unanswered(&mut self) -> impl Iterator<Item = Nanos> {
        self.pending.drain(..).map(|pending| pending.since)
    }

    pub fn in_flight(&self) -> usize {
        self.pending.len()
    }

    pub fn has_unsent(&self) -> bool {
        !self.output.is_empty() || self.stream.has_unsent()
    }

    /// How long the server has owed a reply and sent nothing.
    pub fn silence(&self, now: Nanos) -> Nanos {
        if self.pending.is_empty() {
            0
        } else {
            now.saturating_sub(self.progress_at)
        }
    }

    /// Its latency counts from `since`, which is earlier than `now` if it is overdue.
    #[inline]
    pub fn queue(&mut self, request: Request<'_>, since: Nanos, now: Nanos) {
        // Negative xids have meanings of their own.
        self.xid_last = self.xid_last.checked_add(1).unwrap_or(1);
        let start = self.output.len();
        request.encode(self.xid_last, &mut self.output);
        self.request_bytes_largest = self
            .request_bytes_largest
            .max(self.output.len() - start - 4);
        if self.pending.is_empty() {
            self.progress_at = now;
        }
        self.pending.push_back(Pending {
            xid: self.xid_last,
            body: Body::of(&request),
            since,
        });
        self.sent_at = now;
    }

    pub fn queue_ping_if_due(&mut self, now: Nanos) {
        if now.saturating_sub(self.sent_at) >= self.ping_interval {
            Request::Ping.encode(xid::PING, &mut self.output);
            self.sent_at = now;
        }
    }

    /// Sends what is queued, as far as one call takes it.
    pub fn send(&mut self) -> Result<(), Error> {
        if !self.has_unsent() {
            return Ok(());
        }
        match self.stream.write(&self.output[self.output_sent..]) {
            Ok(count) => self.output_sent += count,
            Err(error) => return self.excuse(error),
        }
        // Waiting for half keeps the copying linear when large values leave in small pieces.
        if self.output_sent >= self.output.len() / 2 {
            self.output.drain(..self.output_sent);
            self.output_sent = 0;
        }
        Ok(())
    }

    /// Reads once.
    pub fn receive(&mut self) -> Result<(), Error> {
        let read = match &mut self.scratch {
            None => self.stream.read(&mut self.input[self.input_len..]),
            Some(scratch) => self.stream.receive(scratch).and_then(|fresh| {
                let end = self.input_len + fresh.len();
                self.input.resize(self.input.len().max(end), 0);
                self.input[self.input_len..end].copy_from_slice(fresh);
                match fresh.len() {
                    0 => Err(ErrorKind::WouldBlock.into()),
                    len => Ok(len),
                }
            }),
        };
        match read {
            Ok(0) => return Err(self.closed()),
            Ok(count) => self.input_len += count,
            Err(error) => return self.excuse(error),
        }
        Ok(())
    }

    /// Gives `hear` each whole reply and event received.
    #[inline]
    pub fn take_replies(
        &mut self,
        now: Nanos,
        mut hear: impl FnMut(Heard<'_>),
    ) -> Result<(), Error> {
        self.progress_at = now;
        let mut unread = Reader::new(&self.input[..self.input_len]);
        while let Some(mut reply) = next_frame(&mut unread, self.reply_bytes_max)? {
            let (xid, zxid, code) = (reply.int()?, Zxid(reply.u64()?), Code(reply.int()?));
            if xid == xid::PING {
                continue;
            }
            if xid == xid::EVENT {
                hear(Heard::Event);
                continue;
            }
            let Some(Pending { body, since, .. }) = self.pending.pop_front_if(|due| due.xid == xid)
            else {
                return Err(Error::OutOfTurn { xid });
            };
            if zxid != Zxid::UNKNOWN {
                self.session.last_seen = zxid;
            }
            let code = match code {
                Code::OK => body.read(reply, &mut hear)?,
                error => error,
            };
            hear(Heard::Reply { code, since });
        }

        let (rest, capacity) = (unread.rest().len(), self.input.len());
        if rest == capacity || (self.input_len == capacity && capacity < READ_BYTES_MAX) {
            self.input.resize(2 * capacity, 0);
        }
        if rest < self.input_len {
            self.input
                .copy_within(self.input_len - rest..self.input_len, 0);
            self.input_len = rest;
        }
        Ok(())
    }

    /// Waits for the reply to [`Request::Close`], and returns its code.
    pub fn await_close(&mut self, timeout: Duration) -> Result<Code, Error> {
        self.socket().set_nonblocking(false)?;
        let (started, mut last) = (Instant::now(), Code::OK);
        while self.in_flight() > 0 {
            if started.elapsed() >= timeout {
                return Err(Error::Silent(timeout));
            }
            self.send()?;
            self.receive()?;
            self.take_replies(0, |heard| {
                if let Heard::Reply { code, .. } = heard {
                    last = code;
                }
            })?;
        }
        Ok(last)
    }

    /// Whoever closes first keeps the port for a minute, and churn would soon run out of ours.
    pub fn await_hang_up(mut self) {
        _ = io::copy(&mut self.stream, &mut io::sink());
    }

    fn excuse(&self, error: io::Error) -> Result<(), Error> {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::Interrupted => Ok(()),
            _ if is_hang_up(&error) => Err(self.closed()),
            _ => Err(error.into()),
        }
    }

    fn closed(&self) -> Error {
        match self.request_bytes_largest {
            bytes if bytes > USUAL_FRAME_BYTES_MAX => Error::TooLarge { bytes },
            _ => Error::Closed,
        }
    }
}

/// Fills in `session`, and returns the timeout that the server chose for it.
fn handshake(
    socket: &mut Stream,
    session: &mut Session,
    auth: Option<&Auth>,
) -> Result<Duration, Error> {
    let mut bytes = Vec::new();
    session.encode_handshake(SESSION_TIMEOUT, &mut bytes);
    let timeout = session
        .accept(&exchange(socket, &bytes)?)?
        .ok_or(Error::Expired)?;
    if let Some(auth) = auth {
        bytes.clear();
        Request::Auth(auth).encode(xid::AUTH, &mut bytes);
        let reply = exchange(socket, &bytes)?;
        let mut reply = Reader::new(&reply);
        let (_xid, _zxid, code) = (reply.int()?, reply.long()?, Code(reply.int()?));
        if code != Code::OK {
            let action = "log in with --auth";
            return Err(Error::Refused { action, code });
        }
    }
    Ok(timeout)
}

/// Sends a frame, and waits for a short one.
fn exchange(socket: &mut Stream, frame: &[u8]) -> Result<Vec<u8>, Error> {
    socket.write_all(frame)?;
    let mut len = [0; 4];
    socket.read_exact(&mut len)?;
    let len = u32::from_be_bytes(len) as usize;
    if len > REPLY_OVERHEAD_BYTES {
        return Err(DecodeError::Invalid("length").into());
    }
    let mut reply = vec![0; len];
    socket.read_exact(&mut reply)?;
    Ok(reply)
}

/// Takes a frame off `unread` if all of it is there.
#[inline]
fn next_frame<'a>(unread: &mut Reader<'a>, bytes_max: usize) -> Result<Option<Reader<'a>>, Error> {
    let mut ahead = *unread;
    let Ok(len) = ahead.u32() else {
        return Ok(None);
    };
    if len as usize > bytes_max {
        return Err(DecodeError::Invalid("length").into());
    }
    let Ok(frame) = ahead.take(len as usize) else {
        return Ok(None);
    };
    *unread = ahead;
    Ok(Some(Reader::new(frame)))
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
    )
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;
    use crate::wire::jute::Writer;

    /// A connection that blocks, and the server's end of it.
    fn pair() -> (Connection, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        let mut welcome = Vec::new();
        welcome.sized(|out| _ = out.int(0).int(3000).long(1).bytes(&[0; 16]));
        server.write_all(&welcome).unwrap();
        let settings = Settings {
            body_bytes: 0,
            timeout: Duration::from_secs(30),
            auth: None,
        };
        let connection = Connection::open(socket.into(), Session::NONE, &settings, 0).unwrap();
        connection.socket().set_nonblocking(false).unwrap();
        (connection, server)
    }

    fn reply(xid: i32, code: Code, body_bytes: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.sized(|out| _ = out.int(xid).long(0).int(code.0).raw(&vec![0; body_bytes]));
        bytes
    }

    #[test]
    fn replies_are_matched_however_they_are_cut() {
        let stream = [
            reply(1, Code::OK, 9000),
            reply(xid::PING, Code::OK, 0),
            reply(xid::EVENT, Code::OK, 0),
            reply(2, Code::NO_NODE, 0),
        ]
        .concat();
        for piece_bytes in [1, 7, 1000] {
            let (mut connection, mut server) = pair();
            server.set_nodelay(true).unwrap();
            connection.queue(
                Request::Get {
                    path: b"/a",
                    watch: false,
                },
                10,
                10,
            );
            connection.queue(
                Request::Get {
                    path: b"/b",
                    watch: false,
                },
                20,
                20,
            );
            let mut seen = Vec::new();
            for piece in stream.chunks(piece_bytes) {
                server.write_all(piece).unwrap();
                connection.receive().unwrap();
                connection
                    .take_replies(30, |heard| seen.push(format!("{heard:?}")))
                    .unwrap();
            }
            while connection.in_flight() > 0 {
                connection.receive().unwrap();
                connection
                    .take_replies(30, |heard| seen.push(format!("{heard:?}")))
                    .unwrap();
            }
            let replied = |code, since| format!("{:?}", Heard::Reply { code, since });
            assert_eq!(
                seen,
                [
                    replied(Code::OK, 10),
                    "Event".into(),
                    replied(Code::NO_NODE, 20)
                ]
            );
        }
    }

    #[test]
    fn a_reply_out_of_turn_is_an_error() {
        let (mut connection, mut server) = pair();
        connection.queue(
            Request::Get {
                path: b"/a",
                watch: false,
            },
            0,
            0,
        );
        connection.queue(
            Request::Get {
                path: b"/b",
                watch: false,
            },
            0,
            0,
        );
        server.write_all(&reply(2, Code::OK, 0)).unwrap();
        connection.receive().unwrap();
        let result = connection.take_replies(0, |_| {});
        assert!(matches!(result, Err(Error::OutOfTurn { xid: 2 })));
    }

    #[test]
    fn an_idle_session_pings_at_a_third_of_its_timeout() {
        let (mut connection, _server) = pair();
        connection.queue_ping_if_due(nanos(Duration::from_millis(999)));
        assert!(!connection.has_unsent());
        connection.queue_ping_if_due(nanos(Duration::from_secs(1)));
        assert!(connection.has_unsent());
    }
}
