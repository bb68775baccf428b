//! What a committed txn means to the connection of its session: a reply, a step of a handshake, or
//! the news that the session has gone elsewhere.

use super::Context;
use super::answer::answer_queued;
use super::client::{Client, Step};
use crate::txn::{Change, Multi, Txn};
use crate::watch::Watches;
use crate::wire::codes::{Code, op, xid};
use crate::wire::jute::{Reader, Writer};
use crate::wire::keeper::{self, KeeperWrite};
use crate::wire::records::Stat;
use crate::wire::reply;
use crate::wire::request::{Header, Write};

/// A txn that has just been applied.
pub struct Applied<'a> {
    pub txn: &'a Txn<'a>,
    /// For each node made or changed, its Stat just afterwards.
    pub stats: &'a [Stat],
    /// False if it did not fit the tree, or is of a leader to which this member has sent nothing.
    pub may_answer: bool,
}

/// For a connection whose handshake is not answered. Returns whether the handshake may go on.
pub fn note_txn_of_handshake(client: &mut Client, txn: &Txn<'_>) -> bool {
    let handshake = client.handshake().expect("the caller has seen it");
    match (handshake.step, txn.change) {
        (Step::Creating, Change::CreateSession { .. }) => return true,
        (Step::Moving, _) if is_no_op(txn) && !says_moved(&txn.change) => {
            handshake.step = Step::Moved
        }
        // The id is taken, or the session has moved on already. The client will try again.
        (Step::Creating, _) => client.close(),
        (Step::Moving | Step::Moved, _) if is_no_op(txn) => client.close(),
        // A handshake that is waiting will be told if its session has gone.
        _ => {}
    }
    false
}

#[inline]
pub fn note_txn(
    client: &mut Client,
    applied: Applied<'_>,
    watches: &mut Watches,
    cx: &mut Context<'_>,
) {
    let Txn { header, change, .. } = applied.txn;
    if matches!(change, Change::CreateSession { .. }) {
        // The txns that follow delete its ephemerals, so its client must not go on trusting them.
        if !cx.state.is_session_open(header.session) && !client.is_leaving() {
            client.close();
        }
        return;
    }
    if client.is_done() {
        return;
    }
    let is_own =
        applied.may_answer && !is_no_op(applied.txn) && client.pipeline.awaits_write(header.cxid);
    if says_moved(change) {
        // If it refuses an older connection's write, the session's present one is not disturbed.
        if is_own || client.outbox.is_held() {
            client.close();
        }
        return;
    }
    let ends_session = matches!(change, Change::CloseSession { .. });
    let is_asked_for_end = client.is_leaving() && client.pipeline.len() == 1;
    // A txn that was not sent from here shows that the session has moved or expired.
    if !is_own || (ends_session && !is_asked_for_end) {
        return client.close();
    }
    let write = client.pipeline.pop_write();
    let body = |out: &mut Vec<u8>| match (client.dialect.write_op(write.header.op), change) {
        (
            code @ (op::KEEPER_MULTI | op::FILTERED_LIST..=op::LIST_RECURSIVE),
            &Change::Multi(multi),
        ) if !multi.failed() => {
            let request = &write.framed[size_of::<u32>() + Header::BYTES..];
            keeper_results(code, request, multi, applied.stats, out)
        }
        _ => result(change, applied.stats, &write.multi_ops, out),
    };
    let bytes = (client.outbox).push(|out| reply::reply(out, header.cxid, header.zxid, body));
    client
        .statistics
        .note_reply(&write.header, write.arrived, bytes, cx);
    answer_queued(client, watches, cx);
    if ends_session {
        client.close();
    } else if !client.backlog.is_empty() || client.backlog.has_ended() {
        client.request_turn();
    }
}

#[inline]
fn is_no_op(txn: &Txn<'_>) -> bool {
    txn.header.cxid == xid::NO_OP && matches!(txn.change, Change::Error(_))
}

