//! The txns between prepare and apply.

use std::collections::VecDeque;

use super::pending::Pending;
use super::prepare::Prepare;
use crate::config::Config;
use crate::id::{ConnId, Epoch, SessionId, Zxid};
use crate::limits::IN_FLIGHT_BYTES_MAX;
use crate::state::State;
use crate::time::{Now, Throttle, warn_throttled};
use crate::txn::{TxnHeader, Txns};
use crate::zab::Broadcast;

/// Whose txn it is.
#[derive(Clone, Copy)]
pub struct Origin {
    pub session: SessionId,
    pub cxid: i32,
    /// The connection that awaits the result.
    pub conn: Option<ConnId>,
}

impl Origin {
    pub const SERVER: Origin = Origin {
        session: SessionId::NONE,
        cxid: 0,
        conn: None,
    };
}

pub struct Proposals {
    pub broadcast: Broadcast,
    pub pending: Pending,
    /// The last txn proposed, applied or not.
    pub last: Zxid,
    /// Proposed in this pass, and not yet handed to the log.
    fresh: Vec<u8>,
    fresh_txns: usize,
    /// Handed to the log, oldest first.
    pub logged: VecDeque<Txns>,
    /// One for each txn in `logged` and `fresh`.
    awaiting: VecDeque<Option<ConnId>>,
    bytes: usize,
    quota_warnings: Throttle,
}

impl Proposals {
    pub fn new(state: &State, epoch: Epoch) -> Proposals {
        Proposals {
            broadcast: Broadcast::new(state.zxid, epoch),
            pending: Pending::new(&state.tree),
            last: state.zxid,
            fresh: Vec::new(),
            fresh_txns: 0,
            logged: VecDeque::new(),
            awaiting: VecDeque::new(),
            bytes: 0,
            quota_warnings: Throttle::default(),
        }
    }

    pub fn has_room(&self) -> bool {
        self.bytes + self.fresh.len() < IN_FLIGHT_BYTES_MAX && self.broadcast.can_propose()
    }

    pub fn fresh_bytes(&self) -> usize {
        self.fresh.len()
    }

    /// Numbers one txn and has `make` prepare it. There must be room.
    #[inline]
    pub fn propose(
        &mut self,
        state: &State,
        config: &Config,
        now: Now,
        origin: Origin,
        make: impl FnOnce(&mut Prepare<'_>),
    ) {
        self.last = self.broadcast.propose();
        let header = TxnHeader {
            session: origin.session,
            cxid: origin.cxid,
            zxid: self.last,
            time: now.wall_ms,
        };
        let (pending, out) = (&mut self.pending, &mut self.fresh);
        let mut prepare = Prepare {
            tree: &state.tree,
            pending,
            config,
            header,
            out,
            excess: None,
        };
        make(&mut prepare);
        if let Some(excess) = prepare.excess {
            warn_throttled!(self.quota_warnings, now, "{excess}");
        }
        self.fresh_txns += 1;
        self.awaiting.push_back(origin.conn);
    }

    /// What has been proposed since the last call, and how many txns that is.
    pub fn take_fresh(&mut self) -> Option<(Txns, usize)> {
        let count = std::mem::take(&mut self.fresh_txns);
        (count > 0).then(|| {
            let txns = Txns(bytes::Bytes::copy_from_slice(&self.fresh));
            self.bytes += self.fresh.len();
            self.fresh.clear();
            self.logged.push_back(txns.clone());
            (txns, count)
        })
    }

    /// The oldest txn, `len` bytes with its length, is being applied. Returns who awaits it.
    pub fn pop(&mut self, len: usize) -> Option<ConnId> {
        self.bytes -= len;
        self.awaiting.pop_front().expect("one for each txn")
    }
}
