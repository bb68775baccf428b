//! One server of an ensemble, and what it shows of its state.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::path::Path;
use std::time::Duration;
use std::{fs, mem};

use rustix::process::{Signal, WaitId, WaitIdOptions, waitid};

use super::port::Port;
use super::{Client, Handshake, Program, Request, Server, Setup, four_letter_word, wait_until};

/// Put first, since a ZooKeeper release may come with no logging back end.
const LOGGER_CLASSPATH: &str = "/usr/share/java/slf4j-api.jar:/usr/share/java/slf4j-simple.jar";
const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";
const PROBE_PATIENCE: Duration = Duration::from_secs(2);

/// The N of `server.N`.
pub type Id = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Voter,
    Observer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncKind {
    Diff,
    Trunc,
    Snap,
}

/// What a member is to be.
#[derive(Clone)]
pub struct Seat {
    pub program: Program,
    pub role: Role,
    pub host: IpAddr,
}

impl Seat {
    pub fn new(program: &Program, role: Role) -> Seat {
        Seat {
            program: program.clone(),
            role,
            host: Ipv4Addr::LOCALHOST.into(),
        }
    }

    pub fn voter(program: &Program) -> Seat {
        Seat::new(program, Role::Voter)
    }

    pub fn observer(program: &Program) -> Seat {
        Seat::new(program, Role::Observer)
    }

    pub fn setup(&self) -> Setup {
        let setup = match &self.program {
            Program::Ringkeeper => Setup::new(Program::Ringkeeper),
            Program::ZooKeeper { classpath } => {
                let classpath = format!("{LOGGER_CLASSPATH}:{classpath}");
                let logger = "org.slf4j.simpleLogger";
                Setup::new(Program::ZooKeeper { classpath })
                    .property(&format!("{logger}.showDateTime"), true)
                    .property(
                        &format!("{logger}.log.org.apache.zookeeper.server.quorum.Learner"),
                        "info",
                    )
                    // Killing a process loses nothing from the page cache.
                    .key("forceSync", "no")
                    .key("fastleader.maxNotificationInterval", 1000)
            }
        };
        setup
            .host(self.host)
            .key("tickTime", 200)
            .key("initLimit", 50)
            .key("syncLimit", 20)
            .key("maxSessionTimeout", 600_000)
            .key("maxClientCnxns", 0)
    }
}

pub struct Member {
    pub id: Id,
    pub role: Role,
    pub server: Server,
    quorum: Port,
    election: Port,
    pub(super) running: bool,
    /// Where in the log the latest run starts.
    log_start: usize,
}

impl Deref for Member {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Member {
    pub(super) fn new(id: Id, seat: &Seat, setup: Setup) -> Member {
        let server = setup.prepare();
        make_data_dir(&server, id);
        Member {
            id,
            role: seat.role,
            server,
            quorum: Port::reserve(seat.host),
            election: Port::reserve(seat.host),
            running: false,
            log_start: 0,
        }
    }

    pub fn quorum_address(&self) -> SocketAddr {
        self.quorum.address
    }

    pub fn election_address(&self) -> SocketAddr {
        self.election.address
    }

    /// Changes its line. Returns the old ports, which stay reserved while they are held.
    pub fn take_new_ports(&mut self) -> impl Sized + use<> {
        let host = self.address().ip();
        [&mut self.quorum, &mut self.election].map(|port| mem::replace(port, Port::reserve(host)))
    }

    /// Its `server.N` line.
    pub fn line(&self) -> String {
        match self.address().ip() {
            IpAddr::V4(host) => self.line_with_host(&host.to_string()),
            IpAddr::V6(host) => self.line_with_host(&format!("[{host}]")),
        }
    }

    pub fn line_with_host(&self, host: &str) -> String {
        let (quorum, election) = (self.quorum.address.port(), self.election.address.port());
        let role = match self.role {
            Role::Voter => "participant",
            Role::Observer => "observer",
        };
        format!(
            "server.{}={host}:{quorum}:{election}:{role};{}",
            self.id,
            self.address()
        )
    }

    /// Writes zoo.cfg: its setup, then `lines`. No start rewrites it, so a reconfig's edits last.
    pub fn configure(&self, lines: &[String]) {
        let text = format!("{}{}\n", self.config(), lines.join("\n"));
        fs::write(self.directory().join("zoo.cfg"), text).unwrap();
    }

    /// Puts another program, with no data, in a stopped member's place. It needs `configure`.
    pub fn replace_with(&mut self, program: &Program) {
        self.empty_disk();
        self.server.setup = Seat::new(program, self.role).setup();
    }

