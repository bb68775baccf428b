//! The servers under load, to which connections are dealt in turn.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::OnceLock;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::args::Args;
use super::connection::{Connection, Nanos, Settings};
use super::error::Error;
use crate::client::{self, Session};
use crate::tls::{self, Stream};

pub struct Servers {
    members: Vec<Member>,
    tls: Option<tls::Context>,
    settings: Settings,
}

struct Member {
    host: String,
    addresses: Vec<SocketAddr>,
    /// A name may stand for several servers. The first to answer is the one measured.
    chosen: OnceLock<SocketAddr>,
}

impl Servers {
    pub fn resolve(args: &Args) -> Result<Servers, Error> {
        allow_all_files();
        let members = args.server.iter().map(|name| {
            let (host, _port) = name.rsplit_once(':').unwrap_or_default();
            Ok(Member {
                host: host.trim_matches(['[', ']']).to_owned(),
                addresses: name.to_socket_addrs().map_err(Error::Address)?.collect(),
                chosen: OnceLock::new(),
            })
        });
        Ok(Servers {
            members: members.collect::<Result<_, Error>>()?,
            tls: args
                .tls
                .settings()
                .as_ref()
                .map(tls::Context::load)
                .transpose()?
                .map(|context| context.with_resumption(!args.tls.no_resumption)),
            settings: Settings {
                body_bytes: args.reply_body_bytes(),
                timeout: args.timeout,
                auth: args.auth.clone(),
            },
        })
    }

    pub fn timeout(&self) -> Duration {
        self.settings.timeout
    }

    /// Opens the run's connection of that number, with a new session.
    pub fn open(&self, number: u32, now: Nanos) -> Result<Connection, Error> {
        let number = number as usize;
        self.resume(number, Session::NONE, now)
            .map_err(|error| match error {
                Error::Closed | Error::Expired => Error::NoSession { number: number + 1 },
                other => other,
            })
    }

    /// On the server that the connection of that number is dealt to.
    pub fn resume(&self, number: usize, session: Session, now: Nanos) -> Result<Connection, Error> {
        let socket = self.dial(number).map_err(Error::Connect)?;
        Connection::open(socket, session, &self.settings, now)
    }

    pub fn dial(&self, number: usize) -> io::Result<Stream> {
        let Member {
            host,
            addresses,
            chosen,
        } = &self.members[number % self.members.len()];
        let candidates = chosen.get().map_or(&addresses[..], std::slice::from_ref);
        let socket = client::connect(candidates.iter().copied(), self.timeout())?;
        _ = chosen.set(socket.peer_addr()?);
        client::secure(socket, host, self.tls.as_ref(), self.timeout())
    }
}

/// The usual soft limit is 1024. If it cannot be raised, `dial` reports the shortage.
fn allow_all_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}
