//! What each txn did at or below a path, with the old values and who asked for it.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::rc::Rc;

use serde_json::{Value, json};

use crate::cli::inspect::print::{self, Printer};
use crate::cli::tool::time;
use crate::client::walk::below;
use crate::id::{SessionId, Zxid};
use crate::path;
use crate::state::State;
use crate::store::StoreError;
use crate::store::offline::stored::Stored;
use crate::txn::{self, CreateKind, Txn, TxnHeader};
use crate::wire::jute::Reader;
use crate::wire::quorum;
use crate::wire::records::AclList;

type Data = Option<Vec<u8>>;

pub struct Change {
    pub header: TxnHeader,
    /// The txn before it.
    pub previous: Zxid,
    pub path: String,
    pub what: What,
    /// Encoded identities.
    author: Option<Rc<[u8]>>,
}

pub enum What {
    Create {
        data: Data,
        acl: Vec<u8>,
        kind: CreateKind,
    },
    /// With its cause, if no client asked for it.
    Delete {
        old: Data,
        cause: Option<&'static str>,
    },
    /// Of a znode and so many in all at or below it. The header is that of the first.
    DeleteAll {
        znodes: usize,
        last: Zxid,
    },
    SetData {
        old: Data,
        new: Data,
    },
    SetAcl {
        old: Vec<u8>,
        new: Vec<u8>,
    },
}

impl Change {
    pub fn record(&self, out: &Printer) -> Value {
        let header = &self.header;
        let op = match self.what {
            What::Create { .. } => "create",
            What::Delete { .. } => "delete",
            What::DeleteAll { .. } => "deleteRecursive",
            What::SetData { .. } => "setData",
            What::SetAcl { .. } => "setACL",
        };
        let mut record = json!({
            "time": time(header.time),
            "zxid": header.zxid.to_string(),
            "op": op,
            "path": self.path,
        });
        let add_old = |record: &mut Value, old: &Data| {
            let mut fields = json!({});
            out.add_data(&mut fields, old.as_deref());
            for (name, value) in fields.as_object().into_iter().flatten() {
                record[format!("old_{name}")] = value.clone();
            }
        };
        match &self.what {
            What::Create { data, acl, kind } => {
                out.add_data(&mut record, data.as_deref());
                record["acl"] = print::acl(AclList(acl));
                match *kind {
                    CreateKind::Plain {
                        ephemeral: false, ..
                    } => {}
                    CreateKind::Plain { .. } => record["ephemeral"] = true.into(),
                    CreateKind::Container => record["container"] = true.into(),
                    CreateKind::Ttl(ms) => record["ttl_ms"] = ms.into(),
                }
            }
            What::Delete { old, cause } => {
                add_old(&mut record, old);
                cause.iter().for_each(|it| record["cause"] = (*it).into());
            }
            What::DeleteAll { znodes, last } => {
                record["znodes"] = (*znodes).into();
                record["last_zxid"] = last.to_string().into();
                record["undo_to_zxid"] = self.previous.to_string().into();
            }
            What::SetData { old, new } => {
                add_old(&mut record, old);
                out.add_data(&mut record, new.as_deref());
            }
            What::SetAcl { old, new } => {
                record["old_acl"] = print::acl(AclList(old));
                record["acl"] = print::acl(AclList(new));
            }
        }
        record["session"] = header.session.to_string().into();
        let mut identities = Vec::new();
        for (scheme, id) in
            Reader::new(self.author.as_deref().unwrap_or_default()).items(quorum::identity)
        {
            match [scheme, id].map(String::from_utf8_lossy) {
                [scheme, id] if scheme == "ip" => record["address"] = id.into(),
                [scheme, id] => {
                    identities.push(format!("{scheme}:{id}").trim_end_matches(':').to_owned())
                }
            }
        }
        if !identities.is_empty() {
            record["identities"] = identities.into();
        }
        record
    }
}

pub struct Replay {
    state: State,
    top: String,
    /// Txns up to this one make no change.
    ignored: Zxid,
    authors: HashMap<SessionId, Rc<[u8]>>,
}

impl Replay {
    pub fn new(state: State, top: &str) -> Replay {
        Replay {
            state,
            top: top.into(),
            ignored: Zxid::ZERO,
            authors: HashMap::new(),
        }
    }

    pub fn ignoring_through(self, ignored: Zxid) -> Replay {
        Replay { ignored, ..self }
    }

