//! Finds the servers that a zoo.cfg names, and asks them how they are.

mod members;
mod srvr;

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

pub use self::members::{Row, address_of, lags};
pub use self::srvr::{Answer, Endpoint};
use super::EXIT_CONFIG;
use super::disk::Disk;
use super::tool::{self, EXIT_UNREACHABLE, Failure, Place};
use crate::client::Options;
use crate::config::{self, ClientAddress, Ensemble};
use crate::runtime::token::Token;
use crate::tls::Context;

/// The server that a zoo.cfg is for.
pub struct Home {
    listening: ClientAddress,
    tls: Option<Context>,
    ensemble: Option<Ensemble>,
    patience: Duration,
}

impl Home {
    pub fn of(path: &Path, with_members: bool, patience: Duration) -> Result<Home, Failure> {
        let (listening, tls) = own_port(path)?;
        Ok(Home {
            listening,
            tls,
            ensemble: with_members.then(|| ensemble(path)).flatten(),
            patience,
        })
    }

    /// For a session with this server.
    pub fn into_options(self) -> Options {
        Options {
            servers: vec![reachable(&self.listening)],
            chroot: String::new(),
            tls: self.tls,
            auth: Vec::new(),
            sasl: None,
            timeout: self.patience,
        }
    }

    pub fn endpoint(&self) -> Endpoint<'_> {
        Endpoint {
            address: reachable(&self.listening),
            tls: self.tls.as_ref(),
            patience: self.patience,
        }
    }
}

/// For a session as the super user with the server that runs on this zoo.cfg, which only its own user can have.
pub fn server_login(config: &Path, patience: Duration) -> Result<Options, Failure> {
    let path = Token::path(&Place::of(&tool::load(config)?).ours);
    let why = match Token::read(&path) {
        Ok(Some(token)) => {
            let mut options = Home::of(config, false, patience)?.into_options();
            let secret = token.authorization.trim_start_matches("token ");
            options.auth.push(("token".into(), secret.into()));
            return Ok(options);
        }
        Ok(None) => "no server runs on this zoo.cfg; start it, or use another member".into(),
        Err(error) => format!("cannot read {path:?}: {error}; run this as the server's user"),
    };
    Err(Failure::new(why, EXIT_UNREACHABLE))
}

/// Asks all at once, so that the answers are of nearly one moment, and those that are down cost
/// one timeout in all.
pub fn at_once<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    ask: impl Fn(T) -> U + Sync,
) -> Vec<U> {
    std::thread::scope(|scope| {
        let ask = &ask;
        let asking = Vec::from_iter(items.into_iter().map(|it| scope.spawn(move || ask(it))));
        Vec::from_iter(
            asking
                .into_iter()
                .map(|it| it.join().expect("asking does not panic")),
        )
    })
}

/// A server that has only a secure port is asked with its own stores.
fn own_port(path: &Path) -> Result<(ClientAddress, Option<Context>), Failure> {
    let no_plain_port = match config::find_client_address(path, &Disk) {
        Ok(address) => return Ok((address, None)),
        Err(error) => Failure::new(error, EXIT_CONFIG),
    };
    let security = tool::load(path)
        .map(|config| config.security)
        .unwrap_or_default();
    let (address, mut tls) = security
        .secure_address
        .zip(security.client_tls)
        .ok_or(no_plain_port)?;
    // A certificate seldom names the loopback address, and `srvr` tells no secret.
    tls.verify_server_name = false;
    let context = Context::load(&tls).map_err(|error| Failure::new(error, EXIT_CONFIG))?;
    Ok((address, Some(context)))
}

/// The server's own state can be told even from a file that is not fit to start one.
fn ensemble(path: &Path) -> Option<Ensemble> {
    let config = tool::load(path).inspect_err(|Failure { message, .. }| {
        tracing::warn!("asking no other member: {message}");
    });
    config.ok()?.ensemble
}

fn reachable(listening: &ClientAddress) -> ClientAddress {
    let host = match listening.ip().filter(IpAddr::is_unspecified) {
        Some(IpAddr::V4(_)) => Some("127.0.0.1".to_owned()),
        Some(IpAddr::V6(_)) => Some("::1".to_owned()),
        None => listening.host.clone(),
    };
    ClientAddress { host, ..*listening }
}
