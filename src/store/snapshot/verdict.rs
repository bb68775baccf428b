//! Whether a snapshot file is known to be whole.

use crate::store::StoreError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// From an earlier run, and not read by this one.
    Unread,
    Whole,
    /// Damaged, or older than the log.
    Unusable,
}

impl Verdict {
    /// Judges a reading of a snapshot, and warns if it failed.
    pub fn of<T>(reading: &Result<T, StoreError>) -> Verdict {
        match reading {
            Ok(_) => return Verdict::Whole,
            Err(StoreError::Corrupt {
                path,
                offset,
                cause,
            }) => {
                tracing::warn!("passing over {path:?}, which is damaged at byte {offset}: {cause}");
            }
            Err(error) => tracing::warn!("passing over a snapshot: {error}"),
        }
        Verdict::Unusable
    }
}
