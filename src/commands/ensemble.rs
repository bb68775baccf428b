//! Commands about this member's place in its ensemble.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::View;
use crate::config::{Address, Addresses, ClientAddress, Member};
use crate::id::ServerId;
use crate::mode::Mode;

fn line<'a>(view: &View<'a>, id: ServerId) -> Option<&'a Member> {
    view.facts
        .status
        .sequencer
        .member
        .membership
        .members
        .get(&id)
}

fn client_address(view: &View<'_>, id: ServerId) -> Option<String> {
    let keyed = view
        .config
        .client_address
        .as_ref()
        .filter(|_| id == view.status().sequencer.member.id);
    let ClientAddress { host, port } = line(view, id)?.client.as_ref().or(keyed)?.clone();
    let host = host.unwrap_or_else(|| "0.0.0.0".into());
    Some(Address { host, port }.to_string())
}

pub fn leader(view: &View<'_>) -> Value {
    if view.config.ensemble.is_none() {
        return json!({ "error": "server is not initialized" });
    }
    let leader = view.status().sequencer.member.leader;
    json!({
        "is_leader": view.status().sequencer.mode == Some(Mode::Leader),
        "leader_id": leader.map_or(-1, |id| id.0),
        "leader_ip": leader.and_then(|id| line(view, id)).map_or("", |it| &it.quorum.first().host),
    })
}

pub fn observers(view: &View<'_>) -> Value {
    let learners = view.status().sequencer.member.learners.iter();
    let observers = learners.filter(|it| it.is_observer && it.is_serving).map(|it| {
        json!({ "sid": it.id.0, "queued_packets_size": it.queued_bytes, "last_zxid": it.zxid.0 })
    });
    let observers: Vec<_> = observers.collect();
    json!({ "synced_observers": observers.len(), "observers": observers })
}

pub fn voting_view(view: &View<'_>) -> Value {
    let members = view.status().sequencer.member.membership.members.iter();
    let voters = members.filter(|(_, line)| view.config.ensemble.is_some() && !line.observer);
    let voters = voters.map(|(&id, line)| {
        let fields = json!({
            "server_addresses": texts(&line.quorum),
            "election_addresses": texts(&line.election),
            "client_address": client_address(view, id).unwrap_or_default(),
            "learner_type": "participant",
        });
        (id.to_string(), fields)
    });
    json!({ "current_config": voters.collect::<Value>() })
}

pub fn zabstate(view: &View<'_>) -> Value {
    if view.config.ensemble.is_none() {
        return json!({ "voting": false, "zabstate": "" });
    }
    let (status, member) = (view.status(), &view.status().sequencer.member);
    let own = line(view, member.id);
    json!({
        "myid": member.id.0,
        "is_leader": status.sequencer.mode == Some(Mode::Leader),
        "quorum_address": own.map(|line| addresses(&line.quorum)),
        "election_address": own.map(|line| addresses(&line.election)),
        "client_address": client_address(view, member.id),
        "voting": member.membership.is_voter(member.id),
        "last_zxid": status.zxid.to_string(),
        "zab_epoch": status.zxid.epoch().0,
        "zab_counter": status.zxid.counter(),
        "zabstate": member.phase.name(),
    })
}

fn texts(addresses: &Addresses) -> Vec<String> {
    addresses.iter().map(Address::to_string).collect()
}

/// ZooKeeper shows every view that it has of a member's addresses. A member's own are all reachable.
fn addresses(addresses: &Addresses) -> Value {
    let (all, one) = (texts(addresses), addresses.first().to_string());
    let ports = BTreeSet::from_iter(addresses.iter().map(|it| it.port));
    json!({
        "empty": false,
        "all_addresses": all,
        "wildcard_addresses": Vec::from_iter(ports.iter().map(|port| format!("0.0.0.0:{port}"))),
        "all_ports": ports,
        "all_host_strings": BTreeSet::from_iter(addresses.iter().map(|it| &it.host)),
        "reachable_address": one,
        "all_reachable_addresses": all,
        "all_reachable_addresses_or_all": all,
        "reachable_or_one": one,
        "one": one,
    })
}
