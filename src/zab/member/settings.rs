//! What ZAB needs of the configuration. None of it changes while the process runs.

use std::time::Duration;

use crate::config::{Config, Ensemble};
use crate::hard_state::Secret;
use crate::id::ServerId;

/// What a packet may hold beyond a txn or a request: the fields around it, or a ping's sessions.
const PACKET_SLACK_BYTES: usize = 1 << 20;

pub struct Settings {
    pub id: ServerId,
    pub is_standalone: bool,
    /// Whether each dial goes on to a SASL login.
    pub logs_in: bool,
    /// `db.autocreate`: whether an empty quorum may begin a history unasked.
    pub may_start_empty: bool,
    pub wants_public_passwords: bool,
    /// It becomes the secret for session passwords if this member leads and there is none.
    pub fresh_secret: Secret,
    pub tick: Duration,
    pub init_limit: Duration,
    pub sync_limit: Duration,
    pub hold_time: Duration,
    /// Where the zxid counter of a new epoch starts.
    pub initial_counter: u32,
    pub txn_bytes_max: usize,
    /// The most data in one quorum packet.
    pub packet_bytes_max: usize,
    /// The largest state that this member's memory can hold.
    pub state_bytes_max: usize,
    /// What it holds for one learner as a leader. As a learner it takes three quarters of that ahead
    /// of its own disk, which is more than a leader sends to one that makes progress.
    pub learner_queue_bytes_max: usize,
    /// How many observers it brings up to date at once: from the files or by a SNAP, and from memory.
    pub snap_syncs_max: usize,
    pub diff_syncs_max: usize,
    #[cfg(test)]
    pub imitates_zookeeper: bool,
}

impl Settings {
    pub fn new(config: &Config, ensemble: &Ensemble, fresh_secret: Secret) -> Settings {
        let txn_bytes_max = config.txn_bytes_max();
        let sasl = config.security.member_sasl.as_ref();
        Settings {
            id: ensemble.my_id,
            is_standalone: config.ensemble.is_none(),
            logs_in: sasl.is_some_and(|sasl| sasl.login.is_some()),
            may_start_empty: config.create_store,
            wants_public_passwords: config.public_passwords,
            fresh_secret,
            tick: config.tick,
            init_limit: ensemble.init_limit,
            sync_limit: ensemble.sync_limit,
            hold_time: ensemble.hold_time,
            initial_counter: config.initial_counter,
            txn_bytes_max,
            packet_bytes_max: txn_bytes_max + PACKET_SLACK_BYTES,
            state_bytes_max: config.memory().state_bytes_max(config.ensemble.is_some()),
            learner_queue_bytes_max: config.memory().learner_queue_bytes_max(txn_bytes_max / 2),
            snap_syncs_max: config.throttles.snap_syncs_max,
            diff_syncs_max: config.throttles.diff_syncs_max,
            #[cfg(test)]
            imitates_zookeeper: ensemble.imitates_zookeeper,
        }
    }
}
