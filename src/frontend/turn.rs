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
use super::clients::Usage;
use super::load::Load;
use super::pipeline::PendingWrite;
use super::sessions::Sessions;
use crate::acl::Identities;
use crate::id::Zxid;
use crate::limits::{
    IN_FLIGHT_BYTES_MAX, QUEUED_SYNCS_MAX, TURN_WORK_MAX, WORK_BYTES, queued_reads_max,
};
use crate::mode::Mode;
use crate::sequencer::{Request, Write};
use crate::watch::Watches;
use crate::wire::codes::Code;
use crate::wire::jute::Reader;
use crate::wire::quorum::Forwarded;
use crate::wire::reply::reply;
use crate::wire::request::{Header, Read, Route, Update};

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
    pub cx: &'a mut Context<'c>,
}

/// Why a turn ends before the requests do.
enum Stop {
    /// Until one of this connection's own requests is answered, or its socket takes more.
    Blocked,
    /// Until there is room that all connections share.
    NoRoom,
    /// Until the other connections have had a turn.
    WorkDone,
}

impl Turn<'_, '_> {
    /// Returns the work done.
    #[inline]
    pub fn run(mut self) -> usize {
        let mut work = answer_queued(self.client, self.watches, self.cx);
        while self.client.is_open()
            && let Some(mut frames) = self.client.backlog.pop()
        {
            let result = self.take_frames(&mut frames, &mut work);
            self.client.backlog.put_back(frames);
            match result {
                Ok(()) => continue,
                Err(Stop::Blocked) => {}
                Err(Stop::NoRoom) => self.client.wait_for_room(),
                Err(Stop::WorkDone) => self.client.request_turn(),
            }
            break;
        }
        let client = self.client;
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
            match self
                .may_go_on(*work)
                .and_then(|()| self.take(framed, frames))
            {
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

    /// Takes in one request, and returns the work that it cost. `framed` is a part of `frames`.
    #[inline]
    fn take(&mut self, framed: &[u8], frames: &Frames) -> Result<usize, Stop> {
        let (frame, arrived) = (&framed[size_of::<u32>()..], frames.arrived);
        let searched = self.client.login.identities().bytes_searched();
        let mut work = 1 + frame.len() / WORK_BYTES;
        match Header::decode(frame) {
            Ok((header, body)) => {
                let route = Route::of(header.op);
                if self.client.login.is_barred() && route != Route::Auth {
                    refuse_unauthenticated(self.client, header.xid, self.cx);
                } else if route == Route::Write
                    && let Ok(update) = Update::decode(header.op, body)
                {
                    self.take_write(header, &update, frames.bytes.slice_ref(framed), arrived)?;
                    self.client.backlog.credit(frame);
                } else if route == Route::Sync
                    && self.cx.has_leader()
                    && Read::decode(header.op, &mut Reader::new(body)).is_ok()
                {
                    self.take_sync(&header, body, frame, arrived)?;
                } else if self.client.pipeline.is_empty() {
                    self.client.backlog.credit(frame);
                    work += self.answer_now(&header, body, arrived);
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
    fn answer_now(&mut self, header: &Header, body: &[u8], arrived: Duration) -> usize {
        let client = &mut *self.client;
        match Route::of(header.op) {
            Route::Read | Route::Sync | Route::Write => {
                answer(client, header, body, arrived, self.watches, self.cx)
            }
            Route::Auth => self.authenticator.answer(client, header, body, self.cx),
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
        if matches!(route, Route::Auth | Route::Refused)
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
            return self.answer_write(&header, update, result, arrived);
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
            return Err(Stop::NoRoom);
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
            op: header.op,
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
        self.cx.has_room() && write_bytes < IN_FLIGHT_BYTES_MAX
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

    /// The result of a local session's write that never reaches a leader.
    #[inline]
    fn result_without_txn(&self, update: &Update<'_>) -> Option<Result<(), Code>> {
        match update {
            _ if !self.client.session.is_local => None,
            Update::CloseSession => Some(Ok(())),
            _ if self.cx.mode() == Some(Mode::ReadOnly) => Some(Err(Code::NOT_READ_ONLY)),
            _ if update.creates_ephemeral() && !self.cx.ensemble().local_session_upgrade => {
                Some(Err(Code::EPHEMERAL_ON_LOCAL_SESSION))
            }
            _ => None,
        }
    }

    #[cold]
    fn answer_write(
        &mut self,
        header: &Header,
        update: &Update<'_>,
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
        if matches!(update, Update::CloseSession) {
            self.sessions.end_local(client.session.id);
            client.close();
        }
        Ok(())
    }
}
