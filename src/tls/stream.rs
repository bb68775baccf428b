//! A TCP connection with or without TLS. It blocks if its socket does.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::pki_types::CertificateDer;
use rustls::{CertificateError, Connection, HandshakeKind};

use crate::limits::{READ_BYTES_MAX, UNSENT_BYTES_PAUSE};

pub struct Stream {
    socket: TcpStream,
    session: Option<Box<Connection>>,
}

/// Space for [`Stream::receive`], which many streams can share.
pub struct Scratch {
    raw: Box<[u8]>,
    decrypted: Vec<u8>,
}

impl Default for Scratch {
    fn default() -> Scratch {
        Scratch {
            raw: vec![0; READ_BYTES_MAX].into(),
            decrypted: Vec::new(),
        }
    }
}

impl From<TcpStream> for Stream {
    fn from(socket: TcpStream) -> Stream {
        Stream {
            socket,
            session: None,
        }
    }
}

impl Stream {
    pub(super) fn secure(socket: TcpStream, mut session: Connection) -> Stream {
        session.set_buffer_limit(Some(UNSENT_BYTES_PAUSE));
        Stream {
            socket,
            session: Some(Box::new(session)),
        }
    }

    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    pub fn is_secure(&self) -> bool {
        self.session.is_some()
    }

    /// Whether bytes that were written still await a [`Write::flush`].
    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.session.as_ref().is_some_and(|it| it.wants_write())
    }

    /// The subject of the peer's certificate, as Java prints it.
    pub fn subject(&self) -> Option<String> {
        super::subject::of(self.certificate()?)
    }

    pub(super) fn certificate(&self) -> Option<&CertificateDer<'static>> {
        self.certificates()?.first()
    }

    pub(super) fn certificates(&self) -> Option<&[CertificateDer<'static>]> {
        self.session.as_ref()?.peer_certificates()
    }

    /// Whether the peer's chain was not shown in this handshake but in an earlier one.
    pub(super) fn is_resumed(&self) -> bool {
        (self.session.as_ref())
            .is_some_and(|it| it.handshake_kind() == Some(HandshakeKind::Resumed))
    }

    /// Takes the handshake as far as the socket allows: `WouldBlock` until it is over.
    pub fn shake_hands(&mut self) -> io::Result<()> {
        loop {
            self.flush()?;
            match &mut self.session {
                Some(session) if session.is_handshaking() => {
                    if session.read_tls(&mut self.socket)? == 0 {
                        return Err(ErrorKind::UnexpectedEof.into());
                    }
                    session.process_new_packets().map_err(explain)?;
                }
                _ => return Ok(()),
            }
        }
    }

    /// Reads the socket once, and returns all that can be decrypted by then. So nothing is left
    /// behind that the socket's readiness does not show. The end of the stream is an error.
    #[inline]
    pub fn receive<'a>(&mut self, scratch: &'a mut Scratch) -> io::Result<&'a [u8]> {
        let Scratch { raw, decrypted } = scratch;
        let (len, has_ended) = match self.socket.read(raw) {
            Ok(len) => (len, len == 0),
            Err(error) if is_transient(&error) => (0, false),
            Err(error) => return Err(error),
        };
        let fresh = match self.session {
            Some(_) => self.decrypt(&raw[..len], decrypted)?,
            None => &raw[..len],
        };
        match fresh {
            [] if has_ended => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(fresh),
        }
    }

    fn decrypt<'a>(&mut self, mut raw: &[u8], out: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        let session = self.session.as_mut().expect("it is secure");
        out.clear();
        loop {
            let state = session.process_new_packets().map_err(explain)?;
            let start = out.len();
            out.resize(start + state.plaintext_bytes_to_read(), 0);
            session.reader().read_exact(&mut out[start..])?;
            if state.peer_has_closed() {
                // The next read then finds the end, even if the peer keeps its socket open.
                _ = self.socket.shutdown(Shutdown::Read);
                return match out.is_empty() {
                    true => Err(ErrorKind::UnexpectedEof.into()),
                    false => Ok(out),
                };
            }
            if raw.is_empty() {
                return Ok(out);
            }
            session.read_tls(&mut raw)?;
        }
    }

    /// Repeats `step` while it would block, until `deadline`. The socket is left non-blocking.
    pub fn wait_for<T>(
        &mut self,
        deadline: Instant,
        mut step: impl FnMut(&mut Stream) -> io::Result<T>,
    ) -> io::Result<T> {
        self.socket.set_nonblocking(true)?;
        loop {
            match step(self) {
                Err(error) if is_transient(&error) => {}
                result => return result,
            }
            let left = deadline.checked_duration_since(Instant::now());
            let left = Timespec::try_from(left.ok_or(ErrorKind::TimedOut)?).ok();
            let interest = match self.has_unsent() {
                true => PollFlags::OUT,
                false => PollFlags::IN,
            };
            let watched = &mut [PollFd::new(&self.socket, interest)];
            rustix::io::retry_on_intr(|| poll(watched, left.as_ref()))?;
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(session) = &mut self.session else {
            return self.socket.read(buffer);
        };
        loop {
            match session.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // Many peers hang up without notice, and what they send has its own framing.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                result => return result,
            }
            session.read_tls(&mut self.socket)?;
            session.process_new_packets().map_err(explain)?;
        }
    }
}

impl Write for Stream {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.session {
            None => self.socket.write(bytes),
            Some(_) => self.write_vectored(&[IoSlice::new(bytes)]),
        }
    }

    /// With TLS, it takes more only once the socket has taken all from before.
    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.flush()?;
        let Some(session) = &mut self.session else {
            return self.socket.write_vectored(slices);
        };
        let len = session.writer().write_vectored(slices)?;
        match self.flush() {
            Err(error) if !is_transient(&error) => Err(error),
            _ => Ok(len),
        }
    }

    #[inline]
    fn flush(&mut self) -> io::Result<()> {
        while let Some(session) = self.session.as_mut().filter(|it| it.wants_write()) {
            session.write_tls(&mut self.socket)?;
        }
        Ok(())
    }
}

impl Drop for Stream {
    /// Sends the last alert, which says why or that nothing was cut off, if that takes no wait.
    fn drop(&mut self) {
        if let Some(session) = &mut self.session
            && self.socket.set_nonblocking(true).is_ok()
        {
            session.send_close_notify();
            _ = self.flush();
        }
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// Puts the faults that an operator can mend into plain words.
pub(super) fn explain(error: rustls::Error) -> io::Error {
    use CertificateError::*;
    use rustls::Error::*;
    let why = match &error {
        InvalidCertificate(UnknownIssuer) => {
            "its certificate is not trusted; add its issuer to the trust store"
        }
        InvalidCertificate(Expired) => "its certificate has expired; renew it",
        InvalidCertificate(NotValidYet) => "its certificate is not valid yet; check the clocks",
        InvalidCertificate(InvalidPurpose) => {
            "its certificate's key usage lacks digitalSignature; issue one that has it"
        }
        InvalidCertificate(CertificateError::Other(why))
            if why.0.is::<super::revocation::Refusal>() =>
        {
            return io::Error::new(ErrorKind::InvalidData, why.to_string());
        }
        NoCertificatesPresented => "it showed no certificate, and clientAuth is need",
        InvalidMessage(_) => "what it sent is not TLS",
        _ => return io::Error::new(ErrorKind::InvalidData, error),
    };
    io::Error::new(ErrorKind::InvalidData, why)
}
