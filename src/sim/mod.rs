//! Runs the real code against simulated hardware. A seed replays a run.

mod disk;
mod ensemble;
mod harm;

pub use disk::{SimDisk, WriteId};
pub use harm::Harm;

/// The server's own, which also makes long runs faster.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
