//! All connections: who is admitted, whose turn it is, and what they hold together.
//!
//! A connection changes only inside [`Clients::update`], which then brings the totals, the queues and
//! the index of sessions up to date. No other code adjusts those.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::ops::{Add, Sub};
use std::time::Duration;

use foldhash::HashMap;

use super::client::Client;
use crate::commands::ClientCounts;
use crate::config::Config;
use crate::id::{ConnId, SessionId};
use crate::limits::{OVERDRAFT_BYTES_MAX, STALL_UNDER_PRESSURE, UNSENT_BYTES_TOTAL_MAX};
use crate::time::{Now, Throttle, warn_throttled};
use crate::transport::{Outbound, Sockets};

/// Invariants: `usage` is the sum over `all`. A session has at most one connection that is not
/// closed, and `by_session` names it. A connection is in each queue at most once.
#[derive(Default)]
pub struct Clients {
    all: HashMap<ConnId, Box<Entry>>,
    by_session: HashMap<SessionId, ConnId>,
    per_address: HashMap<IpAddr, usize>,
    usage: Usage,
    ready: VecDeque<ConnId>,
    waiting: Vec<ConnId>,
    to_flush: VecDeque<ConnId>,
    to_abort: Vec<ConnId>,
    /// Removed connections whose watches are still to be removed.
    departed: VecDeque<ConnId>,
    refused: u64,
    handshakes_missed: u64,
    holds_dropped: u64,
    admissions: Throttle,
    refusals: Throttle,
    evictions: Throttle,
}

struct Entry {
    client: Client,
    is_ready: bool,
    is_waiting: bool,
    is_to_flush: bool,
}

/// What connections hold of the room that all share.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// Requests in pipelines.
    pub requests: usize,
    /// The writes among them. On a learner nothing else bounds what it has forwarded.
    pub write_bytes: usize,
    /// Bytes that shards hold, and sockets have not taken.
    pub at_shards: usize,
}

impl Clients {
    pub fn admit(&mut self, conn: ConnId, peer: SocketAddr, config: &Config, now: Now) {
        let address = peer.ip().to_canonical();
        let from_address = self.per_address.get(&address).copied().unwrap_or(0);
        for (key, max, open) in [
            ("maxCnxns", config.connections_max, self.all.len()),
            (
                "maxClientCnxns",
                config.connections_per_address_max,
                from_address,
            ),
        ] {
            if max.is_some_and(|max| open >= max) {
                warn_throttled!(
                    self.admissions,
                    now,
                    "refusing {peer}: {open} connections are open, the most that {key} allows"
                );
                self.refused += 1;
                return self.to_abort.push(conn);
            }
        }
        self.per_address.insert(address, from_address + 1);
        let entry = Entry {
            client: Client::new(conn, peer, config, now),
            is_ready: false,
            is_waiting: false,
            is_to_flush: false,
        };
        let earlier = self.all.insert(conn, Box::new(entry));
        assert!(earlier.is_none(), "a connection's id is never used twice");
    }

    pub fn remove(&mut self, conn: ConnId, now: Now) {
        let Some(Entry { client, .. }) = self.all.remove(&conn).map(|entry| *entry) else {
            return;
        };
        self.usage = self.usage - Usage::of(&client);
        self.departed.push_back(conn);
        self.unbind(client.session.id, conn);
        let peer = client.peer();
        let address = peer.ip().to_canonical();
        let others = self.per_address.remove(&address).expect("it was admitted") - 1;
        if others > 0 {
            self.per_address.insert(address, others);
        }
        let ending = client.into_ending();
        self.holds_dropped += u64::from(ending.was_held);
        if let Some(why) = ending.refusal {
            warn_throttled!(self.refusals, now, "closing {peer}: {why}");
        }
    }

    pub fn get(&self, conn: ConnId) -> Option<&Client> {
        Some(&self.all.get(&conn)?.client)
    }

    /// In hash order, which must decide nothing.
    pub fn iter(&self) -> impl Iterator<Item = &Client> {
        self.all.values().map(|entry| &entry.client)
    }

    #[inline]
    pub fn of_session(&self, session: SessionId) -> Option<ConnId> {
        self.by_session.get(&session).copied()
    }

    pub fn have_sessions(&self) -> bool {
        !self.by_session.is_empty()
    }

