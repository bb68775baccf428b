//! What a server must remember beside its txns, in order to vote safely. The manifest holds it.

mod last_run;
mod lineage;
mod passwords;

pub use self::last_run::LastRun;
pub use self::lineage::{End, Lineage};
pub use self::passwords::{Passwords, Secret};
use crate::id::{Epoch, Zxid};
use crate::wire::jute::{DecodeError, Decoded, Reader, Writer};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HardState {
    /// No leader of a lower epoch is followed again.
    pub accepted_epoch: Epoch,
    /// The last epoch whose starting history this member holds whole.
    pub current_epoch: Epoch,
    pub lineage: Lineage,
    /// Set until a leader has confirmed or replaced the history.
    pub doubt: Option<Doubt>,
    /// It may vote in spite of its doubt: the operator has said so, or it has begun a first boot.
    pub is_trusted: bool,
    /// Repairs of a diverged tree, since it last served for long without one.
    pub repairs: u32,
    /// A quorum has found that the tree of a leader before this epoch was wrong, and so are the
    /// digests in its txns.
    pub overruled_before: Epoch,
    pub passwords: Passwords,
    /// Absent until a server has run on this store.
    pub last_run: Option<LastRun>,
}

/// Why a member's files may not be the history that it has acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// It started with no history, and has not had a whole one since.
    Empty,
    /// Its files were set aside, for damage or by `ringkeeper repair`.
    Damaged,
    /// It was built from another store's history, as that was after this txn.
    Restored {
        through: Zxid,
    },
    /// The end of its log may be cut short.
    Tail,
    /// The files are another member's.
    Copied,
    Diverged(Mismatch),
}

/// The first txn after which the tree was not its leader's, and the tree's digest then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mismatch {
    pub zxid: Zxid,
    pub digest: u64,
}

impl HardState {
    pub fn in_epochs(accepted_epoch: Epoch, current_epoch: Epoch) -> HardState {
        HardState {
            accepted_epoch,
            current_epoch,
            ..HardState::default()
        }
    }

    /// The accepted and the current one, as ZooKeeper has them: the first is never the lower.
    pub fn epochs(&self) -> (Epoch, Epoch) {
        (
            self.accepted_epoch.max(self.current_epoch),
            self.current_epoch,
        )
    }

    pub fn is_damaged(&self) -> bool {
        self.doubt == Some(Doubt::Damaged)
    }

    /// Whether a mismatch says anything about this member's own tree.
    pub fn counts(&self, mismatch: &Mismatch) -> bool {
        mismatch.zxid.epoch() >= self.overruled_before
    }

    /// For a new store that holds this one's history through a txn.
    pub fn restored(&self, through: Zxid) -> HardState {
        let through = match self.doubt {
            Some(Doubt::Restored { through: earlier }) => earlier.min(through),
            _ => through,
        };
        HardState {
            lineage: self.lineage.clone(),
            doubt: Some(Doubt::Restored { through }),
            passwords: self.passwords,
            ..HardState::default()
        }
    }

    /// For a member that is to take whatever history its leader has. Only its promise stays.
    pub fn given_up(&self) -> HardState {
        let accepted_epoch = match (self.doubt, &self.last_run) {
            // The epoch that a restore moves to is no promise.
            (Some(Doubt::Restored { .. }), _) => Epoch(0),
            (
                _,
                Some(LastRun::Standalone {
                    was_member: false, ..
                }),
            ) => Epoch(0),
            _ => self.accepted_epoch,
        };
        HardState {
            accepted_epoch,
            doubt: Some(Doubt::Damaged),
            ..HardState::default()
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.u32(self.accepted_epoch.0).u32(self.current_epoch.0);
        self.lineage.encode(out);
        Doubt::encode(self.doubt, out);
        out.bool(self.is_trusted).u32(self.repairs);
        self.passwords.encode(out.u32(self.overruled_before.0));
        out.bool(self.last_run.is_some());
        self.last_run
            .iter()
            .for_each(|last_run| last_run.encode(out));
    }

    pub fn decode(input: &mut Reader<'_>) -> Decoded<HardState> {
        Ok(HardState {
            accepted_epoch: Epoch(input.u32()?),
            current_epoch: Epoch(input.u32()?),
            lineage: Lineage::decode(input)?,
            doubt: Doubt::decode(input)?,
            is_trusted: input.bool()?,
            repairs: input.u32()?,
            overruled_before: Epoch(input.u32()?),
            passwords: Passwords::decode(input)?,
            last_run: input.bool()?.then(|| LastRun::decode(input)).transpose()?,
        })
    }
}

impl Doubt {
    pub fn encode(doubt: Option<Doubt>, out: &mut Vec<u8>) {
        match doubt {
            None => out.int(0),
            Some(Doubt::Empty) => out.int(1),
            Some(Doubt::Damaged) => out.int(2),
            Some(Doubt::Restored { through }) => out.int(3).u64(through.0),
            Some(Doubt::Tail) => out.int(4),
            Some(Doubt::Copied) => out.int(5),
            Some(Doubt::Diverged(Mismatch { zxid, digest })) => out.int(6).u64(zxid.0).u64(digest),
        };
    }

    pub fn decode(input: &mut Reader<'_>) -> Decoded<Option<Doubt>> {
        Ok(Some(match input.int()? {
            0 => return Ok(None),
            1 => Doubt::Empty,
            2 => Doubt::Damaged,
            3 => Doubt::Restored {
                through: Zxid(input.u64()?),
            },
            4 => Doubt::Tail,
            5 => Doubt::Copied,
            6 => Doubt::Diverged(Mismatch {
                zxid: Zxid(input.u64()?),
                digest: input.u64()?,
            }),
            _ => return Err(DecodeError::Invalid("doubt")),
        }))
    }
}
