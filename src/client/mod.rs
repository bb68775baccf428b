//! A blocking client for any server that speaks ZooKeeper's protocol. Requests can be pipelined.

mod connection;
mod error;
pub mod request;
mod session;
pub mod walk;
pub mod write;

use std::collections::VecDeque;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use self::connection::Connection;
pub use self::connection::{connect, dial, secure};
pub use self::error::{ClientError, explain};
pub use self::request::{Reply, Request};
pub use self::session::Session;
use crate::config::ClientAddress;
use crate::config::security::Login;
use crate::id::Zxid;
use crate::sasl::digest;
use crate::tls;
use crate::wire::codes::{Code, xid};
use crate::wire::jute::Reader;
use crate::wire::keeper::{self, FLAGS_PATH, RINGKEEPER_PATH};

/// Requests that [`Client::pipeline`] has sent and not had answered.
const WINDOW: usize = 1000;

pub struct Options {
    /// They are tried in this order.
    pub servers: Vec<ClientAddress>,
    /// Put before every path. Empty for none.
    pub chroot: String,
    pub tls: Option<tls::Context>,
    /// Each is a scheme and its secret.
    pub auth: Vec<(String, String)>,
    pub sasl: Option<Login>,
    /// For the session, and for each answer.
    pub timeout: Duration,
}

pub struct Client {
    pub options: Options,
    connection: Connection,
    /// The last xid sent, and the last answered.
    sent: i32,
    answered: i32,
    events: VecDeque<Event>,
    pinged_at: Instant,
    /// Keeper's feature flags, if the server has any.
    flags: Vec<u8>,
    is_ringkeeper: bool,
}

pub struct Event {
    pub kind: i32,
    pub path: String,
}

impl Client {
    pub fn connect(options: Options) -> Result<Client, ClientError> {
        let mut client = Client {
            connection: Connection::open(&options)?,
            options,
            sent: 0,
            answered: 0,
            events: VecDeque::new(),
            pinged_at: Instant::now(),
            flags: Vec::new(),
            is_ringkeeper: false,
        };
        client.log_in()?;
        client.learn_extensions()?;
        Ok(client)
    }

    fn learn_extensions(&mut self) -> Result<(), ClientError> {
        let chroot = std::mem::take(&mut self.options.chroot);
        [FLAGS_PATH, RINGKEEPER_PATH]
            .iter()
            .for_each(|path| self.send(&Request::Get(path, false)));
        self.options.chroot = chroot;
        // A znode that someone has made there has a zxid, and promises nothing.
        let mut next = || match self.receive()? {
            reply if reply.code == Code::AUTH_REQUIRED => {
                Err(ClientError::Login("the server requires one".into()))
            }
            reply => Ok(reply
                .data()
                .ok()
                .filter(|it| it.1.czxid == Zxid::ZERO)
                .and_then(|it| it.0)),
        };
        (self.flags, self.is_ringkeeper) = (next()?.unwrap_or_default(), next()?.is_some());
        Ok(())
    }

    /// Whether the server has Keeper's feature flag of this name.
    pub fn offers(&self, flag: &str) -> bool {
        keeper::has_flag(&self.flags, flag)
    }

    /// The answer to a four-letter word. ringkeeper gives any to a client that may administer it.
    pub fn word(&mut self, word: &str) -> Result<String, ClientError> {
        let (path, code) = (word.into(), Code::UNIMPLEMENTED);
        if !self.is_ringkeeper {
            return Err(ClientError::Refused { path, code });
        }
        self.drop_unclaimed()?;
        Request::<&str>::Word(word).encode(xid::WORD, "", &mut self.connection.unsent);
        let reply = self.reply_to(xid::WORD)?.ok(word)?;
        Ok(String::from_utf8_lossy(reply.fields().bytes()?).into())
    }

    /// If so, every further request fails.
    pub fn is_lost(&self) -> bool {
        self.connection.is_lost()
    }

    pub fn server(&self) -> &ClientAddress {
        &self.connection.server
    }

    fn log_in(&mut self) -> Result<(), ClientError> {
        if let Some(login) = self.options.sasl.clone() {
            let refused = |why| ClientError::Login(format!("{why}"));
            let challenge = self.sasl_step(&[])?;
            let response =
                digest::Response::new(digest::CLIENTS, &challenge, &login, &mut rand::rng());
            let response = response.map_err(refused)?;
            let proof = self.sasl_step(&response.token)?;
            response.confirm(&proof).map_err(refused)?;
        }
        for (scheme, secret) in self.options.auth.clone() {
            self.add_auth(&scheme, &secret)?;
        }
        Ok(())
    }

    fn sasl_step(&mut self, token: &[u8]) -> Result<Vec<u8>, ClientError> {
        let reply = self.call(&Request::Sasl(token))?;
        let token = (reply.code == Code::OK).then(|| reply.fields().nullable());
        let token = token.transpose()?.flatten().map(Vec::from);
        token.ok_or_else(|| ClientError::Login("the server refused it, or has no SASL".into()))
    }

