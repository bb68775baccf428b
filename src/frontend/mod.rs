//! The front end owns the client connections: their frames, handshakes, identities, pipelines, reads,
//! watches, replies and holds. Its clients see committed state only.
//!
//! It decides nothing about order. It sends the sequencer requests, through [`Context`], and is told
//! of committed txns and of changes in this member's role.

mod answer;
mod audit;
mod auth;
mod backlog;
mod client;
mod clients;
mod connection_throttle;
mod context;
mod deferred;
mod dialect;
mod events;
mod fan_out;
mod handshake;
mod hold;
mod listing;
mod load;
mod login;
mod long_reply;
mod notifier;
mod outbox;
mod pace;
mod pipeline;
mod prefetch;
mod pressure;
mod queues;
mod read;
mod reply;
mod send;
mod sessions;
mod statistics;
mod turn;
mod usage;
mod words;

use std::time::Duration;

pub use self::audit::Audit;
use self::auth::Authenticator;
use self::backlog::Frames;
use self::client::Client;
use self::clients::Clients;
use self::connection_throttle::ConnectionThrottle;
pub use self::context::Context;
use self::fan_out::FanOut;
use self::handshake::Handshakes;
use self::hold::Hold;
use self::load::Load;
use self::notifier::Notifier;
use self::pace::{RateLimits, WriteWindow};
use self::pressure::Totals;
use self::queues::Queue;
use self::reply::Applied;
use self::sessions::Sessions;
use self::turn::Turn;
use self::usage::Usage;
use self::words::{Word, Words};
use crate::commands::{ClientCounts, ConnectionFacts, Restraint, Window};
use crate::config::Config;
use crate::hard_state::Passwords;
use crate::id::{ConnId, ServerId, SessionId, Zxid};
use crate::limits::{IN_FLIGHT_BYTES_MAX, LONG_REPLIES_MAX, PASS_WORK_MAX, TURN_WORK_MAX};
use crate::metrics::Metrics;
use crate::mode::Mode;
use crate::sasl;
use crate::sequencer::Term;
use crate::state::{ApplyHooks, State};
use crate::time::{Now, Throttle, warn_throttled};
use crate::transport::{Inbound, Sockets};
use crate::tree::Prefetch;
use crate::txn::Txn;
use crate::watch::Watches;
use crate::wire::jute::Reader;
use crate::wire::records::Stat;

pub struct FrontEnd {
    clients: Clients,
    watches: Watches,
    fan_out: FanOut,
    sessions: Sessions,
    handshakes: Handshakes,
    throttle: Option<ConnectionThrottle>,
    rates: RateLimits,
    write_window: WriteWindow,
    totals: Totals,
    /// Invariant: a connection's outbox is held only while this is set.
    hold: Option<Hold>,
    /// Whether the leader under which this member last served is ZooKeeper.
    follows_zookeeper: bool,
    authenticator: Authenticator,
    words: Words,
    audit: Option<Audit>,
    load: Load,
    prefetch: Prefetch,
    /// Of the txn being applied.
    stats: Vec<Stat>,
    size_warnings: Throttle,
}

impl FrontEnd {
    /// `user` is the account that the server runs as.
    pub fn new(server: ServerId, config: &Config, user: &str, now: Now) -> FrontEnd {
        FrontEnd {
            clients: Clients::default(),
            watches: Watches::default(),
            sessions: Sessions::new(server, config.tick, now),
            fan_out: FanOut::default(),
            handshakes: Handshakes::default(),
            throttle: (config.throttles.connections)
                .map(|it| ConnectionThrottle::new(it, now.elapsed)),
            rates: RateLimits::new(&config.throttles.rate_limits),
            write_window: WriteWindow::new((IN_FLIGHT_BYTES_MAX / 2).min(config.memory().0 / 64)),
            totals: Totals::new(config),
            hold: None,
            follows_zookeeper: false,
            authenticator: Authenticator::default(),
            words: Words::default(),
            audit: config.monitoring.audit.then(|| Audit::new(user)),
            load: Load::default(),
            prefetch: Prefetch::default(),
            stats: Vec::new(),
            size_warnings: Throttle::default(),
        }
    }

    pub fn use_sasl(&mut self, server: Option<sasl::Server>) {
        self.authenticator = Authenticator::new(server);
    }

