//! The four-letter words that clients and scripts parse.

use crate::support::Setup;

#[test]
fn ruok_and_isro_answer_without_a_newline() {
    let server = Setup::subject().start();
    assert_eq!(server.word("ruok"), "imok");
    assert_eq!(server.word("isro"), "rw");
}

#[test]
fn srvr_has_zookeepers_lines() {
    let server = Setup::subject().start();
    let answer = server.word("srvr");
    let names: Vec<_> = answer
        .lines()
        .map(|line| line.split(": ").next().unwrap())
        .collect();
    let expected = [
        "Zookeeper version",
        "Latency min/avg/max",
        "Received",
        "Sent",
        "Connections",
        "Outstanding",
        "Zxid",
        "Mode",
        "Node count",
    ];
    assert_eq!(names, expected);
    assert!(
        answer.ends_with("Zxid: 0x0\nMode: standalone\nNode count: 5\n"),
        "{answer}"
    );
    assert_is_version(&server.srvr("Zookeeper version"));

    let mut client = server.client();
    for index in 0..9 {
        client.create(&format!("/{index}"));
    }
    assert_eq!(server.srvr("Zxid"), "0xa");
    assert_eq!(server.srvr("Node count"), "14");
}

#[test]
fn envi_gives_the_version() {
    let answer = Setup::subject().start().word("envi");
    assert!(answer.starts_with("Environment:\n"), "{answer}");
    let version = answer
        .lines()
        .find_map(|line| line.strip_prefix("zookeeper.version="));
    assert_is_version(version.expect("a zookeeper.version line"));
}

#[test]
fn only_srvr_and_whitelisted_words_are_answered() {
    let server = Setup::subject()
        .key("4lw.commands.whitelist", "isro, envi")
        .start();
    assert_eq!(
        server.word("ruok"),
        "ruok is not executed because it is not in the whitelist.\n"
    );
    assert_eq!(server.word("isro"), "rw");
    assert!(server.word("envi").starts_with("Environment:\n"));
    assert_eq!(server.srvr("Mode"), "standalone");
}

/// Tools look for `X.Y.Z-`, hyphen included.
fn assert_is_version(text: &str) {
    let (release, _) = text.split_once('-').expect("a hyphen after the release");
    let numbers: Result<Vec<u32>, _> = release.split('.').map(str::parse).collect();
    assert!(matches!(numbers.as_deref(), Ok([3, _, _])), "{text}");
}
