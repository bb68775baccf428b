//! Moving data: in from ZooKeeper, back out, into a backup and back from one.

mod damage;
mod guard;
mod inspect;
mod kills;
mod live;
mod load;
mod owners;
mod releases;
mod restore;
mod round_trip;
mod upkeep;
mod volumes;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::Value;

use crate::storage::refusal;
use crate::support::{Program, Server, Setup, Tree};

/// Settings under which nothing expires or is reaped while trees are compared.
fn steady(setup: Setup) -> Setup {
    setup
        .key("maxSessionTimeout", 600_000)
        .key("maxClientCnxns", 0)
        .key("extendedTypesEnabled", true)
        .property("znode.container.checkIntervalMs", 3_600_000)
}

/// With small segments and frequent snapshots.
fn ringkeeper() -> Setup {
    steady(Setup::new(Program::Ringkeeper))
        .key("preAllocSize", 256)
        .key("snapCount", 200)
        .property("jute.maxbuffer", 65536)
}

/// The release under test and the oldest one, if they differ.
fn java_releases() -> Vec<Program> {
    let mut releases = vec![Program::zookeeper(), Program::debian()];
    releases.dedup();
    releases
}

/// `ringkeeper` with these words, in the server's directory.
fn command(server: &Server, words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringkeeper"));
    command
        .args(words.split(' '))
        .current_dir(server.directory());
    command
        .env_remove("JVMFLAGS")
        .env_remove("SERVER_JVMFLAGS")
        .stdin(Stdio::null());
    command
}

/// Requires the exit code, and returns stdout followed by stderr.
#[track_caller]
pub fn run(server: &Server, words: &str, code: i32) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = command(server, words).output().unwrap();
    let text = String::from_utf8([stdout, stderr].concat()).unwrap();
    assert_eq!(status.code(), Some(code), "{words}: {text}");
    text
}

#[track_caller]
fn inspect(server: &Server, words: &str) -> Vec<Value> {
    let text = run(server, &format!("inspect --json {words}"), 0);
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    text.lines().map(parse).collect()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in {text}");
}

/// Both a start and `check` name the cause.
#[track_caller]
pub fn assert_refused(server: &mut Server, cause: &str) {
    assert_has(&refusal(server, 3), cause);
    assert_has(&run(server, "check zoo.cfg", 3), cause);
}

/// It opens and closes a session, which leaves the tree as it was.
fn tree_of(server: &Server) -> Tree {
    let mut client = server.client();
    let tree = Tree::read(&mut client);
    client.close();
    tree
}

#[track_caller]
fn assert_same(expected: &Tree, found: &Tree) {
    if let Some(difference) = expected.difference(found) {
        panic!("the trees differ at {difference}");
    }
}

/// Every file below `dir` but the note that a backup leaves, with its bytes' checksum.
fn contents(dir: &Path) -> BTreeMap<PathBuf, u32> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        if path.is_dir() {
            files.extend(contents(&path));
        } else if !path.ends_with("last-backup") {
            files.insert(path.clone(), crc32fast::hash(&fs::read(path).unwrap()));
        }
    }
    files
}

fn guard_in(data_dir: &Path) -> PathBuf {
    data_dir.join("version-2/log.7ffffffffffffffe")
}

/// What ZooKeeper has written under a dataDir or dataLogDir.
fn their_files(data_dir: &Path) -> BTreeMap<PathBuf, u32> {
    let mut files = contents(&data_dir.join("version-2"));
    files.remove(&guard_in(data_dir));
    files
}

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

fn switch_to(server: &mut Server, program: &Program) {
    server.setup = server.setup.clone().program(program);
}
