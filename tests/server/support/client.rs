//! A blocking client for one session. It never pings or reconnects by itself.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::{mem, slice, thread};

use super::jute::Reader;
use super::{
    Body, Connection, Event, Frame, Handshake, Reply, Request, Session, Stat, Writer, err, flag,
    op, xid,
};

pub struct Client {
    pub connection: Connection,
    pub session: Session,
    /// The highest zxid in any reply so far.
    pub zxid_seen: i64,
    xid_last: i32,
    /// Xid and opcode of each request that is not yet answered.
    unanswered: VecDeque<(i32, i32)>,
    events: Vec<Event>,
}

impl Client {
    #[track_caller]
    pub fn connect(address: SocketAddr, handshake: &Handshake) -> Client {
        Client::try_connect(address, handshake).expect("the server refused the session")
    }

    /// `None` if the server is down, closes the connection or says that the session expired.
    pub fn try_connect(address: SocketAddr, handshake: &Handshake) -> Option<Client> {
        let mut connection = Connection::try_open(address).ok()?;
        let session = connection
            .handshake(handshake)
            .filter(|session| session.id != 0)?;
        Some(Client {
            connection,
            session,
            zxid_seen: handshake.last_zxid_seen,
            xid_last: 0,
            unanswered: VecDeque::new(),
            events: Vec::new(),
        })
    }

    /// Sends without reading. For more than the socket buffers hold, use `pipeline`.
    pub fn send(&mut self, requests: &[Request]) {
        let bytes = self.encode(requests);
        self.connection.write(&bytes);
    }

    /// The next reply or event, or `None` once the server has closed. Replies must be in order.
    #[track_caller]
    pub fn next_frame(&mut self) -> Option<Frame> {
        let frame = self.connection.read_frame()?;
        let xid = Reader(&frame).int();
        if xid == xid::EVENT {
            return Some(Frame::Event(Event::decode(&frame)));
        }
        let (xid_due, op) = self.unanswered.pop_front().expect("a reply to no request");
        assert_eq!(xid, xid_due, "a reply out of order");
        let reply = Reply::decode(op, &frame);
        self.zxid_seen = self.zxid_seen.max(reply.zxid);
        Some(Frame::Reply(reply))
    }

    /// The next reply, or `None` once the server has closed. Events are kept for `events`.
    #[track_caller]
    pub fn next_reply(&mut self) -> Option<Reply> {
        loop {
            match self.next_frame()? {
                Frame::Reply(reply) => return Some(reply),
                Frame::Event(event) => self.events.push(event),
            }
        }
    }

    /// `None` if the server closes instead of answering.
    #[track_caller]
    pub fn try_call(&mut self, request: Request) -> Option<Reply> {
        self.send(slice::from_ref(&request));
        self.next_reply()
    }

    #[track_caller]
    pub fn call(&mut self, request: Request) -> Reply {
        self.try_call(request)
            .expect("the server closed the connection")
    }

    /// Calls, and requires success.
    #[track_caller]
    pub fn ok(&mut self, request: Request) -> Body {
        let op = request.op();
        let reply = self.call(request);
        assert_eq!(reply.err, err::OK, "op {op} failed");
        reply.body
    }

    /// Sends any number of requests at once, reading meanwhile so that neither side blocks.
    pub fn pipeline(&mut self, requests: &[Request]) -> Vec<Reply> {
        let bytes = self.encode(requests);
        let mut writer = self.connection.writer();
        thread::scope(|scope| {
            scope.spawn(|| writer.write(&bytes));
            let next = |_| self.next_reply().expect("the server closed the connection");
            requests.iter().map(next).collect()
        })
    }

    /// Takes the events of every change so far: a ping's reply comes after them.
    pub fn events(&mut self) -> Vec<Event> {
        self.ok(Request::Bare(op::PING));
        mem::take(&mut self.events)
    }

    /// Makes an empty persistent node.
    #[track_caller]
    pub fn create(&mut self, path: &str) {
        self.ok(Request::create(path, "", flag::PERSISTENT));
    }

    #[track_caller]
    pub fn stat(&mut self, path: &str) -> Option<Stat> {
        match self.call(Request::read(op::EXISTS, path)) {
            Reply {
                body: Body::Stat(stat),
                ..
            } => Some(stat),
            Reply {
                err: err::NO_NODE, ..
            } => None,
            reply => panic!("exists {path}: {reply:?}"),
        }
    }

    #[track_caller]
    pub fn data(&mut self, path: &str) -> Vec<u8> {
        match self.ok(Request::read(op::GET_DATA, path)) {
            Body::Data(data, _) => data.0.unwrap_or_default(),
            body => unreachable!("{body:?}"),
        }
    }

    /// Sorted.
    #[track_caller]
    pub fn children(&mut self, path: &str) -> Vec<String> {
        match self.ok(Request::read(op::GET_CHILDREN, path)) {
            Body::Names(mut names, _) => {
                names.sort();
                names
            }
            body => unreachable!("{body:?}"),
        }
    }

    /// Ends the session.
    #[track_caller]
    pub fn close(mut self) {
        self.ok(Request::Bare(op::CLOSE_SESSION));
        self.connection.expect_closed();
    }

    /// Ends the connection but not the session, and returns the handshake that resumes it.
    #[track_caller]
    pub fn disconnect(mut self) -> Handshake {
        self.connection.hang_up();
        Handshake {
            last_zxid_seen: self.zxid_seen,
            ..Handshake::resume(&self.session)
        }
    }

    fn encode(&mut self, requests: &[Request]) -> Vec<u8> {
        let mut out = Writer::default();
        for request in requests {
            let op = request.op();
            let xid = match op {
                op::PING => xid::PING,
                op::AUTH => xid::AUTH,
                op::SET_WATCHES | op::SET_WATCHES2 => xid::SET_WATCHES,
                _ => {
                    self.xid_last += 1;
                    self.xid_last
                }
            };
            self.unanswered.push_back((xid, op));
            out.frame(|out| {
                request.write_body(out.int(xid).int(op));
            });
        }
        out.0
    }
}