    pub fn zxid(&self) -> Zxid {
        self.state.zxid
    }

    /// Only some of a session's txns name its client, so the log before the start is read for those.
    pub fn learn_authors(&mut self, stored: &Stored<'_>) -> Result<(), StoreError> {
        let read = stored.txns(stored.log_start(), |txn, bytes| {
            if txn.header.zxid > self.state.zxid {
                return Ok::<_, StoreError>(ControlFlow::Break(()));
            }
            self.note_author(txn, bytes);
            self.forget_closed(txn);
            Ok(ControlFlow::Continue(()))
        });
        // Damage there costs only names.
        read.map(drop)
            .or_else(|error| error.is_damage().then_some(()).ok_or(error))
    }

    fn note_author(&mut self, txn: &Txn<'_>, bytes: &[u8]) {
        if let Some(author) = Txn::author(bytes) {
            self.authors.insert(txn.header.session, author.into());
        }
    }

    fn forget_closed(&mut self, txn: &Txn<'_>) {
        if let txn::Change::CloseSession { .. } = txn.change {
            self.authors.remove(&txn.header.session);
        }
    }

    pub fn apply(&mut self, txn: &Txn<'_>, bytes: &[u8]) -> Vec<Change> {
        self.note_author(txn, bytes);
        let unlisted = self.state.unlisted_ephemerals(txn);
        let deletes = unlisted.iter().map(|path| {
            (
                &path[..],
                txn::Change::Delete {
                    path,
                    reaped: false,
                },
            )
        });
        // A multi's later operations see what its earlier ones have written.
        let (mut changes, mut written) = (Vec::new(), HashMap::new());
        let author = self.authors.get(&txn.header.session);
        for (path, change) in each_change(txn)
            .into_iter()
            .chain(deletes)
            .filter(|_| txn.header.zxid > self.ignored)
        {
            let text = String::from_utf8_lossy(path);
            if below(&text, &self.top).is_none() || path::counter_in(path).is_some() {
                continue;
            }
            let tree = &self.state.tree;
            let node = tree.find(path).map(|id| &tree[id]);
            let mut replace = |new: Option<&[u8]>| {
                let old = written.insert(path, new.map(Vec::from));
                old.unwrap_or_else(|| node?.data().map(Vec::from))
            };
            let what = match change {
                txn::Change::Create {
                    data, acl, kind, ..
                } => {
                    replace(data);
                    let (data, acl) = (data.map(Vec::from), acl.0.into());
                    What::Create { data, acl, kind }
                }
                txn::Change::Delete { reaped, .. } => What::Delete {
                    old: replace(None),
                    cause: match txn.change {
                        _ if reaped => Some("reaped"),
                        txn::Change::CloseSession { .. } => Some("session ended"),
                        _ => (txn.header.session == SessionId::NONE).then_some("session ended"),
                    },
                },
                txn::Change::SetData { data, .. } => What::SetData {
                    old: replace(data),
                    new: data.map(Vec::from),
                },
                txn::Change::SetAcl { acl, .. } => What::SetAcl {
                    old: node.map_or(AclList::NULL, |it| tree.acl(it)).0.into(),
                    new: acl.0.into(),
                },
                _ => continue,
            };
            changes.push(Change {
                header: txn.header,
                previous: self.state.zxid,
                path: text.into(),
                what,
                author: author.cloned(),
            });
        }
        self.forget_closed(txn);
        // A tree that differs from its leader's is still this member's history.
        _ = self.state.apply(txn, &mut ());
        changes
    }
}

/// Each create, delete, setData and setACL that a txn comes to, with its path.
pub fn each_change<'a>(txn: &Txn<'a>) -> Vec<(&'a [u8], txn::Change<'a>)> {
    use txn::Change::*;
    let all = match txn.change {
        Multi(multi) if multi.failed() => Vec::new(),
        Multi(multi) => multi
            .changes()
            .filter(|it| !matches!(it, Check { .. }))
            .collect(),
        CloseSession { ephemerals } => {
            let reaped = false;
            ephemerals
                .iter()
                .map(|path| Delete { path, reaped })
                .collect()
        }
        Reconfig { membership } => vec![SetData {
            path: path::CONFIG,
            data: Some(membership),
            version: -1,
        }],
        change => vec![change],
    };
    let with_path = |change: txn::Change<'a>| Some((change.path()?, change));
    all.into_iter().filter_map(with_path).collect()
}
