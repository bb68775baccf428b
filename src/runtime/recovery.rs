//! Opens the store for a server, or makes one if it may.

use std::path::PathBuf;

use super::ServeError;
use super::files::Files;
use super::read_ahead::ReadAhead;
use crate::config::Config;
use crate::hard_state::{Doubt, Seat, Secret};
use crate::id::{Epoch, StoreId, Zxid};
use crate::store::recovery::{NewStore, Recovered};
use crate::store::{Disk, Layout, StoreError, repair};
use crate::zab::Start;

/// With this file the operator vouches for the store, or for its absence, for one start.
const INITIALIZE: &str = "initialize";

/// ZooKeeper looks for it in dataLogDir, and its manual names dataDir.
fn initialize_files(config: &Config) -> Vec<PathBuf> {
    let files = [&config.data_dir, &config.data_log_dir].map(|dir| dir.join(INITIALIZE));
    files.into_iter().filter(|file| file.is_file()).collect()
}

/// A member that starts empty begins no history unasked, so it may always make its store.
pub fn may_create_store(config: &Config) -> bool {
    config.create_store || config.ensemble.is_some() || !initialize_files(config).is_empty()
}

pub(super) fn recover(config: &Config, layout: &Layout) -> Result<(Recovered, Start), ServeError> {
    let started = std::time::Instant::now();
    // In an ensemble it is each leader that starts from that counter.
    let counter = config
        .ensemble
        .as_ref()
        .map_or(config.initial_counter, |_| 0);
    let new = may_create_store(config).then(|| NewStore {
        id: StoreId(rand::random()),
        start: Zxid::new(Epoch(0), counter),
    });
    let recovered = repair::recover(&ReadAhead::default(), layout, new, config.ensemble.as_ref())?;
    let start = Start {
        hard_state: recovered.hard_state.clone(),
        mismatch: recovered.mismatch,
        is_vouched_for: take_initialize(config).map_err(StoreError::from)?,
        seed: rand::random(),
        fresh_secret: Secret(rand::random()),
    };
    // A crash may have come before the doubt was saved.
    let was_member = matches!(start.hard_state.seat, Some(Seat::Member { .. }));
    let mismatch = match start.hard_state.doubt {
        Some(Doubt::Diverged(mismatch)) => Some(mismatch),
        _ => start
            .mismatch
            .filter(|it| was_member && config.txn_digests && start.hard_state.counts(it)),
    };
    if let Some(mismatch) = mismatch.filter(|_| config.ensemble.is_none() && !start.is_vouched_for)
    {
        return Err(ServeError::Diverged(mismatch.zxid));
    }
    match start.hard_state.doubt {
        Some(Doubt::Damaged) => {
            tracing::warn!("this member waits to repair itself from a leader that the others elect")
        }
        _ => describe(&recovered, started.elapsed().as_millis()),
    }
    Ok((recovered, start))
}

/// The file goes for good before anything rests on it, so it cannot vouch for a second start.
fn take_initialize(config: &Config) -> Result<bool, crate::store::DiskError> {
    let files = initialize_files(config);
    for file in &files {
        Files.remove_if_present(file)?;
        Files.sync(file.parent().expect("it is in a directory"))?;
    }
    if let Some(file) = files.first() {
        tracing::info!("found {file:?}, so this server goes on with the data that it has");
    }
    Ok(!files.is_empty())
}

fn describe(Recovered { state, summary, .. }: &Recovered, ms: u128) {
    if let Some((path, offset)) = &summary.unsealed_end {
        tracing::warn!(
            "the last run did not stop cleanly: the log ends at byte {offset} of {path:?}"
        );
    }
    if summary.may_be_cut_short {
        tracing::warn!(
            "the log may have been cut short: unless the power failed, check the device"
        );
    }
    tracing::info!(
        "recovered zxid {} with {} znodes and {} sessions from {summary} in {ms} ms",
        state.zxid,
        state.tree.len(),
        state.sessions.len(),
    );
}
