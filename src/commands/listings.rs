//! Commands that list sessions, ephemerals, watches and digests.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};

use super::{View, connections};
use crate::id::SessionId;
use crate::mode::Mode;
use crate::text::is_active;
use crate::txn::DIGEST_VERSION;

fn grouped<K: Ord, V>(pairs: impl Iterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups = BTreeMap::<K, Vec<V>>::new();
    pairs.for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}

fn paths<'a>(view: &View<'a>) -> impl Iterator<Item = (SessionId, Cow<'a, str>)> {
    let all = view.facts.listing.paths.iter().flatten();
    all.map(|(session, path)| (*session, String::from_utf8_lossy(path)))
}

/// A watch can be set on any bytes, and a line end among them must not start a line.
fn printable(path: &str) -> Cow<'_, str> {
    match path.contains(is_active) {
        true => path.escape_debug().to_string().into(),
        false => path.into(),
    }
}

fn paths_json(view: &View<'_>) -> Value {
    let groups = grouped(paths(view)).into_iter();
    groups
        .map(|(session, paths)| ((session.0 as i64).to_string(), paths))
        .collect()
}

pub fn wchs(view: &View<'_>, out: &mut String) -> fmt::Result {
    let [connections, paths, total] = watch_counts(view);
    writeln!(out, "{connections} connections watching {paths} paths")?;
    writeln!(out, "Total watches:{total}")
}

pub fn wchs_json(view: &View<'_>) -> Value {
    let [connections, paths, total] = watch_counts(view);
    json!({ "num_connections": connections, "num_paths": paths, "num_total_watches": total })
}

fn watch_counts(view: &View<'_>) -> [usize; 3] {
    let (sessions, watched): (BTreeSet<_>, BTreeSet<_>) = paths(view).unzip();
    [sessions.len(), watched.len(), paths(view).count()]
}

pub fn wchc(view: &View<'_>, out: &mut String) -> fmt::Result {
    for (session, paths) in grouped(paths(view)) {
        writeln!(out, "{session}")?;
        paths
            .iter()
            .try_for_each(|path| writeln!(out, "\t{}", printable(path)))?;
    }
    writeln!(out)
}

pub fn wchc_json(view: &View<'_>) -> Value {
    Value::from_iter([("session_id_to_watched_paths", paths_json(view))])
}

pub fn wchp(view: &View<'_>, out: &mut String) -> fmt::Result {
    for (path, sessions) in grouped(paths(view).map(|(session, path)| (path, session))) {
        writeln!(out, "{}", printable(&path))?;
        sessions
            .iter()
            .try_for_each(|session| writeln!(out, "\t{session}"))?;
    }
    writeln!(out)
}

pub fn wchp_json(view: &View<'_>) -> Value {
    let groups = grouped(paths(view).map(|(session, path)| (path, session.0 as i64)));
    Value::from_iter([("path_to_session_ids", Value::from_iter(groups))])
}

fn by_deadline(view: &View<'_>) -> impl Iterator<Item = (Duration, SessionId)> {
    let sessions = view.facts.listing.sessions.iter();
    sessions.filter_map(|session| Some((session.deadline?, session.id)))
}

pub fn dump(view: &View<'_>, out: &mut String) -> fmt::Result {
    let listing = &view.facts.listing;
    writeln!(out, "SessionTracker dump:")?;
    if matches!(
        view.status().sequencer.mode,
        Some(Mode::Leader | Mode::Standalone)
    ) {
        expiry_sets("Session", by_deadline(view), view, out)?;
    } else {
        writeln!(out, "Global Sessions({}):", listing.sessions.len())?;
        for session in &listing.sessions {
            writeln!(out, "{}\t{}ms", session.id, session.timeout.as_millis())?;
        }
    }
    let owners = grouped(paths(view));
    writeln!(out, "ephemeral nodes dump:")?;
    writeln!(out, "Sessions with Ephemerals ({}):", owners.len())?;
    for (session, paths) in owners {
        writeln!(out, "{session}:")?;
        paths
            .iter()
            .try_for_each(|path| writeln!(out, "\t{}", printable(path)))?;
    }
    writeln!(out, "Connections dump:")?;
    let lines = listing.connections.iter().map(|it| {
        let (second, peer) = (
            Duration::from_secs(it.deadline.as_secs()),
            connections::address(it.peer),
        );
        (second, format!("ip: /{peer} sessionId: {}", it.session))
    });
    expiry_sets("Connections", lines, view, out)
}

fn expiry_sets(
    title: &str,
    members: impl Iterator<Item = (Duration, impl fmt::Display)>,
    view: &View<'_>,
    out: &mut String,
) -> fmt::Result {
    let (sets, now) = (grouped(members), view.status().now);
    let total: usize = sets.values().map(Vec::len).sum();
    writeln!(out, "{title} Sets ({})/({total}):", sets.len())?;
    for (deadline, members) in sets {
        let wall_ms = now.wall_ms + deadline.as_millis() as i64 - now.elapsed.as_millis() as i64;
        let time = jiff::Timestamp::from_millisecond(wall_ms).unwrap_or_default();
        let time = time.strftime("%a %b %d %H:%M:%S UTC %Y");
        writeln!(out, "{} expire at {time}:", members.len())?;
        members
            .iter()
            .try_for_each(|member| writeln!(out, "\t{member}"))?;
    }
    Ok(())
}

pub fn dump_json(view: &View<'_>) -> Value {
    let sets = grouped(by_deadline(view).map(|(at, session)| (at.as_millis(), session.0 as i64)));
    let sets = sets.into_iter().map(|(at, ids)| (at.to_string(), ids));
    Value::from_iter([
        ("expiry_time_to_session_ids", sets.collect()),
        ("session_id_to_ephemeral_paths", paths_json(view)),
    ])
}

pub fn hash(view: &View<'_>, out: &mut String) -> fmt::Result {
    let mut digests = view.metrics().digests.iter();
    digests.try_for_each(|(zxid, digest)| writeln!(out, "{:x}: {}", zxid.0, *digest as i64))
}

pub fn hash_json(view: &View<'_>) -> Value {
    let digests = view.metrics().digests.iter().map(|(zxid, digest)| {
        json!({ "zxid": zxid.0, "digest": *digest as i64, "digest_version": DIGEST_VERSION })
    });
    json!({ "digests": digests.collect::<Value>() })
}
