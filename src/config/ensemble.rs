//! The settings that only a member of an ensemble has.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Membership;
use super::message::{ConfigError, Warning};
use super::sources::{self, Files, Settings};
use super::{dynamic, kept};
use crate::id::ServerId;

const INIT_TICKS: u32 = 10;
const SYNC_TICKS: u32 = 5;
const REACH_MILLIS: i64 = 1000;
const INT_MAX: i64 = i32::MAX as i64;

#[derive(Clone, Debug, PartialEq)]
pub struct Ensemble {
    pub my_id: ServerId,
    /// Lists `my_id`.
    pub membership: Membership,
    /// A newer membership that was proposed, and is not known to have committed.
    pub next: Option<Membership>,
    pub init_limit: Duration,
    pub sync_limit: Duration,
    /// `cnxTimeout`
    pub connect_timeout: Duration,
    /// `multiAddress.enabled`
    pub multi_address: bool,
    /// How long one address of a member has to accept a connection.
    pub reach_timeout: Duration,
    /// `observerMasterPort`
    pub observer_master_port: Option<u16>,
    /// `oraclePath`
    pub oracle: Option<PathBuf>,
    /// `ringkeeper.holdTimeMs`: how long clients may wait for a leader before they are let go.
    pub hold_time: Duration,
    /// For the simulator: it makes and reads no claim on the quorum port, and answers a learner's
    /// sync without asking a quorum.
    #[cfg(test)]
    pub imitates_zookeeper: bool,
    /// `reconfigEnabled`
    pub reconfig: bool,
    pub standalone_enabled: bool,
    /// `quorumListenOnAllIPs`
    pub listen_on_all_ips: bool,
    /// `tcpKeepAlive`
    pub keepalive: bool,
    pub leader_serves: bool,
    /// `localSessionsEnabled`
    pub local_sessions: bool,
    /// `localSessionsUpgradingEnabled`
    pub local_session_upgrade: bool,
    /// `readonlymode.enabled`
    pub read_only_mode: bool,
    /// zoo.cfg, which a reconfig rewrites.
    pub file: PathBuf,
    /// `ringkeeper.rewriteConfig`
    pub rewrites_config: bool,
    /// What that file listed at the start.
    pub configured: Membership,
}

impl Ensemble {
    /// ZooKeeper's defaults, and the usual values for the two limits that it requires.
    pub fn new(my_id: ServerId, membership: Membership, tick: Duration) -> Ensemble {
        Ensemble {
            my_id,
            configured: membership.clone(),
            rewrites_config: true,
            membership,
            next: None,
            init_limit: tick * INIT_TICKS,
            sync_limit: tick * SYNC_TICKS,
            connect_timeout: Duration::from_secs(5),
            multi_address: false,
            reach_timeout: Duration::from_secs(5),
            observer_master_port: None,
            oracle: None,
            hold_time: Duration::from_secs(3),
            #[cfg(test)]
            imitates_zookeeper: false,
            reconfig: false,
            standalone_enabled: true,
            listen_on_all_ips: false,
            keepalive: false,
            leader_serves: true,
            local_sessions: false,
            local_session_upgrade: false,
            read_only_mode: false,
            file: PathBuf::from("zoo.cfg"),
        }
    }

    /// Whether the others can elect a leader, and commit, while this member takes no part.
    pub fn has_quorum_without_me(&self) -> bool {
        let mut all = [&self.membership].into_iter().chain(&self.next);
        all.all(|membership| membership.is_quorum(|id| id != self.my_id))
    }

    pub fn is_quorum_alone(&self) -> bool {
        self.membership.is_quorum(|id| id == self.my_id)
    }

