//! SASL for clients and between members, from the JAAS file and the keys beside it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{PROVIDER_PACKAGE, Principal, Secret, Security, Shortening};
use crate::config::jaas::{Jaas, Module};
use crate::config::message::{ConfigError, Warning, escaped};
use crate::config::setting::Setting;
use crate::config::sources::{self, Files, Settings};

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
    /// Who may log in here.
    pub users: Users,
    /// `quorum.auth.serverRequireSasl`
    pub required: bool,
    /// How this member logs in to others, with `quorum.auth.learnerRequireSasl`.
    pub login: Option<Login>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    pub user: String,
    pub password: Secret,
}

pub fn configure(
    security: &mut Security,
    settings: &Settings,
    is_member: bool,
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
    if is_member {
        security.member_sasl = between_members(jaas.as_ref(), settings)?;
    }
    Ok(())
}

fn for_clients(
    section: &Section<'_>,
    settings: &Settings,
    files: &dyn Files,
) -> Result<Sasl, ConfigError> {
    let (mechanism, realm) = match section.kerberos() {
        Some(module) => kerberos(section, module, settings, files)?,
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

/// Also returns the default realm.
fn kerberos(
    section: &Section<'_>,
    module: &Module,
    settings: &Settings,
    files: &dyn Files,
) -> Result<(Mechanism, String), ConfigError> {
    let option = |name| section.option(module, name);
    let uses_keytab = option("useKeyTab")?.is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let (true, Some(keytab), Some(principal)) =
        (uses_keytab, option("keyTab")?, option("principal")?)
    else {
        return Err(section.error("needs useKeyTab=true, keyTab and principal for Kerberos"));
    };
    let Some(parts) = Principal::parse(principal).filter(|_| principal.contains('/')) else {
        return Err(section.error("needs a principal of the form zookeeper/host@REALM"));
    };
    let realm = default_realm(settings, files)?
        .or(parts.realm.map(str::to_owned))
        .ok_or_else(|| section.error("needs @REALM at the end of its principal"))?;
    let mechanism = Mechanism::Kerberos {
        principal: match parts.realm {
            Some(_) => principal.to_owned(),
            None => format!("{principal}@{realm}"),
        },
        keytab: keytab.strip_prefix("file:").unwrap_or(keytab).into(),
    };
    Ok((mechanism, realm))
}

fn default_realm(settings: &Settings, files: &dyn Files) -> Result<Option<String>, ConfigError> {
    if let Some(setting) = settings.filled("java.security.krb5.realm") {
        return Ok(Some(setting.value.clone()));
    }
    let bytes = match settings.filled("java.security.krb5.conf") {
        Some(setting) => files
            .read(&setting.path()?)
            .map_err(|error| setting.error(format!("cannot read it: {error}; correct the path")))?,
        None => files.read(Path::new("/etc/krb5.conf")).unwrap_or_default(),
    };
    let text = sources::text(&bytes);
    let mut pairs = text.lines().filter_map(|line| line.split_once('='));
    let found = pairs.find(|(key, _)| key.trim() == "default_realm");
    Ok(found.map(|(_, realm)| realm.trim().trim_matches('"').to_owned()))
}

fn between_members(
    jaas: Option<&Jaas<'_>>,
    settings: &Settings,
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
        let section = Section::find(jaas, name).ok_or_else(|| {
            enabled.error(format!(
                "this needs a section {} in the JAAS file that java.security.auth.login.config names",
                settings.filled(key).unwrap_or(enabled).quote(name)
            ))
        })?;
        match section.kerberos() {
            Some(_) => Err(section.error(
                "asks for Kerberos between members, which ringkeeper does not support; use DIGEST-MD5 or sslQuorum",
            )),
            None => Ok(section),
        }
    };
    let login = |_| section("quorum.auth.learner.saslLoginContext", "QuorumLearner")?.login();
    Ok(Some(MemberSasl {
        users: section("quorum.auth.server.saslLoginContext", "QuorumServer")?.users()?,
        required: required.is_some(),
        login: logs_in.map(login).transpose()?,
    }))
}

struct Section<'a> {
    file: &'a Setting,
    name: &'a str,
    modules: &'a [Module],
}

impl<'a> Section<'a> {
    fn find(jaas: Option<&'a Jaas<'a>>, name: &'a str) -> Option<Self> {
        Some(Section {
            file: jaas?.setting,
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
                    users.insert(user.to_owned(), Secret(password.to_owned()));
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
                user: user.to_owned(),
                password: Secret(password.to_owned()),
            }),
            _ => Err(self.error("needs the options username and password")),
        }
    }

    /// Java would replace `${name}`, and to take it literally would make a password that anyone can guess.
    fn option(&self, module: &'a Module, key: &str) -> Result<Option<&'a str>, ConfigError> {
        let value = module.options.get(key).map(String::as_str);
        match value.and_then(|value| value.split_once("${")) {
            Some((_, rest)) if rest.contains('}') => Err(self.error(
                "has ${...} in a value, and ringkeeper expands no JVM properties; write the value out",
            )),
            _ => Ok(value),
        }
    }

    fn error(&self, text: &str) -> ConfigError {
        let name = escaped(self.name);
        self.file.error(format!("its section \"{name}\" {text}"))
    }
}
