//! Damages one member's files at a time, which is what an ensemble promises to survive.

use std::path::{Path as FilePath, PathBuf};

use super::plan;
use super::server::{Machine, Server};
use super::tally::Path;
use super::world::Shared;
use crate::hard_state::Doubt;
use crate::sim::{Harm, SimDisk};
use crate::store::offline::audit::{self, Audit};
use crate::store::{Layout, recovery};

/// The files that hold a member's data, each with its number of blocks.
pub fn targets(disk: &SimDisk) -> Vec<(PathBuf, usize)> {
    let layout = plan::layout();
    let is_target = |path: &FilePath| {
        let name = path.file_name().unwrap().to_str().unwrap();
        let is_manifest = layout.manifests().iter().any(|(_, it)| name == *it);
        layout.dirs().contains(&path.parent().unwrap()) && (is_manifest || Layout::is_data(name))
    };
    let files = disk.files().into_iter().filter(|(path, _)| is_target(path));
    files
        .map(|(path, bytes)| (path, Harm::blocks(bytes.len()).max(1)))
        .collect()
}

/// Whether a start would notice the harm, suspect it, or lose nothing by it. That leaves out the
/// documented limit: harm to the last batches that leaves no sign.
pub fn is_in_the_model(disk: &SimDisk, harm: impl Fn(&SimDisk)) -> bool {
    let recover = |disk: SimDisk| recovery::recover(&disk, &plan::layout(), None);
    let harmed = disk.clone();
    harm(&harmed);
    match (recover(disk.clone()), recover(harmed)) {
        (Ok(whole), Ok(left)) => {
            left.state.zxid == whole.state.zxid || left.hard_state.doubt == Some(Doubt::Tail)
        }
        (Ok(_), Err(error)) => error.is_damage(),
        (Err(_), _) => false,
    }
}

fn audit(machine: &Machine) -> Option<Audit> {
    let disk = machine.disk.clone();
    disk.kill();
    let audit = audit::audit(&disk, &plan::layout()).ok()?;
    (audit.start.is_ok() && audit.bad_manifests.is_empty()).then_some(audit)
}

/// Such a member counts as damaged. With a second one, an ensemble of three may rightly wait for its
/// operator.
pub fn doubts_its_tail(machine: &Machine) -> bool {
    let disk = machine.disk.clone();
    disk.kill();
    let recovered = recovery::recover(&disk, &plan::layout(), None);
    recovered.is_ok_and(|it| it.hard_state.doubt == Some(Doubt::Tail))
}

/// Whether a start would find all that it needs.
pub fn is_whole(machine: &Machine) -> bool {
    audit(machine).is_some()
}

pub fn is_flawless(machine: &Machine) -> bool {
    // One in a recycled segment is seen by no audit, and may still stop a start.
    if machine.disk.has_bad_sector_in(&plan::layout().log_dir) {
        return false;
    }
    audit(machine).is_some_and(
        |Audit {
             snapshots, spans, ..
         }| {
            snapshots.iter().all(|(_, it)| it.is_ok()) && spans.iter().all(|it| it.damage.is_none())
        },
    )
}

pub fn strike(server: &mut Server, world: &mut Shared) {
    let (machine, agenda) = (&server.machine, &mut world.agenda);
    let files = targets(&machine.disk);
    if world.damaged.is_some()
        || world.is_mistaken
        || files.is_empty()
        || !machine.disk.is_at_rest()
    {
        return;
    }
    let (file, blocks) = &files[agenda.below(files.len())];
    let (harm, block) = (agenda.pick(&Harm::ALL), agenda.below(*blocks));
    let strike = |disk: &SimDisk| harm.strike(disk, file, block);
    // A running server holds its segments open, and this disk knows files only by their names.
    let is_open = server.process.is_some() && file.starts_with(plan::layout().log_dir);
    // A store that was cut short in the making has one manifest, and so no copy to heal that from.
    let is_only_copy = files.len() == 1;
    if !(is_only_copy || is_open && matches!(harm, Harm::Remove | Harm::Shorten))
        && is_in_the_model(&machine.disk, strike)
    {
        tracing::info!("{harm:?} in block {block} of {file:?}");
        strike(&machine.disk);
        agenda.tally.note(Path::Damage);
        world.damaged = Some(machine.index);
    }
}
