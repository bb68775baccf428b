//! Members start under other server lists than they had, or under none.

use super::script::{Script, Site, contents};
use crate::sim::SimDisk;
use crate::sim::ensemble::plan;
use crate::sim::ensemble::tally::Path;

fn relist(site: &mut Site<'_>, server: usize, lines: &[String]) {
    site.machine(server).config = site.world.plan.config_with(server, plan::parse(lines));
}

/// For a list that the whole ensemble is to have, and that its next leader gives a version.
fn expect_list(site: &mut Site<'_>, lines: &[String]) {
    let known = &mut site.world.history.membership;
    let mut list = plan::parse(lines);
    list.version = known.version;
    *known = list;
}

/// The ensemble goes on meanwhile.
pub fn start_alone(victim: usize, site: &mut Site<'_>) -> Script {
    let writes = !site.world.agenda.one_in(3);
    Script::default().stop(victim).then_as(move |site| {
        // Until then this member may have been in the quorum of each write.
        let left_at =
            (contents(&site.machine(victim).disk).state.zxid).max(site.world.history.end());
        let files = site.machine(victim).config.ensemble.take();
        site.world.away.insert(victim);
        let untouched = site.machine(victim).disk.clone();
        let script = Script::default().start(victim);
        let script = match writes {
            true => script.visit(victim..victim + 1),
            false => script.pause(),
        };
        let has_gone_on = move |site: &Site<'_>| site.world.history.state.last_write() > left_at;
        let script = script
            .stop(victim)
            .until(move |site| has_gone_on(site) || site.is_late());
        let script = script.then(move |site| {
            // The others may need it for a quorum, and its own write would then rightly win.
            if !has_gone_on(site) {
                site.put_back(victim, untouched);
            }
            site.machine(victim).config.ensemble = files;
            site.world.away.remove(&victim);
        });
        script
            .start(victim)
            .follow_advice(victim)
            .note(Path::StartedAlone)
    })
}

/// Of stopped members, the voter with the newest history. Any that holds a txn beyond it, which no
/// client has been told of, gets a new disk: nobody could show that txn to be void.
fn keep_newest(site: &mut Site<'_>) -> usize {
    let ends = site.members().map(|server| {
        let found = contents(&site.servers[server].machine.disk);
        (found.hard_state.current_epoch, found.state.zxid)
    });
    let (ends, list) = (Vec::from_iter(ends), site.world.plan.membership());
    let voters = site.members().filter(|&it| list.is_voter(plan::id(it)));
    let newest = voters.max_by_key(|&it| ends[it]).unwrap();
    for server in site.members().filter(|&it| ends[it].1 > ends[newest].1) {
        site.machine(server).disk = SimDisk::default();
    }
    newest
}

/// Starts every member under `lines`. Nothing else goes wrong until all serve.
fn start_all(script: Script, lines: Vec<String>) -> Script {
    script.then(move |site| {
        expect_list(site, &lines);
        for server in site.members() {
            relist(site, server, &lines);
            // A dial to a machine without power would hide a member until it timed out.
            site.world.network.unpowered[server] = false;
            site.start(server);
        }
    })
}

/// As a standalone server or a list of one. Neither way needs help.
pub fn scale_to_one(site: &mut Site<'_>) -> Script {
    let (is_standalone, has_new_disks) = (site.world.agenda.one_in(2), site.world.agenda.one_in(3));
    let (members, lines) = (site.members(), site.world.plan.members.clone());
    let script = Script::default().take_care().stop_all(members.clone());
    let script = script.then_as(move |site| {
        let survivor = keep_newest(site);
        let alone = [plan::line(survivor, false)];
        relist(site, survivor, &alone);
        expect_list(site, &alone);
        site.machine(survivor)
            .config
            .ensemble
            .take_if(|_| is_standalone);
        site.world.history.is_standalone = is_standalone;
        for server in site.members().filter(|&it| has_new_disks && it != survivor) {
            site.machine(server).disk = SimDisk::default();
        }
        let script = Script::default().start(survivor);
        script.until(move |site| site.is_serving(survivor)).relax()
    });
    let script = script.pause().take_care().stop_all(members);
    let script = script.then(|site| site.world.history.is_standalone = false);
    start_all(script, lines).note(Path::ScaledDown)
}

/// Every host gets another name and then its old one, all at once or one member at a time.
pub fn rename(site: &mut Site<'_>) -> Script {
    let (members, plan) = (site.members(), &site.world.plan);
    let new = Vec::from_iter(plan.members.iter().map(|line| line.replace("=s", "=t")));
    let (old, mut script) = (plan.members.clone(), Script::default());
    // With reconfig, a member takes the list of the ensemble that it joins.
    let is_rolled = !plan.reconfig && site.world.agenda.one_in(2);
    for lines in [new, old] {
        if !is_rolled {
            script = script.take_care().stop_all(members.clone());
            script = start_all(script.then(|site| _ = keep_newest(site)), lines);
            script = script.until(|site| site.have_served(site.members()));
            script = script.relax().pause();
            continue;
        }
        for server in members.clone() {
            let lines = lines.clone();
            script = script.restart_with(server, move |site| relist(site, server, &lines));
            // If another member is in doubt, all wait until their lists agree, and say so.
            script = script.until(move |site| site.machine(server).has_served || site.is_late());
        }
    }
    script.note(Path::Renamed)
}

/// One member's list loses its last lines, but for that member's own and one more.
pub fn shorten(victim: usize, site: &mut Site<'_>) -> Script {
    let list = site.world.plan.membership();
    let (voters, agenda) = (list.voters().count(), &mut site.world.agenda);
    let kept = 2 + agenda.below(voters - 2);
    let others = (0..voters).filter(|&it| it != victim).take(kept - 1);
    let is_voter = list.is_voter(plan::id(victim));
    let mut lines = Vec::from_iter(others.map(|it| plan::line(it, false)));
    lines.push(plan::line(victim, !is_voter));
    Script::default().stop(victim).then_as(move |site| {
        let config = site.machine(victim).config.clone();
        relist(site, victim, &lines);
        let script = Script::default()
            .start(victim)
            .pause()
            .note(Path::Shortened);
        script.restart_with(victim, move |site| site.machine(victim).config = config)
    })
}
