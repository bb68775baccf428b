//! Drives a process's background role. Each step takes the disk some time, and has its effect at
//! the end of it.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use super::inbox::{Inboxes, Sender};
use super::tasks::{Task, Tasks};
use crate::config::Membership;
use crate::node::{BackgroundRole, Message, Step};
use crate::processor::{Input, StoreEvent};
use crate::sim::SimDisk;
use crate::sim::ensemble::agenda::{Agenda, ms};
use crate::sim::ensemble::server::Machine;
use crate::sim::ensemble::tally::Path;
use crate::sim::ensemble::world::Shared;
use crate::store::maintenance::{Job, Part};
use crate::store::{Action, DiskError, StoreError};

/// One save of a membership in so many finds no room, while there are faults.
const SAVE_FAILURE_ODDS: u32 = 12;
/// By then the role has tried that save again.
const SAVE_RETRIED_WITHIN: Duration = ms(1200);

pub struct Background {
    role: BackgroundRole,
    /// What the disk is busy with, and since when.
    step: Option<(Step, Duration)>,
}

impl Background {
    pub fn new(role: BackgroundRole) -> Background {
        Background { role, step: None }
    }

    pub fn is_sealed(&self) -> bool {
        self.role.is_sealed()
    }

    pub fn tick(&self, tasks: &mut Tasks, agenda: &mut Agenda) {
        if self.role.next_step(tasks.now(agenda)).is_some() {
            tasks.wake(Task::Background, agenda);
        }
    }

    /// Finishes the step that the disk was busy with, and starts the next.
    pub fn work(
        &mut self,
        machine: &mut Machine,
        inboxes: &mut Inboxes,
        tasks: &mut Tasks,
        world: &mut Shared,
    ) -> Result<(), StoreError> {
        let now = tasks.now(&world.agenda);
        if let Some((step, started)) = self.step.take() {
            let mut saved = None;
            let save = |membership: &Membership, committed| {
                find_room(machine.index, world)?;
                saved = Some((membership.clone(), committed));
                Ok(())
            };
            let before = (step == Step::Maintain(Job::Pack)).then(|| packed_files(&machine.disk));
            self.role.run(step, &machine.disk, save, now)?;
            if before.is_some_and(|before| packed_files(&machine.disk) > before) {
                world.agenda.tally.note(Path::Pack);
            }
            if let Some((membership, committed)) = saved {
                crate::sim::save_membership(&mut machine.config, membership, committed);
            }
            if let Some(pause) = self.role.pause_after(step, now.elapsed - started, now) {
                tasks.schedule(
                    Task::Background,
                    world.agenda.now + pause,
                    &mut world.agenda,
                );
                return Ok(());
            }
        }
        let agenda = &mut world.agenda;
        for message in inboxes.take_for_background(agenda) {
            self.role.handle(message);
        }
        self.role.flush(&mut |message| {
            if let Some(path) = path_of(&message) {
                agenda.tally.note(path);
            }
            inboxes.send(Sender::Background, message);
        });
        if let Some(step) = self.role.next_step(now) {
            self.step = Some((step, now.elapsed));
            tasks.schedule(Task::Background, machine.disk_done(agenda), agenda);
        }
        Ok(())
    }
}

fn packed_files(disk: &SimDisk) -> usize {
    let is_packed = |file: &PathBuf| file.extension() == Some("packed".as_ref());
    disk.files().into_keys().filter(is_packed).count()
}

/// Now and then the volume that holds zoo.cfg is full.
fn find_room(server: usize, world: &mut Shared) -> Result<(), DiskError> {
    let has_faults = world.may_have_faults() && !world.plan.faults.is_empty();
    if !has_faults || world.away.contains(&server) || !world.agenda.one_in(SAVE_FAILURE_ODDS) {
        return Ok(());
    }
    world.agenda.tally.note(Path::MembershipUnsaved);
    let retried_at = world.agenda.now + SAVE_RETRIED_WITHIN;
    world.settled_at = world.settled_at.max(Shared::settled_after(retried_at));
    Err(DiskError {
        action: Action::Write,
        path: "zoo.cfg".into(),
        source: ErrorKind::StorageFull.into(),
    })
}

fn path_of(message: &Message) -> Option<Path> {
    let Message::Processor(input) = message else {
        return None;
    };
    match input {
        Input::Store(StoreEvent::SnapshotEnded { bytes: Some(_) }) => Some(Path::Snapshot),
        Input::Store(StoreEvent::Truncated(None)) => Some(Path::TruncRefused),
        Input::Store(StoreEvent::Truncated(_)) => Some(Path::Trunc),
        Input::Store(StoreEvent::Fed(_, Part::Diff(_))) => Some(Path::LogDiff),
        Input::Store(StoreEvent::Space { is_full: true }) => Some(Path::DiskFull),
        Input::Store(StoreEvent::Scrubbed(scrubbed)) if scrubbed.needs_cure => Some(Path::Cure),
        _ => None,
    }
}
