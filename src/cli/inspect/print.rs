//! A record on each line, as text or as JSON. Whatever clients wrote stays text in both.

use std::fmt::Write as _;
use std::io::{self, BufWriter, Stdout, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::wire::records::AclList;

/// Of a node's data, in text.
const DATA_BYTES_SHOWN: usize = 64;

pub struct Printer {
    out: BufWriter<Stdout>,
    pub is_json: bool,
}

impl Printer {
    pub fn new(is_json: bool) -> Printer {
        let out = BufWriter::new(io::stdout());
        Printer { out, is_json }
    }

    pub fn print(&mut self, record: &Value) -> io::Result<()> {
        let mut line = String::new();
        match self.is_json {
            true => push_ascii(&mut line, &record.to_string()),
            false => push_text(&mut line, record),
        }
        writeln!(self.out, "{line}")
    }

    /// A line of text, in which nothing can act on a terminal.
    pub fn line(&mut self, line: impl std::fmt::Display) -> io::Result<()> {
        let line = line.to_string();
        writeln!(self.out, "{}", crate::text::defused_except(&line, &[]))
    }

    /// The record as JSON, or else the line.
    pub fn either(&mut self, record: Value, line: impl std::fmt::Display) -> io::Result<()> {
        match self.is_json {
            true => self.print(&record),
            false => self.line(line),
        }
    }

    /// Exactly these bytes.
    pub fn raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.out.write_all(bytes)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Sets `data`, or `data_base64` if it is not UTF-8.
    pub fn add_data(&self, record: &mut Value, data: Option<&[u8]>) {
        let Some(data) = data else {
            return record["data"] = Value::Null;
        };
        record["data_length"] = data.len().into();
        let len = if self.is_json {
            data.len()
        } else {
            DATA_BYTES_SHOWN.min(data.len())
        };
        match str::from_utf8(data) {
            Ok(text) => record["data"] = text[..text.floor_char_boundary(len)].into(),
            Err(_) => record["data_base64"] = BASE64_STANDARD.encode(&data[..len]).into(),
        }
    }
}

pub fn text(bytes: &[u8]) -> Value {
    String::from_utf8_lossy(bytes).into()
}

/// Each entry as `scheme:id:permissions`, as zkCli takes them.
pub fn acl(list: AclList<'_>) -> Value {
    let entries = list.entries().map(|entry| {
        let granted = "rwcda"
            .chars()
            .enumerate()
            .filter(|(bit, _)| entry.perms & 1 << bit != 0);
        let perms = String::from_iter(granted.map(|(_, letter)| letter));
        let [scheme, id] =
            [entry.scheme, entry.id].map(|part| String::from_utf8_lossy(part.unwrap_or_default()));
        json!(format!("{scheme}:{id}:{perms}"))
    });
    entries.collect()
}

/// JSON itself lets some of a terminal's control characters through.
fn push_ascii(line: &mut String, json: &str) {
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => line.push(byte.into()),
            _ => _ = write!(line, "\\u{unit:04x}"),
        }
    }
}

fn push_text(line: &mut String, value: &Value) {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/:._-".contains(c);
    match value {
        Value::String(text) if !text.is_empty() && text != "null" && text.chars().all(is_plain) => {
            line.push_str(text)
        }
        Value::String(text) => _ = write!(line, "{text:?}"),
        Value::Array(items) => {
            line.push('[');
            for (at, item) in items.iter().enumerate() {
                line.push_str(if at > 0 { ", " } else { "" });
                push_text(line, item);
            }
            line.push(']');
        }
        Value::Object(fields) => {
            for (at, (name, field)) in fields.iter().enumerate() {
                _ = write!(line, "{}{name}=", if at > 0 { " " } else { "" });
                push_text(line, field);
            }
        }
        other => _ = write!(line, "{other}"),
    }
}
