//! A drop-in ZooKeeper server. `docs/architecture.md` maps the modules and their layers.

mod acl;
mod bench;
mod cache;
mod cli;
mod client;
mod commands;
mod config;
mod connection;
mod frontend;
#[cfg(any(test, feature = "unstable-internals"))]
mod fuzz;
mod hard_state;
mod http;
mod id;
mod index;
#[cfg(feature = "unstable-internals")]
#[doc(hidden)]
pub mod internals;
mod interop;
mod limits;
mod memory;
mod metrics;
mod mode;
mod node;
mod pages;
mod path;
mod processor;
mod quorum;
mod runtime;
mod sasl;
mod sequencer;
mod session;
#[cfg(test)]
mod sim;
mod state;
mod store;
mod text;
mod time;
mod tls;
mod transport;
mod tree;
mod txn;
mod watch;
mod wire;
mod zab;

// Without it, the fuzzer's build compiles only what its targets reach.
#[cfg(not(fuzzing))]
pub use cli::main;
