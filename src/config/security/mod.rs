//! The settings for TLS, SASL and enforced authentication.

pub(super) mod keys;
mod krb5;
mod principal;
mod sasl;
#[cfg(test)]
mod tests;
mod tls;

use std::fmt;
use std::sync::Arc;

pub use principal::{Principal, Shortening};
pub use sasl::{KerberosLogin, Login, Mechanism, MemberLogin, MemberSasl, Sasl, Users};
pub use tls::{ClientAuth, Password, Revocation, Store, Tls};

use super::message::{ConfigError, Warning};
use super::setting::Setting;
use super::sources::{Files, Settings};
use super::{ClientAddress, Config};

const PROVIDER_PACKAGE: &str = "org.apache.zookeeper.server.auth.";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Security {
    /// `secureClientPort` and `secureClientPortAddress`
    pub secure_address: Option<ClientAddress>,
    /// `client.portUnification`
    pub client_unification: bool,
    /// `ssl.*`, when either of the two above is set.
    pub client_tls: Option<Tls>,
    /// `sslQuorum`
    pub ssl_quorum: bool,
    /// `portUnification`
    pub member_unification: bool,
    /// `ssl.quorum.*`, when it names a key store. Either of the two above implies that.
    pub quorum_tls: Option<Tls>,
    /// The members' stores, with `admin.forceHttps` or `admin.portUnification`.
    pub admin_tls: Option<Tls>,
    /// The second of those without the first.
    pub admin_unification: bool,
    /// `metricsProvider.ssl.*`, with `metricsProvider.httpsPort`.
    pub metrics_tls: Option<Tls>,
    /// With `EnsembleAuthenticationProvider`: the names of `ensembleAuthName`, where none admit any.
    pub ensemble_names: Option<Vec<String>>,
    /// `X509AuthenticationProvider.superUser`
    pub x509_super_user: Option<String>,
    pub providers: Providers,
    /// A connection needs an identity in one of these schemes, unless there are none.
    pub enforced: Vec<Scheme>,
    pub sasl: Option<Sasl>,
    pub member_sasl: Option<MemberSasl>,
}

impl Security {
    /// What to tell the operator, if schemes are enforced and no client can use any of them.
    pub fn why_nobody_is_admitted(&self) -> Option<&'static str> {
        let has_way_in =
            self.enforced.is_empty() || self.enforced.iter().any(|&it| self.is_usable(it));
        (!has_way_in).then_some(
            "no client can log in by an enforced scheme; `ringkeeper check` names what is missing",
        )
    }

    fn is_usable(&self, scheme: Scheme) -> bool {
        match scheme {
            Scheme::Ip | Scheme::Digest => true,
            Scheme::Sasl => self.sasl.is_some(),
            Scheme::X509 => (self.client_tls.iter()).any(|tls| tls.client_auth != ClientAuth::None),
        }
    }
}

/// The schemes that an ACL may use besides `world`, `auth` and `ip`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Providers {
    pub sasl: bool,
    pub x509: bool,
    pub digest: DigestHash,
    /// `letAnySaslUserDoX`: the `sasl` id in an ACL that stands for everyone who has logged in.
    pub any_sasl_user: Option<Arc<str>>,
}

/// What the scheme `digest` makes of a password.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DigestHash {
    /// The scheme is turned off.
    None,
    Md5,
    #[default]
    Sha1,
    Sha256,
    Sha384,
    Sha512,
    Sha3_256,
    Sha3_384,
    Sha3_512,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    Ip,
    Digest,
    Sasl,
    X509,
}

/// Text that `Debug` does not show.
#[derive(Clone, Default, PartialEq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// Fills in `config.security`. Each fault stops a start, but no command that only needs the data.
pub(super) fn configure(
    config: &mut Config,
    settings: &Settings,
    files: &dyn Files,
    warnings: &mut Vec<Warning>,
) -> Vec<ConfigError> {
    let ensemble = config.ensemble.as_ref();
    let security = &mut config.security;
    let tls = tls::configure(security, settings, ensemble);
    let rest = providers(security, settings)
        .and_then(|()| sasl::configure(security, settings, ensemble, files, warnings))
        .and_then(|()| enforcement(security, settings, warnings))
        .and_then(|()| fips_mode(security, settings, warnings));
    tls.err().into_iter().chain(rest.err()).collect()
}

/// In ZooKeeper it does not choose the cryptography, which is the JVM's. It only rules out DIGEST-MD5
/// logins by this server, and reverse lookups of names.
fn fips_mode(
    security: &Security,
    settings: &Settings,
    warnings: &mut Vec<Warning>,
) -> Result<(), ConfigError> {
    let Some(setting) = settings.if_true("fips-mode")? else {
        return Ok(());
    };
    let login = security
        .member_sasl
        .as_ref()
        .and_then(|it| it.login.as_ref());
    if let Some(MemberLogin::Digest(_)) = login {
        return Err(setting.error(
            "members cannot log in with DIGEST-MD5 then; use Kerberos, or set it to false",
        ));
    }
    warnings.push(setting.warning("ringkeeper's cryptography is not FIPS-validated"));
    Ok(())
}

