//! One learner, as its leader sees it.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use crate::id::{ConnId, Epoch, ServerId, Zxid};
use crate::state::FrozenState;
use crate::wire::quorum::Forwarded;
use crate::zab::links::Links;

/// All of this lasts as long as the link: a learner that reconnects may have cut its log, so
/// nothing that it said before still counts.
pub struct Peer {
    pub conn: ConnId,
    /// Meaningless while the stage is `Connected`.
    pub id: ServerId,
    pub is_observer: bool,
    pub stage: Stage,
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
    /// Its clients' requests, in order. A sync carries the round of pings that must confirm it.
    pub requests: VecDeque<(Forwarded<Bytes>, u64)>,
    pub request_bytes: usize,
    /// For each sync that is confirmed, the txn after whose commit it is answered.
    pub syncs: VecDeque<Zxid>,
    /// The round of each ping that it has not answered.
    pub pings: VecDeque<u64>,
    pub round_answered: u64,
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
            accepted: Epoch(0),
            acked: Zxid::ZERO,
            heard_at: now,
            sent: 0,
            owes: (Zxid::ZERO, now),
            feed: None,
            requests: VecDeque::new(),
            request_bytes: 0,
            syncs: VecDeque::new(),
            pings: VecDeque::new(),
            round_answered: 0,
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
