//! What an operator sees at a start, on a machine that suits the server and on ones that do not.

use std::fs;
use std::net::TcpListener;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::storage::{refusal, small};
use crate::support::PATIENCE;

#[test]
fn a_normal_start_logs_a_few_lines() {
    let mut server = small().start();
    server.client().create("/a");
    server.stop();
    let first_run = server.log().len();
    server.restart();
    server.stop();
    let log = server.log().split_off(first_run);
    let expected = [
        "recovered zxid 0x2 with 5 znodes and 1 sessions from 2 logged txns",
        "running on ",
        ": network",
        "MiB of memory",
        &format!("serving clients on {}, standalone", server.address()),
        "sealed the log and stopped",
    ];
    assert_eq!(log.lines().count(), expected.len(), "{log}");
    for (line, part) in log.lines().zip(expected) {
        assert!(line.contains(" INFO ") && line.contains(part), "{line}");
    }
}

#[test]
fn a_taken_port_is_one_line_with_the_address() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let mut server = small().key("clientPort", address.port()).spawn();
    assert_eq!(server.wait_for_exit().code(), Some(1));
    let cause = format!("cannot listen on {address}");
    assert_one_line(&server.log(), &[&cause, "change clientPort"]);
}

#[test]
fn a_bad_setting_exits_2() {
    let mut server = small().key("tickTime", "soon").spawn();
    assert_eq!(server.wait_for_exit().code(), Some(2));
    assert_one_line(&server.log(), &["zoo.cfg", "tickTime", "soon"]);

    server.setup = small().key("ringkeeper.cores", 1023);
    assert_one_line(&refusal(&mut server, 2), &["ringkeeper.cores", "1023"]);
    assert!(!server.data_dir().exists());
}

#[test]
fn without_io_uring_it_runs_on_epoll_unless_told_to_insist() {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let launcher = dir.path().join("deny_io_uring");
    let source = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/server/runtime/deny_io_uring.c"
    );
    let built = Command::new("gcc")
        .args([source, "-o"])
        .arg(&launcher)
        .status();
    assert!(built.expect("gcc is installed").success());
    assert_runs_on_epoll(&[launcher.to_str().unwrap()], "io_uring is not available");
    let message = refusal_under(&[launcher.to_str().unwrap()]);
    assert_one_line(&message, &["io_uring is not available", "seccomp profile"]);
}

#[test]
fn with_a_low_memlock_limit_it_runs_on_epoll_unless_told_to_insist() {
    assert_runs_on_epoll(&["prlimit", "--memlock=65536"], "the memlock limit");
    let message = refusal_under(&["prlimit", "--memlock=65536"]);
    assert_one_line(&message, &["memlock limit of 65536 bytes", "ulimit -l"]);
}

#[test]
fn a_limit_on_open_files_that_leaves_none_for_clients_is_one_line_with_the_remedy() {
    let message = refusal_under(&["prlimit", "--nofile=64"]);
    assert_one_line(&message, &["limit of 64 open files", "ulimit -n"]);
}

fn assert_runs_on_epoll(launcher: &[&str], cause: &str) {
    let setup = small().property("ringkeeper.io", "auto");
    let mut server = setup.launcher(launcher).start();
    server.client().create("/a");
    server.kill();
    server.restart();
    assert!(server.client().stat("/a").is_some());
    let mut check = Command::new(launcher[0]);
    check.args(&launcher[1..]).current_dir(server.directory());
    check.args([env!("CARGO_BIN_EXE_ringkeeper"), "check", "zoo.cfg"]);
    let checked = String::from_utf8(check.output().unwrap().stdout).unwrap();
    for text in [server.log(), server.word("envi"), checked] {
        assert!(text.contains(&format!("epoll, since {cause}")), "{text}");
    }
}

/// Runs the server through `launcher`. It must exit 1 before it touches a file.
fn refusal_under(launcher: &[&str]) -> String {
    let dir = TempDir::new().unwrap();
    let config = "dataDir=data\nclientPortAddress=127.0.0.1\nclientPort=20000\nadmin.enableServer=false\nringkeeper.io=uring";
    fs::write(dir.path().join("zoo.cfg"), config).unwrap();
    let output = Command::new("timeout")
        .arg(PATIENCE.as_secs().to_string())
        .args(launcher)
        .args([env!("CARGO_BIN_EXE_ringkeeper"), "serve", "zoo.cfg"])
        .env_remove("JVMFLAGS")
        .env_remove("SERVER_JVMFLAGS")
        .current_dir(&dir)
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{message}");
    assert!(!dir.path().join("data").exists());
    message
}

#[track_caller]
fn assert_one_line(message: &str, parts: &[&str]) {
    let has_parts = parts.iter().all(|part| message.contains(part));
    assert!(has_parts && message.lines().count() == 1, "{message}");
}