fn providers(security: &mut Security, settings: &Settings) -> Result<(), ConfigError> {
    security.providers.x509 = security.client_tls.is_some();
    let enabled = settings.filled("DigestAuthenticationProvider.enabled");
    let mut has_digest = enabled.map_or(Ok(true), Setting::boolean)?;
    for setting in settings.family("authProvider.") {
        match setting.value.strip_prefix(PROVIDER_PACKAGE) {
            Some("SASLAuthenticationProvider") => security.providers.sasl = true,
            Some("X509AuthenticationProvider") => security.providers.x509 = true,
            Some("DigestAuthenticationProvider") => has_digest = true,
            Some("IPAuthenticationProvider") => {}
            Some("EnsembleAuthenticationProvider") => {
                let names = settings.filled("ensembleAuthName").into_iter();
                let names = names.flat_map(|it| it.value.split(','));
                security.ensemble_names = Some(names.map(|it| it.trim().to_owned()).collect());
            }
            _ => {
                return Err(setting.error(
                    "ringkeeper does not support this authentication provider, only ZooKeeper's \
                     own for SASL, X509, Digest, IP and Ensemble; correct or remove the setting",
                ));
            }
        }
    }
    security.providers.digest = match has_digest {
        true => digest_hash(settings)?,
        false => DigestHash::None,
    };
    let anyone = settings.filled("letAnySaslUserDoX");
    security.providers.any_sasl_user = anyone.map(|it| it.value.as_str().into());
    security.x509_super_user = settings
        .filled("X509AuthenticationProvider.superUser")
        .map(|setting| setting.value.clone());
    Ok(())
}

fn digest_hash(settings: &Settings) -> Result<DigestHash, ConfigError> {
    let Some(setting) = settings.filled("DigestAuthenticationProvider.digestAlg") else {
        return Ok(DigestHash::default());
    };
    Ok(
        match &*setting.value.to_ascii_uppercase().replace('-', "") {
            "MD5" => DigestHash::Md5,
            "SHA" | "SHA1" => DigestHash::Sha1,
            "SHA256" => DigestHash::Sha256,
            "SHA384" => DigestHash::Sha384,
            "SHA512" => DigestHash::Sha512,
            "SHA3256" => DigestHash::Sha3_256,
            "SHA3384" => DigestHash::Sha3_384,
            "SHA3512" => DigestHash::Sha3_512,
            _ => {
                return Err(setting.error(
                    "ringkeeper does not support this hash; write SHA1, SHA-256, SHA-384, SHA-512, \
                 SHA3-256, SHA3-384, SHA3-512 or MD5",
                ));
            }
        },
    )
}

fn enforcement(
    security: &mut Security,
    settings: &Settings,
    warnings: &mut Vec<Warning>,
) -> Result<(), ConfigError> {
    let listed = settings.filled("enforce.auth.schemes");
    let (setting, names) = if let Some(setting) =
        settings.if_true("sessionRequireClientSASLAuth")?
    {
        (setting, "sasl")
    } else if let Some(switch) = settings.if_true("enforce.auth.enabled")? {
        let listed = listed
            .ok_or_else(|| switch.error("set enforce.auth.schemes too, such as to sasl,x509"))?;
        (listed, listed.value.as_str())
    } else {
        let advice = "nothing is enforced unless enforce.auth.enabled is true";
        warnings.extend(listed.map(|setting| setting.warning(advice)));
        return Ok(());
    };
    for name in names.split(',').map(str::trim) {
        security.enforced.push(match name {
            "ip" => Scheme::Ip,
            "digest" if security.providers.digest == DigestHash::None => {
                return Err(setting.error(
                    "DigestAuthenticationProvider.enabled turns digest off; remove one of the two",
                ));
            }
            "digest" => Scheme::Digest,
            "sasl" if security.providers.sasl => Scheme::Sasl,
            "x509" if security.providers.x509 => Scheme::X509,
            "sasl" => {
                return Err(setting.error(format!(
                    "there is no scheme sasl; add authProvider.1={PROVIDER_PACKAGE}SASLAuthenticationProvider"
                )));
            }
            "x509" => return Err(setting.error("there is no scheme x509; set secureClientPort")),
            _ => {
                return Err(setting.error(format!(
                    "{} is not a scheme; write sasl, x509, digest or ip, with commas between them",
                    setting.quote(name)
                )));
            }
        });
    }
    // It is enforced all the same, so going on is as safe as it is in ZooKeeper.
    let is_useless = |scheme| security.enforced.contains(&scheme) && !security.is_usable(scheme);
    if is_useless(Scheme::Sasl) {
        warnings.push(setting.warning(
            "no client can log in with SASL; set java.security.auth.login.config to a JAAS file \
             with a Server section",
        ));
    }
    if is_useless(Scheme::X509) {
        warnings.push(setting.warning(
            "no client is asked for a certificate; set secureClientPort, with ssl.clientAuth=need or want",
        ));
    }
    Ok(())
}
