//! A drop-in ZooKeeper server. `docs/architecture.md` maps the modules and their layers.

mod acl;
mod bench;
mod cli;
mod commands;
mod config;
mod connection;
mod http;
mod id;
mod index;
#[cfg(feature = "unstable-internals")]
#[doc(hidden)]
pub mod internals;
mod interop;
mod limits;
mod metrics;
mod pages;
mod path;
mod processor;
mod runtime;
mod session;
#[cfg(test)]
mod sim;
mod state;
mod store;
mod time;
mod transport;
mod tree;
mod txn;
mod watch;
mod wire;
mod zab;

pub use cli::main;