    /// Takes in what a shard says of a connection. Requests only queue here, until its turn.
    #[inline]
    pub fn hear(&mut self, conn: ConnId, event: Inbound, cx: &mut Context<'_>) {
        match event {
            Inbound::Opened(peer) => self.clients.admit(conn, peer, cx.config, cx.now),
            Inbound::Closed => {
                let was_open = self.clients.get(conn).is_some_and(Client::is_open);
                cx.metrics.counts.hang_ups += u64::from(was_open);
                // A client may send its last request, often a close, and hang up at once.
                self.take_turn(conn, true, cx);
                self.clients.remove(conn, cx.now);
            }
            event => {
                self.clients.update(conn, |client, others| match event {
                    Inbound::Opened(_) | Inbound::Closed => unreachable!("they are matched above"),
                    Inbound::Secured(subject) => client.login.note_tls(subject, cx.config),
                    Inbound::Frames(bytes) => {
                        self.sessions.touch(client, cx);
                        cx.metrics.counts.bytes_received += bytes.len() as u64;
                        prefetch::arrivals(&bytes, client, &mut self.prefetch, &cx.state.tree);
                        let arrived = cx.now.elapsed;
                        if is_too_large(&bytes, others + Usage::of(client), cx.config) {
                            cx.metrics.counts.large_requests_refused += 1;
                            client.refuse("its request would take those in progress past largeRequestMaxBytes");
                        }
                        client.backlog.push(Frames { bytes, arrived });
                        client.request_turn();
                    }
                    Inbound::Unfinished(bytes) => client.backlog.note_unfinished(bytes),
                    Inbound::Sent(len) => send::note_sent(client, len, &mut self.sessions, cx),
                    Inbound::Word(word) => {
                        (self.words).take_in(client, &String::from_utf8_lossy(&word), None, cx.config)
                    }
                    Inbound::TraceMask(mask) => self.words.take_in(client, "stmk", Some(mask), cx.config),
                    Inbound::Garbled(why) => {
                        warn_throttled!(self.size_warnings, cx.now, "closing {}: {why}", client.peer());
                        client.backlog.end();
                        client.request_turn();
                    }
                    Inbound::BadLength(len) => {
                        let (peer, max) = (client.peer(), cx.config.frame_bytes_max);
                        warn_throttled!(
                            self.size_warnings,
                            cx.now,
                            "closing {peer}: it announced a frame of {len} bytes, and jute.maxbuffer allows 0 to {max}"
                        );
                        client.backlog.end();
                        client.request_turn();
                    }
                });
            }
        }
    }

    /// Whatever clients had sent by `read_through` has been read.
    pub fn tick(&mut self, read_through: Duration, cx: &mut Context<'_>) {
        while let Some(session) = self.sessions.pop_expired_local(read_through, cx.now) {
            cx.metrics.counts.sessions_expired += 1;
            self.clients.close_session(session);
        }
        self.load.tick(cx.now.elapsed);
        self.write_window.tick(self.clients.take_answered_bytes());
        pressure::tick(&mut self.clients, &mut self.sessions, &mut self.load, cx);
    }

    /// Gives connections their turns, up to a bound on work: first those whose last turn cost little,
    /// then those in line with large writes, and then the rest. Each kind has a budget of its own.
    pub fn serve(&mut self, cx: &mut Context<'_>) {
        self.prefetch.run(&cx.state.tree);
        let usage = self.clients.usage();
        let is_throttled =
            (cx.config.throttles.requests_max).is_some_and(|max| usage.requests >= max);
        let has_room = cx.has_room() && usage.write_bytes < IN_FLIGHT_BYTES_MAX && !is_throttled;
        if has_room || !cx.has_leader() {
            self.clients
                .drain(Queue::Room, |client| match client.pace.restraint {
                    Some(Restraint::LongReads) if usage.long_replies >= LONG_REPLIES_MAX => {
                        client.wait_for_room()
                    }
                    _ => client.request_turn(),
                });
        }
        for (queue, work_max) in [
            (Queue::Light, PASS_WORK_MAX),
            (Queue::Line, TURN_WORK_MAX),
            (Queue::Heavy, TURN_WORK_MAX),
        ] {
            let (is_line, mut work) = (matches!(queue, Queue::Line), 0);
            loop {
                (self.handshakes).advance(&mut self.clients, &mut self.sessions, cx);
                let may_go_on = work < work_max && (!is_line || self.has_room_for_line(cx));
                let Some(conn) = may_go_on.then(|| self.clients.pop(queue)).flatten() else {
                    break;
                };
                let is_first = is_line || self.clients.queues().len(Queue::Line) == 0;
                work += self.take_turn(conn, is_first, cx);
            }
        }
    }

    fn has_room_for_line(&self, cx: &Context<'_>) -> bool {
        let has_window = self.clients.usage().write_bytes < self.write_window.bytes();
        has_window && cx.has_room() && cx.has_room_to_spare()
    }

