//! Opening and resuming sessions.
//!
//! | Handshake                    | It is answered after                                              |
//! |------------------------------|-------------------------------------------------------------------|
//! | a new session                | its txn has applied, or at once if the session is local           |
//! | a resume                     | the leader's verdict, the txns in flight, and the txn of the move |
//! | a resume on a lone server    | the txns in flight                                                |
//! | a wrong password             | a sync                                                            |

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;

use super::Context;
use super::backlog::Frames;
use super::client::{Client, Handshake, Session, Step};
use super::clients::Clients;
use super::connection_throttle::ConnectionThrottle;
use super::hold::Hold;
use super::sessions::Sessions;
use crate::id::{ConnId, SessionId, Zxid};
use crate::mode::Mode;
use crate::sequencer::Request;
use crate::wire::handshake::{ConnectReply, ConnectRequest};
use crate::wire::jute::Reader;
use crate::wire::quorum::Forwarded;

#[derive(Default)]
pub struct Handshakes {
    /// Each goes on once its txn has applied.
    due: VecDeque<(Zxid, ConnId)>,
    /// How many verdicts the leader still owes about each session that wants to resume.
    verdicts_owed: HashMap<SessionId, u32>,
}

impl Handshakes {
    /// Takes in a connection's first frame, if it has come.
    pub fn begin(
        &mut self,
        client: &mut Client,
        sessions: &mut Sessions,
        hold: Option<&Hold>,
        throttle: Option<&mut ConnectionThrottle>,
        cx: &mut Context<'_>,
    ) {
        if cx.has_leader() && !cx.has_room() {
            return client.wait_for_room();
        }
        let Some(Frames { mut bytes, arrived }) = client.backlog.pop() else {
            return;
        };
        let first = bytes.clone();
        let frame = Reader::new(&first)
            .bytes()
            .expect("a shard passes whole frames");
        let request = ConnectRequest::decode(frame);
        let timeout = (request.as_ref().map_or(Duration::ZERO, |it| it.timeout))
            .min(cx.config.session_timeout_max)
            .max(cx.config.session_timeout_min);
        if hold.is_some_and(|hold| hold.deadline(timeout) > cx.now.elapsed) {
            client.backlog.put_back(Frames { bytes, arrived });
            return client.wait_for_room();
        }
        let framed = bytes.split_to(size_of::<u32>() + frame.len());
        client.backlog.put_back(Frames { bytes, arrived });
        client.backlog.credit(frame);
        client.statistics.note_request(cx.metrics);
        cx.metrics.counts.handshakes += 1;

        let Ok(request) = request else {
            return client.refuse("its first frame is not a handshake");
        };
        if let Some(why) = objection(&request, sessions, cx) {
            return client.refuse(why);
        }
        let (is_new, is_local) = (
            request.session == SessionId::NONE,
            cx.ensemble().local_sessions,
        );
        if throttle.is_some_and(|it| !it.admits(is_new, is_local, cx.now.elapsed)) {
            cx.metrics.counts.handshakes_throttled += 1;
            return client.refuse("handshakes come faster than connection_throttle_tokens allows");
        }
        cx.metrics.counts.resumes += u64::from(!is_new);
        let (session, step) = identify(&request, timeout, sessions, cx);
        let read_only = request.read_only.map(|_| cx.mode() == Some(Mode::ReadOnly));
        client.begin_handshake(
            Handshake {
                framed,
                read_only,
                step,
            },
            session,
        );
        match step {
            Step::Refusing if cx.has_leader() => {
                cx.send(Request::Sync(client.conn(), Forwarded::sync()))
            }
            Step::Refusing => self.go_on_after(Zxid::ZERO, client.conn()),
            _ if session.is_local => {
                sessions.track_local(&session, cx.now);
                // Its last connection may have sent writes that are still in flight.
                self.go_on_after(cx.last_in_flight(), client.conn());
            }
            Step::Creating => cx.send(Request::OpenSession(session.id, timeout)),
            _ => {
                cx.send(Request::ResumeSession(session.id, timeout));
                *self.verdicts_owed.entry(session.id).or_default() += 1;
            }
        }
    }

    pub fn go_on_after(&mut self, zxid: Zxid, conn: ConnId) {
        self.due.push_back((zxid, conn));
    }

    /// The leader has said whether a session may resume here.
    pub fn note_verdict(
        &mut self,
        session: SessionId,
        valid: bool,
        clients: &mut Clients,
        cx: &Context<'_>,
    ) {
        // An earlier verdict is for a connection that the present one has displaced, and may be stale.
        match self.verdicts_owed.remove(&session) {
            Some(1) => {}
            Some(owed) => {
                self.verdicts_owed.insert(session, owed - 1);
                return;
            }
            // Nobody has asked, and a handshake that went on by it would skip a step.
            None => return,
        }
        let Some(conn) = clients.of_session(session) else {
            return;
        };
        clients.update(conn, |client, _| {
            if client.handshake().is_some() {
                if !valid {
                    client.session.id = SessionId::NONE;
                }
                self.go_on_after(cx.last_in_flight(), conn);
            }
        });
    }

