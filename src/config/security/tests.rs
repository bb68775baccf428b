use super::*;
use crate::config::tests::{Outcome, fails, quiet, warns, with};

const DIGEST: &str = "org.apache.zookeeper.server.auth.DigestLoginModule required";
const KERBEROS: &str = "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true";
const PROVIDER: &str = "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider";
const ENSEMBLE: &str = "initLimit=5\nsyncLimit=2\nserver.1=a:1:2\nserver.2=b:1:2\nserver.3=c:1:2";
const STORES: &str = "ssl.keyStore.location=k\nssl.trustStore.location=t";

/// `DIGEST` and `KERBEROS` in the file stand for those modules.
fn jaas(text: &str, more: &str) -> Outcome {
    let text = text.replace("DIGEST", DIGEST).replace("KERBEROS", KERBEROS);
    let lines = format!("java.security.auth.login.config=j\n{PROVIDER}\n{more}");
    let krb5 = "[libdefaults]\n# default_realm = OLD\n default_realm = HOME\n[realms]\n\
        AWAY = {\nkdc = far\n}\nHOME={\n kdc = one\n names = {\n}\n kdc = tcp/two:99\n}\nX = {\nkdc = x\n}";
    with(&lines, &[("j", &text), ("/d/myid", "1"), ("krb5", krb5)])
}

fn users(outcome: Outcome) -> Vec<String> {
    let Mechanism::DigestMd5(users) = quiet(outcome).security.sasl.unwrap().mechanism else {
        panic!("it is Kerberos")
    };
    let pairs = users.iter();
    pairs.map(|(user, it)| format!("{user}:{}", it.0)).collect()
}

#[test]
fn only_a_server_section_turns_sasl_on() {
    for text in [
        "",
        "Server { };",
        "// Server { m required; };",
        "/* Server {\n m required; }; */",
        r#"Client { m required p="\"}; Server {"; };"#,
        "QuorumServer { m required; };",
    ] {
        assert_eq!(quiet(jaas(text, "")).security.sasl, None);
    }
    for text in [
        "Server{DIGEST user_a=b;};",
        "\u{feff}\"Server\" /* c */\r\n{ DIGEST // d\r user_a = 'b'; };",
        r#"Client { m required u="a//b /*"; }; Server { DIGEST user_a="\142"; };"#,
    ] {
        assert_eq!(users(jaas(text, "")), ["a:b"], "{text}");
    }
    let two = r#"Server { DIGEST user_a=b; }; Zk { DIGEST user_super=x "user_c@d"="\\\t$"; };"#;
    let keys = "sasl.serverconfig=Zk\nSASLAuthenticationProvider.superPassword=y";
    assert_eq!(users(jaas(two, keys)), ["c@d:\\\t$", "super:y"]);
}

#[test]
fn a_jaas_file_that_cannot_be_followed_stops_the_start_and_is_not_quoted() {
    for (text, part) in [
        ("Client { m required; Server { m required; };", "not a JAAS"),
        ("Server {\nDIGEST\nuser_a=\"hunter2;\n};", "line 3"),
        ("Server { DIGEST user_a=“hunter2”; };", "straight quotes"),
        ("Server { DIGEST user_a=hunter2 };", "or ;"),
        ("Server { hunter2 required; };", "login module"),
        ("Server { DIGEST user_a=\"${hunter2}\"; };", "no -D flag"),
        ("Server {}; Server { DIGEST; };", "no earlier section"),
        ("Server { KERBEROS principal=\"a/b@C\"; };", "keyTab"),
        ("Server { KERBEROS keyTab=k principal=\"a/b\"; };", "@REALM"),
    ] {
        let error = jaas(text, "").unwrap_err();
        assert!(
            error.contains(part) && !error.contains("hunter2"),
            "{error}"
        );
    }
    fails(jaas("", "sasl.serverconfig=Zk"), "no JAAS file has");
    fails(
        with("java.security.auth.login.config=x", &[]),
        "cannot read",
    );
}

#[test]
fn settings_that_would_protect_nothing_stop_the_start_or_warn() {
    let server = "Server { DIGEST; };";
    for (lines, part) in [
        ("secureClientPort=1", "ssl.keyStore.location"),
        ("secureClientPortAddress=h", "set secureClientPort too"),
        (
            "client.portUnification=true\nssl.keyStore.location=k",
            "ssl.trustStore.location",
        ),
        ("enforce.auth.enabled=true", "enforce.auth.schemes"),
        (
            "enforce.auth.enabled=true\nenforce.auth.schemes=x509",
            "secureClientPort",
        ),
        (
            "enforce.auth.enabled=true\nenforce.auth.schemes=ip,kerberos",
            "not a scheme",
        ),
        ("sslQuorum=true", "ssl.quorum.keyStore.location"),
        ("quorum.auth.learnerRequireSasl=true", "enableSasl"),
        (
            "quorum.auth.enableSasl=true\nquorum.auth.serverRequireSasl=true",
            "learnerRequireSasl",
        ),
        ("quorum.auth.enableSasl=true", "\"QuorumServer\""),
    ] {
        fails(jaas("", &format!("{ENSEMBLE}\n{lines}")), part);
    }
    for line in [
        "clientAuth=yes",
        "protocol=TLSv1.1",
        "enabledProtocols=SSLv3",
        "keyStore.type=BCFKS",
    ] {
        fails(
            with(&format!("secureClientPort=1\n{STORES}\nssl.{line}"), &[]),
            "ssl.",
        );
    }
    let keys = format!("{ENSEMBLE}\nquorum.auth.enableSasl=true");
    fails(jaas("QuorumServer { KERBEROS; };", &keys), "keyTab");
    fails(
        with("metricsProvider.ssl.keyStore.location=k", &[]),
        "httpsPort",
    );
    warns(jaas(server, "authProvider.1="), "no ACL can name them");
    warns(
        jaas(server, "enforce.auth.schemes=sasl"),
        "nothing is enforced",
    );
}

