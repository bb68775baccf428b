//! Answers the requests that take no txn: reads, syncs, and writes that cannot be decoded.

use std::time::Duration;

use super::Context;
use super::client::Client;
use super::prefetch;
use super::read::{Outcome, Reading};
use crate::limits::{MULTI_READ_BYTES_MAX, TURN_WORK_MAX, WORK_BYTES};
use crate::mode::Mode;
use crate::watch::Watches;
use crate::wire::codes::{Code, xid};
use crate::wire::request::{Header, Read, Route};

/// Answers the reads at the front of the pipeline, and returns the work that they cost. Those
/// ahead of a write or a sync cannot be put off for a pause, or they would see too much.
#[inline]
pub fn answer_queued(client: &mut Client, watches: &mut Watches, cx: &mut Context<'_>) -> usize {
    let mut work = 0;
    while client.pipeline.reads() > 0
        && !client.is_done()
        && (client.pipeline.len() > client.pipeline.reads() || !client.outbox.is_paused())
        && let Some(read) = client.pipeline.pop_read()
    {
        prefetch::queued(&read, &mut client.pipeline, &cx.state.tree);
        work += answer_frame(client, &read.frame, read.arrived, watches, cx);
    }
    work
}

/// The connection's oldest sync is confirmed, and all that was committed by then is applied.
pub fn answer_sync(client: &mut Client, watches: &mut Watches, cx: &mut Context<'_>) {
    let sync = client.pipeline.pop_sync();
    answer_frame(client, &sync.frame, sync.arrived, watches, cx);
    answer_queued(client, watches, cx);
    client.request_turn();
}

#[inline]
fn answer_frame(
    client: &mut Client,
    frame: &[u8],
    arrived: Duration,
    watches: &mut Watches,
    cx: &mut Context<'_>,
) -> usize {
    let (header, body) = Header::decode(frame).expect("it was decoded before it was queued");
    client.backlog.credit(frame);
    answer(client, &header, body, arrived, watches, cx)
}

/// Returns the work that it cost.
#[inline]
pub fn answer(
    client: &mut Client,
    header: &Header,
    body: &[u8],
    arrived: Duration,
    watches: &mut Watches,
    cx: &mut Context<'_>,
) -> usize {
    let session = &client.session;
    let read = match client.dialect.route(header.op) {
        Route::Write => Err(Code::MARSHALLING),
        Route::Sync if cx.mode() == Some(Mode::ReadOnly) => Err(Code::NOT_READ_ONLY),
        _ if !session.is_local && !client.is_leaving() && cx.is_closing(session.id) => {
            Err(Code::SESSION_EXPIRED)
        }
        _ => (client.dialect.decode_read(header.op, body)).map_err(|_| Code::MARSHALLING),
    };
    let xid = if matches!(read, Ok(Read::Ping)) {
        xid::PING
    } else {
        header.xid
    };
    let (conn, identities) = (client.conn(), client.login.identities());
    let offer = client.dialect.offer();
    let mut reading = Reading::new(
        &cx.state.tree,
        watches,
        conn,
        session.id,
        identities,
        offer,
        &mut cx.metrics.namespaces,
    );
    let mut outcome = Outcome::Answered(0);
    let bytes = (client.outbox).push(|out| outcome = reading.answer(xid, cx.state.zxid, read, out));
    client.statistics.note_reply(header, arrived, bytes, cx);
    match outcome {
        Outcome::Answered(work) => return work + bytes / WORK_BYTES,
        Outcome::Long(reply) => {
            client.pace.has_read_long = true;
            client.outbox.defer_reply(*reply);
        }
        Outcome::TooLarge => client.refuse(format!(
            "its multiRead's reply or ACLs would pass {MULTI_READ_BYTES_MAX} bytes"
        )),
    }
    TURN_WORK_MAX
}
