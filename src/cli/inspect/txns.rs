//! Which txns are printed, and their fields.

use std::io;

use serde_json::{Value, json};

use super::print::{self, Printer, text};
use crate::cli::tool::{parse_id, parse_path, parse_time, parse_zxid, time};
use crate::id::Zxid;
use crate::path;
use crate::txn::{Change, CreateKind, Txn, TxnHeader};

/// Bounds are inclusive.
#[derive(clap::Args, Default)]
pub struct Filter {
    /// Only this znode and those below it
    #[arg(long = "path", value_name = "PATH", value_parser = parse_path)]
    top: Option<String>,
    /// Only this session's txns, or its ephemeral znodes
    #[arg(long, value_name = "ID", value_parser = parse_id)]
    pub session: Option<u64>,
    /// Only this txn and later ones
    #[arg(long, value_name = "ZXID", value_parser = parse_zxid)]
    pub from_zxid: Option<Zxid>,
    /// Only this txn and earlier ones
    #[arg(long, value_name = "ZXID", value_parser = parse_zxid)]
    pub to_zxid: Option<Zxid>,
    /// Only txns from this time on, such as 2026-03-01T14:05:00Z, or 10m for so long ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from_time: Option<i64>,
    /// Only txns up to this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub to_time: Option<i64>,
}

impl Filter {
    pub fn needs_txns(&self) -> bool {
        self.from_zxid.or(self.to_zxid).is_some() || self.from_time.or(self.to_time).is_some()
    }

    pub fn covers(&self, path: &[u8]) -> bool {
        self.top.as_ref().is_none_or(|top| {
            matches!(
                path.strip_prefix(top.trim_end_matches('/').as_bytes()),
                Some([] | [b'/', ..])
            )
        })
    }

    fn passes(&self, txn: &Txn<'_>) -> bool {
        let TxnHeader {
            session,
            zxid,
            time,
            ..
        } = txn.header;
        self.session.is_none_or(|wanted| wanted == session.0)
            && (self.from_zxid.unwrap_or(zxid)..=self.to_zxid.unwrap_or(zxid)).contains(&zxid)
            && (self.from_time.unwrap_or(time)..=self.to_time.unwrap_or(time)).contains(&time)
            && (self.top.is_none() || self.is_touched_by(&txn.change))
    }

    fn is_touched_by(&self, change: &Change<'_>) -> bool {
        match *change {
            Change::Create { path, .. }
            | Change::Delete { path, .. }
            | Change::SetData { path, .. }
            | Change::SetAcl { path, .. }
            | Change::Check { path, .. } => self.covers(path),
            Change::Multi(multi) => multi.changes().any(|change| self.is_touched_by(&change)),
            Change::Reconfig { .. } => self.covers(path::CONFIG),
            Change::CloseSession { ephemerals } => ephemerals.iter().any(|path| self.covers(path)),
            Change::CreateSession { .. } | Change::Error(_) => false,
        }
    }
}

pub fn print(txn: &Txn<'_>, filter: &Filter, out: &mut Printer) -> io::Result<()> {
    if !filter.passes(txn) {
        return Ok(());
    }
    let header = &txn.header;
    let mut record = json!({
        "zxid": header.zxid.to_string(),
        "time": time(header.time),
        "session": header.session.to_string(),
        "cxid": header.cxid,
    });
    describe(&txn.change, &mut record, out);
    out.print(&record)
}

fn describe(change: &Change<'_>, record: &mut Value, out: &Printer) {
    let mut start = |op: &str, path: Option<&[u8]>| {
        record["op"] = op.into();
        path.into_iter()
            .for_each(|path| record["path"] = text(path));
    };
    match *change {
        Change::Create {
            path,
            data,
            acl,
            kind,
            ..
        } => {
            start("create", Some(path));
            match kind {
                CreateKind::Plain {
                    ephemeral: false, ..
                } => {}
                CreateKind::Plain {
                    ephemeral: true, ..
                } => record["ephemeral"] = true.into(),
                CreateKind::Container => record["container"] = true.into(),
                CreateKind::Ttl(ms) => record["ttl_ms"] = ms.into(),
            }
            record["acl"] = print::acl(acl);
            out.add_data(record, data);
        }
        Change::Delete { path, reaped } => start(
            if reaped { "deleteContainer" } else { "delete" },
            Some(path),
        ),
        Change::SetData {
            path,
            data,
            version,
        } => {
            start("setData", Some(path));
            record["version"] = version.into();
            out.add_data(record, data);
        }
        Change::SetAcl { path, acl, version } => {
            start("setACL", Some(path));
            record["aversion"] = version.into();
            record["acl"] = print::acl(acl);
        }
        Change::Check { path, .. } => start("check", Some(path)),
        Change::Multi(multi) => {
            start("multi", None);
            record["failed"] = multi.failed().into();
            let entries = multi.changes().map(|change| {
                let mut entry = json!({});
                describe(&change, &mut entry, out);
                entry
            });
            record["ops"] = entries.collect();
        }
        Change::Reconfig { membership } => {
            start("reconfig", None);
            record["membership"] = text(membership);
        }
        Change::CreateSession { timeout_ms } => {
            start("createSession", None);
            record["timeout_ms"] = timeout_ms.into();
        }
        Change::CloseSession { ephemerals } => {
            start("closeSession", None);
            record["ephemerals"] = ephemerals.iter().map(text).collect();
        }
        Change::Error(code) => {
            start("error", None);
            record["code"] = code.0.into();
        }
    }
}
