//! When maintenance saves the log's [`Mark`]: soon after it moves, and never on a commit's path.

use std::time::Duration;

use crate::store::log::Mark;
use crate::store::manifest::{Manifest, Usage};
use crate::store::{Disk, DiskError, Layout, Segment};
use crate::time::{Now, Throttle, warn_throttled};

/// Between saves. The rest of a second is left for the log's tick, maintenance's tick, the step
/// that maintenance is busy with, and the save itself.
const INTERVAL: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct Marker {
    /// The last that the log has told of.
    told: Mark,
    unsaved: Option<(Mark, Segment)>,
    due_at: Duration,
    saves: usize,
    warnings: Throttle,
}

impl Marker {
    /// If there is no room for the file, each save tries again.
    pub fn new(disk: &dyn Disk, layout: &Layout) -> Result<Marker, DiskError> {
        match Mark::reserve(disk, layout) {
            Err(error) if !error.is_full() => Err(error),
            _ => Ok(Marker::default()),
        }
    }

    /// The manifest itself vouches for a segment that is sealed.
    pub fn note(&mut self, mark: Mark, manifest: &Manifest) {
        let place = manifest.place_of(mark.position.segment);
        if std::mem::replace(&mut self.told, mark) != mark
            && let Some(listed) = place.map(|at| manifest.segments[at])
            && !matches!(listed.usage, Usage::Sealed { .. })
        {
            self.unsaved = Some((mark, listed.segment));
        }
    }

    /// For when maintenance's next step may be a long one.
    pub fn hurry(&mut self) {
        self.due_at = Duration::ZERO;
    }

    pub fn is_due(&self, now: Now) -> bool {
        self.unsaved.is_some() && self.due_at <= now.elapsed
    }

    pub fn save(
        &mut self,
        disk: &dyn Disk,
        layout: &Layout,
        manifest: &Manifest,
        now: Now,
    ) -> Result<(), DiskError> {
        let Some((mark, segment)) = self.unsaved else {
            return Ok(());
        };
        self.due_at = now.elapsed + INTERVAL;
        match mark.save(disk, layout, (manifest.store, segment), self.saves) {
            Ok(()) => (self.unsaved, self.saves) = (None, self.saves + 1),
            // The log can go on without it, and the next try writes the whole slot again.
            Err(error) if error.is_full() || error.lacks_descriptor() => warn_throttled!(
                self.warnings,
                now,
                "{error}; after a crash, damage to the last writes could go unseen: free some space, or raise the limit on open files"
            ),
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
