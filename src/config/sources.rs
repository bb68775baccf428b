//! Gathers settings from zoo.cfg and JVM flags, and decides which one wins.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::UTF_8;
use java_properties::{LineContent, PropertiesIter};

use super::keys::{self, Flag, Treatment};
use super::message::{ConfigError, Warning, escaped_path};
use super::setting::Setting;

/// Supplies the bytes of zoo.cfg and of the files that it leads to.
pub trait Files {
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
}

/// The winning setting of each key, under its zoo.cfg name.
pub struct Settings {
    /// The file's name, escaped.
    pub file: String,
    by_key: BTreeMap<String, Setting>,
    /// The value of every `-D` flag, whether ringkeeper knows it or not.
    flags: BTreeMap<String, String>,
}

impl Settings {
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Settings, ConfigError> {
        let file = escaped_path(path);
        let text = text(bytes).replace("\r\n", "\n").replace('\r', "\n");
        let lines: Vec<&str> = text.lines().collect();
        // Without an empty line to join, the parser drops a last line that ends in a backslash.
        let input = text.as_bytes().chain(&b"\n"[..]);
        let mut by_key = BTreeMap::new();
        for line in PropertiesIter::new_with_encoding(input, UTF_8) {
            let line = match line {
                Ok(line) => line,
                Err(error) => {
                    let number = error.line_number().unwrap_or(1);
                    // The parser decodes escapes in comments too, which Java does not.
                    let line = lines.get(number.saturating_sub(1));
                    if line.is_some_and(|line| line.trim_start().starts_with(['#', '!'])) {
                        continue;
                    }
                    return Err(ConfigError(format!(
                        "{file}:{number}: \\u must be followed by the four hex digits of a \
                         character; write \\\\ for a backslash"
                    )));
                }
            };
            let origin = format!("{file}:{}", line.line_number());
            if let LineContent::KVPair(key, value) = line.content() {
                let (key, value) = (trim(key).to_owned(), trim(value).to_owned());
                if !key.is_empty() || !value.is_empty() {
                    by_key.insert(key.clone(), Setting { origin, key, value });
                }
            }
        }
        let flags = BTreeMap::new();
        Ok(Settings {
            file,
            by_key,
            flags,
        })
    }

    /// Returns a note on each flag that names a setting: where it is from, and whether it won.
    pub fn add_flags(
        &mut self,
        properties: Vec<Setting>,
        warnings: &mut Vec<Warning>,
    ) -> Vec<Warning> {
        let (mut usable, mut notes) = (Vec::new(), Vec::new());
        for setting in properties {
            (self.flags).insert(setting.key.clone(), setting.value.clone());
            let Some((key, is_prefixed)) = key_of_flag(&setting) else {
                continue;
            };
            let advice = match (keys::flag(&key), is_prefixed) {
                (Flag::Unprefixed, true) => format!("has no effect; write -D{key}"),
                (Flag::None, _) => {
                    "has no effect as a flag; set it in zoo.cfg, without the prefix".into()
                }
                _ => {
                    usable.push((is_prefixed, key, setting));
                    continue;
                }
            };
            warnings.push(setting.key_warning(&advice));
        }
        // Where both forms are taken, the one with the prefix wins.
        usable.sort_by_key(|(is_prefixed, ..)| !is_prefixed);
        for (_, key, setting) in usable {
            // ZooKeeper copies zoo.cfg over its properties, but sees a bare one only as a flag.
            match self.by_key.get(&key) {
                Some(winner) if keys::flag(&key) != Flag::Unprefixed => {
                    notes.push(setting.key_warning(&format!("is overridden by {}", winner.origin)));
                }
                _ => {
                    notes.push(setting.key_warning("is in force"));
                    self.by_key.insert(key, setting);
                }
            }
        }
        notes
    }

    /// What a JVM would have under this name, once ZooKeeper has copied zoo.cfg to its properties.
    pub fn property(&self, name: &str) -> Option<&str> {
        let key = name.strip_prefix("zookeeper.");
        let copied = key.and_then(|key| Some(&self.by_key.get(key)?.value));
        copied.map(String::as_str).or(self.flag(name))
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags.get(name).map(String::as_str)
    }

    /// Drops each value that ZooKeeper cannot read and starts without.
    pub fn drop_malformed(&mut self, warnings: &mut Vec<Warning>) {
        self.by_key.retain(|key, setting| {
            let form = match key.as_str() {
                key if keys::NUMBERS_WITH_FALLBACK.contains(&key) && setting.number().is_none() => {
                    "a whole number, with no unit"
                }
                key if keys::SWITCHES_WITH_FALLBACK.contains(&key)
                    && setting.boolean().is_err() =>
                {
                    "true or false"
                }
                _ => return true,
            };
            warnings.push(setting.warning(format!(
                "using the default, as ZooKeeper does; write {form}"
            )));
            false
        });
    }

    /// For a flag in a variable that is not read, unless the same is set in another way.
    pub fn missed(&self, flag: &Setting) -> Option<Warning> {
        let (key, _) = key_of_flag(flag)?;
        let is_set = (self.by_key.get(&key)).is_some_and(|it| it.value == flag.value);
        let advice = "has no effect, since ringkeeper does not read this variable; \
                      move it to SERVER_JVMFLAGS";
        (!is_set).then(|| flag.key_warning(advice))
    }

    pub fn get(&self, key: &str) -> Option<&Setting> {
        debug_assert_eq!(keys::treatment(key), Some(Treatment::Implemented), "{key}");
        self.by_key.get(key)
    }

    /// As [`Settings::get`], where an empty value counts as none.
    pub fn filled(&self, key: &str) -> Option<&Setting> {
        self.get(key).filter(|setting| !setting.value.is_empty())
    }

    /// The setting of a switch that is off by default, if it is on.
    pub fn if_true(&self, key: &str) -> Result<Option<&Setting>, ConfigError> {
        match self.filled(key) {
            Some(setting) if setting.boolean()? => Ok(Some(setting)),
            _ => Ok(None),
        }
    }

    /// The settings with a value whose keys start with `prefix`.
    pub fn family(&self, prefix: &str) -> impl Iterator<Item = &Setting> {
        self.iter()
            .filter(move |(key, setting)| key.starts_with(prefix) && !setting.value.is_empty())
            .map(|(_, setting)| setting)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Setting)> {
        self.by_key
            .iter()
            .map(|(key, setting)| (key.as_str(), setting))
    }

    pub fn boolean(&self, key: &str, default: bool) -> Result<bool, ConfigError> {
        self.get(key).map_or(Ok(default), Setting::boolean)
    }
}

/// The zoo.cfg key, and whether the flag has the prefix. A JVM carries properties for many
/// libraries, so an unknown one is no mistake.
fn key_of_flag(flag: &Setting) -> Option<(String, bool)> {
    let bare = flag.key.strip_prefix("zookeeper.");
    let key = bare.unwrap_or(&flag.key);
    let is_ours = bare.is_some() || matches!(keys::flag(key), Flag::Unprefixed | Flag::Either);
    match keys::treatment(key)? {
        Treatment::Ignored { .. } => None,
        _ => is_ours.then(|| (key.to_owned(), bare.is_some())),
    }
}

pub fn text(bytes: &[u8]) -> String {
    UTF_8.decode(bytes).0.into_owned()
}

pub fn trim(text: &str) -> &str {
    text.trim_matches(is_blank)
}

/// Java trims control characters too. Pasted and joined files bring the invisible rest.
pub fn is_blank(c: char) -> bool {
    c <= ' ' || c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}')
}
