//! Runs the roles on real cores, sockets and disks. No other module uses glommio.

mod background;
mod clock;
mod directories;
mod dynamic;
mod error;
mod executor;
mod files;
mod listener;
mod log;
mod machine;
mod placement;
mod post;
mod shard;

use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};

use rand::SeedableRng;
use rand::rngs::SmallRng;
use signal_hook::consts::{SIGINT, SIGTERM};

use self::clock::Clock;
use self::error::Context;
pub use self::error::ServeError;
use self::executor::Roles;
use self::files::Files;
use self::placement::Placement;
use crate::config::Config;
use crate::id::{Epoch, StoreId, Zxid};
use crate::limits::{BATCH_BYTES_MAX, txn_bytes_max};
use crate::processor::Processor;
use crate::store::keeper::Keeper;
use crate::store::log::{LogWriter, WriterSettings, segment_bytes};
use crate::store::recovery::{self, NewStore, Recovered};
use crate::store::schedule::Schedule;
use crate::store::{Layout, StoreError};

/// Serves until SIGTERM or SIGINT has sealed the log, or until a role fails.
pub fn serve(config: &Config) -> Result<(), ServeError> {
    executor::abort_on_panic();
    let stop = stop_signals().context("watch for signals")?;
    let placement = Placement::of_this_machine(config)?;
    machine::check_io_uring()?;
    let descriptors = Arc::new(machine::client_descriptors());

    let layout = Layout::new(&config.data_dir, &config.data_log_dir);
    let _locks = directories::claim(config, &layout)?;
    let listener = config
        .client_address
        .as_ref()
        .map(|address| listener::bind(address, config))
        .transpose()?;
    let device = machine::LogDevice::under(&layout.log_dir)?;
    let recovered = recover(config, &layout)?;

    let clock = Clock::start();
    let rng = || SmallRng::from_rng(&mut rand::rng());
    let txn_bytes_max = txn_bytes_max(config.frame_bytes_max);
    let segment_bytes = segment_bytes(config.segment_bytes, txn_bytes_max, device.block);
    let keeper = Keeper::new(
        &Files,
        layout.clone(),
        recovered.inventory,
        config,
        segment_bytes,
        rng(),
    );
    let keeper = background::with_first_spare(keeper.map_err(StoreError::from)?, clock)?;
    let settings = WriterSettings {
        block: device.block,
        batch_txns_max: config.batch_txns_max,
        batch_bytes_max: BATCH_BYTES_MAX.min(txn_bytes_max),
        synced: config.force_sync,
    };
    let writer = LogWriter::new(recovered.store, recovered.end, settings);
    let schedule = Schedule::new(config, recovered.growth, recovered.snapshot_bytes, rng());
    let environment = machine::environment();
    let processor = Processor::new(
        config.clone(),
        recovered.state,
        recovered.epoch,
        schedule,
        environment,
        clock.now(),
    );

    tracing::info!("{placement}");
    if let Some(listener) = &listener {
        tracing::info!(
            "serving clients on {}, standalone",
            listener.local_addr().context("name the client port")?
        );
    }
    let mut roles: Vec<_> = placement.cpus.iter().map(|_| Roles::default()).collect();
    let mut listener = listener;
    for (index, &executor) in placement.shards.iter().enumerate() {
        roles[executor].shard = Some(shard::Setup {
            index: index as u8,
            shards: placement.shards.len(),
            listener: listener.take(),
            descriptors: Arc::clone(&descriptors),
            frame_bytes_max: config.frame_bytes_max,
            keepalive: config.client_keepalive,
        });
    }
    roles[placement.processor].processor = Some(processor);
    roles[placement.log].log = Some(log::Setup {
        writer,
        layout,
        direct: device.direct,
        synced: config.force_sync,
        stop,
    });
    roles[placement.background].keeper = Some(keeper);

    let (outcome, first_outcome) = mpsc::channel();
    executor::spawn_all(&placement, roles, clock, config.tick, &outcome)?;
    first_outcome.recv().expect("a sender is held here")?;
    tracing::info!("sealed the log and stopped");
    Ok(())
}

/// A socket that becomes readable on SIGTERM or SIGINT.
fn stop_signals() -> std::io::Result<UnixStream> {
    let (read, write) = UnixStream::pair()?;
    for signal in [SIGTERM, SIGINT] {
        signal_hook::low_level::pipe::register(signal, write.try_clone()?)?;
    }
    Ok(read)
}

fn recover(config: &Config, layout: &Layout) -> Result<Recovered, StoreError> {
    let started = std::time::Instant::now();
    let new = NewStore {
        id: StoreId(rand::random()),
        start: Zxid::new(Epoch(0), config.initial_counter),
    };
    let recovered = recovery::recover(&Files, layout, config.create_store.then_some(new))?;
    let Recovered { state, summary, .. } = &recovered;
    if let Some((path, offset)) = &summary.unsealed_end {
        tracing::warn!(
            "the last run did not stop cleanly: the log ends at byte {offset} of {path:?} \
             (damage to its very last batches cannot be told from a write that never finished)"
        );
    }
    tracing::info!(
        "recovered zxid {} with {} znodes and {} sessions from {summary} in {} ms",
        state.zxid,
        state.tree.len(),
        state.sessions.len(),
        started.elapsed().as_millis(),
    );
    Ok(recovered)
}
