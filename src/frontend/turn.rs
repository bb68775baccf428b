//! One connection's turn: its requests in order, for as long as the limits allow.
//!
//! A write goes to the sequencer at once. A read is answered at once unless the connection has a write
//! in flight; then it queues, and is answered after that write applies and before the next does.

use std::time::Duration;

use bytes::{Buf, Bytes};

use super::Context;
use super::answer::{answer, answer_queued};
use super::audit::Audit;
use super::auth::{Authenticator, refuse_unauthenticated};
use super::backlog::Frames;
use super::client::Client;
use super::load::Load;
use super::pace::RateLimits;
use super::pipeline::PendingWrite;
use super::sessions::Sessions;
use super::usage::Usage;
use super::words::Words;
use crate::acl::{Identities, perm};
use crate::commands::Restraint;
use crate::id::Zxid;
use crate::limits::{
    HEAVY_TURN_WORK, IN_FLIGHT_BYTES_MAX, LIGHT_WRITE_BYTES, LONG_REPLIES_MAX, QUEUED_SYNCS_MAX,
    TURN_WORK_MAX, WORK_BYTES, queued_reads_max,
};
use crate::mode::Mode;
use crate::path;
use crate::sequencer::{Request, Write};
use crate::watch::Watches;
use crate::wire::codes::{Code, op};
use crate::wire::jute::Reader;
use crate::wire::quorum::Forwarded;
use crate::wire::reply::reply;
use crate::wire::request::{self, Header, Read, Route, Update};

/// All that a turn works on.
pub struct Turn<'a, 'c> {
    pub client: &'a mut Client,
    /// What the other connections hold.
    pub others: Usage,
    pub watches: &'a mut Watches,
    pub sessions: &'a mut Sessions,
    pub authenticator: &'a mut Authenticator,
    pub audit: Option<&'a mut Audit>,
    pub load: &'a mut Load,
    pub words: &'a mut Words,
    pub rates: &'a mut RateLimits,
    /// The rate limit that names it.
    pub rate_limit: Option<usize>,
    /// Its large writes may bring all connections' unanswered writes this far. It is zero while others
    /// wait in line.
    pub write_window: usize,
    pub cx: &'a mut Context<'c>,
}

/// Why a turn ends before the requests do.
enum Stop {
    /// Until one of this connection's own requests is answered, or its socket takes more.
    Blocked,
    /// For something that all connections share.
    Restrained(Restraint),
    /// Until the other connections have had a turn.
    WorkDone,
}

impl Turn<'_, '_> {
    /// Returns the work done.
    #[inline]
    pub fn run(mut self) -> usize {
        let mut work = answer_queued(self.client, self.watches, self.cx);
        self.client.pace.restraint = None;
        while self.client.is_open()
            && let Some(mut frames) = self.client.backlog.pop()
        {
            let result = self.take_frames(&mut frames, &mut work);
            self.client.backlog.put_back(frames);
            match result {
                Ok(()) => continue,
                Err(Stop::Blocked) => {}
                Err(Stop::Restrained(restraint)) => {
                    self.client.pace.restraint = Some(restraint);
                    match restraint {
                        Restraint::LargeWrites => self.client.wait_in_line(),
                        Restraint::NoRoom | Restraint::LongReads => self.client.wait_for_room(),
                        // The timer wakes it.
                        Restraint::RateLimit(_) | Restraint::SlowReader => {}
                    }
                }
                Err(Stop::WorkDone) => self.client.request_turn(),
            }
            break;
        }
        let client = self.client;
        client.pace.is_heavy = work >= HEAVY_TURN_WORK;
        let is_idle = client.backlog.is_empty() && client.pipeline.is_empty();
        if client.backlog.has_ended() && is_idle && client.handshake().is_none() {
            client.close();
        }
        work + 1
    }

    /// Leaves in `frames` those that it has not taken.
    #[inline]
    fn take_frames(&mut self, frames: &mut Frames, work: &mut usize) -> Result<(), Stop> {
        let mut rest = &frames.bytes[..];
        let mut result = Ok(());
        while !rest.is_empty() && self.client.is_open() {
            let frame = Reader::new(rest)
                .bytes()
                .expect("a shard passes whole frames");
            let (framed, after) = rest.split_at(size_of::<u32>() + frame.len());
            let taken = self.may_go_on(*work).and_then(|()| match self.rate_limit {
                None => self.take(framed, frames),
                Some(limit) => self.take_within_limit(limit, framed, frames),
            });
            match taken {
                Ok(done) => (*work, rest) = (*work + done, after),
                Err(stop) => {
                    result = Err(stop);
                    break;
                }
            }
        }
        let taken = frames.bytes.len() - rest.len();
        frames.bytes.advance(taken);
        result
    }

