//! A second ensemble gets in the way. Neither may take anything from the other.

use std::collections::BTreeSet;

use super::script::{Script, Site};
use crate::id::{Epoch, Zxid};
use crate::sim::SimDisk;
use crate::sim::ensemble::faults::Fault;
use crate::sim::ensemble::plan::{self, OTHER_SERVERS};
use crate::sim::ensemble::tally::Path;

/// Until both ensembles have a write, and the second serves on all its members.
fn start_other(site: &mut Site<'_>) -> Script {
    let others = site.world.plan.other_servers();
    for server in others.clone() {
        let config = site.world.plan.config(server);
        let machine = site.machine(server);
        (machine.disk, machine.config) = (SimDisk::default(), config);
        site.start(server);
    }
    let script = Script::default().visit(others.clone());
    let script = script.until_written_after(Zxid::ZERO);
    script.until(move |site| other_states(site).is_some())
}

/// The second ensemble's epoch and digest, if all its members serve and agree.
fn other_states(site: &Site<'_>) -> Option<(Epoch, u64)> {
    let state_of = |server: usize| {
        let (state, zab, _) = site.servers[server].process.as_ref()?.processor.inspect();
        zab.mode().map(|_| (zab.epoch(), state.tree.digest()))
    };
    let mut states = site.world.plan.other_servers().map(state_of);
    let first = states.next()?;
    first.filter(|_| states.all(|it| it == first))
}

pub fn copy_from_other(victim: usize, site: &mut Site<'_>) -> Script {
    let others = site.world.plan.other_servers();
    let source = others.start + site.world.agenda.below(OTHER_SERVERS);
    let swap = move |site: &mut Site<'_>| {
        let foreign = site.machine(source).disk.clone();
        *site.shelf = Some(std::mem::replace(&mut site.machine(victim).disk, foreign));
    };
    let put_back = move |site: &mut Site<'_>| {
        let own = site.shelf.take().unwrap();
        site.put_back(victim, own)
    };
    // A power cut could still take the write from a member that has only applied it.
    let is_durable = move |site: &mut Site<'_>| {
        site.zab(source)
            .is_some_and(|zab| zab.txns().durable() == zab.txns().last())
    };
    let script = start_other(site).until(is_durable).stop_all(others);
    let script = script
        .restart_with(victim, swap)
        .pause()
        .note(Path::CopiedFromOther);
    match site.world.agenda.one_in(2) {
        true => script.restart_with(victim, put_back),
        false => script.follow_advice(victim),
    }
}

/// In zoo.cfg, or in the name service.
pub fn cross_address(victim: usize, site: &mut Site<'_>) -> Script {
    let (count, others) = (site.members().len(), site.world.plan.other_servers());
    let agenda = &mut site.world.agenda;
    let peer = (victim + 1 + agenda.below(count - 1)) % count;
    let same_id = Some(peer).filter(|&it| it < OTHER_SERVERS && !agenda.one_in(4));
    let stranger = same_id.unwrap_or_else(|| agenda.below(OTHER_SERVERS));
    // As in ZooKeeper, a list with a higher version replaces the others, even with a slip in it.
    let files = site.servers[..count]
        .iter()
        .flat_map(|it| &it.machine.config.ensemble);
    let versions = BTreeSet::from_iter(files.map(|it| it.membership.version));
    let is_in_file = agenda.one_in(2) && versions.len() == 1;
    let route = (peer, others.start + stranger);
    let set_host = move |site: &mut Site<'_>, host: String| {
        let files = site.machine(victim).config.ensemble.as_mut().unwrap();
        let line = files.membership.members.get_mut(&plan::id(peer)).unwrap();
        for addresses in [&mut line.quorum, &mut line.election] {
            let (host, port) = (host.clone(), addresses.first().port);
            *addresses = crate::config::Address { host, port }.into();
        }
    };
    let disturbs = |it: &Fault| matches!(it, Fault::Delay | Fault::BrokenLink);
    let is_quiet = !site.world.plan.faults.iter().any(disturbs);
    start_other(site).then_as(move |site| {
        let (epoch, digest) = other_states(site).unwrap();
        let cross = move |site: &mut Site<'_>| match is_in_file {
            true => set_host(site, format!("o{}", plan::id(stranger))),
            false => site.machine(victim).misroute = Some(route),
        };
        let put_right = move |site: &mut Site<'_>| {
            site.machine(victim).misroute = None;
            set_host(site, format!("s{}", plan::id(peer)));
        };
        let is_unchanged = move |site: &mut Site<'_>| {
            other_states(site)
                .inspect(|now| {
                    assert_eq!(now.1, digest, "the other ensemble's tree has changed");
                    assert!(
                        now.0 == epoch || !is_quiet,
                        "the other ensemble was disturbed"
                    );
                })
                .is_some()
        };
        let script = Script::default().restart_with(victim, cross).pause();
        let script = script.restart_with(victim, put_right).until(is_unchanged);
        script.stop_all(others).note(Path::Crossed)
    })
}

/// Three members' disks start under new addresses, and one list may still name a live member.
pub fn staging_copy(site: &mut Site<'_>) -> Script {
    let others = site.world.plan.other_servers();
    let stale = site.world.agenda.below(2 * OTHER_SERVERS);
    for (place, server) in others.clone().enumerate() {
        let mut lines = plan::other_lines();
        if place == stale {
            let live = (place + 1) % OTHER_SERVERS;
            lines[live] = plan::line(live, false);
        }
        let config = site.world.plan.config_with(place, plan::parse(&lines));
        let image = site.image(place);
        let machine = site.machine(server);
        (machine.disk, machine.config) = (image, config);
        site.start(server);
    }
    // If a copy has a wrong tree or is in doubt, the quorum needs the member with the stale line.
    let may_wait = move |site: &Site<'_>| {
        let mut copies = site
            .world
            .plan
            .other_servers()
            .filter_map(|it| site.zab(it));
        stale < OTHER_SERVERS
            && site.is_late()
            && (site.world.history.distrusts_digests
                || copies.any(|zab| zab.hard_state().doubt.is_some()))
    };
    let copies = others.clone();
    let script = Script::default()
        .until(move |site| may_wait(site) || site.visitor.write(copies.clone(), site.world))
        .pause();
    script.stop_all(others).note(Path::Staged)
}
