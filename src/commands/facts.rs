//! What commands ask of the processor, and the copies that it answers with.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use crate::config::Config;
use crate::id::{Epoch, SessionId, Zxid};
use crate::metrics::{Activity, Counts, Metrics};
use crate::mode::Mode;
use crate::state::{FrozenState, State};
use crate::time::Now;
use crate::tree::quota::QuotaTotals;
use crate::wire::keeper::Offer;
use crate::zab::MemberStatus;

/// Ties facts to the query that asked for them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ticket(pub u64);

pub enum Query {
    Look(Need),
    SetTraceMask(i64),
    /// Closes this percentage of the connections.
    Shed(u8),
    /// Whether these identities, encoded, are the super user, or are named by the root's ACL.
    Authorize(Vec<u8>),
    /// Answered once the server serves again. The epoch is the latest that the state knows of.
    Restore(Box<State>, Epoch),
    /// Answered once the member serves again.
    Repair,
}

/// What a command needs beyond the [`Status`].
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Nothing,
    ResetServer,
    ResetConnections,
    Metrics,
    /// The metrics, and the last samples of the load.
    Load,
    /// These are gathered in steps, so they show no single moment.
    List(&'static [Part]),
    /// Answered once the store has a snapshot of the present.
    Snapshot,
    /// These two move the lead, from this member or to it. They are answered once it serves again.
    HandOver,
    Lead,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Connections,
    Sessions,
    Ephemerals,
    DataWatches,
}

pub struct Facts {
    pub status: Status,
    pub metrics: Option<Box<Metrics>>,
    /// They come with the metrics.
    pub quotas: Vec<QuotaTotals>,
    pub listing: Listing,
    pub load: Window,
    pub frozen: Option<FrozenState>,
    pub connections_shed: usize,
    /// Why the server would not, or could not, do as it was asked.
    pub refusal: Option<String>,
}

/// The server at one moment.
pub struct Status {
    pub now: Now,
    pub sequencer: SequencerStatus,
    pub clients: ClientCounts,
    pub counts: Counts,
    pub zxid: Zxid,
    pub last_logged: Zxid,
    pub keeper_offer: Offer,
    pub uptime: Duration,
    pub sessions: usize,
    pub local_sessions: usize,
    pub nodes: usize,
    pub ephemerals: usize,
    pub watches: usize,
    pub data_bytes: u64,
    pub trace_mask: i64,
}

pub struct SequencerStatus {
    /// `None` while the server is not serving.
    pub mode: Option<Mode>,
    pub time_in_mode: Duration,
    /// Why a write sent now would not commit.
    pub hindrance: Option<String>,
    /// A hindrance that an operator must know of, with its remedy.
    pub trouble: Option<String>,
    pub is_repairing: bool,
    pub is_disk_full: bool,
    pub is_memory_full: bool,
    pub state_bytes: usize,
    pub state_bytes_max: usize,
    pub has_diverged: bool,
    pub member: MemberStatus,
    pub undurable_bytes: usize,
    pub unapplied_bytes: usize,
}

pub struct ClientCounts {
    pub connections: usize,
    pub connections_refused: u64,
    pub connections_evicted: u64,
    pub handshakes_missed: u64,
    pub holds_dropped: u64,
    pub outstanding: usize,
    pub unsent_bytes: usize,
    pub buffer_bytes: usize,
    pub waiting_connections: usize,
}

/// Samples of a few seconds' load.
#[derive(Clone, Default)]
pub struct Window {
    pub length: Duration,
    pub requests: Samples,
    pub events: Samples,
    /// The connections that have been held back.
    pub restrained: BTreeMap<SocketAddr, (SessionId, Restraint)>,
    /// Of the sessions named above that have any.
    pub identities: BTreeMap<SessionId, Vec<String>>,
}

/// Why a connection's requests wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Restraint {
    SlowReader,
    /// With its place among the limits.
    RateLimit(usize),
    NoRoom,
    LargeWrites,
    LongReads,
}

#[derive(Clone, Default)]
pub struct Samples {
    pub all: Vec<Sample>,
    pub paths: Vec<u8>,
}

#[derive(Clone)]
pub struct Sample {
    pub source: Source,
    /// In `paths`. Empty for a request that names none.
    pub path: Range<usize>,
    /// How many it stands for.
    pub weight: u64,
}

#[derive(Clone, Copy)]
pub enum Source {
    Request {
        peer: SocketAddr,
        session: SessionId,
        is_write: bool,
    },
    Event,
}

#[derive(Default)]
pub struct Listing {
    pub connections: Vec<ConnectionFacts>,
    pub sessions: Vec<SessionFacts>,
    /// Ephemerals or watches, in one piece for each step, so that no step moves the earlier ones.
    pub paths: Vec<Vec<(SessionId, Box<[u8]>)>>,
}

pub struct ConnectionFacts {
    pub peer: SocketAddr,
    pub identities: Vec<String>,
    pub is_secure: bool,
    pub is_reading: bool,
    pub outstanding: usize,
    pub activity: Activity,
    pub session: SessionId,
    pub timeout: Duration,
    pub opened_ms: i64,
    /// When it is closed if nothing more comes.
    pub deadline: Duration,
}

pub struct SessionFacts {
    pub id: SessionId,
    pub timeout: Duration,
    /// Only a leader knows it.
    pub deadline: Option<Duration>,
}

/// What only the machine can tell. Each call may block.
pub trait Host {
    fn environment(&self) -> Vec<(&'static str, String)>;

    /// Those of the snapshots and of the log.
    fn directories(&self) -> [Directory; 2];

    /// The newest, and when it was written, in ms since 1970.
    fn last_snapshot(&self) -> Option<(Zxid, i64)>;

    /// How many are open, and how many may be.
    fn descriptors(&self) -> (u64, u64);

    fn resident_bytes(&self) -> u64;

    fn cores(&self) -> Vec<CoreUse>;

    fn client_port(&self) -> Option<u16>;

    /// The earliest txn that the store can be restored to, and its time in ms since 1970.
    fn history_start(&self) -> Option<(Zxid, i64)>;

    /// When `ringkeeper backup` last finished, in ms since 1970.
    fn last_backup_ms(&self) -> Option<i64>;

    /// Each store in force, and when a certificate of it next expires, in seconds since 1970.
    fn certificate_expiries(&self) -> Vec<(String, i64)>;
}

#[derive(Clone)]
pub struct Directory {
    pub path: String,
    pub bytes: u64,
    pub free_bytes: u64,
}

pub struct CoreUse {
    pub roles: String,
    /// At work, which is neither asleep nor spinning.
    pub busy: Duration,
}

/// All that a command may print.
pub struct View<'a> {
    pub facts: &'a Facts,
    pub config: &'a Config,
    pub host: &'a dyn Host,
}

impl View<'_> {
    pub(super) fn status(&self) -> &Status {
        &self.facts.status
    }

    pub(super) fn metrics(&self) -> &Metrics {
        let metrics = self.facts.metrics.as_deref();
        metrics.expect("the command needs metrics")
    }
}
