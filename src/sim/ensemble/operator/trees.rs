//! One member's tree goes wrong in memory.

use super::script::Script;
use crate::sim::ensemble::tally::Path;
use crate::state::State;
use crate::tree::{NewNode, StoredStat};
use crate::wire::records::AclList;

/// The node that only a wrong tree has.
pub const STRAY: &[u8] = b"/stray";

/// Nothing else goes wrong until it has been found: a wrong tree that is sent in a SNAP first has
/// a quorum on its side.
pub fn make_wrong(victim: usize) -> Script {
    let script = Script::default().take_care().until(move |site| {
        let end = site.world.history.end();
        let is_idle = |server: usize| {
            site.is_serving(server)
                && site.zab(server).is_some_and(|zab| {
                    zab.txns().last() == end && zab.txns().unapplied_bytes() == 0
                })
        };
        site.members().all(is_idle)
    });
    script.then_as(move |site| {
        let server = &mut site.servers[victim];
        let process = server.process.as_mut().expect("it serves");
        let leads = process.zab().leads();
        process.processor.tamper(add_stray_node);
        server.machine.wrong_at = Some(site.world.history.end());
        site.world.history.distrusts_digests = true;
        let script = Script::default().until(move |site| site.machine(victim).wrong_at.is_none());
        let script = match leads {
            true => script.note(Path::WrongLeader),
            false => script.note(Path::WrongFollower).relax(),
        };
        let script = script.until(|site| site.members().any(|server| site.is_serving(server)));
        // A member that has diverged again and again asks for help.
        site.members().fold(script, |script, server| {
            let script = script.then(move |site| site.machine(server).has_served = false);
            script.follow_advice(server)
        })
    })
}

fn add_stray_node(state: &mut State) {
    let stray = NewNode {
        path: STRAY,
        data: None,
        acl: AclList::OPEN,
        stored: StoredStat::default(),
    };
    state.tree.create(stray, 0, None).expect("there is none");
}
