//! Reads what a lagging learner lacks: txns from the log if they are few, or else a snapshot.

use crate::id::Zxid;
use crate::state::FrozenState;
use crate::store::log::LogReader;
use crate::store::manifest::Manifest;
use crate::store::snapshot::Encoder;
use crate::store::{Disk, Layout, StoreError};
use crate::txn::Txns;
use crate::wire::jute::Writer;

const PART_BYTES: usize = 1 << 20;

pub enum Part {
    /// All the txns that the learner lacks.
    Diff(Txns),
    Snapshot {
        bytes: Vec<u8>,
        is_last: bool,
    },
}

pub struct Feed {
    /// Until the log has been tried: where the learner's log ends, and the most to read.
    diff: Option<(Zxid, usize)>,
    through: Zxid,
    encoder: Encoder,
    pub is_wanted: bool,
}

impl Feed {
    pub fn new(after: Zxid, state: FrozenState, log_bytes_max: usize) -> Feed {
        Feed {
            diff: Some((after, log_bytes_max)),
            through: state.zxid,
            encoder: Encoder::new(state),
            is_wanted: true,
        }
    }

    pub fn next_part(&mut self, disk: &dyn Disk, layout: &Layout, manifest: &Manifest) -> Part {
        self.is_wanted = false;
        let in_reach = |(after, _): &(Zxid, usize)| {
            *after != Zxid::ZERO && (manifest.log_start..self.through).contains(after)
        };
        if let Some((after, bytes_max)) = self.diff.take().filter(in_reach) {
            let reader = LogReader::new(disk, layout, manifest, after);
            match read_diff(reader, after, self.through, bytes_max) {
                Ok(Some(txns)) => return Part::Diff(Txns(txns.into())),
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!("sending a SNAP, since the log cannot be read: {error}")
                }
            }
        }
        let mut bytes = Vec::new();
        let is_last = self.encoder.fill(&mut bytes, PART_BYTES);
        Part::Snapshot { bytes, is_last }
    }
}

/// `None` if `after` is not in this history, or what follows it is too much.
fn read_diff(
    mut reader: LogReader<'_>,
    after: Zxid,
    through: Zxid,
    bytes_max: usize,
) -> Result<Option<Vec<u8>>, StoreError> {
    let (mut before, mut diff) = (reader.tip().zxid, Vec::new());
    // The log is durable through `through`, so this never reaches a batch that is being written.
    while reader.tip().zxid < through {
        let Some(batch) = reader.next()? else {
            return Ok(None);
        };
        for txn in batch.txns() {
            let (zxid, txn) = txn.map(|(txn, bytes)| (txn.header.zxid, bytes))?;
            if zxid > through.min(batch.last) {
                break;
            } else if zxid <= after {
                before = zxid;
            } else if after.continues_at(before) && diff.len() < bytes_max {
                diff.bytes(txn);
            } else {
                return Ok(None);
            }
        }
    }
    Ok(Some(diff))
}
