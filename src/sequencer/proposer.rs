//! Numbers txns, and has them prepared.

use super::Context;
use super::pending::Pending;
use super::prepare::{Limits, Prepare};
use crate::config::Config;
use crate::id::{SessionId, Zxid};
use crate::time::{Throttle, warn_throttled};
use crate::tree::{Foreseen, Tree};
use crate::txn::TxnHeader;
use crate::wire::codes::Code;
use crate::zab::Zab;

pub struct Proposer {
    /// Invariant: it holds the changes of exactly the txns that this member has proposed in its
    /// present role and that are not applied yet.
    pending: Pending,
    quota_warnings: Throttle,
    size_warnings: Throttle,
}

/// Whose txn it is. The member that holds the request knows its result by this.
#[derive(Clone, Copy)]
pub struct Origin {
    pub session: SessionId,
    pub cxid: i32,
}

impl Origin {
    pub const SERVER: Origin = Origin::of(SessionId::NONE);

    /// For the start or the expiry of a session, which no request of its client has asked for.
    pub const fn of(session: SessionId) -> Origin {
        Origin { session, cxid: 0 }
    }
}

/// A history is open until every member has shown that it is ringkeeper.
#[inline]
pub fn limits(config: &Config, zab: &Zab) -> Limits {
    Limits::new(config, || zab.hard_state().lineage.is_open())
}

impl Proposer {
    pub fn new(tree: &Tree) -> Proposer {
        Proposer {
            pending: Pending::new(tree),
            quota_warnings: Throttle::default(),
            size_warnings: Throttle::default(),
        }
    }

    pub fn pending(&self) -> &Pending {
        &self.pending
    }

    /// Forgets the txns in flight, when a role begins or ends.
    pub fn reset(&mut self, tree: &Tree) {
        self.pending = Pending::new(tree);
    }

    /// See [`Pending::retire`].
    #[inline]
    pub fn retire(&mut self, zxid: Zxid, foreseen: &mut Vec<Foreseen>) {
        self.pending.retire(zxid, foreseen)
    }

    /// Numbers one txn and has `make` prepare it. This member must lead, and have room.
    #[inline]
    pub fn propose(
        &mut self,
        origin: Origin,
        zab: &mut Zab,
        cx: &mut Context<'_>,
        make: impl FnOnce(&mut Prepare<'_>),
    ) {
        let limits = limits(cx.config, zab);
        let (zxid, out) = zab.propose();
        let header = TxnHeader {
            session: origin.session,
            cxid: origin.cxid,
            zxid,
            time: cx.now.wall_ms,
        };
        let start = out.len();
        let mut prepare = Prepare::new(
            header,
            &cx.state.tree,
            &mut self.pending,
            cx.config,
            limits,
            out,
        );
        make(&mut prepare);
        let remarks = prepare.finish();
        if let Some(excess) = remarks.excess {
            warn_throttled!(self.quota_warnings, cx.now, "{excess}");
            if excess.hard {
                cx.metrics.namespaces.note_quota_error(&excess.quota_path);
            }
        }
        assert!(out.len() > start, "a zxid that is taken gets a txn");
        let counts = &mut cx.metrics.counts;
        counts.proposals += 1;
        counts.writes_refused_for_memory += u64::from(remarks.lacked_memory);
        let txn_bytes = out.len() - start - size_of::<u32>();
        counts.traffic.proposal_bytes.record(txn_bytes as u64);
    }

    /// For a request that only this member's own `jute.maxbuffer` allows.
    #[cold]
    pub fn refuse_oversized(&mut self, origin: Origin, zab: &mut Zab, cx: &mut Context<'_>) {
        warn_throttled!(
            self.size_warnings,
            cx.now,
            "refusing a write that a Java member could not read, since Java ignores jute.maxbuffer \
             in zoo.cfg; give every member the flag -Djute.maxbuffer"
        );
        self.propose_error(origin, Code::BAD_ARGUMENTS, zab, cx);
    }

    #[inline]
    pub fn propose_error(
        &mut self,
        origin: Origin,
        code: Code,
        zab: &mut Zab,
        cx: &mut Context<'_>,
    ) {
        self.propose(origin, zab, cx, |prepare| prepare.fail(code));
    }
}