    #[inline]
    fn may_go_on(&self, work: usize) -> Result<(), Stop> {
        let own = self.client.pipeline.len();
        // As in ZooKeeper, the limit holds back only connections that already have their share.
        let is_over_limit = own > 0 && self.others.requests + own >= self.cx.config.outstanding_max;
        if work >= TURN_WORK_MAX {
            Err(Stop::WorkDone)
        } else if is_over_limit || self.client.outbox.is_paused() {
            Err(Stop::Blocked)
        } else {
            Ok(())
        }
    }

    #[cold]
    fn take_within_limit(
        &mut self,
        limit: usize,
        framed: &[u8],
        frames: &Frames,
    ) -> Result<usize, Stop> {
        if Header::decode(&framed[size_of::<u32>()..]).is_ok_and(|it| !may_be_throttled(it.0.op)) {
            return self.take(framed, frames);
        }
        let (limits, now) = (&self.cx.config.throttles.rate_limits, self.cx.now.elapsed);
        let reserve = || self.rates.reserve(limits, limit, now);
        if *self.client.pace.slot.get_or_insert_with(reserve) > now {
            return Err(Stop::Restrained(Restraint::RateLimit(limit)));
        }
        let unsent = self.client.outbox.unsent();
        let work = self.take(framed, frames)?;
        self.client.pace.slot = None;
        let bytes = framed.len() + self.client.outbox.unsent().saturating_sub(unsent);
        self.rates.charge_bytes(limits, limit, bytes);
        Ok(work)
    }

    /// Takes in one request, and returns the work that it cost. `framed` is a part of `frames`.
    #[inline]
    fn take(&mut self, framed: &[u8], frames: &Frames) -> Result<usize, Stop> {
        let (frame, arrived) = (&framed[size_of::<u32>()..], frames.arrived);
        let searched = self.client.login.identities().bytes_searched();
        let mut work = 1 + frame.len() / WORK_BYTES;
        match Header::decode(frame) {
            Ok((header, body)) => {
                self.client.dialect.note_request(header.op, body, self.cx);
                let dialect = self.client.dialect;
                let route = dialect.route(header.op);
                if self.client.login.is_barred() && route != Route::Auth {
                    refuse_unauthenticated(self.client, header.xid, self.cx);
                } else if self.has_waited_too_long(header.op, arrived) {
                    self.answer_without_txn(&header, Err(Code::THROTTLED), arrived)?;
                    self.client.backlog.credit(frame);
                    self.cx.metrics.counts.requests_throttled += 1;
                } else if route == Route::Write
                    && let Ok(update) = Update::decode(dialect.write_op(header.op), body)
                {
                    self.take_write(header, &update, frames.bytes.slice_ref(framed), arrived)?;
                    self.client.backlog.credit(frame);
                } else if route == Route::Sync
                    && self.cx.has_leader()
                    && Read::decode(header.op, &mut Reader::new(body)).is_ok()
                {
                    self.take_sync(&header, body, frame, arrived)?;
                } else if self.client.pace.has_read_long && self.must_wait_to_read(header.op) {
                    return Err(Stop::Restrained(Restraint::LongReads));
                } else if self.client.pipeline.is_empty() {
                    self.client.backlog.credit(frame);
                    work += self.answer_now(route, &header, body, arrived);
                } else {
                    self.queue_read(route, frame, arrived)?;
                }
            }
            Err(_) if !self.client.pipeline.is_empty() => return Err(Stop::Blocked),
            Err(_) => {
                (self.client).refuse(format!("a frame of {} bytes holds no request", frame.len()))
            }
        }
        self.client.statistics.note_request(self.cx.metrics);
        self.load.note_request(self.client, frame);
        let searched = self.client.login.identities().bytes_searched() - searched;
        Ok(work + searched / WORK_BYTES)
    }

    #[inline]
    fn has_waited_too_long(&self, op: i32, arrived: Duration) -> bool {
        let wait_max = self.cx.config.throttles.wait_max;
        // Clients ignore the answer to these, and would trust watches that they do not have.
        let may_fail =
            || may_be_throttled(op) && ![op::SET_WATCHES, op::SET_WATCHES2].contains(&op);
        wait_max.is_some_and(|max| self.cx.now.elapsed > arrived + max && may_fail())
    }

