//! Why a server, or a command on its files, stops.

use std::io;
use std::path::PathBuf;

use crate::interop::InteropError;
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Store(#[from] StoreError),

    #[error(
        "{0:?} holds neither ringkeeper/ nor version-2/, and datadir.autocreate is false; mount its volume, \
         or, for a new server, create ringkeeper/ in it"
    )]
    NoDirectory(PathBuf),

    #[error("{0:?} is a link to nothing; mount its volume, or remove the link")]
    BrokenLink(PathBuf),

    #[error(
        "{theirs:?} is a mount or a link of its own and {ours:?} is not, so ringkeeper's data would not be on \
         that volume; mount or link the directory above them instead, or make ringkeeper/ a mount or a link to \
         a directory on that volume, and move any files that it has there"
    )]
    OffVolume { theirs: PathBuf, ours: PathBuf },

    #[error(
        "{0:?} is in use by another server; stop that one, or give this one its own dataDir and dataLogDir"
    )]
    Locked(PathBuf),

    #[error(transparent)]
    Interop(#[from] InteropError),

    #[error("{dir:?} belongs to user {owner}; run this as that user")]
    NotOwner { dir: PathBuf, owner: u32 },

    #[error("cannot listen on {address}: {source}; free that port, or change {keys}")]
    Listen {
        address: String,
        source: io::Error,
        keys: &'static str,
    },

    #[error(
        "ringkeeper.cores names CPU {cpu}, but this process may use only {allowed:?}; correct it or leave it out"
    )]
    Cores { cpu: usize, allowed: Vec<usize> },

    #[error(
        "jute.maxbuffer is too small to delete an ephemeral, container or TTL znode whose path has {0} bytes; \
         raise it above that until the znode is gone"
    )]
    LongPath(usize),

    #[error(
        "io_uring is not available ({0}); leave ringkeeper.io out to do without it, or allow it: in Docker, use a seccomp profile that allows io_uring_setup, \
         io_uring_enter and io_uring_register; on a host, use Linux 5.8 or later with sysctl kernel.io_uring_disabled=0"
    )]
    IoUring(String),

    #[error(
        "the memlock limit of {limit} bytes is below the {needed} that io_uring needs; leave ringkeeper.io out to do without it, or raise the limit with \
         `ulimit -l`, LimitMEMLOCK= in a systemd unit, or `--ulimit memlock=-1` in Docker"
    )]
    MemLock { limit: u64, needed: u64 },

    #[error(
        "cannot write the log to {path:?}: {source}; stopping, since a failed write may have lost data; check the device, then restart"
    )]
    LogWrite { path: PathBuf, source: io::Error },

    #[error(
        "since txn {0} this store's tree is not that of its ensemble; start it as a member, which repairs it, \
         or create the file `initialize` in dataDir to serve it as it is"
    )]
    Diverged(crate::id::Zxid),

    #[error(
        "the limit of {limit} open files is below the {needed} that this configuration needs; raise it with \
         `ulimit -n`, LimitNOFILE= in a systemd unit, or `--ulimit nofile=` in Docker"
    )]
    Descriptors { limit: u64, needed: u64 },

    #[error("{0}")]
    Credentials(String),

    #[error("cannot {action}: {source}")]
    System {
        action: &'static str,
        source: io::Error,
    },
}

impl ServeError {
    /// As ZooKeeper's: 2 for the configuration, 3 for the data directories.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Cores { .. } | Self::LongPath(_) | Self::Credentials(_) => 2,
            Self::Store(_)
            | Self::NoDirectory(_)
            | Self::BrokenLink(_)
            | Self::OffVolume { .. }
            | Self::Locked(_)
            | Self::Interop(_)
            | Self::NotOwner { .. }
            | Self::Diverged(_)
            | Self::LogWrite { .. } => 3,
            Self::Listen { .. }
            | Self::Descriptors { .. }
            | Self::IoUring(_)
            | Self::MemLock { .. }
            | Self::System { .. } => 1,
        }
    }
}

pub trait Context<T> {
    /// Names what a failed system call was for.
    fn context(self, action: &'static str) -> Result<T, ServeError>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: &'static str) -> Result<T, ServeError> {
        self.map_err(|source| ServeError::System {
            action,
            source: source.into(),
        })
    }
}
