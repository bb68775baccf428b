//! What the operator is told. Each message is one line, whatever the input held.

use std::fmt;
use std::path::Path;

/// Enough to recognise a value, without flooding the log when the wrong file was given.
const SHOWN_CHARS_MAX: usize = 200;

/// Why the server cannot start: where, which setting, and what to do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);

/// Something that the operator should know, but that does not stop the start.
#[derive(Debug)]
pub struct Warning(pub(super) String);

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A user's text, with line ends, terminal codes and invisible characters spelt out.
pub fn escaped(text: &str) -> String {
    let mut chars = text.chars();
    let head: String = chars.by_ref().take(SHOWN_CHARS_MAX).collect();
    let more = if chars.next().is_some() { "..." } else { "" };
    format!("{}{more}", head.escape_debug())
}

pub fn escaped_path(path: &Path) -> String {
    path.to_string_lossy().escape_debug().to_string()
}
