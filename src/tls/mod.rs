//! TLS on rustls, set up from ZooKeeper's keys and Java's stores.

mod names;
mod stores;
mod stream;
mod subject;
mod trust;

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Instant;

use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection};

pub use self::stores::{Contents, read_file};
pub use self::stream::{Scratch, Stream};
pub use self::subject::of as subject_of;
pub use self::trust::Trust;
use crate::config::security::Tls;

/// Why TLS cannot be set up: which key, and what to do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

/// Makes both ends of connections, with the stores as they were when it was loaded.
pub struct Context {
    settings: Tls,
    /// `None` without a key store.
    server: Option<Arc<ServerConfig>>,
    client: Arc<ClientConfig>,
    /// When each certificate of the key store expires, in seconds since 1970.
    own_ends: Vec<i64>,
    trusted_ends: Vec<i64>,
}

impl Context {
    pub fn load(settings: &Tls) -> Result<Context, SetupError> {
        Context::new(settings, &Contents::read(settings)?)
    }

    pub fn new(settings: &Tls, contents: &Contents) -> Result<Context, SetupError> {
        let provider = Arc::new(provider(settings));
        let versions = [(settings.tls13, &TLS13), (settings.tls12, &TLS12)];
        let versions = Vec::from_iter(versions.iter().filter(|it| it.0).map(|it| it.1));
        let no_suite = |_| {
            SetupError(format!(
                "{}ciphersuites: ringkeeper has none of these for the TLS versions in use; \
                 name ECDHE suites with AES-GCM or ChaCha20, or those of TLS 1.3",
                settings.prefix
            ))
        };
        let identity = contents.identity(&provider)?;
        let trusted = contents.trusted()?;
        let own_ends = ends(identity.as_ref().map_or(&[], |key| &key.cert));
        let trusted_ends = ends(&trusted);
        let identity = identity.map(|key| Arc::new(SingleCertAndKey::from(key)));
        let trust = Arc::new(Trust::new(trusted, settings, &provider));

        // A resumed session would skip the checks of a certificate that has since expired.
        let builder = ServerConfig::builder_with_provider(Arc::clone(&provider))
            .with_protocol_versions(&versions)
            .map_err(no_suite)?
            .with_client_cert_verifier(trust.clone());
        let server = identity.clone().map(|identity| {
            let mut server = builder.with_cert_resolver(identity);
            server.session_storage = Arc::new(NoServerSessionStorage {});
            server.send_tls13_tickets = 0;
            Arc::new(server)
        });
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .map_err(no_suite)?
            .dangerous()
            .with_custom_certificate_verifier(trust);
        let mut client = match identity {
            Some(identity) => builder.with_client_cert_resolver(identity),
            None => builder.with_no_client_auth(),
        };
        client.resumption = Resumption::disabled();
        Ok(Context {
            settings: settings.clone(),
            server,
            client: Arc::new(client),
            own_ends,
            trusted_ends,
        })
    }

    pub fn settings(&self) -> &Tls {
        &self.settings
    }

    /// When each store next needs renewing. `now` and the results are seconds since 1970.
    pub fn expiries(&self, now: i64) -> impl Iterator<Item = (&'static str, i64)> + use<> {
        // A CA that has been replaced often stays in the trust store.
        let next = self.trusted_ends.iter().filter(|&&end| end >= now).min();
        let stores = [
            ("key", self.own_ends.iter().min().copied()),
            ("trust", next.or(self.trusted_ends.iter().max()).copied()),
        ];
        stores
            .into_iter()
            .filter_map(|(store, end)| Some((store, end?)))
    }

    pub fn client_config(&self) -> Arc<ClientConfig> {
        Arc::clone(&self.client)
    }

    /// The client's end, to a server that was dialed as `host`. It blocks, and so does the stream.
    pub fn connect(&self, socket: TcpStream, host: &str, deadline: Instant) -> io::Result<Stream> {
        let address = socket.peer_addr()?.ip().to_canonical();
        let name = ServerName::try_from(host.to_owned()).unwrap_or(address.into());
        let session = ClientConnection::new(Arc::clone(&self.client), name);
        let mut stream = Stream::secure(socket, session.map_err(io::Error::other)?.into());
        stream.wait_for(deadline, Stream::shake_hands)?;
        if self.settings.verify_server_name {
            names::verify(&stream, Some(host), &self.settings)?;
        }
        stream.socket().set_nonblocking(false).map(|()| stream)
    }

    /// The server's end. It blocks, and so does the stream.
    pub fn accept(&self, socket: TcpStream, deadline: Instant) -> io::Result<Stream> {
        let mut stream = self.begin_accept(socket)?;
        stream.wait_for(deadline, Stream::shake_hands)?;
        self.verify_client_name(&stream)?;
        stream.socket().set_nonblocking(false).map(|()| stream)
    }

    /// For a caller that cannot block. It owes [`Stream::shake_hands`], then
    /// [`Context::verify_client_name`].
    pub fn begin_accept(&self, socket: TcpStream) -> io::Result<Stream> {
        let session = ServerConnection::new(self.server_config()?).map_err(io::Error::other)?;
        Ok(Stream::secure(socket, session.into()))
    }

    pub fn server_config(&self) -> io::Result<Arc<ServerConfig>> {
        let server = self.server.clone();
        server.ok_or_else(|| io::Error::other("no key store is set"))
    }

    /// Waits for DNS, if reverse lookups are allowed.
    pub fn verify_client_name(&self, stream: &Stream) -> io::Result<()> {
        match self.settings.verify_client_name {
            true => names::verify(stream, None, &self.settings),
            false => Ok(()),
        }
    }
}

fn ends(certificates: &[CertificateDer<'_>]) -> Vec<i64> {
    let parsed = certificates.iter().flat_map(trust::parse);
    parsed.map(|it| *trust::lifetime(&it).end()).collect()
}

/// Whether a connection starts with TLS, by its first byte. No length, word or packet of
/// ZooKeeper's starts so.
pub fn peek_hello(socket: &TcpStream) -> io::Result<bool> {
    let mut first = [0];
    match socket.peek(&mut first)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(first[0] == u8::from(rustls::ContentType::Handshake)),
    }
}

pub fn provider(settings: &Tls) -> CryptoProvider {
    #[expect(deprecated, reason = "for its lack of post-quantum key exchange")]
    let mut provider = ring::default_provider();
    if let Some(names) = &settings.cipher_suites {
        provider.cipher_suites.retain(|suite| {
            let name = suite.suite().as_str().unwrap_or_default();
            names.contains(&name.replace("TLS13_", "TLS_"))
        });
    }
    provider
}
