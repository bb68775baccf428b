//! Identifiers. Bare integers appear only in codecs.

use std::fmt;
use std::num::NonZeroU64;

/// A period with one leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub u32);

impl Epoch {
    /// Java's zxids are signed.
    pub const MAX: Epoch = Epoch(i32::MAX as u32);

    /// It saturates, since an epoch may come from a file.
    pub fn next(self) -> Epoch {
        Epoch(self.0.saturating_add(1))
    }
}

/// A txn's place in history: its epoch, then a counter.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Zxid(pub u64);

impl Zxid {
    pub const ZERO: Zxid = Zxid(0);
    /// The -1 that a reply carries when it belongs to no point in history.
    pub const UNKNOWN: Zxid = Zxid(u64::MAX);

    pub fn new(epoch: Epoch, counter: u32) -> Zxid {
        Zxid(u64::from(epoch.0) << 32 | u64::from(counter))
    }

    pub fn epoch(self) -> Epoch {
        Epoch((self.0 >> 32) as u32)
    }

    pub fn counter(self) -> u32 {
        self.0 as u32
    }

    /// `None` once the counter is spent: only a new epoch can continue.
    pub fn next(self) -> Option<Zxid> {
        Some(Zxid::new(self.epoch(), self.counter().checked_add(1)?))
    }

    /// Whether a log that ends here agrees with a history whose last txn up to here is `before`.
    /// Counter 0 is no txn: it stands for all that was committed when its epoch began.
    pub fn continues_at(self, before: Zxid) -> bool {
        self == before || (self.counter() == 0 && self > before)
    }

    /// Whether history can hold this zxid directly after `previous`.
    pub fn follows(self, previous: Zxid) -> bool {
        previous.next() == Some(self) || self.epoch() > previous.epoch()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

impl SessionId {
    /// The author of txns that the server makes itself.
    pub const NONE: SessionId = SessionId(0);
}

/// A client connection. The low byte names its network shard; an id is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(pub u64);

impl ConnId {
    pub fn new(shard: u8, serial: u64) -> ConnId {
        ConnId(serial << 8 | u64::from(shard))
    }

    pub fn shard(self) -> usize {
        usize::from(self.0 as u8)
    }
}

/// A member of an ensemble: the N of `server.N`. Signed, as Java orders it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServerId(pub i64);

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Ties the files of one store together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct StoreId(pub u64);

/// Random, and the same on all the servers that hold one history.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct HistoryId(pub NonZeroU64);

macro_rules! show_in_hex {
    ($($id:ty),*) => {$(
        impl fmt::Display for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:#x}", self.0)
            }
        }

        impl fmt::Debug for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    )*};
}

show_in_hex!(Zxid, SessionId, StoreId, HistoryId);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_has_no_gaps_inside_an_epoch() {
        let zxid = |epoch, counter| Zxid::new(Epoch(epoch), counter);
        assert!(zxid(1, 8).follows(zxid(1, 7)));
        assert!(zxid(4, 1).follows(zxid(1, 7)));
        assert!(!zxid(1, 9).follows(zxid(1, 7)));
        assert!(!zxid(1, 7).follows(zxid(1, 7)));
        assert!(!zxid(1, 1).follows(zxid(2, 0)));
        assert_eq!(zxid(1, u32::MAX).next(), None);
    }
}
