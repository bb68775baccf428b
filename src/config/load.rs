//! Builds a `Config` from the implemented keys.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::message::{ConfigError, Warning, escaped_path};
use super::setting::Setting;
use super::sources::{Files, Settings};
use super::{
    ClientAddress, Config, DEFAULT_FRAME_BYTES_MAX, Ensemble, Flags, Io, Membership, Monitoring,
    Purge, SESSION_TICKS_MAX, SESSION_TICKS_MIN, SNAPSHOTS_KEPT_MIN, Throttles, Whitelist, keys,
    members, screen, security,
};
use crate::limits::{TXN_EXTRA_BYTES_MIN, txn_bytes_max};
use crate::memory::MemoryLimit;

const INT_MAX: i64 = i32::MAX as i64;
const ANY_INT: RangeInclusive<i64> = i32::MIN as i64..=INT_MAX;
const POSITIVE_INT: RangeInclusive<i64> = 1..=INT_MAX;
/// Leaves room to turn kilobytes into bytes, or to add milliseconds to a clock.
const ANY_LONG: RangeInclusive<i64> = i64::MIN..=i64::MAX >> 10;
const FRAME_BYTES_MAX: u64 = 256 << 20;
/// Segments are written through before use, so a size given in bytes must not fill the disk.
const SEGMENT_KIB: RangeInclusive<i64> = 1..=4 << 20;
const CORES_MAX: usize = 64;
const WORDS: [&str; 27] = [
    "busy", "conf", "cons", "crst", "dirs", "dump", "envi", "gtmk", "hash", "isro", "mntr", "ruok",
    "srst", "srvr", "stat", "stmk", "wchc", "wchp", "wchs", "whos", "apiv", "csnp", "ftfl", "lgif",
    "rqld", "ydld", "hist",
];

/// Reads the zoo.cfg at `path` and the files that it leads to.
pub fn load(
    path: &Path,
    flags: &Flags,
    files: &dyn Files,
) -> Result<(Config, Vec<Warning>), ConfigError> {
    let review = review(path, flags, files)?;
    match review.refusals.into_iter().next() {
        Some(refusal) => Err(refusal),
        None => Ok((review.config?, review.warnings)),
    }
}

/// All that there is to say of a zoo.cfg, where [`load`] stops at the first fault.
pub struct Review {
    /// As if the refused settings were not there.
    pub config: Result<Config, ConfigError>,
    pub refusals: Vec<ConfigError>,
    pub warnings: Vec<Warning>,
    pub ignored: Vec<Warning>,
    /// Where each setting that is not from the file came from.
    pub flags: Vec<Warning>,
}

pub fn review(path: &Path, flags: &Flags, files: &dyn Files) -> Result<Review, ConfigError> {
    let mut warnings = Vec::new();
    let mut settings = read_settings(path, files)?;
    let notes = settings.add_flags(flags.properties(files)?, &mut warnings);
    warnings.extend(flags.unread().filter_map(|flag| settings.missed(&flag)));
    settings.drop_malformed(&mut warnings);
    let mut refusals = screen::screen(&settings, &mut warnings);
    let mut loader = Loader {
        settings: &settings,
        warnings,
    };
    let mut config = loader.config(path, files);
    if let Ok(config) = &mut config {
        refusals.extend(security::configure(
            config,
            &settings,
            files,
            &mut loader.warnings,
        ));
    }
    Ok(Review {
        config,
        refusals,
        warnings: loader.warnings,
        ignored: screen::ignored(&settings),
        flags: notes,
    })
}

/// Only where the server listens, so that it works on files that `load` refuses.
pub fn find_client_address(path: &Path, files: &dyn Files) -> Result<ClientAddress, ConfigError> {
    let settings = read_settings(path, files)?;
    if let Some(address) = members::kept_client_address(&settings, files) {
        return Ok(address);
    }
    let address = match (
        ClientAddress::from_keys(&settings),
        members::own_client_address(&settings, files),
    ) {
        // The member's line may narrow a wildcard down to one interface.
        (Ok(Some(keyed)), Ok(Some(listed)))
            if keyed.port == listed.port && keyed.ip().is_some_and(|ip| ip.is_unspecified()) =>
        {
            Some(listed)
        }
        (Ok(Some(address)), _) | (_, Ok(Some(address))) => Some(address),
        (keyed, listed) => keyed?.or(listed?),
    };
    address.filter(|address| address.port != 0).ok_or_else(|| {
        ConfigError(format!(
            "{}: no fixed plain-text client port is set for this server; set clientPort",
            settings.file
        ))
    })
}

