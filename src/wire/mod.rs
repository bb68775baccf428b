//! ZooKeeper's bytes on the network. Decoding borrows from the frame and never panics.

pub mod codes;
pub mod der;
pub mod election;
pub mod handshake;
pub mod jute;
pub mod keeper;
pub mod member_auth;
pub mod quorum;
pub mod records;
pub mod reply;
pub mod request;

#[cfg(test)]
mod tests;
