//! All connections: who is admitted, whose turn it is, and what is ready to send.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use foldhash::HashMap;

use super::Effect;
use super::client::{Client, Outbox, Phase, Queued};
use crate::acl::Identities;
use crate::config::Config;
use crate::id::{ConnId, SessionId};
use crate::limits::{
    BACKLOG_BYTES_MAX, OVERDRAFT_BYTES_MAX, STALL_UNDER_PRESSURE, UNSENT_BYTES_TOTAL_MAX,
};
use crate::time::{Now, Throttle, warn_throttled};
use crate::transport::Outbound;

/// Room for a few replies, so that a busy connection's buffer seldom has to grow.
const OUTBOX_BYTES_KEPT: usize = 16 * 1024;

#[derive(Default)]
pub struct Clients {
    pub all: HashMap<ConnId, Box<Client>>,
    pub queues: Queues,
    pub by_session: HashMap<SessionId, ConnId>,
    per_address: HashMap<IpAddr, usize>,
    /// Requests in all pipelines.
    pub outstanding: usize,
    /// Bytes that the shards hold for all connections.
    pub at_shards: usize,
    pub refused: u64,
    pub handshakes_missed: u64,
    /// Closed connections whose watches are still to be removed.
    pub departed: VecDeque<ConnId>,
    refusals: Throttle,
    evictions: Throttle,
}

/// Apart from the connections themselves, so that one can be queued while it is borrowed.
#[derive(Default)]
pub struct Queues {
    pub ready: VecDeque<ConnId>,
    pub waiting: Vec<ConnId>,
    to_flush: Vec<ConnId>,
    /// The writes in all pipelines. On a learner nothing else bounds what it has forwarded.
    pub write_bytes: usize,
    /// Connections that were closed while they were held.
    pub holds_dropped: u64,
}

impl Queues {
    #[inline]
    pub fn schedule(&mut self, client: &mut Client) {
        if !std::mem::replace(&mut client.scheduled, true) {
            self.ready.push_back(client.conn);
        }
    }

    pub fn wait(&mut self, client: &mut Client) {
        if !std::mem::replace(&mut client.waiting, true) {
            self.waiting.push(client.conn);
        }
    }

    #[inline]
    pub fn flush_later(&mut self, client: &mut Client) {
        if !std::mem::replace(&mut client.outbox.listed, true) {
            self.to_flush.push(client.conn);
        }
    }

    /// Ends a connection once what it has been told is sent.
    pub fn close(&mut self, client: &mut Client) {
        if let Some(held) = client.held.take() {
            client.outbox.bytes = held.sendable;
            self.holds_dropped += 1;
        }
        client.phase = Phase::Done;
        self.flush_later(client);
    }
}

impl Clients {
    pub fn admit(
        &mut self,
        conn: ConnId,
        peer: SocketAddr,
        config: &Config,
        now: Now,
        effects: &mut Vec<Effect>,
    ) {
        let address = peer.ip().to_canonical();
        let from_address = self.per_address.get(&address).copied().unwrap_or(0);
        let limits = [
            ("maxCnxns", config.connections_max, self.all.len()),
            (
                "maxClientCnxns",
                config.connections_per_address_max,
                from_address,
            ),
        ];
        if let Some((key, _, open)) = limits
            .iter()
            .find(|(_, max, open)| max.is_some_and(|max| *open >= max))
        {
            warn_throttled!(
                self.refusals,
                now,
                "refusing {peer}: {open} connections are open, the most that {key} allows"
            );
            self.refused += 1;
            return effects.push(Effect::Socket(conn, Outbound::Abort));
        }
        self.per_address.insert(address, from_address + 1);
        let security = &config.security;
        let identities =
            Identities::new(address, config.skip_acl).with_providers(security.providers);
        let client = Client {
            conn,
            peer,
            is_secure: false,
            is_barred: !identities.satisfy(&security.enforced),
            identities,
            sasl: Default::default(),
            phase: Phase::Greeting {
                deadline: now.elapsed + config.handshake_timeout,
            },
            handshake: Default::default(),
            session: SessionId::NONE,
            is_local: false,
            timeout: config.handshake_timeout,
            backlog: VecDeque::new(),
            input_ended: false,
            pipeline: VecDeque::new(),
            queued_reads: 0,
            queued_syncs: 0,
            outbox: Outbox::default(),
            held: None,
            may_have_moved: false,
            heard_at: None,
            activity: Default::default(),
            opened_ms: now.wall_ms,
            scheduled: false,
            waiting: false,
        };
        self.all.insert(conn, Box::new(client));
    }

    pub fn remove(&mut self, conn: ConnId) {
        let Some(client) = self.all.remove(&conn) else {
            return;
        };
        self.outstanding -= client.pipeline.len();
        for slot in &client.pipeline {
            if let Queued::Write { frame, .. } = &slot.request {
                self.queues.write_bytes -= frame.len();
            }
        }
        self.at_shards -= client.outbox.at_shard;
        self.departed.push_back(conn);
        if self.by_session.get(&client.session) == Some(&conn) {
            self.by_session.remove(&client.session);
        }
        let address = client.peer.ip().to_canonical();
        let others = self.per_address.remove(&address).expect("it was admitted") - 1;
        if others > 0 {
            self.per_address.insert(address, others);
        }
    }

    pub fn close_session(&mut self, session: SessionId) {
        if let Some(client) = self
            .by_session
            .remove(&session)
            .and_then(|conn| self.all.get_mut(&conn))
        {
            self.queues.close(client);
        }
    }

