//! An operator who makes one mistake at a time, among the other faults, and later undoes it.
//!
//! The ensemble's one history and its clients' checks go on throughout, so a lost write or a foreign
//! tree is a panic there. A member gets help only where its own words ask for it.

mod lists;
mod script;
mod stores;
mod strangers;
mod trees;
mod visitor;

use self::script::{Script, Site};
pub use self::trees::STRAY;
use self::visitor::Visitor;
use super::server::Server;
use super::world::Shared;
use crate::sim::SimDisk;
use crate::zab::Zab;

#[derive(Clone, Copy, Debug)]
pub enum Mistake {
    EmptyDisk,
    Restore,
    Salvage,
    CopyFromPeer,
    CopyFromOtherEnsemble,
    CrossAddress,
    StagingCopy,
    StartAlone,
    ScaleToOne,
    Rename,
    ShortenList,
    /// Not a mistake, but the operator waits it out like one.
    WrongTree,
}

impl Mistake {
    pub const ALL: [Mistake; 12] = [
        Mistake::EmptyDisk,
        Mistake::Restore,
        Mistake::Salvage,
        Mistake::CopyFromPeer,
        Mistake::CopyFromOtherEnsemble,
        Mistake::CrossAddress,
        Mistake::StagingCopy,
        Mistake::StartAlone,
        Mistake::ScaleToOne,
        Mistake::Rename,
        Mistake::ShortenList,
        Mistake::WrongTree,
    ];

    fn script(self, victim: usize, site: &mut Site<'_>) -> Script {
        match self {
            Mistake::EmptyDisk => stores::empty(victim),
            Mistake::Restore => stores::restore(victim, false, site),
            Mistake::Salvage => stores::restore(victim, true, site),
            Mistake::CopyFromPeer => stores::copy_from_peer(victim, site),
            Mistake::CopyFromOtherEnsemble => strangers::copy_from_other(victim, site),
            // The operator and the clients would write over each other's lists.
            _ if site.world.plan.reconfigures => stores::empty(victim),
            Mistake::CrossAddress => strangers::cross_address(victim, site),
            Mistake::StagingCopy => strangers::staging_copy(site),
            Mistake::StartAlone => lists::start_alone(victim, site),
            Mistake::ScaleToOne => lists::scale_to_one(site),
            Mistake::Rename => lists::rename(site),
            Mistake::ShortenList => lists::shorten(victim, site),
            Mistake::WrongTree => trees::make_wrong(victim),
        }
    }
}

#[derive(Default)]
pub struct Operator {
    script: Script,
    /// Help for a member whose tree has gone wrong too often, whatever else is under way.
    rescue: Script,
    pub visitor: Visitor,
    /// A disk that has been taken out, to be put back.
    shelf: Option<SimDisk>,
}

impl Operator {
    pub fn act(&mut self, servers: &mut [Server], world: &mut Shared) {
        let site = &mut Site {
            servers,
            world,
            visitor: &mut self.visitor,
            shelf: &mut self.shelf,
        };
        // Two members that have never had data are a first boot, whatever a third has lost.
        let is_whole = site.have_served(site.members());
        let world = &mut *site.world;
        if !world.is_mistaken
            && is_whole
            && world.damaged.is_none()
            && world.may_have_faults()
            && !world.plan.mistakes.is_empty()
            && world.plan.survives_damage()
        {
            let mistake = world.agenda.pick(&world.plan.mistakes);
            let victim = world.agenda.below(world.plan.servers);
            tracing::info!("{mistake:?}, on server {}", super::plan::id(victim));
            world.is_mistaken = true;
            self.script = mistake.script(victim, site);
        }
        if !self.rescue.advance(site) {
            return;
        }
        let has_given_up = |&server: &usize| {
            let trouble = site.zab(server).and_then(Zab::trouble);
            trouble.is_some_and(|it| it.contains("repairs have not cured"))
        };
        if site.is_late()
            && let Some(server) = site.members().find(has_given_up)
        {
            self.rescue = Script::default().follow_advice(server);
        }
        if self.script.advance(site) && site.have_served(site.members()) {
            (site.world.is_mistaken, site.world.is_careful) = (false, false);
        }
    }
}
