//! Watches, and how their events are printed.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use signal_hook::consts::SIGINT;

use super::Session;
use crate::cli::inspect::print::Printer;
use crate::cli::tool::{Outcome, time};
use crate::client::{Event, Request};
use crate::wire::codes::EventKind;

/// Between looks at whether Ctrl-C has been pressed.
const LOOK_GAP: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Watch {
    #[arg(default_value = ".")]
    path: String,
    /// And of everything below it
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
    /// End after so many events
    #[arg(short = 'n', long)]
    count: Option<u64>,
}

#[derive(clap::Args)]
pub struct Add {
    path: String,
    #[arg(short, default_value = "PERSISTENT_RECURSIVE", value_parser = ["PERSISTENT", "PERSISTENT_RECURSIVE"])]
    mode: String,
}

#[derive(clap::Args)]
pub struct Remove {
    path: String,
    /// zkCli.sh's flag for watches of any kind.
    #[arg(short)]
    any: bool,
}

pub fn record(Event { kind, path }: &Event) -> (Value, String) {
    let kinds = [
        (EventKind::Created, "NodeCreated"),
        (EventKind::Deleted, "NodeDeleted"),
        (EventKind::DataChanged, "NodeDataChanged"),
        (EventKind::ChildrenChanged, "NodeChildrenChanged"),
    ];
    let name = kinds
        .iter()
        .find(|it| it.0 as i32 == *kind)
        .map_or("Unknown", |it| it.1);
    let now = time(jiff::Timestamp::now().as_millisecond());
    (
        json!({"time": now, "event": name, "path": path}),
        format!("{now} {name} {path}"),
    )
}

pub fn print(event: &Event, out: &mut Printer) -> io::Result<()> {
    let (record, line) = record(event);
    out.either(record, line).and_then(|()| out.flush())
}

pub fn follow(args: &Watch, session: &mut Session) -> Outcome {
    let (path, is_recursive) = (&session.absolute(&args.path), args.recursive);
    let is_interrupted = Arc::new(AtomicBool::new(false));
    let handler = signal_hook::flag::register(SIGINT, Arc::clone(&is_interrupted))?;
    let (client, out) = session.parts()?;
    let mut follow = || {
        client.ask(&Request::Watch { path, is_recursive })?;
        eprintln!("watching {}", crate::text::defused(path));
        let mut left = args.count.unwrap_or(u64::MAX);
        while left > 0 && !is_interrupted.load(Ordering::Relaxed) {
            if let Some(event) = client.await_event(LOOK_GAP)? {
                print(&event, out)?;
                left -= 1;
            }
        }
        Ok(client.call(&Request::Unwatch(path)).map(drop)?)
    };
    let outcome = follow();
    signal_hook::low_level::unregister(handler);
    outcome
}

pub fn add(args: &Add, session: &mut Session) -> Outcome {
    let (path, is_recursive) = (&session.absolute(&args.path), args.mode != "PERSISTENT");
    Ok(session
        .client()?
        .ask(&Request::Watch { path, is_recursive })
        .map(drop)?)
}

pub fn remove(args: &Remove, session: &mut Session) -> Outcome {
    let path = session.absolute(&args.path);
    Ok(session.client()?.ask(&Request::Unwatch(&path)).map(drop)?)
}
