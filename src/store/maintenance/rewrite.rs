//! The two ways in which a leader changes a member's past. Each takes effect with one manifest.

use std::time::Duration;

use super::{Maintenance, Report};
use crate::hard_state::HardState;
use crate::id::Zxid;
use crate::state::FrozenState;
use crate::store::replaced::install::{self, Swap};
use crate::store::snapshot::SnapshotWriter;
use crate::store::{Disk, DiskError, LogEnd, StoreChange, StoreError, recovery};

pub enum Rewrite {
    /// Cut the log after this txn.
    Truncate(Zxid),
    /// Start a new history from this state. The hard state changes in the same step.
    Install(FrozenState, Box<HardState>),
}

pub(super) enum Rewriting {
    Truncate {
        after: Zxid,
        end: LogEnd,
    },
    /// The state is kept for a new try, should the file not fit.
    Install(FrozenState, Swap, Option<Box<SnapshotWriter>>),
    /// The SNAP is written, and the old history needs a place to go.
    Replace(Swap),
    /// The manifest starts from the SNAP, which has still to get its name.
    Name,
}

impl Maintenance {
    /// The log has stopped at `end`, and waits for [`Report::Resume`].
    pub(super) fn begin_rewrite(&mut self, rewrite: Rewrite, end: LogEnd) {
        if self.snapshot.take().is_some() {
            self.reports.push(Report::SnapshotEnded { bytes: None });
        }
        self.scrubber.reopen();
        self.marker.hurry();
        self.rewriting = Some(match rewrite {
            Rewrite::Truncate(after) => Rewriting::Truncate { after, end },
            Rewrite::Install(state, hard_state) => {
                let zxid = state.zxid;
                Rewriting::Install(
                    state,
                    Swap {
                        end,
                        zxid,
                        hard_state,
                    },
                    None,
                )
            }
        });
    }

    pub(super) fn rewrite(&mut self, disk: &dyn Disk) -> Result<(), StoreError> {
        let (end, report) = match &self.rewriting {
            None => return Ok(()),
            Some(Rewriting::Install(..)) => return Ok(self.write_incoming(disk)?),
            Some(Rewriting::Replace(swap)) => return Ok(self.replace(swap.clone(), disk)?),
            Some(Rewriting::Truncate { after, end }) => self.truncate(*after, *end, disk)?,
            Some(Rewriting::Name) => {
                install::finish(disk, &self.layout, &mut self.manifest)?;
                self.expiry_at = Some(Duration::ZERO);
                let zxid = self.manifest.log_start;
                self.purger.snapshots.clear();
                self.purger.note_written(zxid);
                let end = LogEnd {
                    zxid,
                    ..LogEnd::default()
                };
                (end, Report::Stored(StoreChange::Install))
            }
        };
        self.rewriting = None;
        self.unsaved.extend([Report::Resume(end), report]);
        Ok(())
    }

    fn truncate(
        &mut self,
        after: Zxid,
        end: LogEnd,
        disk: &dyn Disk,
    ) -> Result<(LogEnd, Report), StoreError> {
        self.sync_log(disk)?;
        let (manifest, snapshots) = (&mut self.manifest, &mut self.purger.snapshots);
        let cut = match recovery::cut(disk, &self.layout, manifest, snapshots, after) {
            Err(error) if error.is_damage() => {
                tracing::error!("{}; asking the leader for a SNAP", error.cause());
                None
            }
            cut => cut?,
        };
        let (state, end) = cut.map_or((None, end), |(state, end)| (Some(Box::new(state)), end));
        let listed = self.manifest.segments.clone();
        self.manifest.seal(end);
        self.note_unlisted(&listed[self.manifest.segments.len()..]);
        Ok((end, Report::Truncated(state)))
    }

    fn replace(&mut self, swap: Swap, disk: &dyn Disk) -> Result<(), DiskError> {
        self.sync_log(disk)?;
        let unused = match install::begin(disk, &self.layout, &mut self.manifest, swap) {
            Err(error) if error.is_full() => {
                return self.spares.release(disk, &self.layout).and(Err(error));
            }
            unused => unused?,
        };
        self.note_unlisted(&unused);
        (self.is_dirty, self.rewriting) = (true, Some(Rewriting::Name));
        Ok(())
    }

    fn write_incoming(&mut self, disk: &dyn Disk) -> Result<(), DiskError> {
        let Some(Rewriting::Install(state, swap, slot)) = &mut self.rewriting else {
            return Ok(());
        };
        let new = || Box::new(SnapshotWriter::new(self.manifest.store, state.clone()));
        let mut writer = slot.take().unwrap_or_else(new);
        match writer.step(disk, &self.layout, &self.layout.incoming_snapshot()) {
            Ok(None) => *slot = Some(writer),
            Ok(Some(_)) => self.rewriting = Some(Rewriting::Replace(swap.clone())),
            Err(error) if error.is_full() => {
                self.spares.release(disk, &self.layout)?;
                disk.remove_if_present(&self.layout.unfinished_snapshot())?;
                return Err(error);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
