//! zoo.cfg and JVM properties, turned into checked settings.
//!
//! Nothing here touches the machine: the caller supplies every byte through [`Files`] and [`Flags`].
//! A setting that affects safety or security is implemented or refused, never ignored, and no
//! message holds a secret.

mod address;
pub mod dynamic;
mod ensemble;
mod jaas;
mod jvm;
pub mod kept;
pub mod keys;
mod load;
mod member;
mod members;
mod membership;
mod message;
mod monitoring;
mod screen;
pub mod security;
mod setting;
mod sources;
#[cfg(test)]
mod tests;
mod throttles;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

pub use address::{Address, Addresses, ClientAddress, parse_host};
pub use ensemble::{Ensemble, oracle_grants};
pub use jvm::Flags;
pub use load::{find_client_address, listed_members, load, review};
pub use member::Member;
pub use membership::Membership;
pub use monitoring::{Admin, Monitoring};
pub use security::Security;
pub use sources::Files;
pub use throttles::{ConnectionThrottle, RateLimit, Throttles};

use crate::limits::txn_bytes_max;
use crate::memory::MemoryLimit;

pub const SNAPSHOTS_KEPT_MIN: usize = 3;
const DEFAULT_FRAME_BYTES_MAX: usize = 0xf_ffff;
const SESSION_TICKS_MIN: u32 = 2;
const SESSION_TICKS_MAX: u32 = 20;

/// Everything that a server is told at start. Every value is already checked.
#[derive(Clone, PartialEq)]
pub struct Config {
    pub data_dir: PathBuf,
    pub data_log_dir: PathBuf,
    /// `datadir.autocreate`
    pub create_dirs: bool,
    /// `db.autocreate`
    pub create_store: bool,
    /// `None` when no client port is configured.
    pub client_address: Option<ClientAddress>,
    /// `clientPortListenBacklog`
    pub listen_backlog: Option<u32>,
    /// `clientTcpKeepAlive`
    pub client_keepalive: bool,
    /// From `myid`, where there is one.
    pub my_id: Option<u64>,
    /// `None` for a standalone server.
    pub ensemble: Option<Ensemble>,
    pub tick: Duration,
    pub session_timeout_min: Duration,
    pub session_timeout_max: Duration,
    /// `ringkeeper.publicSessionPasswords`: hand out only passwords that ZooKeeper can check.
    pub public_passwords: bool,
    /// `maxClientCnxns`; `None` is unlimited.
    pub connections_per_address_max: Option<usize>,
    /// `maxCnxns`; `None` is unlimited.
    pub connections_max: Option<usize>,
    /// `nio.sessionlessCnxnTimeout`
    pub handshake_timeout: Duration,
    /// `globalOutstandingLimit`
    pub outstanding_max: usize,
    /// `jute.maxbuffer`
    pub frame_bytes_max: usize,
    /// `jute.maxbuffer.extrasize`: by how much a txn may be larger. By default, by as much again.
    pub frame_extra_bytes: Option<usize>,
    /// The largest txn that a JVM with the same flags reads, where that is less than ours.
    pub java_txn_bytes_max: Option<usize>,
    /// `java.net.preferIPv4Stack`
    pub is_ipv4_only: bool,
    /// `enableEagerACLCheck`
    pub checks_acls_early: bool,
    /// `closeSessionTxn.enabled`
    pub lists_closed_ephemerals: bool,
    /// `snapshot.compression.method`
    pub compresses_snapshots: bool,
    /// `ringkeeper.memoryLimitInKb`. Without it, the driver puts the machine's limit here.
    pub memory_limit: Option<MemoryLimit>,
    pub throttles: Throttles,
    /// `4lw.commands.whitelist`
    pub words: Whitelist,
    pub monitoring: Monitoring,
    pub skip_acl: bool,
    /// `DigestAuthenticationProvider.superDigest`
    pub super_digest: Option<String>,
    /// Drawn at each start, and told only to the server's own user. No key sets it.
    pub token: Option<security::Secret>,
    pub security: Security,
    pub enforce_quota: bool,
    /// `extendedTypesEnabled`
    pub ttl_nodes: bool,
    /// `digest.enabled`
    pub txn_digests: bool,
    /// `znode.container.checkIntervalMs`
    pub reap_interval: Duration,
    /// `znode.container.maxPerMinute`
    pub reap_per_minute_max: u32,
    /// `znode.container.maxNeverUsedIntervalMs`; `None` keeps unused containers.
    pub reap_unused_after: Option<Duration>,
    pub snap_count: u64,
    /// `snapSizeLimitInKb`, in bytes; `None` is unlimited.
    pub snap_log_bytes: Option<u64>,
    /// `preAllocSize`, in bytes.
    pub segment_bytes: u64,
    /// `maxBatchSize`
    pub batch_txns_max: usize,
    pub force_sync: bool,
    /// `fsync.warningthresholdms`
    pub slow_sync: Duration,
    /// `autopurge.snapRetainCount`
    pub snapshots_kept: usize,
    pub purge: Purge,
    pub history: History,
    /// `ringkeeper.scrubIntervalMs`; `None` turns scrubbing off.
    pub scrub_interval: Option<Duration>,
    /// `snapshot.trust.empty`: import a ZooKeeper log that has no snapshot.
    pub trust_empty_snapshot: bool,
    /// `ringkeeper.cores`: one executor on each CPU listed, where a CPU may repeat.
    pub cores: Option<Vec<usize>>,
    /// `ringkeeper.spinMicros`: how long an executor polls after its last work, if that is set.
    pub spin: Option<Duration>,
    /// `ringkeeper.io`, unless the machine decides.
    pub io: Option<Io>,
    /// `testingonly.initialZxid`: the counter from which a new store starts.
    pub initial_counter: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Io {
    Uring,
    Epoll,
}

impl Config {
    /// How many servers its ensemble lists.
    pub fn member_count(&self) -> usize {
        (self.ensemble.as_ref()).map_or(0, |it| it.membership.members.len())
    }

