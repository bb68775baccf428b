//! The real log writer, keeper and recovery on a [`crate::sim::SimDisk`].

mod crashes;
mod damage;
mod group_commit;
mod rig;
mod upkeep;