    /// `is_first` says that nobody is in line before it. Returns the work done.
    fn take_turn(&mut self, conn: ConnId, is_first: bool, cx: &mut Context<'_>) -> usize {
        let work = self.clients.update(conn, |client, others| {
            if client.greeting_deadline().is_some() {
                let (hold, throttle) = (self.hold.as_ref(), self.throttle.as_mut());
                (self.handshakes).begin(client, &mut self.sessions, hold, throttle, cx);
            }
            if client.outbox.is_held() {
                let hold = self
                    .hold
                    .as_ref()
                    .expect("an outbox is held only in a hold");
                return hold.answer_pings(client);
            }
            let limits = &cx.config.throttles.rate_limits;
            let turn = Turn {
                rates: &mut self.rates,
                rate_limit: RateLimits::find(limits, client.login.identities()),
                write_window: if is_first {
                    self.write_window.bytes()
                } else {
                    0
                },
                client,
                others,
                watches: &mut self.watches,
                sessions: &mut self.sessions,
                authenticator: &mut self.authenticator,
                audit: self.audit.as_mut(),
                load: &mut self.load,
                words: &mut self.words,
                cx,
            };
            turn.run()
        });
        work.unwrap_or(0)
    }

    /// What must hear a txn while it is applied. [`FrontEnd::note_applied`] follows.
    #[inline]
    pub fn notifier<'a>(&'a mut self, zxid: Zxid, metrics: &'a mut Metrics) -> impl ApplyHooks {
        self.stats.clear();
        Notifier {
            zxid,
            watches: &mut self.watches,
            fan_out: &mut self.fan_out,
            stats: &mut self.stats,
            metrics,
            load: &mut self.load,
        }
    }

    /// Puts the events of the txns so far in the outboxes. It must come before any other call but
    /// the two for applying a txn.
    #[inline]
    pub fn queue_events(&mut self, metrics: &mut Metrics) {
        self.fan_out.finish(&mut self.clients, metrics);
    }

    #[inline]
    pub fn note_applying(&self, txn: &Txn<'_>, state: &State) {
        if let Some(audit) = &self.audit {
            audit.note_applying(txn, state);
        }
    }

    /// `did_fit` is false if the tree rejected the txn.
    #[inline]
    pub fn note_applied(&mut self, txn: &Txn<'_>, did_fit: bool, cx: &mut Context<'_>) {
        if let Some(audit) = &mut self.audit {
            audit.note_applied(txn, cx.has_leader());
        }
        let Some(conn) = self.clients.of_session(txn.header.session) else {
            return;
        };
        self.fan_out.catch_up(conn, &mut self.clients, cx.metrics);
        let zxid = txn.header.zxid;
        let applied = Applied {
            txn,
            stats: &self.stats,
            may_answer: did_fit && self.hold.as_ref().is_none_or(|it| it.may_have_sent(zxid)),
        };
        self.clients.update(conn, |client, _| {
            if client.handshake().is_none() {
                reply::note_txn(client, applied, &mut self.watches, cx);
            } else if reply::note_txn_of_handshake(client, txn) {
                self.handshakes.go_on_after(zxid, conn);
            }
        });
        (self.totals).enforce(&mut self.clients, &mut self.watches, cx.now);
    }

    pub fn note_synced(&mut self, conn: ConnId, cx: &mut Context<'_>) {
        self.clients.update(conn, |client, _| {
            if client.handshake().is_some() {
                self.handshakes.go_on_after(Zxid::ZERO, conn);
            } else if client.is_open() && !client.outbox.is_held() {
                answer::answer_sync(client, &mut self.watches, cx);
            }
        });
    }

    pub fn note_revalidated(&mut self, session: SessionId, valid: bool, cx: &Context<'_>) {
        (self.handshakes).note_verdict(session, valid, &mut self.clients, cx);
    }

    pub fn note_serving(&mut self, term: &Term, cx: &mut Context<'_>) {
        self.follows_zookeeper = term.is_zookeepers;
        self.audit.iter_mut().for_each(Audit::confirm);
        self.note_passwords(term.passwords, cx);
        if term.is_zookeepers {
            self.clients.update_all(|client| {
                if client.dialect.has_keeper_writes() {
                    client.refuse("it was promised Keeper's writes, which the new leader lacks");
                }
            });
        }
        if cx.mode() == Some(Mode::Leader) && !cx.ensemble().leader_serves {
            self.let_clients_go();
        } else if let Some(hold) = self.hold.take() {
            hold.end(term, &mut self.clients, self.audit.as_mut(), cx);
            self.audit.iter_mut().for_each(Audit::note_stopped);
        }
    }

    pub fn note_stopped(&mut self, had_leader: bool, cx: &mut Context<'_>) {
        self.handshakes = Handshakes::default();
        let Some(contact) = cx.contact().filter(|_| cx.config.ensemble.is_some()) else {
            return self.let_clients_go();
        };
        if had_leader {
            assert!(self.hold.is_none(), "a hold ends when the member serves");
            self.hold = Some(Hold::begin(
                contact,
                self.follows_zookeeper,
                &mut self.clients,
                cx,
            ));
            self.enforce_hold(cx);
        }
        match &self.hold {
            Some(hold) => hold.report_sessions(&self.clients, cx),
            None => self.let_clients_go(),
        }
    }

    pub fn note_passwords(&mut self, passwords: Passwords, cx: &Context<'_>) {
        if self.sessions.follow_passwords(passwords, cx) {
            if self.clients.have_sessions() {
                tracing::info!("session passwords change, so every client must connect again");
            }
            self.clients.close_all_sessions();
        }
    }

    pub fn note_state_replaced(&mut self, old: &State, new: &State, is_restore: bool) {
        self.audit.iter_mut().for_each(Audit::doubt);
        match is_restore {
            true => self.let_clients_go(),
            false => hold::note_state_replaced(old, new, &mut self.clients, &mut self.watches),
        }
    }

    /// It must run before any held connection has a turn.
    pub fn enforce_hold(&mut self, cx: &Context<'_>) {
        if (self.hold.as_mut()).is_some_and(|hold| !hold.enforce(&mut self.clients, cx)) {
            self.let_clients_go();
        }
    }

    /// Ends any hold, and closes every connection that has a session.
    pub fn let_clients_go(&mut self) {
        self.hold = None;
        self.audit.iter_mut().for_each(Audit::note_stopped);
        self.clients.close_all_sessions();
    }

    /// Ends a pass: sends the replies and events. Returns whether another is needed at once.
    pub fn flush(&mut self, sockets: &mut impl Sockets, cx: &mut Context<'_>) -> bool {
        (self.totals).enforce(&mut self.clients, &mut self.watches, cx.now);
        send::flush(&mut self.clients, &mut self.sessions, sockets, cx);
        // In steps, since one connection may have held millions of watches.
        let mut budget = TURN_WORK_MAX;
        (self.clients).forget_departed(|conn| self.watches.forget(conn, &mut budget));
        self.clients.have_work()
            || (self.clients.queues().len(Queue::Line) > 0 && self.has_room_for_line(cx))
    }

    /// Each is to be answered with [`FrontEnd::answer_word`].
    pub fn take_words(&mut self) -> Vec<Word> {
        self.words.take_fresh()
    }

    pub fn answer_word(&mut self, conn: ConnId, text: Vec<u8>) {
        self.words.note_answered();
        self.clients
            .update(conn, |client, _| words::answer(client, text));
    }

    /// Closes an even share of the connections that have a session, and returns how many.
    pub fn shed(&mut self, percent: u8) -> usize {
        let (mut seen, mut closed) = (0, 0);
        self.clients.update_all(|client| {
            if client.is_open() && client.session.id != SessionId::NONE {
                seen += 1;
                if (seen * usize::from(percent) + 50) / 100 > closed {
                    closed += 1;
                    client.close();
                }
            }
        });
        closed
    }

    pub fn reset_statistics(&mut self) {
        (self.clients).update_all(|client| client.statistics = Default::default());
    }

    pub fn client_counts(&self) -> ClientCounts {
        self.clients.counts()
    }

    pub fn local_sessions(&self) -> usize {
        self.sessions.local_count()
    }

    pub fn watches(&self) -> &Watches {
        &self.watches
    }

    pub fn load(&self) -> &Window {
        self.load.last_window()
    }

    pub fn connections(&self) -> impl Iterator<Item = ConnId> {
        self.clients.iter().map(Client::conn)
    }

    pub fn describe(&self, conn: ConnId, now: Now) -> Option<ConnectionFacts> {
        Some(self.clients.get(conn)?.describe(now.elapsed))
    }

    pub fn session_of(&self, conn: ConnId) -> Option<SessionId> {
        Some(self.clients.get(conn)?.session.id)
    }

    #[cfg(test)]
    pub fn held_sessions(&self) -> impl Iterator<Item = SessionId> {
        let held = self.clients.iter().filter(|it| it.outbox.is_held());
        held.map(|client| client.session.id)
    }
}

/// Whether one of `frames` is a large request, and too many bytes of requests are in progress for it.
#[inline]
fn is_too_large(frames: &[u8], usage: Usage, config: &Config) -> bool {
    let Some(threshold) = config.throttles.large_request_bytes else {
        return false;
    };
    let (mut input, mut in_progress) =
        (Reader::new(frames), usage.write_bytes + usage.backlog_bytes);
    let mut large = std::iter::from_fn(|| input.bytes().ok()).filter(|it| it.len() > threshold);
    large.any(|frame| {
        in_progress += frame.len();
        in_progress > config.throttles.large_requests_bytes_max
    })
}