    /// Runs `change` on a connection, if it still exists. It is told what the others hold.
    #[inline]
    pub fn update<T>(
        &mut self,
        conn: ConnId,
        change: impl FnOnce(&mut Client, Usage) -> T,
    ) -> Option<T> {
        let entry = self.all.get_mut(&conn)?;
        let client = &mut entry.client;
        let (others, session_before) = (self.usage - Usage::of(client), client.session.id);
        let result = change(client, others);
        self.usage = others + Usage::of(client);

        let wants = client.take_wants();
        if wants.turn && !std::mem::replace(&mut entry.is_ready, true) {
            self.ready.push_back(conn);
        }
        if wants.room && !std::mem::replace(&mut entry.is_waiting, true) {
            self.waiting.push(conn);
        }
        let has_news =
            client.outbox.has_news() || client.backlog.is_credit_due() || client.is_done();
        if has_news && !std::mem::replace(&mut entry.is_to_flush, true) {
            self.to_flush.push_back(conn);
        }
        let session = client.session.id;
        if session != session_before {
            self.unbind(session_before, conn);
            self.bind(session, conn);
        }
        Some(result)
    }

    /// In the order of their ids, so that a simulation replays.
    pub fn update_all(&mut self, mut change: impl FnMut(&mut Client)) {
        let mut all = Vec::from_iter(self.all.keys().copied());
        all.sort_unstable();
        for conn in all {
            self.update(conn, |client, _| change(client));
        }
    }

    /// A session's new connection displaces its old one.
    #[cold]
    fn bind(&mut self, session: SessionId, conn: ConnId) {
        if session != SessionId::NONE {
            self.close_session(session);
            self.by_session.insert(session, conn);
        }
    }

    fn unbind(&mut self, session: SessionId, conn: ConnId) {
        if self.of_session(session) == Some(conn) {
            self.by_session.remove(&session);
        }
    }

    pub fn close_session(&mut self, session: SessionId) {
        if let Some(conn) = self.by_session.remove(&session) {
            self.update(conn, |client, _| client.close());
        }
    }

    /// Closes all but those whose handshake has not been taken in.
    pub fn close_all_sessions(&mut self) {
        self.update_all(|client| {
            if client.greeting_deadline().is_none() {
                client.close();
            }
        });
    }

    #[inline]
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// The connection whose turn it is.
    #[inline]
    pub fn pop_ready(&mut self) -> Option<ConnId> {
        let conn = self.ready.pop_front()?;
        if let Some(entry) = self.all.get_mut(&conn) {
            entry.is_ready = false;
        }
        Some(conn)
    }

    /// Gives every connection that waits for room another turn.
    pub fn wake_waiting(&mut self) {
        for conn in std::mem::take(&mut self.waiting) {
            if let Some(entry) = self.all.get_mut(&conn) {
                entry.is_waiting = false;
                self.update(conn, |client, _| client.request_turn());
            }
        }
    }

    /// Offers each removed connection to `forget`, until that returns false.
    pub fn forget_departed(&mut self, mut forget: impl FnMut(ConnId) -> bool) {
        while self.departed.pop_front_if(|conn| forget(*conn)).is_some() {}
    }

    pub fn have_work(&self) -> bool {
        !self.ready.is_empty() || !self.departed.is_empty()
    }

    /// Hands each connection's new bytes to its socket, in one piece. `note_sent` hears of those that
    /// a socket takes at once.
    pub fn flush(
        &mut self,
        now: Now,
        sockets: &mut impl Sockets,
        mut note_sent: impl FnMut(&mut Client, usize),
    ) {
        let held_bytes_max = UNSENT_BYTES_TOTAL_MAX / self.all.len().max(1);
        while let Some(conn) = self.to_flush.pop_front() {
            let flush = |client: &mut Client, _| {
                if client.outbox.held_back() > held_bytes_max {
                    client.close();
                }
                if client.outbox.is_overdrawn() {
                    return Flushed::Overdrawn;
                }
                if client.outbox.has_sendable() || client.backlog.is_credit_due() {
                    let credit = client.backlog.take_credit();
                    match client.outbox.flush(conn, credit, now.elapsed, sockets) {
                        0 => {}
                        taken => note_sent(client, taken),
                    }
                }
                // A large remainder stays on the books, since the shard would hold it outside every limit.
                match client.is_done() && !client.outbox.is_paused() {
                    true => Flushed::Finished,
                    false => Flushed::Stays,
                }
            };
            match self.update(conn, flush) {
                None => {}
                Some(Flushed::Stays) => {
                    (self.all.get_mut(&conn).expect("it was just updated")).is_to_flush = false
                }
                Some(Flushed::Finished) => {
                    sockets.send(conn, Outbound::Close);
                    self.remove(conn, now);
                }
                Some(Flushed::Overdrawn) => {
                    let why = format!(
                        "it went on for over {OVERDRAFT_BYTES_MAX} bytes without reading them"
                    );
                    self.evict(conn, &why, now);
                }
            }
        }
        for conn in self.to_abort.drain(..) {
            sockets.send(conn, Outbound::Abort);
        }
    }

