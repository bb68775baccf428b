//! Server lines, `myid` and the keys of an ensemble.

use super::*;

const LIMITS: &str = "tickTime=100\ninitLimit=10\nsyncLimit=5\n";
const THREE: &str = "server.1=a:1:2;a:2181\nserver.2=b:1:2\nserver.3=c:1:2\n";

#[test]
fn a_lone_member_serves() {
    let lone = |line: &str, others: &[(&str, &str)]| {
        run(
            &format!("dataDir=/d\nadmin.enableServer=false\n{line}"),
            &Flags::default(),
            others,
        )
    };
    let one = [
        ("/d/myid", "\u{feff} 1 \r\n"),
        ("dyn", "server.1=h:1:2;h:7"),
    ];
    assert_eq!(
        quiet(lone("server.1=localhost:2888:3888;9", &[])).client_address,
        address(None, 9)
    );
    let config = quiet(lone("server.1=[::1]:1:2:participant;[::1]:9", &one));
    assert_eq!(
        (config.my_id, config.client_address),
        (Some(1), address(Some("::1"), 9))
    );
    assert_eq!(
        quiet(lone("dynamicConfigFile=dyn", &one)).client_address,
        address(Some("h"), 7)
    );
    assert_eq!(quiet(with("server.1=h:1:2", &one)).ensemble, None);
    assert_eq!(
        warns(with("", &[("/d/myid", "x")]), "not a server id").my_id,
        None
    );
}

#[test]
fn a_java_member_has_the_limit_of_its_flags() {
    const MIB: usize = 1 << 20;
    let extra = "-Dzookeeper.jute.maxbuffer.extrasize";
    for (line, flags, read, java) in [
        ("", "", 2 * MIB - 2, None),
        ("jute.maxbuffer=0xa00000", "", 20 * MIB, Some(2 * MIB - 2)),
        ("", "-Djute.maxbuffer=0xa00000", 20 * MIB, None),
        (
            "jute.maxbuffer.extrasize=1024",
            "",
            2 * MIB - 2,
            Some(MIB + 1023),
        ),
        ("", "-Djute.maxbuffer=200", 1224, None),
        ("", &format!("{extra}=0x300001"), 4 * MIB, None),
        ("", &format!("{extra}=1"), 2 * MIB - 2, Some(MIB + 1023)),
    ] {
        let (text, flags) = (
            format!("{BASE}{LIMITS}{THREE}{line}"),
            variables(&[("JVMFLAGS", flags)]),
        );
        let config = quiet(run(&text, &flags, &[("/d/myid", "1")]));
        assert_eq!(
            (config.txn_bytes_max(), config.java_txn_bytes_max),
            (read, java)
        );
    }
}

#[test]
fn a_server_line_may_have_a_secure_port() {
    let load = |clients, keys| {
        let lines = format!("{LIMITS}{THREE}server.1=a:1:2;{clients}\n{keys}");
        with(&lines, &[("/d/myid", "1")])
    };
    let stores = "ssl.keyStore.location=k\nssl.trustStore.location=t";
    for (clients, written) in [
        ("2181;2281", "0.0.0.0:2181;0.0.0.0:2281"),
        (";2281", ";0.0.0.0:2281"),
    ] {
        let config = quiet(load(clients, stores));
        assert_eq!(config.security.secure_address, address(None, 2281));
        let line = &config.ensemble.unwrap().membership.members[&ServerId(1)];
        assert_eq!(line.to_string(), format!("a:1:2:participant;{written}"));
    }
    fails(load("2181;2281", ""), "ssl.keyStore.location");
    fails(load("2181;2281", "secureClientPort=1"), "*:2281 instead");
}

#[test]
fn the_shipped_ensemble_starts_without_warnings() {
    for (id, text) in [
        (1, include_str!("../../../conf/ensemble/zoo1.cfg")),
        (2, include_str!("../../../conf/ensemble/zoo2.cfg")),
        (3, include_str!("../../../conf/ensemble/zoo3.cfg")),
    ] {
        let myid = format!("data/ensemble/{id}/myid");
        let config = quiet(run(text, &Flags::default(), &[(&myid, &id.to_string())]));
        assert_eq!(config.client_address, address(Some("127.0.0.1"), 2180 + id));
        assert_eq!(config.ensemble.unwrap().membership.voters().count(), 3);
    }
}

