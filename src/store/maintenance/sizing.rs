//! How large the next segment is: in proportion to the rate of writes, and to the volume.

use std::time::Duration;

use crate::store::Space;

/// Each segment costs a save of the manifest, so it should last about this long.
const LIFE: Duration = Duration::from_secs(30);
/// A short burst is no reason to take much space: a segment has at most this share of what this run has used.
const USED_SHARE: u64 = 4;
/// Up to seven segments hold nothing: the rest of the open one, spares, and files kept for reuse.
const VOLUME_SHARE: u64 = 32;
/// Of a volume, for sessions and deletes once other writes are refused.
const HEADROOM_SHARE: u64 = 8;

#[derive(Clone, Copy)]
pub struct SegmentSizes {
    /// It holds the largest batch.
    pub least: u64,
    pub most: u64,
}

pub struct Sizing {
    pub bounds: SegmentSizes,
    target: u64,
    /// The size of the segment that the log is in.
    open: u64,
    /// The sizes of those that it has left: in this run, and since `measured_at`.
    used: u64,
    used_lately: u64,
    measured_at: Duration,
}

impl Sizing {
    pub fn new(bounds: SegmentSizes) -> Sizing {
        Sizing {
            bounds,
            target: bounds.least,
            open: 0,
            used: 0,
            used_lately: 0,
            measured_at: Duration::ZERO,
        }
    }

    pub fn target(&self) -> u64 {
        self.target
    }

    pub fn note_started(&mut self, size: u64) {
        let left = std::mem::replace(&mut self.open, size);
        (self.used, self.used_lately) = (self.used + left, self.used_lately + left);
    }

    pub fn review(&mut self, space: Option<Space>, now: Duration) {
        if self.used_lately == 0 {
            return;
        }
        let SegmentSizes { least, most } = self.bounds;
        let took = now - std::mem::replace(&mut self.measured_at, now);
        let rate = std::mem::take(&mut self.used_lately) as f64 / took.as_secs_f64();
        let wanted = ((rate * LIFE.as_secs_f64()) as u64).max(self.target / 2);
        let fitting = space.map_or(u64::MAX, |it| it.total / VOLUME_SHARE);
        let size = wanted.min(self.used / USED_SHARE).min(fitting);
        self.target = (size / least * least).clamp(least, most);
    }

    /// With less space than this for the log, the disk counts as full.
    pub fn headroom(&self, space: Space) -> u64 {
        (self.bounds.most.min(space.total / HEADROOM_SHARE)).max(self.target)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// The size in MiB after so many segments at each of these rates in turn, in KiB a second.
    fn after(volume_mib: u64, loads: &[(usize, u64)]) -> u64 {
        let (least, most) = (2 * MIB, 64 * MIB);
        let (mut sizing, mut now) = (Sizing::new(SegmentSizes { least, most }), Duration::ZERO);
        let total = volume_mib * MIB;
        for &(segments, rate) in loads {
            for _ in 0..segments {
                now += Duration::from_millis(sizing.open / rate);
                sizing.note_started(sizing.target());
                sizing.review(Some(Space { total, free: total }), now);
            }
        }
        sizing.target() / MIB
    }

    #[test]
    fn segments_follow_the_rate_and_the_volume() {
        assert_eq!(after(100_000, &[(100, 10)]), 2);
        assert_eq!(after(100_000, &[(100, 400)]), 10);
        assert_eq!(after(100_000, &[(10, 50_000)]), 4);
        assert_eq!(after(100_000, &[(30, 50_000)]), 64);
        assert_eq!(after(100_000, &[(30, 50_000), (5, 10)]), 2);
        assert_eq!(after(256, &[(30, 50_000)]), 8);
        assert_eq!(after(50, &[(30, 50_000)]), 2);
    }
}