    pub(super) fn start(&mut self) {
        self.log_start = self.log().len();
        self.server.spawn_as_configured();
        self.running = true;
    }

    /// Returns once every thread has stopped.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(self.pid()), options).unwrap();
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// `None` if it is down or not serving.
    pub fn mode(&self) -> Option<String> {
        self.probe("srvr", "Mode: ")
    }

    pub fn zxid(&self) -> Option<i64> {
        i64::from_str_radix(&self.probe("srvr", "Zxid: 0x")?, 16).ok()
    }

    #[track_caller]
    pub fn epoch(&self) -> i64 {
        self.zxid().expect("the member serves") >> 32
    }

    /// A number from `mntr`.
    #[track_caller]
    pub fn metric(&self, name: &str) -> u64 {
        let answer = self.word("mntr");
        let value = answer
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('\t')?.parse().ok());
        value.unwrap_or_else(|| panic!("member {} has no {name} in {answer:?}", self.id))
    }

    #[track_caller]
    pub fn wait_for_mode(&self, mode: &str) {
        wait_until(&format!("member {} is {mode}", self.id), || {
            self.mode().as_deref() == Some(mode)
        });
    }

    #[track_caller]
    pub fn wait_until_not_serving(&self) {
        wait_until(&format!("member {} stops serving", self.id), || {
            four_letter_word(self.address(), "srvr", PROBE_PATIENCE)
                .is_ok_and(|answer| answer.starts_with(NOT_SERVING))
        });
    }

    /// Waits until it does not serve, for a reason that has `part` in it. Returns the reason.
    #[track_caller]
    pub fn wait_for_trouble(&self, part: &str) -> String {
        let mut trouble = None;
        wait_until(&format!("member {} says {part:?}", self.id), || {
            trouble = self
                .probe("srvr", "Trouble: ")
                .filter(|it| it.contains(part));
            trouble.is_some()
        });
        assert_eq!(self.mode(), None);
        trouble.unwrap()
    }

    /// Gives a stopped member a new disk.
    pub fn empty_disk(&self) {
        fs::remove_dir_all(self.data_dir()).unwrap();
        make_data_dir(&self.server, self.id);
    }

    /// Retries, as a client does while a member is electing or behind.
    #[track_caller]
    pub fn session(&self, handshake: &Handshake) -> Client {
        let mut client = None;
        wait_until(&format!("member {} grants {handshake:?}", self.id), || {
            client = self
                .mode()
                .and_then(|_| Client::try_connect(self.address(), handshake));
            client.is_some()
        });
        client.unwrap()
    }

    /// A new session that sees every write acknowledged so far.
    #[track_caller]
    pub fn synced_client(&self) -> Client {
        let mut client = self.session(&Handshake::default());
        client.ok(Request::sync());
        client
    }

    /// Waits for the log to tell how this run first caught up with a leader.
    #[track_caller]
    pub fn first_sync(&self) -> SyncKind {
        let marks = if self.is_ringkeeper() {
            [" by DIFF", " by TRUNC", " by SNAP"]
        } else {
            ["Getting a diff", "Truncating log", "Getting a snapshot"]
        };
        let kinds = [SyncKind::Diff, SyncKind::Trunc, SyncKind::Snap];
        let mut kind = None;
        wait_until(&format!("member {} logs a sync", self.id), || {
            kind = self.log()[self.log_start..]
                .lines()
                .filter(|line| !self.is_ringkeeper() || line.contains("synced with leader"))
                .find_map(|line| marks.iter().position(|mark| line.contains(mark)));
            kind.is_some()
        });
        kinds[kind.unwrap()]
    }

    /// Whether any data file holds `text`, which shows a txn logged but not yet committed.
    pub fn has_on_disk(&self, text: &str) -> bool {
        holds(&self.data_dir(), text.as_bytes())
    }

    fn probe(&self, word: &str, prefix: &str) -> Option<String> {
        let answer = four_letter_word(self.address(), word, PROBE_PATIENCE).ok()?;
        answer
            .lines()
            .find_map(|line| line.strip_prefix(prefix))
            .map(Into::into)
    }
}

fn make_data_dir(server: &Server, id: Id) {
    fs::create_dir(server.data_dir()).unwrap();
    fs::write(server.data_dir().join("myid"), format!("{id}\n")).unwrap();
}

fn holds(path: &Path, needle: &[u8]) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), needle)),
        Err(_) => fs::read(path).is_ok_and(|bytes| memchr::memmem::find(&bytes, needle).is_some()),
    }
}
