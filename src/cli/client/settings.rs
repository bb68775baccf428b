//! Where the client connects, and who it is. Secrets come from files or the environment, never from arguments.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use crate::cli::survey::{self, Home};
use crate::cli::tool::{Failure, parse_duration};
use crate::cli::{EXIT_CONFIG, default_config};
use crate::client::Options;
use crate::config::ClientAddress;
use crate::config::security::{Login, Password, Secret, Store, Tls};
use crate::tls;

const DEFAULT_PORT: u16 = 2181;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Settings {
    /// Servers with commas between, and any chroot, such as zk1:2181,zk2:2181/app
    /// [default: RINGKEEPER_SERVER, or that of the zoo.cfg here, or 127.0.0.1:2181]
    #[arg(long, value_name = "HOSTS", global = true)]
    pub server: Option<String>,
    /// Be the super user on the server that runs on this file; it takes that server's own account
    #[arg(long, value_name = "zoo.cfg", conflicts_with = "server")]
    as_server: Option<PathBuf>,
    /// For the session, and for each answer
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    timeout: i64,
    /// A file with user:password for the scheme digest; or set RINGKEEPER_DIGEST
    #[arg(long, value_name = "FILE")]
    digest_file: Option<PathBuf>,
    /// A file with user:password for SASL with DIGEST-MD5; or set RINGKEEPER_SASL
    #[arg(long, value_name = "FILE")]
    sasl_file: Option<PathBuf>,
    /// Use TLS, and trust the certificates in this PEM, PKCS12 or JKS file
    #[arg(long, value_name = "FILE")]
    trust_store: Option<PathBuf>,
    /// The client's own key and certificate
    #[arg(long, value_name = "FILE", requires = "trust_store")]
    key_store: Option<PathBuf>,
    /// A file with the password of those stores; or set RINGKEEPER_STORE_PASSWORD
    #[arg(long, value_name = "FILE")]
    store_password_file: Option<PathBuf>,
    /// For packaging/zkCli.sh: output in the forms that scripts expect of that program.
    #[arg(long = "zkcli", hide = true)]
    pub is_zk_cli: bool,
}

impl Settings {
    pub fn options(&self) -> Result<Options, Failure> {
        let timeout = Duration::from_millis(self.timeout.clamp(1, i32::MAX.into()) as u64);
        let named = self
            .server
            .clone()
            .or_else(|| env::var("RINGKEEPER_SERVER").ok());
        let home = || Home::of(Path::new(default_config()), false, timeout).ok();
        let own = self.as_server.as_ref().filter(|_| self.server.is_none());
        let mut options = match (own, (own.is_none() && named.is_none()).then(home).flatten()) {
            (Some(config), _) => survey::server_login(config, timeout)?,
            (None, Some(home)) => home.into_options(),
            (None, None) => parse_servers(named.as_deref().unwrap_or("127.0.0.1"), timeout)?,
        };
        if let Some(Login { user, password }) = login(&self.digest_file, "RINGKEEPER_DIGEST")? {
            (options.auth).push(("digest".into(), format!("{user}:{}", password.0)));
        }
        options.sasl = login(&self.sasl_file, "RINGKEEPER_SASL")?;
        if self.trust_store.is_some() {
            let password = secret(&self.store_password_file, "RINGKEEPER_STORE_PASSWORD")?;
            let password = Password::Given(Secret(password.unwrap_or_default()));
            let [own, trusted] = [&self.key_store, &self.trust_store].map(|path| {
                let (path, password) = (path.clone()?, password.clone());
                Some(Store { path, password })
            });
            let context = tls::Context::load(&Tls::new(own, trusted));
            options.tls = Some(context.map_err(|error| Failure::new(error, EXIT_CONFIG))?);
        }
        Ok(options)
    }
}

pub fn parse_servers(text: &str, timeout: Duration) -> Result<Options, Failure> {
    let (hosts, chroot) = text.split_at(text.find('/').unwrap_or(text.len()));
    let servers = hosts.split(',').map(str::trim).map(|host| {
        let with_port = || ClientAddress::parse(&format!("{host}:{DEFAULT_PORT}"));
        let mut address = ClientAddress::parse(host).or_else(with_port)?;
        address.host.get_or_insert("127.0.0.1".into());
        Some(address)
    });
    let message = || format!("{text:?} is no list of servers; write it as zk1:2181,zk2:2181");
    Ok(Options {
        servers: (servers.collect::<Option<_>>())
            .ok_or_else(|| Failure::new(message(), EXIT_CONFIG))?,
        chroot: chroot.trim_end_matches('/').into(),
        tls: None,
        auth: Vec::new(),
        sasl: None,
        timeout,
    })
}

/// A server takes any digest login, so a stray blank would silently make this client someone else.
fn login(file: &Option<PathBuf>, variable: &str) -> Result<Option<Login>, Failure> {
    let Some(text) = secret(file, variable)? else {
        return Ok(None);
    };
    let has_strays = file.is_some() && (text.trim() != text || text.contains(['\r', '\n']));
    let Some((user, password)) = text.split_once(':').filter(|_| !has_strays) else {
        let source = file
            .as_ref()
            .map_or(variable.into(), |it| format!("{it:?}"));
        let remedy = format!(
            "{source}: write user:password on one line; if the password ends in a blank, put it in {variable}"
        );
        return Err(Failure::new(remedy, EXIT_CONFIG));
    };
    let (user, password) = (user.into(), Secret(password.into()));
    Ok(Some(Login { user, password }))
}

fn secret(file: &Option<PathBuf>, variable: &str) -> Result<Option<String>, Failure> {
    let Some(file) = file else {
        return Ok(env::var(variable).ok());
    };
    let text = fs::read_to_string(file)
        .map_err(|error| Failure::new(format!("cannot read {file:?}: {error}"), EXIT_CONFIG))?;
    Ok(Some(
        text.trim_start_matches('\u{feff}')
            .trim_end_matches(['\r', '\n'])
            .into(),
    ))
}
