//! Takes over ZooKeeper's files at a first start, and guards them at every start.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rand::SeedableRng;
use rand::rngs::SmallRng;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::{Files, directories};
use crate::config::Config;
use crate::interop::{Dirs, guard, import};
use crate::runtime::error::Context;
use crate::runtime::{Progress, ServeError};
use crate::store::Layout;

pub fn import_if_due(config: &Config, layout: &Layout) -> Result<(), ServeError> {
    let dirs = Dirs::new(&config.data_dir, &config.data_log_dir);
    if let Some(listing) = import::pending(&Files, &dirs, layout)? {
        directories::check_guardable(&dirs)?;
        tracing::info!("importing ZooKeeper's data from {:?}", dirs.snapshot_dir);
        // It may be long, and can be cut short anywhere, so a signal need not wait for it.
        let is_importing = Arc::new(AtomicBool::new(true));
        for signal in [SIGTERM, SIGINT] {
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&is_importing))
                .context("watch for signals")?;
        }
        let (disk, rng) = (Progress::logged(), SmallRng::from_rng(&mut rand::rng()));
        let last = import::import(&disk, &dirs, &listing, layout, config, rng)?;
        is_importing.store(false, Ordering::SeqCst);
        drop(disk);
        tracing::info!(
            "imported through txn {last}; ZooKeeper's files are unchanged and from now on out of date: \
             to go back to ZooKeeper, use `ringkeeper go-back`"
        );
    }
    if import::is_done(&Files, layout) {
        guard::place(&Files, &dirs)?;
    }
    Ok(())
}