#[test]
fn a_scheme_that_no_client_can_use_is_still_enforced() {
    let required = "sessionRequireClientSASLAuth=true";
    fails(with(required, &[]), "authProvider.1=");
    let schemes = "enforce.auth.enabled=true\nsecureClientPort=1\nenforce.auth.schemes";
    for (lines, part, enforced) in [
        (required.into(), "JAAS file", &[Scheme::Sasl][..]),
        (
            format!("{STORES}\n{schemes}=sasl,x509"),
            "JAAS file",
            &[Scheme::Sasl, Scheme::X509],
        ),
        (
            format!("{STORES}\nssl.clientAuth=none\n{schemes}=x509"),
            "ssl.clientAuth=need",
            &[Scheme::X509],
        ),
    ] {
        let security = warns(jaas("", &lines), part).security;
        assert_eq!(security.enforced, enforced);
        assert_eq!(
            security.why_nobody_is_admitted().is_some(),
            enforced.len() == 1
        );
    }
}

#[test]
fn properties_are_put_into_values() {
    let text = r#"Server { DIGEST user_a="${zookeeper.ensembleAuthName}${/}${{x}}${"; };"#;
    assert_eq!(users(jaas(text, "ensembleAuthName=b")), ["a:b/${{x}}${"]);
}

#[test]
fn kerberos_between_members_finds_its_kdcs_and_admits_only_members_hosts() {
    let section = |name| format!(r#"{name} {{ KERBEROS keyTab=k principal="zk/a"; }};"#);
    let keys = format!(
        "{ENSEMBLE}\njava.security.krb5.conf=krb5\nquorum.auth.enableSasl=true\n\
         quorum.auth.learnerRequireSasl=true\nquorum.auth.kerberos.servicePrincipal=zk/_HOST"
    );
    let text = section("QuorumServer") + &section("QuorumLearner");
    let sasl = quiet(jaas(&text, &keys)).security.member_sasl.unwrap();
    let Some(MemberLogin::Kerberos(login)) = &sasl.login else {
        panic!("it is Kerberos")
    };
    assert_eq!(
        Vec::from_iter(login.kdcs.iter().map(ToString::to_string)),
        ["one:88", "two:99"]
    );
    assert_eq!(login.service_at("B"), "zk/b@HOME");
    assert!(sasl.admits("zk/b@HOME"));
    for stranger in ["zk/d@HOME", "b@HOME", r"zk\/b@HOME", "zk/b/c@HOME"] {
        assert!(!sasl.admits(stranger), "{stranger}");
    }
    fails(jaas(&text, &format!("{keys}@AWAY")), "one realm");
}

#[test]
fn no_password_is_printed() {
    let text = "Server { DIGEST user_a=hunter2; }; QuorumServer { DIGEST user_b=hunter2; };
        QuorumLearner { DIGEST username=b password=hunter2; };";
    let keys = format!(
        "{ENSEMBLE}\n{STORES}\nsecureClientPort=1\nssl.keyStore.password=hunter2\n\
         quorum.auth.enableSasl=true\nquorum.auth.learnerRequireSasl=true"
    );
    let printed = format!("{:?}", quiet(jaas(text, &keys)));
    assert!(!printed.contains("hunter2"), "{printed}");
    assert!(printed.contains(r#"{"a": <hidden>}"#), "{printed}");
}

#[test]
fn principals_are_shortened_as_in_zookeeper() {
    let load = |keys: &str| {
        let text = r#"Server { KERBEROS keyTab="/k" principal="zk/h"; };"#;
        jaas(text, &format!("java.security.krb5.conf=krb5\n{keys}"))
    };
    let host = "kerberos.removeHostFromPrincipal=true";
    let realm = "kerberos.removeRealmFromPrincipal=true";
    let both = &format!("{host}\n{realm}");
    let rules = &format!(
        "{both}\nsecurity.auth_to_local=RULE:[2:$1@$0](hb.*@AWAY)s/(.*)@.*/$1_away/ \
         RULE:[1:$1](.-.-.)s/-//g RULE:[1:$1@$0](odd@.*) DEFAULT"
    );
    for (keys, name, id) in [
        ("", "a/h@HOME", "a/h@HOME"),
        (host, "a/h@HOME", "a@HOME"),
        (realm, "a/h@HOME", "a/h"),
        (both, "a/h@HOME", "a"),
        (both, "a/h", "a/h"),
        (both, "a/h@AWAY", "a/h@AWAY"),
        (rules, "hbase/h@AWAY", "hbase_away"),
        (rules, "xhbase/h@AWAY", "xhbase/h@AWAY"),
        (rules, "a-b-c@AWAY", "abc"),
        (rules, "odd@HOME", "odd@HOME"),
        (rules, "a@HOME", "a"),
    ] {
        let sasl = quiet(load(keys)).security.sasl.unwrap();
        assert_eq!(sasl.shortening.apply(name), id, "{keys}");
        let (principal, keytab) = ("zk/h@HOME".into(), "/k".into());
        assert_eq!(sasl.mechanism, Mechanism::Kerberos { principal, keytab });
    }
    for rule in [
        "RULE:[1:$2]",
        "RULE:[1:$1]s/a/b/L",
        "RULE:[1:$1]([)",
        "NONE",
    ] {
        fails(
            load(&format!("security.auth_to_local={rule}")),
            "write rules",
        );
    }
}
