//! The certificates and the keytab: read at start, and again when their files change or on SIGHUP.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::config::Security;
use crate::config::security::{Mechanism, MemberLogin, Tls};
use crate::runtime::ServeError;
use crate::sasl::{self, Keytab, SharedKeytab};
use crate::tls::{self, Contents, Context};

/// Contents are compared, since a mounted secret changes by a symlink that no watch on it sees.
const RELOAD_GAP: Duration = Duration::from_secs(1);

/// The TLS context in force. A connection keeps the one that it began with.
#[derive(Clone)]
pub struct Certificates(Arc<RwLock<Arc<Context>>>);

impl Certificates {
    pub fn current(&self) -> Arc<Context> {
        Arc::clone(&self.0.read().expect("a panic aborts"))
    }
}

/// Empty where the members do not use Kerberos.
#[derive(Default)]
pub struct MemberKeytabs {
    /// That of `QuorumServer`.
    pub service: SharedKeytab,
    /// That of `QuorumLearner`.
    pub login: SharedKeytab,
}

pub struct Credentials {
    pub clients: Option<Certificates>,
    pub members: Option<Certificates>,
    pub admin: Option<Certificates>,
    pub metrics: Option<Certificates>,
    pub member_keytabs: MemberKeytabs,
    pub sasl: Option<sasl::Server>,
    /// Each is told whether the operator has asked.
    reloads: Vec<Box<dyn FnMut(bool) + Send>>,
}

impl Credentials {
    /// Changes nothing, and starts nothing.
    pub fn load(security: &Security) -> Result<Credentials, ServeError> {
        let mut all = Credentials {
            clients: None,
            members: None,
            admin: None,
            metrics: None,
            member_keytabs: MemberKeytabs::default(),
            sasl: None,
            reloads: Vec::new(),
        };
        if let Some(settings) = &security.client_tls {
            all.clients = Some(all.certificates(settings)?);
        }
        if let Some(settings) = &security.quorum_tls
            && (security.ssl_quorum || security.member_unification)
        {
            all.members = Some(all.certificates(settings)?);
        }
        if let Some(settings) = &security.admin_tls {
            all.admin = Some(all.certificates(settings)?);
        }
        if let Some(settings) = &security.metrics_tls {
            all.metrics = Some(all.certificates(settings)?);
        }
        if let Some(settings) = security.member_sasl.clone() {
            if let Mechanism::Kerberos { principal, keytab } = settings.mechanism {
                all.member_keytabs.service = all.keytab(keytab, principal)?;
            }
            if let Some(MemberLogin::Kerberos(login)) = settings.login {
                all.member_keytabs.login = all.keytab(login.keytab, login.principal)?;
            }
        }
        if let Some(settings) = &security.sasl {
            let keytab = match settings.mechanism.clone() {
                Mechanism::Kerberos { principal, keytab } => all.keytab(keytab, principal)?,
                Mechanism::DigestMd5(_) => SharedKeytab::default(),
            };
            let rng = StdRng::from_rng(&mut rand::rng());
            all.sasl = Some(sasl::Server::new(settings.clone(), keytab, rng));
        }
        Ok(all)
    }

    /// The certificates in use, each with whom they are for.
    pub fn stores(&self) -> Vec<(&'static str, Certificates)> {
        // The AdminServer has the members' stores.
        let members = self.members.as_ref().or(self.admin.as_ref());
        let all = [
            ("client", self.clients.as_ref()),
            ("quorum", members),
            ("metrics", self.metrics.as_ref()),
        ];
        all.into_iter()
            .filter_map(|(name, it)| Some((name, it?.clone())))
            .collect()
    }

    /// Starts the thread that reloads, if there is anything to reload. SIGHUP sets `hung_up`.
    pub fn watch(&mut self, hung_up: Arc<AtomicBool>) -> io::Result<()> {
        let mut reloads = std::mem::take(&mut self.reloads);
        if reloads.is_empty() {
            return Ok(());
        }
        let thread = std::thread::Builder::new().name("reload".into());
        let body = move || {
            loop {
                std::thread::sleep(RELOAD_GAP);
                let is_asked = hung_up.swap(false, Ordering::Relaxed);
                reloads.iter_mut().for_each(|reload| reload(is_asked));
            }
        };
        thread.spawn(body).map(drop)
    }

    fn certificates(&mut self, settings: &Tls) -> Result<Certificates, ServeError> {
        let (to_read, to_build) = (settings.clone(), settings.clone());
        let read = move || Contents::read(&to_read).map_err(|error| error.to_string());
        let build = move |contents: &_| match Context::new(&to_build, contents) {
            Ok(context) => Ok(Arc::new(context)),
            Err(error) => Err(error.to_string()),
        };
        let name = format!("the stores of {}*", settings.prefix);
        self.keep(name, settings.reload, read, build)
            .map(Certificates)
    }

    fn keytab(&mut self, path: PathBuf, principal: String) -> Result<SharedKeytab, ServeError> {
        let name = format!("the keytab {path:?}");
        let (unread, unfit) = (name.clone(), name.clone());
        let read = move || {
            tls::read_file(&path).map_err(|error| {
                format!("{unread}: cannot read it: {error}; correct keyTab in the JAAS file")
            })
        };
        let build = move |file: &Vec<u8>| {
            Keytab::parse(file, &principal).map_err(|why| format!("{unfit}: {why}"))
        };
        self.keep(name, true, read, build)
    }

    fn keep<Raw, Built>(
        &mut self,
        name: String,
        reload: bool,
        read: impl Fn() -> Result<Raw, String> + Send + 'static,
        build: impl Fn(&Raw) -> Result<Built, String> + Send + 'static,
    ) -> Result<Arc<RwLock<Built>>, ServeError>
    where
        Raw: PartialEq + Send + 'static,
        Built: Send + Sync + 'static,
    {
        let try_build = move |raw: &Result<Raw, String>| build(raw.as_ref()?);
        let mut last = read();
        let first = try_build(&last).map_err(ServeError::Credentials)?;
        let shared = Arc::new(RwLock::new(first));
        let current = Arc::clone(&shared);
        let check = move |is_asked: bool| {
            let raw = (reload || is_asked).then(&read);
            let Some(raw) = raw.filter(|raw| is_asked || *raw != last) else {
                return;
            };
            last = raw;
            match try_build(&last) {
                Ok(built) => {
                    *current.write().expect("a panic aborts") = built;
                    tracing::info!("reloaded {name}");
                }
                Err(why) => tracing::warn!("keeping what was loaded before: {why}"),
            }
        };
        self.reloads.push(Box::new(check));
        Ok(shared)
    }
}
