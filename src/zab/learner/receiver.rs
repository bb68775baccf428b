//! What a learner does with the txns and snapshots that its leader sends.

use std::collections::VecDeque;

use super::plan::SyncPlan;
use crate::config::Membership;
use crate::id::Zxid;
use crate::state::State;
use crate::txn::{Change, Txn};
use crate::wire::jute::Writer;
use crate::zab::leave::Leave;
use crate::zab::member::Member;
use crate::zab::messages::Event;

pub struct Receiver {
    /// An observer acknowledges no txn.
    sends_acks: bool,
    snap: Option<Box<PendingSnap>>,
    /// Proposals that it must acknowledge once they are durable, in order.
    unacked: VecDeque<Zxid>,
}

/// Java's snapshot is fuzzy, and exact only once the commits before NEWLEADER have been replayed
/// over it. It stays in memory until then, so no file ever holds a fuzzy state.
struct PendingSnap {
    state: State,
    uncommitted: VecDeque<(Zxid, Vec<u8>)>,
}

impl Receiver {
    pub fn new(sends_acks: bool) -> Receiver {
        Receiver {
            sends_acks,
            snap: None,
            unacked: VecDeque::new(),
        }
    }

    /// Until [`Receiver::end_sync`], txns go to `state` and not to the log.
    pub fn begin_snap(&mut self, state: State) {
        assert!(self.snap.is_none(), "a link carries one sync");
        self.snap = Some(Box::new(PendingSnap {
            state,
            uncommitted: VecDeque::new(),
        }));
    }

    /// Returns the txn's zxid.
    #[inline]
    pub fn propose(&mut self, bytes: &[u8], member: &mut Member) -> Result<Zxid, Leave> {
        let txn = Txn::decode(bytes)
            .map_err(|error| Leave::because(format!("in a txn from its leader, {error}")))?;
        let (zxid, last) = (txn.header.zxid, member.txns.last());
        if let Some(snap) = &mut self.snap {
            snap.uncommitted.push_back((zxid, bytes.into()));
            return Ok(zxid);
        }
        // After a reconnect a leader sends open proposals again, and the log may have them.
        if zxid > last {
            if !zxid.follows(last)
                || zxid.epoch() > member.history.accepted_epoch()
                || bytes.len() > member.settings.txn_bytes_max
            {
                return Err(Leave::because(format!(
                    "txn {zxid} from its leader cannot follow txn {last}, or is too large"
                )));
            }
            member.txns.push(zxid).bytes(bytes);
        }
        if self.sends_acks {
            self.unacked.push_back(zxid);
        }
        if let Change::Reconfig { membership } = txn.change {
            let membership = Membership::parse(membership).map_err(|error| {
                Leave::because(format!("in a reconfig from its leader, {error}"))
            })?;
            member.expect_membership(membership);
        }
        Ok(zxid)
    }

    /// Whether commits go to a SNAP that is not installed yet.
    #[inline]
    pub fn has_pending_snap(&self) -> bool {
        self.snap.is_some()
    }

    #[inline]
    pub fn commit(&mut self, zxid: Zxid, member: &mut Member) -> Result<(), Leave> {
        if let Some(snap) = &mut self.snap {
            while let Some((_, bytes)) = snap.uncommitted.pop_front_if(|(it, _)| *it <= zxid) {
                let txn = Txn::decode(&bytes).expect("it was checked on arrival");
                snap.state.apply_over_fuzzy(&txn);
            }
        } else if zxid > member.txns.last() {
            return Err(Leave::because(format!(
                "its leader committed txn {zxid}, which it never proposed"
            )));
        } else {
            member.txns.commit(zxid);
        }
        Ok(())
    }

    /// At NEWLEADER. If a SNAP came, it now replaces this member's whole history.
    pub fn end_sync(&mut self, plan: &mut SyncPlan, member: &mut Member) -> Result<(), Leave> {
        if let Some(snap) = self.snap.take() {
            let PendingSnap {
                mut state,
                uncommitted,
            } = *snap;
            if state.zxid.epoch() > member.history.accepted_epoch() {
                return Err(Leave::because("its leader's SNAP is from a later epoch"));
            }
            state.tree.recount_quotas();
            member.txns.restart(state.zxid);
            plan.adopt_snapshot(state.zxid, member);
            member.install(state.freeze());
            member.outbox.raise(Event::Replaced(Box::new(state)));
            for (_, bytes) in uncommitted {
                self.propose(&bytes, member)?;
            }
        }
        // The ACK of NEWLEADER stands for all that is committed.
        self.unacked.retain(|&zxid| zxid > member.txns.committed());
        Ok(())
    }

    /// The next proposal to acknowledge, now that the log is durable through `durable`.
    #[inline]
    pub fn pop_ack(&mut self, durable: Zxid) -> Option<Zxid> {
        self.unacked.pop_front_if(|zxid| *zxid <= durable)
    }
}
