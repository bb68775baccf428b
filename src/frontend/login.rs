//! What a connection has proved about who it is.

use std::net::SocketAddr;

use crate::acl::Identities;
use crate::config::Config;
use crate::sasl;
use crate::time::Now;

/// Invariant: `is_barred` is up to date with `identities`.
pub struct Login {
    identities: Identities,
    /// Whether it lacks an identity that is enforced.
    is_barred: bool,
    is_secure: bool,
    sasl: sasl::Exchange,
}

impl Login {
    pub fn new(peer: SocketAddr, config: &Config) -> Login {
        let identities = Identities::new(peer.ip().to_canonical(), config.skip_acl)
            .with_providers(&config.security.providers);
        Login {
            is_barred: !identities.satisfy(&config.security.enforced),
            identities,
            is_secure: false,
            sasl: sasl::Exchange::default(),
        }
    }

    #[inline]
    pub fn identities(&self) -> &Identities {
        &self.identities
    }

    #[inline]
    pub fn is_barred(&self) -> bool {
        self.is_barred
    }

    pub fn is_secure(&self) -> bool {
        self.is_secure
    }

    /// The TLS handshake is over, and has proved `subject` if there was a certificate.
    pub fn note_tls(&mut self, subject: Option<String>, config: &Config) {
        self.is_secure = true;
        if let Some(subject) = subject {
            let is_super = config.security.x509_super_user.as_ref() == Some(&subject);
            self.change(config, |identities| identities.add_x509(subject, is_super));
        }
    }

    pub fn step_sasl(
        &mut self,
        server: &mut sasl::Server,
        token: &[u8],
        now: Now,
    ) -> Result<sasl::Step, sasl::Failure> {
        server.step(&mut self.sasl, token, now)
    }

    pub fn change<T>(&mut self, config: &Config, add: impl FnOnce(&mut Identities) -> T) -> T {
        let result = add(&mut self.identities);
        self.is_barred = !self.identities.satisfy(&config.security.enforced);
        result
    }
}