    /// Whether a read could need a long reply, while as many are being made as may be.
    fn must_wait_to_read(&self, op: i32) -> bool {
        let may_be_long = [
            op::GET_CHILDREN,
            op::GET_CHILDREN2,
            op::GET_EPHEMERALS,
            op::MULTI_READ,
            op::FILTERED_LIST,
            op::LIST_WITH_STATS_AND_DATA,
            op::LIST_RECURSIVE,
        ];
        self.others.long_replies >= LONG_REPLIES_MAX && may_be_long.contains(&op)
    }

    #[inline]
    fn answer_now(
        &mut self,
        route: Route,
        header: &Header,
        body: &[u8],
        arrived: Duration,
    ) -> usize {
        let client = &mut *self.client;
        match route {
            Route::Read | Route::Sync | Route::Write => {
                answer(client, header, body, arrived, self.watches, self.cx)
            }
            Route::Auth => {
                let work = self.authenticator.answer(client, header, body, self.cx);
                let limits = &self.cx.config.throttles.rate_limits;
                self.rate_limit = RateLimits::find(limits, client.login.identities());
                work
            }
            Route::Word => {
                self.words.take_in_session(client, body, self.cx);
                0
            }
            Route::Refused => {
                let code = |_: &mut _| Err(Code::UNIMPLEMENTED);
                (client.outbox).push(|out| reply(out, header.xid, Zxid::UNKNOWN, code));
                client.refuse(format!(
                    "opcode {} is not one for a client to send",
                    header.op
                ));
                0
            }
        }
    }

    #[inline]
    fn queue_read(&mut self, route: Route, frame: &[u8], arrived: Duration) -> Result<(), Stop> {
        let pipeline = &mut self.client.pipeline;
        // What changes or ends the connection must not overtake, or be overtaken.
        if matches!(route, Route::Auth | Route::Word | Route::Refused)
            || pipeline.reads() >= queued_reads_max(self.cx.config.frame_bytes_max)
        {
            return Err(Stop::Blocked);
        }
        pipeline.push_read(frame, arrived);
        Ok(())
    }

    fn take_sync(
        &mut self,
        header: &Header,
        body: &[u8],
        frame: &[u8],
        arrived: Duration,
    ) -> Result<(), Stop> {
        if self.is_at_request_limit() {
            return Err(Stop::Restrained(Restraint::NoRoom));
        }
        let pipeline = &mut self.client.pipeline;
        if pipeline.writes() > 0 || pipeline.syncs() >= QUEUED_SYNCS_MAX {
            return Err(Stop::Blocked);
        }
        pipeline.push_sync(frame, arrived);
        let sync = Forwarded {
            session: self.client.session.id,
            cxid: header.xid,
            op: header.op,
            body,
            identities: Identities::NONE_ENCODED,
        };
        self.cx.send(Request::Sync(self.client.conn(), sync));
        Ok(())
    }

    #[inline]
    fn take_write(
        &mut self,
        header: Header,
        update: &Update<'_>,
        framed: Bytes,
        arrived: Duration,
    ) -> Result<(), Stop> {
        if let Some(result) = self.result_without_txn(update) {
            self.answer_without_txn(&header, result, arrived)?;
            self.cx.metrics.counts.writes_refused_for_memory +=
                u64::from(result == Err(Code::QUOTA_EXCEEDED));
            if matches!(update, Update::CloseSession) {
                self.sessions.end_local(self.client.session.id);
                self.client.close();
            }
            return Ok(());
        }
        if self.client.pipeline.syncs() > 0 {
            return Err(Stop::Blocked);
        }
        if let Some(why) = self.objection(update) {
            if !self.client.pipeline.is_empty() {
                return Err(Stop::Blocked);
            }
            self.cx.metrics.counts.writes_refused += 1;
            self.client.refuse(why);
            return Ok(());
        }
        if self.client.session.is_local && update.creates_ephemeral() && self.has_room() {
            self.sessions.make_global(&mut self.client.session, self.cx);
        }
        if !self.has_room() {
            return Err(Stop::Restrained(Restraint::NoRoom));
        }
        let own_bytes = self.client.pipeline.write_bytes();
        if own_bytes + framed.len() > LIGHT_WRITE_BYTES
            && (self.others.write_bytes + own_bytes >= self.write_window
                || !self.cx.has_room_to_spare())
        {
            return Err(Stop::Restrained(Restraint::LargeWrites));
        }
        let client = &mut *self.client;
        if matches!(update, Update::CloseSession) {
            client.leave();
        }
        if let Some(audit) = &mut self.audit {
            audit.note_request(client, header.xid, update);
        }
        self.cx.send(Request::Submit(Write {
            session: client.session.id,
            is_local_session: client.session.is_local,
            cxid: header.xid,
            op: client.dialect.write_op(header.op),
            body: &framed[size_of::<u32>() + Header::BYTES..],
            update,
            identities: client.login.identities(),
        }));
        client.pipeline.push_write(PendingWrite {
            header,
            framed,
            multi_ops: update.multi_create_ops(),
            arrived,
        });
        Ok(())
    }

