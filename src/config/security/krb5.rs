//! What Kerberos's own settings say: the default realm, and where a realm's KDCs are.

use std::path::Path;

use crate::config::message::ConfigError;
use crate::config::sources::{self, Files, Settings};
use crate::config::{Address, parse_host};

const KDC_PORT: u16 = 88;

pub struct Krb5<'a> {
    settings: &'a Settings,
    /// Of krb5.conf.
    text: String,
}

impl<'a> Krb5<'a> {
    pub fn read(settings: &'a Settings, files: &dyn Files) -> Result<Self, ConfigError> {
        let bytes = match settings.filled("java.security.krb5.conf") {
            Some(setting) => files.read(&setting.path()?).map_err(|error| {
                setting.error(format!("cannot read it: {error}; correct the path"))
            })?,
            None => files.read(Path::new("/etc/krb5.conf")).unwrap_or_default(),
        };
        let text = sources::text(&bytes);
        Ok(Krb5 { settings, text })
    }

    pub fn default_realm(&self) -> Option<&str> {
        let set = self.settings.filled("java.security.krb5.realm");
        let in_file = || self.pairs().find(|it| it.0 == "default_realm");
        (set.map(|it| it.value.as_str())).or_else(|| Some(in_file()?.1))
    }

    pub fn kdcs(&self, realm: &str) -> Vec<Address> {
        if let Some(setting) = self.settings.filled("java.security.krb5.kdc") {
            return setting.value.split(':').filter_map(address).collect();
        }
        let mut pairs = self.pairs().skip_while(|&it| it != (realm, "{"));
        pairs.next();
        let mut depth = 1;
        let inside = pairs.take_while(|&(key, value)| {
            depth += i32::from(value == "{") - i32::from(key == "}");
            depth > 0
        });
        let named = inside.filter(|it| it.0 == "kdc");
        let hosts = named.flat_map(|it| it.1.split([' ', ',']));
        hosts.filter_map(address).collect()
    }

    /// A line with no `=` is all key.
    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = (self.text.lines()).map(|line| line.split_once('=').unwrap_or((line, "")));
        pairs.map(|(key, value)| (key.trim(), value.trim().trim_matches('"')))
    }
}

fn address(text: &str) -> Option<Address> {
    let text = text.trim().trim_start_matches("tcp/");
    let with_default_port = |host| Address {
        host,
        port: KDC_PORT,
    };
    parse_host(text)
        .map(with_default_port)
        .or_else(|| Address::parse(text))
}
