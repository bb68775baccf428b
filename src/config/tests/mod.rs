mod flags;
mod members;

use std::io;
use std::path::Path;

use super::keys::{self, KEYS};
use super::message::Warning;
use super::*;
use crate::id::{ServerId, Zxid};

const BASE: &str = "dataDir=/d\nclientPort=2181\nadmin.enableServer=false\n";

struct Memory<'a>(&'a [(&'a str, &'a str)]);

impl Files for Memory<'_> {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let file = self.0.iter().find(|(name, _)| Path::new(name) == path);
        file.map(|(_, text)| text.as_bytes().to_vec())
            .ok_or(io::ErrorKind::NotFound.into())
    }
}

pub(super) type Outcome = Result<(Config, Vec<String>), String>;

fn run(text: &str, flags: &Flags, others: &[(&str, &str)]) -> Outcome {
    let files = [&[("zoo.cfg", text)], others].concat();
    let (config, warnings) =
        load(Path::new("zoo.cfg"), flags, &Memory(&files)).map_err(|error| error.to_string())?;
    Ok((config, warnings.iter().map(Warning::to_string).collect()))
}

fn variables(pairs: &[(&str, &str)]) -> Flags {
    let pairs = pairs.iter().map(|&(name, text)| (name.into(), text.into()));
    Flags {
        variables: pairs.collect(),
        ..Flags::default()
    }
}

pub(super) fn with(lines: &str, others: &[(&str, &str)]) -> Outcome {
    run(&format!("{BASE}{lines}"), &Flags::default(), others)
}

#[track_caller]
pub(super) fn quiet(outcome: Outcome) -> Config {
    let (config, warnings) = outcome.unwrap();
    assert_eq!(warnings, [""; 0]);
    config
}

#[track_caller]
pub(super) fn warns(outcome: Outcome, part: &str) -> Config {
    let (config, warnings) = outcome.unwrap();
    assert!(
        matches!(&warnings[..], [only] if only.contains(part)),
        "{warnings:?}"
    );
    config
}

#[track_caller]
pub(super) fn fails(outcome: Outcome, part: &str) {
    let error = outcome.unwrap_err();
    assert!(error.contains(part), "{error}");
}

fn address(host: Option<&str>, port: u16) -> Option<ClientAddress> {
    Some(ClientAddress {
        host: host.map(str::to_owned),
        port,
    })
}

#[test]
fn the_shipped_file_starts_without_warnings() {
    let config = quiet(run(
        include_str!("../../../conf/zoo.cfg"),
        &Flags::default(),
        &[],
    ));
    assert_eq!(config.client_address, address(Some("127.0.0.1"), 2181));
    assert!(config.words.allows("mntr") && !config.words.allows("dump"));
}

#[test]
fn absent_keys_leave_the_defaults() {
    let expected = Config {
        client_address: address(None, 2181),
        ..Config::new("/d".into())
    };
    let mut config = quiet(with("", &[]));
    config.monitoring.settings.clear();
    assert_eq!(config, expected);
    assert!(expected.words.allows("srvr") && !expected.words.allows("ruok"));
}

