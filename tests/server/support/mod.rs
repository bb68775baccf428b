//! A server launcher and a raw client. They share no code with the server, so a codec bug
//! cannot cancel itself out.

mod client;
mod cluster;
mod codes;
mod connection;
mod handshake;
mod jute;
mod member;
mod namespace;
mod port;
mod reply;
mod request;
mod server;
mod tree;
mod turn;
mod wait;

pub use client::Client;
pub use cluster::Cluster;
pub use codes::{err, event, flag, op, perm, watch_kind, watch_mode, xid};
pub use connection::{Connection, four_letter_word};
pub use handshake::{Handshake, Session};
pub use jute::{Blob, Writer};
pub use member::{Id, Member, Role, Seat, SyncKind};
pub use namespace::{Hosts, Inside, Network, in_namespaces};
pub use port::Port;
pub use reply::{Body, Event, Frame, Outcome, Reply, Stat};
pub use request::{Acl, Create, Request, digest_id};
pub use server::{Program, Server, Setup, cores};
pub use tree::Tree;
pub use wait::{PATIENCE, wait_until};
