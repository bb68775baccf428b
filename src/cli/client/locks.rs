//! Who holds what: locks, and sessions with their ephemerals.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::search::{each_readable, name_of};
use super::{Session, ensemble};
use crate::cli::survey;
use crate::cli::tool::{Failure, Outcome, parse_id, time};
use crate::cli::znodes;
use crate::client::Client;
use crate::client::walk::{Detail, Walk, Znode};

const SEQUENCE_DIGITS: usize = 10;
/// In the names that Curator, kazoo and ZooKeeper's recipes give to a shared lock's znodes.
const READ_MARKS: [&str; 3] = ["__READ__", "__rlock__", "read-"];

/// Each connected session's member, address and identities, from the members that will tell.
fn connections(session: &mut Session) -> Result<BTreeMap<u64, Value>, Failure> {
    let members = ensemble::addresses(session.client()?)?;
    let members = members
        .into_iter()
        .map(|(id, it)| Ok((id, it.clone(), session.options_at(it)?)));
    let members = members.collect::<Result<Vec<_>, Failure>>()?;
    let tls = session.options()?.tls;
    let answers = survey::at_once(members, |(id, address, options)| {
        let whos = Client::connect(options)
            .ok()
            .and_then(|mut it| it.word("whos").ok());
        let whos = whos.map(|text| {
            Vec::from_iter(text.lines().filter_map(|it| serde_json::from_str(it).ok()))
        });
        let records = whos.or_else(|| {
            parse_cons(
                &ensemble::endpoint(address.clone(), tls.as_ref())
                    .ask("cons")
                    .ok()?,
            )
        });
        if records.is_none() {
            tracing::warn!(
                "{address} names none of its clients; log in as the super user, or add whos or cons to its 4lw.commands.whitelist"
            );
        }
        (id, records.unwrap_or_default())
    });
    let all = answers.into_iter().flat_map(|(id, records)| {
        records.into_iter().filter_map(move |mut record: Value| {
            let session =
                parse_id(record.as_object_mut()?.shift_remove("session")?.as_str()?).ok()?;
            record["member"] = id.map(|it| it.0).into();
            Some((session, record))
        })
    });
    Ok(all.collect())
}

/// `None` for a refusal. Any other answer lists at least the connection that has asked.
fn parse_cons(answer: &str) -> Option<Vec<Value>> {
    let records = answer.lines().filter_map(|line| {
        let session = line.split_once("sid=")?.1.split(',').next()?;
        let address = line.trim_start_matches([' ', '/']).rsplit_once('[')?.0;
        Some(json!({"session": session, "address": address}))
    });
    answer.contains("queued=").then(|| records.collect())
}

fn describe(session: u64, connections: &BTreeMap<u64, Value>, record: &mut Value) {
    record["session"] = format!("{session:#x}").into();
    let fields = connections.get(&session).and_then(Value::as_object);
    for (name, value) in fields
        .into_iter()
        .flatten()
        .filter(|it| !it.1.is_null() && *it.1 != json!([]))
    {
        record[name] = value.clone();
    }
}

fn sequence_of(znode: &Znode) -> Option<u64> {
    let name = name_of(znode);
    let digits = name.get(name.len().checked_sub(SEQUENCE_DIGITS)?..)?;
    digits
        .bytes()
        .all(|it| it.is_ascii_digit())
        .then(|| digits.parse().ok())?
}

/// A lock is a parent's sequential ephemerals, or one ephemeral that is not sequential.
pub fn locks(top: &str, session: &mut Session) -> Outcome {
    let walk = Walk::new(&session.absolute(top), Detail::Data);
    let connections = connections(session)?;
    let (client, out) = session.parts()?;
    let mut locks = BTreeMap::<String, Vec<Znode>>::new();
    let walked = each_readable(walk, client, |znode| {
        if znode.stat.ephemeral_owner != 0 {
            let parent = sequence_of(&znode).and(znode.path.rfind('/'));
            let lock = &znode.path[..parent.map_or(znode.path.len(), |it| it.max(1))];
            locks.entry(lock.into()).or_default().push(znode);
        }
        Ok(())
    });
    for (lock, mut line) in locks {
        line.sort_by_key(sequence_of);
        let is_shared = |it: &&Znode| READ_MARKS.iter().any(|mark| name_of(it).contains(mark));
        let holders = line.iter().take_while(is_shared).count().max(1);
        for (place, znode) in line.iter().enumerate() {
            let state = if place < holders { "holds" } else { "waits" };
            let mut record = json!({"lock": lock, "state": state, "since": time(znode.stat.ctime)});
            describe(znode.stat.ephemeral_owner, &connections, &mut record);
            record["name"] = name_of(znode).into();
            out.add_data(&mut record, znode.data.as_deref());
            out.print(&record)?;
        }
    }
    walked
}

pub fn sessions(session: &mut Session) -> Outcome {
    let connections = connections(session)?;
    let (client, out) = session.parts()?;
    let mut owned = BTreeMap::from_iter(connections.keys().map(|&id| (id, Vec::new())));
    let bar = znodes::progress("searched", false);
    let walked = each_readable(Walk::new("/", Detail::Stat), client, |znode| {
        if znode.stat.ephemeral_owner != 0 {
            owned
                .entry(znode.stat.ephemeral_owner)
                .or_default()
                .push(znode.path);
        }
        bar.inc(1);
        Ok(())
    });
    drop(bar);
    for (id, ephemerals) in owned {
        let mut record = json!({});
        describe(id, &connections, &mut record);
        record["ephemerals"] = ephemerals.into();
        out.print(&record)?;
    }
    walked
}
