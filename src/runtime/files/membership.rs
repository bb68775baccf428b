//! Records a membership beside zoo.cfg, where ZooKeeper too would find it, or else in dataDir.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, StatxAttributes, StatxFlags};

use super::{Files, attempt, open_private};
use crate::config::{self, Config, Membership, dynamic, kept};
use crate::store::{Action, Disk, DiskError};

pub struct Keeper {
    /// zoo.cfg
    file: PathBuf,
    data_dir: PathBuf,
    may_rewrite: bool,
    /// What zoo.cfg listed at the start.
    configured: Option<Membership>,
}

impl Keeper {
    pub fn of(config: &Config) -> Keeper {
        let ensemble = config.ensemble.as_ref();
        let file = ensemble.map(|it| it.file.clone()).unwrap_or_default();
        Keeper {
            configured: ensemble.map(|it| it.configured.clone()),
            may_rewrite: ensemble.is_some_and(|it| it.rewrites_config),
            data_dir: config.data_dir.clone(),
            file,
        }
    }

    /// Blocks until `membership` is durable, as the one in force or as the one proposed.
    pub fn save(&self, membership: &Membership, committed: bool) -> Result<(), DiskError> {
        let beside = (self.may_rewrite && is_replaceable(&self.file))
            .then(|| save(&self.file, membership, committed));
        let is_refusal = |kind| {
            use ErrorKind::*;
            matches!(kind, PermissionDenied | ReadOnlyFilesystem | ResourceBusy)
        };
        let [in_force, next] = kept::paths(&self.data_dir);
        match beside {
            Some(Err(error)) if !is_refusal(error.source.kind()) => return Err(error),
            Some(Ok(())) if committed => remove(&in_force)?,
            Some(Ok(())) => return remove(&next),
            _ if committed => self.keep(&in_force, membership)?,
            _ => {
                // A proposal counts only beside the membership that it follows.
                if let Some(current) = self.counting(&in_force) {
                    self.keep(&in_force, &current)?;
                }
                return self.keep(&next, membership);
            }
        }
        match fs::read(&next).map(|text| kept::parse(&text)) {
            Ok(Some(later)) if later.version > membership.version => Ok(()),
            _ => remove(&next),
        }
    }

    /// Makes each file that counts name only the list that this run began with, so that going back to an
    /// earlier list is an edit like any other.
    pub fn renew(&self) -> Result<(), DiskError> {
        for path in kept::paths(&self.data_dir) {
            if let Some(membership) = self.counting(&path) {
                self.keep(&path, &membership)?;
            }
        }
        Ok(())
    }

    /// Unless this run began with an edited list in its place.
    fn counting(&self, path: &Path) -> Option<Membership> {
        kept::parse_for(&fs::read(path).ok()?, self.configured.as_ref()?)
    }

    fn keep(&self, path: &Path, membership: &Membership) -> Result<(), DiskError> {
        // An operator lists a newcomer in a file that all members share before the reconfig that adds it.
        let now_listed = config::listed_members(&self.file, &Files).ok();
        let text = kept::text(membership, self.configured.iter().chain(&now_listed));
        if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
            return sync_parent(path);
        }
        let temporary = &dynamic::beside(path, ".tmp");
        Files.write(temporary, 0, text.as_bytes())?;
        Files.rename(temporary, path)?;
        sync_parent(path)
    }
}

/// A file that is a mount of its own cannot be, and what is put beside it would go with its container.
fn is_replaceable(file: &Path) -> bool {
    let stat = rustix::fs::statx(CWD, file, AtFlags::empty(), StatxFlags::empty());
    let is_mount = stat.is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT));
    let dir = path::absolute(file).ok();
    let dir = dir.as_ref().and_then(|it| it.parent());
    !is_mount && dir.is_some_and(|dir| rustix::fs::access(dir, Access::WRITE_OK).is_ok())
}

fn remove(file: &Path) -> Result<(), DiskError> {
    match file.exists() {
        true => Files.remove(file).and_then(|()| sync_parent(file)),
        false => Ok(()),
    }
}

