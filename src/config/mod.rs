//! zoo.cfg and JVM properties, turned into checked settings.

use std::path::PathBuf;
use std::time::Duration;

/// Everything that a server is told at start. Every value is already checked.
#[derive(Clone, Debug, PartialEq)]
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
    pub tick: Duration,
    pub session_timeout_min: Duration,
    pub session_timeout_max: Duration,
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
    /// `4lw.commands.whitelist`
    pub words: Whitelist,
    pub skip_acl: bool,
    /// `DigestAuthenticationProvider.superDigest`
    pub super_digest: Option<String>,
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
    /// `ringkeeper.cores`: one executor on each CPU listed, where a CPU may repeat.
    pub cores: Option<Vec<usize>>,
    /// `testingonly.initialZxid`: the counter from which a new store starts.
    pub initial_counter: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClientAddress {
    /// A name or a bare IP address; `None` is every interface.
    pub host: Option<String>,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Whitelist {
    All,
    Only(Vec<String>),
}

/// When old snapshots and segments go, from `autopurge.purgeInterval`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purge {
    AfterSnapshot,
    Every(Duration),
    Never,
}
