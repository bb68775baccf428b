//! Runs ringkeeper or ZooKeeper in a directory of its own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{CpuSet, sched_getaffinity};
use tempfile::TempDir;

use super::port::Port;
use super::{Client, Handshake, PATIENCE, four_letter_word, wait_until};

const DEBIAN_CLASSPATH: &str = "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar";
/// Where `scripts/install-test-tools` compiles `WakefulPeer.java`.
const PEER_CLASSPATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/java");
const LOG_LINES_SHOWN: usize = 60;
/// A ZooKeeper that is still starting may never close a four-letter word's connection.
const PROBE_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    Ringkeeper,
    ZooKeeper { classpath: String },
}

impl Program {
    /// The program under test.
    pub fn subject() -> Program {
        match env::var("RINGKEEPER_TEST_SUBJECT").as_deref() {
            Err(_) | Ok("" | "ringkeeper") => Program::Ringkeeper,
            Ok("zookeeper") => match env::var("RINGKEEPER_TEST_SUBJECT_CLASSPATH") {
                Ok(classpath) => Program::ZooKeeper { classpath },
                Err(_) => Program::zookeeper(),
            },
            Ok(other) => panic!("RINGKEEPER_TEST_SUBJECT is {other}; use ringkeeper or zookeeper"),
        }
    }

    pub fn zookeeper() -> Program {
        let classpath = env::var("ZOOKEEPER_CLASSPATH").unwrap_or_else(|_| DEBIAN_CLASSPATH.into());
        Program::ZooKeeper { classpath }
    }

    /// The oldest release that the tests have, whatever `ZOOKEEPER_CLASSPATH` says.
    pub fn debian() -> Program {
        let classpath = DEBIAN_CLASSPATH.into();
        Program::ZooKeeper { classpath }
    }

    fn command(&self, launcher: &[String]) -> Command {
        let launch = |program: &str| match launcher {
            [] => Command::new(program),
            [launcher, arguments @ ..] => {
                let mut command = Command::new(launcher);
                command.args(arguments).arg(program);
                command
            }
        };
        let mut command;
        match self {
            Program::Ringkeeper => {
                command = launch(env!("CARGO_BIN_EXE_ringkeeper"));
                command.arg("serve");
            }
            Program::ZooKeeper { classpath } => {
                command = launch("java");
                // These make a JVM start quickly and share a small machine.
                command.args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]);
                command.args([
                    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
                    "-cp",
                    &format!("{classpath}:{PEER_CLASSPATH}"),
                ]);
            }
        }
        command.env_remove("JVMFLAGS").env_remove("SERVER_JVMFLAGS");
        command
    }
}

/// What to run, and with which settings.
#[derive(Clone)]
pub struct Setup {
    program: Program,
    host: IpAddr,
    keys: BTreeMap<String, String>,
    properties: BTreeMap<String, String>,
    launcher: Vec<String>,
}

impl Setup {
    pub fn subject() -> Setup {
        Setup::new(Program::subject())
    }

    pub fn new(program: Program) -> Setup {
        let host = Ipv4Addr::LOCALHOST.into();
        Setup {
            program,
            host,
            keys: BTreeMap::new(),
            properties: BTreeMap::new(),
            launcher: Vec::new(),
        }
        .key("preAllocSize", 4096)
        .key("admin.enableServer", false)
        .key("4lw.commands.whitelist", "*")
    }

    /// Runs another program on the same settings and files.
    pub fn program(mut self, program: &Program) -> Setup {
        self.program = program.clone();
        self
    }

    /// Sets a zoo.cfg key.
    pub fn key(mut self, key: &str, value: impl ToString) -> Setup {
        self.keys.insert(key.into(), value.to_string());
        self
    }

    /// Passes `-Dname=value`.
    pub fn property(mut self, name: &str, value: impl ToString) -> Setup {
        self.properties.insert(name.into(), value.to_string());
        self
    }

    pub fn host(mut self, host: impl Into<IpAddr>) -> Setup {
        self.host = host.into();
        self
    }

    /// Sets the soft and the hard `RLIMIT_NOFILE`.
    pub fn descriptors_max(self, limit: u64) -> Setup {
        self.launcher(&["prlimit", &format!("--nofile={limit}")])
    }

    /// Runs the server through a command that execs it, such as `nsenter`.
    pub fn launcher(mut self, words: &[&str]) -> Setup {
        self.launcher = words.iter().map(|&word| word.into()).collect();
        self
    }

    /// Returns once the server serves.
    pub fn start(self) -> Server {
        let mut server = self.spawn();
        server.wait_until_serving();
        server
    }

    /// Returns at once, for a start that is meant to fail or to overlap another.
    pub fn spawn(self) -> Server {
        let mut server = self.prepare();
        server.spawn();
        server
    }

    /// A server that has its port and directory, and has never run.
    pub fn prepare(self) -> Server {
        let directory = TempDir::with_prefix_in("server-", env!("CARGO_TARGET_TMPDIR")).unwrap();
        let port = Port::reserve(self.host);
        Server {
            setup: self,
            directory,
            port,
            child: None,
        }
    }
}

/// Killed on drop; if the test is failing, the end of its log is printed.
pub struct Server {
    /// Read again by each restart.
    pub setup: Setup,
    directory: TempDir,
    port: Port,
    child: Option<Child>,
}

