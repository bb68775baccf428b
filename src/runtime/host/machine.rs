//! What the process's limits allow.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::placement::Placement;
use crate::config::Config;
use crate::limits::{HTTP_CONNECTIONS_MAX, member_links_max};
use crate::runtime::ServeError;

/// The standard streams, signals, locks and ports; the log's segments and its device; the files that
/// the background role, commands and the reloading of certificates have open at once.
const OWN_DESCRIPTORS: usize = 56;
/// Its rings, timers and epoll set, and the copies that it polls.
const DESCRIPTORS_PER_EXECUTOR: usize = 12;
/// The epoll sets and mailboxes of the threads for handshakes.
const TLS_DESCRIPTORS: usize = 8;
const CLIENTS_MIN: u64 = 16;
/// What glommio asks for. Its own refusal reaches us only as text.
const MEMLOCK_BYTES_MIN: u64 = 512 << 10;

pub fn check_memlock() -> Result<(), ServeError> {
    let (limit, needed) = (raise(Resource::Memlock), MEMLOCK_BYTES_MIN);
    if limit < needed {
        return Err(ServeError::MemLock { limit, needed });
    }
    Ok(())
}

/// How many client sockets may be open. The rest of the limit covers all else at its own bound, so that
/// the log and snapshots can always open their files.
pub fn client_descriptors(config: &Config, placement: &Placement) -> Result<usize, ServeError> {
    let monitoring = &config.monitoring;
    // One more connection is accepted before the oldest is closed.
    let http_port = HTTP_CONNECTIONS_MAX + 1;
    let needs = [
        (true, OWN_DESCRIPTORS),
        (true, DESCRIPTORS_PER_EXECUTOR * placement.cpus.len()),
        (config.security.client_tls.is_some(), TLS_DESCRIPTORS),
        (monitoring.admin.is_some(), http_port),
        (monitoring.metrics.is_some(), http_port),
        (monitoring.secure_metrics.is_some(), http_port),
        // This member dials no more links than it accepts.
        (
            config.ensemble.is_some(),
            2 * member_links_max(config.member_count()),
        ),
    ];
    let reserved = needs.iter().filter(|it| it.0).map(|it| it.1 as u64);
    let (limit, reserved) = (raise(Resource::Nofile), reserved.sum::<u64>());
    match reserved + CLIENTS_MIN {
        needed if limit < needed => Err(ServeError::Descriptors { limit, needed }),
        _ => Ok((limit - reserved) as usize),
    }
}

/// Lifts a soft limit to the hard one, as the JVM does for files, and returns the limit in force.
fn raise(resource: Resource) -> u64 {
    let Rlimit { maximum, .. } = getrlimit(resource);
    // A refusal leaves the soft limit, which is then the one that counts.
    _ = setrlimit(
        resource,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
    getrlimit(resource).current.unwrap_or(u32::MAX.into())
}
