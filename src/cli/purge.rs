//! `ringkeeper purge`

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use indicatif::HumanBytes;
use jiff::Timestamp;

use super::default_config;
use super::tool::{self, EXIT_OTHER, Failure, Outcome, Place, say};
use crate::config::SNAPSHOTS_KEPT_MIN;
use crate::runtime::{Progress, ServeError, directories};
use crate::store::maintenance::purge_request;
use crate::store::maintenance::retention::Policy;
use crate::store::offline::purge;
use crate::store::offline::stored::{Stored, retrying};
use crate::store::{Disk, Layout};

const SERVER_PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// The server's configuration file
    #[arg(value_name = "zoo.cfg", default_value = default_config())]
    config: PathBuf,
    /// Keep this many snapshots, at least 3, and no further history [default: as zoo.cfg says]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(SNAPSHOTS_KEPT_MIN as i64..))]
    keep: Option<u32>,
    /// List what would go, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: &Args) -> Outcome {
    let config = tool::load(&args.config)?;
    let policy = args.keep.map_or(Policy::of(&config), |keep| Policy {
        keep: keep as usize,
        history: None,
    });
    let (layout, disk) = (Place::of(&config).ours, Progress::default());
    retrying(&disk, &layout, |_| Ok(()))?;
    let mut locks = None;
    if !args.dry_run {
        directories::check_owner(&layout)?;
        match directories::lock_store(&layout) {
            Err(ServeError::Locked(_)) => {}
            locked => locks = Some(locked?),
        }
    }

    let (pin, now_ms) = (directories::pin(&layout), Timestamp::now().as_millisecond());
    let surplus = retrying(&disk, &layout, |stored| {
        purge::survey(stored, policy, now_ms)
    })?;
    let files = Vec::from_iter(surplus.snapshots.iter().chain(&surplus.segments));
    let bytes = HumanBytes(files.iter().filter_map(|file| disk.len(file).ok()).sum());
    disk.clear();
    drop(pin);

    if locks.is_some() {
        purge::remove(Stored::open(&disk, &layout)?, &surplus)?;
    } else if !args.dry_run {
        purge_request::write(&disk, &layout, policy)?;
        wait_for_server(&layout)?;
    }
    let verb = if args.dry_run {
        "would purge"
    } else {
        "purged"
    };
    files
        .iter()
        .for_each(|file| say(format_args!("{verb} {file:?}")));
    say(format_args!("{verb} {} files, {bytes}", files.len()));
    Ok(())
}

fn wait_for_server(layout: &Layout) -> Outcome {
    let (request, deadline) = (layout.purge_request(), Instant::now() + SERVER_PATIENCE);
    while request.exists() {
        if Instant::now() > deadline {
            let message = format!(
                "the server has not finished the purge, which waits for any backup; \
                 it will do so later, unless you remove {request:?}"
            );
            return Err(Failure::new(message, EXIT_OTHER));
        }
        sleep(POLL);
    }
    Ok(())
}
