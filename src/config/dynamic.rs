//! The names and contents of the files that record a reconfig, as ZooKeeper lays them out.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::message::{ConfigError, escaped_path};
use super::sources::{Files, Settings};
use super::{Membership, keys, members};

/// zoo.cfg with `suffix` added to its name.
pub fn beside(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub fn next_path(file: &Path) -> PathBuf {
    beside(file, ".dynamic.next")
}

pub fn committed_path(file: &Path, membership: &Membership) -> PathBuf {
    beside(file, &format!(".dynamic.{:x}", membership.version.0))
}

/// Has no version line: the file's name gives it.
pub fn committed_text(membership: &Membership) -> String {
    let mut lines = membership.lines();
    lines.sort();
    lines.join("\n") + "\n"
}

pub fn read_next(file: &Path, files: &dyn Files) -> Result<Option<Membership>, ConfigError> {
    let path = next_path(file);
    let name = escaped_path(&path);
    let bytes = match files.read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(|error| {
            ConfigError(format!(
                "{name}: cannot read it: {error}; make it a readable file"
            ))
        })?,
    };
    let next = Membership::from_dynamic(&Settings::parse(&path, &bytes)?)?;
    if next.voters().next().is_none() {
        return Err(ConfigError(format!(
            "{name}: it lists no voter; copy it from another member, or remove it"
        )));
    }
    Ok(Some(next))
}

/// zoo.cfg after a reconfig.
pub struct Rewritten {
    pub bytes: Vec<u8>,
    /// Whether the members were in zoo.cfg itself until now.
    pub was_static: bool,
}

/// Points `old`, the bytes of `file`, at `target`. Every line that stays is kept byte for byte.
pub fn rewrite(
    file: &Path,
    old: &[u8],
    target: &str,
    membership: &Membership,
    files: &dyn Files,
) -> Result<Rewritten, ConfigError> {
    let settings = Settings::parse(file, old)?;
    let own = members::own_id(&settings, files)?.and_then(|id| membership.members.get(&id));
    // Once the member's line gives the client address, a second copy could only go stale.
    let has_client = own.is_some_and(|member| member.client.is_some());
    let is_replaced = |key: &str| match key {
        "dynamicConfigFile" | "peerType" => true,
        "clientPort" | "clientPortAddress" => has_client,
        _ => keys::is_membership(key),
    };
    let mut bytes = Vec::new();
    let mut rest = old;
    while !rest.is_empty() {
        let (line, is_open) = logical_line(rest);
        rest = &rest[line.len()..];
        if Settings::parse(file, line)?
            .iter()
            .any(|(key, _)| is_replaced(key))
        {
            continue;
        }
        bytes.extend(line);
        if !line.ends_with(b"\n") && rest.is_empty() {
            bytes.push(b'\n');
        }
        // A backslash at the end of the file would swallow the pointer.
        if is_open {
            bytes.push(b'\n');
        }
    }
    bytes.extend(format!("dynamicConfigFile={}\n", property_value(target)).bytes());
    Ok(Rewritten {
        bytes,
        was_static: settings.get("dynamicConfigFile").is_none(),
    })
}

/// The first line with those that continue it, and whether it still waits for another.
fn logical_line(text: &[u8]) -> (&[u8], bool) {
    let mut len = 0;
    loop {
        let rest = &text[len..];
        let end = memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        let line = &rest[..end];
        let is_comment = len == 0 && matches!(line.trim_ascii_start(), [b'#' | b'!', ..]);
        let backslashes = line.iter().rev().take_while(|&&byte| byte == b'\\').count();
        let is_open = !is_comment && backslashes % 2 == 1;
        let ending = if rest[end..].starts_with(b"\r\n") {
            2
        } else {
            1
        };
        len = text.len().min(len + end + ending);
        if !is_open || len == text.len() {
            return (&text[..len], is_open);
        }
    }
}

/// Java reads the file as ISO-8859-1 and ringkeeper as UTF-8; an escape means the same to both.
fn property_value(text: &str) -> String {
    text.chars()
        .map(|c| match c {
            '\\' => "\\\\".to_owned(),
            // Our parser cannot join the two escapes that Java would need for the latter.
            ' '..='~' | '\u{10000}'.. => c.to_string(),
            _ => format!("\\u{:04x}", u32::from(c)),
        })
        .collect()
}
