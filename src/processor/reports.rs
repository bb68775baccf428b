//! Answers operators' queries with copies, which become text on another thread.

use std::collections::VecDeque;
use std::time::Duration;

use super::Processor;
use super::listing::Lister;
use crate::acl::Identities;
use crate::commands::{Command, Facts, Listing, NOT_SERVING, Need, Query, Ticket};
use crate::id::{ConnId, Epoch, Zxid};
use crate::limits::WORDS_WAITING_MAX;
use crate::state::State;
use crate::tree::NodeId;
use crate::zab::Position;

/// ZooKeeper's, which it too only stores unless its log level is TRACE.
const TRACE_MASK: i64 = 306;

/// For the thread that serves operators.
pub enum Outgoing {
    /// To be answered with [`super::Input::Answer`]. The number is `stmk`'s.
    Word(ConnId, &'static Command, Option<i64>),
    Facts(Ticket, Box<Facts>),
}

pub struct Reports {
    pub outgoing: Vec<Outgoing>,
    words_waiting: usize,
    listers: VecDeque<(Ticket, Lister)>,
    /// Each waits for a snapshot of this txn or a later one, and for no more to be given up.
    snapshots: Vec<(Ticket, Zxid, u64)>,
    restore: Option<(Ticket, Restore)>,
    changes: Vec<Change>,
    pub trace_mask: i64,
    pub started_at: Duration,
    /// When the member last began or ceased to serve.
    pub mode_since: Duration,
    pub has_served: bool,
    looking_since: Option<Duration>,
    /// A txn that must become durable and apply, and since when.
    pub awaited: (Zxid, Duration),
}

enum Restore {
    Waiting(Box<State>, Epoch),
    Storing,
    /// Until the member serves again. A leader's SNAP may have undone it by then.
    Stored {
        is_undone: bool,
    },
}

/// A handover or a repair, which is answered once this member serves again, or is late.
struct Change {
    ticket: Ticket,
    since: Duration,
    deadline: Duration,
    /// A repair is void in any other: a new leader must be told the truth about this log.
    epoch: Option<Epoch>,
}

impl Reports {
    pub fn new(now: Duration) -> Reports {
        Reports {
            outgoing: Vec::new(),
            words_waiting: 0,
            listers: VecDeque::new(),
            snapshots: Vec::new(),
            restore: None,
            changes: Vec::new(),
            trace_mask: TRACE_MASK,
            started_at: now,
            mode_since: now,
            has_served: false,
            looking_since: None,
            awaited: (Zxid::ZERO, now),
        }
    }

    /// The whole state has been replaced, by a restore or else by a leader.
    pub fn note_replaced(&mut self, is_restore: bool) {
        if let Some((_, stage @ (Restore::Storing | Restore::Stored { .. }))) = &mut self.restore {
            *stage = Restore::Stored {
                is_undone: !is_restore,
            };
        }
    }
}

impl Processor {
    pub(super) fn take_word(&mut self, conn: ConnId, word: &str, argument: Option<i64>) {
        let client = self.clients.all.get_mut(&conn).expect("it was just heard");
        let (core, queues) = (&mut self.core, &mut self.clients.queues);
        match Command::of_word(word) {
            None => core.refuse(
                client,
                queues,
                format_args!("{word:?} is not a four-letter word"),
            ),
            Some(_) if !core.config.words.allows(word) => {
                let text = format!("{word} is not executed because it is not in the whitelist.\n");
                client.outbox.bytes = text.into();
                queues.close(client);
            }
            Some(_) if self.reports.words_waiting >= WORDS_WAITING_MAX => {
                let why = format_args!("{WORDS_WAITING_MAX} four-letter words await their answers");
                core.refuse(client, queues, why);
            }
            Some(command) => {
                self.reports.words_waiting += 1;
                self.reports
                    .outgoing
                    .push(Outgoing::Word(conn, command, argument));
            }
        }
    }

    pub(super) fn answer_word(&mut self, conn: ConnId, text: Vec<u8>) {
        self.reports.words_waiting -= 1;
        if let Some(client) = self.clients.all.get_mut(&conn) {
            client.outbox.bytes = text;
            self.clients.queues.close(client);
        }
    }

