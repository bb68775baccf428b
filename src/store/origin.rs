//! Where a store came from, as the end of its manifest records it.

use crate::id::{Epoch, Zxid};
use crate::wire::jute::{DecodeError, Decoded, Reader, Writer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It began empty, or from a restore.
    Own,
    /// It takes the place of a `version-2/`, which it was imported from or restored beside.
    Import(Fingerprint),
    /// A copy to restore from, which no server may run on.
    Backup,
}

/// The newest of everything in a `version-2/`. Any write by ZooKeeper changes it; a purge or a
/// copy to another machine does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint {
    pub snapshot: Option<Zxid>,
    pub log: Option<Zxid>,
    /// Where the last whole txn of that log ends.
    pub log_end: u64,
    /// Of the bytes on both sides of that end.
    pub log_end_crc: u32,
    /// The accepted and the current one.
    pub epochs: [Option<Epoch>; 2],
}

impl Origin {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Origin::Own => {}
            Origin::Import(print) => {
                let name = |zxid: Option<Zxid>| zxid.unwrap_or(Zxid::UNKNOWN).0;
                out.int(1).u64(name(print.snapshot)).u64(name(print.log));
                out.u64(print.log_end).u32(print.log_end_crc);
                for epoch in print.epochs {
                    out.u32(epoch.map_or(u32::MAX, |epoch| epoch.0));
                }
            }
            Origin::Backup => _ = out.int(2),
        }
    }

    pub(super) fn decode(input: &mut Reader<'_>) -> Decoded<Origin> {
        if input.rest().is_empty() {
            return Ok(Origin::Own);
        }
        let name = |zxid| (Zxid(zxid) != Zxid::UNKNOWN).then_some(Zxid(zxid));
        let epoch = |epoch| (epoch != u32::MAX).then_some(Epoch(epoch));
        match input.int()? {
            1 => Ok(Origin::Import(Fingerprint {
                snapshot: name(input.u64()?),
                log: name(input.u64()?),
                log_end: input.u64()?,
                log_end_crc: input.u32()?,
                epochs: [epoch(input.u32()?), epoch(input.u32()?)],
            })),
            2 => Ok(Origin::Backup),
            _ => Err(DecodeError::Invalid("origin")),
        }
    }
}
