//! Keeps clients through an election. `docs/ensemble.md` gives the rules and their reasons.
//!
//! A held connection is told nothing but that its pings arrived. Txns go on applying, and the
//! replies and events that they make wait in its outbox until an established leader vouches for
//! them. Closing the connection is always safe, and is the answer to every doubt.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::client::{Client, Held, Phase, Queued, Slot};
use super::clients::{Clients, Queues};
use super::read::missed_event;
use super::{Audit, Core, Processor};
use crate::id::{Epoch, SessionId, Zxid};
use crate::limits::UNSENT_BYTES_PAUSE;
use crate::metrics::Mode;
use crate::state::State;
use crate::watch::Modes;
use crate::wire::codes::{op, xid};
use crate::wire::jute::Reader;
use crate::wire::reply;
use crate::wire::request::Header;

/// How late a deadline may be noticed.
const TIMER_SLACK: Duration = Duration::from_millis(100);

pub struct Hold {
    /// Deadlines count from this last contact with a leader.
    contact: Duration,
    /// The epoch in which the writes in flight were sent, and the last txn that clients were shown.
    pub epoch: Epoch,
    shown: Zxid,
    next_deadline: Duration,
}

impl Core {
    /// When a connection with this session timeout must be let go, if connections are held.
    ///
    /// A client pings every third of its timeout, and a leader learns of that within half a tick.
    /// So the ensemble cannot have expired the session by this time.
    pub(super) fn hold_deadline(&self, timeout: Duration) -> Option<Duration> {
        let safe = (timeout * 2 / 3).saturating_sub(self.config.tick / 2 + TIMER_SLACK);
        let limit = self.zab.ensemble().hold_time.min(timeout / 3).min(safe);
        Some(self.hold.as_ref()?.contact + limit)
    }

    /// A held connection's turn: its pings are answered, and all else is put by.
    pub(super) fn take_while_held(&mut self, client: &mut Client, queues: &mut Queues) -> usize {
        let (Some(held), Some(hold)) = (&mut client.held, &self.hold) else {
            return 0;
        };
        if client.outbox.at_shard >= UNSENT_BYTES_PAUSE {
            return 0;
        }
        let mut work = 0;
        for (frames, arrived) in client.backlog.drain(..) {
            let (mut input, mut kept_from) = (Reader::new(&frames), 0);
            while let Ok(frame) = input.bytes() {
                work += 1;
                if Header::decode(frame).is_ok_and(|(header, _)| header.op == op::PING) {
                    let end = frames.len() - input.rest().len();
                    held.put_by(frames.slice(kept_from..end - 4 - frame.len()), arrived);
                    reply::reply(&mut held.sendable, xid::PING, hold.shown, |_| Ok(()));
                    (kept_from, client.outbox.credit) =
                        (end, client.outbox.credit + 4 + frame.len());
                }
            }
            held.put_by(frames.slice(kept_from..), arrived);
        }
        queues.flush_later(client);
        work
    }
}

impl Processor {
    /// This member served until now, and has lost its leader.
    pub(super) fn begin_hold(&mut self) {
        let core = &mut self.core;
        core.hold = core.zab.contact().map(|contact| Hold {
            contact,
            epoch: core.zab.epoch(),
            shown: core.state.zxid,
            next_deadline: Duration::ZERO,
        });
        self.clients.each_in_order(|client, queues| {
            match (client.phase, core.hold_deadline(client.timeout)) {
                (Phase::Greeting { .. }, _) => {}
                (Phase::Joining { .. }, Some(_)) => {
                    let (frame, now) = (std::mem::take(&mut client.handshake), core.now.elapsed);
                    client.outbox.debt += frame.len();
                    client.backlog.push_front((frame, now));
                    let deadline = now + core.config.handshake_timeout;
                    (client.phase, client.session) =
                        (Phase::Greeting { deadline }, SessionId::NONE);
                    queues.schedule(client);
                }
                (Phase::Open | Phase::Leaving, Some(deadline)) => {
                    client.held = Some(Box::new(Held {
                        deadline,
                        sendable: std::mem::take(&mut client.outbox.bytes),
                        requests: VecDeque::new(),
                    }));
                    client.outbox.progress_at = core.now.elapsed;
                    // ZooKeeper's members make no txn when a session moves.
                    client.may_have_moved |= core.follows_zookeeper && !client.is_local;
                    queues.schedule(client);
                }
                _ => queues.close(client),
            }
        });
        let Clients {
            all, by_session, ..
        } = &mut self.clients;
        by_session.retain(|&session, conn| all[conn].session == session);
        self.enforce_hold();
    }

    /// The last report of these sessions may have been lost with the link.
    pub(super) fn touch_held(&mut self) {
        let core = &mut self.core;
        for client in self.clients.all.values().filter(|it| it.held.is_some()) {
            let is_recent = |at| at + client.timeout > core.now.elapsed;
            if !client.is_local && client.heard_at.is_some_and(is_recent) {
                core.zab.touch(client.session, client.timeout);
            }
        }
    }