    pub(super) fn take_query(&mut self, ticket: Ticket, query: Query) {
        let (core, reports) = (&mut self.core, &mut self.reports);
        let mut facts = None;
        match query {
            Query::Look(Need::Nothing) => {}
            Query::SetTraceMask(mask) => reports.trace_mask = mask,
            Query::Look(Need::Metrics) => {
                facts.insert(self.facts(None)).metrics = Some(Box::new(self.core.metrics.clone()))
            }
            _ if core.mode.is_none() => facts = Some(self.facts(Some(NOT_SERVING.into()))),
            Query::Look(Need::Load) => {
                let facts = facts.insert(self.facts(None));
                facts.metrics = Some(Box::new(self.core.metrics.clone()));
                facts.load = self.core.load.last.clone();
            }
            Query::HandOver if !core.zab.hand_over("an operator has asked for a handover") => {
                let why =
                    "this member does not lead, or has no follower that could; ask the leader";
                facts = Some(self.facts(Some(why.into())))
            }
            Query::Repair if !core.zab.fetch_snap() => {
                let why =
                    "only a follower or an observer can be repaired; a leader must hand over first";
                facts = Some(self.facts(Some(why.into())))
            }
            Query::HandOver | Query::Repair => {
                let deadline = core.now.elapsed + core.zab.ensemble().init_limit;
                return reports.changes.push(Change {
                    ticket,
                    since: reports.mode_since,
                    deadline,
                    epoch: matches!(query, Query::Repair).then(|| core.zab.epoch()),
                });
            }
            Query::Look(Need::ResetServer) => core.metrics.counts.traffic = Default::default(),
            Query::Look(Need::ResetConnections) => {
                let all = self.clients.all.values_mut();
                all.for_each(|client| client.activity = Default::default());
            }
            Query::Look(Need::List(parts)) => {
                return reports.listers.push_back((ticket, Lister::new(parts)));
            }
            Query::Authorize(who) => {
                let refusal = (!self.is_administrator(&who)).then(|| "Not authorized".into());
                facts = Some(self.facts(refusal));
            }
            Query::Snapshot => {
                let abandoned = core.metrics.counts.snapshots_abandoned;
                return reports.snapshots.push((ticket, core.state.zxid, abandoned));
            }
            Query::Restore(..) if reports.restore.is_some() => {
                facts = Some(self.facts(Some("another restore is under way".into())))
            }
            Query::Restore(state, epoch) => {
                return reports.restore = Some((ticket, Restore::Waiting(state, epoch)));
            }
        }
        let facts = facts.unwrap_or_else(|| self.facts(None));
        self.reports.outgoing.push(Outgoing::Facts(ticket, facts));
    }

    fn is_administrator(&self, identities: &[u8]) -> bool {
        let (tree, providers) = (&self.core.state.tree, self.core.config.security.providers);
        let who = Identities::decode(identities, false).with_providers(providers);
        who.administers(tree.acl(&tree[NodeId::ROOT]))
    }

    /// Ends a pass. Returns whether another is needed at once.
    pub(super) fn advance_reports(&mut self) -> bool {
        self.watch_progress();
        let is_restoring = self.reports.restore.is_some() && self.advance_restore();
        if !self.reports.snapshots.is_empty() {
            self.finish_snapshots();
        }
        if !self.reports.changes.is_empty() {
            self.finish_changes();
        }
        let (core, clients) = (&self.core, &self.clients);
        let step = |(_, lister): &mut (Ticket, Lister)| lister.step(core, clients);
        if let Some((ticket, lister)) = self.reports.listers.pop_front_if(step) {
            let mut facts = self.facts(None);
            facts.listing = lister.listing;
            self.reports.outgoing.push(Outgoing::Facts(ticket, facts));
        }
        is_restoring || !self.reports.listers.is_empty()
    }

