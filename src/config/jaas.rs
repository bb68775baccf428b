//! Finds out whether a JAAS file turns SASL on. It holds passwords, so none of it is ever quoted.

use std::path::Path;

use super::message::{ConfigError, escaped};
use super::sources::{self, Files, Settings};

const DEFAULT_SECTION: &str = "Server";

pub fn refuse_sasl(settings: &Settings, files: &dyn Files) -> Result<(), ConfigError> {
    let renamed = settings
        .get("sasl.serverconfig")
        .filter(|name| !name.value.is_empty() && name.value != DEFAULT_SECTION);
    let Some(setting) = settings
        .get("java.security.auth.login.config")
        .filter(|file| !file.value.is_empty())
    else {
        return renamed.map_or(Ok(()), |name| {
            Err(name
                .error("this names a JAAS section, but no JAAS file is set; remove the setting"))
        });
    };
    // Java takes a URL here too, and a leading `=` to mean "this file only".
    let path = setting.value.trim_start_matches('=');
    let path = path.strip_prefix("file:").unwrap_or(path);
    let bytes = files.read(Path::new(path)).map_err(|error| {
        setting.error(format!(
            "cannot read it: {error}; correct the path, or remove the setting"
        ))
    })?;
    let text = sources::text(&bytes);
    let sections = sections_in_use(&text).ok_or_else(|| {
        setting.error(
            "this is not a JAAS file; check its braces, quotes and comments, or remove the setting",
        )
    })?;
    let section = renamed.map_or(DEFAULT_SECTION, |name| &name.value);
    if sections.contains(&section) {
        return Err(setting.error(format!(
            "its section \"{}\" turns on SASL, which ringkeeper does not support; remove the section or the setting",
            escaped(section)
        )));
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    Text(&'a str),
    Mark(char),
}

/// The sections that list a login module; Java treats an empty one as absent.
/// `None` for a malformed file, in which a section could hide.
fn sections_in_use(text: &str) -> Option<Vec<&str>> {
    let tokens = tokenize(text)?;
    let mut rest = tokens.as_slice();
    let mut sections = Vec::new();
    loop {
        rest = match rest {
            [] => return Some(sections),
            [Token::Mark(';'), rest @ ..] => rest,
            [Token::Text(name), Token::Mark('{'), rest @ ..] => {
                let end = rest.iter().position(|token| *token == Token::Mark('}'))?;
                if rest[..end].contains(&Token::Mark('{')) {
                    return None;
                }
                if end > 0 {
                    sections.push(*name);
                }
                &rest[end + 1..]
            }
            _ => return None,
        };
    }
}

fn tokenize(text: &str) -> Option<Vec<Token<'_>>> {
    let is_word = |c: char| c.is_alphanumeric() || matches!(c, '.' | '_' | '-' | '$' | '*');
    let mut tokens = Vec::new();
    let mut rest = sources::trim(text);
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        rest = match first {
            '/' if after.starts_with('*') => after[1..].split_once("*/")?.1,
            // Java's tokenizer takes a single slash for a line comment too.
            '/' => after.split_once(['\n', '\r']).map_or("", |(_, rest)| rest),
            '"' | '\'' => {
                let end = string_end(after, first)?;
                tokens.push(Token::Text(&after[..end]));
                &after[end + 1..]
            }
            _ if is_word(first) => {
                let (word, rest) = rest.split_at(rest.find(|c| !is_word(c)).unwrap_or(rest.len()));
                tokens.push(Token::Text(word));
                rest
            }
            _ => {
                tokens.push(Token::Mark(first));
                after
            }
        };
        rest = sources::trim(rest);
    }
    Some(tokens)
}

/// A string may not span lines.
fn string_end(text: &str, quote: char) -> Option<usize> {
    let mut chars = text.char_indices();
    loop {
        match chars.next()? {
            (_, '\\') => drop(chars.next()),
            (_, '\n' | '\r') => return None,
            (at, c) if c == quote => return Some(at),
            _ => {}
        }
    }
}
