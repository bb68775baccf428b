//! Why a run failed. Each message follows the server's address.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use crate::wire::codes::Code;
use crate::wire::jute::DecodeError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find this address ({0}); --server takes HOST:PORT, or several with commas")]
    Address(io::Error),
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    #[error(
        "the server gave connection {number} no session; it may not be serving, \
         or maxClientCnxns may be below --connections"
    )]
    NoSession { number: usize },
    #[error("the server closed a connection; its log may say why")]
    Closed,
    #[error(
        "the server closed a connection, and none took it back within {0:?}; --timeout sets how long to try"
    )]
    NotBack(Duration),
    #[error("the session has expired")]
    Expired,
    #[error(
        "the value is too large: the server closed the connection on a request of {bytes} bytes; \
         lower --value-size or raise the server's jute.maxbuffer"
    )]
    TooLarge { bytes: usize },
    #[error("no answer for {0:?}; --timeout sets how long to wait")]
    Silent(Duration),
    #[error("the answer is not in ZooKeeper's protocol: {0}")]
    Garbled(#[from] DecodeError),
    #[error("a reply with xid {xid} came out of turn")]
    OutOfTurn { xid: i32 },
    #[error("cannot {action}: {}", describe(*code))]
    Refused { action: &'static str, code: Code },
    #[error("--connections x --depth x --value-size is over {gib_max} GiB; lower one of them")]
    TooMuchInFlight { gib_max: u128 },
    #[error("--threads is above --connections; each thread needs a connection")]
    TooManyThreads,
    #[error("{0}")]
    Flags(&'static str),
    #[error("cannot start a load thread ({0}); lower --threads, or --connections for churn")]
    Thread(io::Error),
    #[error("cannot write {path:?}: {source}; give {flag} another file")]
    Output {
        flag: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    #[error("it holds nodes that this run did not create")]
    ForeignNodes,
    #[error("{root} is left on the server: {cause}")]
    LeftBehind { root: String, cause: Box<Error> },
    #[error(transparent)]
    Tls(#[from] crate::tls::SetupError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Error::Io(errno.into())
    }
}

/// The number, with ZooKeeper's name for those that these requests are likely to meet.
pub fn describe(code: Code) -> String {
    let name = match code {
        Code::CONNECTION_LOSS => "ConnectionLoss",
        Code::AUTH_FAILED => "AuthFailed",
        Code::INVALID_ACL => "InvalidACL",
        Code::NO_NODE => "NoNode",
        Code::NO_AUTH => "NoAuth",
        Code::NODE_EXISTS => "NodeExists",
        Code::SESSION_EXPIRED => "SessionExpired",
        Code::QUOTA_EXCEEDED => "QuotaExceeded",
        _ => "error",
    };
    format!("{name} ({})", code.0)
}
