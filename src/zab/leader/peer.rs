//! One learner, as its leader sees it.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use crate::id::{ConnId, Epoch, ServerId, SessionId, Zxid};
use crate::state::FrozenState;
use crate::wire::quorum::{Forwarded, ToLearner};
use crate::zab::claim::Claim;
use crate::zab::links::Links;
use crate::zab::member::Member;

/// What a queued request takes beyond its own bytes.
const ASK_OVERHEAD_BYTES: usize = 128;

/// All of this lasts as long as the link: a learner that reconnects may have cut its log, so
/// nothing that it said before still counts.
pub struct Peer {
    pub conn: ConnId,
    /// Meaningless while the stage is `Connected`.
    pub id: ServerId,
    pub is_observer: bool,
    pub stage: Stage,
    /// As of its first packet. ZooKeeper makes none.
    pub claim: Option<Claim>,
    pub is_proven: bool,
    /// Set while it is in doubt and has promised nothing: the round of pings that a quorum must
    /// answer before it is sent a history.
    pub awaits_round: Option<u64>,
    /// Its accepted epoch, from its first packet.
    pub accepted: Epoch,
    /// The end of its log: as it reported it, and then as far as it has acknowledged.
    pub acked: Zxid,
    pub heard_at: Duration,
    /// Bytes that its socket had taken when it was last looked at.
    pub sent: u64,
    /// A proposal that it must acknowledge, and since when.
    pub owes: (Zxid, Duration),
    pub feed: Option<Feed>,
    /// How much of a SNAP it has been sent, until it has caught up.
    pub snap_bytes: usize,
    /// What it has asked for its clients, in order.
    pub asks: VecDeque<Ask>,
    pub ask_bytes: usize,
    /// Each is sent after the commit of its txn.
    pub answers: VecDeque<(Zxid, ToLearner<'static>)>,
    /// The round of each ping that it has not answered, and when that was sent.
    pub pings: VecDeque<(u64, Duration)>,
    pub round_answered: u64,
    /// When the last ping that it answered was sent.
    pub reported_through: Duration,
    /// The last round whose ping vouched to it, and how many have.
    pub round_vouched: u64,
    pub vouches: u8,
}

pub enum Ask {
    Write(Forwarded<Bytes>),
    /// With the round of pings that must confirm it.
    Sync(u64),
    /// It takes its turn, as the writes before it may be from the session's last connection.
    /// It too needs a round: a leader that has been replaced does not know which sessions live.
    Revalidate(u64, SessionId, Duration),
}

impl Ask {
    fn bytes(&self) -> usize {
        match self {
            Ask::Write(request) => {
                ASK_OVERHEAD_BYTES + request.body.len() + request.identities.len()
            }
            _ => ASK_OVERHEAD_BYTES,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Connected,
    /// It has said who it is.
    Registered,
    /// It has been told the epoch.
    Told,
    /// It has accepted the epoch, and said where its log ends.
    Promised,
    /// It is being sent the history, and after that everything new.
    Syncing,
    /// It holds the history durably. Only from here on do its acks count.
    Synced,
    Serving,
}

/// A catch-up that the background role reads from files or a frozen view.
pub struct Feed {
    /// Held until the local log is durable that far.
    pub unrequested: Option<FrozenState>,
    pub through: Zxid,
    pub has_begun: bool,
    pub awaits_part: bool,
    /// What must follow the feed on the link.
    pub held: Vec<u8>,
}

impl Peer {
    pub fn new(conn: ConnId, now: Duration) -> Peer {
        Peer {
            conn,
            id: ServerId(i64::MIN),
            is_observer: false,
            stage: Stage::Connected,
            claim: None,
            is_proven: false,
            awaits_round: None,
            accepted: Epoch(0),
            acked: Zxid::ZERO,
            heard_at: now,
            sent: 0,
            owes: (Zxid::ZERO, now),
            feed: None,
            snap_bytes: 0,
            asks: VecDeque::new(),
            ask_bytes: 0,
            answers: VecDeque::new(),
            pings: VecDeque::new(),
            round_answered: 0,
            reported_through: Duration::ZERO,
            round_vouched: 0,
            vouches: 0,
        }
    }

    #[inline]
    pub fn push_ask(&mut self, ask: Ask) {
        self.ask_bytes += ask.bytes();
        self.asks.push_back(ask);
    }

    #[inline]
    pub fn pop_ask(&mut self) -> Option<Ask> {
        self.asks
            .pop_front()
            .inspect(|ask| self.ask_bytes -= ask.bytes())
    }

    /// Sends `answer` once all that has been proposed so far is committed.
    pub fn answer(&mut self, answer: ToLearner<'static>, member: &mut Member) {
        match member.journal.last > member.journal.committed {
            true => self.answers.push_back((member.journal.last, answer)),
            false => answer.encode(self.output(&mut member.links)),
        }
    }

    /// Where its next packet goes.
    #[inline]
    pub fn output<'a>(&'a mut self, links: &'a mut Links) -> &'a mut Vec<u8> {
        match &mut self.feed {
            Some(feed) => &mut feed.held,
            None => &mut links.get(self.conn).output,
        }
    }
}
