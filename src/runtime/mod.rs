//! Runs the roles on real cores, sockets and disks. No other module uses glommio.

mod admin;
mod background;
mod clock;
mod dialer;
pub mod directories;
mod dynamic;
mod error;
mod executor;
mod files;
mod gate;
mod greeter;
mod host;
mod import;
mod listener;
mod log;
pub mod machine;
mod mailbox;
mod placement;
mod post;
pub mod probe;
mod progress;
mod read_ahead;
mod readiness;
pub mod recovery;
mod ring;
pub mod security;
mod shard;
mod survey;
pub mod token;
mod vetting;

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
use self::gate::Gate;
use self::listener::Door;
use self::placement::Placement;
pub use self::progress::Progress;
pub use self::security::Credentials;
use crate::config::Config;
use crate::limits::{BATCH_BYTES_MAX, txn_bytes_max};
use crate::processor::{Audit, Processor, undeletable_path_bytes};
use crate::store::keeper::Keeper;
use crate::store::log::{LogWriter, WriterSettings, segment_bytes};
use crate::store::schedule::Schedule;
use crate::store::{Layout, StoreError};
use crate::zab::Zab;

/// Serves until SIGTERM or SIGINT has sealed the log, or until a role fails. It calls `ready`
/// once the data is recovered and the ports are open.
pub fn serve(config: &Config, ready: impl FnOnce()) -> Result<(), ServeError> {
    let audit = config.monitoring.audit.then(|| Audit::new(&host::user()));
    let note = |operation, result| {
        audit
            .iter()
            .for_each(|it| it.note_server(operation, result))
    };
    let mut has_started = false;
    let outcome = run(config, || {
        has_started = true;
        note("serverStart", "success");
        ready();
    });
    match has_started {
        true => note("serverStop", "invoked"),
        false => note("serverStart", "failure"),
    }
    outcome
}

fn run(config: &Config, ready: impl FnOnce()) -> Result<(), ServeError> {
    executor::abort_on_panic();
    let stop = stop_signals().context("watch for signals")?;
    let placement = Placement::of_this_machine(config)?;
    machine::check_io_uring()?;
    let mut credentials = Credentials::load(&config.security)?;
    credentials.watch().context("start a thread")?;

    let layout = Layout::new(&config.data_dir, &config.data_log_dir);
    let _locks = directories::claim(config, &layout)?;
    let listeners = listener::bind_all(config)?;
    let admin_ports = admin::Ports::bind(config)?;
    let device = machine::LogDevice::under(&layout.log_dir)?;
    import::import_if_due(config, &layout)?;
    let (recovered, start) = recovery::recover(config, &layout)?;
    if let Some(bytes) = undeletable_path_bytes(&recovered.state.tree, config.frame_bytes_max) {
        return Err(ServeError::LongPath(bytes));
    }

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
    let zab = Zab::new(config, &recovered.state, start, clock.now());
    let processor = Processor::new(
        config.clone(),
        recovered.state,
        zab,
        schedule,
        &host::user(),
        clock.now(),
    )
    .with_sasl(credentials.sasl.take());

    tracing::info!("{placement}");
    let client_address = listeners
        .iter()
        .find(|listener| listener.door == Door::Clients)
        .and_then(|listener| listener.socket.as_ref()?.local_addr().ok());
    for listener in listeners.iter().filter(|it| it.door.is_for_clients()) {
        let Some(socket) = &listener.socket else {
            continue;
        };
        let address = socket.local_addr().context("name the client port")?;
        let clients = if listener.door == Door::SecureClients {
            "TLS clients"
        } else {
            "clients"
        };
        match &config.ensemble {
            None => tracing::info!("serving {clients} on {address}, standalone"),
            Some(ensemble) => tracing::info!(
                "member {} will serve {clients} on {address} once it has a leader",
                ensemble.my_id
            ),
        }
    }
    let mut roles: Vec<_> = placement.cpus.iter().map(|_| Roles::default()).collect();
    let stores = credentials.stores();
    let admin_certificates = credentials.admin.take();
    let mut gate = Some(
        Gate::new(
            config,
            listeners,
            credentials,
            machine::client_descriptors(),
        )
        .context("open the ports")?,
    );
    for (index, &executor) in placement.shards.iter().enumerate() {
        roles[executor].shard = Some(shard::Setup {
            index: index as u8,
            shards: placement.shards.len(),
            gate: gate.take(),
            frame_bytes_max: config.frame_bytes_max,
            client_keepalive: config.client_keepalive,
            member_keepalive: config
                .ensemble
                .as_ref()
                .is_some_and(|ensemble| ensemble.keepalive),
        });
    }
    let host = host::ThisHost::new(
        layout.clone(),
        placement.clone(),
        roles.iter().map(|it| Arc::clone(&it.busy)).collect(),
        client_address.map(|address| address.port()),
        stores,
    );
    let line = admin::spawn(
        config,
        admin_ports,
        admin_certificates,
        host,
        placement.cpus[placement.background],
    )?;
    roles[placement.processor].processor = Some((processor, line));
    roles[placement.log].log = Some(log::Setup {
        writer,
        layout,
        direct: device.direct,
        synced: config.force_sync,
        is_alone: placement.roles_of(placement.log).len() == 1,
    });
    roles[placement.processor].stop = Some(stop);
    let config_file = config
        .ensemble
        .as_ref()
        .map(|ensemble| ensemble.file.clone())
        .unwrap_or_default();
    roles[placement.background].background = Some(background::Setup {
        keeper,
        config_file,
    });

    let (outcome, first_outcome) = mpsc::channel();
    executor::spawn_all(&placement, roles, clock, config.tick, &outcome)?;
    ready();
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
