//! Every key that ringkeeper knows, and what it does with each.

/// Keys that share a treatment. A name that ends in `*` stands for every key that starts so.
pub struct Group {
    pub treatment: Treatment,
    pub names: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Treatment {
    Implemented,
    /// Accepted in silence: it changes nothing on this server.
    Ignored {
        reason: &'static str,
    },
    /// Not effective yet and safe to go without. Any but a harmless value warns.
    Pending {
        harmless: &'static [&'static str],
    },
    /// Unsafe to go without. Any but a harmless value stops the start.
    Refused {
        feature: &'static str,
        harmless: &'static [&'static str],
    },
}

/// Which `-D` flag, if any, sets a key.
#[derive(Clone, Copy, PartialEq)]
pub enum Flag {
    None,
    Prefixed,
    Unprefixed,
    Either,
}

pub const KEYS: &[Group] = &[
    Group {
        treatment: Treatment::Implemented,
        names: &[
            "dataDir",
            "dataLogDir",
            "datadir.autocreate",
            "db.autocreate",
            "clientPort",
            "clientPortAddress",
            "clientPortListenBacklog",
            "clientTcpKeepAlive",
            "tickTime",
            "minSessionTimeout",
            "maxSessionTimeout",
            "maxClientCnxns",
            "maxCnxns",
            "nio.sessionlessCnxnTimeout",
            "globalOutstandingLimit",
            "ringkeeper.memoryLimitInKb",
            "ringkeeper.rateLimit.*",
            "request_throttle_max_requests",
            "throttled_op_wait_time",
            "largeRequestThreshold",
            "largeRequestMaxBytes",
            "leader.maxConcurrentSnapSyncs",
            "leader.maxConcurrentDiffSyncs",
            "netty.server.outstandingHandshake.limit",
            "connection_throttle_tokens",
            "connection_throttle_fill_time",
            "connection_throttle_fill_count",
            "connection_throttle_freeze_time",
            "connection_throttle_drop_increase",
            "connection_throttle_drop_decrease",
            "connection_throttle_decrease_ratio",
            "connection_throttle_weight_enabled",
            "connection_throttle_global_session_weight",
            "connection_throttle_local_session_weight",
            "connection_throttle_renew_session_weight",
            "jute.maxbuffer",
            "jute.maxbuffer.extrasize",
            "java.net.preferIPv4Stack",
            "closeSessionTxn.enabled",
            "enableEagerACLCheck",
            "snapshot.compression.method",
            "4lw.commands.whitelist",
            "readonlymode.enabled",
            "skipACL",
            "DigestAuthenticationProvider.superDigest",
            "enforceQuota",
            "extendedTypesEnabled",
            "digest.enabled",
            "znode.container.checkIntervalMs",
            "znode.container.maxPerMinute",
            "znode.container.maxNeverUsedIntervalMs",
            "snapCount",
            "snapSizeLimitInKb",
            "preAllocSize",
            "maxBatchSize",
            "forceSync",
            "fsync.warningthresholdms",
            "autopurge.snapRetainCount",
            "autopurge.purgeInterval",
            "ringkeeper.history.hours",
            "ringkeeper.history.sizeLimitInKb",
            "ringkeeper.history.volumePercent",
            "snapshot.trust.empty",
            "ringkeeper.scrubIntervalMs",
            "ringkeeper.holdTimeMs",
            "ringkeeper.cores",
            "ringkeeper.spinMicros",
            "ringkeeper.io",
            "ringkeeper.rewriteConfig",
            "ringkeeper.publicSessionPasswords",
            "testingonly.initialZxid",
            "server.*",
            "group*",
            "weight*",
            "peerType",
            "initLimit",
            "syncLimit",
            "cnxTimeout",
            "observerMasterPort",
            "multiAddress.enabled",
            "multiAddress.reachabilityCheckEnabled",
            "multiAddress.reachabilityCheckTimeoutMs",
            "oraclePath",
            "quorumListenOnAllIPs",
            "tcpKeepAlive",
            "syncEnabled",
            "leaderServes",
            "localSessionsEnabled",
            "localSessionsUpgradingEnabled",
            "observer.syncEnabled",
            "dynamicConfigFile",
            "standaloneEnabled",
            "reconfigEnabled",
            "admin.enableServer",
            "admin.serverAddress",
            "admin.serverPort",
            "admin.commandURL",
            "admin.idleTimeout",
            "admin.rateLimiterIntervalInMS",
            "admin.snapshot.enabled",
            "admin.restore.enabled",
            "IPAuthenticationProvider.usexforwardedfor",
            "metricsProvider.httpHost",
            "metricsProvider.httpPort",
            "metricsProvider.httpsPort",
            "metricsProvider.className",
            "audit.enable",
        ],
    },
    Group {
        treatment: Treatment::Implemented,
        names: super::security::keys::NAMES,
    },
    Group {
        treatment: Treatment::Ignored {
            reason: "tunes the Java server",
        },
        names: &[
            "serverCnxnFactory",
            "nio.directBufferBytes",
            "nio.numSelectorThreads",
            "nio.numWorkerThreads",
            "nio.shutdownTimeout",
            "netty.*",
            "commitProcessor.*",
            "jvm.pause.*",
            "jmx.*",
            "watchManagerName",
            "watcherClean*",
            "maxInProcessingDeadWatchers",
            "bitHashCacheSize",
            "maxResponseCacheSize",
            "maxGetChildrenResponseCacheSize",
            "flushDelay",
            "maxWriteQueuePollTime",
            "intBufferStartingSizeBytes",
            "request_throttler.shutdownTimeout",
            "request_throttle_stall_time",
            "request_throttle_drop_stale",
            "request_stale_*",
            "messageTracker.*",
            "pathStats.*",
            "metricsProvider.exportJvmInfo",
            "serializeLastProcessedZxid.enabled",
        ],
    },
    Group {
        treatment: Treatment::Ignored {
            reason: "tunes a Java member's links and sync",
        },
        names: &[
            "connectToLearnerMasterLimit",
            "quorumCnxnTimeoutMs",
            "quorum.cnxn.threads.size",
            "electionPortBindRetry",
            "leaderConnectDelayDuringRetryMs",
            "observerMaster.sizeLimit",
            "commitLogCount",
            "snapshotSizeFactor",
            "forceSnapshotSync",
            "forward_learner_requests_to_commit_processor_disabled",
            "fastleader.*",
            "leader.*",
            "follower.*",
            "learner.*",
            "observer.*",
        ],
    },
    Group {
        treatment: Treatment::Ignored {
            reason: "tunes the Java server's HTTP",
        },
        names: &[
            "admin.httpVersion",
            "metricsProvider.numWorkerThreads",
            "metricsProvider.maxQueueSize",
            "metricsProvider.workerShutdownTimeoutMs",
        ],
    },
    Group {
        treatment: Treatment::Ignored {
            reason: "matters only to clients, or to how Java does TLS and Kerberos",
        },
        names: &[
            "clientCnxnSocket",
            "client.secure",
            "request.timeout",
            "disableAutoWatchReset",
            "sasl.client*",
            "ssl.handshakeDetectionTimeoutMillis",
            "ssl.quorum.handshakeDetectionTimeoutMillis",
            "ssl.sslProvider",
            "ssl.quorum.sslProvider",
            "kerberos.*",
            "kinit",
        ],
    },
    Group {
        treatment: Treatment::Pending {
            harmless: &["-1", "0"],
        },
        names: &["txnLogSizeLimitInKb"],
    },
    Group {
        treatment: Treatment::Pending {
            harmless: &["false"],
        },
        names: &["emulate353TTLNodes"],
    },
    Group {
        treatment: Treatment::Refused {
            feature: "other election algorithms",
            harmless: &["3"],
        },
        names: &["electionAlg"],
    },
    Group {
        treatment: Treatment::Refused {
            feature: "other providers for certificates",
            harmless: &["x509"],
        },
        names: &["ssl.authProvider"],
    },
    Group {
        treatment: Treatment::Refused {
            feature: "TLS set up by a Java class",
            harmless: &[],
        },
        names: &[
            "ssl.context.supplier.class",
            "ssl.quorum.context.supplier.class",
        ],
    },
    Group {
        treatment: Treatment::Refused {
            feature: "other audit loggers",
            harmless: &["org.apache.zookeeper.audit.Slf4jAuditLogger"],
        },
        names: &["audit.impl.class"],
    },
];

