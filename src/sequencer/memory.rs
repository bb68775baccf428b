//! When writes that add data are refused, so that the process is never killed for its memory.

use super::Context;
use crate::config::Config;
use crate::time::{Throttle, warn_throttled};
use crate::zab::Zab;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    None,
    /// The state is as large as it may be. Nothing may add to it.
    Full,
    /// The process is near its limit. Even new data in place of old takes memory, while a frozen view
    /// has the old.
    Critical,
}

pub struct MemoryWatch {
    /// On a leader, the least of its own and its followers'.
    state_bytes_max: usize,
    resident_bytes: usize,
    resident_bytes_max: usize,
    /// As of the start of this pass.
    pressure: Pressure,
    warnings: Throttle,
}

impl MemoryWatch {
    pub fn new(config: &Config) -> MemoryWatch {
        MemoryWatch {
            state_bytes_max: usize::MAX,
            resident_bytes: 0,
            resident_bytes_max: config.memory().resident_bytes_max(),
            pressure: Pressure::None,
            warnings: Throttle::default(),
        }
    }

    #[inline]
    pub fn pressure(&self) -> Pressure {
        self.pressure
    }

    pub fn state_bytes_max(&self) -> usize {
        self.state_bytes_max
    }

    pub fn note_resident(&mut self, bytes: usize) {
        self.resident_bytes = bytes;
    }

    /// Once in each pass. A pass adds a few megabytes at most.
    #[inline]
    pub fn review(&mut self, zab: &Zab, cx: &Context<'_>) {
        let (member, max) = zab.state_bytes_max();
        let (before, bytes) = (
            self.pressure,
            cx.state.memory_bytes() + zab.txns().unapplied_bytes(),
        );
        self.state_bytes_max = max;
        self.pressure = if self.resident_bytes > self.resident_bytes_max {
            Pressure::Critical
        } else if bytes >= max {
            Pressure::Full
        } else {
            Pressure::None
        };
        if self.pressure > before {
            let cause = match self.pressure {
                Pressure::Critical => format!(
                    "the process has {} bytes of memory, which is near its limit",
                    self.resident_bytes
                ),
                _ if member == zab.id() => {
                    format!("the tree has reached {max} bytes, its share of the memory limit")
                }
                _ => format!(
                    "the tree has reached {max} bytes, its share of the memory limit of member {member}"
                ),
            };
            warn_throttled!(
                self.warnings,
                cx.now,
                "refusing writes that add data: {cause}; delete znodes, or give the server more memory"
            );
        }
    }
}