    /// Goes on with the handshakes whose txn has applied.
    #[inline]
    pub fn advance(
        &mut self,
        clients: &mut Clients,
        sessions: &mut Sessions,
        cx: &mut Context<'_>,
    ) {
        while let Some(&(zxid, conn)) = self.due.front()
            && zxid <= cx.state.zxid
        {
            match clients.update(conn, |client, _| take_next_step(client, sessions, cx)) {
                Some(Next::AwaitRoom) => return,
                Some(Next::AwaitTxn(zxid)) => self.go_on_after(zxid, conn),
                Some(Next::Nothing) | None => {}
            }
            self.due.pop_front();
        }
    }
}

/// The session that a handshake gets, and its first step.
fn identify(
    request: &ConnectRequest<'_>,
    timeout: Duration,
    sessions: &mut Sessions,
    cx: &Context<'_>,
) -> (Session, Step) {
    let password = request.password.unwrap_or_default();
    let (id, step) = if request.session == SessionId::NONE {
        (sessions.new_id(cx), Step::Creating)
    } else if sessions.passwords().accepts(request.session, password) {
        (request.session, Step::Resuming)
    } else {
        (SessionId::NONE, Step::Refusing)
    };
    let is_new = step == Step::Creating;
    let is_password_current = is_new || password == sessions.passwords().issue(id);
    let session = Session {
        id,
        timeout,
        is_local: if is_new {
            cx.ensemble().local_sessions
        } else {
            sessions.is_local(id)
        },
        may_have_moved: false,
        heard_at: is_password_current.then_some(cx.now.elapsed),
    };
    (session, step)
}

/// What [`Handshakes`] must still do for a handshake that has taken a step.
enum Next {
    Nothing,
    /// Try the same step again.
    AwaitRoom,
    AwaitTxn(Zxid),
}

fn take_next_step(client: &mut Client, sessions: &mut Sessions, cx: &mut Context<'_>) -> Next {
    let (conn, session) = (client.conn(), client.session);
    let Some(handshake) = client.handshake() else {
        return Next::Nothing;
    };
    let is_global = cx.state.is_session_open(session.id);
    // The txn closes the session's older connection on any member, whatever elections come.
    if handshake.step == Step::Resuming && is_global && cx.mode() != Some(Mode::Standalone) {
        if !cx.has_room() {
            return Next::AwaitRoom;
        }
        handshake.step = Step::Moving;
        cx.send(Request::MoveSession(session.id));
        // The txn does not say who asked for it, and the session may be resuming elsewhere too. So
        // the handshake waits until its own is sure to have applied, and gives up if it sees two.
        if cx.mode() == Some(Mode::Leader) {
            return Next::AwaitTxn(cx.last_in_flight());
        }
        cx.send(Request::Sync(conn, Forwarded::sync()));
        return Next::Nothing;
    }
    let (step, read_only) = (handshake.step, handshake.read_only);
    if step == Step::Moving {
        client.refuse("its leader made no txn for the move of its session");
        return Next::Nothing;
    }
    let reply = if session.is_local || is_global {
        client.open();
        // The client could not ping while it waited. But a touch also says that the client has its
        // password, which this reply may be the first to bring.
        if session.heard_at.is_some() {
            sessions.touch(client, cx);
        }
        ConnectReply {
            timeout: session.timeout,
            session: session.id,
            password: sessions.passwords().issue(session.id),
        }
    } else {
        client.close();
        // It expired while this member stood still. Its client never had it, and may ask again,
        // whereas one that is told of an expiry gives up.
        if step == Step::Creating {
            return Next::Nothing;
        }
        ConnectReply::EXPIRED
    };
    client.outbox.push(|out| reply.encode(read_only, out));
    client.statistics.note_handshake_reply(cx);
    Next::Nothing
}

/// Why this member cannot serve the client, if it cannot.
fn objection(
    request: &ConnectRequest<'_>,
    sessions: &Sessions,
    cx: &Context<'_>,
) -> Option<String> {
    let is_local = match request.session {
        SessionId::NONE => cx.ensemble().local_sessions,
        session => sessions.is_local(session),
    };
    let seen = request.last_zxid_seen;
    // A Java leader shows its clients the start of its epoch, which is no txn.
    let applied = cx.state.zxid.max(Zxid::new(cx.epoch(), 0));
    Some(match cx.mode() {
        None => "this member has no leader".into(),
        Some(Mode::Leader) if !cx.ensemble().leader_serves => {
            "this member leads, and leaderServes is no".into()
        }
        Some(Mode::ReadOnly) if request.read_only != Some(true) => {
            "it does not allow a read-only server".into()
        }
        Some(Mode::ReadOnly) if !is_local => {
            "a read-only server has only local sessions; see localSessionsEnabled".into()
        }
        _ if seen > applied.0 as i64 => format!(
            "it has seen txn {seen:#x} and this server is at {applied}; restart the client if the data was replaced"
        ),
        _ => return None,
    })
}
