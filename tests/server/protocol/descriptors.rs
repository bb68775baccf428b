//! Running out of file descriptors.

use std::time::Instant;

use rustix::process::{Resource, Rlimit, prlimit};

use crate::support::{Client, Connection, Handshake, Program, Request, Setup, flag, wait_until};

const LIMIT: u64 = 200;

#[test]
fn clients_cannot_take_the_descriptors_that_the_store_needs() {
    let mut server = setup().key("snapCount", 100).start();
    let mut writer = server.client();
    let connect = || Client::try_connect(server.address(), &Handshake::default());
    let crowd: Vec<_> = (0..2 * LIMIT).filter_map(|_| connect()).collect();
    assert!((1..LIMIT as usize).contains(&crowd.len()));
    wait_until("the log gives the remedy", || {
        server.log().contains("raise `ulimit -n`")
    });

    // No word can be asked now, so the snapshots are looked for on the disk.
    let (mut snapshots, mut writes) = (std::collections::BTreeSet::new(), 0);
    wait_until("several snapshots and segments are written", || {
        writer.pipeline(&vec![Request::set_data("/", [0; 10_000]); 100]);
        writes += 100;
        let files = server.data_dir().join("ringkeeper").read_dir().unwrap();
        let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
        snapshots.extend(names.filter(|name| name.starts_with("snapshot.")));
        snapshots.len() > 5 && writes > 1000
    });
    assert!(connect().is_none());

    drop(crowd);
    wait_until("a client is accepted again", || connect().is_some());
    server.kill();
    server.restart();
    assert_eq!(server.client().stat("/").unwrap().version, writes);
}

/// The limit falls under a running server, so that `accept` itself fails.
#[test]
fn failing_accept_is_retried_once_a_tick_until_it_works() {
    let server = setup()
        .key("snapSizeLimitInKb", 100)
        .key("autopurge.purgeInterval", 0)
        .start();
    let mut writer = server.client();
    let set_limit = |current| {
        let limit = Rlimit {
            current: Some(current),
            maximum: Some(LIMIT),
        };
        prlimit(Some(server.pid()), Resource::Nofile, limit).unwrap();
    };
    // The store has no reserve under so low a limit. Once it has its spare segments, a snapshot
    // is its last job before it idles.
    wait_until("the log has two spare segments", || {
        server.data_dir().join("ringkeeper/log.3").exists()
    });
    writer.ok(Request::create("/before", [0; 200_000], flag::PERSISTENT));
    wait_until("a snapshot is written", || {
        server.mntr("snapshots_written") == 1
    });
    let started = Instant::now();
    set_limit(8);
    let mut waiting = Connection::open(server.address());
    let mut retries = None;
    wait_until("the log counts the retries", || {
        assert!(writer.stat("/before").is_some());
        let log = server.log();
        let line = log.lines().rfind(|line| line.contains("cannot accept"));
        retries = line.and_then(|line| line.split_once("similar_not_logged=")?.1.parse().ok());
        retries.is_some()
    });
    writer.create("/during");
    let ticks = started.elapsed().as_millis() / 100;
    assert!(retries <= Some(ticks + 2), "{retries:?} in {ticks} ticks");

    set_limit(LIMIT);
    assert!(waiting.handshake(&Handshake::default()).is_some());
}

fn setup() -> Setup {
    Setup::new(Program::Ringkeeper)
        .descriptors_max(LIMIT)
        .key("ringkeeper.cores", crate::support::cores(2))
        .key("maxClientCnxns", 0)
        .key("maxSessionTimeout", 600_000)
}
