//! One key with its value and origin, and the ways to read that value.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::keys::{self, Flag};
use super::message::{ConfigError, Warning, escaped};

/// Has no `Debug`, because the value may be a secret.
pub struct Setting {
    /// A file and line, or a source of flags; already escaped.
    pub origin: String,
    /// As the user wrote it, with any prefix.
    pub key: String,
    pub value: String,
}

impl Setting {
    pub fn error(&self, remedy: impl AsRef<str>) -> ConfigError {
        ConfigError(self.describe(remedy.as_ref()))
    }

    pub fn warning(&self, advice: impl AsRef<str>) -> Warning {
        Warning(self.describe(advice.as_ref()))
    }

    /// Leaves the value out: under a wrong key, nothing says whether it is a secret.
    pub fn key_warning(&self, advice: &str) -> Warning {
        Warning(format!(
            "{}: \"{}\" {advice}",
            self.origin,
            escaped(&self.key)
        ))
    }

    /// The value, unless it may hold a secret.
    pub fn shown(&self) -> Option<&str> {
        let key = self.key.strip_prefix("zookeeper.").unwrap_or(&self.key);
        // A stray backslash or a missing line end pulls the next setting into this value.
        let head = self
            .value
            .rsplit_once([':', ' ', '\t'])
            .unwrap_or_default()
            .0;
        let holds_another = self.value.contains('=') || keys::is_secret(head);
        (keys::is_public(key) && !holds_another).then_some(&self.value)
    }

    /// A part of the value, for a message.
    pub fn quote(&self, part: &str) -> String {
        match self.shown() {
            Some(_) => format!("\"{}\"", escaped(part)),
            None => "<hidden>".to_owned(),
        }
    }

    fn describe(&self, text: &str) -> String {
        let value = self.quote(&self.value);
        let hint = if self.has_trailing_comment() {
            " (a comment needs a line of its own)"
        } else {
            ""
        };
        format!(
            "{}: {}={value}: {text}{hint}",
            self.origin,
            escaped(&self.key)
        )
    }

    pub fn has_trailing_comment(&self) -> bool {
        self.value
            .split_whitespace()
            .skip(1)
            .any(|word| word.starts_with(['#', '!']))
    }

    pub fn boolean(&self) -> Result<bool, ConfigError> {
        let value = self.value.to_ascii_lowercase();
        value.parse().map_err(|_| self.error("write true or false"))
    }

    pub fn number(&self) -> Option<i64> {
        let key = self.key.strip_prefix("zookeeper.").unwrap_or(&self.key);
        // ZooKeeper reads all its other numbers with `Integer.getInteger` or `Long.getLong`.
        let is_decimal = keys::flag(key) == Flag::None
            || matches!(
                key,
                "preAllocSize" | "cnxTimeout" | "testingonly.initialZxid"
            );
        if is_decimal {
            self.value.parse().ok()
        } else {
            java_decode(&self.value)
        }
    }

    /// `unit` completes "a whole number of".
    pub fn integer(&self, range: RangeInclusive<i64>, unit: &str) -> Result<i64, ConfigError> {
        self.number()
            .filter(|number| range.contains(number))
            .ok_or_else(|| {
                let (min, max) = range.into_inner();
                let bounds = if min < 0 {
                    format!("up to {max}")
                } else {
                    format!("from {min} to {max}")
                };
                self.error(format!(
                    "write a whole number of {unit}, {bounds}, with no unit"
                ))
            })
    }

    pub fn path(&self) -> Result<PathBuf, ConfigError> {
        if self.value.is_empty() {
            Err(self.error("write a path"))
        } else if self.value.contains(char::REPLACEMENT_CHARACTER) {
            Err(self.error("the path is not UTF-8; save the file as UTF-8"))
        } else if self.value.contains(char::is_control) {
            Err(self.error("the path holds a control character; use / between its parts"))
        } else {
            Ok(PathBuf::from(&self.value))
        }
    }
}

/// Java's `Long.decode`: a sign, then decimal, `0x` or `#` and hex, or `0` and octal.
fn java_decode(text: &str) -> Option<i64> {
    let (sign, rest) = match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    let (radix, digits) = [(16, "0x"), (16, "0X"), (16, "#"), (8, "0")]
        .into_iter()
        .find_map(|(radix, prefix)| Some((radix, rest.strip_prefix(prefix)?)))
        .filter(|(_, digits)| !digits.is_empty())
        .unwrap_or((10, rest));
    if digits.starts_with(['+', '-']) {
        return None;
    }
    Some(sign * i64::from_str_radix(digits, radix).ok()?)
}

#[cfg(test)]
mod tests {
    use super::java_decode;

    #[test]
    fn decodes_integers_as_java_does() {
        for (text, number) in [
            ("0", 0),
            ("+12", 12),
            ("-1", -1),
            ("010", 8),
            ("#fF", 255),
            ("-0X10", -16),
        ] {
            assert_eq!(java_decode(text), Some(number), "{text}");
        }
        for text in [
            "",
            "-",
            "0x",
            "08",
            "--1",
            "0x-1",
            "1_0",
            "4M",
            "9223372036854775808",
        ] {
            assert_eq!(java_decode(text), None, "{text}");
        }
    }
}