    pub fn add_auth(&mut self, scheme: &str, secret: &str) -> Result<(), ClientError> {
        self.drop_unclaimed()?;
        let request: Request<'_> = Request::Auth { scheme, secret };
        request.encode(xid::AUTH, "", &mut self.connection.unsent);
        match self.reply_to(xid::AUTH)?.code {
            Code::OK => Ok(()),
            _ => Err(ClientError::Login(format!(
                "the server refused the scheme {scheme:?}"
            ))),
        }
    }

    /// It goes out when a reply is next awaited.
    pub fn send(&mut self, request: &Request<'_>) {
        self.sent += 1;
        request.encode(self.sent, &self.options.chroot, &mut self.connection.unsent);
    }

    /// The reply to the oldest request that has none yet.
    pub fn receive(&mut self) -> Result<Reply, ClientError> {
        assert!(self.answered < self.sent, "a request awaits its reply");
        self.answered += 1;
        self.reply_to(self.answered)
    }

    /// Work that has failed halfway may have left replies behind.
    pub fn drop_unclaimed(&mut self) -> Result<(), ClientError> {
        while self.answered < self.sent {
            self.receive()?;
        }
        Ok(())
    }

    pub fn call(&mut self, request: &Request<'_>) -> Result<Reply, ClientError> {
        self.drop_unclaimed()?;
        self.send(request);
        self.receive()
    }

    /// As [`Client::call`], with the server's refusal as an error about `path`.
    pub fn ask(&mut self, request: &Request<'_>) -> Result<Reply, ClientError> {
        self.call(request)?.ok(request.subject())
    }

    /// Shows `each` every item with the reply to its request, in order.
    pub fn pipeline<T>(
        &mut self,
        items: &[T],
        request: impl Fn(&T) -> Request<'_>,
        mut each: impl FnMut(&T, Reply) -> Result<(), ClientError>,
    ) -> Result<(), ClientError> {
        self.drop_unclaimed()?;
        for window in items.chunks(WINDOW) {
            window.iter().for_each(|item| self.send(&request(item)));
            for item in window {
                each(item, self.receive()?)?;
            }
        }
        Ok(())
    }

    /// Keeps the session alive. An error means that it may be lost.
    pub fn ping(&mut self) -> Result<(), ClientError> {
        self.drop_unclaimed()?;
        self.pinged_at = Instant::now();
        Request::<&str>::Ping.encode(xid::PING, "", &mut self.connection.unsent);
        self.reply_to(xid::PING).map(drop)
    }

    /// Pings from another thread while `wait` blocks. If that fails, [`Client::is_lost`] says so.
    pub fn keep_alive_during<T>(&mut self, wait: impl FnOnce() -> T) -> T {
        let (done, is_done) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while is_done.recv_timeout(self.ping_gap()) == Err(mpsc::RecvTimeoutError::Timeout)
                    && self.ping().is_ok()
                {}
            });
            let result = wait();
            drop(done);
            result
        })
    }

    /// How often [`Client::ping`] is due.
    fn ping_gap(&self) -> Duration {
        self.connection.session_timeout / 3
    }

    /// An event that has come already.
    fn pop_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// `None` if none comes within `patience`. It keeps the session alive.
    pub fn await_event(&mut self, patience: Duration) -> Result<Option<Event>, ClientError> {
        if self.pinged_at.elapsed() >= self.ping_gap() {
            self.ping()?;
        }
        self.drop_unclaimed()?;
        let deadline = Instant::now() + patience.min(self.ping_gap());
        if self.events.is_empty()
            && let Some(frame) = self.connection.next_frame(deadline)?
        {
            self.sort(frame)?;
        }
        Ok(self.pop_event())
    }

    fn reply_to(&mut self, wanted: i32) -> Result<Reply, ClientError> {
        loop {
            let frame = self
                .connection
                .next_frame(Instant::now() + self.options.timeout)?;
            let frame = frame.ok_or_else(|| self.connection.lost("it did not answer in time"))?;
            match self.sort(frame)? {
                Some((xid, reply)) if xid == wanted => return Ok(reply),
                None | Some((xid::PING, _)) => {}
                Some(_) => return Err(self.connection.lost("it answered another request")),
            }
        }
    }

    /// Keeps an event, and returns any other reply with its xid.
    fn sort(&mut self, frame: Vec<u8>) -> Result<Option<(i32, Reply)>, ClientError> {
        let (xid, reply) = Reply::decode(frame)?;
        if xid != xid::EVENT {
            return Ok(Some((xid, reply)));
        }
        let mut fields: Reader<'_> = reply.fields();
        let (kind, _state) = (fields.int()?, fields.int()?);
        let path = self.outside_chroot(fields.nullable()?.unwrap_or_default());
        self.events.push_back(Event { kind, path });
        Ok(None)
    }

    /// A path that the server has sent, as this client's user knows it.
    pub fn outside_chroot(&self, path: &[u8]) -> String {
        let path = String::from_utf8_lossy(path);
        match path.strip_prefix(&self.options.chroot) {
            Some("") => "/".into(),
            Some(rest) if rest.starts_with('/') => rest.into(),
            _ => path.into(),
        }
    }
}

impl Drop for Client {
    /// Otherwise its ephemerals would stay for the session's timeout.
    fn drop(&mut self) {
        if self.answered == self.sent && !self.connection.is_lost() {
            _ = self.call(&Request::Close);
        }
    }
}