    pub fn close_all(&mut self, which: impl Fn(&Client) -> bool) {
        self.each_in_order(|client, queues| {
            if which(client) {
                queues.close(client)
            }
        });
        self.by_session.clear();
    }

    /// Not in hash order, so that a simulation replays.
    pub fn each_in_order(&mut self, mut visit: impl FnMut(&mut Client, &mut Queues)) {
        let mut all = Vec::from_iter(self.all.values_mut());
        all.sort_unstable_by_key(|client| client.conn);
        all.into_iter().for_each(|it| visit(it, &mut self.queues));
    }

    pub fn note_sent(&mut self, conn: ConnId, len: usize, now: Now) {
        let Some(client) = self.all.get_mut(&conn) else {
            return;
        };
        client.outbox.sent(len, now.elapsed);
        self.at_shards -= len;
        if client.phase == Phase::Done {
            return self.queues.flush_later(client);
        }
        if !client.outbox.is_paused() && (!client.backlog.is_empty() || client.queued_reads > 0) {
            self.queues.schedule(client);
        }
    }

    /// Whether so much is unsent that no connection may add to it.
    pub fn are_congested(&self) -> bool {
        self.at_shards >= UNSENT_BYTES_TOTAL_MAX
    }

    /// Gives every waiting connection another turn.
    pub fn wake_waiting(&mut self) {
        for conn in std::mem::take(&mut self.queues.waiting) {
            if let Some(client) = self.all.get_mut(&conn) {
                client.waiting = false;
                self.queues.schedule(client);
            }
        }
    }

    /// Hands each connection's new bytes to its shard, in one piece.
    pub fn flush(&mut self, now: Now, effects: &mut Vec<Effect>) {
        let mut to_flush = std::mem::take(&mut self.queues.to_flush);
        let held_bytes_max = UNSENT_BYTES_TOTAL_MAX / self.all.len().max(1);
        for conn in to_flush.drain(..) {
            let Some(client) = self.all.get_mut(&conn) else {
                continue;
            };
            if client.held.is_some() && client.outbox.bytes.len() > held_bytes_max {
                self.queues.close(client);
            }
            let outbox = &mut client.outbox;
            outbox.listed = false;
            if outbox.is_overdrawn() {
                let why =
                    format!("it went on for over {OVERDRAFT_BYTES_MAX} bytes without reading them");
                self.evict(conn, &why, now, effects);
                continue;
            }
            let repaid = outbox.debt.min(outbox.credit);
            (outbox.debt, outbox.credit) = (outbox.debt - repaid, outbox.credit - repaid);
            let ready = match &mut client.held {
                Some(held) => &mut held.sendable,
                None => &mut outbox.bytes,
            };
            if !ready.is_empty() || outbox.credit >= BACKLOG_BYTES_MAX / 4 {
                if outbox.at_shard == 0 {
                    outbox.progress_at = now.elapsed;
                }
                let bytes = match ready.capacity() {
                    ..=OUTBOX_BYTES_KEPT => bytes::Bytes::copy_from_slice(ready),
                    _ => std::mem::take(ready).into_boxed_slice().into(),
                };
                ready.clear();
                outbox.at_shard += bytes.len();
                self.at_shards += bytes.len();
                let credit = std::mem::take(&mut outbox.credit);
                effects.push(Effect::Socket(conn, Outbound::Send { bytes, credit }));
            }
            // A large remainder stays on the books: the shard would hold it outside every limit.
            if client.phase == Phase::Done && !client.outbox.is_paused() {
                effects.push(Effect::Socket(conn, Outbound::Close));
                self.remove(conn);
            }
        }
        self.queues.to_flush = to_flush;
    }

    /// Closes connections that never shook hands, or that have stopped reading.
    pub fn evict_stalled(&mut self, now: Now, effects: &mut Vec<Effect>) {
        let congested = self.are_congested();
        let stalled = |client: &Client| {
            let outbox = &client.outbox;
            let patience = if congested {
                STALL_UNDER_PRESSURE
            } else {
                client.timeout
            };
            let blocked = outbox.is_paused() || (congested && outbox.at_shard > 0);
            let overdue = |deadline: Duration| deadline <= now.elapsed;
            match client.phase {
                Phase::Greeting { deadline } if overdue(deadline) => {
                    Some(("no handshake came", client.timeout))
                }
                _ if blocked && overdue(outbox.progress_at + patience) => {
                    Some(("it read nothing", patience))
                }
                _ => None,
            }
        };
        let mut evicted: Vec<_> = self
            .all
            .values()
            .filter_map(|client| Some((client.conn, stalled(client)?)))
            .collect();
        evicted.sort_unstable();
        for (conn, (what, time)) in evicted {
            self.handshakes_missed +=
                u64::from(matches!(self.all[&conn].phase, Phase::Greeting { .. }));
            self.evict(
                conn,
                &format!("{what} for {} ms", time.as_millis()),
                now,
                effects,
            );
        }
    }

    fn evict(&mut self, conn: ConnId, why: &str, now: Now, effects: &mut Vec<Effect>) {
        let (peer, unsent) = (self.all[&conn].peer, self.all[&conn].outbox.unsent());
        warn_throttled!(
            self.evictions,
            now,
            "closing {peer}, with {unsent} bytes unsent: {why}"
        );
        self.remove(conn);
        effects.push(Effect::Socket(conn, Outbound::Abort));
    }
}
