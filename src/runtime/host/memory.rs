//! How much memory the process may have, and how much it has.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::memory::MemoryLimit;

/// The least of the machine's memory and the limits of this process's cgroups.
pub fn limit() -> MemoryLimit {
    let system = rustix::system::sysinfo();
    let machine = system.totalram as usize * system.mem_unit as usize;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let least = cgroup_limit(Path::new("/sys/fs/cgroup"), &groups);
    MemoryLimit(least.map_or(machine, |it| it.min(machine)))
}

/// A container often has its own group mounted as the root, so every ancestor is tried.
fn cgroup_limit(mounts: &Path, groups: &str) -> Option<usize> {
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, file) = match controllers {
            "" => ("", "memory.max"),
            _ if controllers.split(',').any(|it| it == "memory") => {
                ("memory", "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let read =
            |group: &Path| fs::read_to_string(mounts.join(mount).join(group).join(file)).ok();
        let texts = Path::new(group).ancestors().filter_map(read);
        texts.filter_map(|text| text.trim().parse().ok()).min()
    });
    limits.min()
}

/// Reads the size of the process.
pub struct Resident(Option<File>);

impl Resident {
    pub fn open() -> Resident {
        Resident(File::open("/proc/self/statm").ok())
    }

    /// Without the pages of files, which the kernel can take back.
    pub fn bytes(&self) -> Option<usize> {
        let mut text = [0; 128];
        let len = self.0.as_ref()?.read_at(&mut text, 0).ok()?;
        let mut pages = str::from_utf8(&text[..len]).ok()?.split(' ').skip(1);
        let mut next = || pages.next()?.parse::<usize>().ok();
        Some(next()?.saturating_sub(next()?) * rustix::param::page_size())
    }
}

#[test]
fn the_least_limit_of_any_ancestor_counts_in_either_version() {
    let mounts = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("a/b/memory.max", "max\n"),
        ("a/memory.max", "700\n"),
        ("memory/memory.limit_in_bytes", "500\n"),
    ] {
        let file = mounts.path().join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    assert_eq!(cgroup_limit(mounts.path(), "0::/a/b\n"), Some(700));
    assert_eq!(
        cgroup_limit(mounts.path(), "5:cpu:/a\n4:memory:/docker/1\n0::/\n"),
        Some(500)
    );
    assert_eq!(cgroup_limit(mounts.path(), "0::/\n"), None);
}
