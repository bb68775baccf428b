//! Committed txns change the tree, then fire watches, then answer their client.

use bytes::Buf;

use super::Processor;
use super::client::{Phase, Queued, Slot};
use super::clients::Clients;
use crate::acl::perm;
use crate::id::{ConnId, Zxid};
use crate::state::{Divergence, Observer};
use crate::time::warn_throttled;
use crate::tree::Node;
use crate::txn::{self, Change, Multi, Txn, Txns};
use crate::watch::Watches;
use crate::wire::codes::{Code, EventKind, op};
use crate::wire::jute::Writer;
use crate::wire::records::{AclList, Stat};
use crate::wire::reply;

impl Processor {
    pub(super) fn apply_committed(&mut self) {
        let committed = self.core.proposals.broadcast.committed();
        while self.core.state.zxid < committed {
            let Txns(mut bytes) = self
                .core
                .proposals
                .logged
                .pop_front()
                .expect("committed txns were proposed");
            let mut applied = 0;
            for (_, txn) in txn::framed(&bytes).take_while(|(zxid, _)| *zxid <= committed) {
                applied += 4 + txn.len();
                let awaiting = self.core.proposals.pop(4 + txn.len());
                self.apply(&Txn::decode(txn).expect("our own txn"), awaiting);
                self.snapshots
                    .note_applied(&self.core.state, &mut self.effects);
            }
            bytes.advance(applied);
            if !bytes.is_empty() {
                self.core.proposals.logged.push_front(Txns(bytes));
            }
        }
        self.core.proposals.pending.retire(committed);
    }

    #[inline]
    fn apply(&mut self, txn: &Txn<'_>, awaiting: Option<ConnId>) {
        let (core, zxid) = (&mut self.core, txn.header.zxid);
        self.stats.clear();
        let mut audience = Audience {
            watches: &mut core.watches,
            clients: &mut self.clients,
            stats: &mut self.stats,
            packets_sent: &mut core.metrics.packets_sent,
            zxid,
        };
        match core.state.apply(txn, &mut audience) {
            Ok(()) => {}
            Err(mismatch @ Divergence::Digest(_)) => {
                core.metrics.digest_mismatches += 1;
                warn_throttled!(core.mismatches, core.now, "{mismatch}");
            }
            Err(rejected) => panic!("{rejected}, though it was prepared against it"),
        }

        let clients = &mut self.clients;
        if let Some(client) = awaiting.and_then(|conn| clients.all.get_mut(&conn))
            && client.phase != Phase::Done
        {
            let before = client.pipeline.len();
            let Some(Slot {
                arrived,
                request: Queued::Write { multi_ops },
            }) = client.pipeline.pop_front()
            else {
                panic!("a connection's writes apply in order, each after the reads before it");
            };
            let body = |out: &mut Vec<u8>| result(&txn.change, &self.stats, &multi_ops, out);
            client
                .outbox
                .push(|out| reply::reply(out, txn.header.cxid, zxid, body));
            core.note_reply(arrived);
            core.answer_queued(client, &mut clients.queues);
            clients.outstanding -= before - client.pipeline.len();
            clients.queues.flush_later(client);
            if !client.backlog.is_empty() || client.input_ended {
                clients.queues.schedule(client);
            }
        }
        // A handshake that is waiting will be told that the session has expired.
        if let Change::CloseSession { .. } = txn.change
            && let Some(client) = clients
                .by_session
                .get(&txn.header.session)
                .map(|conn| &clients.all[conn])
            && !matches!(client.phase, Phase::Joining { .. })
        {
            clients.close_session(txn.header.session);
        }
    }
}

struct Audience<'a> {
    watches: &'a mut Watches,
    clients: &'a mut Clients,
    /// For each node made or changed, its Stat just afterwards.
    stats: &'a mut Vec<Stat>,
    packets_sent: &'a mut u64,
    zxid: Zxid,
}

impl Observer for Audience<'_> {
    #[inline]
    fn event(&mut self, kind: EventKind, path: &[u8], acl: AclList<'_>) {
        for conn in self.watches.trigger(path, kind) {
            if let Some(client) = self.clients.all.get_mut(&conn)
                && client.phase != Phase::Done
                && client.identities.allows(acl, perm::READ)
            {
                client
                    .outbox
                    .push(|out| reply::event(out, self.zxid, kind, path));
                self.clients.queues.flush_later(client);
                *self.packets_sent += 1;
            }
        }
    }

    #[inline]
    fn changed(&mut self, node: &Node) {
        self.stats.push(node.stat());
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
        Change::Multi(multi) => multi_results(multi, stats, multi_ops, out),
        _ => {}
    }
    Ok(())
}

fn multi_results(multi: Multi<'_>, stats: &[Stat], create_ops: &[i32], out: &mut Vec<u8>) {
    let (mut stats, mut create_ops) = (stats.iter(), create_ops.iter());
    let mut next_stat = || stats.next().expect("one for each node changed");
    for change in multi.changes() {
        match change {
            Change::Error(code) => reply::multi_error(out, code),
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
