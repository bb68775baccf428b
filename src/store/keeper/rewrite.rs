//! The two ways in which a leader changes a member's past. Each takes effect with one manifest.

use super::{Keeper, Report};
use crate::id::Zxid;
use crate::state::FrozenState;
use crate::store::log::Link;
use crate::store::manifest::{Base, Listed};
use crate::store::snapshot::SnapshotWriter;
use crate::store::{Disk, StoreError, recovery};

pub enum Rewrite {
    /// Cut the log after this txn.
    Truncate(Zxid),
    /// Start a new history from this state.
    Install(FrozenState),
}

pub(super) enum Rewriting {
    Truncate { after: Zxid, end: Link },
    Install(Box<SnapshotWriter>),
}

impl Keeper {
    /// The log has stopped at `end`, and waits for [`Report::Resume`].
    pub(super) fn begin_rewrite(&mut self, rewrite: Rewrite, end: Link) {
        if self.snapshot.take().is_some() {
            self.reports.push(Report::SnapshotEnded { bytes: None });
        }
        self.rewriting = Some(match rewrite {
            Rewrite::Truncate(after) => Rewriting::Truncate { after, end },
            Rewrite::Install(state) => {
                Rewriting::Install(Box::new(SnapshotWriter::new(self.manifest.store, state)))
            }
        });
    }

    pub(super) fn rewrite(&mut self, disk: &dyn Disk) -> Result<(), StoreError> {
        let listed = self.manifest.segments.clone();
        let (end, report) = match self.rewriting.take() {
            None => return Ok(()),
            Some(Rewriting::Truncate { after, end }) => {
                self.sync_log(disk)?;
                let cut = recovery::cut(
                    disk,
                    &self.layout,
                    &mut self.manifest,
                    &mut self.purger.snapshots,
                    after,
                )?;
                let (state, end) =
                    cut.map_or((None, end), |(state, end)| (Some(Box::new(state)), end));
                self.manifest.seal(end);
                self.manifest.save(disk, &self.layout)?;
                (end, Report::Truncated(state))
            }
            Some(Rewriting::Install(mut writer)) => {
                if writer
                    .step(disk, &self.layout, &self.layout.incoming_snapshot())?
                    .is_none()
                {
                    self.rewriting = Some(Rewriting::Install(writer));
                    return Ok(());
                }
                self.manifest.segments.clear();
                (self.manifest.log_start, self.manifest.base) = (writer.zxid, Base::Incoming);
                self.manifest.save(disk, &self.layout)?;
                recovery::finish_install(disk, &self.layout, &mut self.manifest)?;
                self.purger.snapshots.clear();
                self.purger.note_written(writer.zxid);
                (
                    Link {
                        zxid: writer.zxid,
                        ..Link::default()
                    },
                    Report::Stored,
                )
            }
        };
        self.reports.extend([Report::Resume(end), report]);
        let unlisted = listed[self.manifest.segments.len()..].iter();
        let mut files = unlisted.map(|Listed { segment, .. }| self.layout.segment(segment.number));
        Ok(files.try_for_each(|file| self.spares.recycle(disk, file))?)
    }
}
