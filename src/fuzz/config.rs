//! zoo.cfg, and the files that it leads to: JAAS, dynamic configuration, `myid` and `krb5.conf`.

use std::path::Path;

use super::disk::{FILE, Memory, RAW};
use super::pieces::Pieces;
use crate::config::keys::{KEYS, Treatment};
use crate::config::{self, Files, Flags, dynamic};

/// Stands unless an input brings its own, so that an input can be all JAAS.
const ZOO_CFG: &str = "dataDir=/d\ninitLimit=5\nsyncLimit=2\nreconfigEnabled=true\n\
    dynamicConfigFile=zoo.cfg.dynamic.1\njava.security.auth.login.config=jaas\n";
const MEMBERS: &str = "server.1=a:1:2;3\nserver.2=[::1]:1:2:participant;b:3\n";

const DIGEST: &str = r#"/* For clients. */ Server {
  org.apache.zookeeper.server.auth.DigestLoginModule required // Two users.
  user_super="a\"\101\n" user_bob='é';
};
QuorumServer { org.apache.zookeeper.server.auth.DigestLoginModule optional user_m=p; };
QuorumLearner { org.apache.zookeeper.server.auth.DigestLoginModule required username=m password=p; };
"#;
pub const KERBEROS: &str = r#"Server { com.sun.security.auth.module.Krb5LoginModule required
  useKeyTab=true keyTab="file:/k" principal="zookeeper/h@R"; };"#;

pub fn run(input: &[u8]) -> bool {
    let (files, path) = (Memory::default(), Path::new("zoo.cfg"));
    files.put(path, ZOO_CFG);
    files.put("zoo.cfg.dynamic.1", MEMBERS);
    files.put("/d/myid", "1");
    files.lay_out(Path::new(""), input, |_, body, file| file.extend(body));
    let read = |name: &str| files.read(Path::new(name)).unwrap_or_default();
    let options = String::from_utf8_lossy(&read("flags")).into();
    let flags = Flags {
        variables: [("JDK_JAVA_OPTIONS".into(), options)].into(),
        ..Flags::default()
    };
    let Ok((config, _)) = config::load(path, &flags, &files) else {
        _ = config::find_client_address(path, &files);
        return false;
    };
    if let Some(sasl) = &config.security.sasl {
        sasl.shortening.apply("ann/h@R");
    }
    if let (Some(ensemble), old) = (&config.ensemble, read("zoo.cfg"))
        && old != ZOO_CFG.as_bytes()
    {
        _ = dynamic::rewrite(path, &old, "next", &ensemble.membership, &files);
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |files: &[(&str, &str)]| {
        let mut seed = Pieces::default();
        for (name, text) in files {
            seed.add(FILE, name).add(RAW, text);
        }
        seed.bytes()
    };
    let logins = "-Dzookeeper.quorum.auth.enableSasl=true -Dzookeeper.superUser=bob \
                  -Dzookeeper.quorum.auth.learnerRequireSasl=true";
    let rules = r"-Dzookeeper.security.auth_to_local=RULE:[2:$1@$0](.*@R)s/(a)@*/$1x/gDEFAULT";
    let weighted = format!("{MEMBERS}group.1=1:2\nweight.1=3\nversion=2");
    let listed = format!("# \\u00e9\ndataDir : /d\ninitLimit 5\nsyncLimit=\\\n 2\r\n{MEMBERS}");
    let mut seeds = vec![
        seed(&[("jaas", DIGEST)]),
        seed(&[("jaas", DIGEST), ("flags", logins)]),
        seed(&[("jaas", KERBEROS), ("flags", rules)]),
        seed(&[("jaas", KERBEROS), ("/etc/krb5.conf", "default_realm = R")]),
        seed(&[("jaas", ""), ("zoo.cfg.dynamic.next", &weighted)]),
        seed(&[("zoo.cfg", &listed), ("/d/myid", "2\n")]),
    ];
    // A fuzzer cannot guess a key, so each starts with the first of these values that it takes.
    let implemented = KEYS
        .iter()
        .filter(|it| it.treatment == Treatment::Implemented);
    for key in implemented.flat_map(|group| group.names) {
        let key = key.replace('*', "1");
        let with = |value| format!("dataDir=/d\nclientPort=1\n{key}={value}\n");
        let tries = ["4096", "5", "true", "false", "a"].map(|it| seed(&[("zoo.cfg", &with(it))]));
        seeds.extend(tries.into_iter().find(|seed| run(seed)));
    }
    seeds
}
