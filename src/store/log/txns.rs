//! The txns in the batches that a reader finds.

use std::fmt;
use std::ops::ControlFlow;

use super::LogReader;
use super::segment::Batch;
use crate::id::Zxid;
use crate::store::StoreError;
use crate::txn::Txn;
use crate::wire::jute::Reader;

impl LogReader<'_> {
    /// Shows `visit` each txn after `after` and up to `through`, with its bytes. They have no gap.
    pub fn each_txn<E: From<StoreError>>(
        &mut self,
        after: Zxid,
        through: Zxid,
        mut visit: impl FnMut(&Txn<'_>, &[u8]) -> Result<ControlFlow<()>, E>,
    ) -> Result<(), E> {
        let mut previous = after;
        while self.tip().zxid <= through
            && let Some(batch) = self.next()?
        {
            for txn in batch.txns() {
                let (txn, bytes) = txn?;
                let zxid = txn.header.zxid;
                if zxid <= after || zxid > batch.last.min(through) {
                    continue;
                }
                if !zxid.follows(previous) {
                    let gap = format!("txn {zxid} does not follow txn {previous}");
                    return Err(batch.corrupt(gap).into());
                }
                previous = zxid;
                if visit(&txn, bytes)?.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

impl Batch<'_> {
    /// Each with its bytes, those that have been cut off included. Stop at the first error.
    pub fn txns(&self) -> impl Iterator<Item = Result<(Txn<'_>, &[u8]), StoreError>> {
        let mut body = Reader::new(self.body);
        std::iter::from_fn(move || {
            let bytes = (!body.rest().is_empty()).then(|| body.bytes())?;
            let txn = bytes.and_then(|bytes| Ok((Txn::decode(bytes)?, bytes)));
            Some(txn.map_err(|cause| self.corrupt(cause)))
        })
    }

    fn corrupt(&self, cause: impl fmt::Display) -> StoreError {
        StoreError::Corrupt {
            path: self.path.into(),
            offset: self.offset,
            cause: cause.to_string(),
        }
    }
}