#[test]
fn every_ensemble_key_reaches_its_field() {
    let next = format!("{THREE}version=1b");
    let files = [
        ("/d/myid", "1"),
        ("z.1a", THREE),
        ("zoo.cfg.dynamic.next", &next),
    ];
    let ms = Duration::from_millis;
    let mut membership = Membership::parse(THREE.as_bytes()).unwrap();
    let plain = quiet(with(&format!("{LIMITS}{THREE}"), &files));
    assert_eq!(plain.client_address, address(Some("a"), 2181));
    assert_eq!(
        plain.ensemble,
        Some(Ensemble::new(ServerId(1), membership.clone(), ms(100)))
    );

    let lines = "tickTime=10 initLimit=7 syncLimit=3 cnxTimeout=0900 dynamicConfigFile=z.1a \
        reconfigEnabled=true standaloneEnabled=false quorumListenOnAllIPs=true tcpKeepAlive=true \
        leaderServes=no localSessionsEnabled=true localSessionsUpgradingEnabled=true \
        readonlymode.enabled=true syncEnabled=false ringkeeper.holdTimeMs=5 \
        observerMasterPort=2191 multiAddress.enabled=true multiAddress.reachabilityCheckTimeoutMs=8";
    membership.version = Zxid(0x1a);
    let expected = Ensemble {
        my_id: ServerId(1),
        configured: membership.clone(),
        rewrites_config: true,
        membership,
        next: Membership::parse(next.as_bytes()).ok(),
        init_limit: ms(70),
        sync_limit: ms(30),
        connect_timeout: ms(900),
        multi_address: true,
        reach_timeout: ms(8),
        observer_master_port: Some(2191),
        oracle: None,
        hold_time: ms(5),
        imitates_zookeeper: false,
        reconfig: true,
        standalone_enabled: false,
        listen_on_all_ips: true,
        keepalive: true,
        leader_serves: false,
        local_sessions: true,
        local_session_upgrade: true,
        read_only_mode: true,
        file: "zoo.cfg".into(),
    };
    let config = warns(with(&lines.replace(' ', "\n"), &files), "always logs");
    assert_eq!(config.ensemble, Some(expected));

    let lone = format!("{LIMITS}server.1=a:1:2\nstandaloneEnabled=false\npeerType=observer");
    assert!(
        warns(with(&lone, &files), "taken as participant")
            .ensemble
            .is_some()
    );
}

#[test]
fn several_addresses_must_be_turned_on_and_an_oracle_needs_two_voters() {
    let (files, two) = ([("/d/myid", "1")], "server.1=a:1:2\nserver.2=b:1:2");
    fails(
        with(&format!("{LIMITS}{two}|c:1:2\noraclePath=o"), &files),
        "set multiAddress.enabled=true",
    );
    let pair = quiet(with(&format!("{LIMITS}{two}\noraclePath=o"), &files));
    assert_eq!(pair.ensemble.unwrap().oracle, Some("o".into()));
    warns(
        with(&format!("{LIMITS}{THREE}oraclePath=o"), &files),
        "exactly two voters",
    );
    for (file, grants) in [
        ("1", true),
        ("\u{feff} 1\r\n", true),
        ("0\n", false),
        ("", false),
    ] {
        assert_eq!(
            crate::config::oracle_grants(file.as_bytes()),
            grants,
            "{file:?}"
        );
    }
}

#[test]
fn wrong_memberships_are_refused() {
    let one = [
        ("/d/myid", "1"),
        ("dyn", "version=1"),
        ("z.5", "server.2=a:1:2\nserver.3=b:1:2"),
    ];
    fails(with(THREE, &one), "zoo.cfg: an ensemble needs initLimit");
    fails(with(THREE, &[]), "/d/myid: a member");
    fails(with("dynamicConfigFile=dyn", &one), "dyn:1: version");
    fails(with("dynamicConfigFile=z.5", &one), "a reconfig removed it");
    fails(
        with("dynamicConfigFile=z.5\ngroup.1=2", &one),
        "move this line",
    );
    fails(with("standaloneEnabled=false", &one), "no voter");
    fails(with("peerType=voter", &one), "participant or observer");
    fails(
        with(
            "server.1=a:1:2\nserver.2=b:1:2\ngroup.1=1:2\nweight.1=0\nweight.2=0",
            &one,
        ),
        "no quorum",
    );
    fails(with("dynamicConfigFile=gone", &one), "cannot read");
    fails(with("server.1=a:1:2:observer", &one), "observers");
    fails(with("server.2=a:1:2", &one), "not listed");
    fails(with("server.1=a:1:2;2182", &one), "*:2181 instead");
    fails(with("server.1=a:1:2\nstandaloneEnabled=false", &[]), "myid");
    fails(
        with("server.1=a:1:2", &[("/d/myid", "")]),
        "not a server id",
    );
    fails(
        with(
            "server.255=a:1:2\nextendedTypesEnabled=true",
            &[("/d/myid", "255")],
        ),
        "up to 254",
    );
}

#[test]
fn the_port_is_found_in_files_that_are_refused() {
    let find =
        |text| find_client_address(Path::new("z"), &Memory(&[("z", text), ("/d/myid", "2")])).ok();
    assert_eq!(
        find("clientPort=1\nsslQuorum=true\ntickTime=x\nserver.1=x"),
        address(None, 1)
    );
    assert_eq!(
        find("dataDir=/d\nserver.1=a:1:2;7\nserver.2=b:1:2:observer;b:8"),
        address(Some("b"), 8)
    );
    assert_eq!(find("secureClientPort=1"), None);
    let files = [
        ("z", "dataDir=/d\ndynamicConfigFile=y"),
        ("y", "server.1=a:1:2;7\nserver.2=b:1:2|c:1:2;8"),
        ("/d/myid", "2"),
    ];
    assert_eq!(
        find_client_address(Path::new("z"), &Memory(&files)).ok(),
        address(None, 8)
    );
}