    /// The defaults, which are ZooKeeper's except for `purge`. No port is among them.
    pub fn new(data_dir: PathBuf) -> Config {
        let tick = Duration::from_secs(3);
        Config {
            data_log_dir: data_dir.clone(),
            data_dir,
            create_dirs: true,
            create_store: true,
            client_address: None,
            listen_backlog: None,
            client_keepalive: false,
            my_id: None,
            ensemble: None,
            tick,
            session_timeout_min: tick * SESSION_TICKS_MIN,
            session_timeout_max: tick * SESSION_TICKS_MAX,
            public_passwords: false,
            connections_per_address_max: Some(60),
            connections_max: None,
            handshake_timeout: Duration::from_secs(10),
            outstanding_max: 1000,
            frame_bytes_max: DEFAULT_FRAME_BYTES_MAX,
            frame_extra_bytes: None,
            java_txn_bytes_max: None,
            is_ipv4_only: false,
            checks_acls_early: false,
            lists_closed_ephemerals: true,
            compresses_snapshots: false,
            memory_limit: None,
            throttles: Throttles::default(),
            words: Whitelist::default(),
            monitoring: Monitoring::default(),
            skip_acl: false,
            super_digest: None,
            token: None,
            security: Security::default(),
            enforce_quota: false,
            ttl_nodes: false,
            txn_digests: true,
            reap_interval: Duration::from_secs(60),
            reap_per_minute_max: 10_000,
            reap_unused_after: None,
            snap_count: 100_000,
            snap_log_bytes: Some(4 << 30),
            segment_bytes: 64 << 20,
            batch_txns_max: 1000,
            force_sync: true,
            slow_sync: Duration::from_secs(1),
            snapshots_kept: 3,
            purge: Purge::AfterSnapshot,
            history: History {
                window: Duration::from_secs(24 * 3600),
                bytes_max: 4 << 30,
                volume_percent: 25,
            },
            scrub_interval: Some(Duration::from_secs(3600)),
            trust_empty_snapshot: false,
            cores: None,
            spin: None,
            io: None,
            initial_counter: 0,
        }
    }

