//! Runs the real code against simulated hardware. A seed replays a run.

mod disk;
mod ensemble;
mod harm;
mod log_requests;
mod transcript;

pub use disk::{SimDisk, WriteId};
pub use harm::Harm;
pub use log_requests::LogRequests;

use crate::config::{Config, Membership};

/// Stands in for the files beside zoo.cfg, each of which is replaced atomically.
fn save_membership(config: &mut Config, membership: Membership, committed: bool) {
    let files = config.ensemble.as_mut().expect("it is a member");
    if committed {
        files
            .next
            .take_if(|next| next.version <= membership.version);
        files.membership = membership;
    } else {
        files.next = Some(membership);
    }
}

/// The server's own, which also makes long runs faster.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
