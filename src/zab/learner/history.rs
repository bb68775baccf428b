//! What a learner does with the txns and snapshots that its leader sends.

use std::collections::VecDeque;

use super::{Learner, Stage};
use crate::config::Membership;
use crate::id::{Epoch, ServerId, Zxid};
use crate::state::State;
use crate::store::maintenance::Rewrite;
use crate::txn::{Change, Txn};
use crate::wire::jute::{DecodeError, Reader, Writer};
use crate::wire::quorum::SNAP_SIGNATURE;
use crate::zab::member::Member;
use crate::zab::{Effect, Event, Leave};

/// Java's snapshot is fuzzy, and exact only once the commits before NEWLEADER have been replayed
/// over it. It stays in memory until then, so no file ever holds a fuzzy state.
pub struct Incoming {
    state: State,
    open: VecDeque<(Zxid, Vec<u8>)>,
}

impl Learner {
    pub(super) fn finish_snapshot(
        &mut self,
        input: &mut Reader<'_>,
        record_bytes_max: usize,
    ) -> Result<(), DecodeError> {
        if matches!(&self.stage, Stage::ReadingSnapshot(decoder, _) if !decoder.is_complete()) {
            let is_too_long = input.rest().len() > record_bytes_max;
            return Err(if is_too_long {
                DecodeError::Invalid("length")
            } else {
                DecodeError::Truncated
            });
        }
        if input.take(SNAP_SIGNATURE.len())? != SNAP_SIGNATURE {
            return Err(DecodeError::Invalid("signature"));
        }
        if let Stage::ReadingSnapshot(decoder, zxid) =
            std::mem::replace(&mut self.stage, Stage::CatchingUp)
        {
            let state = decoder
                .finish(zxid)
                .map_err(|_| DecodeError::Invalid("root"))?;
            self.incoming = Some(Box::new(Incoming {
                state,
                open: VecDeque::new(),
            }));
        }
        Ok(())
    }

    /// Begins a DIFF, or a TRUNC to `cut`.
    pub(super) fn start_from(&mut self, cut: Option<Zxid>, member: &mut Member) {
        let (epoch, last) = (member.hard.accepted_epoch, member.journal.last);
        self.stage = Stage::CatchingUp;
        self.method = if cut.is_some() { "TRUNC" } else { "DIFF" };
        match cut {
            // The leader takes this member for empty, as it was told to.
            _ if self.wants_snap => {
                self.incoming = Some(Box::new(Incoming {
                    state: State::default(),
                    open: VecDeque::new(),
                }));
            }
            // This leader's own txns stay: it will send them again, and may have counted our acks.
            Some(cut) if cut < last && last.epoch() != epoch => {
                // If the tree gets to the cut by itself, clients that are held miss nothing.
                member.journal.committed = member.journal.committed.max(cut);
                member.store(Effect::Rewrite(Rewrite::Truncate(cut)));
                self.stage = Stage::Truncating;
            }
            _ => member.journal.committed = cut.map_or(last, |cut| cut.min(last)),
        }
    }

    #[inline]
    pub(super) fn propose(&mut self, bytes: &[u8], member: &mut Member) -> Result<Zxid, Leave> {
        let txn = Txn::decode(bytes)
            .map_err(|error| Leave::because(format!("in a txn from its leader, {error}")))?;
        let zxid = txn.header.zxid;
        self.is_leader_established |= zxid.epoch() == member.hard.accepted_epoch;
        if let Some(incoming) = &mut self.incoming {
            incoming.open.push_back((zxid, bytes.into()));
            return Ok(zxid);
        }
        if zxid > member.journal.last {
            if !zxid.follows(member.journal.last)
                || zxid.epoch() > member.hard.accepted_epoch
                || bytes.len() > member.txn_bytes_max
            {
                return Err(Leave::because(format!(
                    "txn {zxid} from its leader cannot follow txn {}, or is too large",
                    member.journal.last
                )));
            }
            member.journal.push(zxid).bytes(bytes);
        }
        if !self.is_observer {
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

    #[inline]
    pub(super) fn commit(
        &mut self,
        zxid: Zxid,
        leader: Option<ServerId>,
        member: &mut Member,
    ) -> Result<(), Leave> {
        if let Some(incoming) = &mut self.incoming {
            while let Some((_, bytes)) = incoming.open.pop_front_if(|(open, _)| *open <= zxid) {
                incoming
                    .state
                    .apply_over_fuzzy(&Txn::decode(&bytes).expect("it was checked on arrival"));
            }
            return Ok(());
        }
        if zxid > member.journal.last {
            return Err(Leave::because(format!(
                "its leader committed txn {zxid}, which it never proposed"
            )));
        }
        member.journal.committed = member.journal.committed.max(zxid);
        leader.map_or(Ok(()), |leader| self.activate(zxid, leader, member))
    }

    /// Puts the pending membership in force if txns through `committed` include it.
    pub(super) fn activate(
        &self,
        committed: Zxid,
        leader: ServerId,
        member: &mut Member,
    ) -> Result<(), Leave> {
        if let Some(next) = member
            .ensemble
            .next
            .clone()
            .filter(|next| next.version <= committed)
        {
            member.activate(next);
        }
        if leader != self.leader || member.is_observer() != self.is_observer {
            return Err(Leave::to(leader));
        }
        Ok(())
    }

    /// Replaces this member's whole history with a SNAP, if one came.
    pub(super) fn install(&mut self, member: &mut Member) -> Result<(), Leave> {
        let Some(incoming) = self.incoming.take() else {
            return Ok(());
        };
        let Incoming { mut state, open } = *incoming;
        if state.zxid.epoch() > member.hard.accepted_epoch {
            return Err(Leave::because("its leader's SNAP is from a later epoch"));
        }
        state.tree.recount_quotas();
        member.needs_snap_in = None;
        member.hard.overruled_before = Epoch(0);
        member.journal.restart(state.zxid);
        self.adopt_snapshot(&state, member);
        member.install(&state);
        member.events.push_back(Event::Replaced(Box::new(state)));
        open.iter()
            .try_for_each(|(_, bytes)| self.propose(bytes, member).map(drop))
    }
}
