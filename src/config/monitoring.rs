//! The AdminServer, the metrics endpoint and the audit log.

use std::time::Duration;

use super::ClientAddress;
use super::address::parse_host;
use super::keys;
use super::message::{ConfigError, Warning};
use super::sources::Settings;

const ADMIN_PORT: u16 = 8080;
const METRICS_PORT: u16 = 7000;
const PROMETHEUS: &str = "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider";
const OTHER_PROVIDERS: [&str; 3] = [
    "",
    "org.apache.zookeeper.metrics.impl.DefaultMetricsProvider",
    "org.apache.zookeeper.metrics.impl.NullMetricsProvider",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Monitoring {
    pub admin: Option<Admin>,
    /// Where `/metrics` is served.
    pub metrics: Option<ClientAddress>,
    /// Where it is served over TLS. If that is the same, the port takes both.
    pub secure_metrics: Option<ClientAddress>,
    /// `audit.enable`
    pub audit: bool,
    /// Every known key that is set, with secrets hidden.
    pub settings: Vec<(String, String)>,
}

/// The `admin.*` keys.
#[derive(Clone, Debug, PartialEq)]
pub struct Admin {
    pub address: ClientAddress,
    /// The server runs without a default port that it cannot have.
    pub is_port_default: bool,
    /// With no slash at its end.
    pub command_url: String,
    pub idle_timeout: Duration,
    pub snapshots: bool,
    pub restores: bool,
    /// The least time between two snapshots, or two restores.
    pub rate_interval: Duration,
    /// `IPAuthenticationProvider.usexforwardedfor`
    pub trusts_forwarded_for: bool,
}

impl Monitoring {
    pub(super) fn load(
        settings: &Settings,
        clients: Option<&ClientAddress>,
        warnings: &mut Vec<Warning>,
    ) -> Result<Monitoring, ConfigError> {
        let mut secure_metrics = None;
        let metrics = match settings.get("metricsProvider.className") {
            Some(class) if class.value == PROMETHEUS => {
                let (plain, secure) = ("metricsProvider.httpPort", "metricsProvider.httpsPort");
                let at = |port| {
                    address(
                        settings,
                        ["metricsProvider.httpHost", port],
                        None,
                        METRICS_PORT,
                    )
                };
                secure_metrics = settings.filled(secure).map(|_| at(secure)).transpose()?;
                let has_plain = secure_metrics.is_none() || settings.get(plain).is_some();
                has_plain.then(|| at(plain)).transpose()?
            }
            Some(class) if !OTHER_PROVIDERS.contains(&class.value.as_str()) => {
                let advice =
                    format!("ringkeeper runs no Java class; for /metrics, write {PROMETHEUS}");
                warnings.push(class.warning(advice));
                None
            }
            _ => None,
        };
        // Under an unknown key, nothing says whether a value is a secret.
        let known = settings
            .iter()
            .filter(|(key, _)| keys::treatment(key).is_some());
        Ok(Monitoring {
            admin: match settings.boolean("admin.enableServer", true)? {
                true => Some(Admin::load(settings, clients)?),
                false => None,
            },
            metrics,
            secure_metrics,
            audit: settings.boolean("audit.enable", false)?,
            settings: known
                .map(|(key, it)| (key.into(), it.shown().unwrap_or("<hidden>").into()))
                .collect(),
        })
    }

    /// Those of `settings` that a JVM would have as properties, under the names that it would use.
    pub fn properties(&self) -> impl Iterator<Item = (String, &str)> {
        self.settings
            .iter()
            .filter_map(|(key, value)| match keys::flag(key) {
                keys::Flag::None => None,
                keys::Flag::Unprefixed => Some((key.clone(), value.as_str())),
                _ => Some((format!("zookeeper.{key}"), value.as_str())),
            })
    }
}

impl Admin {
    fn load(settings: &Settings, clients: Option<&ClientAddress>) -> Result<Admin, ConfigError> {
        let millis = |key, least, default| {
            let read =
                |it: &super::setting::Setting| it.integer(least..=i32::MAX.into(), "milliseconds");
            let number = settings.get(key).map_or(Ok(default), read)?;
            Ok(Duration::from_millis(number.unsigned_abs()))
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-._~".contains(c);
        let command_url = match settings.get("admin.commandURL") {
            None => "/commands",
            Some(url) if url.value.starts_with('/') && url.value.chars().all(is_plain) => {
                url.value.trim_end_matches('/')
            }
            Some(url) => return Err(url.error("write a path such as /commands")),
        };
        let client_host = match clients {
            Some(address) => address.host.clone(),
            None => {
                (settings.filled("secureClientPortAddress")).and_then(|it| parse_host(&it.value))
            }
        };
        Ok(Admin {
            address: address(
                settings,
                ["admin.serverAddress", "admin.serverPort"],
                client_host,
                ADMIN_PORT,
            )?,
            is_port_default: settings.get("admin.serverPort").is_none(),
            command_url: command_url.into(),
            idle_timeout: millis("admin.idleTimeout", 1, 30_000)?,
            snapshots: settings.boolean("admin.snapshot.enabled", true)?,
            restores: settings.boolean("admin.restore.enabled", true)?,
            rate_interval: millis("admin.rateLimiterIntervalInMS", 0, 300_000)?,
            trusts_forwarded_for: settings
                .boolean("IPAuthenticationProvider.usexforwardedfor", false)?,
        })
    }
}

fn address(
    settings: &Settings,
    keys: [&str; 2],
    default_host: Option<String>,
    default_port: u16,
) -> Result<ClientAddress, ConfigError> {
    let [host, port] = keys.map(|key| settings.get(key));
    let host = host.map(|host| {
        parse_host(&host.value)
            .ok_or_else(|| host.error("write a host name or an IP address, with no port"))
    });
    let port = port.map(|port| {
        let number = port.value.parse();
        number.map_err(|_| port.error("write a port number from 0 to 65535"))
    });
    Ok(ClientAddress {
        host: host
            .transpose()?
            .or(default_host)
            .filter(|host| host != "0.0.0.0"),
        port: port.transpose()?.unwrap_or(default_port),
    })
}