/// ZooKeeper reads these from zoo.cfg alone. Keys that are ignored anyway are left out.
const FILE_ONLY: &[&str] = &[
    "dataDir",
    "dataLogDir",
    "clientPort",
    "clientPortAddress",
    "clientPortListenBacklog",
    "secureClientPort",
    "secureClientPortAddress",
    "tickTime",
    "minSessionTimeout",
    "maxSessionTimeout",
    "maxClientCnxns",
    "autopurge.snapRetainCount",
    "autopurge.purgeInterval",
    "server.*",
    "group*",
    "weight*",
    "oraclePath",
    "dynamicConfigFile",
    "standaloneEnabled",
    "reconfigEnabled",
    "peerType",
    "initLimit",
    "syncLimit",
    "quorumListenOnAllIPs",
    "syncEnabled",
    "localSessionsEnabled",
    "localSessionsUpgradingEnabled",
    "observerMasterPort",
    "electionAlg",
    "sslQuorum",
    "portUnification",
    "sslQuorumReloadCertFiles",
    "quorum.auth.*",
    "metricsProvider.*",
];

/// ZooKeeper reads these from JVM properties alone, without the `zookeeper.` prefix.
const UNPREFIXED: &[&str] = &[
    "jute.maxbuffer",
    "readonlymode.enabled",
    "znode.container.checkIntervalMs",
    "znode.container.maxPerMinute",
    "znode.container.maxNeverUsedIntervalMs",
    "java.security.auth.login.config",
    "java.security.krb5.conf",
    "java.security.krb5.realm",
    "java.security.krb5.kdc",
    "java.net.preferIPv4Stack",
];

