//! TLS and SASL on a link between members. It blocks a thread of the link's own, and ZAB hears of
//! the link only once it has passed.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::security::{Certificates, MemberKeytabs};
use super::tickets::Tickets;
use crate::config::Config;
use crate::config::security::{Login, Mechanism, MemberLogin, MemberSasl, Users};
use crate::runtime::host::clock::Clock;
use crate::sasl::digest::{Challenge, MEMBERS, Response};
use crate::sasl::kerberos::grant::Grant;
use crate::sasl::kerberos::initiator::Initiator;
use crate::sasl::kerberos::{Context, Replays};
use crate::sasl::{Failure, SharedKeytab};
use crate::tls::{self, Stream};
use crate::transport::Port;
use crate::wire::election::Greeting;
use crate::wire::jute::{DecodeError, Decoded, Reader};
use crate::wire::member_auth::{AuthPacket, MAGIC, Status};

/// Where a login is optional. A member that has none may have nothing to say after its greeting.
const LOGIN_WAIT: Duration = Duration::from_secs(1);

pub struct Vetting {
    certificates: Option<Certificates>,
    dials_tls: bool,
    takes_plain: bool,
    sasl: Option<MemberSasl>,
    keytab: SharedKeytab,
    replays: Mutex<Replays>,
    tickets: Option<Arc<Tickets>>,
    /// For all that follows a dial here.
    timeout: Duration,
    reach_timeout: Duration,
}

/// A connection that has passed.
pub struct Opened {
    pub stream: Stream,
    /// What was read from it, and is ZAB's to see.
    pub early: Vec<u8>,
}

impl From<Stream> for Opened {
    fn from(stream: Stream) -> Opened {
        let early = Vec::new();
        Opened { stream, early }
    }
}

impl Vetting {
    pub fn new(
        config: &Config,
        certificates: Option<Certificates>,
        keytabs: MemberKeytabs,
    ) -> Vetting {
        let security = &config.security;
        let tickets = match security
            .member_sasl
            .as_ref()
            .and_then(|it| it.login.clone())
        {
            Some(MemberLogin::Kerberos(login)) => Some(Tickets::new(login, keytabs.login).into()),
            _ => None,
        };
        Vetting {
            keytab: keytabs.service,
            replays: Mutex::default(),
            tickets,
            certificates,
            dials_tls: security.ssl_quorum,
            takes_plain: !security.ssl_quorum || security.member_unification,
            sasl: security.member_sasl.clone(),
            timeout: (config.ensemble.as_ref()).map_or(config.tick, |it| it.connect_timeout),
            reach_timeout: (config.ensemble.as_ref()).map_or(config.tick, |it| it.reach_timeout),
        }
    }

    /// For a dial to one address.
    pub fn reach_timeout(&self) -> Duration {
        self.reach_timeout
    }

    pub fn is_needed(&self) -> bool {
        self.certificates.is_some() || self.sasl.is_some()
    }

    /// Comes before a dial, since the other member would not wait for a KDC.
    pub fn prepare(&self, host: &str) -> io::Result<()> {
        (self.tickets.as_ref()).map_or(Ok(()), |it| it.for_host(host).map(drop))
    }

    /// `opening` is sent before the login.
    pub fn dialed(&self, socket: TcpStream, host: &str, opening: &[u8]) -> io::Result<Opened> {
        let deadline = Instant::now() + self.timeout;
        socket.set_nodelay(true)?;
        let stream = match self.certificates.as_ref().filter(|_| self.dials_tls) {
            Some(certificates) => certificates.current().connect(socket, host, deadline)?,
            None => socket.into(),
        };
        let mut talk = Talk::new(stream, deadline);
        let login = self.sasl.as_ref().and_then(|sasl| sasl.login.as_ref());
        if let Some(tickets) = &self.tickets {
            let grant = tickets.for_host(host)?;
            talk.write(opening)?;
            talk.show_ticket(&grant).inspect_err(|error| {
                if error.kind() == ErrorKind::PermissionDenied {
                    tickets.renew_in_background(host);
                }
            })?;
        } else if let Some(MemberLogin::Digest(login)) = login {
            talk.write(opening)?;
            talk.log_in(login)?;
        }
        Ok(talk.link)
    }

