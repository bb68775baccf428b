//! What a directory's file system and device offer, and what they do not promise.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{Access, AtFlags, CWD, OFlags, StatxFlags};

use crate::runtime::files::attempt;
use crate::store::log::BLOCK_BYTES_MIN;
use crate::store::{Action, Layout, StoreError};

const TMPFS_MAGIC: u64 = 0x0102_1994;

pub struct Mount {
    pub file_system: String,
    /// With commas between.
    options: String,
}

/// Something that the store counts on, and a file system does not promise.
#[derive(Debug, PartialEq)]
pub struct Shortfall {
    pub text: &'static str,
    /// A power cut is sure to lose acknowledged writes.
    pub loses_writes: bool,
}

impl Mount {
    pub fn under(dir: &Path) -> Mount {
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
        // A btrfs subvolume has a device that no mount shows, and an old kernel gives no mount id.
        let id = rustix::fs::statx(CWD, dir, AtFlags::empty(), StatxFlags::MNT_ID);
        let id = id.ok().filter(|it| it.stx_mnt_id != 0);
        let (field, wanted) = match (id, fs::metadata(dir)) {
            (Some(stat), _) => (0, stat.stx_mnt_id.to_string()),
            (_, metadata) => (2, numbers(metadata.map_or(0, |it| it.dev()))),
        };
        let line = (mounts.lines()).find(|line| line.split(' ').nth(field) == Some(&wanted));
        let described = line.and_then(|line| line.split_once(" - "));
        Mount::described(described.map_or("unknown", |(_, rest)| rest))
    }

    /// From a file system's name, its source and its options, as mountinfo gives them.
    fn described(text: &str) -> Mount {
        let mut fields = text.split(' ');
        Mount {
            file_system: fields.next().unwrap_or_default().into(),
            options: fields.nth(1).unwrap_or_default().into(),
        }
    }

    pub fn shortfall(&self) -> Option<Shortfall> {
        let has = |options: &[&str]| self.options.split(',').any(|it| options.contains(&it));
        let kind = self.file_system.split('.').next().unwrap_or_default();
        let (loses_writes, text) = match kind {
            "tmpfs" | "ramfs" => (
                true,
                "keeps files only in memory, so a reboot loses them all",
            ),
            "overlay" if has(&["volatile", "fsync=volatile"]) => (
                true,
                "is mounted volatile and skips every sync, so a crash of the machine loses acknowledged writes",
            ),
            _ if has(&["nobarrier", "barrier=0", "fsync_mode=nobarrier"]) => (
                true,
                "is mounted without barriers, so a power cut loses what the device has only in its cache",
            ),
            "ext4" | "xfs" => return None,
            "overlay" => (
                false,
                "is a container's own layer, and goes when the container is removed",
            ),
            "btrfs" | "zfs" | "bcachefs" | "f2fs" => (
                false,
                "writes each block to a new place, so log writes are slower, and a full disk stops the server \
                 where it would go on with deletes",
            ),
            "nfs" | "nfs4" if has(&["nolock", "local_lock=all", "local_lock=flock"]) => (
                false,
                "has locks that do not keep a server on another machine out, and is durable only if its export is `sync`",
            ),
            "nfs" | "nfs4" => (false, "is durable only if its export is `sync`"),
            "fuse" | "fuseblk" | "9p" | "virtiofs" | "cifs" | "smb3" => (
                false,
                "is durable only if the program or host behind it passes each sync on",
            ),
            _ => (false, "is not known to make each sync durable"),
        };
        Some(Shortfall { text, loses_writes })
    }
}

pub fn warn_if_not_durable(layout: &Layout) {
    let mut dirs = layout.dirs().to_vec();
    dirs.dedup();
    for dir in dirs {
        let mount = Mount::under(dir);
        if let Some(Shortfall { text, .. }) = mount.shortfall().filter(|it| it.loses_writes) {
            let name = mount.file_system;
            tracing::warn!("{dir:?} ({name}) {text}; use a volume with ext4 or XFS");
        }
    }
}

pub struct Volume {
    pub mount: Mount,
    pub is_writable: bool,
    pub direct: bool,
}

impl Volume {
    /// Leaves no trace. `dir` must exist.
    pub fn under(dir: &Path) -> Result<Volume, StoreError> {
        let kind = attempt(Action::Examine, dir, || Ok(rustix::fs::statfs(dir)?.f_type))?;
        let unnamed = OpenOptions::new()
            .write(true)
            .custom_flags((OFlags::TMPFILE | OFlags::DIRECT).bits() as i32)
            .open(dir);
        Ok(Volume {
            mount: Mount::under(dir),
            is_writable: rustix::fs::access(dir, Access::WRITE_OK).is_ok(),
            direct: unnamed.is_ok() && kind as u64 != TMPFS_MAGIC,
        })
    }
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
                Mount::under(dir).file_system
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

#[test]
fn each_file_system_is_told_with_what_it_lacks() {
    for (described, part, loses_writes) in [
        ("ext4 /dev/a rw,nobarrier", "without barriers", true),
        (
            "overlay overlay rw,upperdir=/u,volatile",
            "skips every sync",
            true,
        ),
        ("overlay overlay rw,upperdir=/volatile", "container", false),
        ("btrfs /dev/a rw,subvol=/", "a new place", false),
        ("nfs4 a:/b rw,local_lock=none", "`sync`", false),
        ("nfs a:/b rw,nolock", "another machine", false),
        ("fuse.sshfs a:/b rw", "passes each sync on", false),
        ("tmpfs tmpfs rw", "only in memory", true),
        ("unknown", "not known", false),
    ] {
        let found = Mount::described(described).shortfall().unwrap();
        assert!(found.text.contains(part), "{described}");
        assert_eq!(found.loses_writes, loses_writes, "{described}");
    }
    assert_eq!(Mount::described("xfs /dev/a rw").shortfall(), None);
}
