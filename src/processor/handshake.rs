//! Opening and resuming sessions.

use bytes::Buf;

use super::Processor;
use super::client::Phase;
use super::proposals::Origin;
use crate::id::{ConnId, SessionId};
use crate::session;
use crate::wire::handshake::{ConnectReply, ConnectRequest};
use crate::wire::jute::Reader;

impl Processor {
    /// Handles a connection's first frame, if it has come.
    pub(super) fn greet(&mut self, conn: ConnId) {
        let Some(client) = self.clients.all.get_mut(&conn) else {
            return;
        };
        let (core, queues) = (&mut self.core, &mut self.clients.queues);
        if !core.proposals.has_room() {
            return queues.wait(client);
        }
        let Some((frames, _)) = client.backlog.front_mut() else {
            return;
        };
        let first = frames.clone();
        let frame = Reader::new(&first)
            .bytes()
            .expect("the shard passes whole frames");
        frames.advance(4 + frame.len());
        client.outbox.credit += 4 + frame.len();
        core.metrics.packets_received += 1;

        let Ok(request) = ConnectRequest::decode(frame) else {
            return core.refuse(
                client,
                queues,
                format_args!("its first frame is not a handshake"),
            );
        };
        let (seen, applied) = (request.last_zxid_seen, core.state.zxid);
        if seen > applied.0 as i64 {
            let why = format_args!(
                "it has seen txn {seen:#x} and this server is at {applied}; restart the client if the data was replaced"
            );
            return core.refuse(client, queues, why);
        }
        let timeout = request
            .timeout
            .min(core.config.session_timeout_max)
            .max(core.config.session_timeout_min);
        let is_new = request.session == SessionId::NONE;
        let session = if is_new {
            core.session_ids.next()
        } else {
            request.session
        };
        client.phase = Phase::Joining {
            read_only: request.read_only.map(|_| false),
        };
        client.timeout = timeout;
        if is_new {
            let origin = Origin {
                session,
                cxid: 0,
                conn: None,
            };
            core.propose(origin, |prepare| {
                prepare.create_session(timeout.as_millis() as i32)
            });
        }
        let proven = is_new || request.password == Some(&session::password(session));
        if proven {
            client.session = session;
            if is_new || core.expiry.is_live(session) {
                core.expiry.track(session, timeout, core.now);
            }
        }
        // As in ZooKeeper, even a wrong password displaces the session's older connection.
        self.clients.close_session(session);
        if proven {
            self.clients.by_session.insert(session, conn);
        }
        // A resumed session waits too: its last connection may have left writes in flight.
        self.joining.push_back((self.core.proposals.last, conn));
    }

    /// Answers the handshakes whose wait is over.
    pub(super) fn finish_joins(&mut self) {
        let core = &mut self.core;
        while let Some((_, conn)) = self
            .joining
            .pop_front_if(|(after, _)| *after <= core.state.zxid)
        {
            let Some(client) = self.clients.all.get_mut(&conn) else {
                continue;
            };
            let Phase::Joining { read_only } = client.phase else {
                continue;
            };
            let (session, timeout) = (client.session, client.timeout);
            let reply = if core.state.sessions.contains_key(&session) {
                // The client could not ping while it waited.
                core.expiry.touch(session, core.now);
                client.phase = Phase::Open;
                self.clients.queues.schedule(client);
                ConnectReply {
                    timeout,
                    session,
                    password: session::password(session),
                }
            } else {
                self.clients.queues.close(client);
                ConnectReply::EXPIRED
            };
            client.outbox.push(|out| reply.encode(read_only, out));
            core.metrics.packets_sent += 1;
        }
    }
}
