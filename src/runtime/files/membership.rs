//! Records a membership beside zoo.cfg, where ZooKeeper too would find it.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path};

use super::{Files, attempt, open_private};
use crate::config::{self, Membership, dynamic};
use crate::store::{Action, Disk, DiskError};

/// Blocks until `membership` is durable, as the one in force or as the one proposed.
///
/// Rewriting `file` is the one step that commits. What it names is durable before, and the
/// proposal goes only after, so a crash leaves either the old state or the new one.
pub fn save(file: &Path, membership: &Membership, committed: bool) -> Result<(), DiskError> {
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
        file.write_all(bytes)?;
        file.set_permissions(mode)?;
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
