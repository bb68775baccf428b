//! A drop-in ZooKeeper server. `docs/architecture.md` maps the modules.

mod bench;
mod cli;
mod config;
mod runtime;

pub use cli::main;
