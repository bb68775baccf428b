//! Runs the roles of [`crate::node`] on real cores, sockets and disks.
//!
//! | Module      | Job                                                                    |
//! |-------------|------------------------------------------------------------------------|
//! | `executors` | The driver on glommio and io_uring                                     |
//! | `threads`   | The driver without them                                                |
//! | `passes`    | Gives the roles their turns, routes their messages, and writes the log |
//! | `net`       | Sockets, on plain epoll                                                |
//! | `files`     | Every other file, with blocking calls                                  |
//! | `host`      | The clock, the CPUs and the machine's limits                           |

mod admin;
mod driver;
mod error;
mod executors;
mod files;
mod host;
pub mod mailbox;
mod net;
mod passes;
mod threads;

use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

pub use self::driver::Driver;
use self::error::Context;
pub use self::error::ServeError;
use self::files::membership::Keeper;
pub use self::files::progress::Progress;
use self::files::{Files, import};
pub use self::files::{directories, recovery, token};
use self::host::clock::Clock;
pub use self::host::placement::Placement;
pub use self::host::{machine, volume};
use self::net::acceptor::Acceptor;
use self::net::listener::{self, Listener, PortKind};
pub use self::net::security::Credentials;
use self::net::shard;
use self::passes::log::{Log, LogSetup};
pub use self::passes::probe;
use self::passes::{Assignment, Event, Shared};
use crate::config::Config;
use crate::config::security::Secret;
use crate::hard_state;
use crate::node::{Host, Roles};
use crate::processor::{Audit, undeletable_path_bytes};
use crate::store::{Layout, StoreError};

/// How often free memory goes back to the kernel.
const RELEASE_GAP: Duration = Duration::from_secs(2);

