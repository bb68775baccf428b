//! A client's first message, which decides how the server goes on.

use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::server::{Accepted, AcceptedAlert, Acceptor};
use rustls::{NamedGroup, ServerConfig};

use super::stream::{Stream, explain};

/// They take a twentieth of the time of P-384, which rustls picks whenever both ends have it.
pub const FAST_GROUPS: [NamedGroup; 2] = [NamedGroup::X25519, NamedGroup::secp256r1];

/// What has come of the message so far.
#[derive(Default)]
pub struct PartialHello(Box<Acceptor>);

pub struct Hello(Accepted);

impl PartialHello {
    /// `WouldBlock` until all of it has come.
    pub fn read(&mut self, mut socket: &TcpStream) -> io::Result<Hello> {
        loop {
            if self.0.read_tls(&mut socket)? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            if let Some(hello) = self.0.accept().map_err(|it| refuse(it, socket))? {
                return Ok(Hello(hello));
            }
        }
    }
}

impl Hello {
    pub(super) fn offers_fast_group(&self) -> bool {
        let hello = self.0.client_hello();
        let offered = hello.named_groups().unwrap_or_default();
        FAST_GROUPS.iter().any(|group| offered.contains(group))
    }

    pub(super) fn answer(self, socket: TcpStream, config: Arc<ServerConfig>) -> io::Result<Stream> {
        let session = (self.0.into_connection(config)).map_err(|it| refuse(it, &socket))?;
        Ok(Stream::secure(socket, session.into()))
    }
}

fn refuse((error, mut alert): (rustls::Error, AcceptedAlert), mut socket: &TcpStream) -> io::Error {
    _ = alert.write_all(&mut socket);
    explain(error)
}
