//! One connection's turn: its requests in order, for as long as the limits allow.
//!
//! A write is proposed at once. A read is answered at once unless the connection has a write in
//! flight; then it queues, and is answered after that write applies and before the next does.

use std::time::Duration;

use bytes::{Buf, Bytes};

use super::client::{Client, Phase, Queued, Slot};
use super::clients::Queues;
use super::read::Reading;
use super::writes::Origin;
use super::{Core, Processor};
use crate::acl::Identities;
use crate::id::{ConnId, Zxid};
use crate::limits::{
    MULTI_READ_BYTES_MAX, QUEUED_SYNCS_MAX, TURN_WORK_MAX, WORK_BYTES, queued_reads_max,
};
use crate::metrics::{Answered, Mode};
use crate::time::warn_throttled;
use crate::wire::codes::{Code, xid};
use crate::wire::jute::Reader;
use crate::wire::quorum::Forwarded;
use crate::wire::reply;
use crate::wire::request::{Header, Read, Route, Update};

/// Why a turn ends before the requests do.
enum Stop {
    /// Until one of this connection's own writes applies, or its socket takes more.
    Blocked,
    /// Until there is room that all connections share.
    NoRoom,
}

impl Processor {
    /// Returns the work done.
    pub(super) fn take_turn(&mut self, conn: ConnId) -> usize {
        if let Some(Phase::Greeting { .. }) = self.clients.all.get(&conn).map(|client| client.phase)
        {
            self.greet(conn);
        }
        let congested = self.clients.are_congested();
        let Some(client) = self.clients.all.get_mut(&conn) else {
            return 0;
        };
        let (core, queues) = (&mut self.core, &mut self.clients.queues);
        client.scheduled = false;
        if congested {
            queues.wait(client);
            return 0;
        }
        if client.held.is_some() {
            return core.take_while_held(client, queues);
        }
        let others = self.clients.outstanding - client.pipeline.len();
        let mut work = core.answer_queued(client, queues);
        while client.phase == Phase::Open
            && let Some((mut frames, arrived)) = client.backlog.pop_front()
        {
            let mut input = Reader::new(&frames);
            let mut stop = None;
            while stop.is_none() && client.phase == Phase::Open && work < TURN_WORK_MAX {
                let mut rest = input;
                let Ok(frame) = rest.bytes() else { break };
                // As in ZooKeeper, the limit holds back only connections that already have their share.
                let is_over = !client.pipeline.is_empty()
                    && others + client.pipeline.len() >= core.config.outstanding_max;
                let result = if is_over {
                    Err(Stop::Blocked)
                } else {
                    core.take(
                        client,
                        queues,
                        (&frames, &input.rest()[..4 + frame.len()]),
                        arrived,
                    )
                };
                match result {
                    Ok(done) => (work, input) = (work + done, rest),
                    Err(why) => stop = Some(why),
                }
            }
            frames.advance(frames.len() - input.rest().len());
            if !frames.is_empty() {
                client.backlog.push_front((frames, arrived));
                match stop {
                    Some(Stop::Blocked) => {}
                    Some(Stop::NoRoom) => queues.wait(client),
                    None => queues.schedule(client),
                }
                break;
            }
        }
        let awaits_commit =
            !client.pipeline.is_empty() || matches!(client.phase, Phase::Joining { .. });
        if client.input_ended && client.backlog.is_empty() && !awaits_commit {
            queues.close(client);
        }
        self.clients.outstanding = others + client.pipeline.len();
        queues.flush_later(client);
        work + 1
    }

    /// The connection's oldest sync is confirmed, and all that was committed by then is applied.
    pub(super) fn finish_sync(&mut self, conn: ConnId) {
        let Some(client) = self.clients.all.get_mut(&conn) else {
            return;
        };
        match client.phase {
            Phase::Open => {}
            Phase::Joining { .. } => return self.joining.push_back((Zxid::ZERO, conn)),
            _ => return,
        }
        let (core, queues, before) = (
            &mut self.core,
            &mut self.clients.queues,
            client.pipeline.len(),
        );
        let Some(Slot {
            arrived,
            request: Queued::Sync(frame),
        }) = client.pipeline.pop_front()
        else {
            panic!("a connection's syncs finish in order, each after the reads before it");
        };
        client.queued_syncs -= 1;
        core.answer(client, queues, &frame, arrived);
        core.answer_queued(client, queues);
        self.clients.outstanding -= before - client.pipeline.len();
        queues.schedule(client);
    }
}

