//! TLS on rustls, set up from ZooKeeper's keys and Java's stores.

mod hello;
mod names;
pub mod revocation;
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
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, ResolvesServerCert, ServerSessionMemoryCache};
use rustls::sign::SingleCertAndKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection};

use self::hello::FAST_GROUPS;
pub use self::hello::{Hello, PartialHello};
use self::revocation::Stapler;
pub use self::stores::{Contents, read_file};
pub use self::stream::{Scratch, Stream};
pub use self::subject::of as subject_of;
pub use self::trust::Trust;
use crate::config::security::{Revocation, Tls};

/// Each holds its client's certificates, which are seldom over 4 KiB.
const SESSIONS_CACHED: usize = 4096;

/// Why TLS cannot be set up: which key, and what to do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

/// Makes both ends of connections, with the stores as they were when it was loaded.
pub struct Context {
    settings: Tls,
    /// `None` without a key store.
    servers: Option<Servers>,
    trust: Arc<Trust>,
    client: Arc<ClientConfig>,
    /// When each certificate of the key store expires, in seconds since 1970.
    own_ends: Vec<i64>,
    trusted_ends: Vec<i64>,
}

/// The server's end, for each kind of peer.
struct Servers {
    /// It resumes no session, and its handshake checks revocation too.
    members: Arc<ServerConfig>,
    /// Clients share a thread, which must not wait for an issuer, so [`Context::verify_chain`] follows
    /// the handshake. Reloading the stores empties the cache of sessions.
    clients: Arc<ServerConfig>,
    /// The same, with only the [`FAST_GROUPS`].
    fast_clients: Arc<ServerConfig>,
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
        let identity = identity.map(Arc::new);
        let stapled = identity
            .clone()
            .filter(|_| settings.revocation == Some(Revocation::Ocsp));
        let stapler = stapled.and_then(|key| {
            Stapler::new(key, &trusted, provider.signature_verification_algorithms)
        });
        let identity = identity.map(|key| Arc::new(SingleCertAndKey::from(key)));
        let shown: Option<Arc<dyn ResolvesServerCert>> = match stapler {
            Some(stapler) => Some(Arc::new(stapler)),
            None => identity.clone().map(|it| it as _),
        };
        let make_trust = |revocation| {
            let trust = Trust::new(trusted.clone(), settings.client_auth, revocation, &provider);
            Arc::new(trust)
        };
        let (trust, offline_trust) = (make_trust(settings.revocation), make_trust(None));

        let make_server = |provider, trust: &Arc<Trust>, shown| {
            let builder = ServerConfig::builder_with_provider(provider);
            let builder = builder
                .with_protocol_versions(&versions)
                .map_err(no_suite)?;
            let builder = builder.with_client_cert_verifier(Arc::clone(trust) as _);
            Ok(builder.with_cert_resolver(Arc::clone(shown)))
        };
        let make_servers = |shown| {
            let mut members = make_server(Arc::clone(&provider), &trust, shown)?;
            members.send_tls13_tickets = 0;
            members.session_storage = Arc::new(NoServerSessionStorage {});
            let mut clients = make_server(Arc::clone(&provider), &offline_trust, shown)?;
            clients.send_tls13_tickets = 2;
            clients.session_storage = ServerSessionMemoryCache::new(SESSIONS_CACHED);
            let mut fast_provider = CryptoProvider::clone(&provider);
            (fast_provider.kx_groups).retain(|group| FAST_GROUPS.contains(&group.name()));
            let mut fast_clients = make_server(Arc::new(fast_provider), &offline_trust, shown)?;
            fast_clients.send_tls13_tickets = clients.send_tls13_tickets;
            fast_clients.session_storage = Arc::clone(&clients.session_storage);
            Ok(Servers {
                members: members.into(),
                clients: clients.into(),
                fast_clients: fast_clients.into(),
            })
        };
        let servers = shown.as_ref().map(make_servers).transpose()?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .map_err(no_suite)?
            .dangerous()
            .with_custom_certificate_verifier(trust.clone());
        let mut client = match identity {
            Some(identity) => builder.with_client_cert_resolver(identity),
            None => builder.with_no_client_auth(),
        };
        client.resumption = Resumption::disabled();
        Ok(Context {
            settings: settings.clone(),
            servers,
            trust,
            client: Arc::new(client),
            own_ends,
            trusted_ends,
        })
    }

    /// Whether the connections that this end dials resume earlier sessions. By default they do not.
    pub fn with_resumption(mut self, resumes: bool) -> Context {
        if resumes {
            Arc::make_mut(&mut self.client).resumption = Resumption::default();
        }
        self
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

    /// The server's end of a member's link. It blocks, and so does the stream.
    ///
    /// It sends no ticket for resumption. A member may greet and hang up at once, and the reset that
    /// answers a ticket would lose that greeting.
    pub fn accept(&self, socket: TcpStream, deadline: Instant) -> io::Result<Stream> {
        let session = ServerConnection::new(Arc::clone(&self.servers()?.members));
        let mut stream = Stream::secure(socket, session.map_err(io::Error::other)?.into());
        stream.wait_for(deadline, Stream::shake_hands)?;
        self.verify_client_name(&stream)?;
        stream.socket().set_nonblocking(false).map(|()| stream)
    }

    /// The server's end of a client's connection. The caller owes [`Stream::shake_hands`], then
    /// [`Context::verify_client`].
    pub fn begin_accept(&self, socket: TcpStream, hello: Hello) -> io::Result<Stream> {
        let config = match hello.offers_fast_group() {
            true => &self.servers()?.fast_clients,
            false => &self.servers()?.clients,
        };
        hello.answer(socket, Arc::clone(config))
    }

    /// For a client's handshake. The caller owes [`Context::verify_chain`] after it.
    pub fn server_config(&self) -> io::Result<Arc<ServerConfig>> {
        Ok(Arc::clone(&self.servers()?.clients))
    }

    fn servers(&self) -> io::Result<&Servers> {
        let no_key = || io::Error::other("no key store is set");
        self.servers.as_ref().ok_or_else(no_key)
    }

    /// Whether [`Context::verify_client`] may wait for DNS or for an issuer.
    pub fn may_block(&self) -> bool {
        let settings = &self.settings;
        settings.revocation.is_some() || (settings.verify_client_name && settings.reverse_lookup)
    }

    /// Checks what the handshake of a client has not.
    pub fn verify_client(&self, stream: &Stream) -> io::Result<()> {
        // A resumed session skips the check of a certificate, which may have expired since.
        let is_unchecked = stream.is_resumed() || self.settings.revocation.is_some();
        if is_unchecked {
            self.verify_chain(stream.certificates().unwrap_or_default())?;
        }
        self.verify_client_name(stream)
    }

    /// Checks the certificates that a client has shown, if any. It may wait for an issuer.
    pub fn verify_chain(&self, chain: &[CertificateDer<'_>]) -> io::Result<()> {
        let [leaf, issuers @ ..] = chain else {
            return Ok(());
        };
        let verdict = self
            .trust
            .verify_client_cert(leaf, issuers, UnixTime::now());
        verdict.map(drop).map_err(stream::explain)
    }

    fn verify_client_name(&self, stream: &Stream) -> io::Result<()> {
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
    // A client sends its key share for the first.
    (provider.kx_groups).sort_by_key(|group| !FAST_GROUPS.contains(&group.name()));
    provider
}
