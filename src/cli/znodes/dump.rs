//! A subtree as a file: a JSON object on each line, for the top, for each znode, and for the end.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::json;

use super::{Next, acl};
use crate::cli::EXIT_CONFIG;
use crate::cli::inspect::print::{self, Printer};
use crate::cli::tool::{Failure, Outcome};
use crate::client::request::Kind;
use crate::client::walk::{self, Znode};
use crate::path;
use crate::wire::records::{AclList, Stat};

const VERSION: u32 = 1;

/// To stdout. It has no last line unless all went well.
pub fn write(top: &str, mut next: impl FnMut() -> Next) -> Outcome {
    let (mut out, bar) = (Printer::new(true), super::progress("dumped", true));
    let mut znode = next()?;
    out.print(&json!({"dump": VERSION, "top": top}))?;
    let mut count = 0;
    while let Some(it) = znode {
        out.print(&record(&it, &out))?;
        (znode, count) = (next()?, count + 1);
        bar.inc(1);
    }
    out.print(&json!({"znodes": count}))?;
    Ok(out.flush()?)
}

pub fn record(znode: &Znode, out: &Printer) -> serde_json::Value {
    let mut record = json!({"path": znode.path});
    out.add_data(&mut record, znode.data.as_deref());
    record["acl"] = print::acl(AclList(&znode.acl));
    if znode.counter() > 0 {
        record["next_sequence"] = znode.counter().into();
    }
    match znode.kind {
        Kind::Persistent => {}
        Kind::Ephemeral => record["ephemeral"] = true.into(),
        Kind::Container => record["container"] = true.into(),
        Kind::Ttl(ms) => record["ttl_ms"] = ms.into(),
    }
    record
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Line {
    dump: Option<u32>,
    top: Option<String>,
    znodes: Option<usize>,
    path: Option<String>,
    data: Option<String>,
    data_base64: Option<String>,
    /// People who edit a dump need not keep it right.
    #[serde(rename = "data_length")]
    _data_length: usize,
    acl: Option<Vec<String>>,
    ephemeral: bool,
    container: bool,
    ttl_ms: Option<i64>,
    next_sequence: i32,
}

pub struct Reader {
    pub top: String,
    name: String,
    lines: io::Lines<Box<dyn BufRead>>,
    line_number: usize,
    last_path: Option<String>,
}

impl Reader {
    /// `-` is stdin.
    pub fn open(file: &Path) -> Result<Reader, Failure> {
        let input: Box<dyn BufRead> = match file.to_str() {
            Some("-") => Box::new(io::stdin().lock()),
            _ => Box::new(BufReader::new(File::open(file).map_err(|error| {
                Failure::new(format!("cannot read {file:?}: {error}"), EXIT_CONFIG)
            })?)),
        };
        let mut reader = Reader {
            top: String::new(),
            name: file.display().to_string(),
            lines: input.lines(),
            line_number: 0,
            last_path: None,
        };
        let Line { dump, top, .. } = reader.line()?;
        let top = top.filter(|top| dump == Some(VERSION) && path::is_valid(top.as_bytes()));
        reader.top = top.ok_or_else(|| reader.fault("it does not start as a dump does"))?;
        Ok(reader)
    }

    pub fn next(&mut self) -> Next {
        let line = self.line()?;
        let Some(path) = line.path else {
            return line
                .znodes
                .map(|_| None)
                .ok_or_else(|| self.fault("it has no path"));
        };
        if !path::is_valid(path.as_bytes()) || walk::below(&path, &self.top).is_none() {
            return Err(self.fault("its path is not valid, or not below the top"));
        }
        if (self.last_path.replace(path.clone()))
            .is_some_and(|it| walk::compare(&it, &path).is_ge())
        {
            return Err(
                self.fault("it is out of order; put parents first, and sort children by name")
            );
        }
        let decoded = line
            .data_base64
            .map(|it| BASE64_STANDARD.decode(it))
            .transpose();
        let acl = line
            .acl
            .map(|it| acl::encode(it.iter().map(String::as_str)))
            .transpose();
        Ok(Some(Znode {
            path,
            data: decoded
                .map_err(|error| self.fault(error))?
                .or(line.data.map(Vec::from)),
            acl: acl
                .map_err(|error| self.fault(error))?
                .unwrap_or(AclList::OPEN.0.into()),
            kind: match line.ttl_ms {
                Some(ms) => Kind::Ttl(ms),
                None if line.container => Kind::Container,
                None if line.ephemeral => Kind::Ephemeral,
                None => Kind::Persistent,
            },
            // As it would be once every child that it has had is deleted.
            stat: Stat {
                cversion: line.next_sequence.max(0).wrapping_mul(2),
                ..Stat::default()
            },
        }))
    }

    fn line(&mut self) -> Result<Line, Failure> {
        loop {
            self.line_number += 1;
            let line = self
                .lines
                .next()
                .ok_or_else(|| self.fault("the dump is cut short"))?;
            let line = line.map_err(|error| self.fault(format!("{error}; save it as UTF-8")))?;
            let line = line.trim_start_matches('\u{feff}').trim();
            if !line.is_empty() {
                return serde_json::from_str(line).map_err(|error| self.fault(error));
            }
        }
    }

    fn fault(&self, cause: impl std::fmt::Display) -> Failure {
        Failure::new(
            format!("{}:{}: {cause}", self.name, self.line_number),
            EXIT_CONFIG,
        )
    }
}
