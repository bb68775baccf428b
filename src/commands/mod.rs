//! Four-letter words.

mod mntr;

use std::fmt::{self, Write};

use crate::config::Whitelist;
use crate::metrics::{Gauges, Metrics, Mode};

/// Tools parse the number before the first hyphen to learn what they may send.
pub const VERSION: &str = concat!(
    "3.9.5-ringkeeper-",
    env!("CARGO_PKG_VERSION"),
    ", built on ",
    env!("RINGKEEPER_BUILT")
);

/// What a command may print.
pub struct Status<'a> {
    pub gauges: Gauges,
    pub metrics: &'a Metrics,
    /// Facts about the host, for `envi`.
    pub environment: &'a [(&'static str, String)],
}

type Command = fn(&Status<'_>, &mut String) -> fmt::Result;

const COMMANDS: [(&str, Command); 5] = [
    ("ruok", |_, out| out.write_str("imok")),
    ("isro", isro),
    ("srvr", srvr),
    ("envi", envi),
    ("mntr", mntr::print),
];

const ALWAYS_ANSWERED: [&str; 3] = ["ruok", "isro", "envi"];

/// ZooKeeper's other words.
const NOT_IMPLEMENTED: [&str; 13] = [
    "conf", "cons", "crst", "dirs", "dump", "gtmk", "hash", "srst", "stat", "stmk", "wchc", "wchp",
    "wchs",
];

/// The answer to `word`, or `None` if it is not a word at all.
pub fn answer(word: &str, whitelist: &Whitelist, status: &Status<'_>) -> Option<String> {
    let command = COMMANDS.iter().find(|(name, _)| *name == word);
    if command.is_none() && !NOT_IMPLEMENTED.contains(&word) {
        return None;
    }
    let mut out = String::new();
    let written = match command {
        _ if !whitelist.allows(word) => writeln!(
            out,
            "{word} is not executed because it is not in the whitelist."
        ),
        _ if status.gauges.mode.is_none() && !ALWAYS_ANSWERED.contains(&word) => {
            writeln!(
                out,
                "This ZooKeeper instance is not currently serving requests"
            )
        }
        Some((_, command)) => command(status, &mut out),
        None => writeln!(out, "{word} is not implemented by ringkeeper."),
    };
    written.ok().map(|()| out)
}

fn srvr(
    Status {
        gauges, metrics, ..
    }: &Status<'_>,
    out: &mut String,
) -> fmt::Result {
    let (min, mean, max) = metrics.latency.summary_ms();
    writeln!(out, "Zookeeper version: {VERSION}")?;
    writeln!(out, "Latency min/avg/max: {min}/{mean:.4}/{max}")?;
    writeln!(out, "Received: {}", metrics.packets_received)?;
    writeln!(out, "Sent: {}", metrics.packets_sent)?;
    writeln!(out, "Connections: {}", gauges.connections)?;
    writeln!(out, "Outstanding: {}", gauges.outstanding)?;
    writeln!(out, "Zxid: {}", gauges.zxid)?;
    writeln!(out, "Mode: {}", gauges.mode.map_or("", Mode::name))?;
    writeln!(out, "Node count: {}", gauges.nodes)
}

fn isro(status: &Status<'_>, out: &mut String) -> fmt::Result {
    out.write_str(match status.gauges.mode {
        None => "null",
        Some(Mode::ReadOnly) => "ro",
        Some(_) => "rw",
    })
}

fn envi(status: &Status<'_>, out: &mut String) -> fmt::Result {
    writeln!(out, "Environment:\nzookeeper.version={VERSION}")?;
    status
        .environment
        .iter()
        .try_for_each(|(key, value)| writeln!(out, "{key}={}", value.escape_debug()))
}
