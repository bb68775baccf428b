//! Opens the store for a server, or makes one if it may.

use std::path::PathBuf;

use super::Files;
use super::read_ahead::ReadAhead;
use crate::config::Config;
use crate::hard_state::Doubt;
use crate::node;
use crate::runtime::ServeError;
use crate::store::recovery::{Recovered, repair};
use crate::store::{Disk, Layout, StoreError};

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

/// Also returns whether the operator has vouched for the store.
pub fn recover(config: &Config, layout: &Layout) -> Result<(Recovered, bool), ServeError> {
    let started = std::time::Instant::now();
    let new = may_create_store(config).then(|| node::new_store(config, &mut rand::rng()));
    let recovered = repair::recover(&ReadAhead::default(), layout, new, config.ensemble.as_ref())?;
    // An idle server would keep the buffers that recovery has read into.
    mimalloc::collect(true);
    let is_vouched_for = take_initialize(config).map_err(StoreError::from)?;
    if config.ensemble.is_none()
        && !is_vouched_for
        && let Some(zxid) = node::divergence(config, &recovered)
    {
        return Err(ServeError::Diverged(zxid));
    }
    match recovered.hard_state.doubt {
        Some(Doubt::Damaged) => {
            tracing::warn!("this member waits to repair itself from a leader that the others elect")
        }
        _ => describe(&recovered, started.elapsed().as_millis()),
    }
    Ok((recovered, is_vouched_for))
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
