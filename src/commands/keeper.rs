//! The four-letter words of ClickHouse Keeper. Where it has the index of a log entry, these have a zxid.

use std::fmt::{self, Write};

use super::View;
use crate::id::Zxid;
use crate::mode::Mode;

pub fn ftfl(view: &View<'_>, out: &mut String) -> fmt::Result {
    let mut flags = view.status().keeper_offer.flags();
    flags.try_for_each(|(name, is_on)| writeln!(out, "{name}\t{}", u8::from(is_on)))
}

pub fn apiv(view: &View<'_>, out: &mut String) -> fmt::Result {
    write!(out, "{}", view.status().keeper_offer.api_version())
}

pub fn lgif(view: &View<'_>, out: &mut String) -> fmt::Result {
    let zxid_of = |it: Option<(Zxid, i64)>| it.map_or(Zxid::ZERO, |(zxid, _)| zxid);
    let (first, committed) = (zxid_of(view.host.history_start()), view.status().zxid);
    let last = view.status().last_logged.max(committed);
    let lines = [
        ("first_log_idx", first.0),
        ("first_log_term", first.epoch().0.into()),
        ("last_log_idx", last.0),
        ("last_log_term", last.epoch().0.into()),
        ("last_committed_log_idx", committed.0),
        ("leader_committed_log_idx", committed.0),
        ("target_committed_log_idx", committed.0),
        ("last_snapshot_idx", zxid_of(view.host.last_snapshot()).0),
    ];
    lines
        .iter()
        .try_for_each(|(name, value)| writeln!(out, "{name}\t{value}"))
}

pub fn csnp(view: &View<'_>, out: &mut String) -> fmt::Result {
    match &view.facts.refusal {
        Some(why) => write!(out, "Failed to schedule snapshot creation task: {why}"),
        None => write!(out, "{}", view.host.last_snapshot().map_or(0, |it| it.0.0)),
    }
}

pub fn rqld(view: &View<'_>, out: &mut String) -> fmt::Result {
    let leads = matches!(
        view.status().sequencer.mode,
        Some(Mode::Leader | Mode::Standalone)
    );
    match view
        .facts
        .refusal
        .as_deref()
        .unwrap_or("another member was elected")
    {
        _ if leads => out.write_str("Sent leadership request to leader."),
        why => write!(out, "Failed to send leadership request to leader: {why}"),
    }
}

pub fn ydld(view: &View<'_>, out: &mut String) -> fmt::Result {
    match &view.facts.refusal {
        Some(why) => write!(out, "Failed to yield leadership: {why}"),
        None => out.write_str("Sent yield leadership request to leader."),
    }
}