/// Rewriting `file` is the one step that commits. What it names is durable before, and the
/// proposal goes only after, so a crash leaves either the old state or the new one.
fn save(file: &Path, membership: &Membership, committed: bool) -> Result<(), DiskError> {
    let file = &attempt(Action::Locate, file, || path::absolute(file))?;
    let mode = &attempt(Action::Examine, file, || fs::metadata(file))?.permissions();
    let next = &dynamic::next_path(file);
    if !committed {
        return replace(next, membership.text().as_bytes(), mode);
    }

    let target = dynamic::committed_path(file, membership);
    let old = attempt(Action::Read, file, || fs::read(file))?;
    let new = attempt(Action::Rewrite, file, || {
        let target = target
            .to_str()
            .ok_or_else(|| io::Error::other("its path is not UTF-8"))?;
        dynamic::rewrite(file, &old, target, membership, &Files).map_err(io::Error::other)
    })?;
    replace(
        &target,
        dynamic::committed_text(membership).as_bytes(),
        mode,
    )?;
    if new.was_static {
        let backup = &dynamic::beside(file, ".bak");
        // The copy holds zoo.cfg's secrets, so an earlier copy's mode does not count.
        write_atomically(backup, &old, mode.clone())?;
    }
    replace(file, &new.bytes, mode)?;

    let proposed = match fs::read(next) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        read => attempt(Action::Read, next, || read)?,
    };
    if Membership::parse(&proposed).is_ok_and(|next| next.version > membership.version) {
        return Ok(());
    }
    Files.remove(next)?;
    sync_parent(next)
}

impl config::Files for Files {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        fs::read(path)
    }
}

/// A file that exists keeps its mode, and a new one gets `mode`.
fn replace(file: &Path, bytes: &[u8], mode: &Permissions) -> Result<(), DiskError> {
    let mode = fs::metadata(file).map_or_else(|_| mode.clone(), |old| old.permissions());
    write_atomically(file, bytes, mode)
}

fn write_atomically(file: &Path, bytes: &[u8], mode: Permissions) -> Result<(), DiskError> {
    let temporary = &dynamic::beside(file, ".tmp");
    attempt(Action::Write, temporary, || {
        // One left by a crash may be read-only. If it stays, opening it says why.
        let _ = fs::remove_file(temporary);
        let mut file = open_private(temporary, true)?;
        file.set_permissions(mode)?;
        file.write_all(bytes)?;
        file.sync_all()
    })?;
    Files.rename(temporary, file)?;
    sync_parent(file)
}