impl Server {
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    pub fn data_dir(&self) -> PathBuf {
        self.directory().join("data")
    }

    /// Holds zoo.cfg, the log and the data directory.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.child.as_ref().expect("the server is running"))
    }

    /// Standard output and error of every run so far.
    pub fn log(&self) -> String {
        let bytes = fs::read(self.directory().join("server.log")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        self.connect(&Handshake::default())
    }

    #[track_caller]
    pub fn connect(&self, handshake: &Handshake) -> Client {
        Client::connect(self.address(), handshake)
    }

    #[track_caller]
    pub fn word(&self, word: &str) -> String {
        four_letter_word(self.address(), word, PATIENCE).expect("an answer to a four-letter word")
    }

    /// The value on one line of `srvr`.
    #[track_caller]
    pub fn srvr(&self, name: &str) -> String {
        let answer = self.word("srvr");
        let value = answer
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value
            .unwrap_or_else(|| panic!("no {name} in {answer:?}"))
            .into()
    }

    /// One whole number of `mntr`, named without its `zk_`.
    #[track_caller]
    pub fn mntr(&self, name: &str) -> u64 {
        let (answer, key) = (self.word("mntr"), format!("zk_{name}\t"));
        let value = answer.lines().find_map(|line| line.strip_prefix(&key));
        value
            .and_then(|value| value.parse().ok())
            .unwrap_or_else(|| panic!("no {name} in {answer:?}"))
    }

    pub fn is_ringkeeper(&self) -> bool {
        self.setup.program == Program::Ringkeeper
    }

    pub fn is_zookeeper_3_8(&self) -> bool {
        self.srvr("Zookeeper version").starts_with("3.8.")
    }

    /// Sends SIGTERM and waits.
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_for_exit()
    }

    /// Sends SIGKILL and waits.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait_for_exit();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let mut status = None;
        wait_until("the server exits", || {
            status = self.poll_exit();
            status.is_some()
        });
        status.unwrap()
    }

    /// Starts a stopped server on the same port and directory, and waits until it serves.
    pub fn restart(&mut self) {
        self.spawn();
        self.wait_until_serving();
    }

    /// Starts a stopped server without waiting.
    pub fn spawn(&mut self) {
        fs::write(self.directory().join("zoo.cfg"), self.config()).unwrap();
        self.spawn_as_configured();
    }

    /// Starts a stopped server with zoo.cfg as it is on disk.
    pub fn spawn_as_configured(&mut self) {
        assert!(self.child.is_none(), "the server is still running");
        let log = self.directory().join("server.log");
        let log = File::options().create(true).append(true).open(log).unwrap();

        let mut command = self.setup.program.command(&self.setup.launcher);
        if let Ok(executors) = env::var("RINGKEEPER_TEST_EXECUTORS") {
            let cores = cores(executors.parse().unwrap());
            command.arg(format!("-Dringkeeper.cores={cores}"));
        }
        if let Ok(io) = env::var("RINGKEEPER_TEST_IO") {
            command.arg(format!("-Dringkeeper.io={io}"));
        }
        for (name, value) in &self.setup.properties {
            command.arg(format!("-D{name}={value}"));
        }
        if !self.is_ringkeeper() {
            command.arg("WakefulPeer");
        }
        command.arg("./zoo.cfg").current_dir(self.directory());
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        self.child = Some(child);
    }

    pub fn wait_until_serving(&mut self) {
        wait_until("srvr shows a mode", || {
            if let Some(status) = self.poll_exit() {
                panic!("{:?} did not start: {status}", self.setup.program);
            }
            four_letter_word(self.address(), "srvr", PROBE_PATIENCE)
                .is_ok_and(|answer| answer.contains("Mode: "))
        });
    }

    /// Forgets a child that has exited, as its pid may now be anyone's.
    pub(super) fn poll_exit(&mut self) -> Option<ExitStatus> {
        let status = self
            .child
            .as_mut()
            .expect("the server is running")
            .try_wait()
            .unwrap()?;
        self.child = None;
        Some(status)
    }

    /// The text of zoo.cfg.
    pub(super) fn config(&self) -> String {
        let mut keys = BTreeMap::from([
            ("dataDir".to_owned(), self.data_dir().display().to_string()),
            (
                "clientPortAddress".to_owned(),
                self.address().ip().to_string(),
            ),
            ("clientPort".to_owned(), self.address().port().to_string()),
        ]);
        keys.extend(self.setup.keys.clone());
        keys.iter()
            .map(|(key, value)| format!("{key}={value}\n"))
            .collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let mut exited = None;
        if let Some(child) = &mut self.child {
            exited = child.try_wait().ok().flatten();
            // A second panic here would hide the first.
            let _ = child.kill();
            let _ = child.wait();
        }
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!(
                "--- log of {:?} at {} ---\n{tail}",
                self.setup.program,
                self.address()
            );
            if let Some(status) = exited {
                eprintln!("--- it had exited by itself: {status} ---");
            }
        }
    }
}

/// A value for `ringkeeper.cores` that repeats this machine's CPUs as needed.
pub fn cores(executors: usize) -> String {
    let mask = sched_getaffinity(None).unwrap();
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu));
    let cpus = cpus.cycle().take(executors).map(|cpu| cpu.to_string());
    cpus.collect::<Vec<_>>().join(",")
}