#[test]
fn every_key_reaches_its_field() {
    let lines = "dataLogDir=/l datadir.autocreate=false db.autocreate=FALSE clientPortAddress=[::1] \
        clientPortListenBacklog=7 clientTcpKeepAlive=true tickTime=0100 minSessionTimeout=-1 \
        maxSessionTimeout=900 maxClientCnxns=0 maxCnxns=010 nio.sessionlessCnxnTimeout=11 \
        globalOutstandingLimit=12 jute.maxbuffer=0x400000 4lw.commands.whitelist=ruok,* skipACL=yes \
        DigestAuthenticationProvider.superDigest=su:aa= enforceQuota=true extendedTypesEnabled=true \
        digest.enabled=false znode.container.checkIntervalMs=13 znode.container.maxPerMinute=14 \
        znode.container.maxNeverUsedIntervalMs=15 snapCount=16 snapSizeLimitInKb=-1 preAllocSize=100 \
        maxBatchSize=0 forceSync=no fsync.warningthresholdms=17 autopurge.snapRetainCount=18 \
        ringkeeper.history.hours=19 ringkeeper.history.sizeLimitInKb=20 \
        ringkeeper.history.volumePercent=21 ringkeeper.scrubIntervalMs=22 snapshot.trust.empty=true \
        ringkeeper.publicSessionPasswords=true ringkeeper.memoryLimitInKb=65536 \
        request_throttle_max_requests=23 throttled_op_wait_time=24 largeRequestThreshold=25 \
        largeRequestMaxBytes=26 leader.maxConcurrentSnapSyncs=27 leader.maxConcurrentDiffSyncs=28 \
        netty.server.outstandingHandshake.limit=29 ringkeeper.rateLimit.batch=30\tip:10.0.0.0/8 \
        connection_throttle_tokens=31 connection_throttle_weight_enabled=true \
        connection_throttle_freeze_time=0 connection_throttle_drop_increase=0.5 \
        autopurge.purgeInterval=2 ringkeeper.cores=0,0,2-4 ringkeeper.spinMicros=2000 ringkeeper.io=epoll testingonly.initialZxid=4294967280";
    let (config, warnings) = with(&lines.replace(' ', "\n"), &[("/d/myid", "5\n")]).unwrap();
    let ms = Duration::from_millis;
    let expected = Config {
        data_dir: "/d".into(),
        data_log_dir: "/l".into(),
        create_dirs: false,
        create_store: false,
        client_address: address(Some("::1"), 2181),
        listen_backlog: Some(7),
        client_keepalive: true,
        my_id: Some(5),
        ensemble: None,
        tick: ms(100),
        session_timeout_min: ms(200),
        session_timeout_max: ms(900),
        public_passwords: true,
        memory_limit: Some(crate::memory::MemoryLimit::LEAST),
        throttles: Throttles {
            connections: Some(ConnectionThrottle {
                tokens_max: 93,
                fill_time: ms(1),
                fill_count: 3,
                freeze_time: Some(ms(0)),
                drop_increase: 0.5,
                drop_decrease: 0.002,
                decrease_ratio: 0.0,
                global_weight: 3,
                local_weight: 1,
                renew_weight: 2,
            }),
            requests_max: Some(23),
            wait_max: Some(ms(24)),
            large_request_bytes: Some(25),
            large_requests_bytes_max: 26,
            snap_syncs_max: 27,
            diff_syncs_max: 28,
            tls_handshakes_max: Some(29),
            rate_limits: vec![RateLimit {
                name: "batch".into(),
                per_second: 30,
                scheme: "ip".into(),
                id: "10.0.0.0/8".into(),
            }],
        },
        connections_per_address_max: None,
        connections_max: Some(8),
        handshake_timeout: ms(11),
        outstanding_max: 12,
        frame_bytes_max: 4 << 20,
        frame_extra_bytes: None,
        java_txn_bytes_max: None,
        is_ipv4_only: false,
        checks_acls_early: false,
        lists_closed_ephemerals: true,
        compresses_snapshots: false,
        words: Whitelist(vec!["ruok".into(), "*".into()]),
        monitoring: config.monitoring.clone(),
        skip_acl: true,
        super_digest: Some("su:aa=".into()),
        token: None,
        security: Security::default(),
        enforce_quota: true,
        ttl_nodes: true,
        txn_digests: false,
        reap_interval: ms(13),
        reap_per_minute_max: 14,
        reap_unused_after: Some(ms(15)),
        snap_count: 16,
        snap_log_bytes: None,
        segment_bytes: 102_400,
        batch_txns_max: usize::MAX,
        force_sync: false,
        slow_sync: ms(17),
        snapshots_kept: 18,
        scrub_interval: Some(ms(22)),
        purge: Purge::Every(ms(7_200_000)),
        history: super::History {
            window: ms(19 * 3_600_000),
            bytes_max: 20 << 10,
            volume_percent: 21,
        },
        trust_empty_snapshot: true,
        cores: Some(vec![0, 0, 2, 3, 4]),
        spin: Some(ms(2)),
        io: Some(super::Io::Epoll),
        initial_counter: 0xffff_fff0,
    };
    assert_eq!(config, expected);
    assert_eq!(warnings.len(), 2, "{warnings:?}");
}

