//! SASL as ZooKeeper's clients speak it: it proves who is there, and adds no security layer.

pub mod digest;
pub mod kerberos;

use std::sync::{Arc, RwLock};

use rand::rngs::StdRng;

pub use self::kerberos::Keytab;
use crate::config::security::{Mechanism, Sasl};
use crate::time::Now;

/// Windows bounds its tickets, which are the largest, at 48000 bytes.
const TOKEN_BYTES_MAX: usize = 64 * 1024;

/// Why a login failed. It may quote the client, escaped, but never a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(String);

impl From<&str> for Failure {
    fn from(why: &str) -> Failure {
        Failure(why.into())
    }
}

/// Replaced whole when its file changes.
pub type SharedKeytab = Arc<RwLock<Keytab>>;

/// What all clients' logins share.
pub struct Server {
    settings: Sasl,
    keytab: SharedKeytab,
    replays: kerberos::Replays,
    rng: StdRng,
}

/// How far one connection's login has come. It has one try.
#[derive(Default)]
pub enum Exchange {
    #[default]
    Fresh,
    Challenged(digest::Challenge),
    Ticketed(Box<kerberos::Context>),
    Over,
}

pub struct Step {
    pub token: Option<Vec<u8>>,
    /// The `sasl` id, once it is proved.
    pub id: Option<String>,
}

impl Server {
    /// `rng` makes nonces and subkeys. The Kerberos library draws its confounders by itself.
    pub fn new(settings: Sasl, keytab: SharedKeytab, rng: StdRng) -> Server {
        Server {
            settings,
            keytab,
            replays: kerberos::Replays::default(),
            rng,
        }
    }

    pub fn settings(&self) -> &Sasl {
        &self.settings
    }

    pub fn step(
        &mut self,
        exchange: &mut Exchange,
        token: &[u8],
        now: Now,
    ) -> Result<Step, Failure> {
        let before = std::mem::replace(exchange, Exchange::Over);
        if token.len() > TOKEN_BYTES_MAX {
            return Err("its token is over 64 KiB".into());
        }
        let (token, name) = match (before, &self.settings.mechanism) {
            (Exchange::Fresh, Mechanism::DigestMd5(_)) if kerberos::is_ticket(token) => {
                return Err("it uses Kerberos, and this server's JAAS file DIGEST-MD5".into());
            }
            (Exchange::Fresh, Mechanism::DigestMd5(_)) => {
                let challenge = digest::Challenge::new(digest::CLIENTS, &mut self.rng);
                let token = challenge.token();
                *exchange = Exchange::Challenged(challenge);
                (Some(token), None)
            }
            (Exchange::Challenged(challenge), Mechanism::DigestMd5(users)) => {
                let (user, proof) = challenge.check(token, users)?;
                (Some(proof), Some(user))
            }
            (Exchange::Fresh, Mechanism::Kerberos { .. }) => {
                let keytab = self.keytab.read().expect("a panic aborts");
                let (context, token) = kerberos::Context::accept(
                    token,
                    &keytab,
                    &mut self.replays,
                    now.wall_ms / 1000,
                    &mut self.rng,
                )?;
                *exchange = Exchange::Ticketed(Box::new(context));
                (Some(token), None)
            }
            (Exchange::Ticketed(mut context), _) if !context.has_offered() => {
                let offer = context.offer()?;
                *exchange = Exchange::Ticketed(context);
                (Some(offer), None)
            }
            (Exchange::Ticketed(context), _) => (None, Some(context.finish(token)?)),
            _ => return Err("this connection has already tried to log in".into()),
        };
        let id = name.map(|name| self.settings.shortening.apply(&name));
        Ok(Step { token, id })
    }
}
