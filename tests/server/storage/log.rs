//! How the log is written, sealed and measured.

use std::collections::HashMap;
use std::fs;

use rustix::process::Signal;

use super::{names_in, refusal, small, store_dir};
use crate::support::{Handshake, Request, Server, flag, wait_until};

const UNCLEAN: &str = "did not stop cleanly";

#[test]
fn sigterm_and_sigint_seal_the_log_and_sigkill_does_not() {
    let mut server = small().start();
    for (path, signal) in [("/term", Signal::TERM), ("/int", Signal::INT)] {
        server.client().create(path);
        server.signal(signal);
        assert_eq!(server.wait_for_exit().code(), Some(0));
        assert!(server.log().ends_with("sealed the log and stopped\n"));
        server.restart();
    }
    assert_eq!(server.client().children("/"), ["int", "term", "zookeeper"]);
    server.stop();
    assert!(!server.log().contains(UNCLEAN));

    server.restart();
    server.client().create("/kill");
    server.kill();
    server.restart();
    wait_until("the start warns", || server.log().contains(UNCLEAN));
}

#[test]
fn sigterm_under_load_keeps_every_acknowledged_write() {
    let mut server = small().start();
    let mut client = server.client();
    client.create("/a");
    client.send(&vec![Request::set_data("/a", [7; 100]); 500]);
    client.next_reply().unwrap();
    assert_eq!(server.stop().code(), Some(0));
    let acknowledged = 1 + std::iter::from_fn(|| client.next_reply()).count();
    server.restart();
    assert!(server.client().stat("/a").unwrap().version as usize >= acknowledged);
}

#[test]
fn a_damaged_log_exits_3_naming_file_and_offset() {
    let mut server = small().start();
    server.client().create("/the-last-write");
    server.stop();
    let file = store_dir(&server).join("log.1");
    let whole = fs::read(&file).unwrap();
    let at = memchr::memmem::find(&whole, b"/the-last-write").unwrap();
    let mut damaged = whole.clone();
    damaged[at] ^= 1;
    fs::write(&file, damaged).unwrap();

    let message = refusal(&mut server, 3);
    let expected = format!("{file:?} is damaged at byte {},", at - at % 4096);
    assert!(message.contains(&expected), "{message}");

    fs::write(&file, whole).unwrap();
    server.restart();
    assert!(server.client().stat("/the-last-write").is_some());
}

#[test]
fn segments_are_open_with_o_direct_and_o_dsync() {
    let server = small().start();
    server.client();
    let flags = segment_flags(&server);
    let wanted = libc::O_DIRECT | libc::O_DSYNC;
    assert_eq!(flags & (wanted | libc::O_SYNC), wanted, "{flags:o}");
}

/// The test's own lock stands for a write that has outlived kill -9.
#[test]
fn a_start_does_not_read_a_segment_that_may_still_be_written() {
    let mut server = small().start();
    server.client().create("/a");
    let segment = fs::File::open(store_dir(&server).join("log.1")).unwrap();
    assert!(segment.try_lock().is_err(), "the writer holds no lock");
    segment.lock_shared().unwrap();
    server.kill();
    assert!(refusal(&mut server, 3).contains("an earlier server's last writes"));
    segment.unlock().unwrap();
    server.restart();
}

#[test]
fn force_sync_no_warns_and_serves() {
    let mut server = small().key("forceSync", "no").start();
    server.client().create("/a");
    assert_eq!(segment_flags(&server) & libc::O_SYNC, 0);
    wait_until("the start warns", || {
        server.log().contains("a power cut can lose acknowledged")
    });
    server.kill();
    server.restart();
    assert!(server.client().stat("/a").is_some());
}

#[test]
fn a_slow_sync_is_logged_and_counted() {
    let server = small().key("fsync.warningthresholdms", 0).start();
    server.client();
    wait_until("the sync is logged", || {
        server.log().contains("over fsync.warningthresholdms")
    });
    assert_eq!(mntr(&server)["zk_fsync_threshold_exceed_count"], 1);
}

