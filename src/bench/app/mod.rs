//! The app workload: traffic shaped like a replicated database's, on a deep tree.

mod directories;
mod shape;
mod traffic;

pub use self::directories::{create_directories, remove_directories};
pub use self::shape::Shape;
pub use self::traffic::Traffic;
