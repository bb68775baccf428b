//! The server's log, on stderr.

use std::env;
use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

/// Lines beyond this are dropped, so that no core ever waits for a slow stderr.
const QUEUED_LINES_MAX: usize = 4096;

/// Dropping the guard writes out what is still queued.
pub fn start() -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default()
        .lossy(true)
        .buffered_lines_limit(QUEUED_LINES_MAX)
        .thread_name("logger")
        .finish(io::stderr());
    let name = env::var("RINGKEEPER_LOG")
        .ok()
        .filter(|name| !name.is_empty());
    let level = name.as_deref().map_or(Ok(LevelFilter::INFO), str::parse);
    let filter = Targets::new()
        .with_default(*level.as_ref().unwrap_or(&LevelFilter::INFO))
        .with_target("glommio", LevelFilter::OFF);
    let colour =
        io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let format = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_ansi(colour)
        .with_target(false);
    // Not `init`, which would also pass on the records that glommio gives to the `log` crate.
    // This fails only if a subscriber is already set, and then that one serves.
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(filter).with(format),
    );
    if let (Some(name), Err(_)) = (name, level) {
        tracing::warn!(
            "RINGKEEPER_LOG={name:?}: using info; write off, error, warn, info, debug or trace"
        );
    }
    guard
}

/// For commands that end: warnings only, at once, and with no times.
pub fn start_for_tool() {
    let format = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(false)
        .with_target(false)
        .without_time();
    let filter = Targets::new().with_target("ringkeeper", LevelFilter::WARN);
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(filter).with(format),
    );
}