    fn watch_progress(&mut self) {
        let (now, core, reports) = (self.core.now.elapsed, &mut self.core, &mut self.reports);
        let journal = core.zab.journal();
        if !core.is_connected() || journal.durable.min(core.state.zxid) >= reports.awaited.0 {
            reports.awaited = (journal.last, now);
        }
        let looking = core.zab.looking_since();
        match (
            std::mem::replace(&mut reports.looking_since, looking),
            looking,
        ) {
            (None, Some(_)) => core.metrics.counts.elections += 1,
            (Some(since), None) => core
                .metrics
                .election_ms
                .record((now - since).as_millis() as u64),
            _ => {}
        }
    }

    fn finish_changes(&mut self) {
        for change in std::mem::take(&mut self.reports.changes) {
            let refusal = if self.core.is_connected() && self.reports.mode_since > change.since {
                let missed = change.epoch.filter(|&epoch| epoch != self.core.zab.epoch());
                missed.map(
                    |_| "an election came first; ask again while the other members are a quorum",
                )
            } else if self.core.now.elapsed > change.deadline {
                Some("this member does not serve again within initLimit; see `ringkeeper status`")
            } else {
                self.reports.changes.push(change);
                continue;
            };
            let facts = self.facts(refusal.map(String::from));
            self.reports
                .outgoing
                .push(Outgoing::Facts(change.ticket, facts));
        }
    }

    fn finish_snapshots(&mut self) {
        for (ticket, zxid, abandoned) in std::mem::take(&mut self.reports.snapshots) {
            let facts = if !self.core.is_connected() {
                self.facts(Some("this member has no leader".into()))
            } else if self.snapshots.newest >= Some(zxid) {
                let mut facts = self.facts(None);
                facts.frozen = Some(self.core.state.freeze());
                facts
            } else if self.core.metrics.counts.snapshots_abandoned > abandoned {
                self.facts(Some("the snapshot was given up; the log says why".into()))
            } else {
                self.snapshots.demand();
                self.reports.snapshots.push((ticket, zxid, abandoned));
                continue;
            };
            self.reports.outgoing.push(Outgoing::Facts(ticket, facts));
        }
    }

    /// Returns whether it has just handed the state to ZAB.
    fn advance_restore(&mut self) -> bool {
        // A Java leader could later give an absent member a DIFF that passes over the restore.
        let Position {
            id,
            membership,
            learners,
            ..
        } = self.core.zab.position();
        let serves = |other| learners.iter().any(|it| it.id == other && it.is_serving);
        let is_whole = membership
            .members
            .keys()
            .all(|&other| other == id || serves(other));
        let (core, (ticket, stage)) = (
            &mut self.core,
            self.reports.restore.take().expect("there is one"),
        );
        let refusal = match stage {
            Restore::Waiting(..) if !core.is_connected() || !core.zab.leads() => Some(
                "this member does not lead; send the snapshot to the leader, which restores every member",
            ),
            Restore::Waiting(..) if !is_whole => {
                Some("a member is missing; start it, or remove it from the ensemble")
            }
            Restore::Waiting(state, epoch) if core.can_propose() && self.snapshots.is_idle() => {
                tracing::warn!(
                    "restoring a snapshot of {} znodes in place of all data",
                    state.tree.len()
                );
                core.zab.restore(state, epoch);
                self.reports.restore = Some((ticket, Restore::Storing));
                return true;
            }
            Restore::Storing if !core.zab.is_restoring() => {
                Some("this member lost the lead before the restore; nothing has changed")
            }
            Restore::Stored { is_undone: true } => {
                Some("another member was elected, and has undone the restore; send it again")
            }
            Restore::Stored { .. } if core.is_connected() => None,
            stage => {
                self.reports.restore = Some((ticket, stage));
                return false;
            }
        };
        let facts = self.facts(refusal.map(String::from));
        self.reports.outgoing.push(Outgoing::Facts(ticket, facts));
        false
    }

    fn facts(&mut self, refusal: Option<String>) -> Box<Facts> {
        Box::new(Facts {
            status: self.status(),
            metrics: None,
            listing: Listing::default(),
            load: Default::default(),
            frozen: None,
            refusal,
        })
    }
}
