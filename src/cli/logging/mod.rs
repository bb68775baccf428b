//! The server's log, on stderr.

mod queue;
#[cfg(test)]
mod tests;

use std::env;
use std::fmt::{self, Display};
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Event, Subscriber, dispatcher};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

use self::queue::{Dropped, Queue};

/// The target of audit events.
const AUDIT: &str = "audit";
/// The target of what the log says of itself, and of the reason for stopping.
const ALWAYS: &str = "log";

pub struct Log {
    queue: Queue,
    style: Style,
}

#[derive(Clone, Copy)]
struct Style {
    level: LevelFilter,
    is_json: bool,
    has_colour: bool,
}

pub fn start() -> io::Result<Log> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let text = |name| variable(name).map(|value| value.to_string_lossy().to_lowercase());
    let (level, format) = (text("RINGKEEPER_LOG"), text("RINGKEEPER_LOG_FORMAT"));
    let parsed = level.as_deref().map_or(Ok(LevelFilter::INFO), str::parse);
    let style = Style {
        level: *parsed.as_ref().unwrap_or(&LevelFilter::INFO),
        is_json: format.as_deref() == Some("json"),
        has_colour: io::stderr().is_terminal() && variable("NO_COLOR").is_none(),
    };
    let log = Log::to(io::stderr(), style)?;
    // Not `init`, which would also pass on the records that glommio gives to the `log` crate.
    // This fails only if a subscriber is already set, and then that one serves.
    _ = dispatcher::set_global_default(style.dispatch(log.queue.clone()));
    if let (Some(level), Err(_)) = (level, parsed) {
        tracing::warn!(
            "RINGKEEPER_LOG={level:?}: using info; write off, error, warn, info, debug or trace"
        );
    }
    if let Some(format) = format.filter(|format| !["text", "json"].contains(&format.as_str())) {
        tracing::warn!("RINGKEEPER_LOG_FORMAT={format:?}: using text; write text or json");
    }
    Ok(log)
}

impl Log {
    fn to(sink: impl Write + Send + 'static, style: Style) -> io::Result<Log> {
        let notice = move |Dropped {
                               lines,
                               audit_events,
                           }| {
            style.render(|| tracing::warn!(target: ALWAYS, lines, audit_events, "dropped lines that stderr did not take"))
        };
        let queue = Queue::start(sink, notice)?;
        Ok(Log { queue, style })
    }

    /// Writes out what is still queued.
    pub fn close(self) -> ExitCode {
        self.queue.flush();
        ExitCode::SUCCESS
    }

    /// As [`Log::close`], with the reason for stopping as the last line.
    pub fn fail(self, error: impl Display, code: u8) -> ExitCode {
        // A stderr that takes nothing would hold up the exit.
        if !self.queue.flush() {
            return ExitCode::from(code);
        } else if !self.style.is_json {
            return super::fail(error, code);
        }
        let line = self
            .style
            .render(|| tracing::error!(target: ALWAYS, "{error}"));
        _ = io::stderr().write_all(&queue::as_one_line(&line));
        ExitCode::from(code)
    }
}

impl Style {
    fn dispatch(self, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) -> Dispatch {
        let filter = Targets::new()
            .with_default(self.level)
            .with_target("glommio", LevelFilter::OFF)
            .with_target(AUDIT, LevelFilter::INFO)
            .with_target(ALWAYS, LevelFilter::WARN);
        let registry = tracing_subscriber::registry().with(filter);
        let layer = tracing_subscriber::fmt::layer().with_writer(writer);
        if self.is_json {
            registry.with(layer.json().flatten_event(true)).into()
        } else {
            registry
                .with(layer.with_ansi(self.has_colour).event_format(Text))
                .into()
        }
    }

    /// The line of the event that `emit` makes, past the queue.
    fn render(self, emit: impl FnOnce()) -> Vec<u8> {
        let line = Buffer::default();
        dispatcher::with_default(&self.dispatch(Mutex::new(line.clone())), emit);
        line.take()
    }
}

/// Names no target but `audit`, by which a reader picks those lines out.
struct Text;

impl<S, N> FormatEvent<S, N> for Text
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let format =
            tracing_subscriber::fmt::format().with_target(event.metadata().target() == AUDIT);
        format.format_event(context, writer, event)
    }
}

#[derive(Clone, Default)]
struct Buffer(Arc<Mutex<Vec<u8>>>);

impl Buffer {
    fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock().expect("a panic aborts"))
    }
}

impl Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().expect("a panic aborts").write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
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
