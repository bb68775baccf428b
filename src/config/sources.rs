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

/// What a JVM would have been started with. Has no `Debug`, because flags carry secrets.
#[derive(Default)]
pub struct Flags {
    pub server_jvmflags: String,
    pub jvmflags: String,
    /// Each `-D` of the command line, as `key=value`.
    pub defines: Vec<String>,
}

/// The winning setting of each key, under its zoo.cfg name.
pub struct Settings {
    /// The file's name, escaped.
    pub file: String,
    by_key: BTreeMap<String, Setting>,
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
        Ok(Settings { file, by_key })
    }

    pub fn add_flags(&mut self, flags: &Flags, warnings: &mut Vec<Warning>) {
        let mut fallbacks = Vec::new();
        for (name, setting) in flags.properties() {
            let bare = name.strip_prefix("zookeeper.");
            let key = bare.unwrap_or(&name).to_owned();
            // A JVM carries properties for many libraries, so an unknown one is no mistake.
            if matches!(
                keys::treatment(&key),
                None | Some(Treatment::Ignored { .. })
            ) {
                continue;
            }
            match (keys::flag(&key), bare.is_some()) {
                // ZooKeeper copies zoo.cfg over its properties, so the file wins.
                (Flag::Prefixed | Flag::Either, true) => {
                    self.by_key.entry(key).or_insert(setting);
                }
                (Flag::Either, false) => fallbacks.push((key, setting)),
                // ZooKeeper sees only the flag, so the flag wins.
                (Flag::Unprefixed, false) => {
                    self.by_key.insert(key, setting);
                }
                (Flag::Unprefixed, true) => {
                    warnings.push(setting.key_warning(&format!("has no effect; write -D{key}")));
                }
                (Flag::None, true) => {
                    warnings.push(setting.key_warning(
                        "has no effect as a flag; set it in zoo.cfg, without the prefix",
                    ));
                }
                (Flag::None | Flag::Prefixed, false) => {}
            }
        }
        for (key, setting) in fallbacks {
            self.by_key.entry(key).or_insert(setting);
        }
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

impl Flags {
    /// The last flag for a name wins, in the order in which zkServer.sh passes them.
    fn properties(&self) -> BTreeMap<String, Setting> {
        let variables = [
            ("SERVER_JVMFLAGS", &self.server_jvmflags),
            ("JVMFLAGS", &self.jvmflags),
        ];
        // zkServer.sh expands the variables unquoted: blanks split, and quotes mean nothing.
        let from_variables = variables.into_iter().flat_map(|(origin, words)| {
            words
                .split_ascii_whitespace()
                .filter_map(move |word| Some((origin, word.strip_prefix("-D")?)))
        });
        let from_arguments = self
            .defines
            .iter()
            .map(|define| ("command line", define.as_str()));
        let mut properties = BTreeMap::new();
        for (origin, define) in from_variables.chain(from_arguments) {
            let (key, value) = define.split_once('=').unwrap_or((define, ""));
            let setting = Setting {
                origin: origin.to_owned(),
                key: key.to_owned(),
                value: trim(value).to_owned(),
            };
            properties.insert(key.to_owned(), setting);
        }
        properties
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
