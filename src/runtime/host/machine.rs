//! What the kernel, the limits and the log's device allow.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{Access, OFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::placement::EXECUTORS_MAX;
use crate::config::Config;
use crate::runtime::ServeError;
use crate::runtime::files::attempt;
use crate::store::log::BLOCK_BYTES_MIN;
use crate::store::{Action, StoreError};

/// Kept back from clients, so that the log and snapshots can always open their files.
const RESERVED_DESCRIPTORS: u64 = 128;
/// For each that `ringkeeper.cores` asks for beyond the automatic number.
const DESCRIPTORS_PER_EXECUTOR: u64 = 10;
/// What glommio asks for. Its own refusal reaches us only as text.
const MEMLOCK_BYTES_MIN: u64 = 512 << 10;
const TMPFS_MAGIC: u64 = 0x0102_1994;

/// Returns the limit.
pub fn check_memlock() -> Result<u64, ServeError> {
    let (limit, needed) = (raise(Resource::Memlock), MEMLOCK_BYTES_MIN);
    if limit < needed {
        return Err(ServeError::MemLock { limit, needed });
    }
    Ok(limit)
}

/// What a directory's file system offers.
pub struct Volume {
    pub file_system: String,
    pub is_writable: bool,
    pub direct: bool,
}

impl Volume {
    /// Leaves no trace. `dir` must exist.
    pub fn under(dir: &Path) -> Result<Volume, StoreError> {
        let (device, kind) = attempt(Action::Examine, dir, || {
            Ok((fs::metadata(dir)?.dev(), rustix::fs::statfs(dir)?.f_type))
        })?;
        let unnamed = OpenOptions::new()
            .write(true)
            .custom_flags((OFlags::TMPFILE | OFlags::DIRECT).bits() as i32)
            .open(dir);
        Ok(Volume {
            file_system: file_system_name(device),
            is_writable: rustix::fs::access(dir, Access::WRITE_OK).is_ok(),
            direct: unnamed.is_ok() && kind as u64 != TMPFS_MAGIC,
        })
    }
}

/// How many client sockets may be open.
pub fn client_descriptors(config: &Config) -> usize {
    let limit = raise(Resource::Nofile);
    let further = config.cores.iter().flatten().skip(EXECUTORS_MAX).count();
    let reserved = RESERVED_DESCRIPTORS + DESCRIPTORS_PER_EXECUTOR * further as u64;
    (limit - reserved.min(limit * 3 / 4)) as usize
}

/// Lifts a soft limit to the hard one, as the JVM does for files, and returns the limit in force.
fn raise(resource: Resource) -> u64 {
    let Rlimit { maximum, .. } = getrlimit(resource);
    // A refusal leaves the soft limit, which is then the one that counts.
    _ = setrlimit(
        resource,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
    getrlimit(resource).current.unwrap_or(u32::MAX.into())
}

pub struct LogDevice {
    /// Writes of this size and alignment disturb no neighbour.
    pub block: u64,
    pub direct: bool,
}

impl LogDevice {
    /// `dir` must hold the lock file.
    pub fn under(dir: &Path) -> Result<LogDevice, StoreError> {
        let (device, kind) = attempt(Action::Examine, dir, || {
            Ok((fs::metadata(dir)?.dev(), rustix::fs::statfs(dir)?.f_type))
        })?;
        let opens = OpenOptions::new()
            .read(true)
            .custom_flags(OFlags::DIRECT.bits() as i32)
            .open(dir.join("lock"));
        // tmpfs takes the flag and ignores it.
        let direct = opens.is_ok() && kind as u64 != TMPFS_MAGIC;
        if !direct {
            tracing::warn!(
                "the file system of {dir:?} ({}) has no O_DIRECT; the log goes through the page cache, \
                 and is only as durable as that file system: put dataLogDir on ext4 or XFS",
                file_system_name(device)
            );
        }
        // A partition's queue is its disk's.
        let sizes = ["queue", "../queue"].map(|queue| {
            fs::read_to_string(format!(
                "/sys/dev/block/{}/{queue}/physical_block_size",
                numbers(device)
            ))
        });
        let physical = sizes
            .into_iter()
            .find_map(|size| size.ok()?.trim().parse().ok())
            .unwrap_or(0);
        Ok(LogDevice {
            block: BLOCK_BYTES_MIN.max(physical).next_power_of_two(),
            direct,
        })
    }
}

fn numbers(device: u64) -> String {
    format!(
        "{}:{}",
        rustix::fs::major(device),
        rustix::fs::minor(device)
    )
}

fn file_system_name(device: u64) -> String {
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let mount = mounts
        .lines()
        .find(|line| line.split(' ').nth(2) == Some(&numbers(device)));
    mount
        .and_then(|line| line.split_once(" - ")?.1.split(' ').next())
        .unwrap_or("unknown")
        .into()
}
