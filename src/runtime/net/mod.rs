//! Sockets: listening, dialing, handshakes, and the network shards that read and write them.

pub mod acceptor;
mod dialer;
pub mod listener;
mod oracle;
pub mod security;
pub mod shard;
mod tickets;
mod tls_handshaker;
mod vetting;
