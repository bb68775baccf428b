//! Runs the real code against simulated hardware. A seed replays a run.

mod disk;

pub use disk::{SimDisk, WriteId};