/// The members that zoo.cfg, or its dynamic file, lists now.
pub fn listed_members(path: &Path, files: &dyn Files) -> Result<Membership, ConfigError> {
    Ok(members::listed(&read_settings(path, files)?, files)?.0)
}

fn read_settings(path: &Path, files: &dyn Files) -> Result<Settings, ConfigError> {
    let bytes = files.read(path).map_err(|error| {
        ConfigError(format!(
            "{}: cannot read it: {error}; give the path of a zoo.cfg",
            escaped_path(path)
        ))
    })?;
    Settings::parse(path, &bytes)
}

struct Loader<'a> {
    settings: &'a Settings,
    warnings: Vec<Warning>,
}

impl Loader<'_> {
    fn config(&mut self, path: &Path, files: &dyn Files) -> Result<Config, ConfigError> {
        let mut config = Config::new(self.data_dir()?);
        self.sessions(&mut config)?;
        self.membership(&mut config, path, files)?;
        self.sizes(&mut config)?;
        self.connections(&mut config)?;
        self.commands(&mut config)?;
        self.tree(&mut config)?;
        self.log(&mut config)?;
        self.snapshots(&mut config)?;
        self.history(&mut config)?;
        config.cores = self
            .settings
            .get("ringkeeper.cores")
            .map(cores)
            .transpose()?;
        if let Some(setting) = self.settings.get("ringkeeper.spinMicros") {
            let micros = setting.integer(0..=1_000_000, "microseconds")?;
            config.spin = Some(Duration::from_micros(micros.unsigned_abs()));
        }
        if let Some(setting) = self.settings.get("ringkeeper.io") {
            config.io = match setting.value.to_ascii_lowercase().as_str() {
                "" | "auto" => None,
                "uring" | "io_uring" => Some(Io::Uring),
                "epoll" => Some(Io::Epoll),
                _ => return Err(setting.error("write auto, uring or epoll")),
            };
        }
        Ok(config)
    }

    fn data_dir(&mut self) -> Result<PathBuf, ConfigError> {
        self.directory("dataDir")?.ok_or_else(|| {
            let mut settings = self.settings.iter();
            match settings.find(|(key, _)| keys::suggest(key).as_deref() == Some("dataDir")) {
                Some((_, misspelt)) => {
                    misspelt.error("dataDir is not set; correct this key to dataDir")
                }
                None => ConfigError(format!(
                    "{}: dataDir is not set; add a line such as dataDir=/var/lib/zookeeper",
                    self.settings.file
                )),
            }
        })
    }

    fn membership(
        &mut self,
        config: &mut Config,
        path: &Path,
        files: &dyn Files,
    ) -> Result<(), ConfigError> {
        let identity =
            members::identify(self.settings, &config.data_dir, files, &mut self.warnings)?;
        if let Some((id, membership)) = identity.member {
            let mut ensemble = Ensemble::new(id, membership, config.tick);
            ensemble.configure(path, self.settings, config.tick, files, &mut self.warnings)?;
            ensemble.configured = identity.listed;
            ensemble.take_kept_next(&config.data_dir, files)?;
            config.ensemble = Some(ensemble);
        }
        config.my_id = identity.my_id;
        config.client_address = identity.client_address;
        let line = (config.ensemble.as_ref()).and_then(|it| it.membership.members.get(&it.my_id));
        let has_secure_port = self.settings.filled("secureClientPort").is_some()
            || line.is_some_and(|line| line.secure_client.is_some());
        if config.client_address.is_none() && !has_secure_port {
            self.warnings.push(Warning(format!(
                "{}: no client port is set, so no client can connect; add clientPort=2181",
                self.settings.file
            )));
        }
        Ok(())
    }

    fn sessions(&self, config: &mut Config) -> Result<(), ConfigError> {
        config.tick = self
            .millis("tickTime", POSITIVE_INT)?
            .unwrap_or(config.tick);
        self.switch(
            "ringkeeper.publicSessionPasswords",
            &mut config.public_passwords,
        )?;
        // The handshake carries a timeout as an int.
        let ticks =
            |count| (config.tick * count).min(Duration::from_millis(INT_MAX.unsigned_abs()));
        let [min, max] = ["minSessionTimeout", "maxSessionTimeout"].map(|key| {
            self.settings
                .get(key)
                .filter(|setting| setting.value != "-1")
        });
        let timeout = |setting: Option<&Setting>, count| match setting {
            Some(setting) => setting
                .integer(POSITIVE_INT, "milliseconds")
                .map(|millis| Duration::from_millis(millis.unsigned_abs())),
            None => Ok(ticks(count)),
        };
        config.session_timeout_min = timeout(min, SESSION_TICKS_MIN)?;
        config.session_timeout_max = timeout(max, SESSION_TICKS_MAX)?;
        match min.or(max) {
            Some(setting) if config.session_timeout_min > config.session_timeout_max => Err(setting.error(format!(
                "minSessionTimeout ({} ms) is above maxSessionTimeout ({} ms); lower the first or raise the second",
                config.session_timeout_min.as_millis(),
                config.session_timeout_max.as_millis()
            ))),
            _ => Ok(()),
        }
    }

    fn connections(&self, config: &mut Config) -> Result<(), ConfigError> {
        if let Some(count) = self.count("clientPortListenBacklog", ANY_INT, "connections")? {
            config.listen_backlog = unless_zero(count as u32);
        }
        if let Some(count) = self.count("maxClientCnxns", ANY_INT, "connections")? {
            config.connections_per_address_max = unless_zero(count as usize);
        }
        if let Some(count) = self.count("maxCnxns", ANY_INT, "connections")? {
            config.connections_max = unless_zero(count as usize);
        }
        if let Some(count) = self.count("globalOutstandingLimit", POSITIVE_INT, "requests")? {
            config.outstanding_max = count as usize;
        }
        self.switch("java.net.preferIPv4Stack", &mut config.is_ipv4_only)?;
        if let Some(timeout) = self.millis("nio.sessionlessCnxnTimeout", POSITIVE_INT)? {
            config.handshake_timeout = timeout;
        }
        let kibs = (MemoryLimit::LEAST.0 >> 10) as i64..=(MemoryLimit::NONE.0 >> 10) as i64;
        let limit = self.count("ringkeeper.memoryLimitInKb", kibs, "kilobytes")?;
        config.memory_limit = limit.map(|kib| MemoryLimit((kib as usize) << 10));
        config.throttles = Throttles::load(self.settings)?;
        self.switch("clientTcpKeepAlive", &mut config.client_keepalive)
    }

    fn sizes(&mut self, config: &mut Config) -> Result<(), ConfigError> {
        let mut read = |key, range| {
            let bytes = self.count(key, range, "bytes")?;
            if let Some(setting) = self
                .settings
                .get(key)
                .filter(|_| bytes > Some(FRAME_BYTES_MAX))
            {
                let advice = format!("using {FRAME_BYTES_MAX}, the most allowed");
                self.warnings.push(setting.warning(advice));
            }
            Ok(bytes.map(|bytes| bytes.min(FRAME_BYTES_MAX) as usize))
        };
        config.frame_bytes_max =
            read("jute.maxbuffer", POSITIVE_INT)?.unwrap_or(DEFAULT_FRAME_BYTES_MAX);
        config.frame_extra_bytes = read("jute.maxbuffer.extrasize", ANY_INT)?;
        // ZooKeeper takes the first only from a flag.
        let java_frame = match self.settings.flag("jute.maxbuffer") {
            Some(_) => config.frame_bytes_max,
            None => DEFAULT_FRAME_BYTES_MAX,
        };
        let java_extra = config.frame_extra_bytes.unwrap_or(java_frame);
        config.java_txn_bytes_max =
            Some(java_frame + java_extra.max(TXN_EXTRA_BYTES_MIN)).filter(|&java| {
                config.ensemble.is_some() && java < txn_bytes_max(config.frame_bytes_max)
            });
        Ok(())
    }

    fn commands(&mut self, config: &mut Config) -> Result<(), ConfigError> {
        let mut words = Vec::new();
        if let Some(setting) = self.settings.get("4lw.commands.whitelist") {
            words.extend(
                setting
                    .value
                    .split(',')
                    .map(str::trim)
                    .filter(|word| !word.is_empty()),
            );
            if let Some(word) = words
                .iter()
                .find(|word| **word != "*" && !WORDS.contains(word))
            {
                self.warnings.push(setting.warning(format!(
                    "{} is not a four-letter word; write * or words with commas between them",
                    setting.quote(word)
                )));
            }
        }
        if self.settings.boolean("readonlymode.enabled", false)? {
            words.push("isro");
        }
        words.retain(|word| *word == "*" || WORDS.contains(word));
        config.words = Whitelist(words.into_iter().map(str::to_owned).collect());
        let clients = config.client_address.as_ref();
        config.monitoring = Monitoring::load(self.settings, clients, &mut self.warnings)?;
        Ok(())
    }

    fn tree(&mut self, config: &mut Config) -> Result<(), ConfigError> {
        config.skip_acl = self.opt_out(
            "skipACL",
            ("no", "yes"),
            "every client may read and change every znode",
        );
        if let Some(setting) = self
            .settings
            .get("DigestAuthenticationProvider.superDigest")
            && !setting.value.is_empty()
        {
            if !setting.value.contains(':') || setting.has_trailing_comment() {
                self.warnings.push(setting.warning(
                    "no login can match this; write user:<base64 of the SHA-1 of user:password>",
                ));
            }
            config.super_digest = Some(setting.value.clone());
        }
        self.switch("enableEagerACLCheck", &mut config.checks_acls_early)?;
        self.switch(
            "closeSessionTxn.enabled",
            &mut config.lists_closed_ephemerals,
        )?;
        self.switch("enforceQuota", &mut config.enforce_quota)?;
        self.switch("extendedTypesEnabled", &mut config.ttl_nodes)?;
        self.switch("digest.enabled", &mut config.txn_digests)?;
        if let Some(interval) = self.millis("znode.container.checkIntervalMs", POSITIVE_INT)? {
            config.reap_interval = interval;
        }
        if let Some(count) = self.count("znode.container.maxPerMinute", POSITIVE_INT, "znodes")? {
            config.reap_per_minute_max = count as u32;
        }
        if let Some(age) = self.millis("znode.container.maxNeverUsedIntervalMs", ANY_LONG)? {
            config.reap_unused_after = unless_zero(age);
        }
        Ok(())
    }

    fn log(&mut self, config: &mut Config) -> Result<(), ConfigError> {
        if let Some(directory) = self.directory("dataLogDir")? {
            config.data_log_dir = directory;
        }
        self.switch("datadir.autocreate", &mut config.create_dirs)?;
        self.switch("db.autocreate", &mut config.create_store)?;
        config.force_sync = !self.opt_out(
            "forceSync",
            ("yes", "no"),
            "a power cut can lose acknowledged writes",
        );
        if let Some(kib) = self.count("preAllocSize", SEGMENT_KIB, "kilobytes")? {
            config.segment_bytes = kib << 10;
        }
        if let Some(count) = self.count("maxBatchSize", ANY_INT, "txns")? {
            config.batch_txns_max = unless_zero(count as usize).unwrap_or(usize::MAX);
        }
        if let Some(threshold) = self.millis("fsync.warningthresholdms", ANY_LONG)? {
            config.slow_sync = threshold;
        }
        if let Some(counter) = self.count("testingonly.initialZxid", 0..=u32::MAX.into(), "txns")? {
            config.initial_counter = counter as u32;
        }
        Ok(())
    }

    fn snapshots(&mut self, config: &mut Config) -> Result<(), ConfigError> {
        if let Some(count) = self.raised_to("snapCount", 2, "txns")? {
            config.snap_count = count;
        }
        if let Some(kib) = self.count("snapSizeLimitInKb", ANY_LONG, "kilobytes")? {
            config.snap_log_bytes = unless_zero(kib << 10);
        }
        if let Some(count) = self.raised_to(
            "autopurge.snapRetainCount",
            SNAPSHOTS_KEPT_MIN as u64,
            "snapshots",
        )? {
            config.snapshots_kept = count as usize;
        }
        if let Some(setting) = self.settings.get("autopurge.purgeInterval") {
            config.purge = unless_zero(interval(setting)?).map_or(Purge::Never, Purge::Every);
        }
        if let Some(setting) = self.settings.filled("snapshot.compression.method") {
            config.compresses_snapshots =
                ["gz", "snappy"].contains(&&*setting.value.to_ascii_lowercase());
            if !config.compresses_snapshots {
                let advice = "snapshots are not compressed, as in ZooKeeper; write gz or snappy";
                self.warnings.push(setting.warning(advice));
            }
        }
        if let Some(interval) = self.millis("ringkeeper.scrubIntervalMs", 0..=INT_MAX)? {
            config.scrub_interval = unless_zero(interval);
        }
        self.switch("snapshot.trust.empty", &mut config.trust_empty_snapshot)
    }

    fn history(&mut self, config: &mut Config) -> Result<(), ConfigError> {
        let history = &mut config.history;
        if let Some(hours) = self.count("ringkeeper.history.hours", 0..=INT_MAX, "hours")? {
            history.window = Duration::from_secs(hours * 3600);
        }
        let kibs = 0..=*ANY_LONG.end();
        if let Some(kib) = self.count("ringkeeper.history.sizeLimitInKb", kibs, "kilobytes")? {
            history.bytes_max = kib << 10;
        }
        if let Some(percent) = self.count("ringkeeper.history.volumePercent", 0..=100, "percent")? {
            history.volume_percent = percent;
        }
        Ok(())
    }

    /// A negative number, where `range` allows one, means what zero does.
    fn count(
        &self,
        key: &str,
        range: RangeInclusive<i64>,
        unit: &str,
    ) -> Result<Option<u64>, ConfigError> {
        let number = self
            .settings
            .get(key)
            .map(|setting| setting.integer(range, unit))
            .transpose()?;
        Ok(number.map(|number| u64::try_from(number).unwrap_or(0)))
    }

    fn millis(
        &self,
        key: &str,
        range: RangeInclusive<i64>,
    ) -> Result<Option<Duration>, ConfigError> {
        Ok(self
            .count(key, range, "milliseconds")?
            .map(Duration::from_millis))
    }

    /// ZooKeeper starts with these too low, so files in use have them so.
    fn raised_to(&mut self, key: &str, min: u64, unit: &str) -> Result<Option<u64>, ConfigError> {
        let count = self.count(key, ANY_INT, unit)?;
        if let Some(setting) = self.settings.get(key)
            && count < Some(min)
        {
            self.warnings
                .push(setting.warning(format!("using {min}, the least allowed")));
        }
        Ok(count.map(|count| count.max(min)))
    }

    fn switch(&self, key: &str, field: &mut bool) -> Result<(), ConfigError> {
        *field = self.settings.boolean(key, *field)?;
        Ok(())
    }

    /// Whether a protection is turned off, which in ZooKeeper takes exactly the one word.
    fn opt_out(&mut self, key: &str, (safe, risky): (&str, &str), risk: &str) -> bool {
        let Some(setting) = self
            .settings
            .get(key)
            .filter(|setting| setting.value != safe)
        else {
            return false;
        };
        let is_off = setting.value == risky;
        self.warnings.push(setting.warning(if is_off {
            risk.to_owned()
        } else {
            format!("taken as {safe}, as in ZooKeeper; write exactly yes or no")
        }));
        is_off
    }

    fn directory(&mut self, key: &str) -> Result<Option<PathBuf>, ConfigError> {
        let Some(setting) = self.settings.get(key) else {
            return Ok(None);
        };
        // ZooKeeper takes these literally too, so data may already be there.
        if setting.has_trailing_comment()
            || setting.value.starts_with(['"', '\'', '~', '$', '“', '‘'])
        {
            self.warnings.push(
                setting.warning(
                    "all of this is the directory's name, with nothing removed or expanded",
                ),
            );
        }
        setting.path().map(Some)
    }
}

