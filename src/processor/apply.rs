//! Committed txns change the tree, then fire watches, then answer their client.

use super::client::{Join, Phase, Queued, Slot};
use super::clients::Clients;
use super::load::Load;
use super::{Core, Processor};
use crate::acl::perm;
use crate::id::Zxid;
use crate::metrics::{Metrics, Mode};
use crate::path;
use crate::state::{Divergence, Observer};
use crate::time::warn_throttled;
use crate::tree::{Meta, Node, NodeId};
use crate::txn::{self, Change, Multi, Txn, Txns};
use crate::watch::Watches;
use crate::wire::codes::{Code, EventKind, op, xid};
use crate::wire::jute::Writer;
use crate::wire::records::{AclList, Stat};
use crate::wire::reply;
use crate::wire::request::Header;

impl Processor {
    pub(super) fn apply_committed(&mut self) {
        while let Some(Txns(bytes)) = self.core.zab.pop_committed() {
            for (_, txn) in txn::framed(&bytes) {
                self.apply(&Txn::decode(txn).expect("it was made here, or checked on arrival"));
                self.snapshots.note_applied(&self.core.state);
            }
        }
    }

    /// Has `/zookeeper/config` show the membership in force, which no txn may have done.
    pub(super) fn show_membership(&mut self) {
        let core = &mut self.core;
        let shown = core.state.membership().map(|it| it.version);
        let membership = &core.zab.ensemble().membership;
        core.state.show_membership(membership, core.now.wall_ms);
        let tree = &core.state.tree;
        if let Some(id) = tree
            .find(path::CONFIG)
            .filter(|_| shown != Some(membership.version))
        {
            let mut audience = Audience {
                watches: &mut core.watches,
                clients: &mut self.clients,
                stats: &mut self.stats,
                metrics: &mut core.metrics,
                load: &mut core.load,
                zxid: Zxid::UNKNOWN,
                foreseen: None,
            };
            audience.event(EventKind::DataChanged, path::CONFIG, tree.acl(&tree[id]));
        }
    }

    #[inline]
    fn apply(&mut self, txn: &Txn<'_>) {
        let (core, zxid) = (&mut self.core, txn.header.zxid);
        self.stats.clear();
        // The server changes nodes under /zookeeper with no txn, so prepare cannot foresee those.
        let foreseen = core.pending.retire(zxid).filter(
            |_| matches!(txn.change, Change::SetData { path, .. } if !path.starts_with(path::ZOOKEEPER)),
        );
        let mut audience = Audience {
            watches: &mut core.watches,
            clients: &mut self.clients,
            stats: &mut self.stats,
            metrics: &mut core.metrics,
            load: &mut core.load,
            zxid,
            foreseen,
        };
        let applied = core.state.apply(txn, &mut audience);
        let is_rejected = matches!(applied, Err(Divergence::Rejected(..)));
        if let Err(divergence) = &applied {
            let mismatch = core.state.mismatch(txn, &applied);
            let is_own = matches!(core.mode, Some(Mode::Leader | Mode::Standalone));
            assert!(
                !(is_rejected && is_own),
                "{divergence}, though it was prepared against it"
            );
            core.metrics.counts.digest_mismatches += 1;
            core.has_diverged = true;
            warn_throttled!(core.mismatches, core.now, "{divergence}");
            let is_checked = core.config.txn_digests || is_rejected;
            if mismatch.is_some_and(|it| is_checked && core.zab.note_mismatch(it)) {
                return self.stop_serving();
            }
        }

        core.note_applied(txn);

        let clients = &mut self.clients;
        let Some(client) = clients
            .by_session
            .get(&txn.header.session)
            .and_then(|conn| clients.all.get_mut(conn))
        else {
            return;
        };
        let closes = matches!(txn.change, Change::CloseSession { .. });
        // No write that is held was sent to a later leader.
        let is_later = (core.hold.as_ref()).is_some_and(|hold| zxid.epoch() > hold.epoch);
        let is_move = txn.header.cxid == xid::NO_OP && matches!(txn.change, Change::Error(_));
        let is_answer = |slot: &Slot| {
            !is_later
                && !is_move
                && matches!(slot.request, Queued::Write { cxid, .. } if cxid == txn.header.cxid)
        };
        let (is_own, is_moved) = (
            client.pipeline.front().is_some_and(is_answer),
            has_moved(&txn.change),
        );
        let before = client.pipeline.len();
        if let Phase::Joining { step, .. } = &mut client.phase {
            match (*step, txn.change) {
                (Join::Creating, Change::CreateSession { .. }) => {
                    self.joining.push_back((zxid, client.conn))
                }
                (Join::Moving, _) if is_move && !is_moved => {
                    *step = Join::Moved;
                    self.joining.push_back((zxid, client.conn))
                }
                // The id is taken, or the session has moved on already. The client will try again.
                (Join::Creating, _) => clients.close_session(txn.header.session),
                (Join::Moving | Join::Moved, _) if is_move => {
                    clients.close_session(txn.header.session)
                }
                // A handshake that is waiting will be told if its session has gone.
                _ => {}
            }
            return;
        }
        match (client.phase, txn.change) {
            (Phase::Done, _) | (_, Change::CreateSession { .. }) => return,
            // As in ZooKeeper, the client is left to find its session's new home by itself. That
            // home applies this txn too, and has no such request.
            _ if is_moved && !is_own && client.held.is_none() => return,
            // Any other txn that was not sent from here shows that the session has moved.
            _ if is_rejected || is_moved || !is_own => {
                return clients.close_session(txn.header.session);
            }
            (phase, _) if closes && (phase != Phase::Leaving || before > 1) => {
                return clients.close_session(txn.header.session);
            }
            _ => {}
        }
        if let Some(Slot {
            arrived,
            request:
                Queued::Write {
                    op,
                    cxid,
                    frame,
                    multi_ops,
                },
        }) = client.pipeline.pop_front_if(|slot| is_answer(slot))
        {
            let body = |out: &mut Vec<u8>| result(&txn.change, &self.stats, &multi_ops, out);
            let bytes = client
                .outbox
                .push(|out| reply::reply(out, cxid, zxid, body));
            core.note_reply(client, &Header { xid: cxid, op }, arrived, bytes);
            core.answer_queued(client, &mut clients.queues);
            clients.outstanding -= before - client.pipeline.len();
            clients.queues.write_bytes -= frame.len();
            clients.queues.flush_later(client);
            if !client.backlog.is_empty() || client.input_ended {
                clients.queues.schedule(client);
            }
        }
        if closes {
            clients.close_session(txn.header.session);
        }
    }
}