fn sync_parent(file: &Path) -> Result<(), DiskError> {
    file.parent().map_or(Ok(()), |dir| Files.sync(dir))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::path::PathBuf;

    use super::*;
    use crate::config::{Config, Flags};

    const SERVERS: &str = "server.1=a:1:2\nserver.2=b:\\\r\n  1:2\r\n";

    struct Site {
        dir: tempfile::TempDir,
        file: PathBuf,
        /// The lines of zoo.cfg that no reconfig changes.
        head: String,
    }

    impl Site {
        fn new(tail: &str) -> Site {
            let dir = tempfile::tempdir().unwrap();
            let head = format!(
                "# Ours \\\ndataDir={}\ninitLimit=1\nsyncLimit=1\nreconfigEnabled=true\n",
                dir.path().display()
            );
            let file = dir.path().join("zoo é.cfg");
            fs::write(dir.path().join("myid"), "1").unwrap();
            fs::write(&file, format!("{head}{SERVERS}{tail}")).unwrap();
            fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
            Site { dir, file, head }
        }

        fn read(&self, suffix: &str) -> Option<String> {
            fs::read_to_string(dynamic::beside(&self.file, suffix)).ok()
        }

        fn load(&self) -> Config {
            config::load(&self.file, &Flags::default(), &Files)
                .unwrap()
                .0
        }

        fn memberships(&self) -> (Membership, Option<Membership>) {
            let ensemble = self.load().ensemble.unwrap();
            (ensemble.membership, ensemble.next)
        }
    }

    fn membership(client: &str, version: &str) -> Membership {
        let text = format!("server.1=a:1:2{client}\nserver.3=c:1:2\nversion={version}");
        Membership::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn a_commit_moves_the_members_out_of_zoo_cfg() {
        let site = Site::new("clientPort=7\npeerType=participant\nclientPortListenBacklog=9\\");
        let original = site.read("");
        let first = membership("", "a1");
        save(&site.file, &first, false).unwrap();
        assert_eq!(site.read(""), original);
        assert_eq!(site.memberships().1.as_ref(), Some(&first));

        save(&site.file, &first, true).unwrap();
        let expected = format!(
            "{}clientPort=7\nclientPortListenBacklog=9\\\n\n\
             dynamicConfigFile={}/zoo \\u00e9.cfg.dynamic.a1\n",
            site.head,
            site.dir.path().display()
        );
        assert_eq!(site.read(""), Some(expected));
        assert_eq!(
            site.read(".dynamic.a1").unwrap(),
            "server.1=a:1:2:participant\nserver.3=c:1:2:participant\n"
        );
        assert_eq!(site.read(".dynamic.next"), None);
        assert_eq!(site.memberships(), (first, None));

        let (second, third) = (membership(";8", "a2"), membership(";9", "a3"));
        save(&site.file, &third, false).unwrap();
        save(&site.file, &second, true).unwrap();
        assert_eq!(site.memberships(), (second, Some(third)));
        assert_eq!(site.load().client_address.unwrap().port, 8);
        assert_eq!(site.load().listen_backlog, Some(9));
        assert_eq!(site.read(".bak"), original);
        for suffix in ["", ".bak", ".dynamic.a2", ".dynamic.next"] {
            let metadata = fs::metadata(dynamic::beside(&site.file, suffix)).unwrap();
            assert_eq!(metadata.permissions().mode() & 0o777, 0o640, "{suffix}");
        }
    }

    #[test]
    fn where_zoo_cfg_stays_as_it_is_data_dir_keeps_the_members_until_the_list_is_edited() {
        let site = Site::new("clientPort=7\nringkeeper.rewriteConfig=false\n");
        let (original, keeper) = (site.read("").unwrap(), Keeper::of(&site.load()));
        let (listed, _) = site.memberships();
        let (first, second) = (membership(";8", "a1"), membership(";9", "a2"));
        keeper.save(&first, false).unwrap();
        assert_eq!(site.memberships(), (listed, Some(first.clone())));
        keeper.save(&first, true).unwrap();
        assert_eq!(site.memberships(), (first.clone(), None));
        assert_eq!(site.read("").unwrap(), original);
        assert_eq!(site.load().client_address.unwrap().port, 8);
        let address = config::find_client_address(&site.file, &Files);
        assert_eq!(address.unwrap().port, 8);

        let list = |lines: &str| fs::write(&site.file, original.replace(SERVERS, lines)).unwrap();
        list("server.1=a:1:2\nserver.2=b:1:2\nserver.3=c:1:2\n");
        keeper.save(&second, false).unwrap();
        assert_eq!(site.memberships(), (first, Some(second.clone())));
        keeper.save(&second, true).unwrap();
        assert_eq!(site.memberships(), (second, None));

        Keeper::of(&site.load()).renew().unwrap();
        list(SERVERS);
        let (config, warnings) = config::load(&site.file, &Flags::default(), &Files).unwrap();
        assert_eq!(config.ensemble.unwrap().membership.version.0, 0);
        assert!(
            warnings
                .iter()
                .any(|it| it.to_string().contains("has been edited"))
        );
    }

    #[test]
    fn a_commit_that_stops_at_any_write_leaves_the_old_state() {
        for step in [".dynamic.5.tmp", ".bak.tmp", ".tmp"] {
            let site = Site::new("clientPort=7");
            let new = membership(";8", "5");
            save(&site.file, &new, false).unwrap();
            let before = site.load();
            let obstacle = dynamic::beside(&site.file, step);
            fs::create_dir(&obstacle).unwrap();
            assert_eq!(save(&site.file, &new, true).unwrap_err().path, obstacle);
            assert_eq!(site.load(), before);

            fs::remove_dir(&obstacle).unwrap();
            fs::write(&obstacle, "torn").unwrap();
            save(&site.file, &new, true).unwrap();
            // As if the proposal had outlived the commit.
            save(&site.file, &new, false).unwrap();
            assert_eq!(site.memberships(), (new, None));
        }
    }
}
