//! The real log writer, maintenance and recovery on a [`crate::sim::SimDisk`].

mod copies;
mod crashes;
mod damage;
mod forgeries;
mod group_commit;
mod history;
mod large;
mod matrix;
mod packing;
mod repair;
mod replaced;
pub mod rig;
mod salvage;
mod scrub;
pub mod shared;
mod tail;
mod upkeep;