#[test]
fn monitoring_has_zookeepers_defaults_and_checks_its_keys() {
    let provider = "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider";
    let lines = format!("admin.enableServer=true\nmetricsProvider.className={provider}");
    let monitoring = quiet(with(&lines, &[])).monitoring;
    let admin = monitoring.admin.unwrap();
    assert_eq!(
        [Some(admin.address), monitoring.metrics],
        [address(None, 8080), address(None, 7000)]
    );
    assert!(
        admin.is_port_default && admin.snapshots && admin.restores && !admin.trusts_forwarded_for
    );
    for (line, remedy) in [
        ("admin.serverPort=80800", "port number"),
        ("admin.serverAddress=h:1", "no port"),
        ("admin.commandURL=/<b>", "a path"),
        ("metricsProvider.httpPort=x", "port number"),
    ] {
        fails(with(&format!("{lines}\n{line}"), &[]), remedy);
    }
}

#[test]
fn files_as_people_save_them_read_alike() {
    for text in [
        format!("\u{feff}{BASE}"),
        BASE.replace('\n', "\r\n"),
        BASE.replace('\n', "\r"),
        BASE.replace('\n', " \u{a0}\t\n\n  ").replace('=', " = "),
        BASE.replace('=', ": "),
        BASE.replace("2181", "21\\\r\n   81"),
        format!("# from C:\\users\\me\nclientPort=1\n{}\\", BASE.trim_end()),
    ] {
        assert_eq!(
            quiet(run(&text, &Flags::default(), &[])),
            quiet(with("", &[])),
            "{text:?}"
        );
    }
    assert_eq!(
        quiet(with("dataDir=/é\\u00e9", &[])).data_dir,
        Path::new("/éé")
    );
    fails(with("dataDir=C:\\users", &[]), "zoo.cfg:4: \\u");
}

#[test]
fn the_admin_server_listens_where_clients_do() {
    let secure = "secureClientPort=1\nssl.keyStore.location=k\nssl.trustStore.location=t";
    for (lines, host) in [
        ("clientPort=1\nclientPortAddress=::1", Some("::1")),
        ("server.1=a:1:2;b:3", Some("b")),
        (&format!("{secure}\nsecureClientPortAddress=c"), Some("c")),
        ("server.1=a:1:2;b:3\nadmin.serverAddress=0.0.0.0", None),
    ] {
        let config = quiet(run(&format!("dataDir=/d\n{lines}"), &Flags::default(), &[]));
        assert_eq!(
            config.monitoring.admin.map(|it| it.address),
            address(host, 8080)
        );
    }
}

#[test]
fn errors_name_place_key_value_and_remedy() {
    assert_eq!(
        with("tickTime=2s", &[]).unwrap_err(),
        "zoo.cfg:4: tickTime=\"2s\": write a whole number of milliseconds, from 1 to 2147483647, with no unit"
    );
    fails(with("tickTime=2 # ms", &[]), "a line of its own");
    fails(with("tickTime=1\\n\u{1b}[2J", &[]), r"1\n\u{1b}[2J");
    fails(
        run("datadir=/d", &Flags::default(), &[]),
        "correct this key to dataDir",
    );
    for line in "tickTime=0 tickTime=0x10 clientPort=65536 clientPortAddress=a:1 dataDir= jute.maxbuffer=0 \
        autopurge.purgeInterval=1w audit.enable=yes minSessionTimeout=60001 maxSessionTimeout=5999 \
        ringkeeper.cores=0-64 ringkeeper.cores=3-1 ringkeeper.cores= ringkeeper.memoryLimitInKb=512 \
        ringkeeper.rateLimit.a=5 connection_throttle_drop_increase=2 server.x=h:1:2 server.1=h:1:1 server.1=h".split(' ') {
        fails(with(line, &[]), &format!("zoo.cfg:4: {}", line.replace('=', "=\"")));
    }
}

