//! One member gets other files than it had. It must rejoin unaided.

use std::path::Path as FilePath;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::script::{Script, Site, contents};
use crate::sim::SimDisk;
use crate::sim::ensemble::plan;
use crate::sim::ensemble::tally::Path;
use crate::store::offline::restore::{self, Moment, Request};
use crate::store::offline::salvage;
use crate::store::offline::stored::Stored;
use crate::store::{Disk, Layout};

fn replace_disk(script: Script, victim: usize, disk: SimDisk) -> Script {
    script.restart_with(victim, move |site| site.machine(victim).disk = disk)
}

pub fn empty(victim: usize) -> Script {
    replace_disk(Script::default(), victim, SimDisk::default()).note(Path::Emptied)
}

/// From a backup of any member, once the ensemble has gone on.
pub fn restore(victim: usize, is_salvage: bool, site: &mut Site<'_>) -> Script {
    let source = site.world.agenda.below(site.members().len());
    let (image, from) = (site.image(source), plan::layout());
    let to = Layout::new(FilePath::new("/new-data"), FilePath::new("/new-log"));
    to.dirs()
        .iter()
        .for_each(|dir| image.create_dir(dir).unwrap());
    let request = Request {
        moment: Moment::End,
        epoch_margin: 10_000,
        beside: None,
    };
    let rng = SmallRng::from_rng(&mut site.world.agenda.rng);
    let restored = match is_salvage {
        true => salvage::salvage(&image, (&from, &to), request, rng, |_| {}),
        false => {
            Stored::open(&image, &from).and_then(|it| restore::restore(&it, &to, request, rng))
        }
    };
    let through = restored.expect("the store is whole").through;
    let disk = SimDisk::default();
    for (path, bytes) in image.files() {
        for (new, usual) in to.dirs().into_iter().zip(from.dirs()) {
            if let Ok(name) = path.strip_prefix(new) {
                disk.write(&usual.join(name), 0, &bytes).unwrap();
                disk.sync(usual).unwrap();
            }
        }
    }
    let script = Script::default().until_written_after(through).pause();
    let path = if is_salvage {
        Path::Salvaged
    } else {
        Path::Restored
    };
    replace_disk(script, victim, disk).note(path)
}

/// The copy may be old, and lack what this member has acknowledged since.
pub fn copy_from_peer(victim: usize, site: &mut Site<'_>) -> Script {
    let count = site.members().len();
    let source = (victim + 1 + site.world.agenda.below(count - 1)) % count;
    let image = site.image(source);
    // Its last change may have been to name itself as the owner of a copy of this member's files.
    let owner = contents(&image).hard_state.last_run;
    if matches!(owner, Some(crate::hard_state::LastRun::Member { id, .. }) if id == plan::id(victim))
    {
        return Script::default();
    }
    replace_disk(Script::default().pause(), victim, image).note(Path::CopiedFromPeer)
}
