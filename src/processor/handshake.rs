//! Opening and resuming sessions.

use std::time::Duration;

use super::client::{Join, Phase};
use super::{Core, Processor};
use crate::id::{ConnId, SessionId, Zxid};
use crate::metrics::{Answered, Mode};
use crate::session::Owner;
use crate::wire::codes::op;
use crate::wire::handshake::{ConnectReply, ConnectRequest};
use crate::wire::jute::Reader;
use crate::wire::quorum::Forwarded;

impl Processor {
    /// Handles a connection's first frame, if it has come.
    pub(super) fn greet(&mut self, conn: ConnId) {
        let Some(client) = self.clients.all.get_mut(&conn) else {
            return;
        };
        let (core, queues) = (&mut self.core, &mut self.clients.queues);
        if core.is_connected() && !core.zab.has_room() {
            return queues.wait(client);
        }
        let Some((frames, _)) = client.backlog.front_mut() else {
            return;
        };
        let first = frames.clone();
        let frame = Reader::new(&first)
            .bytes()
            .expect("the shard passes whole frames");
        let request = ConnectRequest::decode(frame);
        let timeout = (request.as_ref().map_or(Duration::ZERO, |it| it.timeout))
            .min(core.config.session_timeout_max)
            .max(core.config.session_timeout_min);
        if core.hold_deadline(timeout) > Some(core.now.elapsed) {
            return queues.wait(client);
        }
        client.handshake = frames.split_to(4 + frame.len());
        client.outbox.credit += 4 + frame.len();
        core.note_request(client);
        core.metrics.counts.handshakes += 1;

        let Ok(request) = request else {
            return core.refuse(
                client,
                queues,
                format_args!("its first frame is not a handshake"),
            );
        };
        if let Err(why) = core.can_serve(&request) {
            return core.refuse(client, queues, format_args!("{why}"));
        }
        let is_new = request.session == SessionId::NONE;
        let is_live = |id| core.state.sessions.contains_key(&id) || core.local_sessions.is_live(id);
        let (session, step) = match request.password.unwrap_or_default() {
            _ if is_new => (core.session_ids.next(is_live), Join::Creating),
            password if core.passwords.accepts(request.session, password) => {
                (request.session, Join::Resuming)
            }
            _ => (SessionId::NONE, Join::Refusing),
        };
        let read_only = request.read_only.map(|_| core.mode == Some(Mode::ReadOnly));
        client.phase = Phase::Joining { read_only, step };
        (client.session, client.timeout) = (session, timeout);
        if step == Join::Refusing {
            return match core.is_connected() {
                true => core.zab.sync(conn, Forwarded::sync()),
                false => self.joining.push_back((Zxid::ZERO, conn)),
            };
        }
        if is_new || request.password == Some(&core.passwords.issue(session)) {
            client.heard_at = Some(core.now.elapsed);
        }
        client.is_local = match is_new {
            true => core.zab.ensemble().local_sessions,
            false => core.local_sessions.is_live(session),
        };
        if client.is_local {
            core.local_sessions
                .track(session, timeout, Owner::Here, core.now);
            // Its last connection may have sent writes that are still in flight.
            let in_flight = match core.is_connected() {
                true => core.zab.journal().last,
                false => Zxid::ZERO,
            };
            self.joining.push_back((in_flight, conn));
        } else if is_new {
            core.submit_session(session, timeout.as_millis() as i32);
        } else {
            if core.zab.leads() {
                core.expiry
                    .renew(session, timeout, Some(Owner::Here), core.now);
            }
            core.zab.revalidate(session, timeout);
            *self.revalidations.entry(session).or_default() += 1;
        }
        self.clients.close_session(session);
        self.clients.by_session.insert(session, conn);
    }

    /// The leader has said whether a session may resume here.
    pub(super) fn revalidated(&mut self, session: SessionId, valid: bool) {
        // An earlier answer is for a connection that this one has displaced, and may be stale.
        if let Some(left @ 2..) = self.revalidations.remove(&session) {
            self.revalidations.insert(session, left - 1);
            return;
        }
        let Some(&conn) = self.clients.by_session.get(&session) else {
            return;
        };
        let client = self
            .clients
            .all
            .get_mut(&conn)
            .expect("a session's connection is open");
        if matches!(client.phase, Phase::Joining { .. }) {
            if !valid {
                client.session = SessionId::NONE;
                self.clients.by_session.remove(&session);
            }
            self.joining.push_back((self.core.zab.journal().last, conn));
        }
    }

    /// Answers the handshakes whose wait is over.
    pub(super) fn finish_joins(&mut self) {
        let core = &mut self.core;
        while let Some((after, conn)) = self
            .joining
            .pop_front_if(|(after, _)| *after <= core.state.zxid)
        {
            let Some(client) = self.clients.all.get_mut(&conn) else {
                continue;
            };
            let Phase::Joining { read_only, step } = client.phase else {
                continue;
            };
            let (session, timeout) = (client.session, client.timeout);
            let is_global = core.state.sessions.contains_key(&session);
            // The txn closes the session's older connection on any member, whatever elections come.
            if step == Join::Resuming && is_global && core.mode != Some(Mode::Standalone) {
                if !core.zab.has_room() {
                    return self.joining.push_front((after, conn));
                }
                let step = Join::Moving;
                client.phase = Phase::Joining { read_only, step };
                core.submit_no_op(session);
                continue;
            }
            client.handshake = Default::default();
            let reply = if client.is_local || is_global {
                client.phase = Phase::Open;
                // The client could not ping while it waited. But a touch also says that the client
                // has its password, which this reply may be the first to bring.
                if client.heard_at.is_some() {
                    core.touch(client);
                }
                self.clients.queues.schedule(client);
                ConnectReply {
                    timeout,
                    session,
                    password: core.passwords.issue(session),
                }
            } else {
                self.clients.queues.close(client);
                // It expired while this member stood still. Its client never had it, and may ask
                // again, whereas one that is told of an expiry gives up.
                if step == Join::Creating {
                    continue;
                }
                ConnectReply::EXPIRED
            };
            client.outbox.push(|out| reply.encode(read_only, out));
            core.metrics.counts.traffic.packets_sent += 1;
            client.activity.packets_sent += 1;
            client.activity.last = Some(Answered {
                op: op::CREATE_SESSION,
                zxid: Zxid::UNKNOWN,
                at: core.now.elapsed,
            });
        }
    }
}

impl Core {
    fn can_serve(&self, request: &ConnectRequest<'_>) -> Result<(), String> {
        let ensemble = self.zab.ensemble();
        let is_local = match request.session {
            SessionId::NONE => ensemble.local_sessions,
            session => self.local_sessions.is_live(session),
        };
        // A Java leader shows its clients the start of its epoch, which is no txn.
        let (seen, applied) = (
            request.last_zxid_seen,
            self.state.zxid.max(Zxid::new(self.zab.epoch(), 0)),
        );
        Err(match self.mode {
            None => "this member has no leader".into(),
            Some(Mode::Leader) if !ensemble.leader_serves => {
                "this member leads, and leaderServes is no".into()
            }
            Some(Mode::ReadOnly) if request.read_only != Some(true) => {
                "it does not allow a read-only server".into()
            }
            Some(Mode::ReadOnly) if !is_local => {
                "a read-only server has only local sessions; see localSessionsEnabled".into()
            }
            _ if seen > applied.0 as i64 => {
                format!(
                    "it has seen txn {seen:#x} and this server is at {applied}; restart the client if the data was replaced"
                )
            }
            _ => return Ok(()),
        })
    }
}
