//! Asks one server, ringkeeper or ZooKeeper, how it is.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use crate::cli::tool::parse_zxid;
use crate::config::ClientAddress;
use crate::id::Zxid;
use crate::tls::{Context, Stream};

/// For connecting, and again for the whole reply.
const TIMEOUT: Duration = Duration::from_secs(5);
/// A `srvr` reply is a few hundred bytes; anything much longer is another program's.
const REPLY_BYTES_MAX: usize = 16 << 10;
const SHOWN_CHARS_MAX: usize = 200;

#[derive(Clone)]
pub enum Answer {
    Serving {
        mode: String,
        zxid: Option<Zxid>,
    },
    /// With the first line of what it said instead.
    NotServing(String),
    /// With the cause.
    Missing(String),
}

impl Answer {
    pub fn from(address: &ClientAddress, tls: Option<&Context>) -> Answer {
        let reply = match ask(address, tls) {
            Ok(reply) => reply,
            Err(error) => return Answer::Missing(error.to_string()),
        };
        let field = |name| reply.lines().find_map(|line| line.strip_prefix(name));
        let shown = |text: &str| text.chars().take(SHOWN_CHARS_MAX).collect();
        match field("Mode: ") {
            Some(mode) => Answer::Serving {
                mode: shown(mode),
                zxid: field("Zxid: ").and_then(|zxid| parse_zxid(zxid).ok()),
            },
            None => Answer::NotServing(shown(reply.lines().next().unwrap_or_default())),
        }
    }

    pub fn mode(&self) -> Option<&str> {
        match self {
            Answer::Serving { mode, .. } => Some(mode),
            _ => None,
        }
    }

    pub fn zxid(&self) -> Option<Zxid> {
        match self {
            Answer::Serving { zxid, .. } => *zxid,
            _ => None,
        }
    }
}

fn connect(address: &ClientAddress) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the name has no address");
    for candidate in address.to_string().to_socket_addrs()? {
        match TcpStream::connect_timeout(&candidate, TIMEOUT) {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn ask(address: &ClientAddress, tls: Option<&Context>) -> io::Result<String> {
    let (socket, deadline) = (connect(address)?, Instant::now() + TIMEOUT);
    let mut stream = match tls {
        Some(tls) => tls.connect(
            socket,
            address.host.as_deref().unwrap_or_default(),
            deadline,
        )?,
        None => Stream::from(socket),
    };
    stream.write_all(b"srvr")?;
    let (mut reply, mut chunk) = (Vec::new(), [0; 1024]);
    while reply.len() < REPLY_BYTES_MAX && Instant::now() < deadline {
        match stream.wait_for(deadline, |stream| stream.read(&mut chunk))? {
            0 => break,
            count => reply.extend_from_slice(&chunk[..count]),
        }
    }
    Ok(String::from_utf8_lossy(&reply).into_owned())
}