    /// The largest txn that this server reads.
    pub fn txn_bytes_max(&self) -> usize {
        let raised = self.frame_bytes_max + self.frame_extra_bytes.unwrap_or(0);
        txn_bytes_max(self.frame_bytes_max).max(raised)
    }

    pub fn memory(&self) -> MemoryLimit {
        self.memory_limit.unwrap_or(MemoryLimit::NONE)
    }
}

// Not derived, because that would print the super digest.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("data_dir", &self.data_dir)
            .field("data_log_dir", &self.data_log_dir)
            .field("create_dirs", &self.create_dirs)
            .field("create_store", &self.create_store)
            .field("client_address", &self.client_address)
            .field("listen_backlog", &self.listen_backlog)
            .field("client_keepalive", &self.client_keepalive)
            .field("my_id", &self.my_id)
            .field("ensemble", &self.ensemble)
            .field("tick", &self.tick)
            .field("session_timeout_min", &self.session_timeout_min)
            .field("session_timeout_max", &self.session_timeout_max)
            .field("public_passwords", &self.public_passwords)
            .field(
                "connections_per_address_max",
                &self.connections_per_address_max,
            )
            .field("connections_max", &self.connections_max)
            .field("handshake_timeout", &self.handshake_timeout)
            .field("outstanding_max", &self.outstanding_max)
            .field("frame_bytes_max", &self.frame_bytes_max)
            .field("frame_extra_bytes", &self.frame_extra_bytes)
            .field("java_txn_bytes_max", &self.java_txn_bytes_max)
            .field("is_ipv4_only", &self.is_ipv4_only)
            .field("checks_acls_early", &self.checks_acls_early)
            .field("lists_closed_ephemerals", &self.lists_closed_ephemerals)
            .field("compresses_snapshots", &self.compresses_snapshots)
            .field("memory_limit", &self.memory_limit)
            .field("throttles", &self.throttles)
            .field("words", &self.words)
            .field("monitoring", &self.monitoring)
            .field("skip_acl", &self.skip_acl)
            .field(
                "super_digest",
                &self.super_digest.as_ref().map(|_| "<hidden>"),
            )
            .field("security", &self.security)
            .field("enforce_quota", &self.enforce_quota)
            .field("ttl_nodes", &self.ttl_nodes)
            .field("txn_digests", &self.txn_digests)
            .field("reap_interval", &self.reap_interval)
            .field("reap_per_minute_max", &self.reap_per_minute_max)
            .field("reap_unused_after", &self.reap_unused_after)
            .field("snap_count", &self.snap_count)
            .field("snap_log_bytes", &self.snap_log_bytes)
            .field("segment_bytes", &self.segment_bytes)
            .field("batch_txns_max", &self.batch_txns_max)
            .field("force_sync", &self.force_sync)
            .field("slow_sync", &self.slow_sync)
            .field("snapshots_kept", &self.snapshots_kept)
            .field("purge", &self.purge)
            .field("history", &self.history)
            .field("scrub_interval", &self.scrub_interval)
            .field("trust_empty_snapshot", &self.trust_empty_snapshot)
            .field("cores", &self.cores)
            .field("spin", &self.spin)
            .field("io", &self.io)
            .field("initial_counter", &self.initial_counter)
            .finish()
    }
}

/// The four-letter words that the server answers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Whitelist(pub Vec<String>);

impl Whitelist {
    /// `srvr` is always allowed, since `status` depends on it.
    pub fn allows(&self, word: &str) -> bool {
        word == "srvr" || self.names(word) || self.names("*")
    }

    pub fn names(&self, word: &str) -> bool {
        self.0.iter().any(|listed| listed == word)
    }
}

/// When old snapshots and segments go, from `autopurge.purgeInterval`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purge {
    AfterSnapshot,
    Every(Duration),
    Never,
}

/// What purge keeps for restores, from `ringkeeper.history.*`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct History {
    /// Zero keeps none.
    pub window: Duration,
    pub bytes_max: u64,
    pub volume_percent: u64,
}