#[test]
fn doubtful_settings_warn() {
    for (line, part) in [
        ("ticktime=1", "mean tickTime?"),
        ("maxClientCnxn=1", "mean maxClientCnxns?"),
        ("sever.2=h:1:2", "mean server.2?"),
        ("purgeInterval=1", "mean autopurge.purgeInterval?"),
        ("zookeeper.forceSync=no", "mean forceSync?"),
        ("forceSync=false", "taken as yes"),
        ("skipACL=true", "taken as no"),
        ("metricsProvider.className=a.B", "no Java class"),
        ("snapshot.compression.method=zip", "not compressed"),
        ("preAllocSize=64M", "using the default"),
        ("enforceQuota=yes", "using the default"),
        ("jute.maxbuffer=0x20000000", "the most allowed"),
        (
            "quorum.auth.learner.loginContext=QuorumLearner",
            "mean quorum.auth.learner.saslLoginContext?",
        ),
        ("4lw.commands.whitelist=ruok mntr", "commas"),
        ("dataLogDir=/l # fast disk", "a line of its own"),
        ("autopurge.snapRetainCount=1", "using 3"),
    ] {
        let config = warns(with(line, &[]), part);
        assert!(config.force_sync && !config.skip_acl && config.snapshots_kept == 3);
    }
    assert_eq!(keys::suggest("colour"), None);
    warns(
        run(
            "dataDir=/d\nadmin.enableServer=false",
            &Flags::default(),
            &[],
        ),
        "no client port",
    );
}

#[test]
fn security_settings_are_refused_unless_harmless() {
    for line in "ssl.context.supplier.class=a.B authProvider.1=a.B \
        ssl.authProvider=mine \
        DigestAuthenticationProvider.digestAlg=WHIRLPOOL"
        .split(' ')
    {
        fails(with(line, &[]), "does not support");
    }
    for line in "sslQuorum=False audit.enable=false enforce.auth.enabled=false peerType=participant electionAlg=3 \
        DigestAuthenticationProvider.digestAlg=SHA1 initLimit=5 serverCnxnFactory=a.Netty reconfigEnabled=false".split(' ') {
        quiet(with(line, &[]));
    }
}

#[test]
fn secrets_are_never_shown() {
    for line in [
        "ssl.keyStore.password=hunter2",
        "DigestAuthenticationProvider.superDigest=hunter2",
        "DigestAuthenticationProvider.suprDigest=su:hunter2",
        "tickTime=1\\\nssl.keyStore.password=hunter2",
        "tickTime=1\\\nssl.keyStore.pwd=hunter2",
        "tickTime=1\\\nssl.keyStore.password: hunter2",
        "4lw.commands.whitelist=ruok,\\\nssl.keyStore.password=hunter2",
        "enforce.auth.enabled=true\nenforce.auth.schemes=ip,\\\nssl.keyStore.password=hunter2",
        "ssl.keyStore.pass=hunter2",
        "ssl.quorum.trustStore.pasword=hunter2",
        "quorum.auth.key=hunter2",
        "metricsProvider.ssl.keyStore.pw=hunter2",
        "kerberos.pwd=hunter2",
    ] {
        assert!(
            !format!("{:?}", with(line, &[])).contains("hunter2"),
            "{line}"
        );
    }
}

#[test]
fn a_purge_interval_may_have_a_unit() {
    for (text, seconds) in [
        ("2", 7200),
        ("30m", 1800),
        ("3000MS", 3),
        ("1d", 86_400),
        ("9s", 9),
    ] {
        let config = quiet(with(&format!("autopurge.purgeInterval={text}"), &[]));
        assert_eq!(
            config.purge,
            super::Purge::Every(Duration::from_secs(seconds))
        );
    }
    assert_eq!(
        quiet(with("autopurge.purgeInterval=-1h", &[])).purge,
        super::Purge::Never
    );
}

#[test]
fn every_key_is_listed_once_and_documented() {
    let manual = concat!(
        include_str!("../../../docs/configuration.md"),
        include_str!("../../../docs/limits.md"),
        include_str!("../../../docs/monitoring.md"),
        include_str!("../../../docs/security.md")
    );
    let mut seen = std::collections::BTreeSet::new();
    for name in KEYS.iter().flat_map(|group| group.names) {
        assert!(seen.insert(name), "{name} is listed twice");
        assert!(
            // The TLS keys of members and metrics are described once, as those of the clients.
            [
                name,
                &*name
                    .replace("ssl.quorum.", "ssl.")
                    .replace("metricsProvider.ssl.", "ssl.")
            ]
            .iter()
            .any(|name| manual.contains(&format!("`{name}`"))),
            "{name} is not in the manual"
        );
    }
}