    #[inline]
    fn has_room(&self) -> bool {
        let write_bytes = self.others.write_bytes + self.client.pipeline.write_bytes();
        self.cx.has_room() && write_bytes < IN_FLIGHT_BYTES_MAX && !self.is_at_request_limit()
    }

    #[inline]
    fn is_at_request_limit(&self) -> bool {
        let requests = self.others.requests + self.client.pipeline.len();
        (self.cx.config.throttles.requests_max).is_some_and(|max| requests >= max)
    }

    /// Why a write ends its connection instead of becoming a txn.
    #[inline]
    fn objection(&self, update: &Update<'_>) -> Option<&'static str> {
        if self.client.session.may_have_moved {
            Some("it writes after an election in which its session may have moved unseen")
        } else if self.cx.is_disk_full() && !update.only_removes() {
            Some("the disk is full, and its write is not a delete; free some space")
        } else {
            None
        }
    }

    /// The result of a write that never reaches a leader.
    #[inline]
    fn result_without_txn(&self, update: &Update<'_>) -> Option<Result<(), Code>> {
        match update {
            _ if self.cx.must_refuse_data() && self.may_add_data(update) => {
                Some(Err(Code::QUOTA_EXCEEDED))
            }
            Update::One(write) if self.cx.config.checks_acls_early && self.is_forbidden(write) => {
                Some(Err(Code::NO_AUTH))
            }
            _ if !self.client.session.is_local => None,
            Update::CloseSession => Some(Ok(())),
            _ if self.cx.mode() == Some(Mode::ReadOnly) => Some(Err(Code::NOT_READ_ONLY)),
            _ if update.creates_ephemeral() && !self.cx.ensemble().local_session_upgrade => {
                Some(Err(Code::EPHEMERAL_ON_LOCAL_SESSION))
            }
            _ => None,
        }
    }

    /// Whether the ACLs, as this member has them, refuse a write.
    #[cold]
    fn is_forbidden(&self, write: &request::Write<'_>) -> bool {
        let (own, tree) = (write.path(), &self.cx.state.tree);
        let parent = own.and_then(path::split).map(|it| it.0);
        let (guard, needed) = match write {
            request::Write::Create(_) => (parent, perm::CREATE),
            request::Write::Delete { .. } => (parent, perm::DELETE),
            request::Write::SetData { .. } => (own, perm::WRITE),
            request::Write::SetAcl { .. } => (own, perm::ADMIN),
            _ => return false,
        };
        let node = guard
            .and_then(|it| tree.find(it))
            .filter(|_| self.cx.config.ensemble.is_some());
        let who = self.client.login.identities();
        node.is_some_and(|it| who.require(tree.acl(&tree[it]), needed).is_err())
    }

    #[cold]
    fn may_add_data(&self, update: &Update<'_>) -> bool {
        let tree = &self.cx.state.tree;
        match update {
            Update::Reconfig(_) => false,
            Update::One(request::Write::SetData { path, data, .. }) => {
                let old = path.and_then(|it| tree[tree.find(it)?].data());
                let room = old.filter(|_| !self.cx.is_memory_critical());
                data.map_or(0, <[u8]>::len) > room.map_or(0, <[u8]>::len)
            }
            _ => !update.only_removes(),
        }
    }

    #[cold]
    fn answer_without_txn(
        &mut self,
        header: &Header,
        result: Result<(), Code>,
        arrived: Duration,
    ) -> Result<(), Stop> {
        let (client, zxid) = (&mut *self.client, self.cx.state.zxid);
        if !client.pipeline.is_empty() {
            return Err(Stop::Blocked);
        }
        let bytes = (client.outbox).push(|out| reply(out, header.xid, zxid, |_| result));
        client
            .statistics
            .note_reply(header, arrived, bytes, self.cx);
        Ok(())
    }
}

/// What keeps a session alive, ends it or proves who has it is never held back.
fn may_be_throttled(op: i32) -> bool {
    op != op::PING && op != op::CLOSE_SESSION && Route::of(op) != Route::Auth
}
