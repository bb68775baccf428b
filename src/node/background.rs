//! The background role: it saves memberships and maintains the store, one blocking step at a time.

use std::collections::VecDeque;
use std::time::Duration;

use super::message::{Message, ToBackground, ToLog};
use crate::config::Membership;
use crate::processor::{Input, StoreEvent};
use crate::store::maintenance::{Job, Maintenance, Report};
use crate::store::{Disk, DiskError, StoreChange, StoreError};
use crate::time::Now;

/// The wait after a membership has not fitted on the disk.
const SAVE_RETRY: Duration = Duration::from_secs(1);

/// Between two reports that the disk is at work.
const WORKING_GAP: Duration = Duration::from_millis(50);

/// A driver repeats: [`handle`] the messages that have come, [`run`] the [`next_step`], and
/// [`flush`]. With no step due, it waits for a message or a tick.
///
/// [`handle`]: Self::handle
/// [`run`]: Self::run
/// [`next_step`]: Self::next_step
/// [`flush`]: Self::flush
pub struct BackgroundRole {
    maintenance: Maintenance,
    /// Memberships to save, oldest first, each with whether it is committed.
    memberships: VecDeque<(Membership, bool)>,
    /// No membership is saved before this time.
    save_at: Duration,
    /// Memberships that are saved, and of which the processor has not been told.
    memberships_saved: usize,
    /// Whether the processor is to hear that the disk is at work, and when it last was to.
    is_working: bool,
    working_at: Duration,
    is_sealed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    SaveMembership,
    Maintain(Job),
}

impl BackgroundRole {
    pub fn new(maintenance: Maintenance) -> BackgroundRole {
        BackgroundRole {
            maintenance,
            memberships: VecDeque::new(),
            save_at: Duration::ZERO,
            memberships_saved: 0,
            is_working: false,
            working_at: Duration::ZERO,
            is_sealed: false,
        }
    }

    /// Makes the segment that the first write needs, unless there is no room for it, and packs a little.
    pub fn make_first_spare(&mut self, disk: &dyn Disk, now: Now) -> Result<(), StoreError> {
        while let Some(job @ (Job::Spare | Job::SaveManifest)) = self.maintenance.next_job(now) {
            self.maintenance.run(job, disk, now)?;
            if job == Job::SaveManifest {
                break;
            }
        }
        self.maintenance.pack_at_start(disk, now)
    }

    pub fn handle(&mut self, message: ToBackground) {
        match message {
            ToBackground::Maintenance(request) => self.maintenance.request(request),
            ToBackground::SaveMembership {
                membership,
                committed,
            } => self.memberships.push_back((membership, committed)),
        }
    }

    pub fn next_step(&self, now: Now) -> Option<Step> {
        if !self.memberships.is_empty() && now.elapsed >= self.save_at {
            return Some(Step::SaveMembership);
        }
        self.maintenance.next_job(now).map(Step::Maintain)
    }

    /// Blocks for as long as `disk` and `save_membership` do. An error ends the server.
    pub fn run(
        &mut self,
        step: Step,
        disk: &dyn Disk,
        save_membership: impl FnOnce(&Membership, bool) -> Result<(), DiskError>,
        now: Now,
    ) -> Result<(), StoreError> {
        if let Step::Maintain(job) = step {
            // These two never end, so they would hide a log that has stopped.
            if !matches!(job, Job::Scrub | Job::Mark)
                && now.elapsed >= self.working_at + WORKING_GAP
            {
                (self.is_working, self.working_at) = (true, now.elapsed);
            }
            return self.maintenance.run(job, disk, now);
        }
        let (membership, committed) = self.memberships.front().expect("the step was due");
        match save_membership(membership, *committed) {
            Ok(()) => {
                self.memberships.pop_front();
                self.memberships_saved += 1;
            }
            Err(error) if error.is_full() => {
                tracing::error!(
                    "{error}; this member waits to save its membership: free some space"
                );
                self.save_at = now.elapsed + SAVE_RETRY;
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// How long to rest after a step that `took` so long. A snapshot of many steps leaves the
    /// device to the log for a third of the time.
    pub fn pause_after(&self, step: Step, took: Duration, now: Now) -> Option<Duration> {
        let snapshot = Step::Maintain(Job::Snapshot);
        (step == snapshot && self.next_step(now) == Some(snapshot)).then(|| took / 2)
    }

    /// Sends the other roles what the steps so far have brought about.
    pub fn flush(&mut self, send: &mut impl FnMut(Message)) {
        if std::mem::take(&mut self.is_working) {
            send(Message::Processor(Input::Store(StoreEvent::Working)));
        }
        for _ in 0..std::mem::take(&mut self.memberships_saved) {
            send(Message::Processor(Input::Store(StoreEvent::Stored(
                StoreChange::Membership,
            ))));
        }
        for report in self.maintenance.take_reports() {
            send(match report {
                Report::Spare(segment) => Message::Log(ToLog::Spare(segment)),
                Report::Resume(end) => Message::Log(ToLog::Resume(end)),
                Report::Stored(change) => {
                    Message::Processor(Input::Store(StoreEvent::Stored(change)))
                }
                Report::Truncated(state) => {
                    Message::Processor(Input::Store(StoreEvent::Truncated(state)))
                }
                Report::Fed(link, part) => {
                    Message::Processor(Input::Store(StoreEvent::Fed(link, part)))
                }
                Report::Space { is_full } => {
                    Message::Processor(Input::Store(StoreEvent::Space { is_full }))
                }
                Report::Scrubbed(scrubbed) => {
                    Message::Processor(Input::Store(StoreEvent::Scrubbed(scrubbed)))
                }
                Report::SnapshotEnded { bytes } => {
                    Message::Processor(Input::Store(StoreEvent::SnapshotEnded { bytes }))
                }
                Report::Sealed => {
                    self.is_sealed = true;
                    continue;
                }
            });
        }
    }

    /// Whether a flush has found the log sealed, so that the process is to end.
    pub fn is_sealed(&self) -> bool {
        self.is_sealed
    }
}
