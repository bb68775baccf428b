//! The memberships that dataDir keeps where zoo.cfg cannot be rewritten.
//!
//! Each file names the lists that zoo.cfg had when it was saved. It counts only while zoo.cfg still has
//! one of them, so an edited list wins, as it does where zoo.cfg is rewritten.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::Membership;
use super::message::{ConfigError, Warning, escaped_path};
use super::sources::{Files, Settings};

const HEADING: &str = "# In place of: ";

/// The one that is committed, and the one that is proposed. Like `myid`, they outlive a restore.
pub fn paths(data_dir: &Path) -> [PathBuf; 2] {
    ["membership", "membership.next"].map(|name| data_dir.join(name))
}

pub fn text<'a>(membership: &Membership, listed: impl Iterator<Item = &'a Membership>) -> String {
    let mut lines = Vec::from_iter(listed.map(heading));
    lines.dedup();
    format!("{}\n{}\n", lines.join("\n"), membership.text())
}

fn heading(listed: &Membership) -> String {
    format!("{HEADING}{}", listed.text().replace('\n', " "))
}

pub fn parse(bytes: &[u8]) -> Option<Membership> {
    Membership::from_dynamic(&Settings::parse(Path::new(""), bytes).ok()?).ok()
}

/// `None` unless it counts while zoo.cfg has `listed`.
pub fn parse_for(bytes: &[u8], listed: &Membership) -> Option<Membership> {
    parse(bytes).filter(|kept| counts(bytes, kept, listed))
}

fn counts(bytes: &[u8], kept: &Membership, listed: &Membership) -> bool {
    let (text, heading) = (String::from_utf8_lossy(bytes), heading(listed));
    let is_named = text.lines().any(|line| line.trim_end() == heading);
    kept.version > listed.version && (is_named || kept.lines() == listed.lines())
}

/// The membership in the file at `path`, with its lines, if it counts.
pub(super) fn read(
    path: &Path,
    listed: &Membership,
    files: &dyn Files,
    warnings: &mut Vec<Warning>,
) -> Result<Option<(Membership, Settings)>, ConfigError> {
    let name = escaped_path(path);
    let is_closed = |path: &Path| {
        let read = files.read(path);
        read.is_err_and(|it| it.kind() == ErrorKind::PermissionDenied)
    };
    let bytes = match files.read(path) {
        Ok(bytes) => bytes,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        // The whole store is closed to this user, who can still ask a server for its status.
        Err(_) if is_closed(&path.with_file_name("ringkeeper/lock")) => return Ok(None),
        Err(error) => {
            let message = format!("{name}: cannot read it: {error}; make it a readable file");
            return Err(ConfigError(message));
        }
    };
    let lines = Settings::parse(path, &bytes)?;
    let kept = Membership::from_dynamic(&lines)?;
    if kept.voters().next().is_none() {
        let message =
            format!("{name}: it lists no voter; copy it from another member, or remove it");
        return Err(ConfigError(message));
    }
    if counts(&bytes, &kept, listed) {
        return Ok(Some((kept, lines)));
    }
    if kept.version > listed.version {
        warnings.push(Warning(format!(
            "{name}: the server list has been edited since a reconfig saved this file, so the edited list counts"
        )));
    }
    Ok(None)
}
