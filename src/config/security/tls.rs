//! `ssl.*` and `ssl.quorum.*`. The stores are only named here, since they are read again on reload.

use std::path::PathBuf;

use super::{Secret, Security};
use crate::config::message::ConfigError;
use crate::config::setting::Setting;
use crate::config::sources::Settings;
use crate::config::{ClientAddress, Ensemble};

#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    /// What its keys start with, for messages.
    pub prefix: &'static str,
    pub key_store: Option<Store>,
    pub trust_store: Option<Store>,
    pub tls12: bool,
    pub tls13: bool,
    /// By their IANA names; `None` is all.
    pub cipher_suites: Option<Vec<String>>,
    pub client_auth: ClientAuth,
    /// `hostnameVerification`
    pub verify_server_name: bool,
    /// `clientHostnameVerification`
    pub verify_client_name: bool,
    /// `allowReverseDnsLookup`
    pub reverse_lookup: bool,
    pub revocation: Option<Revocation>,
    pub reload: bool,
}

/// How it is learnt whether a peer's certificate is revoked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Revocation {
    /// `crl`
    List,
    /// `ocsp`, which falls back on the list.
    Ocsp,
}

/// A PEM, PKCS12 or JKS file. Its content tells which: keytool writes PKCS12 under any name.
#[derive(Clone, Debug, PartialEq)]
pub struct Store {
    pub path: PathBuf,
    pub password: Password,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Password {
    Given(Secret),
    InFile(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClientAuth {
    None,
    Want,
    Need,
}

impl Tls {
    /// ZooKeeper's defaults for its client port.
    pub fn new(key_store: Option<Store>, trust_store: Option<Store>) -> Tls {
        Tls {
            prefix: "ssl.",
            key_store,
            trust_store,
            tls12: true,
            tls13: true,
            cipher_suites: None,
            client_auth: ClientAuth::Need,
            verify_server_name: true,
            verify_client_name: false,
            reverse_lookup: false,
            revocation: None,
            reload: false,
        }
    }
}

pub fn configure(
    security: &mut Security,
    settings: &Settings,
    ensemble: Option<&Ensemble>,
) -> Result<(), ConfigError> {
    let is_member = ensemble.is_some();
    let port = settings.filled("secureClientPort");
    security.secure_address =
        ClientAddress::from_port_and_host(port, settings.filled("secureClientPortAddress"))?;
    let line = ensemble.and_then(|it| it.membership.members.get(&it.my_id));
    let listed = line.and_then(|line| line.secure_client.as_ref());
    if let (Some(port), Some(keyed), Some(listed)) = (port, &security.secure_address, listed)
        && (keyed.port != listed.port || (keyed.host.is_some() && keyed.host != listed.host))
    {
        return Err(port.error(format!(
            "this member's server line has {listed} instead; remove one of the two"
        )));
    }
    security.secure_address = listed.cloned().or(security.secure_address.take());
    // For messages, the line stands for the key.
    let listed_port = listed.map(|listed| Setting {
        origin: settings.file.clone(),
        key: "secureClientPort".into(),
        value: listed.port.to_string(),
    });
    let unification = settings.if_true("client.portUnification")?;
    security.client_unification = unification.is_some();
    if let Some(cause) = port.or(listed_port.as_ref()).or(unification) {
        let keys = Keys::new(settings, "ssl.");
        let tls = keys.read("client.certReload", false)?;
        keys.require_stores(&tls, cause, tls.client_auth != ClientAuth::None)?;
        security.client_tls = Some(tls);
    }

    let ssl_quorum = settings.if_true("sslQuorum")?.filter(|_| is_member);
    let unification = settings.if_true("portUnification")?.filter(|_| is_member);
    security.ssl_quorum = ssl_quorum.is_some();
    security.member_unification = unification.is_some();
    let keys = Keys::new(settings, "ssl.quorum.");
    let cause = ssl_quorum.or(unification);
    if cause.is_some() || keys.get("keyStore.location").is_some() {
        let tls = keys.read("sslQuorumReloadCertFiles", true)?;
        if let Some(cause) = cause {
            keys.require_stores(&tls, cause, true)?;
        }
        security.quorum_tls = Some(tls);
    }
    configure_admin(security, &keys)?;
    configure_metrics(security, settings)
}

fn configure_metrics(security: &mut Security, settings: &Settings) -> Result<(), ConfigError> {
    let keys = Keys::new(settings, "metricsProvider.ssl.");
    let Some(cause) = settings.filled("metricsProvider.httpsPort") else {
        return settings
            .family(keys.prefix)
            .next()
            .map_or(Ok(()), |setting| {
                Err(setting
                    .error("/metrics would be plain HTTP; set metricsProvider.httpsPort too"))
            });
    };
    let is_on = |key| keys.get(key).map_or(Ok(true), Setting::boolean);
    let (tls12, tls13) = keys.protocols(true)?;
    let tls = Tls {
        prefix: keys.prefix,
        tls12,
        tls13,
        cipher_suites: keys.cipher_suites(),
        client_auth: match (is_on("need.client.auth")?, is_on("want.client.auth")?) {
            (true, _) => ClientAuth::Need,
            (false, true) if keys.get("trustStore.location").is_some() => ClientAuth::Want,
            _ => ClientAuth::None,
        },
        reload: true,
        ..Tls::new(keys.store("keyStore")?, keys.store("trustStore")?)
    };
    keys.require_stores(&tls, cause, tls.client_auth == ClientAuth::Need)?;
    security.metrics_tls = Some(tls);
    Ok(())
}

fn configure_admin(security: &mut Security, keys: &Keys<'_>) -> Result<(), ConfigError> {
    let forced = keys.settings.if_true("admin.forceHttps")?;
    let need = keys.settings.if_true("admin.needClientAuth")?;
    let Some(cause) = forced.or(keys.settings.if_true("admin.portUnification")?) else {
        return need.map_or(Ok(()), |need| {
            Err(need.error("plain HTTP has no certificates; set admin.forceHttps=true too"))
        });
    };
    let tls = Tls {
        client_auth: need.map_or(ClientAuth::None, |_| ClientAuth::Need),
        verify_client_name: false,
        ..keys.read("sslQuorumReloadCertFiles", true)?
    };
    keys.require_stores(&tls, cause, need.is_some())?;
    (security.admin_tls, security.admin_unification) = (Some(tls), forced.is_none());
    Ok(())
}

/// The keys under one prefix.
struct Keys<'a> {
    settings: &'a Settings,
    prefix: &'static str,
}

impl<'a> Keys<'a> {
    fn new(settings: &'a Settings, prefix: &'static str) -> Self {
        Keys { settings, prefix }
    }

    fn get(&self, key: &str) -> Option<&'a Setting> {
        self.settings.filled(&format!("{}{key}", self.prefix))
    }

    fn read(&self, reload_key: &str, between_members: bool) -> Result<Tls, ConfigError> {
        let boolean = |key, default| self.get(key).map_or(Ok(default), Setting::boolean);
        let verify_server_name = boolean("hostnameVerification", true)?;
        let (tls12, tls13) = self.protocols(between_members)?;
        Ok(Tls {
            prefix: self.prefix,
            key_store: self.store("keyStore")?,
            trust_store: self.store("trustStore")?,
            tls12,
            tls13,
            cipher_suites: self.cipher_suites(),
            client_auth: self.client_auth()?,
            verify_server_name,
            verify_client_name: verify_server_name
                && boolean("clientHostnameVerification", between_members)?,
            reverse_lookup: boolean("allowReverseDnsLookup", between_members)?
                && self.settings.if_true("fips-mode")?.is_none(),
            revocation: match (boolean("ocsp", false)?, boolean("crl", false)?) {
                (true, _) => Some(Revocation::Ocsp),
                (false, true) => Some(Revocation::List),
                (false, false) => None,
            },
            reload: self.settings.if_true(reload_key)?.is_some(),
        })
    }

    fn cipher_suites(&self) -> Option<Vec<String>> {
        Some(
            items(self.get("ciphersuites")?)
                .map(str::to_owned)
                .collect(),
        )
    }

    fn require_stores(&self, tls: &Tls, cause: &Setting, trust: bool) -> Result<(), ConfigError> {
        let prefix = self.prefix;
        if tls.key_store.is_none() {
            Err(cause.error(format!(
                "TLS needs this server's key and certificate; set {prefix}keyStore.location"
            )))
        } else if trust && tls.trust_store.is_none() {
            Err(cause.error(format!(
                "peers' certificates cannot be checked; set {prefix}trustStore.location"
            )))
        } else {
            Ok(())
        }
    }

    fn store(&self, name: &str) -> Result<Option<Store>, ConfigError> {
        let get = |key| self.get(&format!("{name}.{key}"));
        let Some(location) = get("location") else {
            return Ok(None);
        };
        if let Some(kind) = get("type")
            && !["PEM", "PKCS12", "JKS"].contains(&&*kind.value.to_ascii_uppercase())
        {
            return Err(kind.error("ringkeeper reads PEM, PKCS12 and JKS; convert the store"));
        }
        let given = get("password").map(|setting| Secret(setting.value.clone()));
        Ok(Some(Store {
            path: location.path()?,
            password: match get("passwordPath") {
                Some(file) => Password::InFile(file.path()?),
                None => Password::Given(given.unwrap_or_default()),
            },
        }))
    }

    /// As in ZooKeeper, `protocol` is the only version for clients, and the newest between members.
    /// `enabledProtocols` overrides it.
    fn protocols(&self, between_members: bool) -> Result<(bool, bool), ConfigError> {
        const REMEDY: &str = "write TLSv1.3 or TLSv1.2; ringkeeper has no older version";
        if let Some(listed) = self.get("enabledProtocols") {
            let has = |version| items(listed).any(|item| item == version);
            return match (has("TLSv1.2"), has("TLSv1.3")) {
                (false, false) => Err(listed.error(REMEDY)),
                versions => Ok(versions),
            };
        }
        let Some(newest) = self.get("protocol") else {
            return Ok((true, true));
        };
        match &*newest.value.to_ascii_uppercase() {
            "TLS" => Ok((true, true)),
            "TLSV1.3" => Ok((between_members, true)),
            "TLSV1.2" => Ok((true, false)),
            _ => Err(newest.error(REMEDY)),
        }
    }

    fn client_auth(&self) -> Result<ClientAuth, ConfigError> {
        let Some(setting) = self.get("clientAuth") else {
            return Ok(ClientAuth::Need);
        };
        match &*setting.value.to_ascii_lowercase() {
            "none" => Ok(ClientAuth::None),
            "want" => Ok(ClientAuth::Want),
            "need" => Ok(ClientAuth::Need),
            _ => Err(setting.error("write need, want or none")),
        }
    }
}

fn items(setting: &Setting) -> impl Iterator<Item = &str> {
    setting.value.split(',').map(str::trim)
}