    pub fn accepted(&self, socket: TcpStream, port: Port) -> io::Result<Opened> {
        let deadline = Instant::now() + self.timeout;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(self.timeout))?;
        let stream = match &self.certificates {
            Some(certificates) if tls::peek_hello(&socket)? => {
                certificates.current().accept(socket, deadline)?
            }
            _ if self.takes_plain => socket.into(),
            _ => return Err(io::Error::other("it does not use TLS, and sslQuorum is on")),
        };
        let mut talk = Talk::new(stream, deadline);
        let Some(sasl) = &self.sasl else {
            return Ok(talk.link);
        };
        if port == Port::Election {
            (_, talk.kept) = talk.peek(|input| Greeting::decode(input).map(drop))?;
        }
        if !sasl.required {
            talk.deadline = deadline.min(Instant::now() + LOGIN_WAIT);
        }
        let logs_in = talk
            .peek(|input| input.array())
            .is_ok_and(|it| it.0 == MAGIC);
        talk.deadline = deadline;
        if logs_in {
            match &sasl.mechanism {
                Mechanism::DigestMd5(users) => talk.check_password(users)?,
                Mechanism::Kerberos { .. } => self.check_ticket(sasl, &mut talk)?,
            }
        } else if sasl.required {
            return Err(io::Error::other(
                "it did not log in, and quorum.auth.serverRequireSasl is on",
            ));
        }
        Ok(talk.link)
    }

    fn check_ticket(&self, sasl: &MemberSasl, talk: &mut Talk) -> io::Result<()> {
        let token = talk.receive(Status::InProgress)?;
        let accepted = Context::accept(
            &token,
            &self.keytab.read().expect("a panic aborts"),
            &mut self.replays.lock().expect("a panic aborts"),
            Clock::start().now().wall_ms / 1000,
            &mut rand::rng(),
        );
        let (mut context, reply) = talk.or_refuse(accepted)?;
        let mut choice = talk.exchange(reply)?;
        if !context.has_offered() {
            let offer = talk.or_refuse(context.offer())?;
            choice = talk.exchange(offer)?;
        }
        let principal = talk.or_refuse(context.finish(&choice))?;
        if !sasl.admits(&principal) {
            let why = format!("{principal:?} is not of a host in this member's server list");
            return talk.or_refuse(Err(why.as_str().into()));
        }
        talk.send(Status::Success, Vec::new())
    }
}

struct Talk {
    link: Opened,
    /// How much of `link.early` came before the login.
    kept: usize,
    deadline: Instant,
}

impl Talk {
    fn new(stream: Stream, deadline: Instant) -> Talk {
        Talk {
            link: stream.into(),
            kept: 0,
            deadline,
        }
    }

    fn log_in(&mut self, login: &Login) -> io::Result<()> {
        let challenge = self.exchange(Vec::new())?;
        let response = Response::new(MEMBERS, &challenge, login, &mut rand::rng());
        let response = response.map_err(io::Error::other)?;
        self.send(Status::InProgress, response.token.clone())?;
        let proof = self.receive(Status::Success)?;
        response.confirm(&proof).map_err(io::Error::other)
    }

    fn show_ticket(&mut self, grant: &Grant) -> io::Result<()> {
        let started = Initiator::new(grant, Clock::start().now().wall_ms, &mut rand::rng());
        let (initiator, token) = started.map_err(io::Error::other)?;
        let (reply, offer) = (self.exchange(token)?, self.exchange(Vec::new())?);
        let choice = initiator.finish(&reply, &offer).map_err(io::Error::other)?;
        self.send(Status::InProgress, choice)?;
        self.receive(Status::Success).map(drop)
    }

    fn check_password(&mut self, users: &Users) -> io::Result<()> {
        self.receive(Status::InProgress)?;
        let challenge = Challenge::new(MEMBERS, &mut rand::rng());
        let response = self.exchange(challenge.token())?;
        let (_, proof) = self.or_refuse(challenge.check(&response, users))?;
        self.send(Status::Success, proof)
    }

    fn or_refuse<T>(&mut self, step: Result<T, Failure>) -> io::Result<T> {
        step.map_err(|failure| {
            _ = self.send(Status::Error, Vec::new());
            io::Error::other(failure)
        })
    }

    fn exchange(&mut self, token: Vec<u8>) -> io::Result<Vec<u8>> {
        self.send(Status::InProgress, token)?;
        self.receive(Status::InProgress)
    }

    fn send(&mut self, status: Status, token: Vec<u8>) -> io::Result<()> {
        self.write(&AuthPacket { status, token }.encode())
    }

    fn receive(&mut self, expected: Status) -> io::Result<Vec<u8>> {
        let (packet, len) = self.peek(AuthPacket::decode)?;
        self.link.early.drain(self.kept..self.kept + len);
        match packet.status == expected {
            true => Ok(packet.token),
            false => Err(io::Error::new(
                ErrorKind::PermissionDenied,
                "it refused the login; its log says why, and its QuorumServer section must admit this member",
            )),
        }
    }

    /// All that is written here fits a new socket's buffer.
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.link.stream.write_all(bytes)?;
        self.link.stream.wait_for(self.deadline, Stream::flush)
    }

    /// Reads until `decode` has enough, and also returns how much that was. Each `decode` bounds it.
    fn peek<T>(&mut self, decode: impl Fn(&mut Reader) -> Decoded<T>) -> io::Result<(T, usize)> {
        loop {
            let unread = &self.link.early[self.kept..];
            let mut input = Reader::new(unread);
            match decode(&mut input) {
                Ok(value) => return Ok((value, unread.len() - input.rest().len())),
                Err(DecodeError::Truncated) => {}
                Err(error) => return Err(io::Error::other(error)),
            }
            let mut chunk = [0; 1024];
            let read = |stream: &mut Stream| stream.read(&mut chunk);
            match self.link.stream.wait_for(self.deadline, read)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                len => self.link.early.extend(&chunk[..len]),
            }
        }
    }
}
