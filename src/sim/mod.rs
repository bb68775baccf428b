//! Runs the real code against simulated hardware. A seed replays a run.

mod disk;
mod ensemble;

pub use disk::{SimDisk, WriteId};
