//! The real log writer, keeper and recovery on a [`crate::sim::SimDisk`].

mod copies;
mod crashes;
mod damage;
mod group_commit;
mod history;
pub mod rig;
pub mod shared;
mod upkeep;
