//! The command line, as far as it goes without a running server.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::{Command, Output};
use std::{fs, thread};

fn ringkeeper(arguments: &[&str], jvmflags: &str, config: &str) -> Output {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("conf")).unwrap();
    fs::write(directory.path().join("conf/zoo.cfg"), config).unwrap();
    Command::new(env!("CARGO_BIN_EXE_ringkeeper"))
        .args(arguments)
        .env_clear()
        .env("JVMFLAGS", jvmflags)
        .current_dir(&directory)
        .output()
        .unwrap()
}

fn status_after(reply: &'static str) -> Output {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let mut word = [0; 4];
        stream.read_exact(&mut word).unwrap();
        assert_eq!(&word, b"srvr");
        stream.write_all(reply.as_bytes()).unwrap();
    });
    ringkeeper(
        &["status"],
        "",
        &format!("clientPort={port}\nsslQuorum=true"),
    )
}

#[test]
fn a_bad_setting_exits_2_with_one_line_that_names_its_source() {
    for (arguments, jvmflags, start) in [
        (&["serve"][..], "", "conf/zoo.cfg:2: maxClientCnxns=\"x\""),
        (&["serve", "missing.cfg"], "", "missing.cfg: cannot read"),
        (&["serve"], "-Djute.maxbuffer=0", "JVMFLAGS: jute.maxbuffer"),
        (
            &["serve", "-Xmx1g", "-Djute.maxbuffer=0"],
            "",
            "command line: jute.maxbuffer",
        ),
    ] {
        let output = ringkeeper(arguments, jvmflags, "dataDir=data\nmaxClientCnxns=x");
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
        assert!(
            stderr.starts_with(&format!("ringkeeper: {start}")),
            "{stderr}"
        );
    }
}

#[test]
fn status_succeeds_only_on_a_mode_line() {
    let serving = status_after("Zxid: 0x0\nMode: standalone\nNode count: 5\n");
    assert_eq!(serving.status.code(), Some(0));
    assert_eq!(serving.stdout, b"Mode: standalone\n");
    for reply in [
        "",
        "This ZooKeeper instance is not currently serving requests\n",
    ] {
        assert_eq!(status_after(reply).status.code(), Some(1));
    }
}
