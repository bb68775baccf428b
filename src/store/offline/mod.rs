//! What commands do with a store from outside a server: read it, copy it, and build a new one.

pub mod audit;
pub mod backup;
mod builder;
pub mod purge;
pub mod restore;
pub mod salvage;
pub mod single;
mod spans;
pub mod stored;

pub use builder::Builder;
pub use spans::Span;
