//! kill -9 at moments spread over an import, an export, a backup and a restore.

use std::fs;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::{
    assert_has, assert_same, command, contents, guard_in, ringkeeper, run, their_files, tree_of,
};
use crate::support::{Request, Server, flag};

const KILLS: u32 = 12;
const NODES: usize = 300;

/// A stopped server with megabytes in snapshots and log, and how `check` sums its tree up.
fn source() -> (Server, String) {
    let mut server = ringkeeper().start();
    let mut client = server.client();
    for node in 0..NODES {
        client.ok(Request::create(
            &format!("/{node}"),
            vec![node as u8; 20_000],
            flag::PERSISTENT,
        ));
    }
    client.close();
    server.stop();
    (server, format!("{} znodes and 0 sessions", NODES + 4))
}

/// Picks the moment of a kill; nothing is waited for.
fn pause(whole: Duration, kill: u32) {
    sleep(whole * kill / KILLS);
}

#[test]
fn a_killed_command_leaves_its_source_whole_and_no_false_result() {
    let (server, summary) = source();
    let (before, out) = (contents(&server.data_dir()), server.directory().join("out"));
    for verb in ["export", "backup", "restore"] {
        let words = format!("{verb} zoo.cfg --to out");
        let started = Instant::now();
        run(&server, &words, 0);
        let (whole, mut unfinished) = (started.elapsed(), 0);
        // Ever earlier, for as long as a busy machine has let every run finish.
        for kill in 0.. {
            if kill >= KILLS && unfinished > 0 {
                break;
            }
            fs::remove_dir_all(&out).unwrap();
            fs::create_dir(&out).unwrap();
            let mut child = command(&server, &words)
                .stdout(Stdio::null())
                .spawn()
                .unwrap();
            pause(whole / (1 + kill / KILLS), kill % KILLS);
            child.kill().unwrap();
            child.wait().unwrap();
            let check = command(&server, "check out").output().unwrap();
            if !check.status.success() {
                unfinished += String::from_utf8_lossy(&check.stdout)
                    .matches("was not finished")
                    .count();
                run(&server, &words, 0);
            }
            assert_has(&run(&server, "check out", 0), &summary);
            assert!(kill < 10 * KILLS, "no {verb} was cut short");
        }
        fs::remove_dir_all(&out).unwrap();
    }
    assert_eq!(contents(&server.data_dir()), before);
}

#[test]
fn a_killed_import_starts_again() {
    let (mut source, _) = source();
    let mut server = ringkeeper().prepare();
    run(
        &source,
        &format!("export zoo.cfg --to {}", server.data_dir().display()),
        0,
    );
    source.restart();
    let (expected, theirs) = (tree_of(&source), server.data_dir());
    let (before, started) = (their_files(&theirs), Instant::now());
    server.restart();
    let whole = started.elapsed();
    for kill in 0..KILLS {
        server.kill();
        fs::remove_dir_all(server.data_dir().join("ringkeeper")).unwrap();
        fs::remove_file(guard_in(&theirs)).unwrap();
        server.spawn();
        pause(whole, kill);
        server.kill();
        server.restart();
        assert_same(&expected, &tree_of(&server));
    }
    assert_eq!(their_files(&theirs), before);
}
