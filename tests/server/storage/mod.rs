//! What ringkeeper's own files promise, tested on real processes and a real file system.

mod directories;
mod fixture;
mod kills;
mod log;
mod replaced;
mod tail;

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Program, Server, Setup};

/// With segments of 64 KiB, so that the log rolls often, and no history.
pub fn small() -> Setup {
    Setup::new(Program::Ringkeeper)
        .key("preAllocSize", 64)
        .key("ringkeeper.history.hours", 0)
        .property("jute.maxbuffer", 4096)
}

/// Starts a stopped server, which must exit with `code`. Returns all that it printed.
#[track_caller]
pub fn refusal(server: &mut Server, code: i32) -> String {
    let before = server.log().len();
    server.spawn();
    assert_eq!(server.wait_for_exit().code(), Some(code));
    server.log().split_off(before)
}

fn store_dir(server: &Server) -> PathBuf {
    server.data_dir().join("ringkeeper")
}

/// Sorted.
fn names_in(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

fn has_snapshot(dir: &Path) -> bool {
    let is_snapshot = |name: &String| name.starts_with("snapshot.") && name != "snapshot.tmp";
    names_in(dir).iter().any(is_snapshot)
}