/// Where one of these is no number, ZooKeeper uses its default.
pub const NUMBERS_WITH_FALLBACK: &[&str] = &[
    "maxCnxns",
    "nio.sessionlessCnxnTimeout",
    "globalOutstandingLimit",
    "jute.maxbuffer",
    "jute.maxbuffer.extrasize",
    "snapCount",
    "snapSizeLimitInKb",
    "preAllocSize",
    "maxBatchSize",
    "fsync.warningthresholdms",
    "znode.container.checkIntervalMs",
    "znode.container.maxPerMinute",
    "znode.container.maxNeverUsedIntervalMs",
    "request_throttle_max_requests",
    "throttled_op_wait_time",
    "largeRequestThreshold",
    "largeRequestMaxBytes",
    "leader.maxConcurrentSnapSyncs",
    "leader.maxConcurrentDiffSyncs",
    "netty.server.outstandingHandshake.limit",
    "connection_throttle_tokens",
    "connection_throttle_fill_time",
    "connection_throttle_fill_count",
    "connection_throttle_freeze_time",
    "connection_throttle_global_session_weight",
    "connection_throttle_local_session_weight",
    "connection_throttle_renew_session_weight",
    "admin.serverPort",
    "admin.idleTimeout",
];

/// ZooKeeper takes any value but `true` for their default, `false`. None of them protects anything.
pub const SWITCHES_WITH_FALLBACK: &[&str] = &[
    "clientTcpKeepAlive",
    "tcpKeepAlive",
    "enforceQuota",
    "extendedTypesEnabled",
    "readonlymode.enabled",
    "snapshot.trust.empty",
    "connection_throttle_weight_enabled",
    "enableEagerACLCheck",
    "java.net.preferIPv4Stack",
];

const EITHER: &[&str] = &["fsync.warningthresholdms", "ringkeeper.*"];

/// An exact name wins over a family.
pub fn treatment(key: &str) -> Option<Treatment> {
    let exact = KEYS.iter().find(|group| group.names.contains(&key));
    let group = exact.or_else(|| KEYS.iter().find(|group| lists(group.names, key)))?;
    Some(group.treatment)
}

/// Whether the key belongs in the dynamic file, where there is one.
pub fn is_membership(key: &str) -> bool {
    lists(&["server.*", "group*", "weight*"], key)
}

pub fn flag(key: &str) -> Flag {
    if lists(FILE_ONLY, key) {
        Flag::None
    } else if lists(UNPREFIXED, key) {
        Flag::Unprefixed
    } else if lists(EITHER, key) {
        Flag::Either
    } else {
        Flag::Prefixed
    }
}

/// The known key that an unknown one was probably meant to be.
pub fn suggest(key: &str) -> Option<String> {
    let key = key.strip_prefix("zookeeper.").unwrap_or(key);
    let names = KEYS.iter().flat_map(|group| group.names);
    let candidates = names.map(|name| match name.strip_suffix('*') {
        Some(family) => {
            let kept = key.splitn(family.matches('.').count() + 1, '.').last();
            let kept = kept.filter(|rest| family.ends_with('.') && *rest != key);
            format!("{family}{}", kept.unwrap_or("*"))
        }
        None => (*name).to_owned(),
    });
    let lower = key.to_lowercase();
    candidates
        // An edit distance costs the product of the lengths, and a line may be very long.
        .filter(|name| key.len() < 100 && name.len() < 100)
        .map(|name| {
            let folded = name.to_lowercase();
            // `purgeInterval` is far from its key in edits, but plainly means it.
            let is_tail = folded.ends_with(&format!(".{lower}"));
            let edits = if is_tail || folded.replace(".sasl", ".") == lower {
                1
            } else if let gap @ 4.. = lower.chars().count().abs_diff(folded.chars().count()) {
                // Too many already, so the count need not be exact.
                gap
            } else {
                strsim::osa_distance(&lower, &folded)
            };
            (edits, name)
        })
        .filter(|(edits, _)| *edits <= (key.len() / 4).min(3))
        .min_by_key(|(edits, _)| *edits)
        .map(|(_, name)| name)
}

/// Whether its value is known to be no secret. A key that only falls into a family that
/// ringkeeper does not read, such as `kerberos.*`, may be a password's, misspelt.
pub fn is_public(key: &str) -> bool {
    let is_known = treatment(key) == Some(Treatment::Implemented)
        || KEYS.iter().any(|group| group.names.contains(&key));
    is_known && !is_secret(key)
}

pub fn is_secret(key: &str) -> bool {
    let key = key.to_lowercase();
    ["pass", "superdigest", "secret"]
        .iter()
        .any(|part| key.contains(part))
}

fn lists(names: &[&str], key: &str) -> bool {
    names.iter().any(|name| match name.strip_suffix('*') {
        Some(family) => key.starts_with(family),
        None => key == *name,
    })
}
