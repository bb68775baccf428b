//! Answers operators' queries with copies, which become text on another thread.

use std::collections::VecDeque;
use std::time::Duration;

use super::listing::Lister;
use crate::acl::Identities;
use crate::commands::{Command, Facts, Listing, NOT_SERVING, Need, Query, Status, Ticket};
use crate::frontend::FrontEnd;
use crate::id::{ConnId, Zxid};
use crate::mode::Mode;
use crate::sequencer::{Context, Order, Sequencer};
use crate::time::Now;
use crate::tree::NodeId;

/// ZooKeeper's, which it too only stores unless its log level is TRACE.
const TRACE_MASK: i64 = 306;

/// For the thread that serves operators.
pub enum Outgoing {
    /// To be answered with [`super::Input::Answer`]. The number is `stmk`'s.
    Word(ConnId, &'static Command, Option<i64>),
    Facts(Ticket, Box<Facts>),
}

pub struct Queries {
    outgoing: Vec<Outgoing>,
    listers: VecDeque<(Ticket, Lister)>,
    trace_mask: i64,
    started_at: Duration,
}

impl Queries {
    pub fn new(now: Now) -> Queries {
        Queries {
            outgoing: Vec::new(),
            listers: VecDeque::new(),
            trace_mask: TRACE_MASK,
            started_at: now.elapsed,
        }
    }

    pub fn take_outgoing(&mut self) -> impl Iterator<Item = Outgoing> {
        self.outgoing.drain(..)
    }

    pub fn take(
        &mut self,
        ticket: Ticket,
        query: Query,
        front_end: &mut FrontEnd,
        sequencer: &mut Sequencer,
        cx: &mut Context<'_>,
    ) {
        let (mut refusal, mut metrics, mut load) = (None, None, Default::default());
        let (mut shed, mut quotas) = (0, Vec::new());
        match query {
            Query::Look(Need::Nothing) => {}
            Query::SetTraceMask(mask) => self.trace_mask = mask,
            Query::Look(Need::Metrics) => {
                metrics = Some(Box::new(cx.metrics.clone()));
                quotas = cx.state.tree.quota_totals();
            }
            _ if sequencer.mode().is_none() => refusal = Some(NOT_SERVING),
            Query::Look(Need::Load) => {
                metrics = Some(Box::new(cx.metrics.clone()));
                load = front_end.load().clone();
            }
            Query::Shed(percent) => shed = front_end.shed(percent),
            Query::Look(Need::ResetServer) => cx.metrics.counts.traffic = Default::default(),
            Query::Look(Need::ResetConnections) => front_end.reset_statistics(),
            Query::Authorize(who) if is_administrator(&who, cx) => {}
            Query::Authorize(_) => refusal = Some("Not authorized"),
            Query::Look(Need::List(parts)) => {
                return self.listers.push_back((ticket, Lister::new(parts)));
            }
            Query::Look(Need::Lead) => return sequencer.take_order(ticket, Order::Lead, cx),
            Query::Look(Need::HandOver) => {
                return sequencer.take_order(ticket, Order::HandOver, cx);
            }
            Query::Repair => return sequencer.take_order(ticket, Order::Repair, cx),
            Query::Look(Need::Snapshot) => {
                return sequencer.take_order(ticket, Order::Snapshot, cx);
            }
            Query::Restore(state, epoch) => {
                return sequencer.take_order(ticket, Order::Restore(state, epoch), cx);
            }
        }
        let facts = self.answer(ticket, front_end, sequencer, cx);
        facts.refusal = refusal.map(String::from);
        facts.metrics = metrics;
        facts.quotas = quotas;
        facts.load = load;
        facts.connections_shed = shed;
    }

    /// Comes with each pass. Returns whether another is needed at once.
    pub fn advance(
        &mut self,
        front_end: &mut FrontEnd,
        sequencer: &mut Sequencer,
        cx: &Context<'_>,
    ) -> bool {
        for (conn, command, argument) in front_end.take_words() {
            self.outgoing.push(Outgoing::Word(conn, command, argument));
        }
        for (ticket, outcome) in sequencer.take_outcomes() {
            let facts = self.answer(ticket, front_end, sequencer, cx);
            match outcome {
                Ok(frozen) => facts.frozen = frozen,
                Err(refusal) => facts.refusal = Some(refusal.into()),
            }
        }
        let step = |(_, lister): &mut (Ticket, Lister)| lister.step(front_end, sequencer, cx);
        if let Some((ticket, lister)) = self.listers.pop_front_if(step) {
            self.answer(ticket, front_end, sequencer, cx).listing = lister.finish();
        }
        !self.listers.is_empty()
    }

    /// Queues an answer that has only the status, and returns it for the caller to fill.
    fn answer(
        &mut self,
        ticket: Ticket,
        front_end: &FrontEnd,
        sequencer: &mut Sequencer,
        cx: &Context<'_>,
    ) -> &mut Facts {
        let facts = Facts {
            status: self.status(front_end, sequencer, cx),
            metrics: None,
            quotas: Vec::new(),
            listing: Listing::default(),
            load: Default::default(),
            frozen: None,
            connections_shed: 0,
            refusal: None,
        };
        match self
            .outgoing
            .push_mut(Outgoing::Facts(ticket, Box::new(facts)))
        {
            Outgoing::Facts(_, facts) => facts,
            Outgoing::Word(..) => unreachable!("it is the one just pushed"),
        }
    }

    fn status(&self, front_end: &FrontEnd, sequencer: &mut Sequencer, cx: &Context<'_>) -> Status {
        let (state, tree) = (cx.state, &cx.state.tree);
        Status {
            now: cx.now,
            sequencer: sequencer.status(cx),
            clients: front_end.client_counts(),
            counts: cx.metrics.counts,
            // Tools read a leader's epoch from its zxid, even before that epoch has a txn.
            zxid: match sequencer.mode() {
                Some(Mode::Leader) => state.zxid.max(Zxid::new(sequencer.zab().epoch(), 0)),
                _ => state.zxid,
            },
            last_logged: sequencer.zab().txns().last(),
            keeper_offer: sequencer.keeper_offer(cx.config),
            uptime: cx.now.elapsed - self.started_at,
            sessions: state.sessions.len(),
            local_sessions: front_end.local_sessions(),
            // ZooKeeper counts the root under both its names.
            nodes: tree.len() + 1,
            ephemerals: tree.ephemeral_count(),
            watches: front_end.watches().count(),
            data_bytes: tree.data_bytes(),
            trace_mask: self.trace_mask,
        }
    }
}

fn is_administrator(identities: &[u8], cx: &Context<'_>) -> bool {
    let tree = &cx.state.tree;
    let who = Identities::decode(identities, false).with_providers(&cx.config.security.providers);
    who.administers(tree.acl(&tree[NodeId::ROOT]))
}
