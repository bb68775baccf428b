//! Which snapshots purge keeps: the newest few, and beyond them a thinned-out history for restores.
//!
//! Any moment can be restored from the oldest snapshot and the log alone. Snapshots between are
//! kept only so that history can be given up a piece at a time.

use std::collections::BTreeMap;

use crate::config::{Config, History};
use crate::id::Zxid;
use crate::store::manifest::{Base, Manifest};
use crate::store::snapshot::Verdict;
use crate::store::{Disk, Layout};

/// History is given up in about this many pieces.
const PIECES: u64 = 8;
/// Keeps the manifest small when segments are tiny.
const SEGMENTS_MAX: u64 = 4096;
/// Free space that history leaves alone: for this many segments, and for two snapshots.
const SEGMENTS_RESERVED: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    /// Whole snapshots that stay in any case.
    pub keep: usize,
    pub history: Option<History>,
}

/// The files that purge chooses among.
pub struct Holdings<'a> {
    pub disk: &'a dyn Disk,
    pub layout: &'a Layout,
    pub manifest: &'a Manifest,
    pub snapshots: &'a BTreeMap<Zxid, Verdict>,
}

pub enum Choice {
    /// Too few snapshots are whole for any to go.
    Nothing,
    /// This one would be relied on, and has not been read.
    Verify(Zxid),
    Purge(Plan),
}

#[derive(Debug)]
pub struct Plan {
    /// Snapshots to remove, oldest first.
    pub surplus: Vec<Zxid>,
    /// The log is needed after this txn.
    pub log_after: Zxid,
    /// What history may take and does not.
    pub bytes_unused: u64,
}

/// A state from which history could start.
#[derive(Clone, Copy)]
struct Point {
    zxid: Zxid,
    bytes: u64,
    written_ms: i64,
    /// The log that it needs, beyond what the newest few do.
    log_bytes: u64,
}

impl Policy {
    pub fn of(config: &Config) -> Policy {
        let is_on = !config.history.window.is_zero();
        Policy {
            keep: config.snapshots_kept,
            history: is_on.then_some(config.history),
        }
    }

    /// As further bounds, history takes at most `bytes_max`, and starts later than `given_up`.
    pub fn choose(
        &self,
        holdings: &Holdings<'_>,
        now_ms: i64,
        bytes_max: u64,
        given_up: Option<Zxid>,
    ) -> Choice {
        let usable = holdings.snapshots.iter().rev();
        let usable = usable.filter(|(_, verdict)| **verdict != Verdict::Unusable);
        let newest: Vec<_> = usable.take(self.keep).collect();
        let Some(&(&oldest, _)) = newest.get(self.keep - 1) else {
            return Choice::Nothing;
        };
        if let Some(&(&unread, _)) = newest
            .iter()
            .find(|(_, verdict)| **verdict == Verdict::Unread)
        {
            return Choice::Verify(unread);
        }
        let (mut kept, mut bytes_unused) = (Vec::new(), 0);
        if let Some(history) = self.history {
            let mut points = holdings.points(oldest, now_ms);
            let budget = holdings.budget(history, &points).min(bytes_max);
            points.retain(|point| Some(point.zxid) > given_up || point.zxid == oldest);
            kept = thin(&points, history.window.as_millis() as u64, budget, now_ms);
            bytes_unused = given_up.map_or(budget - cost(&kept), |_| 0);
        }
        let older = holdings.snapshots.range(..oldest).map(|(&zxid, _)| zxid);
        let is_surplus = |zxid: &Zxid| kept.iter().all(|point| point.zxid != *zxid);
        Choice::Purge(Plan {
            surplus: older.filter(is_surplus).collect(),
            log_after: kept.first().map_or(oldest, |point| point.zxid),
            bytes_unused,
        })
    }
}

