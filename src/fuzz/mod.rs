//! What the fuzzer runs, and the inputs that it starts from. See `docs/testing.md`.

mod certificates;
mod clients;
mod config;
mod disk;
mod members;
pub mod pieces;
mod revocation;
mod sasl;
mod server;
mod store;
#[cfg(test)]
mod tests;
mod zookeeper;

use std::time::Duration;

use self::server::socket::CLIENT;
use self::server::{Server, THEN_WAIT};
use crate::config::{Config, Ensemble, Membership};
use crate::hard_state::HardState;
use crate::id::{ServerId, SessionId};
use crate::state::State;
use crate::store::snapshot::{Decoder, Encoder};
use crate::wire::codes::op;

pub struct Target {
    pub name: &'static str,
    /// Must not panic on any input. Returns whether the input was taken as good.
    pub run: fn(&[u8]) -> bool,
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! targets {
    ($($module:ident),*) => {
        &[$(Target { name: stringify!($module), run: $module::run, seeds: $module::seeds }),*]
    };
}

pub const TARGETS: &[Target] = targets![
    clients,
    members,
    store,
    zookeeper,
    config,
    sasl,
    certificates,
    revocation
];

/// The body of a snapshot.
fn records(state: &State) -> Vec<u8> {
    let mut records = Vec::new();
    Encoder::new(state.freeze()).fill(&mut records, usize::MAX);
    records
}

/// However a state came about, the next start must be able to load its snapshot.
fn check_reloads(state: &State) -> State {
    let mut decoder = Decoder::default();
    assert_eq!(decoder.feed(&records(state)), Ok(&[][..]));
    let loaded = decoder.finish(state.zxid).expect("it is whole");
    assert_eq!(loaded.tree.digest(), state.tree.digest());
    assert_eq!(loaded.tree.len(), state.tree.len());
    loaded
}

/// Whatever a start has loaded, a server must be able to go on from it, alone or as a leader.
/// Returns how many batches each has logged.
fn check_serves(state: &State, hard_state: HardState) -> [usize; 2] {
    let (alone, id) = (Config::new("/data".into()), ServerId(1));
    let leader = Ensemble::new(id, Membership::solo(id), alone.tick);
    [None, Some(leader)].map(|ensemble| {
        let config = Config {
            ensemble,
            // Beyond any input, and small enough that segments are quickly made.
            frame_bytes_max: 16 << 10,
            reap_interval: Duration::from_secs(1),
            ..alone.clone()
        };
        let mut server = Server::resume(config, check_reloads(state), hard_state.clone());
        let write = clients::request(op::CREATE, clients::create("/a/", "", 2));
        server.play(CLIENT, &clients::handshake(SessionId::NONE, None));
        server.play(CLIENT | THEN_WAIT, &write);
        server.log.len()
    })
}