/// A Java leader puts the error inside a multi.
#[inline]
fn says_moved(change: &Change<'_>) -> bool {
    let moved = Change::Error(Code::SESSION_MOVED);
    match change {
        Change::Multi(multi) => multi.changes().any(|change| change == moved),
        _ => *change == moved,
    }
}

#[inline]
fn result(
    change: &Change<'_>,
    stats: &[Stat],
    multi_ops: &[i32],
    out: &mut Vec<u8>,
) -> Result<(), Code> {
    match *change {
        Change::Error(code) => return Err(code),
        Change::Create { path, .. } if change.code() == op::CREATE => _ = out.bytes(path),
        Change::Create { path, .. } => stats[0].encode(out.bytes(path)),
        Change::SetData { .. } | Change::SetAcl { .. } => stats[0].encode(out),
        Change::Reconfig { membership } => stats[0].encode(out.bytes(membership)),
        Change::Multi(multi) if multi.failed() => multi_errors(multi, out),
        Change::Multi(multi) => multi_results(multi, stats, multi_ops, out),
        _ => {}
    }
    Ok(())
}

/// A Java leader leaves the operations before the failure as they were.
fn multi_errors(multi: Multi<'_>, out: &mut Vec<u8>) {
    for change in multi.changes() {
        reply::multi_error(
            out,
            if let Change::Error(code) = change {
                code
            } else {
                Code::OK
            },
        );
    }
    reply::multi_end(out);
}

fn multi_results(multi: Multi<'_>, stats: &[Stat], create_ops: &[i32], out: &mut Vec<u8>) {
    let (mut stats, mut create_ops) = (stats.iter(), create_ops.iter());
    let mut next_stat = || stats.next().expect("one for each node changed");
    for change in multi.changes() {
        match change {
            Change::Create { path, .. } => match (create_ops.next(), next_stat()) {
                (Some(&op::CREATE), _) => _ = reply::multi_result(out, op::CREATE).bytes(path),
                (_, stat) => stat.encode(reply::multi_result(out, op::CREATE2).bytes(path)),
            },
            Change::SetData { .. } => next_stat().encode(reply::multi_result(out, op::SET_DATA)),
            _ => _ = reply::multi_result(out, change.code()),
        }
    }
    reply::multi_end(out);
}

/// One of Keeper's writes makes a multi, even if it comes alone.
fn keeper_results(
    code: i32,
    request: &[u8],
    multi: Multi<'_>,
    stats: &[Stat],
    out: &mut Vec<u8>,
) -> Result<(), Code> {
    let is_multi = code == op::KEEPER_MULTI;
    let writes = match is_multi {
        true => keeper::decode_multi(request),
        false => KeeperWrite::decode(code, &mut Reader::new(request)).map(|it| vec![(code, it)]),
    };
    let (mut changes, mut stats) = (multi.changes(), stats.iter());
    for (code, write) in writes.expect("it was decoded before it was submitted") {
        let change = match write {
            Write::Keeper(KeeperWrite::DeleteAll { path, .. }) => {
                changes.find(|it| it.path() == Some(path))
            }
            _ => changes.next(),
        };
        let change = change.ok_or(Code::RUNTIME_INCONSISTENCY)?;
        if is_multi {
            reply::multi_result(out, code);
        }
        if let op::CREATE
        | op::CREATE2
        | op::CREATE_CONTAINER
        | op::CREATE_TTL
        | op::CREATE_IF_NOT_EXISTS = code
        {
            out.bytes(change.path().unwrap_or_default());
        }
        if let Change::Create { .. } | Change::SetData { .. } = change {
            let stat = stats.next().expect("one for each node changed");
            if code != op::CREATE && code != op::CREATE_IF_NOT_EXISTS {
                stat.encode(out);
            }
        }
    }
    if is_multi {
        reply::multi_end(out);
    }
    Ok(())
}
