//! What maintenance does for lack of space: remove replaced states, purge, try again, and only then
//! call the disk full.
//!
//! Sessions and deletes then go on in the log that is already written through, and in the headroom
//! that the volume still has.

use std::time::Duration;

use super::{Maintenance, Report};
use crate::store::manifest::Base;
use crate::store::{Disk, DiskError, replaced};
use crate::time::Now;

const RETRY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Shortage {
    stage: Stage,
    /// Whether a purge has removed anything since the last failure.
    pub has_purged: bool,
    pub lack: Option<Lack>,
    pub retry_at: Duration,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Over,
    Purging,
    Full,
}

/// How it is known that the next spare does not fit.
#[derive(Clone, Copy, PartialEq)]
pub enum Lack {
    /// From the volume's figures, which will also tell when it does.
    Foreseen,
    Met,
}

impl Shortage {
    pub fn is_on(&self) -> bool {
        self.stage != Stage::Over
    }

    pub fn is_full(&self) -> bool {
        self.stage == Stage::Full
    }
}

impl Maintenance {
    /// Something that the log cannot go on without has not fitted.
    pub(super) fn note_shortage(
        &mut self,
        error: DiskError,
        disk: &dyn Disk,
        now: Now,
    ) -> Result<(), DiskError> {
        if replaced::make_room(disk, &self.layout, &self.manifest, &error)? {
            return Ok(());
        }
        let shortage = &mut self.shortage;
        self.purger.note_full();
        if shortage.stage == Stage::Over || std::mem::take(&mut shortage.has_purged) {
            if shortage.stage == Stage::Over {
                shortage.stage = Stage::Purging;
            }
            return Ok(());
        }
        // Until a repair has a leader's state to store, those files may be the last copy.
        let is_replaced = !self.manifest.hard_state.is_damaged()
            || self.rewriting.is_some()
            || self.manifest.base == Base::Snapshot;
        let damaged = self.layout.damaged();
        if is_replaced && replaced::is_in_the_way(disk, (&self.layout, &damaged), &error)? {
            replaced::clear(disk, &damaged)?;
            tracing::warn!("{error}; removed the files in damaged/ to make room");
            return Ok(());
        }
        shortage.retry_at = now.elapsed + RETRY;
        if std::mem::replace(&mut shortage.stage, Stage::Full) != Stage::Full {
            tracing::error!(
                "{error}; the disk is full, so only sessions, deletes and reads go on: free some space"
            );
            self.reports.push(Report::Space { is_full: true });
        }
        Ok(())
    }

    pub(super) fn end_shortage(&mut self) {
        if std::mem::take(&mut self.shortage).stage == Stage::Full {
            tracing::info!("the disk has room again; all writes go on");
            self.reports.push(Report::Space { is_full: false });
        }
    }
}