#[test]
fn mntr_reports_sync_times_and_batch_sizes() {
    let server = small().key("maxBatchSize", 10).start();
    let mut client = server.client();
    client.pipeline(&vec![Request::set_data("/", "x"); 99]);
    let values = mntr(&server);
    let batches = |statistic| values[&format!("zk_{statistic}_sync_processor_batch_size")];
    assert_eq!((batches("sum"), batches("min")), (100, 1));
    assert!((2..=10).contains(&batches("max")));
    assert_eq!(values["zk_cnt_fsynctime"], batches("cnt"));
    let times = ["min", "p50", "p99", "max"].map(|at| values[&format!("zk_{at}_fsynctime_us")]);
    assert!(times.is_sorted() && times[3] > 0, "{times:?}");
}

#[test]
fn a_spent_counter_starts_an_epoch_and_no_session_is_lost() {
    const COUNTER_MAX: i64 = 0xffff_ffff;
    let mut server = small()
        .key("testingonly.initialZxid", COUNTER_MAX - 4)
        .start();
    let mut client = server.client();
    client.ok(Request::create("/mine", "", flag::EPHEMERAL));
    let replies = client.pipeline(&vec![Request::set_data("/mine", "x"); 4]);
    let zxids: Vec<_> = replies.iter().map(|reply| reply.zxid).collect();
    assert_eq!(
        zxids,
        [0xffff_fffe, 0xffff_ffff, 0x1_0000_0001, 0x1_0000_0002]
    );

    server.kill();
    server.restart();
    let mut resumed = server.connect(&Handshake::resume(&client.session));
    let stat = resumed.stat("/mine").unwrap();
    assert_eq!((stat.ephemeral_owner, stat.version), (client.session.id, 4));
    let reply = resumed.call(Request::set_data("/mine", "y"));
    assert_eq!(reply.zxid, 0x1_0000_0003);
}

#[test]
fn a_frame_limit_too_low_to_delete_a_znode_stops_the_start() {
    let path = format!("/{}", "p".repeat(20_000));
    for flags in [flag::EPHEMERAL, flag::CONTAINER] {
        let with_limit = |bytes| {
            small()
                .key("preAllocSize", 4)
                .property("jute.maxbuffer", bytes)
        };
        let mut server = with_limit(30_000).start();
        let mut client = server.client();
        client.ok(Request::create(&path, "", flags));
        let owner = client.disconnect();
        server.stop();
        server.setup = with_limit(10_000);
        assert!(refusal(&mut server, 2).contains("whose path has 20001 bytes"));
        server.setup = with_limit(10_100);
        server.restart();
        server.connect(&owner).close();
        let is_left = server.client().children("/") != ["zookeeper"];
        assert_eq!(is_left, flags == flag::CONTAINER);
    }
}

/// The flags with which the server holds its first segment.
fn segment_flags(server: &Server) -> i32 {
    let process = std::path::Path::new("/proc").join(server.pid().as_raw_nonzero().to_string());
    let is_segment = |fd: &String| {
        fs::read_link(process.join("fd").join(fd)).is_ok_and(|file| file.ends_with("log.1"))
    };
    let flags = names_in(&process.join("fd")).into_iter().filter(is_segment);
    let mut flags = flags.filter_map(|fd| {
        let info = fs::read_to_string(process.join("fdinfo").join(fd)).ok()?;
        let octal = info.lines().find_map(|line| line.strip_prefix("flags:"))?;
        Some(i32::from_str_radix(octal.trim(), 8).unwrap())
    });
    // The background role may have it open too, for reading.
    flags.find(|flags| flags & libc::O_RDWR != 0).unwrap()
}

/// The whole numbers in `mntr`.
fn mntr(server: &Server) -> HashMap<String, u64> {
    let answer = server.word("mntr");
    let pairs = answer.lines().filter_map(|line| line.split_once('\t'));
    pairs
        .filter_map(|(name, value)| Some((name.into(), value.parse().ok()?)))
        .collect()
}