    /// Closes connections that never shook hands, or that have stopped reading.
    pub fn evict_stalled(&mut self, now: Now) {
        debug_assert!(self.iter().all(|client| client.pipeline.matches_recount()));
        debug_assert_eq!(
            self.iter().map(Usage::of).fold(Usage::default(), Add::add),
            self.usage
        );
        let is_congested = self.usage.is_congested();
        let stall = |client: &Client| Some((client.conn(), stall_of(client, is_congested, now)?));
        let mut stalled = Vec::from_iter(self.iter().filter_map(stall));
        stalled.sort_unstable();
        for (conn, (what, time)) in stalled {
            let is_greeting = self.all[&conn].client.greeting_deadline().is_some();
            self.handshakes_missed += u64::from(is_greeting);
            self.evict(conn, &format!("{what} for {} ms", time.as_millis()), now);
        }
    }

    fn evict(&mut self, conn: ConnId, why: &str, now: Now) {
        let client = &self.all[&conn].client;
        let (peer, unsent) = (client.peer(), client.outbox.unsent());
        warn_throttled!(
            self.evictions,
            now,
            "closing {peer}, with {unsent} bytes unsent: {why}"
        );
        self.remove(conn, now);
        self.to_abort.push(conn);
    }

    pub fn counts(&self) -> ClientCounts {
        ClientCounts {
            connections: self.all.len(),
            connections_refused: self.refused,
            handshakes_missed: self.handshakes_missed,
            holds_dropped: self.holds_dropped,
            outstanding: self.usage.requests,
            unsent_bytes: self.usage.at_shards,
            waiting_connections: self.waiting.len(),
        }
    }
}

enum Flushed {
    Stays,
    Finished,
    Overdrawn,
}

/// What the connection has failed to do, and for how long, if that is too long.
fn stall_of(client: &Client, is_congested: bool, now: Now) -> Option<(&'static str, Duration)> {
    let (outbox, timeout) = (&client.outbox, client.session.timeout);
    let patience = if is_congested {
        STALL_UNDER_PRESSURE
    } else {
        timeout
    };
    let is_blocked = outbox.is_paused() || (is_congested && outbox.at_shard() > 0);
    if client
        .greeting_deadline()
        .is_some_and(|it| it <= now.elapsed)
    {
        Some(("no handshake came", timeout))
    } else if is_blocked && outbox.progress_at() + patience <= now.elapsed {
        Some(("it read nothing", patience))
    } else {
        None
    }
}

impl Usage {
    #[inline]
    pub fn of(client: &Client) -> Usage {
        Usage {
            requests: client.pipeline.len(),
            write_bytes: client.pipeline.write_bytes(),
            at_shards: client.outbox.at_shard(),
        }
    }

    /// Whether so much is unsent that no connection may add to it.
    #[inline]
    pub fn is_congested(self) -> bool {
        self.at_shards >= UNSENT_BYTES_TOTAL_MAX
    }
}

impl Add for Usage {
    type Output = Usage;

    #[inline]
    fn add(self, other: Usage) -> Usage {
        Usage {
            requests: self.requests + other.requests,
            write_bytes: self.write_bytes + other.write_bytes,
            at_shards: self.at_shards + other.at_shards,
        }
    }
}

impl Sub for Usage {
    type Output = Usage;

    #[inline]
    fn sub(self, other: Usage) -> Usage {
        Usage {
            requests: self.requests - other.requests,
            write_bytes: self.write_bytes - other.write_bytes,
            at_shards: self.at_shards - other.at_shards,
        }
    }
}