    /// Lets go of the connections whose time is up. It runs before any of them has a turn.
    pub(super) fn enforce_hold(&mut self) {
        let (now, core) = (self.core.now.elapsed, &mut self.core);
        let Some(hold) = core.hold.as_mut().filter(|hold| hold.next_deadline <= now) else {
            return;
        };
        hold.next_deadline = hold.contact + core.zab.ensemble().hold_time;
        if hold.next_deadline <= now || core.zab.contact().is_none() {
            return self.abandon_hold();
        }
        self.clients
            .each_in_order(|client, queues| match &client.held {
                Some(held) if held.deadline <= now => queues.close(client),
                Some(held) => hold.next_deadline = hold.next_deadline.min(held.deadline),
                None => {}
            });
    }

    pub(super) fn abandon_hold(&mut self) {
        self.core.hold = None;
        self.core.audit.iter_mut().for_each(Audit::note_stopped);
        self.clients
            .close_all(|client| !matches!(client.phase, Phase::Greeting { .. }));
    }

    /// The tree is now `self.core.state` in place of `old`, with no txns to say how.
    pub(super) fn hold_through_replacement(&mut self, old: &State) {
        let Core { state, watches, .. } = &mut self.core;
        if (state.zxid, state.tree.digest()) == (old.zxid, old.tree.digest()) {
            return;
        }
        self.clients.each_in_order(|client, queues| {
            let Some(held) = &client.held else { return };
            let watched = Vec::from_iter(
                watches
                    .of(client.conn)
                    .map(|(path, modes)| (path.to_vec(), modes)),
            );
            if !client.outbox.bytes.is_empty()
                || client.writes_in_flight() > 0
                || held.has_writes()
                || watched.iter().any(|(_, modes)| !modes.are_one_shot())
            {
                return queues.close(client);
            }
            client.may_have_moved = true;
            for (path, modes) in watched {
                let [was, is] = [old, state].map(|it| it.tree.find(&path).map(|id| &it.tree[id]));
                for mode in [Modes::DATA, Modes::CHILD]
                    .into_iter()
                    .filter(|it| it.meets(modes))
                {
                    if let Some(kind) = missed_event(mode, was, is)
                        && watches.contains(client.conn, &path, mode)
                    {
                        watches.remove(client.conn, &path, Modes::fired_by(kind));
                        (client.outbox).push(|out| reply::event(out, Zxid::UNKNOWN, kind, &path));
                    }
                }
            }
        });
    }

    /// The member serves again, and has applied all that its leader started from.
    pub(super) fn end_hold(&mut self) {
        let (core, outstanding) = (&mut self.core, &mut 0);
        let Some(hold) = core.hold.take() else { return };
        if core.mode == Some(Mode::Leader) && !core.zab.ensemble().leader_serves {
            return self.abandon_hold();
        }
        // A txn that a newer epoch's history lacks can never commit.
        let first_open = core
            .zab
            .journal()
            .open()
            .next()
            .map(|(zxid, _)| zxid.epoch());
        let are_unanswered_void = first_open.unwrap_or(core.zab.epoch()) > hold.epoch;
        let may_have_missed_zookeeper =
            core.zab.hard_state().lineage.is_open() && core.zab.epoch().0 > hold.epoch.0 + 1;
        self.clients.each_in_order(|client, queues| {
            if client.held.is_none() {
                return;
            }
            client.may_have_moved |= may_have_missed_zookeeper && !client.is_local;
            let (writes, counts) = (client.writes_in_flight(), &mut core.metrics.counts);
            let is_live = client.is_local || core.state.sessions.contains_key(&client.session);
            if !is_live || (writes > 0 && !are_unanswered_void) {
                return queues.close(client);
            }
            counts.holds_ridden += 1;
            counts.writes_resent += writes as u64;
            if let Some(audit) = &mut core.audit {
                audit.forget_last(client.session, writes);
            }
            *outstanding += client.pipeline.len();
            release(client, queues);
        });
        self.clients.outstanding -= *outstanding;
        core.audit.iter_mut().for_each(Audit::note_stopped);
    }
}

/// Opens the outbox, and has every request that is not answered taken in again.
fn release(client: &mut Client, queues: &mut Queues) {
    let mut held = client.held.take().expect("it is held");
    held.sendable.append(&mut client.outbox.bytes);
    client.outbox.bytes = held.sendable;
    let unanswered = client.pipeline.drain(..).map(|Slot { arrived, request }| {
        let frame: Bytes = match request {
            Queued::Write { frame, .. } => {
                // Its bytes were given back to the shard when it was first taken in.
                client.outbox.debt += frame.len();
                queues.write_bytes -= frame.len();
                frame
            }
            Queued::Sync(frame) | Queued::Local(frame) => {
                [&(frame.len() as u32).to_be_bytes(), &frame[..]]
                    .concat()
                    .into()
            }
        };
        (frame, arrived)
    });
    let later = held.requests.into_iter().chain(client.backlog.drain(..));
    client.backlog = unanswered.chain(later).collect();
    (client.queued_reads, client.queued_syncs, client.phase) = (0, 0, Phase::Open);
    queues.schedule(client);
}
