//! The four-letter words and the AdminServer's commands, in one table.
//!
//! The processor only copies out the [`Facts`] that a command needs. They become text elsewhere.

mod connections;
mod ensemble;
mod facts;
mod json;
mod keeper;
mod listings;
mod namespaces;
pub mod prometheus;
mod samples;
mod server;
mod top;

use std::fmt::{self, Write};

use serde_json::{Value, json};

pub use self::facts::{
    ClientCounts, ConnectionFacts, CoreUse, Directory, Facts, Host, Listing, Need, Part, Query,
    Restraint, Sample, Samples, SequencerStatus, SessionFacts, Source, Status, Ticket, View,
    Window,
};
pub use self::json::reply;
use crate::config::Whitelist;

/// Tools parse the number before the first hyphen to learn what they may send.
pub const VERSION: &str = concat!(
    "3.9.5-ringkeeper-",
    env!("CARGO_PKG_VERSION"),
    ", built on ",
    env!("RINGKEEPER_BUILT")
);
pub const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests";

type Text = fn(&View<'_>, &mut String) -> fmt::Result;

pub struct Command {
    /// The AdminServer's name for it, then its others. With `text`, the last is its word.
    pub names: &'static [&'static str],
    pub need: Need,
    /// Whether printing its word may take long, or wait for a disk.
    pub is_slow: bool,
    text: Option<Text>,
    json: fn(&View<'_>) -> Value,
}

const fn word(
    names: &'static [&'static str],
    need: Need,
    text: Text,
    json: fn(&View<'_>) -> Value,
) -> Command {
    Command {
        names,
        need,
        is_slow: matches!(need, Need::Metrics | Need::Load | Need::List(_)),
        text: Some(text),
        json,
    }
}

const fn admin(names: &'static [&'static str], json: fn(&View<'_>) -> Value) -> Command {
    Command {
        names,
        need: Need::Nothing,
        is_slow: false,
        text: None,
        json,
    }
}

const CONNECTIONS: Need = Need::List(&[Part::Connections]);
const SESSIONS: Need = Need::List(&[Part::Sessions, Part::Ephemerals, Part::Connections]);
const WATCHES: Need = Need::List(&[Part::DataWatches]);

#[rustfmt::skip]
pub static COMMANDS: [Command; 27] = {
    use Need::{Load, Metrics, Nothing, ResetConnections, ResetServer};
    use {connections as c, ensemble as e, listings as l, server as s};
    [
        word(&["configuration", "config", "conf"], Nothing, s::conf, s::conf_json).slow(),
        word(&["connection_stat_reset", "crst"], ResetConnections, c::crst, nothing),
        word(&["connections", "cons"], CONNECTIONS, c::cons, c::cons_json),
        word(&["dirs"], Nothing, s::dirs, s::dirs_json).slow(),
        word(&["dump"], SESSIONS, l::dump, l::dump_json),
        word(&["environment", "env", "envi"], Nothing, s::envi, s::envi_json),
        word(&["get_trace_mask", "gtmk"], Nothing, s::trace_mask, s::trace_mask_json),
        word(&["hash"], Metrics, l::hash, l::hash_json),
        admin(&["initial_configuration", "icfg"], s::initial_configuration),
        word(&["is_read_only", "isro"], Nothing, s::isro, s::isro_json),
        admin(&["last_snapshot", "lsnp"], s::last_snapshot),
        admin(&["leader", "lead"], e::leader),
        word(&["monitor", "mntr"], Metrics, samples::mntr, samples::mntr_json),
        // No figure of `observers` adds up over time, so there is nothing to reset.
        admin(&["observer_connection_stat_reset", "orst"], nothing),
        admin(&["observers", "obsr"], e::observers),
        word(&["ruok"], Nothing, |_, out| out.write_str("imok"), nothing),
        word(&["server_stats", "srvr"], Nothing, s::srvr, s::srvr_json),
        word(&["set_trace_mask", "stmk"], Nothing, s::trace_mask, s::trace_mask_json),
        word(&["stat_reset", "srst"], ResetServer, s::srst, nothing),
        word(&["stats", "stat"], CONNECTIONS, c::stat, c::stat_json),
        admin(&["system_properties", "sysp"], s::system_properties),
        word(&["top", "busy"], Load, top::text, top::json),
        admin(&["voting_view"], e::voting_view),
        word(&["watch_summary", "wchs"], WATCHES, l::wchs, l::wchs_json),
        word(&["watches", "wchc"], WATCHES, l::wchc, l::wchc_json),
        word(&["watches_by_path", "wchp"], WATCHES, l::wchp, l::wchp_json),
        admin(&["zabstate"], e::zabstate),
    ]
};

/// The AdminServer has none of these.
#[rustfmt::skip]
static WORDS: [Command; 8] = {
    use keeper as k;
    [
        word(&["apiv"], Need::Nothing, k::apiv, nothing),
        word(&["csnp"], Need::Snapshot, k::csnp, nothing).slow(),
        word(&["ftfl"], Need::Nothing, k::ftfl, nothing),
        word(&["hist"], Need::Metrics, samples::hist, nothing),
        word(&["lgif"], Need::Nothing, k::lgif, nothing).slow(),
        word(&["rqld"], Need::Lead, k::rqld, nothing),
        word(&["whos"], CONNECTIONS, connections::whos, nothing),
        word(&["ydld"], Need::HandOver, k::ydld, nothing),
    ]
};

/// Answered even while the server is not serving. ZooKeeper's two lists differ.
const WORDS_WHEN_IDLE: [&str; 5] = ["ruok", "isro", "envi", "gtmk", "stmk"];
const NAMES_WHEN_IDLE: [&str; 6] = ["envi", "gtmk", "stmk", "mntr", "sysp", "zabstate"];

fn nothing(_: &View<'_>) -> Value {
    json!({})
}

impl Command {
    pub fn named(name: &str) -> Option<&'static Command> {
        COMMANDS.iter().find(|it| it.names.contains(&name))
    }

    pub fn of_word(word: &str) -> Option<&'static Command> {
        let mut all = COMMANDS.iter().chain(&WORDS);
        all.find(|it| it.text.is_some() && it.short_name() == word)
    }

    /// A `*` that was written for ZooKeeper does not let strangers move the lead or load the disk.
    pub fn is_allowed(&self, whitelist: &Whitelist) -> bool {
        match self.need {
            Need::Snapshot | Need::HandOver | Need::Lead => whitelist.names(self.short_name()),
            _ if self.short_name() == "hist" => {
                whitelist.allows("hist") || whitelist.allows("mntr")
            }
            _ => whitelist.allows(self.short_name()),
        }
    }

    pub fn short_name(&self) -> &'static str {
        self.names[self.names.len() - 1]
    }

    /// Whether its answer holds znode paths or session ids.
    pub fn is_revealing(&self) -> bool {
        // These two make only counts and addresses of their lists.
        matches!(self.need, Need::Load | Need::List(_))
            && !["wchs", "stat"].contains(&self.short_name())
    }

    const fn slow(mut self) -> Command {
        self.is_slow = true;
        self
    }

    /// The answer to its word.
    pub fn text(&self, view: &View<'_>) -> String {
        let mut out = String::new();
        let runs =
            view.status().sequencer.mode.is_some() || WORDS_WHEN_IDLE.contains(&self.short_name());
        let written = match self.text.filter(|_| runs) {
            Some(text) => text(view, &mut out),
            None => writeln!(out, "{NOT_SERVING}")
                .and_then(|()| server::trouble(view.status(), &mut out)),
        };
        written.expect("a string takes any write");
        out
    }

    /// The fields of the AdminServer's answer.
    pub fn json(&self, view: &View<'_>) -> Value {
        match view.status().sequencer.mode.is_some() || NAMES_WHEN_IDLE.contains(&self.short_name())
        {
            true => (self.json)(view),
            false => json!({ "error": NOT_SERVING }),
        }
    }
}