fn unless_zero<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

/// A bare number is hours, and a negative one is zero.
fn interval(setting: &Setting) -> Result<Duration, ConfigError> {
    let text = setting.value.to_ascii_lowercase();
    let units = [
        ("ms", 1),
        ("s", 1000),
        ("m", 60_000),
        ("h", 3_600_000),
        ("d", 86_400_000),
        ("", 3_600_000),
    ];
    let millis = units.into_iter().find_map(|(unit, millis)| {
        let count: i32 = text.strip_suffix(unit)?.parse().ok()?;
        Some(u64::try_from(count).unwrap_or(0) * millis)
    });
    let remedy = "write a whole number of hours, or one that ends in ms, s, m, h or d";
    millis
        .map(Duration::from_millis)
        .ok_or_else(|| setting.error(remedy))
}

fn cores(setting: &Setting) -> Result<Vec<usize>, ConfigError> {
    let invalid = || {
        setting.error(format!(
            "write 1 to {CORES_MAX} CPU numbers, as a list with ranges such as 0,2,4-7"
        ))
    };
    let cpu = |text: &str| {
        text.trim()
            .parse::<u16>()
            .map(usize::from)
            .map_err(|_| invalid())
    };
    let mut cores = Vec::new();
    for part in setting.value.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = cpu(first)?..=cpu(last)?;
        if range.is_empty() {
            return Err(invalid());
        }
        cores.extend(range);
        if cores.len() > CORES_MAX {
            return Err(invalid());
        }
    }
    Ok(cores)
}
