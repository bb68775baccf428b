//! The txns in the batches that a reader finds.

use std::fmt;
use std::ops::ControlFlow;

use super::LogReader;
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
            let corrupt = |cause: &dyn fmt::Display| StoreError::Corrupt {
                path: batch.path.into(),
                offset: batch.offset,
                cause: cause.to_string(),
            };
            let mut body = Reader::new(batch.body);
            while !body.rest().is_empty() {
                let bytes = body.bytes().map_err(|cause| corrupt(&cause))?;
                let txn = Txn::decode(bytes).map_err(|cause| corrupt(&cause))?;
                let zxid = txn.header.zxid;
                if zxid <= after || zxid > batch.last.min(through) {
                    continue;
                }
                if !zxid.follows(previous) {
                    let gap = format!("txn {zxid} does not follow txn {previous}");
                    return Err(corrupt(&gap).into());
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
