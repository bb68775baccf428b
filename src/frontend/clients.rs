//! All connections: who is admitted, whose turn it is, and what they hold together.
//!
//! A connection changes only inside [`Clients::update`], which then brings the totals, the queues and
//! the index of sessions up to date. No other code adjusts those.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};

use foldhash::HashMap;

use super::client::Client;
use super::events::SharedBytes;
use super::queues::{Places, Queue, Queues};
use super::usage::Usage;
use crate::commands::ClientCounts;
use crate::config::Config;
use crate::id::{ConnId, SessionId};
use crate::time::{Now, Throttle, warn_throttled};

/// Invariants: `usage` is the sum over `all`. A session has at most one connection that is not
/// closed, and `by_session` names it.
#[derive(Default)]
pub struct Clients {
    all: HashMap<ConnId, Box<Entry>>,
    by_session: HashMap<SessionId, ConnId>,
    per_address: HashMap<IpAddr, usize>,
    usage: Usage,
    shared_bytes: SharedBytes,
    /// Of the writes that have left pipelines since this was last taken.
    answered_bytes: usize,
    queues: Queues,
    to_abort: Vec<ConnId>,
    /// Removed connections whose watches are still to be removed.
    departed: VecDeque<ConnId>,
    refused: u64,
    evicted: u64,
    handshakes_missed: u64,
    holds_dropped: u64,
    admissions: Throttle,
    refusals: Throttle,
}

struct Entry {
    client: Client,
    places: Places,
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
        let mut entry = Entry {
            client: Client::new(conn, peer, config, now),
            places: Places::default(),
        };
        self.queues.join(Queue::Timer, conn, &mut entry.places);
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
        let (before, session_before) = (Usage::of(client), client.session.id);
        let others = self.usage - before;
        let result = change(client, others);
        let after = Usage::of(client);
        self.usage = others + after;
        self.answered_bytes += before.write_bytes.saturating_sub(after.write_bytes);

        let has_turn = entry.places.has(Queue::Light) || entry.places.has(Queue::Heavy);
        let mut join = |queue| self.queues.join(queue, conn, &mut entry.places);
        let (wants, outbox) = (client.take_wants(), &client.outbox);
        if wants.turn && !has_turn {
            join(if client.pace.is_heavy {
                Queue::Heavy
            } else {
                Queue::Light
            });
        }
        if wants.room {
            join(Queue::Room);
        }
        if wants.line {
            join(Queue::Line);
        }
        if outbox.has_reply() || client.backlog.is_credit_due() || outbox.is_overdrawn() {
            join(Queue::Replies);
        } else if outbox.has_sendable() || outbox.may_advance() || client.is_finished() {
            join(Queue::Bulk);
        }
        if after.buffer_bytes() > 0 || client.greeting_deadline().is_some() {
            join(Queue::Timer);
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

    pub fn shared_bytes(&self) -> &SharedBytes {
        &self.shared_bytes
    }

    /// The memory of all requests, replies and events.
    #[inline]
    pub fn buffer_bytes(&self) -> usize {
        self.usage.buffer_bytes() + self.shared_bytes.get()
    }

    pub fn take_answered_bytes(&mut self) -> usize {
        std::mem::take(&mut self.answered_bytes)
    }

    #[inline]
    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    /// The next in a queue. It may have gone.
    #[inline]
    pub fn pop(&mut self, queue: Queue) -> Option<ConnId> {
        let conn = self.queues.pop(queue)?;
        if let Some(entry) = self.all.get_mut(&conn) {
            entry.places.leave(queue);
        }
        Some(conn)
    }

    /// Takes out all who are in a queue now, and runs `change` on each.
    pub fn drain(&mut self, queue: Queue, mut change: impl FnMut(&mut Client)) {
        for _ in 0..self.queues.len(queue) {
            let conn = self.pop(queue).expect("nothing else pops");
            self.update(conn, |client, _| change(client));
        }
    }

    /// Offers each removed connection to `forget`, until that returns false.
    pub fn forget_departed(&mut self, mut forget: impl FnMut(ConnId) -> bool) {
        while self.departed.pop_front_if(|conn| forget(*conn)).is_some() {}
    }

    pub fn departed(&self) -> impl Iterator<Item = ConnId> {
        self.departed.iter().copied()
    }

    pub fn have_work(&self) -> bool {
        let queues = [Queue::Light, Queue::Heavy, Queue::Replies, Queue::Bulk];
        queues.iter().any(|&it| self.queues.len(it) > 0) || !self.departed.is_empty()
    }

    /// Ends a connection at once, whatever it has been promised, and names it in the log.
    pub fn evict(&mut self, conn: ConnId, why: &str, now: Now) {
        let client = &self.all[&conn].client;
        let (peer, session) = (client.peer(), client.session.id);
        // Anybody can open sockets and say nothing, as fast as they like.
        if client.greeting_deadline().is_some() {
            self.handshakes_missed += 1;
            warn_throttled!(self.refusals, now, "closing {peer}: {why}");
        } else {
            self.evicted += 1;
            let unsent = client.outbox.unsent();
            tracing::warn!(
                "closing {peer}, of session {session}, with {unsent} bytes unsent: {why}"
            );
        }
        self.remove(conn, now);
        self.to_abort.push(conn);
    }

    /// Connections whose sockets are to be closed at once.
    pub fn take_aborted(&mut self) -> impl Iterator<Item = ConnId> {
        self.to_abort.drain(..)
    }

    pub fn matches_recount(&self) -> bool {
        let recount = self
            .iter()
            .map(Usage::of)
            .fold(Usage::default(), std::ops::Add::add);
        recount == self.usage && self.iter().all(|client| client.pipeline.matches_recount())
    }

    pub fn counts(&self) -> ClientCounts {
        ClientCounts {
            connections: self.all.len(),
            connections_refused: self.refused,
            connections_evicted: self.evicted,
            handshakes_missed: self.handshakes_missed,
            holds_dropped: self.holds_dropped,
            outstanding: self.usage.requests,
            unsent_bytes: self.usage.outbox_bytes + self.shared_bytes.get(),
            buffer_bytes: self.buffer_bytes(),
            waiting_connections: self.queues.len(Queue::Room) + self.queues.len(Queue::Line),
        }
    }
}
