//! Where settings come from besides zoo.cfg, and which source wins.

use super::*;

#[test]
fn sources_rank_as_in_zookeeper() {
    let mut flags = variables(&[
        (
            "SERVER_JVMFLAGS",
            "-Xmx1g -Dzookeeper.snapCount=10 -Dzookeeper.maxCnxns=1 -Dzookeeper.log.dir=x -Dfoo",
        ),
        (
            "JVMFLAGS",
            "-Dzookeeper.snapCount=20\n-Dzookeeper.maxBatchSize=2 -Djute.maxbuffer=2048 -DskipACL=yes",
        ),
    ]);
    flags.arguments = [
        "-Dzookeeper.maxBatchSize=3",
        "-Dzookeeper.preAllocSize=4",
        "-Dringkeeper.cores=1",
    ]
    .map(String::from)
    .into();
    let config = quiet(run(
        &format!("{BASE}preAllocSize=5\njute.maxbuffer=4096"),
        &flags,
        &[],
    ));
    assert_eq!(
        (
            config.connections_max,
            config.snap_count,
            config.batch_txns_max
        ),
        (Some(1), 20, 3)
    );
    assert_eq!((config.segment_bytes, config.frame_bytes_max), (5120, 2048));
    assert_eq!((config.skip_acl, config.cores), (false, Some(vec![1])));

    let flag = |text| run(BASE, &variables(&[("JVMFLAGS", text)]), &[]);
    assert_eq!(
        warns(flag("-Dzookeeper.tickTime=1"), "zoo.cfg")
            .tick
            .as_millis(),
        3000
    );
    warns(
        flag("-Dzookeeper.snapCount=x"),
        "JVMFLAGS: zookeeper.snapCount=\"x\"",
    );
    fails(flag("-Dzookeeper.audit.impl.class=a.B"), "audit");
}

#[test]
fn the_variables_of_the_jvm_rank_as_in_java() {
    let names = [
        "JAVA_TOOL_OPTIONS",
        "JDK_JAVA_OPTIONS",
        "SERVER_JVMFLAGS",
        "JVMFLAGS",
        "",
        "_JAVA_OPTIONS",
    ];
    let mut flags = Flags::default();
    for (name, count) in names.into_iter().zip(10..) {
        let flag = format!("-Dzookeeper.snapCount={count}");
        match name {
            "" => flags.arguments.push(flag),
            _ => _ = flags.variables.insert(name.into(), flag),
        }
        assert_eq!(quiet(run(BASE, &flags, &[])).snap_count, count, "{name}");
    }
}

/// The expected values are what Java 17 makes of the same text.
#[test]
fn the_variables_of_the_jvm_are_split_as_in_java() {
    let key = "-Dzookeeper.X509AuthenticationProvider.superUser";
    for (name, text, file, expected) in [
        (
            "JAVA_TOOL_OPTIONS",
            r#"KEY="a b"'c d'\x -Da"#,
            "",
            r"a bc d\x",
        ),
        ("JDK_JAVA_OPTIONS", r#"'KEY=a "b'"#, "", r#"a "b"#),
        ("JVMFLAGS", r#"KEY="a b""#, "", r#""a"#),
        (
            "JDK_JAVA_OPTIONS",
            "KEY=a @f",
            "KEY=\"a\\tb \\\n  c\" # KEY=d",
            "a\tb c",
        ),
        ("SERVER_JVMFLAGS", "@f", "KEY=\"open\nKEY=b#c", "open"),
        (
            "_JAVA_OPTIONS",
            "KEY=a -XX:VMOptionsFile=f",
            "-Da\nKEY='b c'",
            "b c",
        ),
    ] {
        let [text, file] = [text, file].map(|it| it.replace("KEY", key));
        let config = quiet(run(BASE, &variables(&[(name, &text)]), &[("f", &file)]));
        assert_eq!(config.security.x509_super_user.unwrap(), expected, "{text}");
    }
    let with = |name, text| run(BASE, &variables(&[(name, text)]), &[]);
    fails(with("_JAVA_OPTIONS", "-Da='b"), "_JAVA_OPTIONS: a quote");
    fails(with("JVMFLAGS", "@gone"), "JVMFLAGS: cannot read");
    warns(
        with("JAVA_TOOL_OPTIONS", "-Dzookeeper.fips-mode=true"),
        "FIPS",
    );
    quiet(with("JAVA_TOOL_OPTIONS", "-Dzookeeper.fips-mode=false"));
}
