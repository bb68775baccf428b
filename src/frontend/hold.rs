//! Keeps clients through an election. `docs/architecture.md` gives the rules and their reasons.
//!
//! A held connection is told nothing but that its pings arrived. Txns go on applying, and the
//! replies and events that they make wait in its outbox until this member has an established leader.
//! Closing the connection is always safe, and is the answer to every doubt.

use std::time::Duration;

use super::Context;
use super::audit::Audit;
use super::backlog::Frames;
use super::client::Client;
use super::clients::Clients;
use super::read::missed_event;
use crate::id::{Epoch, Zxid};
use crate::limits::UNSENT_BYTES_PAUSE;
use crate::sequencer::{Request, Term};
use crate::state::State;
use crate::watch::{Modes, Watches};
use crate::wire::codes::xid;
use crate::wire::reply;

/// How late a deadline may be noticed.
const TIMER_SLACK: Duration = Duration::from_millis(100);

pub struct Hold {
    /// Deadlines count from this last contact with a leader.
    contact: Duration,
    /// `ringkeeper.holdTimeMs`
    time_max: Duration,
    tick: Duration,
    /// The epoch in which the writes in flight were sent.
    epoch: Epoch,
    /// The last txn that clients were shown.
    shown: Zxid,
    next_deadline: Duration,
}

impl Hold {
    /// This member served until now, and has lost its leader.
    pub fn begin(
        contact: Duration,
        was_zookeepers: bool,
        clients: &mut Clients,
        cx: &Context<'_>,
    ) -> Hold {
        clients.update_all(|client| {
            if let Some(handshake) = client.handshake() {
                let (bytes, arrived) = (handshake.framed.clone(), cx.now.elapsed);
                client.backlog.retry(Frames { bytes, arrived });
                client.undo_handshake(cx.config, cx.now);
            } else if client.outbox.has_deferred() {
                client.close();
            } else if client.is_open() || client.is_leaving() {
                client.outbox.hold(cx.now.elapsed);
                // ZooKeeper's members make no txn when a session moves.
                client.session.may_have_moved |= was_zookeepers && !client.session.is_local;
                client.request_turn();
            }
        });
        Hold {
            contact,
            time_max: cx.ensemble().hold_time,
            tick: cx.config.tick,
            epoch: cx.epoch(),
            shown: cx.state.zxid,
            next_deadline: Duration::ZERO,
        }
    }

    /// When a connection with this session timeout must be let go.
    ///
    /// A client pings every third of its timeout, and a leader learns of that within half a tick.
    /// So the ensemble cannot have expired the session by this time.
    pub fn deadline(&self, timeout: Duration) -> Duration {
        let safe = (timeout * 2 / 3).saturating_sub(self.tick / 2 + TIMER_SLACK);
        self.contact + self.time_max.min(timeout / 3).min(safe)
    }

    /// Whether a txn can be that of a held write. None was sent to a later leader.
    #[inline]
    pub fn may_have_sent(&self, zxid: Zxid) -> bool {
        zxid.epoch() <= self.epoch
    }

    /// A held connection's turn. Returns the work done.
    pub fn answer_pings(&self, client: &mut Client) -> usize {
        if client.outbox.at_shard() >= UNSENT_BYTES_PAUSE {
            return 0;
        }
        let (pings, work) = client.backlog.take_pings();
        for _ in 0..pings {
            (client.outbox)
                .push_past_hold(|out| reply::reply(out, xid::PING, self.shown, |_| Ok(())));
        }
        work
    }

    /// The last report of these sessions may have been lost with the link.
    pub fn report_sessions(&self, clients: &Clients, cx: &mut Context<'_>) {
        for client in clients.iter().filter(|it| it.outbox.is_held()) {
            let session = &client.session;
            let is_recent = |at| at + session.timeout > cx.now.elapsed;
            if !session.is_local && session.heard_at.is_some_and(is_recent) {
                cx.send(Request::Touch(session.id, session.timeout));
            }
        }
    }

    /// Closes the connections whose time is up. Returns false if that is so of the whole hold.
    pub fn enforce(&mut self, clients: &mut Clients, cx: &Context<'_>) -> bool {
        let now = cx.now.elapsed;
        if now < self.next_deadline {
            return true;
        }
        let mut next = self.contact + self.time_max;
        if next <= now || cx.contact().is_none() {
            return false;
        }
        clients.update_all(|client| match self.deadline(client.session.timeout) {
            _ if !client.outbox.is_held() => {}
            deadline if deadline <= now => client.close(),
            deadline => next = next.min(deadline),
        });
        self.next_deadline = next;
        true
    }

    /// The member serves again, and has applied all that its leader started from.
    pub fn end(
        self,
        term: &Term,
        clients: &mut Clients,
        mut audit: Option<&mut Audit>,
        cx: &mut Context<'_>,
    ) {
        // A txn that a newer epoch's history lacks can never commit.
        let are_unanswered_void = term.oldest_open_epoch > self.epoch;
        let may_have_missed_zookeeper = term.is_mixed && term.epoch.0 > self.epoch.0 + 1;
        clients.update_all(|client| {
            if !client.outbox.is_held() {
                return;
            }
            let (session, writes) = (&mut client.session, client.pipeline.writes());
            session.may_have_moved |= may_have_missed_zookeeper && !session.is_local;
            let is_live = session.is_local || cx.state.is_session_open(session.id);
            if !is_live || (writes > 0 && !are_unanswered_void) {
                return client.close();
            }
            cx.metrics.counts.holds_ridden += 1;
            cx.metrics.counts.writes_resent += writes as u64;
            if let Some(audit) = &mut audit {
                audit.forget_last(session.id, writes);
            }
            client.outbox.release();
            client.backlog.end_search();
            client.pipeline.rewind(&mut client.backlog);
            client.open();
        });
    }
}

/// The state is now `new` in place of `old`, with no txns to say how.
pub fn note_state_replaced(old: &State, new: &State, clients: &mut Clients, watches: &mut Watches) {
    if (new.zxid, new.tree.digest()) == (old.zxid, old.tree.digest()) {
        return;
    }
    clients.update_all(|client| {
        if !client.outbox.is_held() {
            return;
        }
        let conn = client.conn();
        let watched = Vec::from_iter(watches.of(conn).map(|(path, modes)| (path.to_vec(), modes)));
        if client.outbox.held_back() > 0
            || client.pipeline.writes() > 0
            || watched.iter().any(|(_, modes)| !modes.are_one_shot())
        {
            return client.close();
        }
        client.session.may_have_moved = true;
        for (path, modes) in watched {
            let [was, is] = [old, new].map(|it| it.tree.find(&path).map(|id| &it.tree[id]));
            for mode in [Modes::DATA, Modes::CHILD] {
                if mode.meets(modes)
                    && let Some(kind) = missed_event(mode, was, is)
                    && watches.contains(conn, &path, mode)
                {
                    watches.remove(conn, &path, Modes::fired_by(kind));
                    (client.outbox)
                        .push_events(|out| reply::event(out, Zxid::UNKNOWN, kind, &path));
                }
            }
        }
    });
}
