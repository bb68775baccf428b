//! Why a client's request fails.

use crate::wire::codes::Code;
use crate::wire::jute::DecodeError;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("no server gives a session ({0}); check the address, and that the server has a quorum")]
    Unreachable(String),

    #[error(
        "lost the connection to {server}: {cause}; a write that was under way may have applied"
    )]
    Lost { server: String, cause: String },

    #[error("cannot log in: {0}; check the user and the password")]
    Login(String),

    #[error("{path}: {}", explain(*.code))]
    Refused { path: String, code: Code },

    #[error("cannot read the server's reply: {0}")]
    Malformed(#[from] DecodeError),
}

impl ClientError {
    pub fn code(&self) -> Option<Code> {
        match self {
            ClientError::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }
}

/// With ZooKeeper's name for it, which scripts and people search for.
pub fn explain(code: Code) -> String {
    let (text, name) = match code {
        Code::NO_NODE => ("it, or its parent, does not exist", "NoNode"),
        Code::NODE_EXISTS => ("it exists already", "NodeExists"),
        Code::NOT_EMPTY => ("it has children", "NotEmpty"),
        Code::NO_AUTH => ("its ACL does not allow that; log in", "NoAuth"),
        Code::BAD_VERSION => ("it has changed meanwhile", "BadVersion"),
        Code::BAD_ARGUMENTS => (
            "the server does not take that path or value",
            "BadArguments",
        ),
        Code::INVALID_ACL => ("the server does not take that ACL", "InvalidACL"),
        Code::NO_CHILDREN_FOR_EPHEMERALS => ("its parent is ephemeral", "NoChildrenForEphemerals"),
        Code::UNIMPLEMENTED => (
            "the server lacks that; TTLs need extendedTypesEnabled",
            "Unimplemented",
        ),
        Code::QUOTA_EXCEEDED => (
            "a quota, or the server's memory, is used up",
            "QuotaExceeded",
        ),
        Code::SESSION_EXPIRED => ("the session has expired", "SessionExpired"),
        Code::AUTH_REQUIRED => ("the server requires a login", "SessionClosedRequireAuth"),
        Code::RECONFIG_DISABLED => ("the servers need reconfigEnabled=true", "ReconfigDisabled"),
        Code::NEW_CONFIG_NO_QUORUM => ("too few of the new members are up", "NewConfigNoQuorum"),
        Code::THROTTLED => ("the server is too busy; try again", "Throttled"),
        Code::NO_WATCHER => ("it has no such watch", "NoWatcher"),
        Code(number) => return format!("the server answered with error {number}"),
    };
    format!("{text} ({name})")
}
