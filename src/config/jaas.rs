//! Reads a JAAS file. It holds passwords, so no message quotes any of it.

use std::collections::BTreeMap;
use std::path::Path;

use super::message::ConfigError;
use super::setting::Setting;
use super::sources::{self, Files, Settings};

const CONTROL_FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

pub struct Jaas<'a> {
    /// The setting that names the file, for messages.
    pub setting: &'a Setting,
    pub settings: &'a Settings,
    sections: BTreeMap<String, Vec<Module>>,
}

/// One login module of a section.
pub struct Module {
    pub class: String,
    pub options: BTreeMap<String, String>,
}

impl<'a> Jaas<'a> {
    /// `None` if no file is set.
    pub fn read(settings: &'a Settings, files: &dyn Files) -> Result<Option<Self>, ConfigError> {
        let Some(setting) = settings.filled("java.security.auth.login.config") else {
            return Ok(None);
        };
        // Java takes a URL here too, and a leading `=` to mean "this file only".
        let path = setting.value.trim_start_matches('=');
        let path = path.strip_prefix("file:").unwrap_or(path);
        let bytes = files.read(Path::new(path)).map_err(|error| {
            setting.error(format!(
                "cannot read it: {error}; correct the path, or remove the setting"
            ))
        })?;
        let text = sources::text(&bytes)
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        let mut parser = Parser { rest: &text };
        let sections = parser.sections().map_err(|expected| {
            let line = text[..text.len() - parser.rest.len()].split('\n').count();
            setting.error(format!(
                "this is not a JAAS file: line {line} should have {expected}; correct it, or remove the setting"
            ))
        })?;
        Ok(Some(Jaas {
            setting,
            settings,
            sections,
        }))
    }

    /// Java treats an empty section as absent.
    pub fn section(&self, name: &str) -> Option<&[Module]> {
        let modules = self.sections.get(name)?;
        (!modules.is_empty()).then_some(modules)
    }
}

/// Puts a JVM property's value in the place of each `${name}`, as Java does. `None` if one is not set.
pub fn expand(mut value: &str, settings: &Settings) -> Option<String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = value.split_once("${") {
        let end = if rest.starts_with('{') { "}}" } else { "}" };
        let Some((name, after)) = rest.split_once(end) else {
            break;
        };
        expanded.push_str(before);
        expanded.push_str(match name {
            // Java leaves `${{name}}` as it is.
            _ if end == "}}" => &value[before.len()..value.len() - after.len()],
            "/" | "file.separator" => "/",
            _ => settings.property(name)?,
        });
        value = after;
    }
    Some(expanded + value)
}

/// The error says what was expected at the start of `rest`.
struct Parser<'a> {
    rest: &'a str,
}

type Parsed<T> = Result<T, &'static str>;

impl Parser<'_> {
    fn sections(&mut self) -> Parsed<BTreeMap<String, Vec<Module>>> {
        let mut sections = BTreeMap::new();
        loop {
            while self.eat(';')? {}
            if self.rest.is_empty() {
                return Ok(sections);
            }
            let name = self.text("a section's name")?;
            if sections.contains_key(&name) {
                return Err("a name that no earlier section has");
            }
            self.expect('{', "{ after the section's name")?;
            let mut modules = Vec::new();
            while !self.eat('}')? {
                modules.push(self.module()?);
            }
            sections.insert(name, modules);
        }
    }

    fn module(&mut self) -> Parsed<Module> {
        const FLAG: &str = "required, requisite, sufficient or optional after the login module";
        let class = self.text("a login module, or }")?;
        if !CONTROL_FLAGS.contains(&&*self.text(FLAG)?.to_ascii_lowercase()) {
            return Err(FLAG);
        }
        let mut options = BTreeMap::new();
        while !self.eat(';')? {
            let key = self.text("an option, or ; after the last one")?;
            self.expect('=', "= after the option's name")?;
            options.insert(key, self.text("a value in straight quotes")?);
        }
        Ok(Module { class, options })
    }

    fn expect(&mut self, mark: char, expected: &'static str) -> Parsed<()> {
        self.eat(mark)?.then_some(()).ok_or(expected)
    }

    fn eat(&mut self, mark: char) -> Parsed<bool> {
        self.skip_comments()?;
        let rest = self.rest.strip_prefix(mark);
        self.rest = rest.unwrap_or(self.rest);
        Ok(rest.is_some())
    }

    fn skip_comments(&mut self) -> Parsed<()> {
        loop {
            self.rest = self.rest.trim_start_matches(sources::is_blank);
            self.rest = match self.rest.strip_prefix('/') {
                Some(rest) if rest.starts_with('*') => {
                    let end = rest[1..].split_once("*/");
                    end.ok_or("*/ to end its comment")?.1
                }
                // Java's tokenizer takes a single slash for a line comment too.
                Some(rest) => rest.trim_start_matches(|c| c != '\n'),
                None => return Ok(()),
            };
        }
    }

    /// A word, or a string in quotes.
    fn text(&mut self, expected: &'static str) -> Parsed<String> {
        for quote in ['"', '\''] {
            if self.eat(quote)? {
                return self.string(quote).ok_or("a closing quote");
            }
        }
        let is_word = |c: char| c.is_alphanumeric() || matches!(c, '.' | '_' | '-' | '$' | '*');
        let end = self.rest.find(|c| !is_word(c)).unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(end);
        self.rest = rest;
        (!word.is_empty()).then(|| word.to_owned()).ok_or(expected)
    }

    /// With the escapes of Java's `StreamTokenizer`. A string may not span lines.
    fn string(&mut self, quote: char) -> Option<String> {
        let (mut chars, mut string) = (self.rest.chars(), String::new());
        loop {
            string.push(match chars.next()? {
                '\n' => return None,
                '\\' => match chars.next()? {
                    'a' => '\x07',
                    'b' => '\x08',
                    'f' => '\x0c',
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'v' => '\x0b',
                    first @ '0'..='7' => {
                        let mut code = first.to_digit(8)?;
                        for _ in 0..if first <= '3' { 2 } else { 1 } {
                            if let Some(digit) = chars.clone().next()?.to_digit(8) {
                                chars.next();
                                code = code * 8 + digit;
                            }
                        }
                        char::from_u32(code)?
                    }
                    other => other,
                },
                c if c == quote => break,
                c => c,
            });
        }
        self.rest = chars.as_str();
        Some(string)
    }
}