    /// Replaces the defaults with what `settings`, read from `file`, say.
    pub(super) fn configure(
        &mut self,
        file: &Path,
        settings: &Settings,
        tick: Duration,
        files: &dyn Files,
        warnings: &mut Vec<Warning>,
    ) -> Result<(), ConfigError> {
        self.file = file.to_owned();
        self.init_limit = limit(settings, "initLimit", INIT_TICKS, tick)?;
        self.sync_limit = limit(settings, "syncLimit", SYNC_TICKS, tick)?;
        if let Some(setting) = settings.get("cnxTimeout") {
            let millis = setting.integer(1..=INT_MAX, "milliseconds")?;
            self.connect_timeout = Duration::from_millis(millis.unsigned_abs());
        }
        if let Some(setting) = settings.get("ringkeeper.holdTimeMs") {
            let millis = setting.integer(0..=INT_MAX, "milliseconds")?;
            self.hold_time = Duration::from_millis(millis.unsigned_abs());
        }
        for (key, field) in [
            ("reconfigEnabled", &mut self.reconfig),
            ("standaloneEnabled", &mut self.standalone_enabled),
            ("quorumListenOnAllIPs", &mut self.listen_on_all_ips),
            ("tcpKeepAlive", &mut self.keepalive),
            ("localSessionsEnabled", &mut self.local_sessions),
            (
                "localSessionsUpgradingEnabled",
                &mut self.local_session_upgrade,
            ),
            ("readonlymode.enabled", &mut self.read_only_mode),
            ("ringkeeper.rewriteConfig", &mut self.rewrites_config),
        ] {
            *field = settings.boolean(key, *field)?;
        }
        self.configure_links(settings)?;
        if let Some(setting) = settings.get("oraclePath") {
            self.oracle = Some(setting.path()?);
            if !self.membership.is_pair() {
                warnings.push(
                    setting.warning("an oracle counts only while there are exactly two voters"),
                );
            }
        }
        if let Some(setting) = settings.get("leaderServes") {
            match setting.value.as_str() {
                "yes" => {}
                "no" => self.leader_serves = false,
                _ => warnings.push(
                    setting.warning("taken as yes, as in ZooKeeper; write exactly yes or no"),
                ),
            }
        }
        for key in ["syncEnabled", "observer.syncEnabled"] {
            if let Some(setting) = settings.get(key)
                && !setting.boolean()?
            {
                warnings.push(setting.warning("a ringkeeper observer always logs its txns"));
            }
        }
        if self.reconfig {
            // A crash just after a commit leaves the file behind.
            self.next = dynamic::read_next(file, files)?
                .filter(|next| next.version > self.membership.version);
        }
        Ok(())
    }

    fn configure_links(&mut self, settings: &Settings) -> Result<(), ConfigError> {
        if let Some(setting) = settings.get("observerMasterPort") {
            let port = setting.integer(i32::MIN.into()..=u16::MAX.into(), "a port number")?;
            self.observer_master_port = u16::try_from(port).ok().filter(|&port| port > 0);
        }
        self.multi_address = settings.boolean("multiAddress.enabled", false)?;
        if let Some(id) = self
            .membership
            .multi_homed()
            .filter(|_| !self.multi_address)
        {
            return Err(ConfigError(format!(
                "{}: server {id} has several addresses; set multiAddress.enabled=true on every member, or keep one",
                settings.file
            )));
        }
        self.reach_timeout = self.connect_timeout;
        if self.multi_address && settings.boolean("multiAddress.reachabilityCheckEnabled", true)? {
            let millis = match settings.get("multiAddress.reachabilityCheckTimeoutMs") {
                Some(setting) => setting.integer(1..=INT_MAX, "milliseconds")?,
                None => REACH_MILLIS,
            };
            self.reach_timeout = Duration::from_millis(millis.unsigned_abs());
        }
        Ok(())
    }

    /// A proposal that the store keeps is later than one beside zoo.cfg, whose saving removes it.
    pub(super) fn take_kept_next(
        &mut self,
        data_dir: &Path,
        files: &dyn Files,
    ) -> Result<(), ConfigError> {
        let [_, path] = kept::paths(data_dir);
        if self.reconfig
            && let Some((next, _)) = kept::read(&path, &self.configured, files, &mut Vec::new())?
            && next.version > self.membership.version
        {
            self.next = Some(next);
        }
        Ok(())
    }
}

/// Whether the file of `oraclePath`, with these bytes, lets this member lead without the other.
pub fn oracle_grants(file: &[u8]) -> bool {
    sources::trim(&sources::text(file)).starts_with('1')
}

fn limit(
    settings: &Settings,
    key: &str,
    usual: u32,
    tick: Duration,
) -> Result<Duration, ConfigError> {
    let setting = settings.get(key).ok_or_else(|| {
        ConfigError(format!(
            "{}: an ensemble needs {key}; add a line such as {key}={usual}",
            settings.file
        ))
    })?;
    let ticks = setting.integer(1..=INT_MAX, "ticks")? as u32;
    // Java's limit is an int of milliseconds too, and this one can be added to any clock.
    Ok((tick * ticks).min(Duration::from_millis(INT_MAX.unsigned_abs())))
}