impl Core {
    /// Takes in one request, and returns the work that it cost. `framed` is it with its length,
    /// and a part of `frames`.
    #[inline]
    fn take(
        &mut self,
        client: &mut Client,
        queues: &mut Queues,
        (frames, framed): (&Bytes, &[u8]),
        arrived: Duration,
    ) -> Result<usize, Stop> {
        let frame = &framed[4..];
        if client.outbox.is_paused() {
            return Err(Stop::Blocked);
        }
        let request = Header::decode(frame).ok();
        let route = request
            .as_ref()
            .map_or(Route::Refused, |(header, _)| Route::of(header.op));
        let mut work = 1 + frame.len() / WORK_BYTES;
        let searched = client.identities.bytes_searched();
        if client.is_barred
            && let Some((header, _)) = &request
            && !matches!(route, Route::Auth)
        {
            self.turn_away(client, queues, header.xid);
        } else if let (Route::Write, Some((header, body))) = (route, &request)
            && let Ok(update) = Update::decode(header.op, body)
        {
            match self.answer_without_txn(client, &update) {
                None => {
                    let frame = frames.slice_ref(framed);
                    self.send_write(client, queues, header, frame, &update, arrived)?
                }
                Some(_) if !client.pipeline.is_empty() => return Err(Stop::Blocked),
                Some(result) => {
                    let bytes = client
                        .outbox
                        .push(|out| reply::reply(out, header.xid, self.state.zxid, |_| result));
                    self.note_reply(client, header, arrived, bytes);
                    if update == Update::CloseSession {
                        self.local_sessions.forget(client.session);
                        queues.close(client);
                    }
                }
            }
            client.outbox.credit += 4 + frame.len();
        } else if let (Route::Sync, Some((header, body)), true) =
            (route, &request, self.is_connected())
            && Read::decode(header.op, &mut Reader::new(body)).is_ok()
        {
            // Syncs and writes finish by separate paths, so a pipeline never holds both.
            if client.writes_in_flight() > 0 || client.queued_syncs >= QUEUED_SYNCS_MAX {
                return Err(Stop::Blocked);
            }
            let (session, identities) = (client.session, Identities::NONE_ENCODED);
            self.zab.sync(
                client.conn,
                Forwarded {
                    session,
                    cxid: header.xid,
                    op: header.op,
                    body,
                    identities,
                },
            );
            client.queued_syncs += 1;
            client.pipeline.push_back(Slot {
                arrived,
                request: Queued::Sync(frame.into()),
            });
        } else if client.pipeline.is_empty() {
            work += self.answer(client, queues, frame, arrived);
        } else if matches!(route, Route::Read | Route::Write | Route::Sync)
            && client.queued_reads < queued_reads_max(self.config.frame_bytes_max)
        {
            client.queued_reads += 1;
            client.pipeline.push_back(Slot {
                arrived,
                request: Queued::Local(frame.into()),
            });
        } else {
            // What changes or ends the connection must not overtake, or be overtaken.
            return Err(Stop::Blocked);
        }
        self.note_request(client);
        self.load.note_request(client, frame);
        Ok(work + (client.identities.bytes_searched() - searched) / WORK_BYTES)
    }

    /// The result of a write that never reaches a leader.
    #[inline]
    fn answer_without_txn(&self, client: &Client, update: &Update<'_>) -> Option<Result<(), Code>> {
        match update {
            _ if !client.is_local => None,
            Update::CloseSession => Some(Ok(())),
            _ if self.mode == Some(Mode::ReadOnly) => Some(Err(Code::NOT_READ_ONLY)),
            _ if update.creates_ephemeral() && !self.zab.ensemble().local_session_upgrade => {
                Some(Err(Code::EPHEMERAL_ON_LOCAL_SESSION))
            }
            _ => None,
        }
    }

