//! The end of a pass: connections' new bytes go to their sockets.
//!
//! Every reply goes at once. Events and long replies go under a budget, so that however many there
//! are, the next pass comes soon.

use super::Context;
use super::client::Client;
use super::clients::Clients;
use super::queues::Queue;
use super::sessions::Sessions;
use crate::id::ConnId;
use crate::limits::{OVERDRAFT_BYTES_MAX, SEND_WORK, TURN_WORK_MAX, WORK_BYTES};
use crate::transport::{Outbound, Sockets};

pub fn flush(
    clients: &mut Clients,
    sessions: &mut Sessions,
    sockets: &mut impl Sockets,
    cx: &mut Context<'_>,
) {
    let mut work = 0;
    loop {
        if let Some(conn) = clients.pop(Queue::Replies) {
            send(conn, false, clients, sessions, sockets, cx);
        } else if work < TURN_WORK_MAX
            && let Some(conn) = clients.pop(Queue::Bulk)
        {
            work += send(conn, true, clients, sessions, sockets, cx);
        } else {
            break;
        }
    }
    for conn in clients.take_aborted() {
        sockets.send(conn, Outbound::Abort);
    }
}

/// Returns the work done.
#[inline]
fn send(
    conn: ConnId,
    is_bulk: bool,
    clients: &mut Clients,
    sessions: &mut Sessions,
    sockets: &mut impl Sockets,
    cx: &mut Context<'_>,
) -> usize {
    let mut work = 0;
    let ending = clients.update(conn, |client, _| {
        if is_bulk && client.outbox.may_advance() {
            let events;
            (events, work) = client.outbox.advance(client.login.identities());
            client.statistics.note_packets(events, cx.metrics);
            client.resume();
        }
        if client.outbox.has_sendable()
            || client.outbox.has_reply()
            || client.backlog.is_credit_due()
        {
            let credit = client.backlog.take_credit();
            let taken = client.outbox.flush(conn, credit, cx.now.elapsed, sockets);
            work += SEND_WORK + taken / WORK_BYTES;
            if taken > 0 {
                note_sent(client, taken, sessions, cx);
            }
        }
        (client.outbox.is_overdrawn(), client.is_finished())
    });
    match ending {
        Some((true, _)) => {
            let why =
                format!("it went on for over {OVERDRAFT_BYTES_MAX} bytes without reading them");
            clients.evict(conn, &why, cx.now);
        }
        Some((_, true)) => {
            sockets.send(conn, Outbound::Close);
            clients.remove(conn, cx.now);
            work += SEND_WORK;
        }
        _ => {}
    }
    work
}

/// The connection's socket has taken `len` bytes.
#[inline]
pub fn note_sent(client: &mut Client, len: usize, sessions: &mut Sessions, cx: &mut Context<'_>) {
    cx.metrics.counts.bytes_sent += len as u64;
    client.outbox.note_sent(len, cx.now.elapsed);
    // A slow reader's pings are stuck behind its other requests. Replies that a rate limit spaces out
    // would fit in a dead client's socket for a long time.
    if !client.backlog.is_empty() && client.pace.slot.is_none() {
        sessions.touch(client, cx);
    }
    client.resume();
}
