//! Who may use the commands that change or reveal the data.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::{Http, ROOT, ringkeeper, start, with_root};
use crate::moving::{assert_has, run};
use crate::support::{Acl, Request, Server, flag, op, perm};

const BY_ADDRESS: &str = "Authorization: ip";

fn status(admin: &Http, method: &str, command: &str, headers: &[&str]) -> u16 {
    let headers = headers.iter().flat_map(|header| ["-H", header]);
    let arguments = Vec::from_iter(["-X", method].into_iter().chain(headers));
    admin
        .curl(&format!("/commands/{command}"), &arguments)
        .status
}

fn open_root_and_name(server: &Server, network: &str) {
    let acl = [("world", "anyone"), ("ip", network)];
    server.client().ok(Request::SetAcl {
        path: "/".into(),
        acl: Some(
            acl.map(|(scheme, id)| Acl::new(perm::ALL, scheme, id))
                .into(),
        ),
        version: -1,
    });
}

#[test]
fn what_everyone_is_granted_authorizes_nobody() {
    let (server, admin) = start(ringkeeper().key("skipACL", "yes"));
    let assert_closed = || {
        for header in [BY_ADDRESS, "Authorization: digest made:up"] {
            assert_eq!(status(&admin, "GET", "snapshot", &[header]), 403);
            for command in ["restore", "handover", "repair"] {
                assert_eq!(status(&admin, "POST", command, &[header]), 403);
            }
        }
    };
    assert_closed();
    open_root_and_name(&server, "0.0.0.0/0");
    assert_closed();
    open_root_and_name(&server, "127.0.0.1");
    assert_eq!(status(&admin, "GET", "snapshot", &[BY_ADDRESS]), 200);
}

#[test]
fn only_the_address_that_the_proxy_added_is_believed() {
    let (server, admin) =
        start(ringkeeper().key("IPAuthenticationProvider.usexforwardedfor", true));
    open_root_and_name(&server, "10.1.2.3");
    for (lines, expected) in [
        (&["10.1.2.3, 10.9.9.9"][..], 403),
        (&["10.1.2.3", "10.9.9.9"], 403),
        (&["10.1.2.3,"], 401),
        (&["10.9.9.9, 10.1.2.3"], 200),
    ] {
        let lines = Vec::from_iter(lines.iter().map(|it| format!("X-Forwarded-For: {it}")));
        let headers = Vec::from_iter(lines.iter().map(String::as_str).chain([BY_ADDRESS]));
        assert_eq!(
            status(&admin, "GET", "snapshot", &headers),
            expected,
            "{lines:?}"
        );
    }
}

#[test]
fn paths_and_session_ids_need_rights_or_their_word() {
    let (server, admin) = start(with_root(ringkeeper()).key("4lw.commands.whitelist", "wchs,wchp"));
    let mut client = server.client();
    client.ok(Request::create("/hidden", "", flag::EPHEMERAL));
    client.ok(Request::read_and_watch(op::GET_DATA, "/hidden"));
    let (index, id) = (admin.get("/commands/").text(), client.session.id);
    let secrets = ["/hidden".into(), id.to_string(), format!("{id:#x}")];
    let mut closed = Vec::new();
    for name in index
        .split('"')
        .filter_map(|it| it.strip_prefix("/commands/"))
    {
        let answer = admin.get(&format!("/commands/{name}"));
        let tells = secrets.iter().any(|it| answer.text().contains(it));
        assert_eq!(tells, name == "watches_by_path", "{name}");
        closed.extend((answer.status == 401).then_some(name));
    }
    assert_eq!(
        closed,
        ["connections", "dump", "snapshot", "top", "watches"]
    );
    for name in ["cons", "dump", "busy", "wchc"] {
        let statuses = [BY_ADDRESS, ROOT].map(|header| status(&admin, "GET", name, &[header]));
        assert_eq!(statuses, [403, 200], "{name}");
    }
}

#[test]
fn the_servers_own_user_needs_no_set_up() {
    let (mut server, admin) = start(ringkeeper().key("4lw.commands.whitelist", "srvr"));
    let mut client = server.client();
    client.ok(Request::create("/saved", "", flag::EPHEMERAL));
    assert_has(&run(&server, "admin dump zoo.cfg", 0), "/saved");
    assert_has(&run(&server, "admin nope zoo.cfg", 1), "Unknown command");

    let file = server.directory().join("saved");
    let local = |name| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringkeeper"));
        command
            .args(["admin", name, "zoo.cfg"])
            .current_dir(server.directory());
        command
    };
    let saved = local("snapshot")
        .stdout(File::create(&file).unwrap())
        .output();
    client.create("/later");
    let restored = local("restore").stdin(File::open(&file).unwrap()).output();
    for output in [saved.unwrap(), restored.unwrap()] {
        assert!(output.status.success(), "{output:?}");
    }
    let mut client = server.client();
    assert!(client.stat("/saved").is_some() && client.stat("/later").is_none());

    let token = server.data_dir().join("ringkeeper/admin.token");
    let (old, from_file) = (
        fs::read_to_string(&token).unwrap(),
        format!("@{}", token.display()),
    );
    server.kill();
    assert_has(
        &run(&server, "admin dump zoo.cfg", 1),
        "no AdminServer runs",
    );
    fs::set_permissions(&token, PermissionsExt::from_mode(0o666)).unwrap();
    server.restart();
    assert_eq!(
        token.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert_eq!(status(&admin, "GET", "dump", &[&from_file]), 200);
    for header in [old.lines().next().unwrap(), "Authorization: token "] {
        assert_eq!(status(&admin, "GET", "dump", &[header]), 401);
    }
}

#[test]
fn a_flag_in_a_variable_of_the_jvm_guards_the_server_and_check_names_its_source() {
    let variables = [
        "env",
        "JAVA_TOOL_OPTIONS=-Dzookeeper.enforce.auth.enabled=true '-Dzookeeper.enforce.auth.schemes=digest'",
        "_JAVA_OPTIONS=-Dzookeeper.preAllocSize=1",
        "KAFKA_OPTS=-Dzookeeper.ssl.keyStore.password=hunter2 -Dzookeeper.enforce.auth.enabled=true",
    ];
    let server = ringkeeper().launcher(&variables).start();
    let reply = server
        .client()
        .call(Request::create("/a", "", flag::PERSISTENT));
    assert_eq!(reply.err, -124);

    let mut check = Command::new("env");
    check
        .args(&variables[1..])
        .arg(env!("CARGO_BIN_EXE_ringkeeper"));
    let output = check
        .args(["check", "zoo.cfg"])
        .current_dir(server.directory())
        .output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    for part in [
        "JAVA_TOOL_OPTIONS: \"zookeeper.enforce.auth.enabled\" is in force",
        "_JAVA_OPTIONS: \"zookeeper.preAllocSize\" is overridden by zoo.cfg:",
        "KAFKA_OPTS: \"zookeeper.ssl.keyStore.password\" has no effect",
    ] {
        assert_has(&text, part);
    }
    assert!(text.matches("KAFKA_OPTS").count() == 1 && !text.contains("hunter2"));
}
