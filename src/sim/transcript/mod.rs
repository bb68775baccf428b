//! Scripted cases, in `tests/transcripts/`. `docs/simulator.md` gives their commands.
//!
//! This driver of [`crate::node`] has no randomness, and nothing in it takes time. After each command
//! it runs every member until all are idle, and writes down what they did.

mod client;
mod cluster;
mod network;
mod output;
mod packets;
mod process;

use std::path::Path;
use std::{env, fs};

use self::cluster::Cluster;

/// Runs the commands in a case, and returns its text with the output that they gave.
fn play(case: &str) -> String {
    let (mut cluster, mut text) = (Cluster::default(), String::new());
    for line in case.lines() {
        if let Some(command) = line.strip_prefix("> ") {
            text += &format!("{line}\n{}", cluster.obey(command));
        } else if line.is_empty() || line.starts_with('#') {
            text += &format!("{line}\n");
        }
    }
    text
}

#[test]
fn every_transcript_plays_as_written() {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/transcripts");
    let paths = Vec::from_iter(cases.read_dir().unwrap().map(|it| it.unwrap().path()));
    assert!(!paths.is_empty());
    for path in paths {
        println!("playing {}", path.display());
        let written = fs::read_to_string(&path).unwrap();
        let played = play(&written);
        if env::var_os("REWRITE_TRANSCRIPTS").is_some() {
            fs::write(&path, played).unwrap();
            continue;
        }
        for (number, (was, is)) in (1..).zip(written.lines().zip(played.lines())) {
            assert_eq!(is, was, "{}:{number}", path.display());
        }
        assert_eq!(played, written, "{}", path.display());
    }
}
