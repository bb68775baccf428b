//! Text that clients chose, on its way to an operator's terminal.

use std::borrow::Cow;
use std::fmt::Write;

/// Whether a terminal acts on it, by running a command or by breaking or reordering a line.
pub fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// With all such characters but line ends and tabs spelt out. JSON keeps its meaning.
pub fn defused(text: &str) -> Cow<'_, str> {
    defused_except(text, &['\n', '\t'])
}

pub fn defused_except<'a>(text: &'a str, kept: &[char]) -> Cow<'a, str> {
    let is_spelt = |c| is_active(c) && !kept.contains(&c);
    if !text.contains(is_spelt) {
        return text.into();
    }
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match is_spelt(c) {
            true => _ = write!(out, "\\u{:04x}", u32::from(c)),
            false => out.push(c),
        }
    }
    out.into()
}
