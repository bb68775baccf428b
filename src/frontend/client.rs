//! One client connection: where it is in its life, and the parts that it is made of.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;

use super::backlog::Backlog;
use super::dialect::Dialect;
use super::login::Login;
use super::outbox::Outbox;
use super::pace::Pace;
use super::pipeline::Pipeline;
use super::statistics::Statistics;
use crate::commands::ConnectionFacts;
use crate::config::Config;
use crate::id::{ConnId, SessionId};
use crate::limits::LINGER_BYTES_MAX;
use crate::time::Now;

/// A request passes through `backlog`, `pipeline` and `outbox`, and each guards its own counts.
pub struct Client {
    pub backlog: Backlog,
    pub pipeline: Pipeline,
    pub outbox: Outbox,
    pub login: Login,
    pub session: Session,
    pub statistics: Statistics,
    pub pace: Pace,
    pub dialect: Dialect,
    conn: ConnId,
    peer: SocketAddr,
    opened_ms: i64,
    phase: Phase,
    wants: Wants,
    ending: Ending,
}

enum Phase {
    /// No handshake has come.
    Greeting {
        deadline: Duration,
    },
    Joining(Box<Handshake>),
    Open,
    /// The client has closed its session, and nothing after that request counts.
    Leaving,
    /// To be closed once what is in the outbox is sent.
    Done,
}

/// The connection's session.
#[derive(Clone, Copy)]
pub struct Session {
    /// `NONE` until the handshake has proved one.
    pub id: SessionId,
    pub timeout: Duration,
    /// A local session is known to this member alone.
    pub is_local: bool,
    /// It may have moved without this member seeing a txn for that, so the connection may not write.
    pub may_have_moved: bool,
    /// When the client last showed that it is alive, and has its present password.
    pub heard_at: Option<Duration>,
}

/// A handshake that is not answered yet.
pub struct Handshake {
    /// With its length, to be taken in again if an election comes first.
    pub framed: Bytes,
    /// The byte that the reply must have or lack.
    pub read_only: Option<bool>,
    pub step: Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A new session. A global one waits for its txn.
    Creating,
    /// A wrong password. It waits for a sync, since the ensemble's passwords may just have changed.
    Refusing,
    /// It waits for the leader's verdict, and for the txns that the last connection may have sent.
    Resuming,
    /// It waits for the txn that tells every member of the move.
    Moving,
    /// It has seen one such txn, and waits to be sure that this was its own.
    Moved,
}

/// What the connection has asked of the scheduler since that last looked.
#[derive(Clone, Copy, Default)]
pub struct Wants {
    pub turn: bool,
    /// A turn once there is room that all connections share.
    pub room: bool,
    /// A turn once the large writes ahead of it have had theirs.
    pub line: bool,
}

/// What to record once the connection has gone.
#[derive(Default)]
pub struct Ending {
    pub refusal: Option<String>,
    pub was_held: bool,
}

impl Session {
    fn none(config: &Config) -> Session {
        Session {
            id: SessionId::NONE,
            timeout: config.handshake_timeout,
            is_local: false,
            may_have_moved: false,
            heard_at: None,
        }
    }
}

impl Client {
    pub fn new(conn: ConnId, peer: SocketAddr, config: &Config, now: Now) -> Client {
        Client {
            backlog: Backlog::default(),
            pipeline: Pipeline::default(),
            outbox: Outbox::default(),
            login: Login::new(peer, config),
            session: Session::none(config),
            statistics: Statistics::default(),
            pace: Pace::default(),
            dialect: Dialect::default(),
            conn,
            peer,
            opened_ms: now.wall_ms,
            phase: Phase::Greeting {
                deadline: now.elapsed + config.handshake_timeout,
            },
            wants: Wants::default(),
            ending: Ending::default(),
        }
    }

    #[inline]
    pub fn conn(&self) -> ConnId {
        self.conn
    }

    #[inline]
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// By when its handshake must come, if it has not.
    #[inline]
    pub fn greeting_deadline(&self) -> Option<Duration> {
        match self.phase {
            Phase::Greeting { deadline } => Some(deadline),
            _ => None,
        }
    }

    #[inline]
    pub fn handshake(&mut self) -> Option<&mut Handshake> {
        match &mut self.phase {
            Phase::Joining(handshake) => Some(handshake),
            _ => None,
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    #[inline]
    pub fn is_leaving(&self) -> bool {
        matches!(self.phase, Phase::Leaving)
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Done)
    }

    pub fn begin_handshake(&mut self, handshake: Handshake, session: Session) {
        assert!(self.greeting_deadline().is_some());
        self.phase = Phase::Joining(Box::new(handshake));
        self.session = session;
    }

    /// Forgets a handshake that is not answered, as if it had not come.
    pub fn undo_handshake(&mut self, config: &Config, now: Now) {
        let deadline = now.elapsed + config.handshake_timeout;
        self.phase = Phase::Greeting { deadline };
        self.session = Session::none(config);
        self.request_turn();
    }

    /// Its requests may be taken in: the handshake is answered, or a hold has ended.
    pub fn open(&mut self) {
        assert!(!self.is_done() && self.session.id != SessionId::NONE);
        self.phase = Phase::Open;
        self.request_turn();
    }

    pub fn leave(&mut self) {
        assert!(self.is_open());
        self.phase = Phase::Leaving;
    }

    /// Ends the connection once what it has been told is sent.
    pub fn close(&mut self) {
        self.ending.was_held |= self.outbox.drop_held_back();
        self.phase = Phase::Done;
    }

    /// Closes, and gives the log the reason.
    #[cold]
    pub fn refuse(&mut self, why: impl Into<String>) {
        self.ending.refusal.get_or_insert(why.into());
        self.close();
    }

    #[inline]
    pub fn request_turn(&mut self) {
        self.wants.turn = true;
    }

    pub fn wait_for_room(&mut self) {
        self.wants.room = true;
    }

    pub fn wait_in_line(&mut self) {
        self.wants.line = true;
    }

    /// Asks for a turn if it has requests that only its outbox has held up.
    #[inline]
    pub fn resume(&mut self) {
        let has_requests = !self.backlog.is_empty() || self.pipeline.reads() > 0;
        if has_requests && !self.is_done() && !self.outbox.is_paused() {
            self.request_turn();
        }
    }

    /// Whether it is closed, and its shard can be left to send the rest.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.is_done() && !self.outbox.has_deferred() && self.outbox.unsent() <= LINGER_BYTES_MAX
    }

    /// Gives back the memory of an idle connection.
    pub fn shrink(&mut self) {
        self.backlog.shrink();
        self.pipeline.shrink();
        self.outbox.shrink();
    }

    #[inline]
    pub fn take_wants(&mut self) -> Wants {
        std::mem::take(&mut self.wants)
    }

    pub fn into_ending(self) -> Ending {
        self.ending
    }

    pub fn describe(&self, now: Duration) -> ConnectionFacts {
        let activity = self.statistics.for_operators();
        let answered_at = activity.last.map_or(now, |last| last.at);
        ConnectionFacts {
            peer: self.peer,
            identities: self.login.identities().names(),
            is_secure: self.login.is_secure(),
            is_reading: self.greeting_deadline().is_none() && !self.outbox.is_paused(),
            outstanding: self.pipeline.len(),
            activity,
            session: self.session.id,
            timeout: self.session.timeout,
            opened_ms: self.opened_ms,
            deadline: (self.greeting_deadline()).unwrap_or(answered_at + self.session.timeout),
        }
    }
}
