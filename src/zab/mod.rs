//! Atomic broadcast: who may number txns, and when one is committed.
//!
//! A standalone server is a leader whose quorum is itself: its own log is the only ack.

use crate::id::{Epoch, Zxid};

pub struct Broadcast {
    /// The last zxid handed out, or the start of an epoch that has none yet.
    proposed: Zxid,
    committed: Zxid,
    /// The epoch that is on its way to the disk.
    saving: Option<Epoch>,
}

impl Broadcast {
    /// `epoch` is the stored one. It is ahead of `last` if the server stopped just after saving it.
    pub fn new(last: Zxid, epoch: Epoch) -> Broadcast {
        Broadcast {
            proposed: last.max(Zxid::new(epoch, 0)),
            committed: last,
            saving: None,
        }
    }

    pub fn can_propose(&self) -> bool {
        self.proposed.next().is_some()
    }

    pub fn propose(&mut self) -> Zxid {
        self.proposed = self.proposed.next().expect("can_propose was asked");
        self.proposed
    }

    /// Once the counter is spent, the epoch that must be durable before anything is numbered in it.
    pub fn take_epoch_to_save(&mut self) -> Option<Epoch> {
        if self.can_propose() || self.saving.is_some() {
            return None;
        }
        self.saving = Some(Epoch(self.proposed.epoch().0 + 1));
        self.saving
    }

    pub fn epoch_saved(&mut self, epoch: Epoch) {
        assert_eq!(self.saving.take(), Some(epoch));
        self.proposed = Zxid::new(epoch, 0);
    }

    /// This server's log is durable through `zxid`.
    pub fn ack(&mut self, zxid: Zxid) {
        assert!(
            self.committed < zxid && zxid <= self.proposed,
            "acks come in order"
        );
        self.committed = zxid;
    }

    pub fn committed(&self) -> Zxid {
        self.committed
    }
}
