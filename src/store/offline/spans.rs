//! Reads as much of a log as can be read: after damage, it goes on from the next snapshot.

use super::stored::Stored;
use crate::id::Zxid;
use crate::store::StoreError;
use crate::txn::Txn;

/// A stretch of the log that is whole.
pub struct Span {
    /// The txn before its first.
    pub first: Zxid,
    pub last: Zxid,
    /// Of its first and last txn, if it has any.
    pub times: Option<(i64, i64)>,
    /// Of its txns, each with its length.
    pub bytes: u64,
    /// What ends it, if the end of the log does not.
    pub damage: Option<StoreError>,
}

/// Shows `visit` each txn that can be reached from one of `starts`, which rise.
pub(super) fn spans(
    stored: &Stored<'_>,
    stage: &str,
    starts: impl IntoIterator<Item = Zxid>,
    mut visit: impl FnMut(&Txn<'_>),
) -> Vec<Span> {
    let mut spans: Vec<Span> = Vec::new();
    for first in starts {
        let covers =
            |span: &Span| span.damage.is_none() || span.last > first || span.first == first;
        if spans.last().is_some_and(covers) {
            continue;
        }
        let (mut last, mut times, mut bytes) = (first, None, 0);
        let read = stored.all_txns(stage, first, |txn, encoded| {
            let time = txn.header.time;
            last = txn.header.zxid;
            times = Some((times.map_or(time, |(first, _)| first), time));
            bytes += 4 + encoded.len() as u64;
            visit(txn);
            Ok(())
        });
        spans.push(Span {
            first,
            last,
            times,
            bytes,
            damage: read.err(),
        });
    }
    spans
}