/// Serves until SIGTERM or SIGINT has sealed the log, or until a role fails. It calls `ready`
/// once the data is recovered, the ports are open and every role runs.
pub fn serve(config: &Config, ready: impl FnOnce()) -> Result<(), ServeError> {
    let audit = config.monitoring.audit.then(|| Audit::new(&host::user()));
    let note = |operation, result| {
        audit
            .iter()
            .for_each(|it| it.note_server(operation, result))
    };
    let mut has_started = false;
    let mut config = config.clone();
    config.memory_limit.get_or_insert_with(host::memory::limit);
    config.token = Some(Secret(format!("{:032x}", rand::random::<u128>())));
    let outcome = run(&config, || {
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
    abort_on_panic();
    let stop = stop_signals().context("watch for signals")?;
    let hung_up = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGHUP, Arc::clone(&hung_up)).context("watch for signals")?;
    let (placement, _cpus) = Placement::of_this_machine(config)?;
    let client_descriptors = machine::client_descriptors(config, &placement)?;
    let driver = Driver::choose(config.io)?;
    let mut credentials = Credentials::load(&config.security)?;
    credentials.watch(hung_up).context("start a thread")?;

    let layout = Layout::new(&config.data_dir, &config.data_log_dir);
    let _locks = directories::claim(config, &layout)?;
    let listeners = listener::bind_all(config)?;
    let admin_ports = admin::Ports::bind(config)?;
    let device = volume::LogDevice::under(&layout.log_dir)?;
    volume::warn_if_not_durable(&layout);
    let keeper = Keeper::of(config);
    keeper.renew().map_err(StoreError::from)?;
    import::import_if_due(config, &layout)?;
    let (recovered, is_vouched_for) = recovery::recover(config, &layout)?;
    if let Some(bytes) = undeletable_path_bytes(&recovered.state.tree, config.frame_bytes_max) {
        return Err(ServeError::LongPath(bytes));
    }

    let clock = Clock::start();
    let host = Host {
        disk: &Files,
        layout: &layout,
        block: device.block,
        user: &host::user(),
        is_vouched_for,
        fresh_secret: hard_state::Secret(rand::random()),
    };
    let roles = Roles::assemble(config, recovered, &host, &mut rand::rng(), || clock.now())?;
    let processor = roles.processor.with_sasl(credentials.sasl.take());

    tracing::info!("running on {driver}");
    tracing::info!("{placement}");
    let (limit, is_member) = (config.memory(), config.ensemble.is_some());
    let [all, tree] = [limit.0, limit.state_bytes_max(is_member)].map(|bytes| bytes >> 20);
    tracing::info!("keeping within {all} MiB of memory, of which the tree may take {tree} MiB");
    let client_address = listeners
        .iter()
        .find(|listener| listener.kind == PortKind::Clients)
        .and_then(|listener| listener.socket.as_ref()?.local_addr().ok());
    let announcements = describe_client_ports(config, &listeners)?;
    let mut assignments: Vec<_> = placement
        .cpus
        .iter()
        .map(|_| Assignment::default())
        .collect();
    let stores = credentials.stores();
    let admin_certificates = [credentials.admin.take(), credentials.metrics.take()];
    let mut acceptor = Some(
        Acceptor::new(config, listeners, credentials, client_descriptors)
            .context("open the ports")?,
    );
    for (index, &executor) in placement.shards.iter().enumerate() {
        assignments[executor].shard = Some(shard::Setup {
            index: index as u8,
            shards: placement.shards.len(),
            acceptor: acceptor.take(),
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
        assignments.iter().map(|it| Arc::clone(&it.busy)).collect(),
        client_address.map(|address| address.port()),
        stores,
        driver.to_string(),
    );
    let line = admin::spawn(
        config,
        admin_ports,
        admin_certificates,
        host,
        placement.clone(),
    )?;
    assignments[placement.processor].processor = Some((processor, line));
    assignments[placement.log].log = Some(Log::new(LogSetup {
        role: roles.log,
        layout,
        direct: device.direct,
        synced: config.force_sync,
        has_io_uring: driver.has_io_uring(),
        is_alone: placement.roles_of(placement.log).len() == 1,
    })?);
    assignments[placement.processor].stop = Some(stop);
    assignments[placement.background].background = Some((roles.background, keeper));

    let (sender, events) = mpsc::channel();
    let shared = Shared {
        placement,
        clock,
        tick: passes::tick_of(config),
        spin: config.spin,
        events: sender,
    };
    let threads = driver.spawn_all(assignments, &shared)?;
    supervise(threads, &events, || {
        announcements.iter().for_each(|it| tracing::info!("{it}"));
        ready();
    })?;
    tracing::info!("sealed the log and stopped");
    Ok(())
}

/// Calls `ready` once all the driver's threads run, and returns when one ends.
fn supervise(
    mut starting: usize,
    events: &mpsc::Receiver<Event>,
    ready: impl FnOnce(),
) -> Result<(), ServeError> {
    let mut ready = Some(ready);
    loop {
        match events.recv_timeout(RELEASE_GAP) {
            Ok(Event::Running) => starting -= 1,
            Ok(Event::Ended(ending)) => return ending,
            // The allocator returns free memory to the kernel only while it is being used.
            Err(_) => mimalloc::collect(true),
        }
        if let Some(ready) = ready.take_if(|_| starting == 0) {
            ready();
        }
    }
}

/// A panic would otherwise end one thread, and leave the rest serving without it.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

fn describe_client_ports(
    config: &Config,
    listeners: &[Listener],
) -> Result<Vec<String>, ServeError> {
    let mut lines = Vec::new();
    for listener in listeners.iter().filter(|it| it.kind.is_for_clients()) {
        let Some(socket) = &listener.socket else {
            continue;
        };
        let address = socket.local_addr().context("name the client port")?;
        let clients = if listener.kind == PortKind::SecureClients {
            "TLS clients"
        } else {
            "clients"
        };
        lines.push(match &config.ensemble {
            None => format!("serving {clients} on {address}, standalone"),
            Some(ensemble) => format!(
                "member {} will serve {clients} on {address} once it has a leader",
                ensemble.my_id
            ),
        });
    }
    Ok(lines)
}

/// A socket that becomes readable on SIGTERM or SIGINT.
fn stop_signals() -> std::io::Result<UnixStream> {
    let (read, write) = UnixStream::pair()?;
    for signal in [SIGTERM, SIGINT] {
        signal_hook::low_level::pipe::register(signal, write.try_clone()?)?;
    }
    Ok(read)
}
