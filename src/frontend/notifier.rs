//! Fires watches while a txn is applied, so that each event is queued before any reply that shows it.

use std::sync::Arc;

use super::fan_out::FanOut;
use super::load::Load;
use crate::id::Zxid;
use crate::metrics::Metrics;
use crate::state::ApplyHooks;
use crate::tree::Node;
use crate::watch::Watches;
use crate::wire::codes::EventKind;
use crate::wire::records::Stat;

pub struct Notifier<'a> {
    pub zxid: Zxid,
    pub watches: &'a mut Watches,
    pub fan_out: &'a mut FanOut,
    /// It gathers these for the txn's reply.
    pub stats: &'a mut Vec<Stat>,
    pub metrics: &'a mut Metrics,
    pub load: &'a mut Load,
}

impl ApplyHooks for Notifier<'_> {
    #[inline]
    fn event(&mut self, kind: EventKind, path: &[u8], acl: Option<&Arc<[u8]>>) {
        if self.watches.count() == 0 {
            return;
        }
        let fired = self.fan_out.fire(self.watches, self.zxid, kind, path, acl);
        if fired > 0 {
            self.metrics.watchers[kind as usize - 1].record(fired as u64);
            self.load.note_event(path, fired);
        }
    }

    #[inline]
    fn wrote(&mut self, path: &[u8], bytes: usize) {
        self.metrics.namespaces.note_write(path, bytes);
    }

    #[inline]
    fn changed(&mut self, node: &Node) {
        self.stats.push(node.stat());
    }
}