    /// Why a write ends its connection instead of becoming a txn.
    #[inline]
    fn bars_write(&self, client: &Client, update: &Update<'_>) -> Option<&'static str> {
        if client.may_have_moved {
            Some("it writes after an election in which its session may have moved unseen")
        } else if self.zab.is_disk_full() && !update.only_removes() {
            Some("the disk is full, and its write is not a delete; free some space")
        } else {
            None
        }
    }

    #[inline]
    fn send_write(
        &mut self,
        client: &mut Client,
        queues: &mut Queues,
        header: &Header,
        frame: Bytes,
        update: &Update<'_>,
        arrived: Duration,
    ) -> Result<(), Stop> {
        if client.queued_syncs > 0 {
            return Err(Stop::Blocked);
        }
        if let Some(why) = self.bars_write(client, update) {
            if !client.pipeline.is_empty() {
                return Err(Stop::Blocked);
            }
            self.metrics.counts.writes_refused += 1;
            self.refuse(client, queues, format_args!("{why}"));
            return Ok(());
        }
        if client.is_local && update.creates_ephemeral() && self.has_room(queues) {
            client.is_local = false;
            self.local_sessions.forget(client.session);
            self.submit_session(client.session, client.timeout.as_millis() as i32);
        }
        if !self.has_room(queues) {
            return Err(Stop::NoRoom);
        }
        if let Update::CloseSession = update {
            client.phase = Phase::Leaving;
        }
        let (cxid, body) = (header.xid, &frame[4 + Header::BYTES..]);
        if let Some(audit) = &mut self.audit {
            audit.note_request(client, cxid, update);
        }
        self.submit(
            Origin {
                session: client.session,
                cxid,
            },
            header.op,
            body,
            update,
            &client.identities,
        );
        queues.write_bytes += frame.len();
        client.pipeline.push_back(Slot {
            arrived,
            request: Queued::Write {
                op: header.op,
                cxid,
                frame,
                multi_ops: update.multi_create_ops(),
            },
        });
        Ok(())
    }

    /// Answers the reads at the front of the pipeline. Those ahead of a write cannot be put off
    /// for a pause, or they would see that write.
    #[inline]
    pub(super) fn answer_queued(&mut self, client: &mut Client, queues: &mut Queues) -> usize {
        let mut work = 0;
        while client.queued_reads > 0
            && client.phase != Phase::Done
            && (client.pipeline.len() > client.queued_reads || !client.outbox.is_paused())
            && let Some(Slot {
                arrived,
                request: Queued::Local(frame),
            }) = client
                .pipeline
                .pop_front_if(|slot| matches!(slot.request, Queued::Local(_)))
        {
            client.queued_reads -= 1;
            work += self.answer(client, queues, &frame, arrived);
        }
        work
    }

    /// Answers a request that takes no txn.
    #[inline]
    fn answer(
        &mut self,
        client: &mut Client,
        queues: &mut Queues,
        frame: &[u8],
        arrived: Duration,
    ) -> usize {
        client.outbox.credit += 4 + frame.len();
        let Ok((header, body)) = Header::decode(frame) else {
            self.refuse(
                client,
                queues,
                format_args!("a frame of {} bytes holds no request", frame.len()),
            );
            return 0;
        };
        let read = match Route::of(header.op) {
            Route::Sync if self.mode == Some(Mode::ReadOnly) => Err(Code::NOT_READ_ONLY),
            Route::Read | Route::Sync if !self.is_closing(client) => {
                Read::decode(header.op, &mut Reader::new(body)).map_err(|_| Code::MARSHALLING)
            }
            Route::Read | Route::Sync => Err(Code::SESSION_EXPIRED),
            // Only a write that could not be decoded comes this way.
            Route::Write => Err(Code::MARSHALLING),
            Route::Auth => return self.authenticate(client, queues, header, body),
            Route::Refused => {
                client.outbox.push(|out| {
                    reply::reply(out, header.xid, Zxid::UNKNOWN, |_| Err(Code::UNIMPLEMENTED))
                });
                self.refuse(
                    client,
                    queues,
                    format_args!("opcode {} is not one for a client to send", header.op),
                );
                return 0;
            }
        };
        let xid = if matches!(read, Ok(Read::Ping)) {
            xid::PING
        } else {
            header.xid
        };
        let mut reading = Reading {
            tree: &self.state.tree,
            watches: &mut self.watches,
            conn: client.conn,
            session: client.session,
            identities: &client.identities,
            work: 0,
            too_large: false,
        };
        let bytes = client
            .outbox
            .push(|out| reading.answer(xid, self.state.zxid, read, out));
        let (work, too_large) = (reading.work + bytes / WORK_BYTES, reading.too_large);
        self.note_reply(client, &header, arrived, bytes);
        if too_large {
            self.refuse(
                client,
                queues,
                format_args!(
                    "its multiRead's reply or ACLs would pass {MULTI_READ_BYTES_MAX} bytes"
                ),
            );
            return TURN_WORK_MAX;
        }
        work
    }

    /// Whether the session has expired, and only the txn that says so is awaited.
    #[inline]
    fn is_closing(&self, client: &Client) -> bool {
        self.zab.leads()
            && self.is_connected()
            && !client.is_local
            && client.phase != Phase::Leaving
            && !self.expiry.is_live(client.session)
    }

    pub(super) fn refuse(
        &mut self,
        client: &mut Client,
        queues: &mut Queues,
        why: std::fmt::Arguments<'_>,
    ) {
        warn_throttled!(self.refusals, self.now, "closing {}: {why}", client.peer);
        queues.close(client);
    }

    #[inline]
    pub(super) fn note_request(&mut self, client: &mut Client) {
        client.activity.packets_received += 1;
        self.metrics.counts.traffic.packets_received += 1;
    }

    /// `bytes` is the size of the reply, with its length.
    #[inline]
    pub(super) fn note_reply(
        &mut self,
        client: &mut Client,
        request: &Header,
        arrived: Duration,
        bytes: usize,
    ) {
        let (metrics, activity, at) = (&mut self.metrics, &mut client.activity, self.now.elapsed);
        let (micros, traffic) = (
            at.saturating_sub(arrived).as_micros() as u64,
            &mut metrics.counts.traffic,
        );
        traffic.packets_sent += 1;
        traffic.latency_micros.record(micros);
        traffic.reply_bytes.record(bytes.saturating_sub(4) as u64);
        match Route::of(request.op) {
            Route::Write => metrics.update_micros.record(micros),
            _ => metrics.read_micros.record(micros),
        }
        activity.packets_sent += 1;
        activity.latency_micros.record(micros);
        activity.last = Some(Answered {
            op: request.op,
            zxid: self.state.zxid,
            at,
        });
        if request.xid >= 0 {
            activity.last_cxid = Some(request.xid);
        }
    }
}
