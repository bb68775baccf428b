//! Where ZooKeeper 3.8.0 differs from 3.9.5. Nothing else is left out against 3.8.0.

use crate::support::Server;

/// Each entry says what 3.8.0 does, then what the run leaves out.
#[derive(Clone, Copy, Debug)]
pub enum Difference {
    /// Logs a check outside a multi as a txn that it cannot read back. None is sent.
    LoneCheck,
    /// Does not check the ACL in exists. Only the super user sends exists.
    ExistsAcl,
    /// Takes the opcode of a create in a multi from its flags alone, so create2 has no Stat.
    /// There, opcode and flags agree, and create2 is not used.
    MultiCreateOpcode,
    /// Fails one op of a multi for bad flags or a null ACL, not the request. Neither is sent.
    MultiCreateValidation,
    /// Spends a zxid but logs no txn for a multi with a null path. None is sent.
    MultiNullPath,
    /// Sends zxid -1 in every event. Event zxids are not compared.
    EventZxid,
    /// Keeps one watch mode per connection and path. Each connection keeps to one mode.
    WatchModesCoexist,
    /// Has no watcher kinds 4 and 5, and its 1 and 2 match every mode. Lasting watches are
    /// checked and removed only as "any".
    WatcherKinds,
    /// Answers checkWatches from every connection's watches. A session checks only a path that
    /// no other watches.
    CheckWatchesOwner,
    /// Throws on a watch with a null path, and then cannot close its connection. None is sent.
    WatchNullPath,
    /// Takes only IPv4 in ip ACLs. No IPv6 id is sent.
    Ipv6Acl,
    /// Spends a zxid on a write that it cannot parse. Only reads and multis are malformed.
    MalformedWriteZxid,
}

/// The older release of the two servers in a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    V3_8,
    V3_9,
}

impl Release {
    pub fn of(subject: &Server, oracle: &Server) -> Release {
        if subject.is_zookeeper_3_8() || oracle.is_zookeeper_3_8() {
            Release::V3_8
        } else {
            Release::V3_9
        }
    }

    /// The argument ties each exception to its entry above.
    pub fn leaves_out(self, _: Difference) -> bool {
        self == Release::V3_8
    }
}
