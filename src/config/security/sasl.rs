//! SASL for clients and between members, from the JAAS file and the keys beside it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::krb5::Krb5;
use super::{PROVIDER_PACKAGE, Principal, Secret, Security, Shortening};
use crate::config::jaas::{self, Jaas, Module};
use crate::config::message::{ConfigError, Warning, escaped};
use crate::config::setting::Setting;
use crate::config::sources::{Files, Settings};
use crate::config::{Address, Ensemble};

/// Kafka's guides name its own module in ZooKeeper's file. The two take the same options.
const DIGEST_MODULES: [&str; 2] = [
    "org.apache.zookeeper.server.auth.DigestLoginModule",
    "org.apache.kafka.common.security.plain.PlainLoginModule",
];
const KERBEROS_MODULE: &str = "com.sun.security.auth.module.Krb5LoginModule";

/// Passwords by user name.
pub type Users = BTreeMap<String, Secret>;

#[derive(Clone, Debug, PartialEq)]
pub struct Sasl {
    pub mechanism: Mechanism,
    pub shortening: Shortening,
    /// `superUser` and `superUser.*`
    pub super_users: Vec<String>,
    /// `allowSaslFailedClients`
    pub allow_failed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Mechanism {
    DigestMd5(Users),
    /// `principal` has its realm.
    Kerberos {
        principal: String,
        keytab: PathBuf,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemberSasl {
    /// How others log in here.
    pub mechanism: Mechanism,
    /// Those of the server list at the start.
    hosts: Vec<String>,
    /// `quorum.auth.serverRequireSasl`
    pub required: bool,
    /// How this member logs in to others, with `quorum.auth.learnerRequireSasl`.
    pub login: Option<MemberLogin>,
}

impl MemberSasl {
    /// Anyone in the realm can get a ticket, so only a principal of a member's host counts.
    pub fn admits(&self, principal: &str) -> bool {
        let host = Principal::parse(principal).and_then(|it| it.host);
        let is_listed = |host: &str| self.hosts.iter().any(|it| it.eq_ignore_ascii_case(host));
        // A backslash makes a separator a part of the name.
        !principal.contains('\\') && host.is_some_and(is_listed)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum MemberLogin {
    Digest(Login),
    Kerberos(KerberosLogin),
}

#[derive(Clone, Debug, PartialEq)]
pub struct KerberosLogin {
    pub principal: String,
    pub keytab: PathBuf,
    /// `quorum.auth.kerberos.servicePrincipal`, with its realm.
    service: String,
    pub kdcs: Vec<Address>,
}

impl KerberosLogin {
    pub fn service_at(&self, host: &str) -> String {
        (self.service).replace("/_HOST@", &format!("/{}@", host.to_ascii_lowercase()))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    pub user: String,
    pub password: Secret,
}

pub fn configure(
    security: &mut Security,
    settings: &Settings,
    ensemble: Option<&Ensemble>,
    files: &dyn Files,
    warnings: &mut Vec<Warning>,
) -> Result<(), ConfigError> {
    let jaas = Jaas::read(settings, files)?;
    let renamed = settings.filled("sasl.serverconfig");
    let name = renamed.map_or("Server", |setting| &setting.value);
    match (Section::find(jaas.as_ref(), name), renamed) {
        (Some(section), _) => {
            security.sasl = Some(for_clients(&section, settings, files)?);
            if !security.providers.sasl {
                warnings.push(section.file.warning(format!(
                    "clients can log in, but no ACL can name them; add \
                     authProvider.1={PROVIDER_PACKAGE}SASLAuthenticationProvider"
                )));
            }
        }
        (None, Some(renamed)) if name != "Server" => {
            return Err(renamed.error(
                "no JAAS file has this section; set java.security.auth.login.config, or remove the setting",
            ));
        }
        (None, _) => {}
    }
    if let Some(ensemble) = ensemble {
        security.member_sasl = between_members(jaas.as_ref(), ensemble, settings, files)?;
    }
    Ok(())
}

fn for_clients(
    section: &Section<'_>,
    settings: &Settings,
    files: &dyn Files,
) -> Result<Sasl, ConfigError> {
    let (mechanism, realm) = match section.kerberos() {
        Some(module) => {
            let krb5 = Krb5::read(settings, files)?;
            let (principal, keytab) = section.keytab(module, &krb5)?;
            let realm = krb5
                .default_realm()
                .unwrap_or(realm_of(&principal))
                .to_owned();
            (Mechanism::Kerberos { principal, keytab }, realm)
        }
        None => {
            let mut users = section.users()?;
            if let Some(setting) = settings.filled("SASLAuthenticationProvider.superPassword")
                && let Some(password) = users.get_mut("super")
            {
                *password = Secret(setting.value.clone());
            }
            (Mechanism::DigestMd5(users), String::new())
        }
    };
    let super_users =
        (settings.filled("superUser").into_iter()).chain(settings.family("superUser."));
    Ok(Sasl {
        mechanism,
        shortening: Shortening::read(settings, realm)?,
        super_users: super_users.map(|setting| setting.value.clone()).collect(),
        allow_failed: settings.if_true("allowSaslFailedClients")?.is_some(),
    })
}

fn between_members(
    jaas: Option<&Jaas<'_>>,
    ensemble: &Ensemble,
    settings: &Settings,
    files: &dyn Files,
) -> Result<Option<MemberSasl>, ConfigError> {
    let enabled = settings.if_true("quorum.auth.enableSasl")?;
    let logs_in = settings.if_true("quorum.auth.learnerRequireSasl")?;
    let required = settings.if_true("quorum.auth.serverRequireSasl")?;
    let enabled = match (enabled, logs_in, required) {
        (None, None, None) => return Ok(None),
        (None, Some(setting), _) => return Err(setting.error("set quorum.auth.enableSasl too")),
        (_, None, Some(setting)) => {
            return Err(setting.error("set quorum.auth.learnerRequireSasl too"));
        }
        (Some(enabled), ..) => enabled,
    };
    let section = |key, default| {
        let name = settings.filled(key).map_or(default, |it| it.value.as_str());
        Section::find(jaas, name).ok_or_else(|| {
            enabled.error(format!(
                "this needs a section {} in the JAAS file that java.security.auth.login.config names",
                settings.filled(key).unwrap_or(enabled).quote(name)
            ))
        })
    };
    let login = |_| {
        let section = section("quorum.auth.learner.saslLoginContext", "QuorumLearner")?;
        match section.kerberos() {
            Some(module) => {
                kerberos_login(&section, module, settings, files).map(MemberLogin::Kerberos)
            }
            None => section.login().map(MemberLogin::Digest),
        }
    };
    let server = section("quorum.auth.server.saslLoginContext", "QuorumServer")?;
    let lists = [&ensemble.membership].into_iter().chain(&ensemble.next);
    let lines = lists.flat_map(|it| it.members.values());
    Ok(Some(MemberSasl {
        mechanism: match server.kerberos() {
            Some(module) => {
                let (principal, keytab) = server.keytab(module, &Krb5::read(settings, files)?)?;
                Mechanism::Kerberos { principal, keytab }
            }
            None => Mechanism::DigestMd5(server.users()?),
        },
        hosts: (lines.flat_map(|line| line.quorum.iter()))
            .map(|it| it.host.clone())
            .collect(),
        required: required.is_some(),
        login: logs_in.map(login).transpose()?,
    }))
}

fn kerberos_login(
    section: &Section<'_>,
    module: &Module,
    settings: &Settings,
    files: &dyn Files,
) -> Result<KerberosLogin, ConfigError> {
    let krb5 = Krb5::read(settings, files)?;
    let (principal, keytab) = section.keytab(module, &krb5)?;
    let realm = realm_of(&principal);
    let service = match settings.filled("quorum.auth.kerberos.servicePrincipal") {
        None => "zkquorum/localhost",
        Some(setting) => match setting.value.split_once('@') {
            Some((name, its_realm)) if its_realm == realm => name,
            Some(_) => {
                return Err(setting
                    .error("the members must be in one realm; remove the @ and what follows"));
            }
            None => &setting.value,
        },
    };
    let (service, kdcs) = (format!("{service}@{realm}"), krb5.kdcs(realm));
    if kdcs.is_empty() {
        return Err(section.error(
            "needs a KDC, and ringkeeper asks no DNS for one; add a kdc line to its realm in krb5.conf",
        ));
    }
    Ok(KerberosLogin {
        principal,
        keytab,
        service,
        kdcs,
    })
}

fn realm_of(principal: &str) -> &str {
    principal.rsplit('@').next().unwrap_or_default()
}

struct Section<'a> {
    file: &'a Setting,
    settings: &'a Settings,
    name: &'a str,
    modules: &'a [Module],
}

impl<'a> Section<'a> {
    fn find(jaas: Option<&'a Jaas<'a>>, name: &'a str) -> Option<Self> {
        Some(Section {
            file: jaas?.setting,
            settings: jaas?.settings,
            name,
            modules: jaas?.section(name)?,
        })
    }

    fn kerberos(&self) -> Option<&'a Module> {
        self.modules.iter().find(|it| it.class == KERBEROS_MODULE)
    }

    fn digest_modules(&self) -> Result<&'a [Module], ConfigError> {
        let is_known = |module: &Module| DIGEST_MODULES.contains(&module.class.as_str());
        match self.modules.iter().all(is_known) {
            true => Ok(self.modules),
            false => Err(self.error(&format!(
                "has a login module that ringkeeper does not support; use {} or {KERBEROS_MODULE}",
                DIGEST_MODULES[0]
            ))),
        }
    }

    fn users(&self) -> Result<Users, ConfigError> {
        let mut users = Users::new();
        for module in self.digest_modules()? {
            for key in module.options.keys() {
                if let Some(user) = key.strip_prefix("user_")
                    && let Some(password) = self.option(module, key)?
                {
                    users.insert(user.to_owned(), Secret(password));
                }
            }
        }
        Ok(users)
    }

    fn login(&self) -> Result<Login, ConfigError> {
        let module = &self.digest_modules()?[0];
        match (
            self.option(module, "username")?,
            self.option(module, "password")?,
        ) {
            (Some(user), Some(password)) => Ok(Login {
                user,
                password: Secret(password),
            }),
            _ => Err(self.error("needs the options username and password")),
        }
    }

    /// The principal, with its realm, and the file that has its keys.
    fn keytab(&self, module: &Module, krb5: &Krb5<'_>) -> Result<(String, PathBuf), ConfigError> {
        let option = |name| self.option(module, name);
        let uses_keytab = option("useKeyTab")?.is_some_and(|it| it.eq_ignore_ascii_case("true"));
        let (true, Some(keytab), Some(principal)) =
            (uses_keytab, option("keyTab")?, option("principal")?)
        else {
            return Err(self.error("needs useKeyTab=true, keyTab and principal for Kerberos"));
        };
        let Some(parts) = Principal::parse(&principal).filter(|_| principal.contains('/')) else {
            return Err(self.error("needs a principal of the form zookeeper/host@REALM"));
        };
        let principal = match (parts.realm, krb5.default_realm()) {
            (Some(_), _) => principal,
            (None, Some(realm)) => format!("{principal}@{realm}"),
            (None, None) => return Err(self.error("needs @REALM at the end of its principal")),
        };
        Ok((principal, keytab.trim_start_matches("file:").into()))
    }

    /// To take an unknown `${name}` literally would make a password that anyone can guess.
    fn option(&self, module: &Module, key: &str) -> Result<Option<String>, ConfigError> {
        let expand = |value: &String| {
            jaas::expand(value, self.settings).ok_or_else(|| {
                self.error("has a ${name} that no -D flag gives a value; add the flag, or write the value out")
            })
        };
        module.options.get(key).map(expand).transpose()
    }

    fn error(&self, text: &str) -> ConfigError {
        let name = escaped(self.name);
        self.file.error(format!("its section \"{name}\" {text}"))
    }
}