impl Holdings<'_> {
    /// Oldest first. The last is `through`, which stays in any case.
    fn points(&self, through: Zxid, now_ms: i64) -> Vec<Point> {
        let manifest = self.manifest;
        let log_bytes = |zxid| manifest.bytes_from(manifest.first_needed_after(zxid));
        let needed = log_bytes(through);
        let new_tree = (manifest.base == Base::Empty).then(|| Point {
            zxid: manifest.log_start,
            bytes: 0,
            written_ms: i64::MIN,
            log_bytes: log_bytes(manifest.log_start) - needed,
        });
        let usable = self.snapshots.range(..=through);
        let usable = usable.filter(|(_, verdict)| **verdict != Verdict::Unusable);
        let snapshots = usable.filter_map(|(&zxid, _)| {
            let path = self.layout.snapshot(zxid);
            let bytes = self.disk.len(&path).ok();
            Some(Point {
                zxid,
                bytes: bytes.or((zxid == through).then_some(0))?,
                written_ms: self.disk.written_ms(&path).unwrap_or(now_ms),
                log_bytes: log_bytes(zxid) - needed,
            })
        });
        new_tree.into_iter().chain(snapshots).collect()
    }

    /// The least of what the settings and each volume allow.
    fn budget(&self, history: History, points: &[Point]) -> u64 {
        let (last, older) = points.split_last().expect("one stays in any case");
        let sizes = self
            .manifest
            .segments
            .iter()
            .map(|listed| listed.segment.size);
        let segment = sizes.max().unwrap_or(0);
        let reserve = SEGMENTS_RESERVED * segment + 2 * last.bytes;
        let dirs = [&self.layout.log_dir, &self.layout.snapshot_dir];
        let volumes = dirs.into_iter().filter_map(|dir| self.disk.space(dir));
        let allowed = volumes.map(|space| {
            let share = space.total / 100 * history.volume_percent;
            share.min((cost(older) + space.free).saturating_sub(reserve))
        });
        allowed.fold(history.bytes_max.min(SEGMENTS_MAX * segment), u64::min)
    }
}

/// Those of `points` to keep, the last aside. What one call keeps the next keeps too, until it is
/// too old or takes too much.
fn thin(points: &[Point], window_ms: u64, budget: u64, now_ms: i64) -> Vec<Point> {
    let horizon = now_ms.saturating_sub_unsigned(window_ms);
    // The window's first moment needs a snapshot from before it.
    let start = points.iter().rposition(|point| point.written_ms <= horizon);
    let mut kept: Vec<Point> = Vec::new();
    for &point in &points[start.unwrap_or(0)..points.len() - 1] {
        // Large snapshots lie further apart, so that they leave room for the log.
        let share = (2.0 * point.bytes as f64 / budget as f64).max(1.0 / PIECES as f64);
        let is_apart = |last: &Point| {
            let waited_ms = point.written_ms.saturating_sub(last.written_ms);
            last.log_bytes - point.log_bytes >= (budget / PIECES).max(point.bytes)
                || waited_ms as f64 >= window_ms as f64 * share
        };
        if kept.last().is_none_or(is_apart) {
            kept.push(point);
        }
    }
    let fitting = (0..kept.len()).find(|&from| cost(&kept[from..]) <= budget);
    kept.split_off(fitting.unwrap_or(kept.len()))
}

fn cost(points: &[Point]) -> u64 {
    let log = points.first().map_or(0, |oldest| oldest.log_bytes);
    log + points.iter().map(|point| point.bytes).sum::<u64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE_MS: i64 = 60_000;
    const DAY_MS: u64 = 86_400_000;
    const MIB: u64 = 1 << 20;

    /// Purges after each of a week's snapshots, ten minutes apart. Returns the least and the most
    /// hours that were covered from the third day on, and the most snapshots that were held.
    fn week(snapshot: u64, log: u64, budget: u64) -> (i64, i64, usize) {
        let (mut held, mut covered, mut most) = (Vec::<Point>::new(), Vec::new(), 0);
        for step in 0..7 * 144 {
            let now_ms = step * 10 * MINUTE_MS;
            held.iter_mut().for_each(|point| point.log_bytes += log);
            let newest = Point {
                zxid: Zxid(step as u64),
                bytes: snapshot,
                written_ms: now_ms,
                log_bytes: 0,
            };
            held.push(newest);
            held = thin(&held, DAY_MS, budget, now_ms);
            assert!(cost(&held) <= budget);
            most = most.max(held.len());
            held.push(newest);
            covered.push((now_ms - held[0].written_ms) / 60 / MINUTE_MS);
        }
        let covered = || covered[2 * 144..].iter().copied();
        (covered().min().unwrap(), covered().max().unwrap(), most)
    }

    #[test]
    fn a_day_is_covered_by_few_snapshots() {
        assert_eq!(week(MIB, MIB, 4096 * MIB), (24, 26, 9));
    }

    #[test]
    fn large_snapshots_are_thinned_before_history_is_given_up() {
        let (least, _, most) = week(1024 * MIB, MIB, 4096 * MIB);
        assert_eq!((least, most), (24, 3));
    }

    #[test]
    fn a_busy_log_uses_most_of_the_budget() {
        let (least, most, _) = week(MIB, 64 * MIB, 4096 * MIB);
        assert_eq!((least, most), (9, 10));
        assert_eq!(week(MIB, MIB, 0), (0, 0, 0));
    }
}
