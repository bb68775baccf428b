//! The `-D` properties that a JVM would have got, from its arguments, its environment and the
//! files that those name.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::path::Path;
use std::str::Chars;

use super::message::{ConfigError, escaped};
use super::setting::Setting;
use super::sources::{self, Files};

const COMMAND_LINE: &str = "command line";
/// Any value stands for one flag.
const NO_AUTOCREATE: &str = "ZOO_DATADIR_AUTOCREATE_DISABLE";
/// A later one wins. zkServer.sh puts its three variables on the command line.
const SOURCES: [(&str, Reader); 7] = [
    ("JAVA_TOOL_OPTIONS", Reader::Vm),
    ("JDK_JAVA_OPTIONS", Reader::Launcher),
    (NO_AUTOCREATE, Reader::Shell),
    ("SERVER_JVMFLAGS", Reader::Shell),
    ("JVMFLAGS", Reader::Shell),
    (COMMAND_LINE, Reader::Shell),
    ("_JAVA_OPTIONS", Reader::Vm),
];
/// How the variables of start scripts end, such as KAFKA_OPTS and EXTRA_ARGS.
const SCRIPT_ENDINGS: [&str; 4] = ["OPTS", "OPTIONS", "ARGS", "FLAGS"];

/// What splits a source into options.
#[derive(Clone, Copy, PartialEq)]
enum Reader {
    /// Quotes group.
    Vm,
    /// Quotes group, and `@file` is expanded.
    Launcher,
    /// Quotes mean nothing in a variable that a script expands. The launcher gets the result.
    Shell,
}

/// What a JVM would have been started with. Has no `Debug`, because flags carry secrets.
#[derive(Default)]
pub struct Flags {
    /// The environment.
    pub variables: BTreeMap<String, String>,
    /// The JVM options of the command line, such as `-Dkey=value`.
    pub arguments: Vec<String>,
}

impl Flags {
    /// The winning flag of each name.
    pub(super) fn properties(&self, files: &dyn Files) -> Result<Vec<Setting>, ConfigError> {
        let mut properties = BTreeMap::new();
        for (origin, reader) in SOURCES {
            let text = self.variables.get(origin).map_or("", String::as_str);
            let mut options = match reader {
                _ if origin == COMMAND_LINE => self.arguments.clone(),
                _ if origin == NO_AUTOCREATE && !text.is_empty() => {
                    vec!["-Dzookeeper.datadir.autocreate=false".into()]
                }
                Reader::Shell => text.split_ascii_whitespace().map(String::from).collect(),
                Reader::Vm | Reader::Launcher => quoted_words(text, origin)?,
            };
            if reader != Reader::Vm {
                options = expand(options, "@", origin, files, |text| Ok(file_words(text)))?;
            }
            let split = |text: &str| quoted_words(text, &format!("{origin}: its VMOptionsFile"));
            let options = expand(options, "-XX:VMOptionsFile=", origin, files, split)?;
            let settings = options.iter().filter_map(|it| property(origin, it));
            properties.extend(settings.map(|it| (it.key.clone(), it)));
        }
        Ok(properties.into_values().collect())
    }

    /// The flags in variables that only some start script would have passed to its JVM.
    pub(super) fn unread(&self) -> impl Iterator<Item = Setting> {
        let is_unread = |name: &str| {
            SCRIPT_ENDINGS.iter().any(|ending| name.ends_with(ending))
                && name != "CLIENT_JVMFLAGS"
                && SOURCES.iter().all(|(read, _)| *read != name)
        };
        let variables = self.variables.iter().filter(move |it| is_unread(it.0));
        variables.flat_map(|(name, text)| {
            let words = text.split_ascii_whitespace();
            words.filter_map(|word| property(&escaped(name), word.trim_matches(['"', '\''])))
        })
    }
}

fn property(origin: &str, option: &str) -> Option<Setting> {
    let define = option.strip_prefix("-D")?;
    let (key, value) = define.split_once('=').unwrap_or((define, ""));
    Some(Setting {
        origin: origin.to_owned(),
        key: key.to_owned(),
        value: sources::trim(value).to_owned(),
    })
}

/// Puts the words of a file in the place of each option that names one after `prefix`.
fn expand(
    options: Vec<String>,
    prefix: &str,
    origin: &str,
    files: &dyn Files,
    split: impl Fn(&str) -> Result<Vec<String>, ConfigError>,
) -> Result<Vec<String>, ConfigError> {
    let mut expanded = Vec::new();
    for option in options {
        let Some(path) = option.strip_prefix(prefix) else {
            expanded.push(option);
            continue;
        };
        // The name is left out: it may be the end of a password that has a blank.
        let bytes = files.read(Path::new(path)).map_err(|error| {
            ConfigError(format!(
                "{origin}: cannot read the file named after {prefix}: {error}; correct the path, or remove the option"
            ))
        })?;
        expanded.extend(split(&sources::text(&bytes))?);
    }
    Ok(expanded)
}

/// Either kind of quote keeps blanks, anywhere in a word. A backslash is an ordinary character.
fn quoted_words(text: &str, origin: &str) -> Result<Vec<String>, ConfigError> {
    let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
    for c in text.chars().chain([' ']) {
        match (quote, c) {
            (None, '"' | '\'') => quote = Some(c),
            (None, ' ' | '\t'..='\r') => words.push(std::mem::take(&mut word)),
            _ if quote == Some(c) => quote = None,
            _ => word.push(c),
        }
    }
    match quote {
        Some(_) => Err(ConfigError(format!(
            "{origin}: a quote is not closed; close it"
        ))),
        None => Ok(words),
    }
}

/// An `@file` also has comments, and escapes within quotes. The end of a line closes a quote.
fn file_words(text: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (_, '\n' | '\r') | (None, ' ' | '\t' | '\x0c') => {
                words.push(std::mem::take(&mut word));
                quote = None;
            }
            // Java drops a word that runs into a comment.
            (None, '#') => {
                word.clear();
                chars.find(|c| matches!(c, '\n' | '\r'));
            }
            (None, '"' | '\'') => quote = Some(c),
            (Some(_), '\\') => word.extend(unescape(&mut chars)),
            _ if quote == Some(c) => quote = None,
            _ => word.push(c),
        }
    }
    words.push(word);
    words
}

/// What follows a backslash. At the end of a line, it joins the next.
fn unescape(chars: &mut Peekable<Chars<'_>>) -> Option<char> {
    match chars.next()? {
        '\n' | '\r' => {
            while chars.next_if(char::is_ascii_whitespace).is_some() {}
            None
        }
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        'f' => Some('\x0c'),
        other => Some(other),
    }
}
