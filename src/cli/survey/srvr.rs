//! Asks one server, ringkeeper or ZooKeeper, how it is.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use crate::cli::tool::parse_zxid;
use crate::client::dial;
use crate::config::ClientAddress;
use crate::id::Zxid;
use crate::tls::Context;

/// Far more than any answer that is asked for here; anything longer is another program's.
const REPLY_BYTES_MAX: usize = 1 << 20;
const SHOWN_CHARS_MAX: usize = 2000;

/// Where and how a server is asked.
pub struct Endpoint<'a> {
    pub address: ClientAddress,
    pub tls: Option<&'a Context>,
    /// For connecting, and again for the whole reply.
    pub patience: Duration,
}

#[derive(Clone)]
pub enum Answer {
    Serving {
        mode: String,
        zxid: Option<Zxid>,
        trouble: Option<String>,
        /// Requests since its start, and open connections.
        received: Option<u64>,
        connections: Option<u64>,
    },
    /// With its trouble, or else the first line of what it said.
    NotServing(String),
    /// With the cause.
    Missing(String),
}

impl Answer {
    pub fn from(endpoint: &Endpoint<'_>) -> Answer {
        let reply = match endpoint.ask("srvr") {
            Ok(reply) => reply,
            Err(error) => return Answer::Missing(error.to_string()),
        };
        let field = |name| reply.lines().find_map(|line| line.strip_prefix(name));
        let shown = |text: &str| text.chars().take(SHOWN_CHARS_MAX).collect();
        match field("Mode: ") {
            Some(mode) => Answer::Serving {
                mode: shown(mode),
                zxid: field("Zxid: ").and_then(|zxid| parse_zxid(zxid).ok()),
                trouble: field("Trouble: ").map(shown),
                received: field("Received: ").and_then(|it| it.parse().ok()),
                connections: field("Connections: ").and_then(|it| it.parse().ok()),
            },
            None => Answer::NotServing(shown(
                field("Trouble: ")
                    .or(reply.lines().next())
                    .unwrap_or_default(),
            )),
        }
    }

    pub fn mode(&self) -> Option<&str> {
        match self {
            Answer::Serving { mode, .. } => Some(mode),
            _ => None,
        }
    }

    /// What is wrong, if anything is.
    pub fn cause(&self) -> Option<&str> {
        match self {
            Answer::Serving { trouble, .. } => trouble.as_deref(),
            Answer::NotServing(cause) | Answer::Missing(cause) => Some(cause),
        }
    }

    pub fn state(&self) -> &'static str {
        match self {
            Answer::Serving { .. } => "serving",
            Answer::NotServing(_) => "not-serving",
            Answer::Missing(_) => "unreachable",
        }
    }

    pub fn zxid(&self) -> Option<Zxid> {
        match self {
            Answer::Serving { zxid, .. } => *zxid,
            _ => None,
        }
    }
}

impl Endpoint<'_> {
    pub fn ask(&self, word: &str) -> io::Result<String> {
        let Endpoint {
            address,
            tls,
            patience,
        } = self;
        let mut stream = dial(address, *tls, *patience)?;
        let deadline = Instant::now() + *patience;
        stream.write_all(word.as_bytes())?;
        let (mut reply, mut chunk) = (Vec::new(), [0; 1024]);
        while reply.len() < REPLY_BYTES_MAX && Instant::now() < deadline {
            match stream.wait_for(deadline, |stream| stream.read(&mut chunk))? {
                0 => break,
                count => reply.extend_from_slice(&chunk[..count]),
            }
        }
        Ok(String::from_utf8_lossy(&reply).into_owned())
    }
}
