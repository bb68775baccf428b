//! Fires watches while a txn is applied, so that each event is queued before any reply that shows it.

use super::clients::Clients;
use super::load::Load;
use crate::acl::perm;
use crate::id::Zxid;
use crate::metrics::Metrics;
use crate::state::ApplyHooks;
use crate::tree::Node;
use crate::watch::Watches;
use crate::wire::codes::EventKind;
use crate::wire::records::{AclList, Stat};
use crate::wire::reply;

pub struct Notifier<'a> {
    pub zxid: Zxid,
    pub watches: &'a mut Watches,
    pub clients: &'a mut Clients,
    /// It gathers these for the txn's reply.
    pub stats: &'a mut Vec<Stat>,
    pub metrics: &'a mut Metrics,
    pub load: &'a mut Load,
}

impl ApplyHooks for Notifier<'_> {
    #[inline]
    fn event(&mut self, kind: EventKind, path: &[u8], acl: AclList<'_>) {
        let watchers = self.watches.trigger(path, kind);
        if !watchers.is_empty() {
            self.metrics.watchers[kind as usize - 1].record(watchers.len() as u64);
            self.load.note_event(path, watchers.len());
        }
        for conn in watchers {
            self.clients.update(conn, |client, _| {
                if !client.is_done() && client.login.identities().allows(acl, perm::READ) {
                    (client.outbox).push(|out| reply::event(out, self.zxid, kind, path));
                    client.statistics.note_packet(self.metrics);
                }
            });
        }
    }

    #[inline]
    fn changed(&mut self, node: &Node) {
        self.stats.push(node.stat());
    }
}