impl Core {
    #[inline]
    fn note_applied(&mut self, txn: &Txn<'_>) {
        let (is_live, metrics) = (self.is_connected(), &mut self.metrics);
        metrics.note_digest(txn.header.zxid, self.state.tree.digest());
        // The txns of a catch-up are old, and say nothing of the ensemble's speed.
        if is_live {
            let ms = self.now.wall_ms.saturating_sub(txn.header.time).max(0) as u64;
            metrics.propagation_ms.record(ms);
            if self.zab.leads() {
                metrics.counts.commits += 1;
                metrics.quorum_ack_ms.record(ms);
            }
        }
        if let Some(audit) = &mut self.audit {
            audit.note_applied(txn, is_live);
        }
    }
}

#[inline]
fn has_moved(change: &Change<'_>) -> bool {
    let moved = Change::Error(Code::SESSION_MOVED);
    match change {
        Change::Multi(multi) => multi.changes().any(|change| change == moved),
        _ => *change == moved,
    }
}

struct Audience<'a> {
    watches: &'a mut Watches,
    clients: &'a mut Clients,
    /// For each node made or changed, its Stat just afterwards.
    stats: &'a mut Vec<Stat>,
    metrics: &'a mut Metrics,
    load: &'a mut Load,
    zxid: Zxid,
    foreseen: Option<(NodeId, Meta)>,
}

impl Observer for Audience<'_> {
    #[inline]
    fn event(&mut self, kind: EventKind, path: &[u8], acl: AclList<'_>) {
        let watchers = self.watches.trigger(path, kind);
        if !watchers.is_empty() {
            self.metrics.watchers[kind as usize - 1].record(watchers.len() as u64);
            self.load.note_event(path, watchers.len());
        }
        for conn in watchers {
            if let Some(client) = self.clients.all.get_mut(&conn)
                && client.phase != Phase::Done
                && client.identities.allows(acl, perm::READ)
            {
                client
                    .outbox
                    .push(|out| reply::event(out, self.zxid, kind, path));
                self.clients.queues.flush_later(client);
                client.activity.packets_sent += 1;
                self.metrics.counts.traffic.packets_sent += 1;
            }
        }
    }

    #[inline]
    fn changed(&mut self, node: &Node) {
        self.stats.push(node.stat());
    }

    #[inline]
    fn foreseen(&self) -> Option<(NodeId, Meta)> {
        self.foreseen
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
