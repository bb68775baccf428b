//! The server at one moment, for operators.

use super::Processor;
use crate::commands::Status;
use crate::id::Zxid;
use crate::metrics::Mode;

const DISK_FULL: &str =
    "the disk is full, so only sessions, deletes and reads go on; free some space";

impl Processor {
    pub(super) fn status(&mut self) -> Status {
        let position = self.core.zab.position();
        let (core, clients, reports) = (&self.core, &self.clients, &self.reports);
        let (now, tree, journal) = (core.now.elapsed, &core.state.tree, core.zab.journal());
        let is_overdue = now - reports.awaited.1 > core.config.tick;
        let is_full = core.zab.is_disk_full();
        let trouble = (is_full.then(|| DISK_FULL.to_owned())).or_else(|| core.zab.trouble());
        let hindrance = match () {
            () if trouble.is_some() => trouble.as_deref(),
            () if !core.is_connected() => Some("this member has no leader"),
            () if !position.is_in_touch => Some("this member has not heard from a quorum lately"),
            () if core.zab.is_restoring() => Some("a snapshot is being restored"),
            () if is_overdue && journal.durable < reports.awaited.0 => {
                Some("the log has not finished a write for a whole tick; its disk may be full")
            }
            () if is_overdue => Some("a txn has waited a whole tick for a quorum"),
            () => None,
        };
        Status {
            now: core.now,
            mode: core.mode,
            hindrance: hindrance.map(String::from),
            trouble,
            is_repairing: core.zab.is_repairing(),
            is_disk_full: is_full,
            has_diverged: core.has_diverged || core.zab.is_diverged(),
            holds_dropped: clients.queues.holds_dropped,
            position,
            counts: core.metrics.counts,
            // Tools read a leader's epoch from its zxid, even before that epoch has a txn.
            zxid: match core.mode {
                Some(Mode::Leader) => core.state.zxid.max(Zxid::new(core.zab.epoch(), 0)),
                _ => core.state.zxid,
            },
            uptime: now - reports.started_at,
            time_in_mode: now - reports.mode_since,
            connections: clients.all.len(),
            connections_refused: clients.refused,
            handshakes_missed: clients.handshakes_missed,
            outstanding: clients.outstanding,
            sessions: core.state.sessions.len(),
            local_sessions: core.local_sessions.count(),
            // ZooKeeper counts the root under both its names.
            nodes: tree.len() + 1,
            ephemerals: tree.ephemeral_count(),
            watches: core.watches.count(),
            data_bytes: tree.data_bytes(),
            undurable_bytes: journal.undurable_bytes(),
            unapplied_bytes: journal.unapplied_bytes(),
            unsent_bytes: clients.at_shards,
            waiting_connections: clients.queues.waiting.len(),
            trace_mask: reports.trace_mask,
        }
    }
}
